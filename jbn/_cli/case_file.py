"""What the cells of a table file stand for: states of known variables, new states, and weights."""

import re
from collections.abc import Collection, Iterable

import numpy as np

from jbn._arrays import Host
from jbn._cli.table_file import Rows, TableFile, unguarded
from jbn._cli.terminal import note
from jbn._errors import EvidenceError, FormatError, listing
from jbn._learning.states import StateFinder
from jbn._model.columns import labels_of
from jbn._model.domain import Domain
from jbn._model.labels import MISSING

BATCH_CELLS = 2**22
"""The most cells that a command holds at once."""

_WHOLE_NUMBER = re.compile(r"\s*(-?\d+)[.,]00?\s*")
"""A column of integers with empty cells comes out of pandas as 1.0, 2.0."""
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})([.,][0-9]+)?")
_LIKE_MISSING = {"?", "-", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"}


class CaseFile:
    """A table file, with the marks that it has for an unobserved cell."""

    def __init__(self, table: TableFile, missing: Collection[str] | None, others: Iterable[int] = ()) -> None:
        """`others` are the columns that the command uses although they name no variable."""
        self.table, self._missing = table, {mark.strip() for mark in missing or ()}
        used = {*table.columns.values(), *others}
        if ignored := [cell for i, cell in enumerate(table.header) if cell.strip() and i not in used]:
            note(f"These columns name no variable, and are ignored: {listing(ignored)}.")

    def codes(self, domain: Domain, rows: Rows) -> Host:
        """`[rows, variables]`."""
        codes = np.full((len(domain.variables), len(rows.cells)), MISSING, domain.code_dtype)
        for variable, column in self.table.columns.items():
            (texts, places), distinct = rows.distinct(column), []
            for place, text in enumerate(texts):
                label = self._label(domain, variable, text)
                try:
                    distinct.append(domain.code(variable, label))
                except EvidenceError:
                    try:
                        domain.code(variable, label, f" in {rows.first(places == place)}")
                    except EvidenceError as error:
                        raise EvidenceError(f"{error} If it marks an unobserved cell, pass it to --missing.") from None
            codes[variable] = np.array(distinct, codes.dtype)[places]
        return codes.T

    def find_states(self, domain: Domain) -> list[tuple[str, ...]]:
        """The states of each variable. Those that have none yet get the labels of their column, sorted."""
        finders = {v: StateFinder(domain.variables[v]) for v in self.table.columns if not domain.sizes[v]}
        for rows in self.table.batches(max(BATCH_CELLS // len(self.table.header), 1)) if finders else ():
            repeats_header = np.full(len(rows.cells), len(self.table.columns) > 1)
            for v, column in self.table.columns.items():
                texts, places = rows.distinct(column)
                repeats_header &= np.array([v in domain.headers.matches(text) for text in texts], bool)[places]
                if v in finders:
                    finders[v].add(labels_of(domain.variables[v], [self._new_label(text) for text in texts]))
            if repeats_header.any():
                raise FormatError(f"The {rows.first(repeats_header)} repeats the header. Remove it.")
        for v, finder in finders.items():
            if marks := [state for state in finder.states if state.casefold() in _LIKE_MISSING]:
                note(f"warning: {marks[0]!r} is taken as a state of {domain.variables[v]!r}. If not, use --missing.")
        return [finders[v].states if v in finders else states for v, states in enumerate(domain.states)]

    def _label(self, domain: Domain, variable: int, text: str) -> object:
        """What a cell stands for. A state is always itself, whatever else it looks like."""
        states = domain.matcher(variable)
        text = unguarded(states, text)
        if text.strip() in domain.states[variable]:
            return text if text in domain.states[variable] else text.strip()
        if not text.strip() or text.strip() in self._missing:
            return None
        number = _WHOLE_NUMBER.fullmatch(text)
        return number[1] if number and not states.matches(text) and states.matches(number[1]) else text

    def _new_label(self, text: str) -> object:
        """Numbers are to sort by value. Text that a number would not print as, such as 01 or 1,000, stays text."""
        text = re.sub(r"^'(?=\s*[=+\-@])", "", text).strip()
        if text in self._missing:
            return None
        whole = _WHOLE_NUMBER.fullmatch(text)
        text = whole[1] if whole else text
        if not _PLAIN_NUMBER.fullmatch(text) or text == "-0":
            return text
        number = float(text.replace(",", "."))
        return text if number.is_integer() and text != str(int(number)) else number


def read_weights(rows: Rows, column: int) -> Host:
    """A blank row gets 0."""
    texts, places = rows.distinct(column)
    weights = np.where(rows.blank, 0, np.array([_number(text) for text in texts])[places])
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise FormatError(
            f"The weight in {rows.first(bad)} is {texts[places[bad.argmax()]]!r}. Write a number that is not negative, "
            "with a decimal point and no comma or other separator."
        )
    return weights


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
