"""The pandas index of the caller's rows: carrying it from evidence to results, and aligning series with it.

`Data` and results hold a `FrameKind`. Flattening a pytree drops the index, since as static data each new one would
compile anew. It leaves a mark, so that a result can say that it has lost its index. Where the mark cannot be sure, it
errs towards a warning.
"""

import dataclasses
import math
import operator
import threading
from typing import Any, Final, TypeAlias, TypeVar

import jax
import narwhals as nw
import numpy as np

from jbn._arrays import Host, is_traced
from jbn._errors import ArgumentError, EvidenceError, listing, warn
from jbn._model.data.frames import Library

T = TypeVar("T")


class _Mark(str):
    """It equals "pandas", so that pytrees stack, and share compiled code, whatever their indexes. Test it with `is`."""

    name: str

    def __new__(cls, name: str) -> "_Mark":
        mark = super().__new__(cls, "pandas")
        mark.name = name
        return mark

    def __reduce__(self) -> str:
        return self.name


INDEX_LOST: Final = _Mark("INDEX_LOST")
"""What flattening leaves of a `RowIndex`."""

_AS_ARGUMENT: Final = _Mark("_AS_ARGUMENT")
"""The cases had no index when a function was traced. Those of a later call may, and JAX does not trace that one."""

_AS_RESULT: Final = _Mark("_AS_RESULT")
"""The cases left a call that had no index. `jit` flattens its first result, and rebuilds the later ones from that."""

_OWN_ROWS: Final = _Mark("_OWN_ROWS")
"""The cases were made inside a traced function, as draws are, so no argument's index is theirs."""


class _Numbered(str):
    """What flattening leaves of concrete cases with no index. Like a `_Mark`, it equals "pandas"."""

    met_index = False
    """Whether cases with an index were flattened afterwards, as when `jax.tree.map` stacks both."""


class _Arguments(threading.local):
    """The cases that were flattened in a row, with none rebuilt in between.

    A compiled function flattens all its arguments and then rebuilds its results, so these include its arguments. They
    also include any that were flattened before it and not rebuilt, as by a call that returned plain arrays.
    """

    def __init__(self) -> None:
        self.have_index = False
        self.ended = False
        self.numbered = _Numbered("pandas")

    def add(self, has_index: bool) -> None:
        self.have_index = has_index or (self.have_index and not self.ended)
        self.ended = False
        if has_index:
            self.numbered.met_index = True
            self.numbered = _Numbered("pandas")


_arguments = _Arguments()


@dataclasses.dataclass(frozen=True, eq=False)
class RowIndex:
    """A label for each case of the leading batch axes `shape`. Further axes, such as that of draws, repeat it."""

    labels: Any
    shape: tuple[int, ...]
    is_default: bool
    """Whether the caller's rows were numbered 0, 1, 2, ..., so that positions say all that the labels do."""

    @classmethod
    def of(cls, index: Any) -> "RowIndex":
        is_default = index.dtype.kind in "iu" and index.equals(_pandas().RangeIndex(len(index)))
        return cls(index.copy(), (len(index),), is_default)

    def extended(self, shape: tuple[int, ...]) -> "RowIndex":
        """With the batch axes that follow its own."""
        if shape == self.shape:
            return self
        return RowIndex(self.labels.repeat(math.prod(shape[len(self.shape) :])), shape, self.is_default)

    def positions(self) -> Host:
        return np.arange(len(self.labels)).reshape(self.shape)

    def take(self, positions: Host) -> "RowIndex":
        return RowIndex(self.labels.take(positions.ravel()), positions.shape, self.is_default)


FrameKind: TypeAlias = Library | _Mark | _Numbered | RowIndex
"""The kind of frame that `to_frame` returns."""


def _pandas() -> Any:
    return nw.dependencies.get_pandas()


def index_of(value: Any) -> RowIndex | None:
    """The index of a pandas series or frame."""
    return RowIndex.of(value.index) if is_pandas(value) else None


def is_pandas(value: object) -> bool:
    return nw.dependencies.is_pandas_series(value) or nw.dependencies.is_pandas_dataframe(value)


def library_of(kind: FrameKind) -> Library:
    return "pandas" if isinstance(kind, RowIndex | _Mark | _Numbered) else kind


def _has_index(kind: FrameKind) -> bool:
    """Whether numbering the rows from 0 would change their labels."""
    return not kind.is_default if isinstance(kind, RowIndex) else kind is INDEX_LOST


def flattened(kind: FrameKind, leaf: object) -> FrameKind:
    """The static data of a pytree of cases, given one of its leaves."""
    if library_of(kind) != "pandas":
        return kind
    _arguments.add(has_index := _has_index(kind))
    if has_index:
        return INDEX_LOST
    if kind is _AS_ARGUMENT or kind is _AS_RESULT:
        return _AS_ARGUMENT
    return _OWN_ROWS if kind is _OWN_ROWS or is_traced(leaf) else _arguments.numbered


def unflattened(kind: FrameKind, leaf: object) -> FrameKind:
    """The kind of cases that are rebuilt from static data, given one of their leaves."""
    is_array = isinstance(leaf, jax.Array | np.ndarray)  # JAX also rebuilds pytrees around placeholders, in mid-call
    _arguments.ended |= is_array
    if isinstance(kind, _Numbered):
        if not is_traced(leaf):
            return INDEX_LOST if kind.met_index else "pandas"
        _arguments.have_index = False  # a trace begins, in which each argument has its own mark
        return _AS_ARGUMENT
    if kind is _AS_ARGUMENT and _arguments.have_index:
        return INDEX_LOST
    return _AS_RESULT if kind is _AS_ARGUMENT and is_array and not is_traced(leaf) else kind


def register_cases(cls: type[T]) -> type[T]:
    """`jax.tree_util.register_dataclass` for a class with a `frame_kind`, of which it keeps the index out."""
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    static = [field.name for field in fields if field.metadata.get("static")]
    dynamic = [field.name for field in fields if field.name not in static]
    get_static, get_children = operator.attrgetter(*static), operator.attrgetter(*dynamic)
    keys, place = [*map(jax.tree_util.GetAttrKey, dynamic)], [name.lstrip("_") for name in static].index("frame_kind")

    def flatten(cases: T) -> tuple[Any, Any]:
        values, children = get_static(cases), get_children(cases)
        return children, (*values[:place], flattened(values[place], children[0]), *values[place + 1 :])

    def flatten_with_keys(cases: T) -> tuple[Any, Any]:
        children, values = flatten(cases)
        return list(zip(keys, children, strict=True)), values

    def unflatten(values: Any, children: Any) -> T:
        cases = object.__new__(cls)
        vars(cases).update(zip((*static, *dynamic), (*values, *children), strict=True))
        vars(cases)[static[place]] = unflattened(values[place], children[0])
        return cases

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


def selected(kind: FrameKind, shape: tuple[int, ...], key: Any) -> FrameKind:
    """The kind of `cases[key]`, for cases of this batch shape."""
    if not isinstance(kind, RowIndex):
        return kind
    if is_traced(key):
        return "pandas" if kind.is_default else INDEX_LOST
    if len(kind.shape) == 1 and (isinstance(key, slice) or (np.ndim(key) == 1 and len(key))):
        labels = kind.labels[key if isinstance(key, slice) else np.asarray(key)]  # at no cost for the other rows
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
    if not any(map(_has_index, kinds)):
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


def matching_rows(labels: Any, wanted: Any) -> Host | None:
    """Where each wanted label is, if both indexes hold the same labels, each once."""
    if len(labels) != len(wanted) or labels.nlevels != wanted.nlevels or not (labels.is_unique and wanted.is_unique):
        return None
    positions: Host = labels.get_indexer(wanted)
    return positions if (positions >= 0).all() else None


def aligned(series: Any, wanted: Any, what: str, other: str) -> Any:
    """Put the rows of a pandas series or frame in the order of an index. Equal indexes pair by position."""
    if series.index.equals(wanted):
        return series
    if (positions := matching_rows(series.index, wanted)) is not None:
        return series.take(positions)
    raise _misaligned(series.index, wanted, what, other, ".to_numpy()")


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
            if (order := matching_rows(mine.labels.take(line), theirs.labels.take(line))) is not None:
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


def shared_kind(kind: FrameKind, other: FrameKind) -> FrameKind:
    """The kind of a result of two aligned batches of one shape: the first, unless only the second has an index."""
    if isinstance(kind, RowIndex) or kind is INDEX_LOST or library_of(kind) != "pandas":
        return kind
    return other if isinstance(other, RowIndex) or other is INDEX_LOST or other is _AS_ARGUMENT else kind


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


def with_index(frame: Any, kind: FrameKind, shape: tuple[int, ...], index: Any) -> Any:
    """Give a new frame, of cases of this batch shape, the index that was asked for or else the one that came in."""
    if index is not None:
        kind = _given_index(kind, shape, index)
    if isinstance(kind, RowIndex) and kind.shape == shape[: len(kind.shape)]:
        frame.index = kind.extended(shape).labels.copy()
    elif _has_index(kind):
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
