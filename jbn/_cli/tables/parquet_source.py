"""A Parquet file as a stream of text cells, so that it gives the result of its CSV."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from jbn._cli.tables.input_file import InputFile
from jbn._cli.tables.table_source import Batch, TableSource
from jbn._errors import FormatError

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


class ParquetSource(TableSource):
    """`top` holds only the names of the columns, which `batches` does not yield."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        with self._opened() as table:
            self.top = [["" if _PANDAS_INDEX.fullmatch(name) else name for name in table.schema_arrow.names]]

    def batches(self, size: int, stored: Sequence[int] = ()) -> Iterator[Batch]:
        for batch in self._stored(size):
            texts = [self._texts(name, column) for name, column in zip(self.top[0], batch.columns, strict=True)]
            cells = pa.record_batch(texts, [str(column) for column in range(len(texts))])
            yield Batch(cells, [batch.column(column) for column in stored])

    def place(self, row: int) -> str:
        return f"row {row + 1:,}"

    def count(self, size: int) -> int:
        """Read every page, which verifies it, and return the number of rows."""
        return sum(map(len, self._stored(size)))

    def _stored(self, size: int) -> Iterator[pa.RecordBatch]:
        with self._opened() as table:
            done = 0
            try:
                for batch in table.iter_batches(size, use_threads=False):
                    batch.validate(full=True)
                    yield batch
                    done += len(batch)
                if done != table.metadata.num_rows:
                    raise OSError(f"it should have {table.metadata.num_rows:,} rows")
            except (pa.ArrowException, OSError) as error:
                raise self.file.damaged(error, f"the data from row {done + 1:,} on") from None

    @contextmanager
    def _opened(self) -> Iterator[parquet.ParquetFile]:
        with self.file.open() as stream:
            try:
                table = parquet.ParquetFile(
                    stream, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
                )
            except (pa.ArrowException, OSError, UnicodeError) as error:
                raise self.file.damaged(error, "the Parquet footer at its end") from None
            yield table

    def _texts(self, name: str, column: pa.Array) -> pa.Array:
        try:
            return _as_text(column).fill_null("")
        except pa.ArrowException as error:
            raise FormatError(f"The column {name!r} of {self.file} cannot be read as text: {error}.") from None


def _as_text(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _as_text(column.dictionary).take(column.indices)
    if pa.types.is_boolean(kind):
        return pc.if_else(column, "True", "False")
    if pa.types.is_floating(kind):
        return _float_text(column.cast(pa.float32()) if pa.types.is_float16(kind) else column)
    if pa.types.is_timestamp(kind) and kind.tz:
        return pc.binary_join_element_wise(_as_text(column.cast(pa.timestamp(kind.unit))), "+00", "")
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+$|(\.\d*[1-9])0+$", r"\1")
    if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        return pa.array([None if cell is None else _nested_text(cell) for cell in column.to_pylist()], pa.string())
    return column.cast(pa.string())


def _float_text(column: pa.Array) -> pa.Array:
    """Floats as Python prints them, with null for NaN. Arrow omits `.0`, and switches to exponents at other sizes."""
    texts, size = pc.if_else(pc.is_nan(column), None, column.cast(pa.string())), pc.abs(column)
    whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(size, 1e9))
    texts = pc.if_else(whole, pc.binary_join_element_wise(texts, ".0", ""), texts)
    extreme = pc.and_not(pc.or_(pc.less(size, 1e-4), pc.greater_equal(size, 1e9)), whole).fill_null(False)
    printed = [repr(float(text)) for text in texts.filter(extreme).to_pylist()]
    return pc.replace_with_mask(texts, extreme, pa.array(printed, pa.string()))


def _nested_text(cell: object) -> str:
    if isinstance(cell, list):
        return f"[{', '.join(map(_nested_text, cell))}]"
    if isinstance(cell, dict):
        return "{" + ", ".join(f"{key!r}: {_nested_text(value)}" for key, value in cell.items()) + "}"
    return "NULL" if cell is None else str(cell)
