"""Dealing the rows of a table into folds."""

import numbers
from typing import Any

import numpy as np

from jbn._arguments import whole_number
from jbn._arrays import Host
from jbn._errors import ArgumentError, EvidenceError, listing
from jbn._model.data import aligned_columns, first_row, labels_of
from jbn._model.variables import Matcher, is_missing, spellings
from jbn._prediction.tables import RawTable


def column_named(table: RawTable, name: object, role: str) -> Any:
    """It is matched as a variable's name is."""
    places = [place for place, header in enumerate(table.headers) if spellings(header)[0] == spellings(name)[0]]
    places = places or Matcher(tuple(spellings(header)[0] for header in table.headers)).matches(name)
    if len(places) != 1:
        problem = "names several columns" if places else "is not a column"
        raise EvidenceError(f"{role} {name!r} {problem}. The columns are {listing(table.headers)}.")
    return table.columns[places[0]]


def stratified(generator: np.random.Generator, target: Any, count: object) -> Host:
    """Each row's fold. The rows of each distinct value are dealt in turn, so distinct numbers are simply shuffled."""
    places = labels_of("the target", target).places
    if len(places) < 2:
        raise EvidenceError(f"Cross-validation needs at least two rows, and the table has {len(places)}.")
    shuffled = generator.permutation(len(places))
    _, firsts, strata = np.unique(places[shuffled], return_index=True, return_inverse=True)
    folds = np.empty(len(places), np.intp)
    folds[shuffled[np.argsort(firsts[strata], kind="stable")]] = np.arange(len(places))
    return folds % whole_number("folds", count, 2, len(places))


def is_count(folds: object) -> bool:
    return isinstance(folds, numbers.Number) or folds is None or getattr(folds, "ndim", 1) == 0


def given(table: RawTable, folds: Any) -> Host:
    """Each row's fold, numbered by first appearance, from the name of a column or a label for each row."""
    if isinstance(folds, str):
        folds = column_named(table, folds, "The grouping")
    elif table.library == "pandas":
        folds = aligned_columns({"the table": table.columns[0], "folds": folds})[0]["folds"]
    labels = labels_of("folds", folds)
    if labels.places.shape != (table.num_rows,):
        raise ArgumentError(
            f"folds must be a number, the name of a column, or a label for each of the {table.num_rows:,} rows."
        )
    if (lacking := np.array([*map(is_missing, labels.distinct), True])[labels.places]).any():
        raise EvidenceError(f"Every row needs a fold, but the label is missing{first_row(lacking)}.")
    _, firsts, groups = np.unique(labels.places, return_index=True, return_inverse=True)
    if len(firsts) < 2:
        raise ArgumentError("folds must have at least two different labels.")
    return np.argsort(np.argsort(firsts))[groups]
