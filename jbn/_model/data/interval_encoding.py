"""Encoding evidence that may hold `Between`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, namespace, real_array
from jbn._errors import EvidenceError, listing
from jbn._model.data import frames
from jbn._model.data.cases import Cases
from jbn._model.data.data import Encoded, Evidence
from jbn._model.data.encoding import encode
from jbn._model.data.intervals import Between
from jbn._model.data.mappings import match_columns, match_headers
from jbn._model.data.numeric_cells import first_row
from jbn._model.data.row_index import index_of, is_pandas
from jbn._model.variables.domain import Domain, mixed_domain
from jbn._model.variables.labels import as_number

Intervals: TypeAlias = dict[int, tuple[AnyArray, AnyArray]]
"""By position, the two ends in each case. They are infinite in a case that has no interval."""
_LARGEST = float(np.finfo(np.float32).max)


def encode_with_intervals(domain: Domain, evidence: Evidence) -> tuple[Cases, Intervals]:
    """Like `encode`. The intervals of numeric variables are returned, and those of discrete ones become likelihoods.

    Each end is encoded as a variable of its own, so that it is broadcast and aligned like any other column.
    """
    library = None if evidence is None or isinstance(evidence, Mapping | Encoded) else frames.frame_kind(evidence)
    given: Any = dict(frames.columns(evidence)) if library else evidence
    if not isinstance(given, Mapping) or not any(map(_has_intervals, given.values())):
        return encode(domain, evidence), {}
    columns = match_columns(domain, evidence) if library else match_headers(domain, given.items(), strict=True)
    plain, ends = {}, {}
    for v, column in columns.items():
        name = domain.by_position[v]
        if not _has_intervals(column):
            plain[name] = column
            continue
        ends[v] = f"{name} (low)\0", f"{name} (high)\0"
        if not isinstance(column, Between):
            plain[name], column = _separated(name, column)
        plain |= {end: _finite(name, x) for end, x in zip(ends[v], (column.low, column.high), strict=True)}
    states = {name: domain.states_of(name) or None for name in domain.names}
    wider = encode(mixed_domain(states | {end: None for pair in ends.values() for end in pair}), plain)
    data = wider.only(domain.names)
    data = replace(data, frame_kind=index_of(evidence) or library) if library else data
    intervals = {v: _checked(domain.by_position[v], *map(wider.column, pair)) for v, pair in ends.items()}
    weights = {v: _states_within(domain, v, *intervals.pop(v)) for v in ends if v < len(domain.variables)}
    return replace(data, likelihoods=dict(sorted((data.likelihoods | weights).items()))), intervals


def _has_intervals(column: object) -> bool:
    if isinstance(column, list | tuple):
        return any(map(_has_intervals, column))
    if str(getattr(column, "dtype", "")).lower() == "object":
        return any(isinstance(cell, Between) for cell in np.asarray(column, object).flat)
    return isinstance(column, Between)


def _separated(name: str, column: Any) -> tuple[Any, Between]:
    """A column of cells without its intervals, and those as one `Between`."""
    cells = np.array(column, object)
    low, high = np.full(cells.shape, -np.inf), np.full(cells.shape, np.inf)
    for place, cell in np.ndenumerate(cells):
        if isinstance(cell, Between):
            if any(getattr(real_array(end), "shape", None) != () for end in (cell.low, cell.high)):
                raise EvidenceError(f"A Between in a cell of {name!r} needs one number for each end, and is {cell}.")
            low[place], high[place], cells[place] = cell.low, cell.high, None
    if is_pandas(column):
        cells, low, high = (type(column)(x, index=column.index) for x in (cells, low, high))
    return cells, Between(low, high)


def _finite(name: str, end: Any) -> Any:
    """An end, with a huge number in place of infinity, which the encoder refuses."""
    if (array := real_array(end)) is None or not (is_traced(array) or not np.isnan(array).any()):
        shown = repr(end) if array is None else f"NaN{first_row(np.isnan(array))}"
        raise EvidenceError(
            f"The ends of the Between on {name!r} must be numbers, and one is {shown}. For no limit, use math.inf."
        )
    xp = namespace(array)
    array = array.astype(np.float64) if xp is np else array * 1.0
    array = xp.clip(array, -_LARGEST, _LARGEST)
    return type(end)(array, index=end.index) if is_pandas(end) and end.ndim == 1 else array


def _checked(name: str, low: AnyArray, high: AnyArray) -> tuple[AnyArray, AnyArray]:
    xp = namespace(low, high)
    low, high = (xp.where(abs(x) >= _LARGEST, xp.copysign(np.inf, x), x) for x in (low, high))
    if xp is np and (wrong := (low > high) | (low == np.inf) | (high == -np.inf)).any():
        raise EvidenceError(
            f"The Between on {name!r} runs from {low.flat[wrong.argmax()]:g} to {high.flat[wrong.argmax()]:g}"
            f"{first_row(wrong)}, so it holds no number. Give the lower end first."
        )
    return low, high


def _states_within(domain: Domain, v: int, low: AnyArray, high: AnyArray) -> AnyArray:
    """The likelihood that an interval stands for."""
    name, states, xp = domain.variables[v], domain.states[v], namespace(low, high)
    is_invalid = xp.isnan(low) | xp.isnan(high)
    if bins := domain.matcher(v).bins:
        edges = np.array(bins.edges)
        for end in (low, high):
            is_inside = (end > edges[0]) & (end < edges[-1]) & ~_is_close(end[..., None], edges).any(-1)
            if xp is np and is_inside.any():
                raise EvidenceError(
                    f"The Between on {name!r} ends at {end.flat[is_inside.argmax()]:g}{first_row(is_inside)}, inside "
                    f"one of its bins. Each end must be an edge of {listing(states)}."
                )
            is_invalid = is_invalid | is_inside
        starts, stops = edges[:-1], edges[1:]
    elif None in (numbers := [*map(as_number, states)]):
        raise EvidenceError(
            f"A Between needs numbers or bins, and the states of {name!r} are {listing(states)}. Give a set of them."
        )
    else:
        starts = stops = np.array(numbers)
    low, high = low[..., None], high[..., None]
    is_within = ((low <= starts) | _is_close(low, starts)) & ((stops <= high) | _is_close(high, stops))
    return xp.where(is_invalid[..., None], np.nan, is_within)


def _is_close(end: AnyArray, numbers: Host) -> AnyArray:
    """Whether an end is one of the numbers, perhaps as float32 holds it."""
    with np.errstate(over="ignore"):
        return (end == numbers) | (end == numbers.astype(np.float32))
