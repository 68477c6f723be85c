"""A delimited or Parquet file as a stream of text cells. DuckDB reads both."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
from pyarrow import parquet

from jbn._cli.options import Dialect
from jbn._errors import ArgumentError, FormatError

_TOP_ROWS = 50
"""How far down the header may be."""

# DuckDB finds the delimiter, unless it is given. Every cell stays text and no row is skipped. An empty cell is '',
# so that a null can only be padding, which shows a row to be short.
_CSV = """getvariable('path'), encoding=getvariable('encoding'), header=false, all_varchar=true,
    null_padding=true, nullstr=getvariable('null'), quote='"', escape='"', comment='', parallel=false,
    hive_partitioning=false"""

# A typed cell becomes the text that pandas would write for it, so both kinds of file give one result.
_AS_TEXT = {
    "boolean": "case {0} when true then 'True' when false then 'False' end",
    # DuckDB would answer isnan() from the file's statistics, which leave NaN out.
    **dict.fromkeys(("float", "double"), "case when {0}::varchar not like '%nan' then {0}::varchar end"),
}
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


class TableSource:
    top: list[list[str]]
    """The rows that may be the header. Of a Parquet file, that is one row of names, which is not among its rows."""

    def __init__(self, path: Path, dialect: Dialect) -> None:
        if path.exists() and not path.is_file():
            raise FormatError(f"{path} is not a regular file. It is read twice, so save the cases to a file first.")
        path.open("rb").close()  # the system's own words for a file that cannot be opened are the clearest
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise FormatError(f"{path} is a workbook. Save the sheet of cases as CSV.")
        self._path, self.is_parquet = path, path.suffix.lower() in (".parquet", ".parq", ".pq")
        self._connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        self._connection.execute("set enable_progress_bar = false")
        with self._reading():
            self._set(path=glob.escape(str(path.resolve())))
            (self._open_parquet if self.is_parquet else self._open_csv)(dialect)
            [(num_rows,)] = self._select("count(*)").fetchall()
        self.num_rows: int = num_rows

    def batches(self, size: int, stored: Sequence[int]) -> Iterator[tuple[pa.RecordBatch, list[pa.Array]]]:
        """Yield rows as text. Of a Parquet file, the columns `stored` also come in their own types."""
        extra = [f"#{column + 1}" for column in stored if self.is_parquet]
        with self._reading():
            for batch in self._select(", ".join([self._texts, *extra])).to_arrow_reader(size):
                width = batch.num_columns - len(extra)
                yield batch.select(range(width)), batch.columns[width:]

    def _open_csv(self, dialect: Dialect) -> None:
        self._set(encoding=dialect.encoding, null="\0", delimiter=dialect.delimiter or "")
        given = ", delim=getvariable('delimiter')" if dialect.delimiter else ""
        self._reader, self._texts = f"read_csv({_CSV}{given})", "*"
        if len(self._select("*").columns) == 1:
            self._set(null="")  # here an empty line is an empty cell, and must not be passed over
        self.top = [[cell or "" for cell in row] for row in self._select("*").limit(_TOP_ROWS).fetchall()]

    def _open_parquet(self, dialect: Dialect) -> None:
        if dialect.delimiter or dialect.decimal or dialect.encoding != "utf-8":
            raise ArgumentError(f"{self._path} is Parquet, and --delimiter, --decimal and --encoding are for text.")
        self._reader = "read_parquet(getvariable('path'), hive_partitioning=false, binary_as_string=true)"
        kinds = self._select("*").types
        texts = (_AS_TEXT.get(kind.id, "{0}::varchar").format(f"#{i}") for i, kind in enumerate(kinds, 1))
        self._texts = ", ".join(f"coalesce({text}, '')" for text in texts)
        # DuckDB would rename a column that differs from another only in case.
        with self._path.open("rb") as stream:
            self.top = [["" if _PANDAS_INDEX.fullmatch(name) else name for name in parquet.read_schema(stream).names]]

    def _set(self, **variables: str) -> None:
        for name, value in variables.items():
            self._connection.execute(f'set variable "{name}" = ?', [value])

    def _select(self, columns: str) -> duckdb.DuckDBPyRelation:
        return self._connection.sql(f"select {columns} from {self._reader}")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            cause = re.split(r"\n\s*(?:\n|Possible|The search space)", str(error).split("Error: ", 1)[-1])[0]
            cause = " ".join(cause.split())[:400]
            if "unicode" in cause:
                cause += " Save it as UTF-8, or pass --encoding."
            elif "sniffing" in cause:
                cause = "It mixes kinds of line ending, has a stray quote, or is not text. Save it again as CSV."
            raise FormatError(f"{self._path} cannot be read as a table. {cause}") from None
