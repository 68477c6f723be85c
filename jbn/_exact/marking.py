"""Marking the cases of a batch that have no answer."""

import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_traced, may_be_set, namespace
from jbn._model.data import Cases, invalid_cases, valid_weights

MAX_LOG_GAP = 1e15
"""A float64 logarithm or exponent of this size has no digits left for the tables."""


def unresolved(data: Cases, log_evidence: AnyArray) -> AnyArray:
    """The cases that are left only with states whose log weights are over `MAX_LOG_GAP` below the largest."""
    if not data.in_log_space:
        return False
    peak = data.centered()[1].ravel()
    return (log_evidence != -np.inf) & (peak - log_evidence > MAX_LOG_GAP + 1e-6 * abs(peak))


def marked(data: Cases, no_answer: float, log_evidence: AnyArray, result: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Give NaN to the cases that are invalid or unresolved, and `no_answer` to those and to the impossible ones."""
    invalid = invalid_cases(data)
    for v, weights in data.likelihoods.items():  # concrete ones too, since a jitted function may have made them
        if not is_traced(weights):
            invalid = invalid | ~valid_weights(np.asarray(weights), v in data.in_log_space).all(-1)
    if may_be_set(invalid := invalid.ravel() | unresolved(data, log_evidence)):
        log_evidence = namespace(invalid, log_evidence).where(invalid, np.nan, log_evidence)
    if is_traced(log_evidence):
        return log_evidence, jnp.where(jnp.isfinite(log_evidence)[:, None], result, no_answer)
    result[~np.isfinite(log_evidence)] = no_answer
    return log_evidence, result
