"""A table of numbers over named variables, and its algebra."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np
from jax.typing import ArrayLike

from jbn._arguments import require_mapping
from jbn._arrays import (
    AnyArray,
    Host,
    as_array,
    float_dtype,
    is_traced,
    is_tracing,
    may_be_set,
    namespace,
    nan_if,
    real_array,
    share_of,
    widened,
)
from jbn._cpd import ROW_TOLERANCE
from jbn._display import MAX_ROWS, cases_text, is_printable, table_text
from jbn._errors import ArgumentError, EvidenceError, ModelError, listing, wrong_kind
from jbn._graph import Names, as_names, disjoint
from jbn._model.data import frames, row_index
from jbn._model.data.alignment import aligned_with_cases, as_frame, matching_cases
from jbn._model.data.index_marks import flattened, library_of, unflattened
from jbn._model.data.row_index import FrameKind, RowIndex
from jbn._model.layout.expansion import Expansion, with_auxiliaries
from jbn._model.variables.domain import Domain, intern_domain
from jbn._model.variables.labels import MISSING, scalar, state_names
from jbn._runtime import cached_jit, to_device, to_device_quickly

_LARGE = 2**17
"""From this many entries, products and sums are compiled. Along short axes NumPy would take up to 30 times as long."""

_SHORT = 32
"""A longer axis, or one in half precision, is summed in float64, so that rounding errors do not add up."""

_compiled_product, _compiled_sum = cached_jit(jnp.multiply), cached_jit(jnp.sum, static_argnums=1)


@jax.tree_util.register_pytree_node_class
class Factor:
    """A table over named variables. `values` has an axis for each, after any batch axes.

    >>> f = Factor({"X": [0, 1], "Y": [0, 1]}, [[1, 3], [2, 1]])
    >>> g = Factor({"Y": [0, 1], "Z": [0, 1]}, [[4, 3], [1, 2]])
    >>> (f * g).sum_out("Y")
    X  Z  value
    0  0  7
    0  1  9
    1  0  9
    1  1  8
    """

    __slots__ = ("_domain", "_frame_kind", "_values")
    __array_ufunc__ = None  # so that `numpy_scalar * factor` comes to `__rmul__`

    _domain: Domain
    _frame_kind: FrameKind
    _values: jax.Array

    def __init__(self, states: Mapping[str, Sequence[object]], values: Any) -> None:
        if not isinstance(states, Mapping) or not all(isinstance(name, str) for name in states):
            raise ArgumentError(f"Factor takes a mapping {{name: states}}, not {states!r}.")
        self._domain = intern_domain(tuple(states), tuple(itertools.starmap(state_names, states.items())))
        over = f"A factor over {listing(self.variables) or 'no variables'}"
        if (array := real_array(values)) is None:
            raise ModelError(f"{over} needs a rectangular array of real numbers.")
        if array.shape[max(array.ndim - len(states), 0) :] != self._domain.sizes:
            raise ModelError(f"{over} needs values of shape {self._domain.sizes}, not {array.shape}.")
        dtype = float_dtype(array.dtype)
        if not is_traced(array) and array.dtype.itemsize > dtype.itemsize:
            peak = abs(array[np.isfinite(array)]).max(initial=0)
            if peak > np.finfo(dtype).max or 0 < peak < np.finfo(dtype).tiny:
                raise ModelError(f"{over} reaches {peak:g}, which is beyond {dtype}. Rescale it, or turn on x64.")
        self._values = to_device(array.astype(dtype))
        self._frame_kind = (self._batch_shape and row_index.index_of(values)) or "pandas"

    def tree_flatten(self) -> tuple[tuple[jax.Array], tuple[Domain, FrameKind]]:
        return (self._values,), (self._domain, flattened(self._frame_kind, self._values))

    @classmethod
    def tree_unflatten(cls, static: tuple[Domain, FrameKind], leaves: Sequence[AnyArray]) -> Self:
        factor = object.__new__(cls)
        (factor._domain, kind), (factor._values,) = static, leaves
        factor._frame_kind = unflattened(kind, factor._values)
        return factor

    @property
    def values(self) -> jax.Array:
        """The numbers, `[..., *variables]`."""
        return self._values

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the last axes of `values`."""
        return self._domain.variables

    def states(self, variable: str) -> tuple[str, ...]:
        """The labels along a variable's axis."""
        return self._domain.states[self._domain.position(variable)]

    @np.errstate(all="ignore")
    def __mul__(self, other: "Factor | ArrayLike") -> "Factor":
        """The product, over this factor's variables and then the other's. States and cases are matched by label."""
        joint, kind, left, right = self._join(other)
        if is_traced(left, right) or math.prod(np.broadcast_shapes(left.shape, right.shape)) < _LARGE:
            return _factor(joint, kind, left * right)
        with jax.core.eval_context():
            return _factor(joint, kind, _compiled_product(left, right))

    __rmul__ = __mul__

    @np.errstate(all="ignore")
    def __truediv__(self, other: "Factor | ArrayLike") -> "Factor":
        """The quotient, in which 0 / 0 is 0."""
        joint, kind, left, right = self._join(other)
        if not may_be_set(right == 0):
            return _factor(joint, kind, left / right)
        where, undefined = namespace(left, right).where, (left == 0) & (right == 0)
        return _factor(joint, kind, where(undefined, 0, left / where(undefined, 1, right)))

    def sum_out(self, *variables: str | Iterable[str]) -> "Factor":
        """Sum over some variables."""
        dropped = self._domain.positions([name for names in variables for name in as_names(names)])
        kept = self._domain.select(p for p in range(len(self.variables)) if p not in dropped)
        values, axes = self._values, tuple(p - len(self.variables) for p in dropped)
        if is_traced(values) or values.size < _LARGE or any(values.shape[axis] > _SHORT for axis in axes):
            return self._with(kept, _summed(values, axes))
        with jax.core.eval_context():
            return self._with(kept, _compiled_sum(values, axes))

    def condition(self, evidence: Mapping[str, object]) -> "Factor":
        """Fix some variables at the given labels, and drop their axes. The result is not normalised."""
        require_mapping(evidence, "condition", "{variable: label}")
        codes = {}
        for variable, label in evidence.items():
            position = self._domain.position(variable)
            if is_traced(label):
                raise ArgumentError(f"The label for {variable!r} is traced. Index `values` by position instead.")
            if (code := self._domain.code(position, scalar(label))) != MISSING:
                codes[position] = code
        axes = range(len(self.variables))
        kept = self._domain.select(p for p in axes if p not in codes)
        return self._with(kept, as_array(self._values)[..., *(codes.get(p, slice(None)) for p in axes)])

    @np.errstate(all="ignore")
    def normalize(self) -> "Factor":
        """Scale to sum to 1. A total of zero is an error, or NaN in a batch or under a trace."""
        values, count = as_array(self._values), len(self.variables)
        total = _summed(values, range(-count, 0))[..., *[None] * count]
        if not self._batch_shape and not is_traced(total) and total.sum() == 0 and not is_tracing():
            raise EvidenceError(f"The factor over {listing(self.variables)} sums to 0, so it cannot be normalised.")
        if not may_be_set(empty := total == 0):
            return self._with(self._domain, share_of(values, total))
        where = namespace(values).where
        return self._with(self._domain, where(empty, np.nan, share_of(values, where(empty, 1, total))))

    def conditional(self, targets: Names, given: Names = ()) -> "Factor":
        """Return the table of P(targets | given), with the axes of `given` first. An impossible row holds zeros.

        >>> Factor({"X": [0, 1], "Y": [0, 1]}, [[1, 3], [2, 2]]).conditional("Y", given="X").values.tolist()
        [[0.25, 0.75], [0.5, 0.5]]
        """
        children, parents = disjoint(self.variables, targets=targets, given=given, required="targets")
        kept = self._domain.select(self._domain.positions([*parents, *children]))
        both = self._with(kept, self.sum_out(v for v in self.variables if v not in kept)._spread(kept))
        return both / both.sum_out(children)

    def invert(self, prior: "Factor") -> "Factor":
        """Apply Bayes' rule: from this table of P(effects | causes) and the prior of the causes, P(causes | effects).

        >>> test = Factor({"Ill": [0, 1], "Positive": [0, 1]}, [[0.9, 0.1], [0.2, 0.8]])
        >>> print(f"{test.invert(Factor({'Ill': [0, 1]}, [0.99, 0.01])).values[1, 1]:.4f}")
        0.0748
        """
        if not isinstance(prior, Factor):
            raise wrong_kind("The prior must be a Factor over the causes", prior)
        self._domain.positions(prior.variables)
        effects = [v for v in self.variables if v not in prior._domain]
        sums = as_array(self.sum_out(effects).values)
        if not is_traced(sums) and ((abs(sums - 1) > ROW_TOLERANCE) & (sums != 0)).any():
            raise ModelError(
                f"This factor is no table of P({', '.join(effects)} | {', '.join(prior.variables)}): its rows do not "
                "sum to 1. The prior must cover all the variables that it is conditional on."
            )
        return (self * prior).conditional(prior.variables, effects)

    def to_frame(self, *, index: Any = None) -> Any:
        """Return a frame with a row for each case, and a column such as `A=yes, B=no` for each entry.

        It has the pandas index of the evidence, or `index`, which a result of `jit` needs.
        """
        frame = frames.numeric_frame(self._headers(), self._by_case(), library_of(self._frame_kind))
        return row_index.with_index(frame, self._frame_kind, self._batch_shape, index)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Host:
        return np.array(self._values, dtype, copy=copy)

    def __repr__(self) -> str:
        if not is_printable(self._values):
            return f"Factor({self.variables!r}, {self._values!r})"
        table = self._by_case()
        if self._batch_shape:
            return cases_text(self._headers(), table[:MAX_ROWS].tolist(), len(table))
        entries = zip(itertools.product(*self._domain.states), table[0, :MAX_ROWS].tolist(), strict=False)
        return table_text((*self.variables, "value"), ((*labels, x) for labels, x in entries), table.size)

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return self._values.shape[: self._values.ndim - len(self.variables)]

    @property
    def _dtype(self) -> np.dtype[Any]:
        return float_dtype(self._values.dtype)

    @property
    def _probabilities(self) -> AnyArray:
        """The normalised values: float64 on the host, unless traced. NaN for a case that cannot be normalised."""
        values = widened(self._values)
        xp, axes = namespace(values), tuple(range(-len(self.variables), 0))
        total = values.sum(axes, keepdims=True)
        valid = (values >= 0).all(axes, keepdims=True) & (total > 0) & (total < np.inf)
        if not self._batch_shape and not is_traced(values) and not valid.all():
            raise ModelError(
                f"The factor over {listing(self.variables)} is no distribution: its values must be finite, "
                "not negative, and not all zero."
            )
        return nan_if(~valid, values / xp.where(valid, total, 1))

    @property
    def _expansion(self) -> Expansion:
        if self._batch_shape:
            raise ArgumentError(f"This is a batch of factors of shape {self._batch_shape}. Map over it with jax.vmap.")
        roots = with_auxiliaries(self._domain, (), [()] * (count := len(self.variables)))
        ones = Expansion(roots, np.ones(roots.offsets[-1]), self._dtype, count)
        return ones.extended((), [(tuple(range(count)), self._probabilities)])

    def _by_case(self) -> Host:
        return np.asarray(self._values).reshape(-1, math.prod(self._domain.sizes))

    def _headers(self) -> list[str]:
        labels = ([f"{v}={state}" for state in self.states(v)] for v in self.variables)
        return [", ".join(entry) or "value" for entry in itertools.product(*labels)]

    def _with(self, over: Domain, values: AnyArray) -> "Factor":
        return _factor(over, self._frame_kind, values)

    def _join(self, other: "Factor | ArrayLike") -> tuple[Domain, FrameKind, AnyArray, AnyArray]:
        """Return the variables and index of both factors, and the values of each with an axis for every variable."""
        if row_index.is_pandas(other) and self._batch_shape:
            other = aligned_with_cases(other, self._frame_kind, "the series")
        factor = other if isinstance(other, Factor) else Factor({}, other)
        joint, factor = joint_domain([self, factor]), aligned_with(factor, self, "the second factor", "the first")
        shape = np.broadcast_shapes(self._batch_shape, factor._batch_shape)
        mine, theirs = (row_index.broadcast(x._frame_kind, x._batch_shape, shape) for x in (self, factor))
        is_repeated = isinstance(mine, RowIndex) and isinstance(theirs, RowIndex) and self._batch_shape != shape
        kind = theirs if is_repeated else row_index.shared_kind(mine, theirs)
        return joint, kind, self._spread(joint), factor._spread(joint)

    def _spread(self, joint: Domain) -> AnyArray:
        """The values with the axes and the order of states of `joint`. An axis that this factor lacks has length 1."""
        values, batch = as_array(self._values), self._batch_shape
        if joint is self._domain:
            return values
        places = joint.positions(self.variables)
        for axis, (mine, place) in enumerate(zip(self._domain.states, places, strict=True), len(batch)):
            if mine != joint.states[place]:
                values = values.take(np.array([mine.index(state) for state in joint.states[place]]), axis)
        values = values.transpose(*range(len(batch)), *(len(batch) + np.argsort(places)).tolist())
        return values.reshape((*batch, *(size if p in places else 1 for p, size in enumerate(joint.sizes))))


def _factor(domain: Domain, kind: FrameKind, values: AnyArray) -> Factor:
    """A factor of values that need no check."""
    return Factor.tree_unflatten((domain, kind), (to_device_quickly(values),))


@np.errstate(all="ignore")
def _summed(values: AnyArray, axes: Sequence[int]) -> AnyArray:
    """`values.sum(axes)`, for negative axes. NumPy's own sum is several times slower than `einsum` along short ones."""
    if is_traced(values):
        return values.sum(axes)
    total = np.asarray(values)
    for axis in sorted(axes):
        before, (size, *after) = total.shape[:axis], total.shape[axis:]
        blocks = total.reshape(math.prod(before), size, math.prod(after))
        dtype = np.float64 if size > _SHORT or total.itemsize < 4 else None
        total = np.einsum("ijk->ik", blocks, dtype=dtype).reshape((*before, *after))
    return total.astype(values.dtype, copy=False)


def joint_domain(factors: Iterable[Factor]) -> Domain:
    """The variables of some factors in order of first appearance, each with its states as they first appear."""
    states: dict[str, tuple[str, ...]] = {}
    for factor in factors:
        for v, labels in zip(factor.variables, factor._domain.states, strict=True):
            if set(states.setdefault(v, labels)) != set(labels):
                shown = f"{listing(states[v])} in one factor and {listing(labels)} in another"
                raise ModelError(f"{v!r} has the states {shown}.", variable=v)
    return intern_domain(tuple(states), tuple(states.values()))


@as_frame.register
def _as_frame(factor: Factor) -> Any:
    """`[cases, states]`, for a batch over one variable that has a pandas index. Otherwise None."""
    kind, values = factor._frame_kind, factor._values
    if not isinstance(kind, RowIndex) or is_traced(values) or len(factor.variables) != 1 or values.ndim != 2:
        return None
    return nw.dependencies.get_pandas().DataFrame(np.asarray(values), index=kind.extended(values.shape[:1]).labels)


def aligned_with(factor: Factor, other: Factor, what: str, other_name: str) -> Factor:
    """A factor, with its cases in the order of the other's pandas index."""
    short, shape = sorted((factor._batch_shape, other._batch_shape), key=len)
    if math.prod(short) < 2 or shape[-len(short) :] != short:  # broadcasting pairs each case with all the others
        return factor
    kind, wanted = (row_index.broadcast(x._frame_kind, x._batch_shape, shape) for x in (factor, other))
    if (order := matching_cases(kind, wanted, shape, what, other_name)) is None:
        return factor
    sizes = factor._domain.sizes
    values = namespace(factor._values).broadcast_to(factor._values, shape + sizes)
    return _factor(factor._domain, wanted, values.reshape(order.size, *sizes)[order])
