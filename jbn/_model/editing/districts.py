"""The graph that is left when variables are summed out.

Variables that share a removed ancestor, by paths of removed variables, form a district (or c-component). Given those
before it in a topological order, a variable depends on the earlier members of its district and on their parents, and on
nothing else. So the result is a minimal I-map, which arc reversals one by one do not always give.
"""

import heapq
from collections.abc import Container, Iterator, Set
from typing import NamedTuple

from jbn._graph import DAG, with_ancestors


class Step(NamedTuple):
    """A variable that loses a parent."""

    variable: str
    parents: tuple[str, ...]
    """Those that it keeps, and then the new ones in declared order."""
    district: tuple[str, ...]
    """The variables, removed or not, from whose CPDs its new one is made. Parents come first, and it comes last."""


class _District(NamedTuple):
    members: Set[str]
    scope: Set[str]
    """The members and their parents, without the removed ones."""


def steps_without(dag: DAG, removed: Set[str], late: Container[str] = ()) -> Iterator[Step]:
    """The next variable is always one that would get the fewest parents. Those in `late` wait as long as they can."""
    declared = {v: i for i, v in enumerate(dag.variables)}
    kept = declared.keys() - removed
    waiting = {v: len(dag.parents(v)) for v in with_ancestors(dag, kept)}
    placed, own, districts = dict[str, int](), dict[str, _District](), dict[str, _District]()

    def joined(v: str) -> list[_District]:
        """A variable's own part of its district, and the districts that it would join together."""
        if v not in own:
            members = with_ancestors(dag, [v], barred=kept)
            own[v] = _District(members, {v, *(p for u in members for p in dag.parents(u) if p in kept)})
        return [own[v], *{id(districts[u]): districts[u] for u in own[v].members if u in districts}.values()]

    def priority(v: str) -> tuple[bool, int, int, int, str]:
        if v in removed or removed.isdisjoint(dag.parents(v)):
            return False, 0, 0, declared[v], v
        size = len(set[str]().union(*(district.scope for district in joined(v))))
        return v in late, size, len(own[v].members), declared[v], v

    ready = sorted(priority(v) for v, count in waiting.items() if not count)
    while ready:
        *_, v = then = heapq.heappop(ready)
        if (now := priority(v)) > then:  # districts only grow, so no other entry can be too low in the heap
            heapq.heappush(ready, now)
            continue
        placed[v] = len(placed)
        if v in own:
            members, scope = (set[str]().union(*sets) for sets in zip(*joined(v), strict=True))
            districts |= dict.fromkeys(members - kept, _District(members, scope))
            old = [parent for parent in dag.parents(v) if parent in kept]
            new = sorted(scope - {v, *old}, key=declared.__getitem__)
            yield Step(v, (*old, *new), tuple(sorted(members, key=placed.__getitem__)))
        for child in filter(waiting.__contains__, dag.children(v)):
            waiting[child] -= 1
            if not waiting[child]:
                heapq.heappush(ready, priority(child))
