"""Edges that PC loses because some columns hide each other, as a city and its country do, or two close measurements.

If X is independent of A given B, and of B given A, then in a positive distribution it is independent of both (the
intersection axiom). Where X depends on them all the same, and B nearly determines A, they carry the same information
about X, and the removal of both edges is wrong (Lemeire and others, 2012).
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn.structure._scores.counting import Counts
from jbn.structure._table import CaseTable

_UNEXPLAINED = 0.05
"""A column is nearly determined by another that leaves less than this share of its variance."""
_JOINTLY_UNEXPLAINED = 0.002
"""The share for several others. It is less, since a few ordinary effects together tell much about their cause."""


class Masking(NamedTuple):
    """`variable` depends on `determined` and on its `sources`, and is joined to none of them."""

    variable: int
    determined: int
    sources: tuple[int, ...]


def maskings(
    table: CaseTable,
    tester: Callable[[int, Sequence[int], Host], Host],
    alpha: float,
    separations: Mapping[tuple[int, int], Mapping[tuple[int, ...], float]],
    adjacent: Host,
    allowed: Host,
) -> list[Masking]:
    """`separations` has the separating sets of each pair, in rising order. `allowed` marks the possible edges."""

    def sets(x: int, y: int) -> list[set[int]]:
        return [set(given) for given in separations.get((min(x, y), max(x, y)), ())]

    def masks_among(given: tuple[int, ...], x: int, a: int) -> tuple[int, ...]:
        return tuple(b for b in given if any(a in other and other <= {a, *given} for other in sets(x, b)))

    @cache
    def is_determined(relation: tuple[int, tuple[int, ...]]) -> bool:
        return _unexplained_share(table, *relation) < (_UNEXPLAINED if len(relation[1]) == 1 else _JOINTLY_UNEXPLAINED)

    def determination(group: tuple[int, ...]) -> tuple[int, tuple[int, ...]] | None:
        """A member that one other, or else all the others, nearly determine. The last is tried first."""
        pairs = [(v, (u,)) for v, u in itertools.permutations(reversed(group), 2)]
        wholes = [(v, tuple(u for u in group if u != v)) for v in reversed(group)]
        return next(itertools.chain(filter(is_determined, pairs), filter(is_determined, wholes)), None)

    def is_dependent(x: int, group: tuple[int, ...], given: tuple[int, ...]) -> bool:
        """Whether the dependence shows also given the neighbours that either side has kept."""
        # A neighbour that the group separates from x may be one more of its kind.
        near = np.flatnonzero(adjacent[list(group)].any(0)).tolist()
        near = [u for u in near if not sets(x, u) or any(other.isdisjoint(group) for other in sets(x, u))]
        return all(
            tester(x, sorted({*given, *neighbours} - {x, *group}), np.array(group)).min() <= alpha
            for neighbours in ([], np.flatnonzero(adjacent[x]).tolist(), near)
        )

    found: list[Masking] = []
    for x, a in sorted([*separations, *((y, x) for x, y in separations)]):
        for given in separations[min(x, a), max(x, a)] if allowed[x, a] or allowed[a, x] else ():
            group = tuple(sorted((a, *masks_among(given, x, a))))
            if len(group) > 1 and (relation := determination(group)) and is_dependent(x, group, given):
                found.append(Masking(x, *relation))
                break
    return list(dict.fromkeys(found))


def _unexplained_share(table: CaseTable, v: int, sources: Sequence[int]) -> float:
    """1 - adjusted R^2, with a mean for each configuration of the discrete sources and a slope for each other source.

    A discrete `v` stands as the indicators of its states, which gives Goodman and Kruskal's tau for R^2.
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
