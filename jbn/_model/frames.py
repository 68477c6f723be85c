"""The boundary with pandas, Polars and Arrow."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import narwhals as nw
import numpy as np

from jbn._arrays import Host
from jbn._errors import ArgumentError

FrameKind: TypeAlias = Literal["pandas", "polars", "pyarrow"]


def frame_kind(frame: object) -> FrameKind | None:
    """Which library's data frame this is, if any."""
    if nw.dependencies.is_pandas_dataframe(frame):
        return "pandas"
    if nw.dependencies.is_polars_dataframe(frame):
        return "polars"
    return "pyarrow" if nw.dependencies.is_pyarrow_table(frame) else None


def columns(frame: Any) -> Iterator[tuple[object, Any]]:
    """Yield each header with its column. Narwhals is no help here, since it refuses repeated headers."""
    if nw.dependencies.is_pandas_dataframe(frame):
        return iter(frame.items())
    if nw.dependencies.is_polars_dataframe(frame):
        return ((series.name, series) for series in frame)
    return zip(frame.column_names, frame.columns, strict=True)


def is_series(value: object) -> bool:
    return nw.dependencies.is_into_series(value)


def factorize(column: Any) -> tuple[list[object], Host]:
    """Return a column's distinct values, and each row's place among them, which is -1 for a null."""
    if nw.dependencies.is_pandas_series(column):
        places, distinct = column.array.factorize()
        return list(distinct), places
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


def numeric_frame(headers: Sequence[str], numbers: Host, kind: FrameKind) -> Any:
    """Build a frame from `[rows, columns]` numbers."""
    if len(set(headers)) < len(headers):
        repeated = next(header for i, header in enumerate(headers) if header in headers[:i])
        raise ArgumentError(f"Two columns of the frame would be named {repeated!r}. Rename a variable or state.")
    return nw.from_numpy(numbers, schema=list(headers), backend=_library(kind)).to_native()


def label_frame(labels: Mapping[str, Host], kind: FrameKind) -> Any:
    """Build a frame of text columns from object arrays of strings and None."""
    cells = {header: column.tolist() for header, column in labels.items()}
    # pandas 2 would turn None into the text "None" when told that the column holds strings.
    schema = None if kind == "pandas" else {header: nw.String() for header in labels}
    return nw.from_dict(cells, schema=schema, backend=_library(kind)).to_native()


def _library(kind: FrameKind) -> Any:
    try:
        return importlib.import_module(kind)
    except ImportError as error:
        error.add_note(f"to_frame() builds a {kind} frame. Install it with `pip install {kind}`.")
        raise
