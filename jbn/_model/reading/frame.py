"""A network's CPD as a data frame."""

import math
from collections.abc import Callable
from typing import Any, get_args

import jax
import numpy as np

from jbn._arrays import has_tracers, real_array
from jbn._cpd import Formula, Regressive
from jbn._errors import ArgumentError, IntractableError, listing
from jbn._model.data.frames import Library, label_frame
from jbn._model.node import fresh_name
from jbn._model.parts import NetworkParts, unstacked
from jbn._model.reading.grids import Grid, Labels, function_text, regression_grid, table_grid
from jbn._model.reading.nodes import labels_of

MAX_CELLS = 2**24


def cpd_frame(parts: NetworkParts, variable: str, library: Library, table: Callable[[str], object]) -> Any:
    unstacked(parts.parameters)
    cpd, labels = parts.cpd(variable), labels_of(parts, variable)
    _check_frame(cpd, labels, library)
    has_table = labels.states and not labels.numeric
    return _grid_frame(table_grid(table(variable), labels) if has_table else _numeric_grid(cpd, labels), library)


def _check_frame(cpd: object, labels: Labels, library: object) -> None:
    """Refuse a frame that cannot be made, before a compact CPD is tabulated for it."""
    if library not in get_args(Library):
        raise ArgumentError(f"library must be one of {listing(get_args(Library))}, not {library!r}.")
    if has_tracers(cpd):
        raise ArgumentError("A traced network has no numbers to put in a frame. Call to_frame outside the trace.")
    rows = math.prod(map(len, labels.parent_states)) if labels.states else 0
    if rows * (len(labels.parents) + len(labels.states)) > MAX_CELLS:
        raise IntractableError(
            f"The frame of {labels.name!r} would have 2^{math.log2(rows):.4g} rows, and the limit is {MAX_CELLS:,} "
            f"cells. Its parameters are in net[{labels.name!r}]."
        )


def _numeric_grid(cpd: object, labels: Labels) -> Grid:
    """That of a CPD which has no table."""
    if isinstance(cpd, Formula):
        return Grid([], {"formula": np.array(function_text(cpd, labels), object)})
    if isinstance(cpd, Regressive):
        return regression_grid(cpd, labels)
    values = {
        jax.tree_util.keystr(path).removeprefix(".") + (str(list(index)) if index else ""): value
        for path, leaf in jax.tree.leaves_with_path(cpd)
        if not isinstance(leaf, bool) and (array := real_array(leaf)) is not None
        for index, value in np.ndenumerate(array)
    }
    return Grid([("parameter", [*values])], {"value": np.array([*values.values()])})


def _grid_frame(grid: Grid, library: Library) -> Any:
    """The labels of the rows are the index in pandas, and the first columns in a library that has none."""
    keys, repeats = dict[str, Any](), grid.num_rows
    for name, labels in grid.axes:
        repeats //= max(len(labels), 1)
        column = np.resize(np.repeat(np.array(labels, object), repeats), grid.num_rows)
        keys[fresh_name(name, grid.columns, keys)] = column
    frame = label_frame(keys | {header: column.flatten() for header, column in grid.columns.items()}, library)
    if library != "pandas" or not keys:
        return frame
    return frame.set_index([*keys]).rename_axis([name for name, _ in grid.axes])
