"""Encoded cases: the form of evidence that crosses `jit`."""

import math
import operator
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import jax
import narwhals as nw
import numpy as np

from jbn._arrays import AnyArray, Host, float_dtype, held_constant, is_traced, log_of, namespace
from jbn._errors import ArgumentError, EvidenceError, listing
from jbn._model import frames, resolution, row_index
from jbn._model.arguments import require_mapping
from jbn._model.display import MAX_ROWS, cases_text, is_printable
from jbn._model.domain import Domain
from jbn._model.encoding import Columns, mapping_columns
from jbn._model.labels import MISSING, is_missing
from jbn._model.measurements import first_row
from jbn._model.row_index import FrameKind, library_of, register_cases
from jbn._model.validity import check_codes, check_range, invalid_codes
from jbn._runtime.placement import to_device

Evidence: TypeAlias = Any
"""A mapping from variables to labels, a data frame (pandas, Polars or Arrow), a `Data`, or None."""

_STATIC = {"static": True}


@register_cases
@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """Cases, as positions. Make it with `net.encode(labels)` or `net.from_codes(codes)`.

    `codes` is `int[..., discrete variables]` with -1 for unobserved, and `values` is `float[..., continuous variables]`
    with NaN. The leading axes are batch axes. Set-valued and virtual evidence is carried beside the codes.

    >>> import jbn
    >>> data = jbn.examples.sprinkler().encode({"Rain": [1, None], "Wet": 1})
    >>> data
    Data of shape (2,)
    case  Rain  Wet
    0     1     1
    1           1
    >>> data["Rain"].tolist()
    [1, -1]
    """

    codes: jax.Array
    """`int[..., discrete variables]`: each one's position among its states, or -1 for unobserved."""
    _weights: dict[int, jax.Array]
    _domain: Domain = field(metadata=_STATIC)
    _coded: tuple[int, ...] = field(metadata=_STATIC)
    """The positions of the variables whose codes may be other than -1."""
    _frame_kind: FrameKind = field(default="pandas", metadata=_STATIC)
    _certain: tuple[int, ...] = field(default=(), metadata=_STATIC)
    """The positions of variables that are known to be observed in every case, which a traced plan can exploit."""
    _values: AnyArray = None
    _measured: tuple[int, ...] = field(default=(), metadata=_STATIC)
    """The columns whose values may be other than NaN."""
    _logs: dict[tuple[int, ...], AnyArray] = field(default_factory=dict)
    """Log-likelihoods `[..., entries]` over several discrete variables: what is left of continuous evidence."""
    _logged: tuple[int, ...] = field(default=(), metadata=_STATIC)
    """The positions whose `_weights` are logarithms."""

    @property
    def values(self) -> jax.Array:
        """`float[..., continuous variables]`, which for discrete data has no columns."""
        return to_device(np.zeros((*self.shape, 0), float_dtype()) if self._values is None else self._values)

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axes: `()` for one case."""
        return self.codes.shape[:-1]

    @property
    def variables(self) -> tuple[str, ...]:
        """The names. The discrete ones are the columns of `codes`, in this order, and the others those of `values`."""
        return self._domain.names

    @property
    def observed(self) -> tuple[str, ...]:
        """The variables that may carry evidence of any kind. It is static under `jit`."""
        seen = {self._domain.by_position[v] for v in self._observed}
        return tuple(name for name in self.variables if name in seen)

    def states(self, variable: str) -> tuple[str, ...]:
        """The labels that a variable's codes stand for."""
        return self._domain.states_of(variable)

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentError("This Data is a single case, so it has no length.")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, key: Any) -> Any:
        """Given a name, that variable's codes or values. Given anything else, those cases along the first axis."""
        if isinstance(key, str):
            if (column := self._domain.column(key)) is not None:
                return to_device(namespace(self._values).asarray(self._values)[..., column])
            return to_device(namespace(self.codes).asarray(self.codes)[..., self._domain.position(key)])
        if not self.shape or isinstance(key, tuple) or key is Ellipsis:
            raise ArgumentError("Index Data with a variable's name, or along its first batch axis.")
        if nw.dependencies.is_pandas_series(key) and key.dtype.kind == "b":
            key = row_index.aligned_with_cases(key, self._frame_kind, "the mask", axis=0)
        chosen = jax.tree.map(lambda leaf: to_device(namespace(leaf, key).asarray(leaf)[key]), self)
        return replace(chosen, _frame_kind=row_index.selected(self._frame_kind, self.shape, key))

    def observe(self, evidence: Mapping[str, object]) -> "Data":
        """Return these cases with more evidence, of any kind. A case that contradicts it becomes impossible.

        Two different values of a continuous variable are an error. A pandas series is aligned by its index.
        """
        require_mapping(evidence, "observe", "{variable: evidence}")
        return place(_merge(self, mapping_columns(self._domain, evidence, beside=self._frame_kind)))

    def to_frame(self, *, index: Any = None) -> Any:
        """Return the labels, a row for each case, as the kind of frame that came in (pandas when none did).

        Unobserved cells are null. Set-valued and virtual evidence has no label, and is left out. The frame has the
        pandas index that came in, or `index`, which a result of `jit` needs.
        """
        check_codes(self)
        frame = frames.label_frame({name: self._cells(name) for name in self.variables}, library_of(self._frame_kind))
        return row_index.with_index(frame, self._frame_kind, self.shape, index)

    def _without_index(self) -> "Data":
        """For work that returns no frame, so that nothing which it compiles is marked as having lost an index."""
        library = library_of(self._frame_kind)
        return self if library is self._frame_kind else replace(self, _frame_kind=library)

    @property
    def _observed(self) -> set[int]:
        """The positions of the variables that may carry evidence."""
        return {*self._coded, *self._weights, *(len(self._domain.variables) + column for column in self._measured)}

    @property
    def _is_traced(self) -> bool:
        return is_traced(self.codes, self._values, *self._weights.values(), *self._logs.values())

    def _log_weights(self, position: int) -> AnyArray:
        """The likelihood of a variable as logarithms, however it was given."""
        weights = namespace(self._weights[position]).asarray(self._weights[position])
        return weights if position in self._logged else log_of(weights)

    def _neutral_weight(self, position: int) -> int:
        """What a variable's `_weights` hold for a case that says nothing of it."""
        return 0 if position in self._logged else 1

    def _with_logs(self, positions: Iterable[int]) -> "Data":
        """These cases, with the likelihoods of some more variables held as logarithms."""
        logs = {v: self._log_weights(v) for v in (*self._logged, *positions)}
        return replace(self, _weights=self._weights | logs, _logged=tuple(sorted(logs)))

    def _with_weights_of(self, positions: Container[int]) -> "Data":
        """These cases, without the likelihoods of any other variable."""
        weights = {v: w for v, w in self._weights.items() if v in positions}
        return replace(self, _weights=weights, _logged=tuple(v for v in self._logged if v in positions))

    def _centered(self) -> tuple["Data", AnyArray]:
        """Move each case's largest log-weight of each variable to 0, and return the sum of what was taken out."""
        weights, total = dict(self._weights), 0.0
        for v in self._logged:
            logs = self._log_weights(v)
            peak = held_constant(logs).max(-1)
            peak = namespace(peak).where(peak == -np.inf, 0, peak)
            weights[v], total = logs - peak[..., None], total + peak
        return replace(self, _weights=weights), total

    def _flat(self) -> "Data":
        """These cases along one axis, in NumPy arrays where they are concrete, and with no index."""
        rows = math.prod(self.shape)
        flat: Data = jax.tree.map(lambda x: namespace(x).asarray(x).reshape(rows, x.shape[-1]), self._without_index())
        return flat

    def _rows(self, rows: Any) -> "Data":
        """Index the first axis, leave NumPy arrays as they are, and drop the pandas index."""
        chosen: Data = jax.tree.map(operator.itemgetter(rows), self._without_index())
        return chosen

    def _discrete(self, logs: dict[tuple[int, ...], AnyArray] | None = None) -> "Data":
        """These cases without the continuous variables, and with the log-likelihoods that stand for those."""
        certain = self._domain.split(self._certain)[0]
        return replace(
            self, _domain=self._domain.discrete, _certain=certain, _values=None, _measured=(), _logs=logs or {}
        )

    def _only(self, variables: Container[str]) -> "Data":
        """These cases, without the variables that are not among the given ones."""
        names = [name for name in self.variables if name in variables]
        if len(names) == len(self.variables):
            return self
        if not names:
            raise EvidenceError(f"The data has none of the model's variables. It has {listing(self.variables)}.")
        positions = self._domain.positions(names, continuous=True)
        kept, columns = ({old: new for new, old in enumerate(group)} for group in self._domain.split(positions))
        weights = {kept[v]: w for v, w in self._weights.items() if v in kept}
        codes = namespace(self.codes).asarray(self.codes)[..., np.array([*kept], int)]
        values = namespace(self._values).asarray(self._values)[..., np.array([*columns])] if columns else None
        coded = tuple(kept[v] for v in self._coded if v in kept)
        measured = tuple(columns[v] for v in self._measured if v in columns)
        domain, logged = self._domain.select(positions), tuple(kept[v] for v in self._logged if v in kept)
        return Data(codes, weights, domain, coded, self._frame_kind, (), values, measured, _logged=logged)

    def _without(self, positions: tuple[int, ...]) -> "Data":
        """These cases, with nothing observed about some variables."""
        hidden, count = np.isin(np.arange(len(self.variables)), positions), len(self._domain.variables)
        codes = namespace(self.codes).where(hidden[:count], np.int8(MISSING), self.codes)
        coded, certain = (tuple(v for v in group if not hidden[v]) for group in (self._coded, self._certain))
        rest = self._with_weights_of([v for v in self._weights if not hidden[v]])
        rest = replace(rest, codes=codes, _coded=coded, _certain=certain)
        if not hidden[count:].any():
            return rest
        values = namespace(self._values).where(hidden[count:], np.nan, self._values)
        return replace(rest, _values=values, _measured=tuple(v for v in self._measured if not hidden[count + v]))

    def _cells(self, variable: str, limit: int | None = None) -> Host:
        cells = np.ravel(self[variable])[:limit]
        return np.array([*states, None], object)[cells] if (states := self.states(variable)) else cells

    def __repr__(self) -> str:
        if not is_printable(self.codes) or invalid_codes(self).any():
            return f"Data({self.codes!r}{'' if self._values is None else f', {self._values!r}'})"
        soft = [self._domain.variables[v] for v in self._weights]
        header = [v for v in self.observed if v not in soft or self._domain.position(v) in self._coded]
        columns = [["" if is_missing(x) else x for x in self._cells(v, MAX_ROWS).tolist()] for v in header]
        table = cases_text(header, zip(*columns, strict=True), math.prod(self.shape))
        return f"Data of shape {self.shape}{f', with likelihoods on {listing(soft)}' * bool(soft)}\n{table}"


def place(data: Data) -> Data:
    """Turn the NumPy leaves that `encode` and `from_codes` return into JAX arrays, for handing to a user."""
    check_range(data, float_dtype())
    if isinstance(data._values, np.ndarray):
        resolution.check_columns(data._domain.continuous, data._values, float_dtype())
    placed: Data = jax.tree.map(to_device, data)
    return placed if placed._frame_kind is data._frame_kind else replace(placed, _frame_kind=data._frame_kind)


def _batch_shape(domain: Domain, columns: Columns, base: tuple[int, ...] = ()) -> tuple[int, ...]:
    shapes = {v: codes.shape for v, codes in columns.codes.items() if not isinstance(codes, int)}
    shapes |= {v: weights.shape[:-1] for v, weights in columns.weights.items()}
    shapes |= {len(domain.variables) + column: values.shape for column, values in columns.values.items()}
    for position, shape in shapes.items():
        try:
            base = base if shape == base else np.broadcast_shapes(base, shape)
        except ValueError:
            raise EvidenceError(
                f"The evidence on {domain.by_position[position]!r} has batch shape {shape}, "
                f"which does not fit the {base} of the rest."
            ) from None
    return base


def _spread(weights: Mapping[int, AnyArray], shape: tuple[int, ...]) -> dict[int, AnyArray]:
    """Give every leaf the whole batch shape, so that `vmap` can map over all of them."""
    return {v: namespace(w).broadcast_to(w, (*shape, w.shape[-1])) for v, w in sorted(weights.items())}


def _in_range(data: Data) -> Data:
    """Hold the concrete likelihoods as logarithms, if JAX would turn a weight into zero or infinity.

    It is all of them or none, so that a function of such data compiles at most twice.
    """
    limits = np.finfo(float_dtype())
    linear = {v: np.asarray(w) for v, w in data._weights.items() if v not in data._logged and not is_traced(w)}
    lost = any(((w > limits.max) | ((w > 0) & (w < limits.tiny))).any() for w in linear.values())
    return data._with_logs(linear) if lost else data


def assemble(domain: Domain, columns: Columns) -> Data:
    shape = _batch_shape(domain, columns)
    # Each variable's codes lie together in memory, which is several times faster to fill, and to count.
    codes: AnyArray = np.full((len(domain.variables), *shape), MISSING, domain.code_dtype)
    for position, column in columns.codes.items():
        codes[position] = column
    if shape:
        codes = np.moveaxis(codes, 0, -1)
    kind = "pandas" if columns.index is None else row_index.broadcast(columns.index, columns.index.shape, shape)
    data = Data(codes, _spread(columns.weights, shape), domain, tuple(sorted(columns.codes)), kind)
    if columns.weights:
        data = _in_range(replace(data, _logged=tuple(sorted(columns.logged))))
    if not domain.continuous:
        return data
    return replace(data, _values=stacked(domain, columns.values, shape), _measured=tuple(sorted(columns.values)))


def stacked(domain: Domain, values: Mapping[int, AnyArray], shape: tuple[int, ...]) -> AnyArray:
    xp = namespace(*values.values())
    columns = [xp.broadcast_to(values.get(column, np.nan), shape) for column in range(len(domain.continuous))]
    return xp.moveaxis(xp.stack(columns), 0, -1)


def _merge(data: Data, columns: Columns) -> Data:
    domain, xp = data._domain, namespace(data.codes)
    shape = _batch_shape(domain, columns, data.shape)
    old, new = xp.asarray(data.codes), assemble(domain, Columns(columns.codes)).codes
    factors = [(v, w, v in columns.logged) for v, w in columns.weights.items()]
    for position in set(columns.codes) & set(data._coded):
        before, after = old[..., position], new[..., position]
        agree = (before == MISSING) | (after == MISSING) | (before == after)
        if is_traced(agree) or not agree.all():
            factors.append((position, agree[..., None] * np.ones(domain.sizes[position], float_dtype()), False))
    weights, logged = dict(data._weights), set(data._logged)
    for position, factor, is_log in factors:
        held = weights.get(position, np.ones((), np.float32))
        if is_log or position in logged:
            logs = held if position in logged else log_of(held), factor if is_log else log_of(factor)
            weights[position] = namespace(*logs).add(*logs)
            logged.add(position)
        else:
            weights[position] = namespace(held, factor).multiply(held, factor)
    codes = xp.broadcast_to(xp.where(old == MISSING, new, old), (*shape, len(domain.variables)))
    coded = tuple(sorted({*data._coded, *columns.codes}))
    kind = row_index.broadcast(data._frame_kind, data.shape, shape)
    if columns.index is not None and (kind == "pandas" or not data.shape) and library_of(kind) == "pandas":
        kind = row_index.broadcast(columns.index, columns.index.shape, shape)
    merged = _in_range(Data(codes, _spread(weights, shape), domain, coded, kind, _logged=tuple(sorted(logged))))
    if not domain.continuous:
        return merged
    old, new = data._values, stacked(domain, columns.values, shape)
    xp = namespace(old, new)
    new = xp.asarray(new).astype(old.dtype)
    clash = abs(xp.asarray(old) - new) > 0
    if not is_traced(clash) and clash.any():
        name = domain.continuous[clash.argmax() % clash.shape[-1]]
        raise EvidenceError(f"{name!r} already has another value{first_row(clash.any(-1))}.")
    values = xp.where(clash, np.inf, xp.where(xp.isnan(old), new, old))
    return replace(merged, _values=values, _measured=tuple(sorted({*data._measured, *columns.values})))
