"""Which networks are switching linear systems, and what their particles cost."""

import math
from typing import NamedTuple

import numpy as np

from jbn._arrays import is_traced
from jbn._cpd import Kind
from jbn._errors import IntractableError
from jbn._model import parts_of
from jbn.dynamic._network import DynamicNetwork
from jbn.dynamic._sequences import SequenceBatch
from jbn.dynamic._slices import split_steps
from jbn.dynamic._switching.backward import TRIES
from jbn.dynamic._switching.filtering import MOST_CANDIDATES

_ADVICE = (
    "If every continuous variable that has a child is observed, jbn.dynamic.smooth and jbn.dynamic.sample_paths are "
    "exact. jbn.dynamic.particle_filter estimates the filtered posteriors. For the smoothed ones of a short sequence, "
    "use jbn.likelihood_weighting on the network from jbn.dynamic.unroll."
)


def is_switching(dbn: DynamicNetwork, batch: SequenceBatch) -> bool:
    """Whether it has discrete variables and carries continuous ones, which Kalman filters can follow."""
    carries_numbers = not all(map(dbn.states, dbn._template.carried))
    return carries_numbers and bool(dbn._domain.variables) and not obstacle(dbn, batch)


def require_switching(dbn: DynamicNetwork, batch: SequenceBatch, what: str, advice: str = _ADVICE) -> None:
    if reason := obstacle(dbn, batch):
        raise IntractableError(
            f"{what} needs continuous variables that are jointly normal given the discrete ones, but {reason}. {advice}"
        )


def obstacle(dbn: DynamicNetwork, batch: SequenceBatch) -> str | None:
    """Why the continuous variables are not jointly normal given the discrete ones and the evidence, if they are not."""
    for view in dbn._views:
        for one in view.regressions:
            if one.kind is not Kind.GAUSSIAN and one.child not in view.regressions.logistic_cpds:
                return f"{view.regressions.name(one)!r} is not a LinearGaussian"
    for which, cases, active in (
        split_steps(dbn, batch._flat()) if parts_of(dbn._store).regressions.logistic_cpds else ()
    ):
        graph = dbn._views[which].regressions
        for v in graph.logistic_cpds:
            for column in graph.of[v].inputs:
                values, name = cases.values[:, column], graph.domain.continuous[column]
                known = not is_traced(values, active)
                if (np.isnan(values) & active.ravel()).any() if known else column not in cases.maybe_measured:
                    return (
                        f"{graph.domain.variables[v]!r} is a discrete child of {name!r}, which is not always observed"
                    )
    return None


def complete_variables(dbn: DynamicNetwork, batch: SequenceBatch) -> tuple[str, ...]:
    """Those that every step is known to observe."""
    if batch._is_traced:
        return ()
    data, active = batch.data, batch._active
    columns = ((v, np.asarray(data.column(v))[active]) for v in data.observed)
    return tuple(v for v, cells in columns if (cells >= 0 if dbn.states(v) else ~np.isnan(cells)).all())


def _configurations(dbn: DynamicNetwork) -> int:
    """Of the discrete variables that a particle holds."""
    domain, carried = dbn._domain, dbn._template.carried
    has_children = [any(view.regressions.children[v] for view in dbn._views) for v in range(len(domain.variables))]
    return math.prod(
        k for v, k, own in zip(domain.variables, domain.sizes, has_children, strict=True) if own or v in carried
    )


def particles_needed(dbn: DynamicNetwork, steps: int, count: int) -> int:
    """No more than there are paths."""
    return min(count, int(min(_configurations(dbn), count) ** min(steps, count.bit_length())))


class Bytes(NamedTuple):
    """Rough figures for one particle or path."""

    working: int
    """While a step runs."""
    filtered: int
    """What a pass back needs of each step of the filter."""
    smoothed: int
    """Likewise, of each step of the Kalman filter along a path."""


def bytes_per_particle(dbn: DynamicNetwork) -> Bytes:
    domain, configurations = dbn._views[-1].regressions.domain, _configurations(dbn)
    size, codes = len(domain.continuous), 4 * len(domain.variables)
    past = size - len(dbn._domain.continuous)
    expanding = min(configurations, MOST_CANDIDATES * max(domain.sizes, default=1)) * (48 + codes)
    weighing = min(max(configurations, TRIES), MOST_CANDIDATES) * 32 * size * (size + 1)
    return Bytes(expanding + weighing, 20 + codes + 8 * past * (past + 1), codes + 8 * size * (1 + past + size))
