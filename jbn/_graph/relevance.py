"""Which parts of a graph a query needs. Variables are positions, and a family ends with its child."""

from collections.abc import Container, Iterable, Sequence


def ancestral_set(families: Sequence[Sequence[int]], variables: Iterable[int]) -> set[int]:
    """The variables and all their ancestors. The tables of the others sum to 1."""
    ancestors = set(variables)
    queue = list(ancestors)
    for v in queue:
        for parent in families[v]:
            if parent not in ancestors:
                ancestors.add(parent)
                queue.append(parent)
    return ancestors


def requisite(
    families: Sequence[Sequence[int]],
    children: Sequence[Sequence[int]],
    among: Container[int],
    targets: Iterable[int],
    observed: Container[int],
) -> set[int]:
    """The variables of an ancestral set whose tables a path of unobserved variables connects to the targets.

    The others are d-separated from the targets.
    """
    tables: set[int] = set()
    reached = set(targets)
    queue = list(reached)
    for v in queue:
        for table in (v, *children[v]):
            if table in among and table not in tables:
                tables.add(table)
                for u in families[table]:
                    if u not in reached and u not in observed:
                        reached.add(u)
                        queue.append(u)
    return tables
