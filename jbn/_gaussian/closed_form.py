"""Which cases have an exact answer although the network holds logistic CPDs or uniforms.

Such a CPD is no obstacle where its continuous variables are observed, or where the answer does not depend on it.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np

from jbn._arrays import AnyArray, filled, is_traced, namespace
from jbn._cpd import Kind
from jbn._errors import IntractableError
from jbn._graph import ancestral_set, requisite
from jbn._model import NetworkParts
from jbn._model.data import Cases, first_row
from jbn._model.layout import Regression, Regressions

_ADVICE = "Observe it, or jbn.discretize the network."


def observed_cells(data: Cases) -> AnyArray:
    """`bool[cases, positions]`: the cells that have a code or a value."""
    xp = namespace(data.codes, data.values)
    values = filled((data.size, 0), 0, float) if data.values is None else data.values
    return xp.concatenate([xp.asarray(data.codes) >= 0, ~xp.isnan(values)], 1)


def observe_constants(net: NetworkParts, cases: Cases) -> Cases:
    """A root of scale 0, as `do` makes it, counts as observed. That matters only to a logistic CPD below it."""
    regressions, first, flat = net.regressions, len(net.domain.variables), net.checked_coefficients
    parents = {regressions.of[first + column] for v in regressions.logistic_cpds for column in regressions.of[v].inputs}
    roots = [one for one in parents if one.kind is Kind.GAUSSIAN and not one.given and not one.inputs]
    if not (roots := [one for one in roots if net.is_traced or flat[one.start + 1] == 0]):
        return cases
    places = np.full(len(net.domain.continuous), -1)
    places[[*map(regressions.column, roots)]] = [one.start for one in roots]
    xp = namespace(flat, cases.values)
    values = xp.where(xp.isnan(cases.values) & (places >= 0) & (flat[places + 1] == 0), flat[places], cases.values)
    measured = tuple(sorted({*cases.maybe_measured, *map(regressions.column, roots)}))
    return replace(cases, values=values.astype(cases.values.dtype if xp is np else net.dtype), maybe_measured=measured)


def inexact_cases(
    regressions: Regressions,
    relevant: Collection[int],
    data: Cases,
    targets: Collection[int],
    need_evidence: bool,
    counted: AnyArray = True,
    advice: str = _ADVICE,
) -> tuple[AnyArray, AnyArray]:
    """Mark the cases with no exact posterior, and those with no exact log-probability. If concrete, refuse them."""
    no_posterior: AnyArray = filled((data.size,), False, bool)
    no_log_evidence: AnyArray = filled((data.size,), False, bool)
    non_gaussian = [one for one in regressions if one.kind is not Kind.GAUSSIAN and one.child in relevant]
    if not non_gaussian:
        return no_posterior, no_log_evidence
    first, seen = len(regressions.domain.variables), observed_cells(data)
    for one in non_gaussian:
        below = ancestral_set(regressions.children, [one.child])
        needed = np.array([first + p for p in one.inputs] if one.kind.has_discrete_child else [one.child])
        intractable = ~seen[:, needed].all(1) & counted
        if below.isdisjoint([*targets, *data.likelihoods]):
            intractable = intractable & seen[:, np.array([*below])].any(1)
        no_log_evidence = no_log_evidence | intractable
        if is_traced(intractable):
            if need_evidence or _matters(regressions, one, relevant, targets, data.always_observed):
                if not data.with_evidence.issuperset(needed.tolist()) and not below.isdisjoint(targets):
                    raise _refusal(regressions, one, min(set(needed.tolist()) - data.with_evidence), "", advice)
                no_posterior = no_posterior | intractable
            continue
        for row, observed in _patterns(seen, intractable):
            behind = ancestral_set(regressions.families, [*targets, *observed, *data.likelihoods])
            if need_evidence or _matters(regressions, one, behind, targets, observed):
                where = first_row(np.arange(len(seen)) == row) if len(seen) > 1 else ""
                raise _refusal(regressions, one, needed[seen[row, needed].argmin()], where, advice)
    return no_posterior, no_log_evidence


def _patterns(seen: AnyArray, chosen: AnyArray) -> Iterator[tuple[int, list[int]]]:
    rows = np.flatnonzero(chosen)
    for row in np.sort(rows[np.unique(seen[rows], axis=0, return_index=True)[1]]).tolist():
        yield row, np.flatnonzero(seen[row]).tolist()


def _matters(
    regressions: Regressions, one: Regression, among: Collection[int], targets: Iterable[int], observed: Collection[int]
) -> bool:
    given = set(observed)
    return one.child in requisite(regressions.families, regressions.children, among, set(targets) - given, given)


def _refusal(regressions: Regressions, one: Regression, hidden: int, where: str, advice: str) -> IntractableError:
    name = regressions.domain.by_position[hidden]
    cause = (
        f"{regressions.name(one)!r} is a discrete child of {name!r}, which" if one.inputs else f"The uniform {name!r}"
    )
    return IntractableError(f"{cause} is unobserved{where}, so the answer has no closed form. {advice}")
