"""A table file as the frame that `jbn.learn` takes: numbers where the cells spell them, and otherwise text."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbn._arrays import Host
from jbn._cli.advice import flags
from jbn._cli.case_file import batches_of, check_for_learning
from jbn._cli.label_cells import new_label, warn_of_misspellings, warn_of_unread_numbers
from jbn._cli.tables.number_cells import NO_NUMBER, NumberCells, are_numbers
from jbn._cli.tables.table_file import Rows, TableFile
from jbn._cli.tables.table_header import NO_HEADER, is_value, respelled
from jbn._cli.terminal import note
from jbn._errors import EvidenceError, FormatError, listing
from jbn._from_table import Preparation
from jbn._model.variables import NULL_MARKS, as_number, is_gap_mark, spellings

_CODE = re.compile(r"0\d+|\d{16,}")
"""Digits that a float would not keep."""


class _Texts(NamedTuple):
    distinct: list[str]
    places: Host

    def as_array(self, cells: list[object]) -> pa.Array:
        """The column, given what each distinct text stands for."""
        return pa.array(cells, None if any(cell is not None for cell in cells) else pa.string()).take(self.places)


class RawFile:
    """A table in memory, without its blank rows."""

    def __init__(self, table: TableFile) -> None:
        check_for_learning(table, (), ())
        self.table, self._batches = table, list(batches_of(table))
        self.is_case = ~np.concatenate([rows.blank for rows in self._batches])
        """For each row below the header, whether it is not blank."""
        if not self.is_case.any():
            raise EvidenceError(f"Every row of {table.file} is blank, so there is nothing to learn from.")
        self._texts = {name: self._read(column) for name, column in table.columns.items()}
        if table.dialect.has_header:
            self._check_header()

    def frame(self, ignored: Collection[str], measured: Collection[str], labelled: Collection[str]) -> pa.Table:
        """The named columns. The user has said that some are to be ignored, or hold measurements or labels."""
        free = [name for name in self._texts if name not in ignored and name not in labelled]
        numeric = [name for name in free if name in measured or self._is_mostly_numbers(name)]
        reader = NumberCells(self.table, [self.table.columns[name] for name in numeric])
        columns, nulls = dict[str, pa.Array](), dict[str, list[str]]()
        for name, texts in self._texts.items():
            if name in ignored:
                columns[name] = pa.nulls(len(texts.places), pa.string())
            elif name in labelled:
                columns[name] = self._declared_labels(name)
            elif name in numeric:
                columns[name] = self._numbers(name, reader, is_declared=name in measured)
            else:
                columns[name] = _labels(texts, [None if self._is_null(text) else text for text in texts.distinct])
                if marks := [x for x in texts.distinct if self._is_null(x) and x not in self.table.marks]:
                    nulls[name] = marks
        if nulls:
            marks = sorted({mark for marks in nulls.values() for mark in marks})
            note(
                f"Among the labels of {listing([*nulls])}, {listing(marks)} is taken for a gap. Where it is a label, "
                "pass the column to --discrete."
            )
        return pa.table(columns)

    def warn_of_cells(self, preparation: Preparation, declared: Collection[str]) -> None:
        """Warn of numbers that were not read as such, and of labels that look alike."""
        for name, decision in preparation.items():
            if name in declared:
                continue
            texts = [text for text in self._texts[name].distinct if not self._is_null(text)]
            if decision.kind in ("labels", "ignored"):
                warn_of_unread_numbers(name, texts, is_ignored=decision.kind == "ignored")
                warn_of_misspellings(name, texts if decision.states else ())

    def _read(self, column: int) -> _Texts:
        cells = pa.chunked_array([rows.cells.column(column) for rows in self._batches], pa.string()).combine_chunks()
        encoded = pc.utf8_trim_whitespace(cells.filter(self.is_case).fill_null("")).dictionary_encode()
        return _Texts([*map(respelled, encoded.dictionary.to_pylist())], encoded.indices.to_numpy())

    def _is_null(self, text: str) -> bool:
        return text in self.table.marks or text.casefold() in NULL_MARKS

    def _observed(self, name: str) -> list[str]:
        return [text for text in self._texts[name].distinct if text not in self.table.marks and not is_gap_mark(text)]

    def _is_mostly_numbers(self, name: str) -> bool:
        texts = self._observed(name)
        return 2 * are_numbers(pa.array(texts, pa.string())).sum() > len(texts) and not any(map(_CODE.fullmatch, texts))

    def _numbers(self, name: str, reader: NumberCells, *, is_declared: bool) -> pa.Array:
        """Among words, the numbers stay text, with a decimal point: `jbn.learn` decides whether the words are gaps."""
        texts, column = self._texts[name], self.table.columns[name]
        numbers = np.concatenate([reader.read(rows, column, or_labels=True) for rows in self._batches])[self.is_case]
        values = np.empty(len(texts.distinct))
        values[texts.places] = numbers
        cells = list(zip(texts.distinct, values.tolist(), strict=True))
        words = [text for text, value in cells if value != value and not self._is_null(text)]
        if not words:
            return pa.array(numbers, from_pandas=True)
        refused = {x for x in words if not is_gap_mark(x) and (is_declared or np.isinf(as_number(x) or 0))}
        for rows in self._batches if refused else ():
            reader.refuse(rows, column, _holds(rows, column, refused), NO_NUMBER)

        def spelled(text: str, value: float) -> str | None:
            if value != value:
                return None if self._is_null(text) else text
            return text if as_number(text) == value and not _CODE.fullmatch(text) else spellings(value)[0]

        return texts.as_array([spelled(*cell) for cell in cells])

    def _declared_labels(self, name: str) -> pa.Array:
        """Every text is a label, except for the marks of gaps among numbers."""
        texts, marks = self._texts[name], self.table.marks
        if all(isinstance(new_label(text, ()), float) for text in self._observed(name)):
            return texts.as_array([None if is_gap_mark(text) else new_label(text, marks) for text in texts.distinct])
        if doubtful := [text for text in texts.distinct if is_gap_mark(text) and text not in marks]:
            note(f"{doubtful[0]!r} is taken as a state of {name!r}. If not, pass {flags('--missing', doubtful[:1])}.")
        return _labels(texts, [None if text in marks else text for text in texts.distinct])

    def _check_header(self) -> None:
        repeats = np.full(self.is_case.sum(), len(self._texts) > 1)
        for name, texts in self._texts.items():
            repeats &= np.array([text == name for text in texts.distinct])[texts.places]
        if self.table.dialect.header is None and sum(self._vote(name, repeats) for name in self._texts) > 0:
            raise FormatError(
                f"The first row of {self.table.file} looks like a case: {listing([*self._texts])}. {NO_HEADER} If "
                "that is its header, pass --header."
            )
        if repeats.any():
            row = np.flatnonzero(self.is_case)[repeats.argmax()] + 1
            raise FormatError(
                f"The row {row:,} below the header of {self.table.file} repeats the header. Remove it. {NO_HEADER}"
            )

    def _vote(self, name: str, repeats: Host) -> int:
        """1 if a column's name is like its cells, -1 if it is unlike them, and 0 if the column cannot show that.

        `repeats` marks the rows that are the same as the first, which prove nothing.
        """
        texts, observed = self._texts[name], self._observed(name)
        if is_gap_mark(name) or not observed:
            return 0
        others = [text for text in observed[:100] if text != name]
        if 2 * sum(map(_is_value, others)) > len(others):
            return 1 if _is_value(name) else -1
        if name in observed and (texts.places[~repeats] == texts.distinct.index(name)).any():
            return 1
        return -1 if 4 * len(observed) <= len(texts.places) else 0


def _is_value(text: str) -> bool:
    return is_value(text) or bool(are_numbers(pa.array([text]))[0])


def _labels(texts: _Texts, labels: list[str | None]) -> pa.Array:
    """A spreadsheet writes TRUE where Python writes True, and either is a truth value."""
    if {label.casefold() for label in labels if label} <= {"true", "false"}:
        return texts.as_array([label and label.casefold() == "true" for label in labels])
    return texts.as_array([*labels])


def _holds(rows: Rows, column: int, wanted: Collection[str]) -> Host:
    texts, places = rows.distinct(column)
    return np.asarray(np.array([respelled(text.strip()) in wanted for text in texts])[places])
