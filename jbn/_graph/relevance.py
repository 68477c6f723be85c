"""Which parts of a graph a query needs. Variables are positions, and a family ends with its child."""

from collections.abc import Iterable, Sequence


def with_ancestors(families: Sequence[Sequence[int]], variables: Iterable[int]) -> list[int]:
    """The variables and all their ancestors, in increasing order. The tables of the others sum to 1."""
    found = set(variables)
    frontier = found
    while frontier:
        frontier = {parent for v in frontier for parent in families[v]} - found
        found |= frontier
    return sorted(found)


def connected(scopes: Sequence[Sequence[int]], variables: Iterable[int]) -> set[int]:
    """The variables, and all that a chain of overlapping scopes links to them.

    Given the families of an ancestral set, less the observed variables, the rest are d-separated from them.
    """
    holders: dict[int, list[Sequence[int]]] = {}
    for scope in scopes:
        for v in scope:
            holders.setdefault(v, []).append(scope)
    found = set(variables)
    frontier = found
    while frontier:
        frontier = {u for v in frontier for scope in holders.get(v, ()) for u in scope} - found
        found |= frontier
    return found
