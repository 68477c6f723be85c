"""Putting new cells among those of a column, in the column's own library and type."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np

from jbn._arrays import Host
from jbn._model.data import frames
from jbn._model.variables import is_missing

_CELL_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "U": str, "T": str}


def numpy_dtype(column: Any) -> np.dtype[Any]:
    """The nearest NumPy type of a column's cells. It is `object` unless they are truth values, numbers or text."""
    if nw.dependencies.is_pandas_series(column):
        dtype = column.dtype
        if isinstance(dtype, nw.dependencies.get_pandas().StringDtype) or dtype.kind == "U":
            return np.dtype(str)
        plain = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
        return np.dtype(plain if dtype.kind in "biuf" else object)
    if not frames.is_series(column):
        return np.dtype(getattr(column, "dtype", object))
    is_polars = nw.dependencies.is_polars_series(column)
    series = column if is_polars else nw.dependencies.get_pyarrow().chunked_array([], column.type)
    own = nw.from_native(series, series_only=True).dtype
    if own.is_float() or own.is_integer() or own == nw.Boolean:
        return np.dtype(str(own).lower().replace("boolean", "bool").replace("128", "64"))
    return np.dtype(str if own in (nw.String, nw.Enum) or (is_polars and own == nw.Categorical) else object)


def cell_type(column: Any) -> type | None:
    """`bool`, `int`, `float` or `str`, if the column's type allows no other."""
    return _CELL_TYPES.get(numpy_dtype(column).kind)


def can_hold(column: Any, cells: Sequence[object]) -> bool:
    """Whether the column's type has room for these cells. More categories may be needed."""
    dtype = numpy_dtype(column)
    if (wanted := cell_type(column)) is None:
        return True
    present: list[Any] = [cell for cell in cells if cell is not None]
    if any(_CELL_TYPES.get(np.dtype(kind).kind) is not wanted for kind in set(map(type, present))):
        return False
    return (
        wanted is not int or not present or np.iinfo(dtype).min <= min(present) <= max(present) <= np.iinfo(dtype).max
    )


def spliced(column: Any, cells: Sequence[object], order: Host) -> Any:
    """Follow a column by more cells, of which None is a null, and take from both in some order.

    The result has the column's type. Only if that cannot hold the new cells is it a wider one.
    """
    fits = can_hold(column, cells)
    if nw.dependencies.is_pandas_series(column):
        return _in_pandas(column, cells, fits).take(order)
    if frames.is_series(column):
        plain = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
        if nw.dependencies.is_polars_series(column):
            return _in_polars(column, plain, fits).gather(order)
        return _in_arrow(column, plain, fits, order)
    if not hasattr(column, "dtype"):
        both = [*column, *cells]
        return [both[place] for place in order.tolist()]
    own = column if isinstance(column, np.ndarray) else np.asarray(column)
    is_plain = fits and (None not in cells or own.dtype.kind == "f")
    more = np.array(cells, object if not is_plain else str if own.dtype.kind == "U" else own.dtype)
    return (np.ma.concatenate if isinstance(own, np.ma.MaskedArray) else np.concatenate)([own, more])[order]


def _in_pandas(column: Any, cells: Sequence[object], fits: bool) -> Any:
    pandas = nw.dependencies.get_pandas()
    if (declared := frames.categories(column)) is not None:
        column = column.cat.add_categories(_undeclared(cells, declared))
    elif not fits:
        column = column.astype(object)
    elif None in cells and isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu":
        column = column.astype(pandas.array(column.to_numpy()).dtype)
    more = pandas.Series(cells, dtype=column.dtype, name=column.name)
    return pandas.concat([column, more], ignore_index=True) if len(column) else more


def _in_polars(column: Any, cells: list[object], fits: bool) -> Any:
    polars = nw.dependencies.get_polars()
    if column.dtype == polars.Null or (not fits and column.null_count() == len(column)):
        more = polars.Series(cells)
        return polars.concat([polars.Series(column.name, [None] * len(column), more.dtype), more])
    if not fits:
        column, cells = column.cast(polars.String), _as_text(cells)
    elif (declared := frames.categories(column)) is not None:
        column = column.cast(polars.String).cast(polars.Enum([*declared, *_undeclared(cells, declared)]))
    return polars.concat([column, polars.Series(cells, dtype=column.dtype)])


def _in_arrow(column: Any, cells: list[object], fits: bool, order: Host) -> Any:
    arrow, own = nw.dependencies.get_pyarrow(), frames.in_one_piece(column)
    if cells and (arrow.types.is_null(own.type) or (not fits and own.null_count == len(own))):
        own = arrow.nulls(len(own), arrow.array(cells).type)
    elif not fits:
        own, cells = own.cast(arrow.string()), _as_text(cells)
    kind = own.type
    if arrow.types.is_dictionary(kind):
        declared = own.dictionary.to_pylist()
        labels = {label: place for place, label in enumerate([*declared, *_undeclared(cells, declared)])}
        indices = arrow.concat_arrays([own.indices, arrow.array([*map(labels.get, cells)], kind.index_type)])
        dictionary = arrow.array(list(labels), kind.value_type)
        taken = arrow.DictionaryArray.from_arrays(indices.take(order), dictionary, ordered=kind.ordered)
    else:
        both = arrow.concat_arrays([own, arrow.array(cells, kind)])
        # Arrow cannot take from a string view.
        taken = (both.cast(arrow.large_string()) if kind == arrow.string_view() else both).take(order).cast(kind)
    return arrow.chunked_array([taken]) if isinstance(column, arrow.ChunkedArray) else taken


def _undeclared(cells: Sequence[object], declared: Sequence[object]) -> list[object]:
    known = set(declared)
    return [cell for cell in dict.fromkeys(cells) if not is_missing(cell) and cell not in known]


def _as_text(cells: list[object]) -> list[object]:
    return [None if cell is None else str(cell) for cell in cells]
