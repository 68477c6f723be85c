"""The boundary with pandas, Polars and Arrow."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import narwhals as nw
import numpy as np

from jbn._arrays import Host
from jbn._errors import ArgumentError

Library: TypeAlias = Literal["pandas", "polars", "pyarrow"]


def frame_kind(frame: object) -> Library | None:
    """Which library's data frame this is, if any."""
    if nw.dependencies.is_pandas_dataframe(frame):
        return "pandas"
    if nw.dependencies.is_polars_dataframe(frame):
        return "polars"
    return "pyarrow" if _is_arrow(frame, "Table", "RecordBatch") else None


def _is_arrow(value: object, *classes: str) -> bool:
    arrow = nw.dependencies.get_pyarrow()
    return arrow is not None and isinstance(value, tuple(getattr(arrow, name) for name in classes))


def columns(frame: Any) -> Iterator[tuple[object, Any]]:
    """Yield each header with its column. Narwhals is no help here, since it refuses repeated headers."""
    if nw.dependencies.is_pandas_dataframe(frame):
        return ((header, column) for header, column in frame.items())
    if nw.dependencies.is_polars_dataframe(frame):
        return ((series.name, series) for series in frame)
    return zip(frame.column_names, frame.columns, strict=True)


def advice_on_series(value: object) -> str:
    """A sentence for the error when a series is given in place of a table."""
    if nw.dependencies.is_pandas_series(value):
        return " If it is a column, make it a frame with to_frame(). If it is a row, use to_dict()."
    return " Make it a frame with to_frame()." * hasattr(value, "to_frame")


def is_series(value: object) -> bool:
    is_pandas = nw.dependencies.is_pandas_series(value)  # the general test takes fifty times as long
    return is_pandas or nw.dependencies.is_into_series(value) or _is_arrow(value, "Array")


def is_mixed(column: Any) -> bool:
    """Whether a column holds Python objects of several types, which its library cannot be trusted to tell apart."""
    if nw.dependencies.is_pandas_series(column):
        return column.dtype == object and "mixed" in _library("pandas").api.types.infer_dtype(column)
    return nw.dependencies.is_polars_series(column) and column.dtype.is_object()


def factorize(column: Any) -> tuple[list[object], Host]:
    """Return values that include a column's own, and each row's place among them, which is None's or -1 for a null."""
    if nw.dependencies.is_pandas_series(column):
        if isinstance(column.array, _library("pandas").arrays.ArrowStringArray):  # pandas takes a third longer
            encoded = in_one_piece(_library("pyarrow").array(column.array)).dictionary_encode(null_encoding="encode")
            return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        places, distinct = column.array.factorize()
        floats = np.asarray(distinct)  # as a Python float, float32's 0.1 would be spelled 0.10000000149011612
        return list(floats if floats.dtype.kind == "f" else distinct), places
    if _is_arrow(column, "Array", "ChunkedArray"):  # Narwhals needs kernels that Arrow lacks for string views
        encoded = in_one_piece(column).dictionary_encode()
        places = encoded.indices.cast("int32").fill_null(-1).to_numpy()
        return list(encoded.dictionary.to_numpy(zero_copy_only=False)), places
    series = nw.from_native(column, series_only=True)
    if series.dtype in (nw.Categorical, nw.Enum):
        series = series.cast(nw.String)
    if series.null_count() == len(series):
        return [], np.full(len(series), -1)
    if series.dtype.is_float():
        series = series.fill_nan(None)
    distinct = series.drop_nulls().unique()
    places = series.replace_strict(distinct.to_list(), range(len(distinct)), default=-1, return_dtype=nw.Int32)
    return list(distinct.to_numpy()), places.fill_null(-1).to_numpy()


def in_one_piece(column: Any) -> Any:
    return column if _is_arrow(column, "Array") else column.combine_chunks()


def numbers(column: Any, integers: bool = True) -> Host | None:
    """A column of floats, or of `integers`, as floats with NaN for a null. None for one of any other type."""
    if _is_arrow(column, "Array"):
        column = _library("pyarrow").chunked_array([column])
    if nw.dependencies.is_pandas_series(column):  # Narwhals takes many times as long over a short column
        kind = column.dtype.kind
        if kind == "f" and isinstance(column.dtype, np.dtype):
            return np.asarray(column.to_numpy())
        if kind == "f" or (integers and kind in "iu"):
            return np.asarray(column.to_numpy(float, na_value=np.nan))
        return None
    series = nw.from_native(column, series_only=True)
    if not series.dtype.is_numeric() or (series.dtype.is_integer() and not integers):
        return None
    return np.asarray((series if series.dtype.is_float() else series.cast(nw.Float64)).to_numpy())


def categories(column: Any) -> list[object] | None:
    """The labels that a categorical column declares, in their order. A Polars `Categorical` declares none."""
    if nw.dependencies.is_pandas_series(column):
        return list(column.cat.categories.to_numpy()) if column.dtype.name == "category" else None
    if _is_arrow(column, "Array", "ChunkedArray"):
        return factorize(column)[0] if _library("pyarrow").types.is_dictionary(column.type) else None
    dtype = nw.from_native(column, series_only=True).dtype
    return list(dtype.categories) if isinstance(dtype, nw.Enum) else None


def numeric_frame(headers: Sequence[str], numbers: Host, kind: Library) -> Any:
    """Build a frame from `[rows, columns]` numbers."""
    if len(set(headers)) < len(headers):
        repeated = next(header for i, header in enumerate(headers) if header in headers[:i])
        raise ArgumentError(f"Two columns of the frame would be named {repeated!r}. Rename a variable or state.")
    return nw.from_numpy(numbers, schema=list(headers), backend=_library(kind)).to_native()


def label_frame(columns: Mapping[str, Host], kind: Library) -> Any:
    """Build a frame from object arrays of strings and None, and from arrays of floats."""
    cells = {header: column.tolist() if column.dtype == object else column for header, column in columns.items()}
    # pandas 2 would turn None into the text "None" when told that the column holds strings.
    if kind == "pandas":
        return nw.from_dict(cells, backend=_library(kind)).to_native()
    schema = {header: nw.String() if column.dtype == object else None for header, column in columns.items()}
    frame = nw.from_dict(cells, schema=schema, backend=_library(kind))
    return frame.with_columns(frame[h].fill_nan(None) for h, dtype in schema.items() if dtype is None).to_native()


def _library(kind: Library) -> Any:
    try:
        return importlib.import_module(kind)
    except ImportError as error:
        error.add_note(f"to_frame() builds a {kind} frame. Install it with `pip install {kind}`.")
        raise
