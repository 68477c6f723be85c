"""Data to learn from: one table or a stream of them, with a weight for each row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np

from jbn._arrays import AnyArray, as_array, filled, is_traced, namespace, real_array, widened
from jbn._errors import ArgumentError, Error, EvidenceError, listing
from jbn._model.data import (
    Cases,
    Encoded,
    Evidence,
    FrameKind,
    RowIndex,
    aligned_columns,
    aligned_with_cases,
    cases_of,
    encode,
    frames,
    index_of,
    match_columns,
)
from jbn._model.variables import Domain, Matcher, spellings
from jbn._progress import progress_bar
from jbn._runtime import bucket, eager_jit, follows_device, is_on_accelerator, reshaped

Observations: TypeAlias = Any
"""A mapping, a data frame or a `Data`; or an iterable of those; or a function that returns such an iterable."""

Weights: TypeAlias = Any
"""A number for each row, or the name of the column that holds them, or None."""

Rows = TypeVar("Rows")

_LARGE = 2**12
"""From this size up, `bucket` adds at most a sixteenth, and not a quarter."""


class Batch(NamedTuple):
    data: Cases
    """Its codes are `[rows, variables]`."""
    weights: AnyArray | None
    """Concrete ones are float64, and are on an accelerator if the cases are."""
    first_row: int

    def weights_or_ones(self) -> AnyArray:
        if self.weights is not None:
            return self.weights
        return _ones(self.data.codes) if self.data.is_on_accelerator else filled((self.data.size,), 1, float)

    def on_host(self) -> "Batch":
        if not self.data.is_on_accelerator:
            return self
        return Batch(self.data.on_host(), None if self.weights is None else np.asarray(self.weights), self.first_row)


@eager_jit
def _ones(rows: jax.Array) -> jax.Array:
    return jnp.ones(len(rows), np.float64)


def weight_totals(weights: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The sum of the weights and the number that are not zero, on the host unless they are traced."""
    total, count = _weight_totals(weights)
    return as_array(total)[()], as_array(count)[()]


@follows_device
def _weight_totals(weights: AnyArray) -> tuple[AnyArray, AnyArray]:
    return weights.sum(), (weights != 0).sum()


def fit_bucket(size: int, rows: object) -> int:
    """The size to compile a fit for, along one axis of a pytree of arrays.

    A fit pays for its padding in every step. So unless the arrays are small, the size is rounded up by at most 6%.
    """
    scale = _LARGE if sum(x.size for x in jax.tree.leaves(rows)) >= _LARGE else 1
    return bucket(size * scale) // scale


def with_copies(rows: Rows, size: int) -> Rows:
    """A pytree of concrete arrays, with its last row repeated until it has `size` rows."""
    if size == len(jax.tree.leaves(rows)[0]):
        return rows
    padded: Rows = jax.tree.map(lambda x: np.asarray(x).take(np.arange(size), 0, mode="clip"), rows)
    return padded


def is_stream(data: Observations) -> bool:
    if isinstance(data, Encoded | Mapping) or frames.frame_kind(data):
        return False
    if isinstance(data, str | bytes | np.ndarray | jax.Array) or frames.is_series(data):
        as_columns = "Name the columns in a mapping {variable: column}. For a network's positions, use net.from_codes."
        advice = "Read a file into a frame first." if isinstance(data, str) else as_columns
    elif isinstance(data, Iterable) or callable(data):
        return True
    else:
        advice = ""
    raise ArgumentError(
        f"The data must be a mapping, a data frame, a Data, or a stream of those, not a {type(data).__name__}. "
        f"{advice}".strip()
    )


def require_repeatable(data: Observations, function: str) -> None:
    if is_stream(data) and isinstance(data, Iterator):
        raise ArgumentError(
            f"{function} reads the data more than once, and a {type(data).__name__} can be read only once. "
            "Pass a function that starts the stream anew, such as lambda: pandas.read_csv(path, chunksize=100_000)."
        )


def named_columns(table: Evidence) -> list[tuple[Any, Any]]:
    if isinstance(table, Mapping):
        return list(table.items())
    if not frames.frame_kind(table):
        raise ArgumentError(f"A batch must be a mapping, a data frame or a Data, not a {type(table).__name__}.")
    return list(frames.columns(table))


def aligned_table(table: Evidence) -> tuple[Evidence, FrameKind]:
    """The table, with the series of a mapping in one order of rows, and the index of those rows."""
    if isinstance(table, Encoded):
        return table, cases_of(table).frame_kind
    table, index = aligned_columns(table) if isinstance(table, Mapping) else (table, index_of(table))
    return table, index or "pandas"


def select(table: Evidence, variables: Iterable[str], weights: Weights) -> Evidence:
    """A frame may have columns to spare, but in a mapping they would be errors."""
    if not isinstance(table, Mapping):
        return table
    wanted = Matcher((*variables, weights) if isinstance(weights, str) else tuple(variables))
    return {header: column for header, column in table.items() if wanted.matches(header)}


def find_header(headers: Sequence[object], name: object, role: str) -> int:
    """The place of the one header that `name` stands for."""
    names = tuple(spellings(header)[0] for header in headers)
    places = Matcher(names).matches(name)
    if len(places) != 1 or names.count(names[places[0]]) > 1:
        problem = "more than one column" if places else "no column"
        raise EvidenceError(f"The data has {problem} {name!r} for {role}. Its columns are {listing(headers)}.")
    return places[0]


class Reading:
    """One pass over data. Iterating gives each table without its weights, and `batch` then encodes it.

    Concrete batches are in NumPy, except that with `may_stay` those on an accelerator are left there.
    """

    def __init__(self, data: Observations, weights: Weights, progress: bool = False, *, may_stay: bool = False) -> None:
        self._data, self._stream, self._progress = data, is_stream(data), progress
        self._column = weights if isinstance(weights, str) else None
        self._may_stay, self._weights = may_stay, None if self._column is not None else weights
        are_ready = is_on_accelerator(weights) and weights.ndim > 0 and weights.dtype.kind in "fiub"
        if self._weights is not None and (self._stream or not (may_stay and are_ready)):
            self._weights = _numbers(weights, "The weights")
        self._series = weights if nw.dependencies.is_pandas_series(weights) else None
        self._header: object = None
        self._index: FrameKind = "pandas"
        self._number = self._rows = 0

    def __iter__(self) -> Iterator[Evidence]:
        if not self._stream:
            yield self._without_weights(self._data)
            return
        tables = self._data if isinstance(self._data, Iterable) else self._data()
        with progress_bar(self._progress, transient=True) as bar:
            task = bar.add_task("Rows", total=None)
            for table in tables if is_stream(tables) else [tables]:
                with self.locating():
                    bare = self._without_weights(table)
                yield bare
                self._number += 1
                bar.update(task, completed=self._rows)
        if self._column is None and self._weights is not None and len(self._weights) != self._rows:
            raise self._mismatch(f"{self._rows:,}")

    def batch(self, domain: Domain, table: Evidence) -> Batch:
        with self.locating():
            data = encode(domain, self.without_namesake(domain, table))
        first, rows, weights = self._rows, data.size, self._weights
        self._rows += rows
        if weights is not None:
            if self._stream and self._column is None:
                if len(weights) < self._rows:
                    raise self._mismatch(f"at least {self._rows:,}")
                weights = weights[first : self._rows]
            elif weights.shape not in ((rows,), data.shape or (1,)):
                raise self._mismatch(f"{rows:,}")
            if self._series is not None:
                with self.locating():
                    weights = self._aligned_weights(self._series.iloc[first : self._rows])
        if self._may_stay and data.is_on_accelerator and not is_traced(weights):
            return _batch_on_accelerator(data, weights, first)
        if weights is not None:
            weights = widened(weights).ravel()
            _check_weights(weights, first)
        return Batch(data.flat(), weights, first)

    def without_namesake(self, domain: Domain, table: Evidence) -> Evidence:
        """Keep a column of weights such as "w" apart from a variable "W", which its header would also match."""
        if self._column is None or not domain.headers.matches(self._header):
            return table
        if self._header not in domain:
            if isinstance(table, Mapping):
                return table
            return {domain.by_position[v]: x for v, x in match_columns(domain, table, [self._header]).items()}
        if self._header != self._column:
            raise EvidenceError(
                f"The data has no column {self._column!r} for the weights, and {self._header!r} is a variable."
            )
        return table

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Say which batch of a stream an error is about, since its row numbers start anew."""
        try:
            yield
        except Error as error:
            if self._stream:
                error.add_note(f"This is in batch {self._number} of the stream, which starts at row {self._rows:,}.")
            raise

    def _aligned_weights(self, series: Any) -> AnyArray:
        # The tables of a stream may each number their rows anew, and those numbers say nothing about the weights.
        restarts = self._stream and isinstance(self._index, RowIndex) and self._index.is_default
        if not (restarts and self._number):
            series = aligned_with_cases(series, self._index, "the weights")
        return _numbers(series, "The weights")

    def _without_weights(self, table: Evidence) -> Evidence:
        table, self._index = aligned_table(table)
        if self._column is None and (isinstance(table, Encoded | Mapping) or frames.frame_kind(table)):
            return table
        if isinstance(table, Encoded):
            raise ArgumentError(f"A Data has no column {self._column!r} of weights. Pass the weights as an array.")
        headers, columns = map(list, zip(*named_columns(table) or [(None, None)], strict=True))
        place = find_header(headers, self._column, "the weights")
        self._header = headers[place]
        self._weights = _numbers(columns[place], f"The weights in the column {self._column!r}")
        return {h: c for h, c in table.items() if h != headers[place]} if isinstance(table, Mapping) else table

    def _mismatch(self, rows: str) -> ArgumentError:
        return ArgumentError(
            f"The weights have shape {getattr(self._weights, 'shape', ())}, but the data has {rows} rows."
        )


def _batch_on_accelerator(data: Cases, weights: AnyArray | None, first_row: int) -> Batch:
    flat = jax.tree.map(lambda x: reshaped(x, (data.size, x.shape[-1])), data.without_index())
    if weights is not None:
        with jax.core.eval_context(), jax.enable_x64(True):
            weights, are_valid = _checked_weights(jax.device_put(weights, data.codes.sharding))
        if not are_valid:
            _check_weights(np.asarray(weights), first_row)
    return Batch(flat, weights, first_row)


@eager_jit
def _checked_weights(weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    return weights.astype(np.float64).ravel(), (jnp.isfinite(weights) & (weights >= 0)).all()


def batches(domain: Domain, data: Observations, weights: Weights, *, may_stay: bool = False) -> Iterator[Batch]:
    reading = Reading(data, weights, may_stay=may_stay)
    return (reading.batch(domain, table) for table in reading)


def _numbers(weights: object, what: str) -> AnyArray:
    if (array := real_array(weights)) is None:
        raise ArgumentError(f"{what} must be numbers, one for each row.")
    return namespace(array).atleast_1d(array if is_traced(array) else array.astype(np.float64))


def _check_weights(weights: AnyArray, first_row: int) -> None:
    if not is_traced(weights) and (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        row = int(bad.argmax())
        raise ArgumentError(
            f"The weight of row {first_row + row} is {weights[row]:g}. Weights must be finite and not negative."
        )


def empty_data(rows: int) -> EvidenceError:
    problem = "Every row has weight zero" if rows else "The data is empty: it has no rows"
    return EvidenceError(f"{problem}, so there is nothing to learn from.")
