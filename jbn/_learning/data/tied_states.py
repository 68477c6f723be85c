"""The states of a bare graph's variables whose CPDs are tied."""

from collections.abc import Mapping, Sequence
from typing import Any

from jbn._errors import EvidenceError, listing
from jbn._graph import DAG
from jbn._learning.data.states import StateFinder, in_sorted_order

Names = tuple[str, ...]


def counterparts(groups: Sequence[Names], dag: DAG) -> tuple[Names, ...]:
    """The sets of variables that need the same states: those of a group, and their parents in declared order."""
    if not groups:
        return ()
    from networkx.utils import UnionFind

    sets, places = UnionFind(), {name: place for place, name in enumerate(dag.variables)}
    for group in groups:
        for names in zip(*((*dag.parents(v), v) for v in group), strict=True):
            sets.union(*names)
    return tuple(tuple(sorted(names, key=places.__getitem__)) for names in sets.to_sets() if len(names) > 1)


def with_counterparts(states: Mapping[str, Any], sets: Sequence[Names]) -> dict[str, Any]:
    """A caller's `states`, in which what is said of one variable also holds for its unlisted counterparts."""
    more: dict[str, Any] = {}
    for names in sets:
        if said := sorted((states[name] for name in names if name in states), key=lambda labels: labels is ...):
            more |= dict.fromkeys(names, said[0])
    return more | dict(states)


def joint_states(finders: Mapping[str, StateFinder]) -> dict[str, Names]:
    """Each of some counterparts gets the labels of all. One that shows them all keeps its own order."""
    labels = {state for finder in finders.values() for state in finder.states}
    whole = next((x.states for x in finders.values() if len(x.states) == len(labels)), None)
    whole = whole or in_sorted_order(finders.values())
    return {name: x.states if len(x.states) == len(labels) else whole for name, x in finders.items()}


def refuse_unrelated_labels(finders: Mapping[str, StateFinder]) -> None:
    """Columns that each vary, and that no label connects, are of different variables or are spelled differently."""
    varying = {name: set(finder.states) for name, finder in finders.items() if len(finder.states) > 1}
    if not varying:
        return
    first = next(iter(varying))
    reached = varying.pop(first)
    while linked := [name for name, labels in varying.items() if not reached.isdisjoint(labels)]:
        reached = reached.union(*map(varying.pop, linked))
    if other := next(iter(varying), None):
        raise EvidenceError(
            f"`tied` needs the same states in {first!r} and {other!r}, but the first shows "
            f"{listing(finders[first].states)} and the second {listing(finders[other].states)}. Spell them alike, or "
            "if all those are states of both, list them in `states`."
        )
