"""Arguments that name variables."""

from collections.abc import Collection, Iterable
from typing import TypeAlias

from jbn._errors import ArgumentError, listing, unknown_variable

Names: TypeAlias = str | Iterable[str]


def as_names(names: Names) -> tuple[str, ...]:
    """Take one name, or several. A string is never split into letters, and a set is sorted."""
    if isinstance(names, (set, frozenset)):  # its own order changes from one process to the next
        return tuple(sorted(names, key=str))
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


def known(variables: Collection[str], name: str) -> str:
    if not isinstance(name, str) or name not in variables:
        raise unknown_variable(name, list(variables))
    return name


def disjoint(variables: Collection[str], /, *, required: Names = (), **groups: Names) -> list[tuple[str, ...]]:
    """Check arguments that each name some of the variables. Those in `required` must name at least one."""
    checked: list[tuple[str, ...]] = []
    for role, group in groups.items():
        if hasattr(group, "items"):
            raise ArgumentError(f"{role} takes names, not a mapping to labels.")
        names = tuple(dict.fromkeys(known(variables, name) for name in as_names(group)))
        if not names and role in as_names(required):
            raise ArgumentError(f"{role} is empty. Name at least one variable.")
        for other, earlier in zip(groups, checked, strict=False):
            if shared := sorted(set(earlier).intersection(names)):
                raise ArgumentError(f"{other} and {role} must not overlap, but they share {listing(shared)}.")
        checked.append(names)
    return checked
