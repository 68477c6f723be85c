"""Bringing the pandas series of a mapping into one order of rows."""

from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from functools import singledispatch
from typing import Any

import narwhals as nw

from jbn._model.data.row_index import FrameKind, RowIndex, aligned, aligned_with_cases, is_pandas


def aligned_columns(
    mapping: Mapping[Any, Any], beside: FrameKind = "pandas"
) -> tuple[Mapping[Any, Any], RowIndex | None]:
    """Align every series with the index of `beside`, or else with that of the first series, and return that index.

    Lists and arrays stay as they are, so they follow that index by position.
    """
    first: list[tuple[str, Any]] = []

    def align(header: object, rows: Any) -> Any:
        what = f"the evidence on {header!r}"
        if first:
            return aligned(rows, first[0][1], what, first[0][0])
        given, rows = rows, aligned_with_cases(rows, beside, what)
        first.append((what if rows is given else "the data", rows.index))
        return rows

    columns = dict(mapping)
    for header, value in mapping.items():
        if is_pandas(value):
            columns[header] = align(header, value)
        elif is_dataclass(value) and not isinstance(value, type):
            # A frame in a `Likelihood` has a row for each case, whereas a series there runs over the states.
            tables = {name: x for name, given in vars(value).items() if (x := as_frame(given)) is not None}
            if tables:
                columns[header] = replace(value, **{name: align(header, x) for name, x in tables.items()})
    return columns, RowIndex.of(first[0][1]) if first else None


@singledispatch
def as_frame(weights: object) -> Any:
    """The weights of a `Likelihood` as a pandas frame, or None if they have no index. `Factor` registers its own."""
    return weights if nw.dependencies.is_pandas_dataframe(weights) else None
