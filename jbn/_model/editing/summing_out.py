"""The network of the marginal distribution of some variables."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set

import numpy as np

from jbn._arrays import namespace
from jbn._cpd import CPD, MAX_TABLE, Kind, Regressed
from jbn._errors import ArgumentError, IntractableError, ModelError, class_text, listing
from jbn._graph import Names, known, spelled_names
from jbn._model.editing.districts import Step, steps_without
from jbn._model.editing.nodes import from_nodes, kept_cpd, node_with
from jbn._model.editing.normals import check_size, normals, regressions_in_turn
from jbn._model.editing.pieces import Causes, causes_of, logistic_table, regression_of
from jbn._model.editing.summation import Summation, table_cpd
from jbn._model.parts import NetworkParts

MAX_NEW_EDGES = 50_000

_OF_A_NORMAL = Kind.PROBIT, Kind.LOG_NORMAL
"""These keep their kind when a normal parent is integrated out, but nothing can then be conditioned on them."""

_ADVICE = "A variable that is kept and left unobserved gives the same answers."


def without(parts: NetworkParts, variables: Names) -> NetworkParts:
    if isinstance(variables, Mapping):
        raise ArgumentError("without takes names, not a mapping. To set a variable's state, use jbn.causal.do.")
    dag = parts.regressions.dag
    removed = {known(dict.fromkeys(dag.variables), name) for name in spelled_names(variables)}
    if len(removed) == len(dag.variables):
        raise ModelError("That would sum out every variable, and a network needs at least one.")
    steps, makers = _planned(parts, removed)
    cpds = {name: make() for name, make in makers.items()}
    for name, step in reversed(steps.items()):
        if name not in cpds:  # the last of its district
            cpds |= _normal_cpds(parts, [steps[member] for member in step.district if member in steps])
    changed = {name: node_with(parts, name, cpds[name], step.parents) for name, step in steps.items()}
    kept = (name for name in dag.variables if name not in removed)
    return from_nodes([changed.get(name) or node_with(parts, name, kept_cpd(parts, name)) for name in kept])


def _planned(parts: NetworkParts, removed: Set[str]) -> tuple[dict[str, Step], dict[str, Callable[[], CPD]]]:
    """Every step, and how to make the CPDs of those that are discrete. Any refusal comes before the arithmetic."""
    kinds, domain, dag = (
        {parts.regressions.name(x): x.kind for x in parts.regressions},
        parts.domain,
        parts.regressions.dag,
    )
    steps, summations, entries, edges = dict[str, Step](), dict[str, Causes | None](), 0, 0
    for step in steps_without(dag, removed, {name for name, kind in kinds.items() if kind in _OF_A_NORMAL}):
        name, parents, district = steps[step.variable] = step
        edges += len(parents) - len(dag.parents(name))
        if not kinds.keys().isdisjoint(district):
            _check_closed_form(parts, step, removed)
            check_size(parts, district, *_by_type(parts, parents))
        elif causes := _with_larger_leak(parts, step, removed):
            summations[name] = causes
        else:
            summations[name] = None
            entries += math.prod(len(domain.states_of(member)) for member in (*parents, name))
        if entries > MAX_TABLE or edges > MAX_NEW_EDGES:
            limit = f"{MAX_TABLE:,} entries" if entries > MAX_TABLE else f"{MAX_NEW_EDGES:,} new edges"
            raise IntractableError(
                f"Without {listing([v for v in district if v in removed], 4)}, {name!r} would have {len(parents):,} "
                f"parents, and the new CPDs would go past the limit of {limit}. {_ADVICE}"
            )
    return steps, {name: _discrete_maker(parts, steps[name], causes) for name, causes in summations.items()}


def _with_larger_leak(parts: NetworkParts, step: Step, removed: Set[str]) -> Causes | None:
    """A noisy gate stays one if the causes that it loses are independent of all that is kept before it."""
    others = step.district[:-1]
    is_apart = removed >= {*others, *(parent for name in others for parent in parts.regressions.dag.parents(name))}
    return causes_of(parts, step.variable) if is_apart else None


def _discrete_maker(parts: NetworkParts, step: Step, causes: Causes | None) -> Callable[[], CPD]:
    target, parents, sources = map(parts.domain.positions, step)
    if causes:
        off = dict(zip(parents, map(causes.off.__getitem__, step.parents), strict=True))
        leak = Summation(parts, target, (), sources, at=off)
        return lambda: causes.only(step.parents, leak.table()).cpd(parts.dtype)
    summation = Summation(parts, target, parents, sources)
    return lambda: table_cpd(parts, step.variable, summation.table())


def _check_closed_form(parts: NetworkParts, step: Step, removed: Set[str]) -> None:
    hidden = [name for name in step.district if name in removed]
    if labels := [name for name in hidden if parts.domain.states_of(name)]:
        cause = f"it would be a mixture over the states of {labels[-1]!r}"
    else:
        kinds = {name: getattr(regression_of(parts, name), "kind", None) for name in step.district}
        odd = [name for name, kind in kinds.items() if kind is not Kind.GAUSSIAN]
        if not odd or (odd == [step.variable] and kinds[step.variable] in _OF_A_NORMAL):
            return
        cause = f"that needs {odd[0]!r} to be a LinearGaussian, and it is {class_text(parts.cpd(odd[0]))}"
    raise ArgumentError(
        f"Without {listing(hidden, 4)}, there is no CPD in closed form for {step.variable!r}: {cause}. {_ADVICE}"
    )


def _by_type(parts: NetworkParts, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The numeric ones, and the discrete ones."""
    states = parts.domain.states_of
    return [name for name in names if not states(name)], [name for name in names if states(name)]


def _normal_cpds(parts: NetworkParts, steps: Sequence[Step]) -> Iterator[tuple[str, CPD]]:
    """For one whole district. Its last member has all the others as parents, and all their parents."""
    inputs, discrete = _by_type(parts, steps[-1].parents)
    members = normals(parts, steps[-1].district, inputs, discrete)
    regressions = regressions_in_turn({step.variable: members[step.variable] for step in steps}, inputs)
    columns, sizes = {name: i for i, name in enumerate(inputs)}, [len(parts.domain.states_of(v)) for v in discrete]
    for (name, parents, _), (mean, scale) in zip(steps, regressions, strict=True):
        numeric, given = _by_type(parts, parents)
        line, regression = mean[:, np.array([*map(columns.__getitem__, numeric), -1])], regression_of(parts, name)
        assert regression
        is_probit = regression.kind is Kind.PROBIT
        rows = line / scale[:, None] if is_probit else namespace(line).concatenate([line, scale[:, None]], 1)
        rows = rows.reshape(*sizes, -1)[tuple(slice(None) if v in given else 0 for v in discrete)]
        axes = [v for v in discrete if v in given]
        rows = rows.transpose([*map(axes.index, given), -1])
        if is_probit and not numeric:
            yield name, logistic_table(parts, name, regression.kind, rows)
        else:
            yield name, Regressed(regression.kind, rows.astype(parts.dtype))
