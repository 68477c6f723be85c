"""States and numbers as the cells of a caller's column: of its type, and spelled as its other cells are."""

import contextlib
import decimal
from collections.abc import Sequence
from typing import Any

import numpy as np

from jbn._arrays import Host
from jbn._model.data import frames
from jbn._model.variables import MISSING, Matcher, as_number, is_gap_mark, is_missing, pooled_labels
from jbn._prediction.reading import Column
from jbn._prediction.splicing import cell_type, numpy_dtype

_TRUTHS = Matcher(("False", "True"))


def num_labels(states: Sequence[str]) -> Host:
    """How many labels each state stands for."""
    return np.array([len(pooled_labels(state)) or 1 for state in states])


def most_probable_states(probabilities: Host, states: Sequence[str]) -> Host:
    """The state of the most probable label in each row, or -1. A pool's labels share its probability."""
    return np.where(np.isnan(probabilities[:, 0]), MISSING, (probabilities / num_labels(states)).argmax(1))


def label_names(states: Sequence[str]) -> list[str]:
    """Each state, or if it is a pool its first label. The other labels of the pools follow."""
    groups = [pooled_labels(state) or (state,) for state in states]
    return [group[0] for group in groups] + [label for group in groups for label in group[1:]]


def drawn_labels(codes: Host, states: Sequence[str], generator: np.random.Generator) -> Host:
    """A place among `label_names` for each of some states. The labels of a pool are equally likely."""
    counts = num_labels(states)
    starts, ranks = len(states) + np.cumsum(counts - 1) - (counts - 1), generator.integers(counts[codes])
    return np.where(ranks == 0, codes, starts[codes] + ranks - 1)


def cells_of_labels(states: Sequence[str], column: Column | None) -> list[object]:
    """A cell for each of `label_names`."""
    names = label_names(states)
    if column is None or column.labels is None or column.numbers is not None:
        return _inferred(names)
    examples = _examples(column)
    known = _known_cells(names, examples)
    if (kind := _kind(column, examples)) is None:
        return _inferred(names)
    padding = _padding(examples)
    return [known.get(code, _converted(name, kind, padding)) for code, name in enumerate(names)]


def is_whole(column: Column) -> bool:
    """Whether a column of numbers is of integers, by its type or else by how all its cells are written."""
    if (kind := cell_type(column.native)) in (bool, int, float):
        return kind is not float
    cells = _numeric_examples(column)
    return bool(cells) and all(_type_of(x) is int or (isinstance(x, str) and _is_integer(x)) for x in cells)


def cells_of_numbers(values: Host, column: Column) -> list[object]:
    """Numbers as integers, floats, decimals or text, whichever the column holds."""
    examples, dtype = _numeric_examples(column), numpy_dtype(column.native)
    kind = _kind(column, examples) or float
    if is_whole(column):
        limits = np.iinfo(dtype if dtype.kind in "iu" else np.int64)
        lowest, highest = (0, 1) if kind is bool else (limits.min, limits.max)
        cells: list[Any] = [min(max(round(value), lowest), highest) for value in values.tolist()]
    else:
        cells = values.tolist()
    if kind is str:
        before, after = _padding(examples)
        return [f"{before}{cell if isinstance(cell, int) else format(cell, '.8g')}{after}" for cell in cells]
    if kind is decimal.Decimal:
        unit = decimal.Decimal(1).scaleb(min(int(x.as_tuple().exponent) for x in examples if isinstance(x, kind)))
        return [decimal.Decimal(cell).quantize(unit) for cell in cells]
    return [*map(bool, cells)] if kind is bool else cells


def _examples(column: Column) -> list[Any]:
    """The labels that the column holds or declares, the most frequent first."""
    if (labels := column.labels) is None:
        return [] if cell_type(column.native) else frames.factorize(column.native)[0]
    counts = np.bincount(labels.places.astype(np.intp) + 1, minlength=len(labels.distinct) + 1)[1:]
    held = [labels.distinct[place] for place in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]]
    return [label for label in [*held, *(labels.categories or ())] if not is_missing(label) and not is_gap_mark(label)]


def _kind(column: Column, examples: list[Any]) -> type | None:
    """The type of the column's cells. If it has only gaps, and some are marks, that is text."""
    if kind := cell_type(column.native) or (_type_of(examples[0]) if examples else None):
        return kind
    return str if column.labels and any(map(is_gap_mark, column.labels.distinct)) else None


def _numeric_examples(column: Column) -> list[Any]:
    return [cell for cell in _examples(column) if as_number(cell) is not None and not is_missing(cell)]


def _known_cells(names: list[str], examples: list[Any]) -> dict[int, object]:
    """The column's own cell for each of the names that it has."""
    known: dict[int, object] = {}
    matcher = Matcher(tuple(names))
    for label in examples:
        if len(places := matcher.matches(label) or matcher.matches_as_truth(label)) == 1:
            known.setdefault(places[0], label)
    return known


def _type_of(cell: object) -> type:
    kinds = (bool, np.bool_), (int, np.integer), (float, np.floating), (str, str)
    return next((kind[0] for kind in kinds if isinstance(cell, kind)), type(cell))


def _is_integer(text: str) -> bool:
    digits = text.strip().removeprefix("-")
    return digits.isascii() and digits.isdigit()


def _inferred(names: list[str]) -> list[object]:
    """Truth values or integers if all the names are written as those are, and else the names."""
    if set(names) <= {"False", "True"}:
        return [name == "True" for name in names]
    if all(_is_integer(name) and len(name) < 19 and str(int(name)) == name for name in names):
        return [*map(int, names)]
    return [*names]


def _converted(name: str, kind: type, padding: tuple[str, str]) -> object:
    """A name that is no cell of this type stays as it is."""
    truth = next(map(bool, _TRUTHS.matches_as_truth(name)), None)
    number = float(truth) if truth is not None else as_number(name)
    if kind is str:
        return name.join(padding) if name == name.strip() else name
    if kind is bool and truth is not None:
        return truth
    if kind is int and number is not None and number.is_integer():
        return int(name) if _is_integer(name) else int(number)
    if kind is decimal.Decimal or kind is np.datetime64 or hasattr(kind, "fromisoformat"):
        with contextlib.suppress(ValueError, decimal.InvalidOperation):
            return getattr(kind, "fromisoformat", kind)(name)
    return number if kind is float and number is not None else name


def _padding(examples: list[Any]) -> tuple[str, str]:
    """The space before and after every cell of text, if it is always the same."""
    texts = [text for text in examples if isinstance(text, str)]
    before = {text[: len(text) - len(text.lstrip())] for text in texts}
    after = {text[len(text.rstrip()) :] for text in texts}
    return before.pop() if len(before) == 1 else "", after.pop() if len(after) == 1 else ""
