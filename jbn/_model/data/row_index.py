"""Carrying the pandas index of the caller's rows from evidence to results.

`Data` and results hold a `FrameKind`: the library of the frame that came in or, for pandas, its index.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np

from jbn._arrays import Host, is_traced
from jbn._errors import ArgumentError, warn
from jbn._model.data.frames import Library
from jbn._model.data.index_marks import FROM_ARGUMENT, INDEX_LOST, Mark, Numbered, has_index, library_of


@dataclass(frozen=True, eq=False)
class RowIndex:
    """A label for each case of the leading batch axes `shape`. Further axes, such as that of draws, repeat it."""

    labels: Any
    """A `pandas.Index` of `prod(shape)` labels."""
    shape: tuple[int, ...]
    is_default: bool
    """Whether the caller's rows were numbered 0, 1, 2, ..., so that losing the index loses nothing."""

    @classmethod
    def of(cls, index: Any) -> "RowIndex":
        is_default = index.dtype.kind in "iu" and index.equals(_pandas().RangeIndex(len(index)))
        return cls(index.copy(), (len(index),), is_default)

    def extended(self, shape: tuple[int, ...]) -> "RowIndex":
        """The index of a batch shape that starts with its own, with each label repeated along the further axes."""
        if shape == self.shape:
            return self
        return RowIndex(self.labels.repeat(math.prod(shape[len(self.shape) :])), shape, self.is_default)

    def positions(self) -> Host:
        return np.arange(len(self.labels)).reshape(self.shape)

    def take(self, positions: Host) -> "RowIndex":
        return RowIndex(self.labels.take(positions.ravel()), positions.shape, self.is_default)


FrameKind: TypeAlias = Library | Mark | Numbered | RowIndex
"""The kind of frame that `to_frame` returns. Marks stand for pandas, after a JAX transformation."""


def _pandas() -> Any:
    return nw.dependencies.get_pandas()


def index_of(value: Any) -> RowIndex | None:
    """The index of a pandas series or frame."""
    return RowIndex.of(value.index) if is_pandas(value) else None


def is_pandas(value: object) -> bool:
    return nw.dependencies.is_pandas_series(value) or nw.dependencies.is_pandas_dataframe(value)


def selected(kind: FrameKind, shape: tuple[int, ...], key: Any) -> FrameKind:
    """The kind of `cases[key]`, for cases of this batch shape."""
    if not isinstance(kind, RowIndex):
        return kind
    if is_traced(key):
        return "pandas" if kind.is_default else INDEX_LOST
    if len(kind.shape) == 1 and (isinstance(key, slice) or (np.ndim(key) == 1 and len(key))):
        labels = kind.labels[key if isinstance(key, slice) else np.asarray(key)]  # costs nothing for the other rows
        return RowIndex.of(labels)
    if len(kind.shape) == 1 and isinstance(key, int | np.integer) and not isinstance(key, bool):
        return kind.take(np.asarray(key))
    whole = kind.extended(shape)
    return whole.take(np.asarray(whole.positions()[key]))


def broadcast(kind: FrameKind, shape: tuple[int, ...], wider: tuple[int, ...]) -> FrameKind:
    """The kind of cases of one batch shape, once they are broadcast to another."""
    if not isinstance(kind, RowIndex) or shape == wider:
        return kind
    whole = kind.extended(shape)
    return whole.take(np.broadcast_to(whole.positions(), wider))


def stacked_sequences(kinds: list[FrameKind], lengths: list[int]) -> FrameKind:
    """The kind of sequences that are padded to the longest and stacked. A row of padding has a null label."""
    if not any(map(has_index, kinds)):
        return library_of(kinds[0])
    indexes = [kind.labels for kind in kinds if isinstance(kind, RowIndex)]
    if len(indexes) < len(kinds):
        return INDEX_LOST if library_of(kinds[0]) == "pandas" else kinds[0]
    labels, present = indexes[0].append(indexes[1:]), np.arange(max(lengths)) < np.array(lengths)[:, None]
    if not present.all():
        # Nullable types, so that the nulls do not turn whole numbers into floats.
        levels = labels.to_frame(index=False, name=range(labels.nlevels) if labels.nlevels > 1 else 0)
        levels = levels.apply(lambda level: level.convert_dtypes() if level.dtype.kind in "iub" else level)
        padded = _pandas().MultiIndex.from_frame(levels.reindex(np.where(present.ravel(), present.cumsum() - 1, -1)))
        labels = (padded if labels.nlevels > 1 else padded.get_level_values(0)).set_names(labels.names)
    return RowIndex(labels, present.shape, False)


def shared_kind(kind: FrameKind, other: FrameKind) -> FrameKind:
    """The kind of a result of two aligned batches of one shape: the first, unless only the second has an index."""
    if isinstance(kind, RowIndex) or kind is INDEX_LOST or library_of(kind) != "pandas":
        return kind
    return other if isinstance(other, RowIndex) or other is INDEX_LOST or other is FROM_ARGUMENT else kind


def with_index(frame: Any, kind: FrameKind, shape: tuple[int, ...], index: Any) -> Any:
    """Give a new frame, of cases of this batch shape, the index that was asked for or else the one that came in."""
    if index is not None:
        kind = _given_index(kind, shape, index)
    if isinstance(kind, RowIndex) and kind.shape == shape[: len(kind.shape)]:
        frame.index = kind.extended(shape).labels.copy()
    elif has_index(kind):
        warn(
            "This result passed through a JAX transformation, such as jit, vmap or jax.tree.map, and a pandas index "
            "went into that call or an earlier one. If the evidence had an index, the result has lost it: its rows are "
            "numbered from 0, so pandas would pair them with the wrong rows of the evidence. "
            "Use to_frame(index=frame.index)."
        )
    return frame


def _given_index(kind: FrameKind, shape: tuple[int, ...], index: Any) -> RowIndex:
    if library_of(kind) != "pandas":
        raise ArgumentError(f"The evidence was a {kind} frame, which has no index. Leave out `index`.")
    if not _pandas().api.types.is_list_like(index, allow_sets=False) or getattr(index, "ndim", 1) != 1:
        raise ArgumentError("`index` must hold a label for each row, as frame.index does.")
    labels = index if isinstance(index, _pandas().Index) else _pandas().Index(index)
    for axes in (shape, shape[:1]):
        if len(labels) == math.prod(axes):
            return RowIndex(labels, axes, False)
    raise ArgumentError(f"`index` has {len(labels):,} labels, but the result has {math.prod(shape):,} rows.")
