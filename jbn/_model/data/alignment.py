"""Matching the rows of pandas series, frames and batches of cases by their indexes."""

import math
from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from functools import singledispatch
from typing import Any

import narwhals as nw
import numpy as np

from jbn._arrays import Host
from jbn._errors import EvidenceError, listing, warn
from jbn._model.data.index_marks import INDEX_LOST
from jbn._model.data.row_index import FrameKind, RowIndex, is_pandas


def aligned(series: Any, wanted: Any, what: str, other: str) -> Any:
    """Put the rows of a pandas series or frame in the order of an index. Equal indexes pair by position.

    `what` and `other` name the series and the owner of the index in an error.
    """
    if series.index.equals(wanted):
        return series
    if (positions := _positions_of(series.index, wanted)) is not None:
        return series.take(positions)
    raise _misaligned(series.index, wanted, what, other, ".to_numpy()")


def aligned_with_cases(series: Any, kind: FrameKind, what: str, axis: int = -1) -> Any:
    """Align a pandas series or frame with cases that came with an index, along their last or first batch axis."""
    if isinstance(kind, RowIndex) and (len(kind.shape) == 1 or (kind.shape and axis == -1)):
        return aligned(series, kind.labels[: kind.shape[-1]], what, "the data")
    if kind is INDEX_LOST:
        warn(
            f"The data may have lost a pandas index in a JAX transformation, so it is paired with {what} by position. "
            "If that is right, say so with .to_numpy()."
        )
    return series


def aligned_columns(
    mapping: Mapping[Any, Any], beside: FrameKind = "pandas"
) -> tuple[Mapping[Any, Any], RowIndex | None]:
    """Align every series with the index of `beside`, or else with that of the first series, and return that index.

    Lists and arrays stay as they are, so they follow that index by position.
    """
    index, owner = None, "the data"

    def align(header: object, rows: Any) -> Any:
        nonlocal index, owner
        what = f"the evidence on {header!r}"
        if index is not None:
            return aligned(rows, index, what, owner)
        first = aligned_with_cases(rows, beside, what)
        index, owner = first.index, what if first is rows else owner
        return first

    columns = dict(mapping)
    for header, value in mapping.items():
        if is_pandas(value):
            columns[header] = align(header, value)
        elif is_dataclass(value) and not isinstance(value, type):
            # A frame in a `Likelihood` has a row for each case, whereas a series there runs over the states.
            tables = {name: x for name, given in vars(value).items() if (x := as_frame(given)) is not None}
            if tables:
                columns[header] = replace(value, **{name: align(header, x) for name, x in tables.items()})
    return columns, None if index is None else RowIndex.of(index)


@singledispatch
def as_frame(weights: object) -> Any:
    """The weights of a `Likelihood` as a pandas frame, or None if they have no index. `Factor` registers its own."""
    return weights if nw.dependencies.is_pandas_dataframe(weights) else None


def matching_cases(kind: FrameKind, wanted: FrameKind, shape: tuple[int, ...], what: str, other: str) -> Host | None:
    """For two batches of this shape, the flat position in the first of each case of the second, or None if they agree.

    Indexes with no label in common, such as those of a long table's rows at two times, pair by position with a warning.
    """
    if math.prod(shape) < 2 or not (isinstance(kind, RowIndex) or isinstance(wanted, RowIndex)):
        return None
    remedy = "reset_index(drop=True) on every frame"
    if isinstance(kind, RowIndex) and isinstance(wanted, RowIndex):
        mine, theirs = kind.extended(shape), wanted.extended(shape)
        if mine.labels.equals(theirs.labels):
            return None
        for axis in {0, len(shape) - 1}:  # labels run along one of these, and the other axes repeat them
            line = np.moveaxis(mine.positions(), axis, -1).reshape(-1, shape[axis])[0]
            if (order := _positions_of(mine.labels.take(line), theirs.labels.take(line))) is not None:
                positions = mine.positions().take(order, axis)
                if mine.take(positions).labels.equals(theirs.labels):
                    return positions
        if mine.labels.to_flat_index().isin(theirs.labels.to_flat_index()).any():
            raise _misaligned(mine.labels, theirs.labels, what, other, remedy)
        problem = "their pandas indexes have no label in common"
    elif kind is INDEX_LOST or wanted is INDEX_LOST:
        problem = f"{what if kind is INDEX_LOST else other} may have lost a pandas index in a JAX transformation"
    else:
        return None
    warn(f"The rows of {what} and {other} are paired by position: {problem}. If that is right, say so with {remedy}.")
    return None


def _positions_of(labels: Any, wanted: Any) -> Host | None:
    """The position in `labels` of each wanted label. None unless both indexes hold the same labels, each once."""
    if len(labels) != len(wanted) or labels.nlevels != wanted.nlevels or not (labels.is_unique and wanted.is_unique):
        return None
    positions: Host = labels.get_indexer(wanted)
    return positions if (positions >= 0).all() else None


def _misaligned(labels: Any, wanted: Any, what: str, other: str, remedy: str) -> EvidenceError:
    mine, theirs = labels.to_flat_index(), wanted.to_flat_index()
    if len(extra := mine[~mine.isin(theirs)]):
        problem = f"only the first has the labels {listing(extra.tolist(), 3)}"
    elif len(absent := theirs[~theirs.isin(mine)]):
        problem = f"only the second has the labels {listing(absent.tolist(), 3)}"
    else:
        problem = "they differ, and a label is repeated"
    return EvidenceError(
        f"The index of {what} cannot be aligned with that of {other}: {problem}. Give both the same index, or pair "
        f"the rows by position with {remedy}."
    )
