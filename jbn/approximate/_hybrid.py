"""Marginals of a network with continuous variables, which has no mini-bucket tree."""

import warnings
from collections.abc import Iterable
from dataclasses import fields
from functools import partial
from typing import Any

import jax
import numpy as np

from jbn._arrays import filled, is_traced, namespace
from jbn._budget import budget_bytes
from jbn._errors import AccuracyWarning, IntractableError, SamplingError
from jbn._exact import marginals
from jbn._model import Model
from jbn._model.data import Evidence
from jbn._model.results import Marginals, Moments, probabilities_of
from jbn._runtime import to_device
from jbn._sampling import estimate
from jbn.approximate._result import ApproximateMarginals

_BYTES_PER_SAMPLE, _LEAST_SAMPLES = 2**12, 2**14
"""The samplers keep no draws, so the budget only says how hard to try."""
_SAMPLES_PER_SWEEP = 16


def hybrid_marginals(
    key: jax.Array, net: Model, evidence: Evidence, targets: str | Iterable[str] | None, budget: float
) -> ApproximateMarginals:
    targets = targets if targets is None or isinstance(targets, str | set | frozenset | dict) else list(targets)
    try:
        return _exactly(marginals(net, evidence, targets=targets, memory_budget=budget))
    except IntractableError:
        count = max(min(budget_bytes(budget), 2**36) // _BYTES_PER_SAMPLE, _LEAST_SAMPLES)
    run = partial(estimate, key, net, evidence, targets=targets)
    try:
        with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
            weighted = run(count, method="likelihood_weighting")
        if is_traced(weighted.ok) or np.all(weighted.ok):
            return ApproximateMarginals(**_fields(weighted), method="likelihood weighting")
    except SamplingError:
        pass
    chains = run(max(count // _SAMPLES_PER_SWEEP, _LEAST_SAMPLES), method="gibbs")
    return ApproximateMarginals(**_fields(chains), method="Gibbs sampling")


def _exactly(exact: Marginals) -> ApproximateMarginals:
    probabilities, log_evidence = probabilities_of(exact), exact.log_evidence
    xp, shape, dtype = namespace(log_evidence), log_evidence.shape, log_evidence.dtype
    ok, none = xp.isfinite(log_evidence), xp.where(xp.isfinite(log_evidence), 0, np.nan).astype(dtype)

    def errors(width: int) -> jax.Array:
        return to_device(none[..., None] + np.zeros(width, dtype))

    spread = errors(sum(not exact.states(v) for v in exact))
    return ApproximateMarginals(
        **_fields(exact),
        _errors=errors(probabilities.shape[-1]),
        log_evidence_error=to_device(none),
        ess=to_device(none + np.inf),
        ok=to_device(ok),
        num_samples=filled(shape, 0, int),
        _spread=Moments(spread, spread) if spread.shape[-1] else None,
        method="exact",
    )


def _fields(result: Marginals) -> dict[str, Any]:
    return {field.name: getattr(result, field.name) for field in fields(result)}
