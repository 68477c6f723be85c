"""Encoded evidence, as the rest of jbn works with it."""

import math
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import (
    AnyArray,
    Host,
    as_array,
    broadcast_to,
    float_dtype,
    is_symbolic,
    is_traced,
    log_of,
    namespace,
    stop_gradients,
)
from jbn._errors import ArgumentError, EvidenceError, listing
from jbn._model.data import row_index
from jbn._model.data.index_marks import library_of, register_cases
from jbn._model.data.mappings import Columns
from jbn._model.data.numeric_cells import first_row
from jbn._model.data.row_index import FrameKind
from jbn._model.variables.domain import Domain
from jbn._model.variables.labels import MISSING
from jbn._runtime import follows_device, is_on_accelerator, to_device

_STATIC = {"static": True}


@register_cases
@dataclass(frozen=True, eq=False)
class Cases:
    """Encoded evidence: the working form of `Data`. Concrete arrays may be NumPy's. Leading axes are batch axes."""

    codes: AnyArray
    """`int[..., discrete variables]`: each one's position among its states, or -1 for unobserved."""
    likelihoods: dict[int, AnyArray]
    """`[..., states]`, for each variable with set-valued or virtual evidence."""
    domain: Domain = field(metadata=_STATIC)
    maybe_observed: tuple[int, ...] = field(metadata=_STATIC)
    """The positions of the variables whose codes may be other than -1."""
    frame_kind: FrameKind = field(default="pandas", metadata=_STATIC)
    always_observed: tuple[int, ...] = field(default=(), metadata=_STATIC)
    """The positions of variables that are known to be observed in every case, which a traced plan can exploit."""
    values: AnyArray = None
    """`float[..., continuous variables]`, with NaN for unobserved. None if there is no such variable."""
    maybe_measured: tuple[int, ...] = field(default=(), metadata=_STATIC)
    """The columns whose values may be other than NaN."""
    log_potentials: dict[tuple[int, ...], AnyArray] = field(default_factory=dict)
    """Log-likelihoods `[..., entries]` over several discrete variables: the density of the continuous evidence."""
    in_log_space: tuple[int, ...] = field(default=(), metadata=_STATIC)
    """The positions whose `likelihoods` are logarithms."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axes: `()` for one case."""
        shape: tuple[int, ...] = self.codes.shape[:-1]
        return shape

    @property
    def variables(self) -> tuple[str, ...]:
        """The names. The discrete ones are the columns of `codes`, in this order, and the others those of `values`."""
        return self.domain.names

    @property
    def observed(self) -> tuple[str, ...]:
        """The names of the variables that may carry evidence of any kind."""
        seen = {self.domain.by_position[v] for v in self.with_evidence}
        return tuple(name for name in self.variables if name in seen)

    def states(self, variable: str) -> tuple[str, ...]:
        return self.domain.states_of(variable)

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentError("This Data is a single case, so it has no length.")
        return self.shape[0]

    @property
    def size(self) -> int:
        """The number of cases. Under `jax.export` it may be symbolic, which `len` cannot be."""
        return math.prod(self.codes.shape[:-1])

    def __bool__(self) -> bool:
        return True

    def column(self, variable: str) -> AnyArray:
        """A variable's codes or values."""
        if (column := self.domain.column(variable)) is not None:
            return as_array(self.values)[..., column]
        return _columns(self.codes if self.shape else as_array(self.codes), self.domain.position(variable))

    def labels(self, variable: str, limit: int | None = None) -> Host:
        """A variable's labels or values in the first cases, along one axis. An unobserved label is None."""
        cells = np.ravel(self.column(variable))[:limit]
        return np.array([*states, None], object)[cells] if (states := self.states(variable)) else cells

    def without_index(self) -> "Cases":
        """These cases with no pandas index. Work that returns no frame uses it, to cause no warning of a lost one."""
        library = library_of(self.frame_kind)
        return self if library is self.frame_kind else replace(self, frame_kind=library)

    @property
    def with_evidence(self) -> set[int]:
        """The positions of the variables that may carry evidence."""
        return {
            *self.maybe_observed,
            *self.likelihoods,
            *(len(self.domain.variables) + column for column in self.maybe_measured),
        }

    @property
    def is_traced(self) -> bool:
        return is_traced(self.codes, self.values, *self.likelihoods.values(), *self.log_potentials.values())

    @property
    def is_on_accelerator(self) -> bool:
        """Whether these are several concrete cases of discrete variables, on an accelerator."""
        if not is_on_accelerator(self.codes):
            return False
        return self.size > 1 and self.values is None and not (self.log_potentials or self.is_traced)

    def on_host(self) -> "Cases":
        """These cases, in NumPy arrays if they were on an accelerator."""
        if not self.is_on_accelerator:
            return self
        likelihoods = {v: np.asarray(weights) for v, weights in self.likelihoods.items()}
        return replace(self, codes=np.asarray(self.codes), likelihoods=likelihoods)

    def log_likelihood(self, position: int) -> AnyArray:
        """The likelihood of a variable as logarithms, however it was given."""
        weights = as_array(self.likelihoods[position])
        return weights if position in self.in_log_space else log_of(weights)

    def neutral_likelihood(self, position: int) -> int:
        """The weight that stands for no evidence in a variable's likelihood: 1, or 0 in log space."""
        return 0 if position in self.in_log_space else 1

    def with_log_space(self, positions: Iterable[int]) -> "Cases":
        """These cases, with the likelihoods of some more variables held as logarithms."""
        logs = {v: self.log_likelihood(v) for v in (*self.in_log_space, *positions)}
        return replace(self, likelihoods=self.likelihoods | logs, in_log_space=tuple(sorted(logs)))

    def with_likelihoods_of(self, positions: Container[int]) -> "Cases":
        """These cases, without the likelihoods of any other variable."""
        weights = {v: w for v, w in self.likelihoods.items() if v in positions}
        return replace(self, likelihoods=weights, in_log_space=tuple(v for v in self.in_log_space if v in positions))

    def centered(self) -> tuple["Cases", AnyArray]:
        """Subtract each log-likelihood's maximum over the states. Also return the sum of the maxima, `[...]`."""
        weights, total = dict(self.likelihoods), 0.0
        for v in self.in_log_space:
            logs = self.log_likelihood(v)
            peak = stop_gradients(logs).max(-1)
            peak = namespace(peak).where(peak == -np.inf, 0, peak)
            weights[v], total = logs - peak[..., None], total + peak
        return replace(self, likelihoods=weights), total

    def flat(self) -> "Cases":
        """These cases along one axis, in NumPy arrays where they are concrete, and with no index."""
        rows = self.size
        flat: Cases = jax.tree.map(lambda x: as_array(x).reshape(rows, x.shape[-1]), self.without_index())
        return flat

    def rows(self, rows: Any) -> "Cases":
        """Index the first axis, and drop the pandas index. NumPy arrays stay NumPy's, and JAX arrays JAX's."""

        def chosen_rows(leaf: AnyArray) -> AnyArray:
            return to_device(namespace(leaf, rows).asarray(leaf)[rows]) if isinstance(leaf, jax.Array) else leaf[rows]

        chosen: Cases = jax.tree.map(chosen_rows, self.without_index())
        return chosen

    def discrete(self, logs: dict[tuple[int, ...], AnyArray] | None = None) -> "Cases":
        """These cases without the continuous variables, and with the log-likelihoods that stand for those."""
        observed, domain = self.domain.split(self.always_observed)[0], self.domain.discrete
        return replace(
            self, domain=domain, always_observed=observed, values=None, maybe_measured=(), log_potentials=logs or {}
        )

    def only(self, variables: Container[str]) -> "Cases":
        """These cases, without the variables that are not among the given ones."""
        names = [name for name in self.variables if name in variables]
        if len(names) == len(self.variables):
            return self
        if not names:
            raise EvidenceError(f"The data has none of the model's variables. It has {listing(self.variables)}.")
        positions = self.domain.positions(names, continuous=True)
        kept, columns = ({old: new for new, old in enumerate(group)} for group in self.domain.split(positions))
        return Cases(
            codes=_columns(self.codes, np.array([*kept], int)),
            likelihoods={kept[v]: weights for v, weights in self.likelihoods.items() if v in kept},
            domain=self.domain.select(positions),
            maybe_observed=tuple(kept[v] for v in self.maybe_observed if v in kept),
            frame_kind=self.frame_kind,
            values=as_array(self.values)[..., np.array([*columns])] if columns else None,
            maybe_measured=tuple(columns[v] for v in self.maybe_measured if v in columns),
            in_log_space=tuple(kept[v] for v in self.in_log_space if v in kept),
        )

    def without(self, positions: tuple[int, ...]) -> "Cases":
        """These cases, with nothing observed about some variables."""
        hidden, count = np.isin(np.arange(len(self.variables)), positions), len(self.domain.variables)
        rest = replace(
            self.with_likelihoods_of([v for v in self.likelihoods if not hidden[v]]),
            codes=namespace(self.codes).where(hidden[:count], np.int8(MISSING), self.codes),
            maybe_observed=tuple(v for v in self.maybe_observed if not hidden[v]),
            always_observed=tuple(v for v in self.always_observed if not hidden[v]),
        )
        if not hidden[count:].any():
            return rest
        measured = tuple(column for column in self.maybe_measured if not hidden[count + column])
        values = namespace(self.values).where(hidden[count:], np.nan, self.values)
        return replace(rest, values=values, maybe_measured=measured)


@follows_device
def _columns(codes: AnyArray, positions: AnyArray) -> AnyArray:
    return as_array(codes)[..., positions]


def _batch_shape(domain: Domain, columns: Columns, base: tuple[int, ...] = ()) -> tuple[int, ...]:
    shapes = {v: codes.shape for v, codes in columns.codes.items() if not isinstance(codes, int)}
    if not (shapes or columns.weights or columns.values):
        return base
    shapes |= {v: weights.shape[:-1] for v, weights in columns.weights.items()}
    shapes |= {len(domain.variables) + column: values.shape for column, values in columns.values.items()}
    for position, shape in shapes.items():
        try:
            base = base if shape == base else jnp.broadcast_shapes(base, shape)
        except ValueError:
            raise EvidenceError(
                f"The evidence on {domain.by_position[position]!r} has batch shape {shape}, "
                f"which does not fit the {base} of the rest."
            ) from None
    return base


def _spread(weights: Mapping[int, AnyArray], shape: tuple[int, ...]) -> dict[int, AnyArray]:
    """Give every leaf the whole batch shape, so that `vmap` can map over all of them."""
    return {v: broadcast_to(w, (*shape, w.shape[-1])) for v, w in sorted(weights.items())}


def _in_range(data: Cases) -> Cases:
    """Hold the concrete likelihoods as logarithms, if JAX would turn a weight into zero or infinity.

    It is all of them or none, so that a function of such data compiles at most twice.
    """
    limits = np.finfo(float_dtype())
    linear = {v: np.asarray(w) for v, w in data.likelihoods.items() if v not in data.in_log_space and not is_traced(w)}
    lost = any(((w > limits.max) | ((w > 0) & (w < limits.tiny))).any() for w in linear.values())
    return data.with_log_space(linear) if lost else data


def assemble(domain: Domain, columns: Columns) -> Cases:
    """Broadcast each variable's evidence to one batch shape, and stack it."""
    shape = _batch_shape(domain, columns)
    # Each variable's codes lie together in memory, which is several times faster to fill, and to count.
    known = () if shape and is_symbolic(*shape) else shape
    codes: AnyArray = np.empty((len(domain.variables), *known), domain.code_dtype)
    codes.fill(MISSING)
    for position, column in columns.codes.items():
        codes[position] = column
    if shape:
        codes = np.moveaxis(codes, 0, -1) if known else broadcast_to(codes, (*shape, len(codes)))
    kind = "pandas" if columns.index is None else row_index.broadcast(columns.index, columns.index.shape, shape)
    data = Cases(codes, _spread(columns.weights, shape), domain, tuple(sorted(columns.codes)), kind)
    if columns.weights:
        data = _in_range(replace(data, in_log_space=tuple(sorted(columns.logged))))
    return with_values(data, columns.values)


def with_values(data: Cases, values: Mapping[int, AnyArray]) -> Cases:
    """Cases that have only their discrete evidence so far, with the values of some continuous variables, by column."""
    if not data.domain.continuous:
        return data
    xp = jnp if is_symbolic(*data.shape) else namespace(*values.values())
    columns = [xp.broadcast_to(values.get(column, np.nan), data.shape) for column in range(len(data.domain.continuous))]
    return replace(data, values=xp.moveaxis(xp.stack(columns), 0, -1), maybe_measured=tuple(sorted(values)))


def merged(data: Cases, columns: Columns) -> Cases:
    """Cases with more evidence. Likelihoods multiply, and two codes that differ become a likelihood of zeros."""
    domain, xp = data.domain, namespace(data.codes)
    shape = _batch_shape(domain, columns, data.shape)
    old, new = xp.asarray(data.codes), assemble(domain, Columns(columns.codes)).codes
    factors = [(v, w, v in columns.logged) for v, w in columns.weights.items()]
    for position in set(columns.codes) & set(data.maybe_observed):
        before, after = old[..., position], new[..., position]
        agree = (before == MISSING) | (after == MISSING) | (before == after)
        if is_traced(agree) or not agree.all():
            factors.append((position, agree[..., None] * np.ones(domain.sizes[position], float_dtype()), False))
    weights, logged = dict(data.likelihoods), set(data.in_log_space)
    for position, factor, is_log in factors:
        held = weights.get(position, np.ones((), np.float32))
        if is_log or position in logged:
            logs = held if position in logged else log_of(held), factor if is_log else log_of(factor)
            weights[position] = namespace(*logs).add(*logs)
            logged.add(position)
        else:
            weights[position] = namespace(held, factor).multiply(held, factor)
    codes = xp.broadcast_to(xp.where(old == MISSING, new, old), (*shape, len(domain.variables)))
    observed = tuple(sorted({*data.maybe_observed, *columns.codes}))
    kind = row_index.broadcast(data.frame_kind, data.shape, shape)
    if columns.index is not None and (kind == "pandas" or not data.shape) and library_of(kind) == "pandas":
        kind = row_index.broadcast(columns.index, columns.index.shape, shape)
    both = _in_range(Cases(codes, _spread(weights, shape), domain, observed, kind, in_log_space=tuple(sorted(logged))))
    if not domain.continuous:
        return both
    old, new = data.values, with_values(both, columns.values).values
    xp = namespace(old, new)
    new = xp.asarray(new).astype(old.dtype)
    clash = abs(xp.asarray(old) - new) > 0
    if not is_traced(clash) and clash.any():
        name = domain.continuous[clash.argmax() % clash.shape[-1]]
        raise EvidenceError(f"{name!r} already has another value{first_row(clash.any(-1))}.")
    # An infinite value makes a traced case invalid.
    values = xp.where(clash, np.inf, xp.where(xp.isnan(old), new, old))
    return replace(both, values=values, maybe_measured=tuple(sorted({*data.maybe_measured, *columns.values})))
