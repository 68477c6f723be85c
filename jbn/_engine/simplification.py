"""Rewriting concrete factors into smaller ones with the same product, so that their plan is cheaper.

No entry is computed, only chosen or replaced by 0 or 1, so nothing is rounded. The derivative in an entry that is zero
is lost, so this serves totals, posteriors and maxima only.
"""

import itertools
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from jbn._arrays import Host
from jbn._engine.consistency import possible_states
from jbn._engine.plan.ordering import Scope

Factor: TypeAlias = tuple[Scope, Host]
"""A scope, and a table with an axis for each of its variables."""

_MAX_SPLIT = 4_096
"""A table with more entries is not searched for a way to split it."""


class Simplified(NamedTuple):
    factors: list[Factor]
    """They have every variable that has two or more states left, and no other. Some may be constants."""
    sizes: tuple[int, ...]
    states: dict[int, Host]
    """For each variable that lost a state, those that it kept. The tables are indexed by position in these."""
    hints: list[Scope]
    """The scopes of the factors that were split, for `OrderSearch`."""


def simplify(factors: Iterable[Factor], sizes: Sequence[int], maximized: Container[int] = ()) -> Simplified | None:
    """Drop impossible states, split tables along their zeros, and write each copy of a variable in terms of that one.

    Every variable of a scope has two or more states. Return None if the product is proved to be zero everywhere.
    """
    factors, sizes = list(factors), list(sizes)
    variables = {v for scope, _ in factors for v in scope}
    states: dict[int, Host] = {}
    replaced: set[int] = set()
    hints: list[Scope] = []
    splitter = _Splitter()
    while (masks := possible_states(factors, sizes)) is not None:
        for v, mask in masks.items():
            states[v] = states[v][mask] if v in states else np.flatnonzero(mask)
            sizes[v] = len(states[v])
        pieces = []
        for factor in factors:
            scope, table = _restricted(factor, masks)
            pieces += (own := splitter(scope, table))
            hints += [scope] if len(own) > 1 else []
        if not (copies := _copies(pieces, replaced, maximized)):
            loose = variables.difference(*(scope for scope, _ in pieces))
            pieces += [((v,), np.ones(sizes[v])) for v in sorted(loose) if sizes[v] > 1]
            return Simplified(pieces, tuple(sizes), states, hints)
        replaced.update(copies)
        hints = [tuple({copies[v].original if v in copies else v for v in scope}) for scope in hints]
        factors = [_substituted(factor, copies) for factor in pieces]
        factors += [((original, v), np.eye(sizes[v])[own]) for v, (original, own) in copies.items()]
    return None


def _restricted(factor: Factor, masks: dict[int, Host]) -> Factor:
    scope, table = factor
    if masks.keys().isdisjoint(scope):
        return factor
    for axis, v in enumerate(scope):
        table = table.compress(masks[v], axis) if v in masks else table
    return tuple([v for v, size in zip(scope, table.shape, strict=True) if size > 1]), table.squeeze()


class _Splitter:
    """Gives the pieces of a factor. Models repeat their tables, so it remembers each."""

    def __init__(self) -> None:
        self._known: dict[tuple[Scope, bytes], list[Factor]] = {}

    def __call__(self, scope: Scope, table: Host) -> list[Factor]:
        if table.size > _MAX_SPLIT:
            return [(scope, table)]
        if (key := (table.shape, table.tobytes())) not in self._known:
            self._known[key] = _split(tuple(range(table.ndim)), table)
        return [(tuple([scope[axis] for axis in axes]), piece) for axes, piece in self._known[key]]


def _split(axes: Scope, table: Host) -> list[Factor]:
    """Write f(a, b, ...) as g(b, ...) h(a, ...) where h is 0 or 1, and drop the axes along which a piece is constant.

    A gene that is inherited from one of two others is such a product, in which those two do not meet.
    """
    if (table == 1).all():
        return []

    def without(axis: int, piece: Host) -> list[Factor]:
        return _split(axes[:axis] + axes[axis + 1 :], piece.squeeze(axis))

    peaks = [table.max(a, keepdims=True) for a in range(table.ndim)]
    for a, peak in enumerate(peaks):
        if (table == peak).all():
            return without(a, peak)
    if table.ndim > 2 and not table.all():
        for a, b in itertools.permutations(range(table.ndim), 2):
            if (peaks[a] * (allowed := peaks[b] != 0) == table).all():
                return without(a, peaks[a]) + without(b, allowed.astype(table.dtype))
    return [(axes, table)]


class _Copy(NamedTuple):
    original: int
    states: Host
    """The copy's state at each state of the original."""


def _copies(factors: Iterable[Factor], done: Container[int], maximized: Container[int]) -> dict[int, _Copy]:
    """The variables that a one-to-one table ties to another. The factors are arc consistent.

    A maximised variable is never a copy of a summed one, which would have to be eliminated before it.
    """
    ties: dict[int, list[tuple[int, Host]]] = {}
    for scope, table in factors:
        is_one_to_one = len(scope) == 2 and table.shape[0] == table.shape[1] == np.count_nonzero(table)
        if is_one_to_one and not any(v in done for v in scope):
            ties.setdefault(scope[0], []).append((scope[1], table.argmax(1)))
            ties.setdefault(scope[1], []).append((scope[0], table.argmax(0)))
    copies: dict[int, _Copy] = {}
    for original in sorted(ties, key=lambda v: (v not in maximized, v)):
        if original in copies:
            continue
        queue = [(original, np.arange(len(ties[original][0][1])))]
        for v, states in queue:
            for other, mapped in ties[v]:
                if other != original and other not in copies:
                    copies[other] = _Copy(original, mapped[states])
                    queue.append((other, mapped[states]))
    return copies


def _substituted(factor: Factor, copies: dict[int, _Copy]) -> Factor:
    scope, table = factor
    if copies.keys().isdisjoint(scope):
        return factor
    originals = [copies[v].original if v in copies else v for v in scope]
    lengths = dict(zip(originals, table.shape, strict=True))
    grid = dict(zip(lengths, np.indices([*lengths.values()], sparse=True), strict=True))
    index = [copies[v].states[grid[u]] if v in copies else grid[u] for v, u in zip(scope, originals, strict=True)]
    return (*lengths,), table[(*index,)]
