"""What the zeros of some factors imply: the states that are impossible, and a joint state that is not.

A factor with zeros is a constraint. The states that a variable has left, its domain, are the bits of an integer.
"""

import heapq
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._engine.plan.ordering import Scope
from jbn._runtime import check_cancelled

_MAX_FAILURES = 20_000
_FIRST_RESTART, _RESTART_GROWTH = 30, 1.2
_MAX_REMEMBERED = 100_000
"""How many revisions of one pattern of zeros are kept."""


def possible_states(factors: Iterable[tuple[Scope, Host]], sizes: Sequence[int]) -> dict[int, Host] | None:
    """Generalised arc consistency: drop each state that some factor rules out, until no more can be dropped.

    A table has an axis for each variable of its scope. The result has a boolean mask for each variable that loses a
    state, or is None if the product is proved to be zero everywhere. A state that is kept may still be impossible.
    """
    constraints = _Constraints(factors, sizes)
    if not constraints.make_consistent():
        return None
    return {v: _mask(constraints.domains[v], sizes[v]) for v in sorted({v for v, _ in constraints.trail})}


class Search(NamedTuple):
    """The outcome of `find_state`. With no `state` and no proof, the search gave up."""

    state: Host | None
    """`int[len(sizes)]`, at which no factor is zero."""
    is_impossible: bool = False
    """Whether the product is proved to be zero everywhere."""


def find_state(
    factors: Iterable[tuple[Scope, Host]],
    sizes: Sequence[int],
    generator: np.random.Generator,
    preferred: Mapping[int, int] | None = None,
    max_failures: int = _MAX_FAILURES,
) -> Search:
    """Search for a joint state of positive weight, by backtracking that maintains arc consistency.

    Variables are chosen by dom/wdeg (Boussemart et al., 2004), with restarts. Each tries its `preferred` state first,
    then the one that it last had, and then the others at random. So `preferred` is returned if its weight is positive.
    """
    constraints = _Constraints(factors, sizes)
    if not constraints.make_consistent():
        return Search(None, is_impossible=True)
    return _Backtracking(constraints, generator, preferred or {}).run(max_failures)


def _mask(domain: int, size: int) -> Host:
    packed = np.frombuffer(domain.to_bytes(-(-size // 8), "little"), np.uint8)
    return np.unpackbits(packed, count=size, bitorder="little").view(bool)


def _domain(mask: Host | np.bool_) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


class _Relation(dict[tuple[int, ...], tuple[int, ...]]):
    """A pattern of zeros, as a map from domains to their parts that it supports. Many factors share one pattern."""

    def __init__(self, allowed: Host) -> None:
        self._allowed = allowed

    def __missing__(self, domains: tuple[int, ...]) -> tuple[int, ...]:
        left, axes = self._allowed, range(self._allowed.ndim)
        for axis, (domain, size) in enumerate(zip(domains, left.shape, strict=True)):
            if domain.bit_count() < size:
                left = left & _mask(domain, size).reshape(size, *[1] * (left.ndim - 1 - axis))
        if len(self) >= _MAX_REMEMBERED:
            self.clear()
        supported = self[domains] = tuple([_domain(left.any((*axes[:axis], *axes[axis + 1 :]))) for axis in axes])
        return supported


class _Constraints:
    """The factors that have zeros, and the domains."""

    def __init__(self, factors: Iterable[tuple[Scope, Host]], sizes: Sequence[int]) -> None:
        self.domains = [(1 << int(size)) - 1 for size in sizes]
        self.trail: list[tuple[int, int]] = []
        """Each variable that was narrowed, with the domain that it had before."""
        self.scopes: list[Scope] = []
        self.constraints_of: dict[int, list[int]] = {}
        self._relations: list[_Relation] = []
        self._has_zero_constant = False
        shared: dict[tuple[Scope, bytes], _Relation] = {}
        for scope, table in factors:
            if np.count_nonzero(table) == table.size:
                continue
            if not scope:
                self._has_zero_constant = True
                continue
            allowed = table != 0
            self._relations.append(shared.setdefault((allowed.shape, allowed.tobytes()), _Relation(allowed)))
            for v in scope:
                self.constraints_of.setdefault(v, []).append(len(self.scopes))
            self.scopes.append(scope)

    def make_consistent(self) -> bool:
        return not self._has_zero_constant and self._propagate(range(len(self.scopes))) is None

    def narrow(self, v: int, domain: int) -> Scope | None:
        """Give a variable a smaller domain and propagate that. Return the scope of a constraint that fails, if any."""
        self.trail.append((v, self.domains[v]))
        self.domains[v] = domain
        return self._propagate(self.constraints_of[v])

    def _propagate(self, stale: Iterable[int]) -> Scope | None:
        domains, queue = self.domains, deque(stale)
        queued, domain_of = set(queue), domains.__getitem__
        while queue:
            scope = self.scopes[constraint := queue.popleft()]
            before = tuple(map(domain_of, scope))
            if (after := self._relations[constraint][before]) != before:
                if not after[0]:
                    return scope
                for v, old, new in zip(scope, before, after, strict=True):
                    if old != new:
                        self.trail.append((v, old))
                        domains[v] = new
                        queue.extend([other for other in self.constraints_of[v] if other not in queued])
                        queued.update(self.constraints_of[v])
            queued.discard(constraint)
        return None


class _Backtracking:
    """Each decision gives a variable one state. If that fails, the state is taken from its domain instead."""

    def __init__(self, constraints: _Constraints, generator: np.random.Generator, preferred: Mapping[int, int]) -> None:
        self._constraints, self._generator, self._preferred = constraints, generator, preferred
        self._weights = {v: len(own) + generator.random() for v, own in constraints.constraints_of.items()}
        self._last_domains: dict[int, int] = {}
        self._heap: list[tuple[float, int]] = []
        """Every undecided variable by its priority, among entries that are out of date."""

    def run(self, max_failures: int) -> Search:
        constraints, domains, trail = self._constraints, self._constraints.domains, self._constraints.trail
        decisions: list[tuple[int, int, int]] = []
        failures, interval, restart = 0, float(_FIRST_RESTART), _FIRST_RESTART
        self._enqueue(self._weights)
        culprit = None
        while (v := self._next_variable(culprit)) is not None:
            mark, chosen = len(trail), 1 << self._state_for(v)
            decisions.append((mark, v, chosen))
            failed = constraints.narrow(v, chosen)
            culprit = v if failed else None
            while failed:
                if not decisions:
                    return Search(None, is_impossible=True)
                if (failures := failures + 1) > max_failures:
                    return Search(None)
                for u in failed:
                    self._weights[u] += 1
                mark, v, chosen = decisions.pop()
                self._undo(mark, failed)
                failed = constraints.narrow(v, domains[v] & ~chosen)
            self._enqueue({u for u, _ in trail[mark:]})
            if failures >= restart and decisions:
                check_cancelled()
                interval *= _RESTART_GROWTH
                restart = failures + int(interval)
                self._undo(decisions[0][0])
                decisions.clear()
                self._heap.clear()
                self._enqueue(self._weights)
        return Search(np.array([self._state_for(v) for v in range(len(domains))], np.int64))

    def _priority(self, v: int) -> float:
        return self._constraints.domains[v].bit_count() / self._weights[v]

    def _is_undecided(self, v: int) -> bool:
        return self._constraints.domains[v].bit_count() > 1

    def _enqueue(self, variables: Iterable[int]) -> None:
        for v in filter(self._is_undecided, variables):
            heapq.heappush(self._heap, (self._priority(v), v))

    def _next_variable(self, culprit: int | None) -> int | None:
        """The variable of the last failure stays first until it gets a state, which finds the decision at fault."""
        if culprit is not None and self._is_undecided(culprit):
            return culprit
        while self._heap:
            priority, v = heapq.heappop(self._heap)
            if self._is_undecided(v) and priority == self._priority(v):
                return v
        return None

    def _state_for(self, v: int) -> int:
        domain = self._constraints.domains[v]
        if v in self._preferred and domain >> int(self._preferred[v]) & 1:
            return int(self._preferred[v])
        domain = domain & self._last_domains.get(v, 0) or domain
        if domain.bit_count() == 1:
            return domain.bit_length() - 1
        states = [state for state in range(domain.bit_length()) if domain >> state & 1]
        return states[int(self._generator.random() * len(states))]

    def _undo(self, mark: int, reweighted: Scope = ()) -> None:
        domains, trail = self._constraints.domains, self._constraints.trail
        changed = {v for v, _ in trail[mark:]}
        self._last_domains.update({v: domains[v] for v in changed})
        while len(trail) > mark:
            v, domain = trail.pop()
            domains[v] = domain
        self._enqueue(changed.union(reweighted))
