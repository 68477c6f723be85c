"""Writing a table of results as a stream."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from jbn._atomic import replacing
from jbn._cli.model_file import protect_inputs
from jbn._cli.options import Destination
from jbn._cli.tables.formulas import guarded
from jbn._cli.terminal import emit
from jbn._errors import ArgumentError, FormatError

Append: TypeAlias = Callable[[Sequence[pa.Array]], None]
_Write: TypeAlias = Callable[[bytes], object]

_GROUP_BYTES = 2**24
"""Parquet keeps a record of every column of every group of rows, so small pieces are gathered up to this size."""


def table_format(to: Destination) -> str:
    if not to.path:
        return ".json" if to.as_json else ".csv"
    name = to.path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix or ".csv"
    if suffix not in (".csv", ".tsv", ".json") and not name.endswith(".parquet"):
        raise FormatError(
            f"The suffix of {to.path} names no format that jbn writes tables in. Use .csv or .tsv or .json, with or "
            "without .gz, or .parquet."
        )
    return suffix


@contextmanager
def result_file(to: Destination, headers: Sequence[str], *, inputs: Sequence[Path]) -> Iterator[Append]:
    """Yield a function that appends rows, given as columns. A file appears whole at the end, or not at all."""
    suffix = table_format(to)
    protect_inputs(to.path, inputs)
    if repeated := [header for header, count in Counter(headers).items() if count > 1]:
        raise ArgumentError(f"Two columns of the output would be named {repeated[0]!r}.")
    with replacing(to.path) if to.path else nullcontext() as stream:
        write = stream.write if stream else emit
        if suffix == ".parquet":
            yield from _parquet(stream, headers)
        elif suffix == ".json":
            yield from _json(write, headers)
        else:
            yield from _delimited(write, headers, "\t" if suffix == ".tsv" else ",")


def _delimited(write: _Write, headers: Sequence[str], delimiter: str) -> Iterator[Append]:
    def lines(columns: Sequence[pa.Array]) -> bytes:
        sink, options = pa.BufferOutputStream(), csv.WriteOptions(include_header=False, delimiter=delimiter)
        csv.write_csv(pa.table(list(map(guarded, columns)), names=headers), sink, options)
        return bytes(sink.getvalue())

    # The header waits for the first rows, so that an early fault leaves nothing on standard output.
    opening = lines([pa.array([header]) for header in headers])

    def append(columns: Sequence[pa.Array]) -> None:
        nonlocal opening
        write(opening + lines(columns))
        opening = b""

    yield append
    write(opening)


def _json(write: _Write, headers: Sequence[str]) -> Iterator[Append]:
    opening = f'{{"columns": {json.dumps(headers)}, "rows": ['

    def append(columns: Sequence[pa.Array]) -> None:
        nonlocal opening
        if rows := pc.binary_join_element_wise(*map(_json_cells, columns), ", ").to_pylist():
            write(((opening or ",") + ",".join(f"\n[{row}]" for row in rows)).encode())
            opening = ""

    yield append
    write(f"{opening}\n]}}\n".encode())


def _json_cells(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_finite(column), column.cast(pa.string()), "null")
    labels = column.dictionary_encode()
    return pa.array(map(json.dumps, labels.dictionary.to_pylist()), pa.string()).take(labels.indices).fill_null("null")


def _parquet(stream: object, headers: Sequence[str]) -> Iterator[Append]:
    waiting: list[pa.Table] = []
    writer: parquet.ParquetWriter | None = None

    def flush() -> None:
        nonlocal writer
        table = pa.concat_tables(waiting)
        writer = writer or stack.enter_context(parquet.ParquetWriter(stream, table.schema))
        writer.write_table(table)
        waiting.clear()

    def append(columns: Sequence[pa.Array]) -> None:
        waiting.append(pa.table(list(columns), names=headers))
        if sum(table.nbytes for table in waiting) >= _GROUP_BYTES:
            flush()

    with ExitStack() as stack:
        yield append
        if not writer and not waiting:
            append([pa.nulls(0)] * len(headers))
        if waiting:
            flush()
