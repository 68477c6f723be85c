"""A column of cells as its distinct labels, so that each is looked at once however many rows hold it."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jbn._arrays import Host
from jbn._errors import ArgumentError, EvidenceError
from jbn._model.data import frames
from jbn._model.data.intervals import Between
from jbn._model.variables.labels import scalar
from jbn._runtime import map_chunks, num_threads

_SMALL_RANGE = 64
_THREADED_ROWS = 8_000
_COLUMNS_AT_ONCE, _CELLS_AT_ONCE = 16, 2**20
"""The more of these is factorised at a time, since `places` take up to eight bytes a cell."""


@dataclass(frozen=True, eq=False)
class Labels:
    """`places` gives each cell's place in `distinct`, or -1 for a null. Some of `distinct` may be in no cell."""

    distinct: list[object]
    places: Host
    from_frame: bool = False
    categories: list[object] | None = None
    """For a categorical column, the labels that it declares, in their order."""

    def used(self) -> list[object]:
        """The labels that some cell holds."""
        held = np.zeros(len(self.distinct) + 1, bool)
        held[self.places] = True
        return [label for label, is_held in zip(self.distinct, held.tolist(), strict=False) if is_held]


def labels_of(variable: str, column: object) -> Labels:
    """Factorise a series, an array or nested lists."""
    if isinstance(column, Labels):
        return column
    labels = _labels_of(variable, column)
    if Between in map(type, labels.distinct):
        raise Between._refusal(variable)
    return labels


def _labels_of(variable: str, column: object) -> Labels:
    try:
        if not frames.is_series(column):
            return Labels(*_factorize(column))
        if frames.is_mixed(column):
            return Labels(*_factorize(column), True)
        return Labels(*frames.factorize(column), True, frames.categories(column))
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError):
        raise ArgumentError(
            f"The evidence on {variable!r} is traced, but labels must be concrete. "
            "Pass positions with net.from_codes(codes), or encode outside the traced function."
        ) from None
    except (TypeError, NotImplementedError):
        raise EvidenceError(
            f"The cells given for {variable!r} must each hold one label. For evidence that "
            "allows several states in each case, pass Likelihood(weights) with a row of 0s and 1s per case."
        ) from None


def labels_of_each(columns: Sequence[tuple[str, Any]]) -> Iterator[Labels]:
    """Factorise the named columns of a frame, in threads: hashing text is most of encoding, and releases the GIL."""
    if len(columns) < 2 or len(columns[0][1]) < _THREADED_ROWS:
        yield from itertools.starmap(labels_of, columns)
        return
    threads, at_once = num_threads(compiled=False), max(_COLUMNS_AT_ONCE, _CELLS_AT_ONCE // len(columns[0][1]))
    for start in range(0, len(columns), at_once):
        some = columns[start : start + at_once]
        size = -(-len(some) // threads)
        shares = [some[first : first + size] for first in range(0, len(some), size)]
        for labels in map_chunks(lambda share: [*itertools.starmap(labels_of, share)], shares, threads):
            yield from labels


def _factorize(column: object) -> tuple[list[object], Host]:
    if isinstance(column, np.ndarray | jax.Array) and column.dtype.kind not in "OT":
        distinct, places = _factorize_array(np.asarray(column))
        shape = column.shape
    else:
        cells = np.asarray(column, dtype=object)
        labels = cells.ravel().tolist()
        if any(not issubclass(kind, Hashable) for kind in set(map(type, labels))):
            labels = list(map(scalar, labels))
        # The type is part of the key, since True == 1 while "True" and "1" are different labels.
        seen: dict[tuple[type, object], int] = {}
        places = np.array([seen.setdefault((type(label), label), len(seen)) for label in labels], np.intp)
        distinct, shape = [label for _, label in seen], cells.shape
    places = places.reshape(shape)
    return distinct, np.where(column.mask, -1, places) if isinstance(column, np.ma.MaskedArray) else places


def _factorize_array(array: Host) -> tuple[list[object], Host]:
    if array.dtype.kind in "iu" and array.size:  # small integers are their own places, which saves a sort
        least, most = int(array.min()), int(array.max())
        if most - least < _SMALL_RANGE:
            return list(range(least, most + 1)), (array - array.dtype.type(least)).astype(np.int8, copy=False)
    unique = np.unique(array)
    return list(unique), np.searchsorted(unique, array)
