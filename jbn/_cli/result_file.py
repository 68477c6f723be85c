"""Writing a table of results as a stream."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from jbn._errors import ArgumentError, FormatError
from jbn._io.atomic import replacing

_DELIMITERS = {".csv": ",", ".tsv": "\t", "": ","}


@contextmanager
def result_file(
    path: Path | None, headers: Sequence[str], *, inputs: Sequence[Path]
) -> Iterator[Callable[[Sequence[pa.Array]], None]]:
    """Yield a function that appends rows, given as columns. The file appears whole at the end, or not at all."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix if path else ""
    if suffix not in _DELIMITERS:
        raise FormatError(f"The suffix of {path} names no format that jbn writes tables in. Use .csv or .tsv.")
    protect_inputs(path, inputs)
    if len(set(headers)) < len(headers):
        repeated = next(header for i, header in enumerate(headers) if header in headers[:i])
        raise ArgumentError(f"Two columns of the output would be named {repeated!r}.")
    with replacing(path) if path else nullcontext(sys.stdout.buffer) as stream:

        def append(columns: Sequence[pa.Array]) -> None:
            safe = [_as_text(column) for column in columns]
            options = csv.WriteOptions(include_header=False, delimiter=_DELIMITERS[suffix])
            csv.write_csv(pa.table(safe, names=headers), stream, options)

        append([pa.array([header]) for header in headers])
        yield append
        stream.flush()


def protect_inputs(output: Path | None, inputs: Sequence[Path]) -> None:
    if output and output.exists() and any(output.samefile(source) for source in inputs):
        raise ArgumentError(f"The output {output} is also an input, and would be lost. Choose another name.")


def _as_text(column: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Signed numbers are left alone."""
    if pa.types.is_dictionary(column.type):
        return _as_text(column.dictionary).take(column.indices)
    if not pa.types.is_string(column.type):
        return column
    risky = pc.and_not(
        pc.match_substring_regex(column, r"^(\s*[=+\-@]|[\t\r])"),
        pc.match_substring_regex(column, r"^[+\-](\d+[.,]?\d*|[.,]\d+)([eE][+\-]?\d+)?$"),
    )
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)
