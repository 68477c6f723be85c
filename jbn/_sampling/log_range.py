"""Log-weights so far from zero that rounding hides the log of any table entry that is added to them."""

from dataclasses import replace
from typing import Any

import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._errors import AccuracyWarning, listing, warn
from jbn._model.data import Cases

_LARGEST_PEAK = 100
"""A variable's log-weights are used as given if the largest of them is this close to zero."""
_LOG_TOLERANCE = 1e-3
"""The largest rounding error of a draw's log weight that passes without a warning."""


def without_offsets(data: Cases) -> tuple[Cases, AnyArray]:
    """Move the largest log-weight of each variable to 0 if it is far from there. Also return the sum taken out."""
    if not data.in_log_space:
        return data, None
    weights, total = dict(data.likelihoods), 0.0
    for v in data.in_log_space:
        peak = (logs := data.log_likelihood(v)).max(-1)
        offset = namespace(peak).where((abs(peak) > _LARGEST_PEAK) & (abs(peak) < np.inf), peak, 0)
        weights[v], total = logs - offset[..., None], total + offset
    return replace(data, likelihoods=weights), total


def beyond_precision(
    method: str, data: Cases, log_size: AnyArray, dtype: np.dtype[Any], limit: float | None
) -> AnyArray:
    """The cases whose answer rests on a state whose log-weight trails the largest by over `limit`, with a warning.

    `log_size` is about the log-probability of the evidence. It is that low only if a trailing state is needed.
    """
    limit = limit or _LOG_TOLERANCE / float(np.finfo(dtype).eps)
    xp, needed = namespace(log_size, *data.likelihoods.values()), {}
    log_size = xp.asarray(log_size)
    for v in data.in_log_space:
        logs = data.log_likelihood(v)
        trailing = (logs > -np.inf) & (logs < logs.max(-1, keepdims=True) - limit)
        needed[v] = (trailing & (log_size[..., None] < logs / 2)).any(-1) & (log_size > -np.inf)
    lost = xp.stack(list(needed.values())).any(0)
    if not is_traced(lost) and lost.any():
        names = [data.domain.variables[v] for v, cases in needed.items() if cases.any()]
        warn(
            f"The answers of {method} cannot be trusted: the evidence needs a state whose log-weight trails by over "
            f"{limit:,.0f}, which is beyond its precision. In the log_weights of {listing(names, 5)}, give -inf to the "
            "states that the other evidence rules out, or use exact inference.",
            AccuracyWarning,
        )
    return lost
