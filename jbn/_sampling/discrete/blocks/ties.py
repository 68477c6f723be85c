"""How tightly factors tie variables together, which is what traps a chain that redraws one variable at a time.

Ties only guide the choice of blocks. Any choice gives a valid sampler.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from jbn._arrays import Host
from jbn._engine import Factor
from jbn._engine.plan import Scope

Ties: TypeAlias = dict[int, dict[int, float]]
"""For each variable and each of its neighbours, a strength from 0 to 1."""

CONSTRAINED = 0.5
"""The least strength of the ties within a factor whose zeros may cut the states into islands."""
_TIGHT = 0.8
"""That of two binary variables that agree 95% of the time."""
_NEGLIGIBLE = 1e-9


def has_tight_ties(factors: Sequence[Factor]) -> bool:
    """Whether zeros or extreme entries are likely to trap single-site updates."""
    extreme = [(scope, table) for scope, table in factors if len(scope) > 1 and table.min() < 0.1 * table.max()]
    return bool(_constraints(extreme)) or any(strength >= _TIGHT for *_, strength in _pairs(extreme))


def ties_of(factors: Sequence[Factor]) -> Ties:
    ties: Ties = {v: {} for scope, _ in factors for v in scope}
    constraints = _constraints(factors)
    for number, u, v, own in _pairs(factors):
        strength = CONSTRAINED + own * (1 - CONSTRAINED) if number in constraints else own
        ties[u][v] = ties[v][u] = max(strength, ties[u].get(v, 0))
    return ties


def _constraints(factors: Sequence[Factor]) -> set[int]:
    """The factors with zeros in which some variable may lack room to move.

    A variable has room if it has a safe state, a move to which never meets a zero. It has room too if no factor ever
    rules out half of its states, and all together never rule out as many as it has.
    """
    with_zeros = {number: table > 0 for number, (_, table) in enumerate(factors) if not table.all()}
    safe: dict[int, Any] = {}
    spare: dict[int, int] = {}
    for number, allowed in with_zeros.items():
        for axis, (v, size) in enumerate(zip(factors[number][0], allowed.shape, strict=True)):
            rows = np.moveaxis(allowed, axis, 0).reshape(size, -1)
            rows = rows[:, rows.any(0)]
            lost = size - int(rows.sum(0).min(initial=size))
            safe[v] = safe.get(v, np.True_) & rows.all(1)
            spare[v] = spare.get(v, size) - (lost if 2 * lost < size else size)
    return {number for number in with_zeros if not all(safe[v].any() or spare[v] > 0 for v in factors[number][0])}


def _pairs(factors: Sequence[Factor]) -> Iterator[tuple[int, int, int, float]]:
    """The number of a factor, two of its variables, and the strength of their tie in it."""
    known: dict[tuple[Scope, bytes], Host] = {}
    for number, (scope, table) in enumerate(factors):
        if len(scope) > 1 and table.any():
            if (key := (table.shape, table.tobytes())) not in known:
                known[key] = _strengths(table / table.sum())
            for (i, u), (j, v) in itertools.combinations(enumerate(scope), 2):
                yield number, u, v, float(known[key][i, j])


def _strengths(joint: Host) -> Host:
    """`[axes, axes]`: the share of one variable's freedom that knowing the other removes (Goodman and Kruskal's tau).

    It is the larger of two shares: given nothing else, which sees copies, and given all the rest, which sees parities.
    """
    axes, strengths = range(joint.ndim), np.zeros((joint.ndim, joint.ndim))

    def consider(u: int, v: int, with_u: float, without_u: float) -> None:
        strengths[u, v] = max(strengths[u, v], (without_u - with_u) / (without_u + _NEGLIGIBLE))

    given_rest, later = [_impurity(joint, v) for v in axes], joint
    for u in axes:
        summed, between = joint.sum(u, keepdims=True), later
        for v in axes:
            if v != u:
                consider(u, v, given_rest[v], _impurity(summed, v))
            if v > u:
                pair = between.reshape(*between.shape[:2], -1).sum(2)
                consider(u, v, _impurity(pair, 1), _impurity(pair.sum(0), 0))
                consider(v, u, _impurity(pair, 0), _impurity(pair.sum(1), 0))
                between = between.sum(1)
        later = later.sum(0)
    symmetric: Host = np.maximum(strengths, strengths.T)
    return symmetric


def _impurity(joint: Host, axis: int) -> float:
    """The chance that redrawing one variable given the others changes it."""
    states = np.moveaxis(joint, axis, 0)
    return float(1 - (sum(state * state for state in states) / np.maximum(sum(states), np.finfo(float).tiny)).sum())
