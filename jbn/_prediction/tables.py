"""The caller's table, whatever its library, and new tables of the same kind."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from jbn._arrays import Host
from jbn._errors import ArgumentError, EvidenceError, class_text
from jbn._model.data import Between, Likelihood, aligned_columns, frames
from jbn._model.variables import scalar
from jbn._prediction.splicing import spliced


@dataclass(frozen=True, eq=False)
class RawTable:
    """A data frame or a mapping of columns. Columns are told apart by place, since headers may repeat."""

    source: Any
    library: frames.Library | None
    """None for a mapping."""
    headers: list[Any]
    columns: list[Any]
    num_rows: int
    index: Any = None
    """The pandas index of the frame, or of the series in a mapping."""
    is_one_case: bool = False
    """Whether it is a mapping of single cells. Results are then single cells too."""

    @staticmethod
    def of(frame: Any) -> "RawTable":
        if library := frames.frame_kind(frame):
            named = list(frames.columns(frame))
            index = frame.index if library == "pandas" else None
            return RawTable(frame, library, [h for h, _ in named], [column for _, column in named], len(frame), index)
        if not isinstance(frame, Mapping):
            raise ArgumentError(
                f"The table must be a data frame (pandas, Polars or Arrow) or a mapping of columns, "
                f"not {class_text(frame)}.{frames.advice_on_series(frame)}"
            )
        columns, rows = aligned_columns(frame)
        lengths = {header: _length(header, column) for header, column in columns.items()}
        sizes = {size: header for header, size in lengths.items() if size is not None}
        if len(sizes) > 1:
            (size, header), (other_size, other), *_ = sizes.items()
            raise EvidenceError(f"The column {header!r} has {size:,} rows, but {other!r} has {other_size:,}.")
        count = next(iter(sizes), 1)
        cells = [[scalar(column)] * count if lengths[h] is None else column for h, column in columns.items()]
        return RawTable(frame, None, list(columns), cells, count, rows and rows.labels, not sizes)

    def new(self, columns: Mapping[Any, Any]) -> Any:
        """A table of this kind and index. A column is one that `spliced` made, or floats with NaN for a null."""
        made = {header: self.series(column, header) for header, column in columns.items()}
        if self.library == "pandas":
            return nw.dependencies.get_pandas().DataFrame(made, index=self.index)
        if self.library == "polars":
            return nw.dependencies.get_polars().DataFrame(list(made.values()))
        if self.library == "pyarrow":
            return self._arrow(list(made.values()), names=[str(header) for header in made])
        return made

    def series(self, column: Any, name: object) -> Any:
        """One column, as this kind of table holds it."""
        if self.index is not None:
            cells = column.array if nw.dependencies.is_pandas_series(column) else column
            dtype = object if getattr(column, "dtype", None) == np.dtype(object) else None
            return nw.dependencies.get_pandas().Series(cells, index=self.index, name=name, dtype=dtype)
        if self.library == "polars":
            return nw.dependencies.get_polars().Series(str(name), column, nan_to_null=True)
        if self.library == "pyarrow" and isinstance(column, np.ndarray):
            return _arrow_floats(column)
        return np.asarray(column, object)[0] if self.is_one_case else column

    def column_of(self, cell: object) -> Any:
        """A column of one cell, in the type that this library gives it."""
        if self.index is not None:
            return nw.dependencies.get_pandas().Series([cell])
        if self.library == "polars":
            return nw.dependencies.get_polars().Series([cell])
        return nw.dependencies.get_pyarrow().chunked_array([[cell]]) if self.library else np.array([cell])

    def replaced(self, columns: Mapping[int, Any]) -> Any:
        """A copy in which the columns at some places are others."""
        if self.library == "pandas":
            frame = self.source.copy()
            for place, column in columns.items():
                frame.isetitem(place, self.series(column, self.headers[place]))
            return frame
        if self.library == "polars":
            return self.source.with_columns(list(columns.values()))
        if self.library == "pyarrow":
            arrays, schema = [columns.get(i, column) for i, column in enumerate(self.columns)], self.source.schema
            for place, column in columns.items():
                schema = schema.set(place, schema.field(place).with_type(column.type))
            return self._arrow(arrays, schema=schema)
        changed = {
            self.headers[place]: self.series(column, column.name)
            if nw.dependencies.is_pandas_series(column)
            else column
            for place, column in columns.items()
        }
        return {**self.source, **{h: column[0] if self.is_one_case else column for h, column in changed.items()}}

    def take(self, rows: Host) -> Any:
        """Some rows, as a table of this kind."""
        if self.library in ("pandas", "polars"):
            return self.source.take(rows) if self.library == "pandas" else self.source[rows]
        columns = [c.take(rows) if nw.dependencies.is_pandas_series(c) else spliced(c, [], rows) for c in self.columns]
        if self.library == "pyarrow":
            return self._arrow(columns, schema=self.source.schema)
        return dict(zip(self.headers, columns, strict=True))

    def _arrow(self, columns: list[Any], **layout: Any) -> Any:
        if isinstance(self.source, nw.dependencies.get_pyarrow().RecordBatch):
            columns = [frames.in_one_piece(column) for column in columns]
        return type(self.source).from_arrays(columns, **layout)


def _length(header: object, column: Any) -> int | None:
    """None for a single cell."""
    if isinstance(column, Between | Likelihood | set | frozenset | Mapping) or getattr(column, "ndim", 1) > 1:
        raise EvidenceError(
            f"The column {header!r} must hold one label or number for each row, and is {class_text(column)}. "
            "For other kinds of evidence, use jbn.marginals."
        )
    return None if isinstance(scalar(column), str | bytes) or not hasattr(scalar(column), "__len__") else len(column)


def _arrow_floats(column: Host) -> Any:
    arrow = nw.dependencies.get_pyarrow()
    return arrow.chunked_array([arrow.array(column, from_pandas=True)])
