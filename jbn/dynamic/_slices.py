"""A batch of sequences as the cases of the time slices, and which exact method suits a network."""

import itertools
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, filled, is_traced, namespace
from jbn._cpd import Kind
from jbn._errors import EvidenceError, IntractableError
from jbn._gaussian import contradictions, inexact_cases, observe_formulas, observed_cells, undefined_cases
from jbn._graph import ancestral_set
from jbn._model import parts_of
from jbn._model.data import Cases, invalid_cases
from jbn._model.layout import Regressions
from jbn._model.variables import Domain
from jbn.dynamic._lags import Template
from jbn.dynamic._network import DynamicNetwork
from jbn.dynamic._sequences import SequenceBatch, delayed

Task = Literal["filter", "smooth", "maximize", "fit"]

_SMALL_MESSAGE = 256

NEEDS_COLUMN = "A formula that depends on its own past needs a column."


class Request(NamedTuple):
    """The static arguments of a pass."""

    targets: tuple[str, ...]
    budget: int
    task: Task = "filter"
    complete: tuple[str, ...] = ()
    """Variables that every step is known to observe. A best path needs only the targets among them."""
    dtype: Any = None
    """The narrowest of the network's and the data's, before a pass widens them. It decides what counts as equal."""
    result_dtype: Any = np.float64
    degenerate: bool = True
    """Whether a scale may be 0."""
    known: tuple[str, ...] = ()
    """Discrete carried variables that every step observes. Later steps read them from the data, not from a message."""
    joint: tuple[str, ...] = ()
    """Variables whose joint posterior is wanted in place of the targets' own. Some may be of earlier steps."""
    particles: int = 0
    """For an E step that is not exact."""


def is_linear_gaussian(dbn: DynamicNetwork) -> bool:
    return not dbn._domain.variables and _all_gaussian(dbn)


def _all_gaussian(dbn: DynamicNetwork) -> bool:
    return all(one.kind is Kind.GAUSSIAN for one in parts_of(dbn._store).regressions)


def always_observed(dbn: DynamicNetwork, batch: SequenceBatch) -> tuple[str, ...]:
    """What `Request.known` can be. It only pays where long lags or many variables would make the messages large."""
    is_small = math.prod(len(dbn.states(v)) or 1 for v in dbn._template.carried) <= _SMALL_MESSAGE
    if batch._is_traced or (is_small and not dbn._template.lags):
        return ()
    seen = (batch.data.codes >= 0)[batch._active].all(0)
    return tuple(v for v in dbn._template.carried if dbn.states(v) and seen[dbn._domain.position(v)])


def with_previous(template: Template, domain: Domain, now: Cases, *before: Cases) -> Cases:
    """Cases of a time slice, which has this `domain`, from those of a step and of the steps before, latest first."""
    codes, values, observed, measured = [now.codes], [now.values], [*now.maybe_observed], [*now.maybe_measured]
    window = template.window
    for lag, old in enumerate(before, 1):
        names = [v for v, k in window if k == lag]
        positions, columns = now.domain.split(now.domain.positions(names, continuous=True))
        start = sum(x.shape[-1] for x in codes)
        observed += [start + i for i, v in enumerate(positions) if v in old.maybe_observed]
        codes.append(old.codes[..., np.array(positions, int)])
        if now.values is not None:
            start = sum(x.shape[-1] for x in values)
            measured += [start + i for i, column in enumerate(columns) if column in old.maybe_measured]
            values.append(old.values[..., np.array(columns, int)])
    return replace(
        now,
        codes=namespace(*codes).concatenate(codes, -1),
        values=None if now.values is None else namespace(*values).concatenate(values, -1),
        domain=domain,
        maybe_observed=tuple(observed),
        maybe_measured=tuple(measured),
        always_observed=(),
    )


def spans_of(dbn: DynamicNetwork, steps: int) -> list[slice]:
    """The steps of each time slice that a sequence of this length reaches."""
    starts = [view.start for view in dbn._views if view.start < steps]
    return [slice(*ends) for ends in itertools.pairwise([*starts, steps])]


def slice_cases(dbn: DynamicNetwork, data: Cases) -> list[Cases]:
    """For each of `spans_of`, the cases of its time slice. The first axis is time, in `data` and in these."""
    template, cases = dbn._template, []
    shift = template.max_lag if template.lags else 0
    past = delayed(data, shift) if shift else data
    for view, span in zip(dbn._views, spans_of(dbn, data.shape[0]), strict=False):
        now = data.rows(span)
        if view.start or shift:
            lags = range(1, template.max_lag + 1)
            before = (past.rows(np.s_[span.start + shift - lag : span.stop + shift - lag]) for lag in lags)
            now = with_previous(template, view.regressions.domain, now, *before)
        cases.append(now)
    return cases


def carried_formulas(dbn: DynamicNetwork) -> set[str]:
    """The carried variables that are a formula in some time slice."""
    names = {view.regressions.name(one) for view in dbn._views for one in view.regressions.formulas}
    return names.intersection(dbn._template.carried)


def _with_formulas(dbn: DynamicNetwork, data: Cases, passes: int) -> Cases:
    """Fill in the formulas of observed parents. The first axis is time, and each pass reaches one more lag ahead."""
    width = len(dbn._domain.continuous)
    for _ in range(passes):
        stages = zip(dbn._views, slice_cases(dbn, data), strict=False)
        parts = [(observe_formulas(view.regressions, cases.flat()), cases.shape) for view, cases in stages]
        values = [x.values[:, :width].reshape(*shape, width) for x, shape in parts]
        measured = tuple(sorted({i for x, _ in parts for i in x.maybe_measured if i < width}))
        data = replace(data, values=namespace(*values).concatenate(values), maybe_measured=measured)
    return data


def with_formulas(dbn: DynamicNetwork, batch: SequenceBatch) -> SequenceBatch:
    """A flat batch that also observes the formulas of what it observes."""
    if not parts_of(dbn._store).regressions.formulas:
        return batch
    data = _with_formulas(dbn, _swapped(batch.data), len(carried_formulas(dbn)) + 1)
    return batch._with(_swapped(data), batch.lengths)._flat()


def _swapped(data: Cases) -> Cases:
    swapped: Cases = jax.tree.map(lambda x: x.swapaxes(0, 1), data)
    return swapped


class History(NamedTuple):
    """The steps before one that continues a sequence."""

    before: list[Cases]
    """One for each lag, latest first."""
    count: AnyArray
    """`[sequences]`: how many of those exist, or None if all do."""


class Steps(NamedTuple):
    """Some steps of a batch that share a time slice."""

    which: int
    """The place of that slice in `DynamicNetwork._views`: 0 for the first step, and the last for the transition."""
    cases: Cases
    """Along one axis, with the sequences varying fastest."""
    active: AnyArray
    """`[steps, sequences]`."""


def split_steps(dbn: DynamicNetwork, batch: SequenceBatch, last: History | None = None) -> list[Steps]:
    """With `last`, the batch is one step. It is then in every later time slice, and active in one of them."""

    def steps(which: int, cases: Cases, active: AnyArray) -> Steps:
        return Steps(which, observe_formulas(dbn._views[which].regressions, cases), active)

    data, active = jax.tree.map(lambda x: x.swapaxes(0, 1), (batch.data, batch._active))
    if last is None:
        data = _with_formulas(dbn, data, len(carried_formulas(dbn)))
        stages = zip(slice_cases(dbn, data), spans_of(dbn, batch._steps), strict=True)
        return [steps(which, cases.flat(), active[span]) for which, (cases, span) in enumerate(stages)]
    cases = with_previous(dbn._template, dbn._views[-1].regressions.domain, data.rows(0), *last.before)
    if last.count is None:
        return [steps(1, cases, active)]
    spans = enumerate(spans_of(dbn, len(last.before) + 1))
    return [steps(i, cases, active & (x.start <= last.count) & (last.count < x.stop)) for i, x in spans if i]


def step_with_formulas(dbn: DynamicNetwork, batch: SequenceBatch, last: History | None) -> AnyArray:
    """`[sequences, columns]`: the values of a batch of one step, with those of the formulas of what is observed."""
    values = batch.data.values[:, 0]
    for _, cases, active in split_steps(dbn, batch, last):
        values = namespace(values, cases.values, active).where(active.T, cases.values[:, : values.shape[1]], values)
    return values


def _naming_steps(dbn: DynamicNetwork, batch: SequenceBatch, which: int) -> AbstractContextManager[None]:
    """For errors that name a case of `Steps`."""
    return batch._naming_rows(lambda row: (row % len(batch), dbn._views[which].start + row // len(batch)))


def check_formulas(dbn: DynamicNetwork, batch: SequenceBatch) -> None:
    """Refuse a concrete, flat batch in which a formula is undefined, or has a value that its parents do not give."""
    for which, cases, active in split_steps(dbn, batch) if parts_of(dbn._store).regressions.formulas else ():
        regressions = dbn._views[which].regressions
        with _naming_steps(dbn, batch, which):
            for one in regressions.formulas:
                undefined_cases(regressions, one, observed_cells(cases), active.ravel())
                if (wrong := contradictions(regressions, one, cases, np.dtype(np.float32)) & active.ravel()).any():
                    raise EvidenceError(
                        f"In row {wrong.argmax()}, {regressions.name(one)!r} is not what its Formula gives. Leave its "
                        "column out, and it is computed."
                    )


def needed(template: Template, regressions: Regressions, targets: Sequence[str], observed: set[int]) -> frozenset[int]:
    """The positions of a step's own variables that the targets, the evidence or the next step depend on."""
    seeds = regressions.domain.positions(dict.fromkeys((*targets, *template.carried)), continuous=True)
    return frozenset(ancestral_set(regressions.families, [*seeds, *observed]) - set(lagged(template, regressions)))


def lagged(template: Template, regressions: Regressions) -> tuple[int, ...]:
    """The positions of the variables of earlier steps in a time slice."""
    names = [name for name in template.incoming if name in regressions.domain]
    return regressions.domain.positions(names, continuous=True)


def invalid_input(dbn: DynamicNetwork, batch: SequenceBatch) -> AnyArray:
    """`bool[..., steps]`: where traced input would be refused if it were concrete."""
    bad_length = (batch.lengths < 1) | (batch.lengths > batch._steps)
    return invalid_cases(batch.data) | bad_length[..., None] | dbn._is_invalid


def unanswered(
    dbn: DynamicNetwork, batch: SequenceBatch, targets: Sequence[str], last: History | None = None
) -> AnyArray:
    """`bool[sequences, steps]`: where traced input is invalid, or has no exact answer. Concrete input is refused."""
    invalid = invalid_input(dbn, batch)
    carried = [name for name in dbn._template.carried if not dbn.states(name)]
    if is_linear_gaussian(dbn) or (not carried and _all_gaussian(dbn)):
        return invalid
    marks, formulas = [], carried_formulas(dbn)
    for which, cases, active in split_steps(dbn, batch, last):
        regressions, inexact = dbn._views[which].regressions, filled((active.size,), False, bool)
        with nullcontext() if last else _naming_steps(dbn, batch, which):
            for one in (one for one in regressions.formulas if regressions.name(one) in formulas):
                undefined_cases(regressions, one, observed_cells(cases), active.ravel())
        for root, parent in dbn._template.previous.items():
            if parent.variable not in carried or root not in regressions.domain or not regressions.dag.children(root):
                continue
            values = cases.values[:, regressions.domain.column(root)]
            gaps = namespace(values, active).isnan(values) & active.ravel()
            if root not in cases.observed if is_traced(gaps) else gaps.any():
                start, where = dbn._views[which].start - parent.lag, ""
                if not (is_traced(gaps) or last):
                    step, sequence = divmod(int(gaps.argmax()), len(batch))
                    where = f" in {batch._place(sequence, start + step)}"
                name, to = parent.variable, "the next" if parent.lag == 1 else "a later"
                that = f"{NEEDS_COLUMN} Without one, that" if name in formulas else "That"
                raise IntractableError(
                    f"{name!r} is continuous, unobserved{where} and carried to {to} step, in a network that is not "
                    f"linear Gaussian. {that} has no exact answer."
                )
            inexact = inexact | gaps
        relevant = needed(dbn._template, regressions, targets, cases.with_evidence)
        # A later step reads a formula from the data, which is checked above.
        handed_on = (v for v in dbn._template.carried if v not in formulas)
        wanted = regressions.domain.positions(dict.fromkeys((*targets, *handed_on)), continuous=True)
        with nullcontext() if last else _naming_steps(dbn, batch, which):
            inexact = inexact | inexact_cases(regressions, relevant, cases, wanted, True, active.ravel(), "")[0]
        marks.append(inexact.reshape(active.shape))
    by_step = namespace(*marks).concatenate(marks).T
    return invalid | (by_step.any(1, keepdims=True) if last else by_step)
