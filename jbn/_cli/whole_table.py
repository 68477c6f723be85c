"""A table file whose variables are not known in advance, read into memory."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

import jbn
from jbn._arrays import Host
from jbn._cli.case_file import BATCH_CELLS, CaseFile, read_weights
from jbn._cli.table_file import Rows, TableFile, unguarded
from jbn._cli.terminal import note
from jbn._errors import EvidenceError, FormatError, listing
from jbn._model.columns import Labels
from jbn._model.conversion import encode
from jbn._model.data import Data
from jbn._model.domain import domain, mixed_domain

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_MANY_LABELS = 20


class Whole(NamedTuple):
    data: Data
    weights: Host
    """A blank row has 0."""
    interventions: dict[str, Host]


def read_whole(
    table: TableFile,
    missing: Collection[str] | None,
    ignored: Iterable[str],
    continuous: Iterable[str],
    bins: int,
    weights: str | None,
    interventions: str | None,
) -> Whole:
    """Every named column that has no other role is a variable. Measurements come back in bins."""
    of_weights, of_interventions = (
        None if name is None else table.column_named(name) for name in (weights, interventions)
    )
    others = {*map(table.column_named, ignored), of_weights, of_interventions}
    names = {i: cell.strip() for i, cell in enumerate(table.header) if cell.strip() and i not in others}
    if all(map(_NUMBER.fullmatch, names.values())):
        raise FormatError(f"{table.path} needs a header that names some variables, and has {listing(table.header)}.")
    batches, marks = (
        list(table.batches(max(BATCH_CELLS // len(table.header), 1))),
        {x.strip() for x in ("", *(missing or ()))},
    )
    if not table.num_rows:
        raise EvidenceError(f"{table.path} has no rows below its header, so there is nothing to learn from.")
    amounts = np.concatenate(
        [~rows.blank * 1.0 if of_weights is None else read_weights(rows, of_weights) for rows in batches]
    )
    forced = set(map(table.column_named, continuous))
    numbers = {i: _measurements(batches, i, name, marks, i in forced, amounts) for i, name in names.items()}
    measured = {names[i]: values for i, values in numbers.items() if values is not None}
    labelled = {i: name for i, name in names.items() if name not in measured}
    table.columns, bare = dict(enumerate(labelled)), domain(tuple(labelled.values()), ((),) * len(labelled))
    source = CaseFile(table, missing, range(len(table.header)))
    known = domain(bare.variables, tuple(source.find_states(bare)))
    if empty := [name for name, size in zip(known.variables, known.sizes, strict=True) if not size]:
        raise EvidenceError(f"Every cell is empty in the column of {listing(empty)}. Pass it to --ignore.")
    codes = np.concatenate([source.codes(known, rows) for rows in batches])
    states, cells = dict(zip(known.variables, known.states, strict=True)), dict[str, object](measured)
    cells |= {name: Labels(list(states[name]), codes[:, v]) for v, name in enumerate(known.variables)}
    if measured:
        note(f"These columns hold measurements, and are cut into {bins} bins: {listing(list(measured))}.")
        binned = jbn.discretize(measured, dict.fromkeys(measured, bins))
        states |= {name: binned.states(name) for name in measured}
    data = encode(mixed_domain({name: states[name] for name in names.values()}), cells)
    return Whole(data, amounts, {} if of_interventions is None else _flags(data, batches, of_interventions, marks))


def _measurements(
    batches: list[Rows], column: int, name: str, marks: set[str], forced: bool, weights: Host
) -> Host | None:
    """The numbers of a column in which most labels are numbers, and some have fractions. None for any other."""
    parts = [rows.distinct(column) for rows in batches]
    texts = {text.strip() for distinct, _ in parts for text in distinct} - marks
    numbers = {text: float(text.replace(",", ".")) for text in texts if _NUMBER.fullmatch(text)}
    if not forced and (2 * len(numbers) <= len(texts) or all(x.is_integer() for x in numbers.values())):
        if len(texts) > max(_MANY_LABELS, max(weights.sum(), len(weights)) / 2):
            raise EvidenceError(
                f"The column {name!r} has {len(texts):,} different labels in {len(weights):,} rows, as an identifier "
                "does. Pass it to --ignore or, if it is a measurement, to --continuous."
            )
        return None
    commas = [text for text in numbers if "," in text]
    doubtful = commas if any("." in text for text in numbers) or all(map(_THOUSANDS.fullmatch, commas)) else []
    wrong = texts.difference(text for text, number in numbers.items() if np.isfinite(number)).union(doubtful)
    for rows, (distinct, places) in zip(batches, parts, strict=True):
        if (bad := np.array([text.strip() in wrong for text in distinct], bool)[places]).any():
            cell = distinct[places[bad.argmax()]]
            advice = "If it marks an unobserved cell, pass it to --missing."
            raise EvidenceError(
                f"{name!r} holds measurements, but has {cell!r} in {rows.first(bad)}. "
                + ("That comma may separate thousands. Write plain numbers." if cell.strip() in doubtful else advice)
            )
    return np.concatenate(
        [np.array([numbers.get(text.strip(), np.nan) for text in distinct])[places] for distinct, places in parts]
    )


def _flags(data: Data, batches: list[Rows], column: int, marks: set[str]) -> dict[str, Host]:
    known, pieces = data._domain, []
    for rows in batches:
        texts, places = rows.distinct(column)
        found = [
            [-1] if text.strip() in marks else known.headers.matches(unguarded(known.headers, text)) for text in texts
        ]
        if (bad := np.array([len(matches) != 1 for matches in found], bool)[places]).any():
            raise EvidenceError(
                f"The intervention {texts[places[bad.argmax()]]!r} in {rows.first(bad)} names no variable. For a row "
                "with none, leave the cell empty."
            )
        pieces.append(np.array([[*matches, -1][0] for matches in found], int)[places])
    targets = np.concatenate(pieces)
    return {known.variables[v]: targets == v for v in np.unique(targets[targets >= 0])}
