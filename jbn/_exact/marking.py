"""Marking the cases of a batch that have no answer."""

import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_traced, may_be_set, namespace
from jbn._model.data import Cases, invalid_cases, valid_weights


def marked(data: Cases, no_answer: float, log_evidence: AnyArray, result: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Give NaN to the cases that are invalid, and `no_answer` to those and to the impossible ones."""
    invalid = invalid_cases(data)
    for v, weights in data.likelihoods.items():  # concrete ones too, since a jitted function may have made them
        if not is_traced(weights):
            invalid = invalid | ~valid_weights(np.asarray(weights), v in data.in_log_space).all(-1)
    if may_be_set(invalid):
        log_evidence = namespace(invalid, log_evidence).where(invalid.ravel(), np.nan, log_evidence)
    if is_traced(log_evidence):
        return log_evidence, jnp.where(jnp.isfinite(log_evidence)[:, None], result, no_answer)
    result[~np.isfinite(log_evidence)] = no_answer
    return log_evidence, result
