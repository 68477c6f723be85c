"""How the text of a cell spells a label, and warnings of labels that were probably not meant."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from jbn._cli.advice import flags
from jbn._cli.tables.table_header import is_number, respelled
from jbn._errors import FitWarning, listing, warn
from jbn._learning.data import look_like_amounts

_WHOLE_NUMBER = re.compile(r"\s*(-?\d+)[.,]00?\s*")
"""A column of integers with empty cells comes out of pandas as 1.0, 2.0."""
_SCIENTIFIC = re.compile(r"\s*-?[0-9](\.[0-9]+)?[eE]\+0[0-9]\s*")
"""NumPy's savetxt, and a spreadsheet's scientific format, write 2 as 2.00E+00."""
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})([.,][0-9]+)?")
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x7f\xad\u200b-\u200f\u2060\ufeff]")


def new_label(text: str, marks: Collection[str]) -> object:
    """A cell as a new state. A number becomes a float, to sort by value, unless that changes it, as for 01."""
    text = respelled(text).strip()
    if text in marks:
        return None
    text = _as_whole(text)
    if not _PLAIN_NUMBER.fullmatch(text) or text == "-0" or _THOUSANDS.fullmatch(text):
        return text
    number = float(text.replace(",", "."))
    return text if number.is_integer() and text != str(int(number)) else number


def readings(text: str) -> list[str]:
    """A cell as it is, and as it would be with a decimal point or as a whole number."""
    return [text, text.replace(",", ".") if _PLAIN_NUMBER.fullmatch(text.strip()) else text, _as_whole(text)]


def _as_whole(text: str) -> str:
    """The digits of a whole number that was written as a float. Any other text stays as it is."""
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    return str(int(float(text))) if _SCIENTIFIC.fullmatch(text) and float(text).is_integer() else text


def warn_of_unread_numbers(variable: str, states: Sequence[str], *, is_ignored: bool = False) -> None:
    """Warn if many numbers became labels because of a unit, or because a few cells hold text such as "90+"."""
    odd = next((state for state in states if not is_number(state)), None)
    if odd is not None and look_like_amounts(states, 0.9 if is_ignored else 0.5):
        fate = "is ignored" if is_ignored else f"is taken as {len(states):,} unordered labels"
        warn(
            f"{variable!r} {fate}, since cells such as {odd!r} are no plain "
            f"numbers. For measurements, write them as such or pass them to --missing, and pass "
            f"{flags('--continuous', [variable])}. For labels, pass {flags('--discrete', [variable])}.",
            FitWarning,
        )


def plain_spelling(label: str) -> str:
    """What labels that look alike have in common."""
    return " ".join(unicodedata.normalize("NFKC", _INVISIBLE.sub("", label)).casefold().split()).rstrip(".")


def warn_of_misspellings(variable: str, states: Iterable[str]) -> None:
    """Warn of labels that differ only in spacing, invisible marks, a final stop or width. `StateFinder` checks case."""
    first: dict[str, str] = {}
    for state in states:
        if (twin := first.setdefault(plain_spelling(state), state)).casefold() != state.casefold():
            warn(
                f"{variable!r} has the labels {listing([twin, state])}, which look alike and are taken as different "
                "states. If they mean the same, spell them alike.",
                FitWarning,
            )
            return
