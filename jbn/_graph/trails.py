"""Reachability, and active trails by the Bayes-ball algorithm."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

Neighbours = Mapping[str, Sequence[str]]


def reachable(step: Neighbours, starts: Iterable[str], barred: Container[str] = ()) -> set[str]:
    """The starts, and whatever steps lead to from them without entering a barred variable."""
    queue = list(starts)
    reached = set(queue)
    for v in queue:
        for u in step[v]:
            if u not in reached and u not in barred:
                reached.add(u)
                queue.append(u)
    return reached


class Visit(NamedTuple):
    variable: str
    from_parent: bool
    before: "Visit | None"

    def trail(self) -> tuple[str, ...]:
        names, visit = [], self
        while visit.before is not None:
            names.append(visit.variable)
            visit = visit.before
        return (visit.variable, *reversed(names))


def active_visits(
    parents: Neighbours, children: Neighbours, starts: Iterable[str], given: set[str] | frozenset[str]
) -> Iterator[Visit]:
    """Yield the ends of active trails, the shortest first. A shortest one never repeats a variable.

    An observed variable is yielded too, when a trail that is active up to it arrives.
    """
    open_colliders = reachable(parents, given)
    queue = [Visit(v, False, None) for v in starts]
    seen = {visit[:2] for visit in queue}
    for visit in queue:
        yield visit
        v, from_parent, _ = visit
        steps = [] if v in given else [(child, True) for child in children[v]]
        if v in open_colliders if from_parent else v not in given:
            steps += [(parent, False) for parent in parents[v]]
        for step in steps:
            if step not in seen:
                seen.add(step)
                queue.append(Visit(*step, visit))
