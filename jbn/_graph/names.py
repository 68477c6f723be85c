"""Arguments that name variables."""

import numbers
from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

import numpy as np

from jbn._errors import ArgumentError, listing, unknown_variable

Names: TypeAlias = str | Iterable[str]


def as_names(names: Names) -> tuple[str, ...]:
    """Take one name, or several. A string is never split into letters, and a set is sorted."""
    if isinstance(names, (set, frozenset)):  # its own order changes from one process to the next
        return tuple(sorted(names, key=str))
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


def spelled(name: Any) -> Any:
    """An integer stands for the name that spells it, as the header of a column does. Anything else is left alone."""
    if isinstance(name, str):
        return str(name) if isinstance(name, np.str_) else name
    return str(int(name)) if isinstance(name, numbers.Integral) and not isinstance(name, bool) else name


def spelled_names(names: Names) -> tuple[str, ...]:
    return tuple(map(spelled, as_names(names)))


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


def separation_query(variables: Collection[str], x: Names, y: Names, given: Names) -> list[tuple[str, ...]]:
    """Check the three sets of a question about separation in a graph."""
    x, y, given = (group if hasattr(group, "items") else spelled_names(group) for group in (x, y, given))
    return disjoint(variables, x=x, y=y, given=given)
