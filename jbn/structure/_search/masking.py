"""Detecting edges that PC loses because two columns mask each other, as a city and its country do.

In a positive distribution, if X is independent of A given B, and of B given A, then X is independent of both (the
intersection axiom). If X depends on them nevertheless, and B nearly determines A, then A and B carry the same
information about X, and it is wrong to remove both edges (Lemeire and others, 2012).
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np

from jbn._arrays import Host
from jbn.structure._scores.counting import Counts
from jbn.structure._table import CaseTable

_UNEXPLAINED = 0.05
"""A column is nearly determined by one other column if 1 - R^2 is below this."""
_JOINTLY_UNEXPLAINED = 0.002
"""The same bound for several columns. It is lower, since a few ordinary effects together predict their cause well."""

Maskings = dict[tuple[int, tuple[int, ...]], set[int]]
"""For a column and those that nearly determine it, the variables that depend on them but are adjacent to none."""


def maskings(
    table: CaseTable,
    tester: Callable[[int, Sequence[int], Host], Host],
    alpha: float,
    separations: Mapping[tuple[int, int], Mapping[tuple[int, ...], float]],
    adjacent: Host,
    allowed: Host,
) -> Maskings:
    """`separations` and `adjacent` are the result of PC's skeleton phase. `allowed` flags the permitted edges."""

    def separating_sets(x: int, y: int) -> list[set[int]]:
        return [set(given) for given in separations.get((min(x, y), max(x, y)), ())]

    def masks_among(given: tuple[int, ...], x: int, a: int) -> tuple[int, ...]:
        return tuple(b for b in given if any(a in other and other <= {a, *given} for other in separating_sets(x, b)))

    @cache
    def is_determined(relation: tuple[int, tuple[int, ...]]) -> bool:
        v, sources = relation
        if not (rows := table.rows_with([v, *sources])).any():
            return False
        share = _unexplained_share(table.part([v, *sources], rows), 0, range(1, len(sources) + 1))
        return share < (_UNEXPLAINED if len(sources) == 1 else _JOINTLY_UNEXPLAINED)

    def determination(group: tuple[int, ...]) -> tuple[int, tuple[int, ...]] | None:
        """Find a member that one other member, or else all the others, nearly determine. The last is tried first."""
        pairs = [(v, (u,)) for v, u in itertools.permutations(reversed(group), 2)]
        wholes = [(v, tuple(u for u in group if u != v)) for v in reversed(group)]
        return next(itertools.chain(filter(is_determined, pairs), filter(is_determined, wholes)), None)

    def is_dependent(x: int, group: tuple[int, ...], given: tuple[int, ...]) -> bool:
        """Whether x depends on the group, also given the remaining neighbours of x, and given those of the group."""
        # A neighbour that the group separates from x may be another near-duplicate, so it is left out.
        near = np.flatnonzero(adjacent[list(group)].any(0)).tolist()
        near = [u for u in near if not (sets := separating_sets(x, u)) or any(one.isdisjoint(group) for one in sets)]
        return all(
            tester(x, sorted({*given, *neighbours} - {x, *group}), np.array(group)).min() <= alpha
            for neighbours in ([], np.flatnonzero(adjacent[x]).tolist(), near)
        )

    detected: Maskings = {}
    for x, a in sorted([*separations, *((y, x) for x, y in separations)]):
        for given in separations[min(x, a), max(x, a)] if allowed[x, a] or allowed[a, x] else ():
            group = tuple(sorted((a, *masks_among(given, x, a))))
            if len(group) > 1 and (relation := determination(group)) and is_dependent(x, group, given):
                detected.setdefault(relation, set()).add(x)
                break
    return detected


def _unexplained_share(table: CaseTable, v: int, sources: Sequence[int]) -> float:
    """1 - adjusted R^2, of the regression of `v` on `sources`.

    It has an intercept for each configuration of the discrete sources, and a slope for each continuous one. A discrete
    `v` is coded as the indicators of its states, so that R^2 is Goodman and Kruskal's tau.
    """
    weights, column, size = table.weights, table.columns[v], table.sizes[v]
    targets = column == np.arange(size)[:, None] if size else column[None]
    cells = np.unique(Counts(table).cells([u for u in sources if table.sizes[u]])[0], return_inverse=True)[1]
    totals = np.bincount(cells, weights)

    def deviations(values: Host) -> Host:
        return np.asarray((values - (np.bincount(cells, weights * values) / totals)[cells]) * np.sqrt(weights))

    residuals = np.array([*map(deviations, targets)]).T
    if inputs := [deviations(table.columns[u]) for u in sources if not table.sizes[u]]:
        basis = np.linalg.qr(np.transpose(inputs))[0]
        residuals -= basis @ (basis.T @ residuals)
    variance = sum(float(np.cov(target, aweights=weights, ddof=0)) for target in targets)
    degrees = weights.sum() - len(totals) - len(inputs)
    return float((residuals**2).sum() / degrees / variance) if degrees > 0 and variance > 0 else 1.0
