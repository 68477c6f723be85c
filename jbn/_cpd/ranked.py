"""Ranked nodes: a table over ordinal scales, from a few numbers that an expert can give."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache
from typing import Any, Literal, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, Host, float_dtype, is_traced, real_array, safe_log
from jbn._cpd.base import CPD, Bound, Family, tabulate
from jbn._cpd.captions import captioned
from jbn._errors import ArgumentError, listing

Function: TypeAlias = Literal["mean", "min", "max", "mix"]
FUNCTIONS: tuple[Function, ...] = get_args(Function)

MAX_ENTRIES = 2**20
"""Each entry of the table is a mean over `_POINTS` points."""

_POINTS, _BLOCK = 1024, 32
_GENERATOR = 549
"""Of the Korobov lattices of this size, it has the least worst-case error in two to seven dimensions together."""
_SCALES = 1e-9, 1e9
"""Beyond these the table no longer changes, and the squares of standard scores would overflow float32."""
_INSIDE = 1 - 1e-6
"""Optimisers see a root's mean as (1 + sin(angle)) / 2, which unlike a sigmoid can reach an end and leave one. Its
slope is 0 there, so they start with a sine of at most this."""
_SERIES_FROM = 10.0
_STATIC = {"static": True}


@captioned
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Ranked(CPD):
    """An ordinal child of ordinal parents (Fenton, Neil and Caballero, 2007).

    The states of each variable, in their order, are equal intervals of [0, 1], and a parent's value x is uniform within
    its interval. The child is a normal with the standard deviation `scale`, truncated to [0, 1]. For n parents,
    `function` gives its centre:

    - "mean": Σ w[i] x[i] / Σ w[i];
    - "min" and "max": the least or greatest, over i, of (w[i] x[i] + the sum of the other x) / (w[i] + n - 1);
    - "mix": (w[0] min(x) + w[1] max(x)) / (w[0] + w[1]), with two weights for any number of parents.

    `reverse` has a flag for each parent, which turns its x into 1 - x. A root has no weights, and its centre is `mean`.

    >>> import jbn
    >>> levels = ["low", "medium", "high"]
    >>> skill = jbn.Node("Skill", Ranked([], 0.3, mean=0.7), states=levels)
    >>> haste = jbn.Node("Haste", Ranked([], 0.3, mean=0.5), states=levels)
    >>> cpd = Ranked([3, 1], 0.1, reverse=[False, True])
    >>> net = jbn.network([skill, haste, jbn.Node("Quality", cpd, parents=["Skill", "Haste"], states=levels)])
    >>> print(f"{jbn.query(net, 'Quality', {'Skill': 'high', 'Haste': 'low'}).values[2]:.2f}")
    0.90
    """

    weights: Any
    """One for each parent, or two for "mix". None is negative."""
    scale: Any
    """The standard deviation of the normal before it is truncated."""
    _: KW_ONLY
    function: Function = field(default="mean", metadata=_STATIC)
    """One of "mean", "min", "max" and "mix"."""
    reverse: Sequence[bool] | None = field(default=None, metadata=_STATIC)
    """For each parent, whether its later states pull the child down."""
    mean: Any = None
    """For a root, the centre of the normal, from 0 to 1."""
    _sizes: tuple[int, ...] = field(default=(), repr=False, metadata=_STATIC)
    """The numbers of states in the family that it was checked against."""

    def __post_init__(self) -> None:
        if isinstance(self.reverse, list | np.ndarray):  # a static field must be hashable
            vars(self)["reverse"] = tuple(np.atleast_1d(np.asarray(self.reverse, object)))

    def log_probs(self, parents: jax.Array) -> jax.Array:
        """From the parents' positions, each state's log-probability. It is for the CPD that `net[v]` returns."""
        if not self._sizes:
            raise ArgumentError("A Ranked learns its numbers of states from a network. Take net[v], or net.table(v).")
        *sizes, count = self._sizes
        dtype, scale = self.scale.dtype, jnp.clip(self.scale, *_SCALES)
        edges = np.linspace(0, 1, count + 1, dtype=dtype)

        @jax.checkpoint
        def total(offsets: jax.Array) -> jax.Array:
            x = (parents.astype(dtype) + offsets) / np.array(sizes, dtype)
            centers = self._center(jnp.where(np.array(self.reverse, bool), 1 - x, x))
            return jax.nn.logsumexp(_truncated_log_masses((edges - centers[:, None]) / scale), 0)

        if sizes:
            logs = jax.nn.logsumexp(jax.lax.map(total, _lattice(len(sizes)).astype(dtype)), 0) - math.log(_POINTS)
        else:
            logs = _truncated_log_masses((edges - self.mean) / scale)
        return logs * jnp.where(self._is_valid(), 1, np.nan).astype(dtype)

    def unconstrain(self) -> Any:
        """The logarithms of the weights and the scale, and an angle for a root's mean."""
        mean = None if self.mean is None else jnp.arcsin(jnp.clip(2 * self.mean - 1, -_INSIDE, _INSIDE))
        return safe_log(self.weights), safe_log(self.scale), mean

    def constrain(self, params: Any) -> "Ranked":
        """Undo `unconstrain`. A weight that is zero here stays zero."""
        weights, scale = (jnp.exp(jnp.clip(logs, -60, 60)) for logs in params[:2])
        mean = None if self.mean is None else (1 + jnp.sin(params[2])) / 2
        return replace(self, weights=jnp.where(self.weights == 0, 0, weights), scale=scale, mean=mean)

    @property
    def num_parameters(self) -> int:
        """The number of free parameters. Of the weights of "mean" and "mix", only the ratios count."""
        count = np.shape(self.weights)[-1]
        if self.mean is not None:
            return 2
        if count == 1 or len(self._sizes) == 2:
            return 1
        return int(count) + (self.function in ("min", "max"))

    def _center(self, x: jax.Array) -> jax.Array:
        if x.shape[-1] == 1:
            return x[:, 0]
        if self.function in ("mean", "mix"):
            terms = x if self.function == "mean" else jnp.stack([x.min(-1), x.max(-1)], -1)
            return jnp.sum(terms * (self.weights / self.weights.sum()), -1)
        means = ((self.weights - 1) * x + x.sum(-1, keepdims=True)) / (self.weights + x.shape[-1] - 1)
        return (jnp.min if self.function == "min" else jnp.max)(means, -1)

    def _is_valid(self) -> AnyArray:
        """An update of the network as a pytree is not checked, so it must show in the table."""
        if self.mean is None:
            return (self.scale > 0) & (self.weights >= 0).all() & (self.weights > 0).any()
        return (self.scale > 0) & (self.mean >= 0) & (self.mean <= 1)

    def _bind(self, family: Family) -> Bound:
        count = len(family.names) - 1
        if not isinstance(self.function, str) or self.function not in FUNCTIONS:
            raise family.fault(f"has the function {self.function!r}, which must be one of {listing(FUNCTIONS)}")
        reverse = (False,) * count if self.reverse is None else self.reverse
        if not isinstance(reverse, tuple) or [isinstance(x, bool | np.bool_) for x in reverse] != [True] * count:
            raise family.fault(f"needs True or False in `reverse` for each of its {count} parents, and has {reverse!r}")
        if count and self.mean is not None:
            raise family.fault("has parents, which give its centre. Leave `mean` out")
        if not count and self.mean is None:
            raise family.fault("is a Ranked with no parents, so it needs a `mean` from 0 to 1")
        arrays = self._checked(family, 2 if count and self.function == "mix" else count)
        family.check_table(MAX_ENTRIES)
        cpd = replace(self, **arrays, reverse=tuple(map(bool, reverse)), _sizes=family.sizes)
        return Bound(None, tabulate(cpd, family.sizes).astype(cpd.scale.dtype), cpd)

    def _checked(self, family: Family, num_weights: int) -> dict[str, AnyArray]:
        """The parameters, as arrays of one dtype."""
        what = "`weights`, for the minimum and the maximum," if self.function == "mix" else "`weights`"
        given = real_array(self.weights)
        weights = given[None] if given is not None and (given.shape, num_weights) == ((), 1) else self.weights
        arrays = {"weights": family.array(weights, (num_weights,), what)}
        arrays |= {x: family.array(vars(self)[x], (), f"a `{x}`") for x in ("scale", "mean")[: 2 - bool(num_weights)]}
        dtype = float_dtype(*(array.dtype for array in arrays.values() if array.size))
        with np.errstate(over="ignore"):
            arrays = {name: array.astype(dtype) for name, array in arrays.items()}
        rules: dict[str, tuple[Callable[[Host], Host], str]] = {
            "weights": (lambda x: (x >= 0) & (x < np.inf), "finite and not negative. `reverse` turns a parent round"),
            "scale": (lambda x: (x > 0) & (x < np.inf), "finite and above 0"),
            "mean": (lambda x: (x >= 0) & (x <= 1), "from 0 to 1, the two ends of its scale"),
        }
        for name, array in arrays.items():
            holds, rule = rules[name]
            if not is_traced(array) and (wrong := ~holds(array)).any():
                raise family.fault(f"has {array[wrong][0]:g} in `{name}`, which must be {rule}")
        if num_weights and not is_traced(arrays["weights"]) and not arrays["weights"].any():
            raise family.fault("has only zeros in `weights`")
        return arrays


@cache
def _lattice(dimensions: int) -> Host:
    """Points in the unit cube, `[blocks, _BLOCK, dimensions]`: a rank-1 lattice, folded by the baker's transformation.

    Along each axis they are the midpoints of equal steps, and with each point comes its mirror image.
    """
    period = 4 * _POINTS
    generator = np.array([pow(_GENERATOR, j, period) for j in range(dimensions)])
    x = np.arange(1, 2 * _POINTS, 2)[:, None] * generator % period / period
    return np.reshape(1 - abs(2 * x - 1), (-1, _BLOCK, dimensions))


def _truncated_log_masses(z: jax.Array) -> jax.Array:
    """The log-probabilities between edges `[..., edges]` of a standard normal that is truncated to the outer two.

    Zero must lie between those. A far interval is a difference of tails, which keeps the digits that `erf` loses.
    """
    tails, middles = _log_tail(abs(z)), jax.lax.erf(z / math.sqrt(2)) / 2
    is_far = (z[..., :-1] > 1) | (z[..., 1:] < -1)
    gap = jnp.where(is_far, abs(jnp.diff(tails)), 1)
    far = jnp.maximum(tails[..., :-1], tails[..., 1:]) + jnp.log(-jnp.expm1(-gap))
    near = jnp.log(jnp.where(is_far, 1, jnp.diff(middles)))
    return jnp.where(is_far, far, near) - jnp.log(middles[..., -1:] - middles[..., :1])


def _log_tail(z: jax.Array) -> jax.Array:
    """log P(Z > z) for z >= 0. The derivative of JAX's `log_ndtr` cancels for large z, and then overflows."""
    small, large = jnp.where(z < _SERIES_FROM, z, 0), jnp.where(z < _SERIES_FROM, _SERIES_FROM, z)
    series = jnp.polyval(np.array([10395, -945, 105, -15, 3, -1, 1], z.dtype), (1 / large) ** 2)
    asymptotic = jnp.log(series / (large * math.sqrt(2 * math.pi))) - large**2 / 2
    return jnp.where(z < _SERIES_FROM, jnp.log(jax.lax.erfc(small / math.sqrt(2)) / 2), asymptotic)
