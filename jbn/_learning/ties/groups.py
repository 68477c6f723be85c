"""A caller's `tied`, checked against a graph."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from jbn._errors import ArgumentError, listing, unknown_variable
from jbn._graph import DAG, spelled
from jbn._model import MarkovNetwork

Tied: TypeAlias = Iterable[str] | Iterable[Iterable[str]] | None
"""Groups of variables that each share one CPD. A flat list of names is one group."""

Groups: TypeAlias = tuple[tuple[str, ...], ...]


def named_groups(tied: Tied, model: object) -> Groups:
    """The groups in one order, however they were listed. What is no model is left for its reader to refuse."""
    if tied is not None and isinstance(model, MarkovNetwork):
        raise ArgumentError("`tied` is for the CPDs of a Bayesian network, and a MarkovNetwork has none.")
    if tied is None or not isinstance(dag := getattr(model, "dag", model), DAG):
        return ()
    items = list(tied) if _is_list(tied) else None
    if items is None or len({*map(_is_list, items)}) > 1 or any(isinstance(item, Mapping) for item in items):
        raise ArgumentError(f"tied must be a list of groups of names, such as [['A', 'B'], ['C', 'D']], not {tied!r}.")
    groups = [[spelled(name) for name in group] for group in (items if all(map(_is_list, items)) else [items])]
    places, seen = {name: place for place, name in enumerate(dag.variables)}, set[str]()
    for group in groups:
        for name in group:
            if not isinstance(name, str) or name not in places:
                raise unknown_variable(name, dag.variables)
            if name in seen:
                raise ArgumentError(f"{name!r} is named twice in `tied`. Join the groups that it lies in into one.")
            seen.add(name)
            if len(dag.parents(name)) != len(dag.parents(group[0])):
                first, second = (listing(dag.parents(v)) or "none" for v in (group[0], name))
                raise refusal(group[0], name, f"they differ in their number of parents ({first}, against {second})")
    ordered = (tuple(sorted(group, key=places.__getitem__)) for group in groups if len(group) > 1)
    return tuple(sorted(ordered, key=lambda group: places[group[0]]))


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def refusal(first: str, second: str, cause: str) -> ArgumentError:
    return ArgumentError(f"{first!r} and {second!r} cannot be tied: {cause}.")
