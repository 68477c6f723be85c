"""Finding the states of a bare graph's variables in the data."""

import decimal
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

from jbn._errors import EvidenceError, FitWarning, listing, warn
from jbn._learning.data.column_types import may_be_measurement
from jbn._model.data import Labels
from jbn._model.variables import as_number, is_fraction, is_gap_mark, is_missing, lower_edge, spellings


class StateFinder:
    """The states of one variable, from its cells in any number of batches.

    If the caller has `declared` it discrete, fractional numbers are labels like any other.
    """

    declared = False
    _only_numbers = False
    _is_encoded = False

    def __init__(self, variable: str, declared: bool = False) -> None:
        self.declared = declared
        self._only_numbers = True
        self.states: tuple[str, ...] = ()
        self._variable = variable
        self._ranks: dict[str, tuple[bool, Any]] = {}
        """Each state's place in sorted order: numbers and intervals by value, and then text."""
        self._categories: list[str] = []

    @property
    def may_be_measurement(self) -> bool:
        """Whether the labels are many whole numbers, and nothing says that they are labels."""
        return self._only_numbers and not self.declared and may_be_measurement(len(self.states))

    @property
    def gap_marks(self) -> list[str]:
        """The labels such as "?" among many that all spell numbers, unless something says that they are labels."""
        if self.declared or self._categories or self._is_encoded:
            return []
        marks = [state for state in self.states if is_gap_mark(state)]
        if not marks or not may_be_measurement(len(self.states) - len(marks)):
            return []
        return marks if all(state in marks or as_number(state) is not None for state in self.states) else []

    def add(self, labels: Labels) -> None:
        known = len(self._ranks)
        if labels.categories:
            self._only_numbers = False
            present = [label for label in labels.categories if not is_missing(label)]
            if len(present) > len(self._categories):
                self._categories = list(dict.fromkeys(map(_name, present)))
        elif all(is_missing(label) or _name(label) in self._ranks for label in labels.distinct):
            return
        else:
            present = [label for label in labels.used() if not is_missing(label)]
            self._only_numbers &= all(isinstance(label, numbers.Real | decimal.Decimal) for label in present)
            if not self.declared:
                self._refuse_measurements(present)
        for label in present:
            value = label if isinstance(label, numbers.Real) else lower_edge(_name(label))
            self._ranks.setdefault(_name(label), (True, _name(label)) if value is None else (False, value))
        # Categories give the order only while they cover every state.
        covered = len(self._categories) == len(self._ranks)
        self.states = tuple(self._categories if covered else sorted(self._ranks, key=self._ranks.__getitem__))
        self._warn_of_twins(list(self._ranks)[known:])

    def declare(self, states: Sequence[str]) -> None:
        """Add states that are in order already, and spelled as they are to stay."""
        self._only_numbers, self._is_encoded = False, True
        self._ranks |= {state: (True, state) for state in states if state not in self._ranks}
        self.states = tuple(dict.fromkeys((*self.states, *states)))

    def _refuse_measurements(self, labels: Sequence[Any]) -> None:
        for label in labels:
            if is_fraction(label):
                raise EvidenceError(
                    f"The column {self._variable!r} holds {label}, which looks like a measurement and not a label. "
                    f"List its states. Or in Python make it continuous from the first row on, with "
                    f"states={{{self._variable!r}: None}}."
                )

    def _warn_of_twins(self, new: Sequence[str]) -> None:
        spelled: dict[str, list[str]] = {}
        for state in self.states:
            spelled.setdefault(state.casefold(), []).append(state)
        if twins := next((spelled[state.casefold()] for state in new if len(spelled[state.casefold()]) > 1), None):
            warn(
                f"{self._variable!r} has the labels {listing(twins)}, which differ only in case and are taken as "
                "different states. If they mean the same, spell them alike.",
                FitWarning,
            )


def in_sorted_order(finders: Iterable[StateFinder]) -> tuple[str, ...]:
    """The labels of several variables together, sorted as those of one would be."""
    ranks = {state: rank for finder in finders for state, rank in finder._ranks.items()}
    return tuple(sorted(ranks, key=ranks.__getitem__))


def _name(label: object) -> str:
    return spellings(label)[0].strip()
