"""How a user's value names a state, and a header a variable."""

import decimal
import numbers
import re
import unicodedata
from collections.abc import Iterable

import jax
import numpy as np

from jbn._errors import ModelError
from jbn._model.variables.bins import bins_of
from jbn._model.variables.pools import pooled_labels

MISSING = -1
"""The code of an unobserved cell."""

NULL_MARKS = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"})
"""What R, pandas, spreadsheets and databases write for a gap. "None" is too often a label to be among them."""
_GAP_MARKS = NULL_MARKS | {"?", ".", "-"}
_TRUTH_VALUES = {"false": False, "0": False, "0.0": False, "true": True, "1": True, "1.0": True}


def scalar(value: object) -> object:
    """Unwrap an array of no axes, such as an element of a JAX array. Anything else is returned as it is."""
    return np.asarray(value)[()] if isinstance(value, np.ndarray | jax.Array) and not value.ndim else value


def spellings(value: object) -> tuple[str, ...]:
    """The strings that a value may stand for, the usual one first: 2 and 2.0 are "2", or else "2.0"."""
    if isinstance(value, str):
        return (str.__str__(value),)
    if isinstance(value, bool | np.bool_):
        return (str(bool(value)),)
    if isinstance(value, numbers.Integral) or (isinstance(value, numbers.Real) and float(value).is_integer()):
        whole = str(int(value))  # type: ignore[call-overload]
        return (whole, f"{whole}.0")
    return (str(value),)


def is_missing(value: object) -> bool:
    """Whether a cell is null, NaN or empty. The text "None" or "NA" is a label like any other."""
    if isinstance(value, str):
        return not value.strip()
    # pandas.NA is neither equal nor unequal to itself.
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def is_gap_mark(value: object) -> bool:
    """Whether a cell is text with which raw tables mark a gap, such as "?" or "NA"."""
    return isinstance(value, str) and value.strip().casefold() in _GAP_MARKS


def as_number(value: object) -> float | None:
    try:
        return float(value) if isinstance(value, str | numbers.Real | decimal.Decimal) else None
    except (ValueError, OverflowError):
        return None


def is_quantity(value: object) -> bool:
    """Whether a cell is a number or spells one. Text with a leading zero is a code."""
    return as_number(value) is not None and not (isinstance(value, str) and re.match(r"\s*0\d", value))


def is_fraction(value: object) -> bool:
    return (
        isinstance(value, numbers.Real | decimal.Decimal)
        and not isinstance(value, numbers.Integral)
        and value == value
        and not float(value).is_integer()
    )


def state_names(variable: str, states: object) -> tuple[str, ...]:
    """Check a variable's declared states, and return them as strings."""

    def fault(problem: str) -> ModelError:
        return ModelError(f"{variable!r} {problem}", variable=variable)

    if isinstance(states, str | set | frozenset) or not isinstance(states, Iterable):
        raise fault(f"needs its states as a sequence of labels, such as ('no', 'yes'), not {states!r}.")
    names = tuple(spellings(scalar(state))[0] for state in states)
    if not names:
        raise fault("has no states; it needs at least one.")
    if not all(name.strip() for name in names):
        raise fault("has a blank state, which would read as an unobserved cell. Give it a name.")
    if len(set(names)) < len(names):
        repeated = next(name for i, name in enumerate(names) if name in names[:i])
        raise fault(f"has the state {repeated!r} twice. States must differ.")
    return names


def _folded(text: str) -> str:
    return unicodedata.normalize("NFD", text.strip()).casefold()


class Matcher:
    """Finds a value among names: exactly, or else ignoring case, surrounding space and how accents are encoded."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.bins = bins_of(names)
        self._exact = {name: position for position, name in enumerate(names)}
        self._loose: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            pooled = [label for label in pooled_labels(name) if self._exact.setdefault(label, position) == position]
            for text in {_folded(name), *map(_folded, pooled)}:
                self._loose.setdefault(text, []).append(position)

    def matches(self, value: object) -> list[int]:
        """The positions that `value` may name. Anything but exactly one is the caller's error to raise."""
        if type(value) is str and value in self._exact:
            return [self._exact[value]]
        texts = spellings(value)
        for text in texts:
            if text in self._exact:
                return [self._exact[text]]
        loose = [position for text in texts for position in self._loose.get(_folded(text), ())]
        # Among "Male" and "male", "male " is the second.
        return [self._exact[texts[0].strip()]] if len(loose) > 1 and texts[0].strip() in self._exact else loose

    def matches_as_truth(self, value: object) -> list[int]:
        """Among names that are all False, True, 0 or 1, the positions of those with the truth value of `value`."""
        truth = _TRUTH_VALUES.get(_folded(spellings(value)[0]))
        if truth is None or not self._loose.keys() <= _TRUTH_VALUES.keys():
            return []
        return [place for name, places in self._loose.items() if _TRUTH_VALUES[name] == truth for place in places]
