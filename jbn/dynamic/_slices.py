"""A batch of sequences as the cases of the two time slices, and which exact method suits a network."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, filled, is_traced, namespace
from jbn._cpd import Kind
from jbn._errors import IntractableError
from jbn._gaussian import inexact_cases
from jbn._graph import ancestral_set
from jbn._model import parts_of
from jbn._model.data import Cases, invalid_cases
from jbn._model.layout import Regressions
from jbn._model.variables import Domain
from jbn.dynamic._network import DynamicNetwork, Template, earlier
from jbn.dynamic._sequences import SequenceBatch

Task = Literal["filter", "smooth", "maximize", "fit"]


class Request(NamedTuple):
    """The static arguments of a pass."""

    targets: tuple[str, ...]
    budget: int
    task: Task = "filter"
    complete: tuple[str, ...] = ()
    """The targets to maximise that every step is known to observe."""
    dtype: Any = None
    """The narrowest of the network's and the data's, before a pass widens them. It decides what counts as equal."""
    result_dtype: Any = np.float64
    degenerate: bool = True
    """Whether a scale may be 0."""


def is_linear_gaussian(dbn: DynamicNetwork) -> bool:
    return not dbn._domain.variables and _all_gaussian(dbn)


def _all_gaussian(dbn: DynamicNetwork) -> bool:
    return all(one.kind is Kind.GAUSSIAN for one in parts_of(dbn._store).regressions)


def with_previous(template: Template, domain: Domain, now: Cases, before: Cases) -> Cases:
    """Cases of the transition, which has this `domain`, from those of a step and of the step before."""
    positions, columns = now.domain.split(now.domain.positions(template.carried, continuous=True))

    def joined(own: AnyArray, old: AnyArray, chosen: tuple[int, ...]) -> AnyArray:
        return namespace(own, old).concatenate([own, old[..., np.array(chosen, int)]], -1)

    observed = (len(now.domain.variables) + i for i, v in enumerate(positions) if v in before.maybe_observed)
    measured = (len(now.domain.continuous) + i for i, column in enumerate(columns) if column in before.maybe_measured)
    return replace(
        now,
        codes=joined(now.codes, before.codes, positions),
        values=None if now.values is None else joined(now.values, before.values, columns),
        domain=domain,
        maybe_observed=(*now.maybe_observed, *observed),
        maybe_measured=(*now.maybe_measured, *measured),
        always_observed=(),
    )


class Steps(NamedTuple):
    """Some steps of a batch that share a time slice."""

    which: int
    """0 for the initial slice, and 1 for the transition."""
    cases: Cases
    """Along one axis, with the sequences varying fastest."""
    active: AnyArray
    """`[steps, sequences]`."""


def split_steps(dbn: DynamicNetwork, batch: SequenceBatch, last: Cases | None = None) -> list[Steps]:
    """`last` is the step before, if the batch is one step that continues a sequence."""
    data, active = jax.tree.map(lambda x: x.swapaxes(0, 1), (batch.data, batch._active))
    domain = dbn._views[1].regressions.domain
    if last is not None:
        return [Steps(1, with_previous(dbn._template, domain, data.rows(0), last), active)]
    later = with_previous(dbn._template, domain, data.rows(np.s_[1:]), data.rows(np.s_[:-1]))
    return [Steps(0, data.rows(0), active[:1]), Steps(1, later.flat(), active[1:])][: batch._steps]


def needed(template: Template, regressions: Regressions, targets: Sequence[str], observed: set[int]) -> frozenset[int]:
    """The positions of a step's own variables that the targets, the evidence or the next step depend on."""
    seeds = regressions.domain.positions(dict.fromkeys((*targets, *template.carried)), continuous=True)
    return frozenset(ancestral_set(regressions.families, [*seeds, *observed]) - set(lagged(template, regressions)))


def lagged(template: Template, regressions: Regressions) -> tuple[int, ...]:
    """The positions of the `Previous` variables in a time slice."""
    names = [name for name in map(earlier, template.carried) if name in regressions.domain]
    return regressions.domain.positions(names, continuous=True)


def unanswered(
    dbn: DynamicNetwork, batch: SequenceBatch, targets: Sequence[str], last: Cases | None = None
) -> AnyArray:
    """`bool[sequences, steps]`: where traced input is invalid, or has no exact answer. Concrete input is refused."""
    bad_length = (batch.lengths < 1) | (batch.lengths > batch._steps)
    invalid = invalid_cases(batch.data) | bad_length[:, None] | dbn._is_invalid
    carried = [name for name in dbn._template.carried if not dbn.states(name)]
    if is_linear_gaussian(dbn) or (not carried and _all_gaussian(dbn)):
        return invalid
    marks = []
    for which, cases, active in split_steps(dbn, batch, last):
        regressions, inexact = dbn._views[which].regressions, filled((active.size,), False, bool)
        for name in carried if which else ():
            values = cases.values[:, regressions.domain.column(earlier(name))]
            gaps = namespace(values).isnan(values) & active.ravel()
            if earlier(name) not in cases.observed if is_traced(gaps) else gaps.any():
                where = "" if is_traced(gaps) or last else f" in step {gaps.argmax() // len(batch)}"
                raise IntractableError(
                    f"{name!r} is continuous, unobserved{where} and carried to the next step, in a network that is not "
                    f"linear Gaussian. That has no exact answer."
                )
            inexact = inexact | gaps
        relevant = needed(dbn._template, regressions, targets, cases.with_evidence)
        wanted = regressions.domain.positions(dict.fromkeys((*targets, *dbn._template.carried)), continuous=True)
        inexact = inexact | inexact_cases(regressions, relevant, cases, wanted, True, active.ravel(), "")[0]
        marks.append(inexact.reshape(active.shape))
    return invalid | namespace(*marks).concatenate(marks).T
