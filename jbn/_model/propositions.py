"""Statements about the states of variables, joined by and, or and not."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import jax

from jbn._arrays import is_traced
from jbn._errors import ArgumentError
from jbn._graph import spelled
from jbn._model.variables.labels import is_missing, scalar


class Proposition:
    """What `Is`, `&`, `|` and `~` make."""

    def __and__(self, other: "Proposition") -> "Proposition":
        return _join(True, self, other)

    def __or__(self, other: "Proposition") -> "Proposition":
        return _join(False, self, other)

    def __invert__(self) -> "Proposition":
        return self.operand if isinstance(self, Not) else Not(self)

    def __bool__(self) -> NoReturn:
        raise ArgumentError("A proposition has no truth value. Join propositions with &, | and ~, not and, or and not.")


@jax.tree_util.register_static
class Is(Proposition):
    """The proposition that a variable has a label, or one of a set of labels.

    >>> Is("Rain", "yes") & ~(Is("Grade", {"A", "B"}) | Is("Wet", 1))
    Is('Rain', 'yes') & ~(Is('Grade', {'A', 'B'}) | Is('Wet', 1))
    """

    def __init__(self, variable: str, label: object) -> None:
        labels = sorted(label, key=repr) if isinstance(label, set | frozenset) else [label]
        if is_traced(*labels):
            raise ArgumentError(f"The label for {variable!r} is traced, but a proposition must be concrete.")
        variable = spelled(variable)
        self._variable, self._labels = variable, tuple(map(scalar, labels))
        if not isinstance(variable, str) or any(not isinstance(x, Hashable) or is_missing(x) for x in self._labels):
            raise ArgumentError(f"Is takes a name, and a label or a set of labels, not {variable!r} and {label!r}.")

    # 1 == True, but they name different states, so the spelling is compared.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Is) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self._labels))
        return f"Is({self._variable!r}, {shown if len(self._labels) == 1 else f'{{{shown}}}'})"


@jax.tree_util.register_static
@dataclass(frozen=True, repr=False)
class Not(Proposition):
    operand: Proposition

    def __repr__(self) -> str:
        return f"~{_enclosed(self.operand)}"


@jax.tree_util.register_static
@dataclass(frozen=True, repr=False)
class Junction(Proposition):
    needs_all: bool
    operands: tuple[Proposition, ...]

    @cached_property
    def _hash(self) -> int:
        """Kept, since a formula that reuses its parts would take exponential time to walk."""
        return hash((self.needs_all, self.operands))

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return (" & " if self.needs_all else " | ").join(map(_enclosed, self.operands))


def _join(needs_all: bool, *sides: object) -> Junction:
    operands: list[Proposition] = []
    for side in sides:
        if not isinstance(side, Proposition):
            raise ArgumentError(f"Only propositions can be joined, such as Is('Rain', 'yes'), not {side!r}.")
        operands += side.operands if isinstance(side, Junction) and side.needs_all == needs_all else [side]
    return Junction(needs_all, tuple(operands))


def _enclosed(proposition: Proposition) -> str:
    return f"({proposition!r})" if isinstance(proposition, Junction) else repr(proposition)


def terms_of(proposition: Is) -> tuple[str, tuple[object, ...]]:
    """The variable and the labels."""
    return proposition._variable, proposition._labels
