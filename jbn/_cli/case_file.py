"""Interpreting the text cells of a table file as states, measurements and weights, and finding unknown states."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from jbn._arrays import Host
from jbn._cli.advice import flags
from jbn._cli.label_cells import new_label, readings, warn_of_misspellings, warn_of_unread_numbers
from jbn._cli.options import Unseen
from jbn._cli.tables.number_cells import NO_NUMBER, NumberCells
from jbn._cli.tables.table_file import Rows, TableFile
from jbn._cli.tables.table_header import respelled
from jbn._cli.terminal import note
from jbn._errors import ArgumentError, EvidenceError, FitWarning, FormatError, listing, warn
from jbn._learning.data import AmbiguousColumns, FewValues, StateFinder
from jbn._model.data import labels_of
from jbn._model.variables import MISSING, Domain, intern_domain, is_gap_mark
from jbn.structure._interface import refuse_identifier

BATCH_CELLS = 2**22
"""The most cells that a command holds at once."""
_COLUMNS_NAMED = 8
_UNSEEN = "To count every such cell as unobserved, pass --unseen missing."


def batches_of(table: TableFile) -> Iterator[Rows]:
    return table.batches(max(BATCH_CELLS // len(table.header), 1))


def check_for_learning(table: TableFile, continuous: Collection[str], discrete: Collection[str]) -> None:
    if not table.num_rows:
        raise EvidenceError(f"{table.file} has no rows below its header, so there is nothing to learn from.")
    if both := [name for name in continuous if name in discrete]:
        raise ArgumentError(f"{both[0]!r} is named in both --continuous and --discrete. Choose one.")


class CaseFile:
    """A table file, read as cases of some variables."""

    def __init__(
        self,
        table: TableFile,
        domain: Domain,
        weights: int | None = None,
        others: Iterable[int] = (),
        unseen: Unseen | None = None,
    ) -> None:
        """`others` are the columns that the command uses, or was told to ignore, although they name no variable.

        `unseen` is given by a command that has --unseen.
        """
        self._unseen, self._skipped = unseen, dict[str, dict[str, None]]()
        self.table, self.domain, self._weights = table, domain, weights
        self._labelled = {v: table.columns[name] for v, name in enumerate(domain.variables) if name in table.columns}
        self._measured = {i: table.columns[name] for i, name in enumerate(domain.continuous) if name in table.columns}
        binned = [column for v, column in self._labelled.items() if domain.matcher(v).bins]
        numeric = [*self._measured.values(), *binned, *(() if weights is None else [weights])]
        self._numbers = NumberCells(table, numeric)
        used = {*self._labelled.values(), *numeric, *others}
        if ignored := [cell for i, cell in enumerate(table.header) if cell.strip() and i not in used]:
            note(f"These columns name no variable, and are ignored: {listing(ignored)}.")
        self._binned = set(binned)
        self._many_whole_numbers: dict[str, int] = {}
        """The number of states of each variable whose labels are so many whole numbers that it may be a measurement."""

    def codes(self, rows: Rows) -> Host:
        """Each cell's position among its variable's states, or `MISSING`, as `[rows, discrete variables]`."""
        domain = self.domain
        codes = np.full((len(domain.variables), len(rows.cells)), MISSING, domain.code_dtype)
        for v, column in self._labelled.items():
            if column in self._binned and (bins := domain.matcher(v).bins):
                bin_codes = bins.codes(self._numbers.read(rows, column, or_labels=True), MISSING)
                codes[v] = np.maximum(bin_codes, self._label_codes(rows, v, *rows.distinct(column, bin_codes >= 0)))
            else:
                codes[v] = self._label_codes(rows, v, *rows.distinct(column))
        return codes.T

    def values(self, rows: Rows) -> Host:
        """The measurements, with NaN where unobserved, as `[rows, continuous variables]`."""
        values = np.full((len(self.domain.continuous), len(rows.cells)), np.nan)
        for i, column in self._measured.items():
            values[i] = self._numbers.read(rows, column, or_labels=bool(self._unseen))
            if self._unseen and (gaps := np.isnan(values[i])).any():
                self._check_words(rows, self.domain.continuous[i], column, *rows.distinct(column, ~gaps))
        return values.T

    def weights(self, rows: Rows) -> Host:
        """Each row's weight: its cell in the column of weights, or else 1. A blank row gets 0."""
        if self._weights is None:
            return np.where(rows.blank, 0.0, 1.0)
        weights = np.where(rows.blank, 0, self._numbers.read(rows, self._weights))
        if (bad := ~(weights >= 0)).any():
            cell = rows.cells.column(self._weights)[int(bad.argmax())].as_py()
            raise FormatError(f"The weight in {rows.first(bad)} is {cell!r}. Write a number that is not negative.")
        return weights

    def check_cells(self, size: int) -> None:
        """Raise at the first cell that is no value of its variable."""
        for rows in self.table.batches(size):
            self.codes(rows)
            self.values(rows)

    def require_complete(self, rows: Rows, codes: Host, values: Host, weights: Host) -> None:
        if (gaps := np.hstack([codes == MISSING, np.isnan(values)]) & (weights > 0)[:, None]).any():
            name = self.domain.by_position[gaps[gaps.any(1).argmax()].argmax()]
            raise EvidenceError(f"{name!r} is missing in {rows.first(gaps.any(1))}. For missing cells, pass --em.")

    def find_states(self, batches: Iterable[Rows], advice: str, discrete: Collection[str]) -> None:
        """Give each variable that has no states the sorted labels of its column.

        `advice` ends the error for a column that looks like an identifier. The user has declared that the `discrete`
        variables hold labels, whatever they look like.
        """
        domain, total = self.domain, 0.0
        names = {v: domain.variables[v] for v in self._labelled if not domain.sizes[v]}
        finders = {v: StateFinder(name, name in discrete) for v, name in names.items()}
        for rows in batches if finders else ():
            repeats_header = np.full(len(rows.cells), len(self._labelled) > 1)
            for v, column in self._labelled.items():
                texts, places = rows.distinct(column)
                repeats_header &= np.array([v in domain.headers.matches(text) for text in texts], bool)[places]
                if v in finders:
                    finders[v].add(
                        labels_of(domain.variables[v], [new_label(text, self.table.marks) for text in texts])
                    )
            if repeats_header.any():
                raise FormatError(f"The {rows.first(repeats_header)} repeats the header. Remove it.")
            total += self.weights(rows).sum()
        for v, finder in finders.items():
            name = domain.variables[v]
            if not finder.declared:
                refuse_identifier(name, len(finder.states), self.table.num_rows, total, advice)
            if finder.may_be_measurement:
                self._many_whole_numbers[name] = len(finder.states)
            elif not finder.declared:
                warn_of_unread_numbers(name, finder.states)
            if marks := [state for state in finder.states if is_gap_mark(state)]:
                note(f"warning: {marks[0]!r} is taken as a state of {name!r}. If not, use --missing.")
            warn_of_misspellings(name, finder.states)
        states = tuple(finders[v].states if v in finders else states for v, states in enumerate(domain.states))
        self.domain = intern_domain(domain.variables, states, domain.names)

    def warn_of_guesses(self, batches: Iterable[Rows], measured: Collection[str]) -> None:
        """After `find_states`, warn of columns whose type is in doubt. `measured` are continuous only by a guess."""
        few = {name: FewValues() for name in measured}
        for rows in batches if few else ():
            weights = self.weights(rows)
            for name, values in few.items():
                numbers = self._numbers.read(rows, self.table.columns[name])
                values.add(name, numbers, numbers, weights)
            if not (few := {name: values for name, values in few.items() if values.are_few}):
                break
        as_measurements = {name: values.states() for name, values in few.items() if values.states()}
        if doubtful := AmbiguousColumns(self._many_whole_numbers, as_measurements):
            warn(
                f"{doubtful.describe()} For measurements, pass {flags('--continuous', doubtful.names)}. For labels, "
                f"pass {flags('--discrete', doubtful.names)}.",
                FitWarning,
            )

    def _label_codes(self, rows: Rows, v: int, texts: list[str], places: Host) -> Host:
        distinct = []
        for place, text in enumerate(texts):
            label = self._label(v, text)
            try:
                distinct.append(self.domain.code(v, label))
            except EvidenceError:
                if self._is_unobserved(self.domain.variables[v], text):
                    distinct.append(MISSING)
                    continue
                try:
                    self.domain.code(v, label, f" in {rows.first(places == place)}")
                except EvidenceError as error:
                    advice = "If it marks an unobserved cell, pass it to --missing." + f" {_UNSEEN}" * bool(
                        self._unseen
                    )
                    raise EvidenceError(f"{error} {advice}") from None
        return np.asarray(np.array(distinct, self.domain.code_dtype)[places])

    def _label(self, v: int, text: str) -> object:
        """The label that a cell stands for, or None if it is unobserved. A state's own name always means that state."""
        states, matcher = self.domain.states[v], self.domain.matcher(v)
        text = respelled(text, matcher)
        if text in states or text.strip() in states:
            return text if text in states else text.strip()
        if text.strip() in self.table.marks:
            return None
        return next(filter(matcher.matches, [*readings(text), new_label(text, ())]), text)

    def _check_words(self, rows: Rows, name: str, column: int, texts: list[str], places: Host) -> None:
        """`texts` are the cells of a continuous variable that are no numbers."""
        wrong = [text.strip() not in self.table.marks and not self._is_unobserved(name, text) for text in texts]
        self._numbers.refuse(rows, column, np.array(wrong)[places], f"{NO_NUMBER} {_UNSEEN}")

    def _is_unobserved(self, name: str, text: str) -> bool:
        """Whether a cell that is no value of its variable counts as unobserved. The user is told of each such text."""
        if self._unseen != "missing":
            return False
        self._skipped.setdefault(name, {})[text.strip()] = None
        return True

    def report_unobserved(self) -> None:
        """Name the cells that were no value of their variable."""
        if not self._skipped:
            return
        parts = [f"{listing([*texts], 5)} in {name!r}" for name, texts in self._skipped.items()]
        more = f"; and others in {len(parts) - _COLUMNS_NAMED:,} more columns" * (len(parts) > _COLUMNS_NAMED)
        note(f"These cells count as unobserved: {'; '.join(parts[:_COLUMNS_NAMED])}{more}.")
