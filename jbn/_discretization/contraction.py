"""Running the exact engine on the tables of one round."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._discretization.conditionals import Unsuitable
from jbn._discretization.costs import Limits, plan_for, plan_work
from jbn._engine import NumpyExecutor
from jbn._engine.plan import Scope

_LOG_RANGE = 600
"""A factor of a wider range is passed as several equal ones."""
_NOISE = 1e-21


class Factor(NamedTuple):
    scope: Scope
    values: Host
    is_log: bool = False
    is_exact: bool = False
    """Whether it is one of the network's own, which gets no floor."""


def contract(
    factors: Sequence[Factor], sizes: Mapping[int, int], depth: float, limits: Limits
) -> tuple[dict[int, Host], float, float]:
    """The posteriors, the log of what the factors were divided by, and the log of their total after that.

    Entries below exp(-depth) are raised to it. At a small depth so are the zeros, since then no message can underflow,
    and the engine needs no wide numbers.
    """
    unary: dict[Scope, Host] = {}
    others, log_scale = [], 0.0
    for factor in factors:
        if factor.is_log and len(factor.scope) < 2:
            unary[factor.scope] = unary.get(factor.scope, 0) + factor.values
        else:
            others.append(factor)
    scopes, leaves = [], []
    for scope, values, is_log, is_exact in [*others, *(Factor(scope, x, True) for scope, x in unary.items())]:
        copies = 1
        if is_log:
            if (peak := float(values.max())) == -math.inf:
                return {}, 0.0, -math.inf
            if not math.isfinite(peak):
                raise Unsuitable
            logs = np.where(values > -np.inf, np.maximum(values - peak, -depth), -np.inf)
            copies = max(math.ceil(-logs.min(initial=0, where=logs > -np.inf) / _LOG_RANGE), 1)
            values, log_scale = np.exp(logs / copies), log_scale + peak
        elif not scope or (is_exact and (peak := float(values.max())) < 1):
            if not (peak := float(values.max())):
                return {}, 0.0, -math.inf
            values, log_scale = values / peak, log_scale + math.log(peak)
        if depth < _LOG_RANGE / 4 and not is_exact and len(scope) > 1:
            values += math.exp(-depth)
        if scope:
            scopes += [scope] * copies
            leaves += [values] * copies
    plan = plan_for(scopes, sizes, max(limits.budget - 8 * sum(x.size for x in leaves), 1))
    if plan_work(plan) > 4 * limits.work:
        raise Unsuitable
    probes = [np.ones(()), *map(np.ones, sizes.values())]
    result = NumpyExecutor(plan.program, plan.wanted).run(plan.sizes, [*probes, *leaves])
    posteriors = (
        np.where(x > _NOISE, x, 0) + np.zeros(size) for x, size in zip(result.gradients, sizes.values(), strict=False)
    )
    return dict(zip(sizes, posteriors, strict=False)), log_scale, result.log_total
