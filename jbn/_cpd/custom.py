"""A user's own CPD: its parameters, apart from whatever else it holds, and its distribution if it is numeric."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, as_array, float_dtype, has_tracers, is_traced, namespace
from jbn._cpd.base import CPD, Family, defines, is_parameter, require_pytree
from jbn._cpd.distributions import Distribution
from jbn._cpd.elementwise import elementwise
from jbn._cpd.kinds import FunctionKind, Regressed, Traits
from jbn._runtime import to_device


class Skeleton(NamedTuple):
    """A pytree without its parameters."""

    tree: jax.tree_util.PyTreeDef
    others: tuple[object, ...]
    """The leaves that are no numbers, such as an activation function, and None in the place of each parameter."""

    def filled(self, parameters: Sequence[AnyArray]) -> Any:
        rest = iter(parameters)
        return self.tree.unflatten([next(rest) if leaf is None else leaf for leaf in self.others])


def split(pytree: object) -> tuple[list[AnyArray], Skeleton]:
    leaves, tree = jax.tree.flatten(pytree)
    return [*filter(is_parameter, leaves)], Skeleton(tree, tuple(None if is_parameter(x) else x for x in leaves))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Partitioned(CPD):
    """A custom discrete CPD of which some leaves are no arrays, in a form that can cross `jit`."""

    parameters: list[AnyArray]
    skeleton: Skeleton = field(metadata={"static": True})

    @property
    def whole(self) -> Any:
        return self.skeleton.filled(self.parameters)

    def log_probs(self, parents: jax.Array) -> jax.Array:
        return jnp.asarray(self.whole.log_probs(parents))

    def unconstrain(self) -> "Partitioned":
        return Partitioned(*split(self.whole.unconstrain()))

    def constrain(self, params: Any) -> "Partitioned":
        return Partitioned(*split(self.whole.constrain(params.whole)))


def partitioned(cpd: CPD) -> CPD:
    """The CPD itself, unless it is a custom discrete one that needs to be `Partitioned`."""
    if not defines(cpd, "log_probs") or defines(cpd, "_bind"):
        return cpd
    parameters, skeleton = split(cpd)
    others = [leaf for leaf in skeleton.others if leaf is not None and leaf is not cpd]
    return Partitioned(parameters, skeleton) if others else cpd


@dataclass(frozen=True)
class CustomKind(FunctionKind):
    """A custom numeric CPD. Its coefficients are its parameters, end to end."""

    skeleton: Skeleton
    shapes: tuple[tuple[int, ...], ...]
    class_: type[CPD]

    @property
    def name(self) -> str:
        return self.class_.__name__

    @property
    def traits(self) -> Traits:
        return Traits(is_linear=False, has_density=self._defines("log_density"), has_cdf=self._defines("cdf"))

    @property
    def has_statistics(self) -> bool:
        return self._defines("sufficient_statistics")

    @property
    def width(self) -> int:
        return sum(map(math.prod, self.shapes))

    @cached_property
    def num_free(self) -> int:
        return int(jax.eval_shape(self.unconstrain, np.zeros(self.width, float_dtype())).size)

    def distribution(self, rows: AnyArray, states: Sequence[AnyArray], inputs: Sequence[AnyArray]) -> "Custom":
        return Custom(self, rows, self.in_declared_order([x.astype(np.int32) for x in states], inputs))

    def cpd(self, coefficients: AnyArray) -> CPD:
        cpd: CPD = self.skeleton.filled([*map(to_device, _cut(coefficients, self.shapes))])
        return cpd

    def unconstrain(self, coefficients: AnyArray) -> AnyArray:
        return flattened(self.cpd(coefficients).unconstrain(), coefficients.dtype)

    def constrain(self, coefficients: AnyArray, free: AnyArray) -> AnyArray:
        """The coefficients that `free` stands for. Whatever `unconstrain` leaves out is taken from `coefficients`."""
        parameters, skeleton = split((cpd := self.cpd(coefficients)).unconstrain())
        pieces = map(to_device, _cut(free, [*map(np.shape, parameters)]))
        return flattened(cpd.constrain(skeleton.filled([*pieces])), free.dtype)

    def _defines(self, method: str) -> bool:
        return getattr(self.class_, method) is not getattr(CPD, method)


def flattened(pytree: object, dtype: Any) -> AnyArray:
    """The parameters of a pytree, end to end."""
    leaves = [as_array(leaf).ravel().astype(dtype) for leaf in split(pytree)[0]]
    return namespace(*leaves).concatenate([np.zeros(0, dtype), *leaves])


def _cut(flat: AnyArray, shapes: Sequence[tuple[int, ...]]) -> list[AnyArray]:
    ends = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
    return [flat[..., a:b].reshape(flat.shape[:-1] + shape) for (a, b), shape in zip(ends, shapes, strict=True)]


class Custom(Distribution):
    def __init__(self, kind: CustomKind, coefficients: AnyArray, parents: Sequence[AnyArray]) -> None:
        self.kind, self.coefficients, self.parents = kind, coefficients, parents

    def log_density(self, x: AnyArray) -> AnyArray:
        return self._call("log_density", x)

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jnp.asarray(self._call("draw", jax.random.split(key, shape)))

    def tail(self, x: AnyArray, *, upper: bool = False) -> AnyArray:
        xp = namespace(x, self.coefficients, *self.parents)
        below = xp.where(xp.isinf(x), x > 0, self._call("cdf", xp.where(xp.isinf(x), 0.0, x)))
        return 1 - below if upper else below

    def statistics(self, x: AnyArray) -> Any:
        return self._call("sufficient_statistics", x)

    def _call(self, method: str, first: AnyArray) -> Any:
        return elementwise(_call, (self.kind, method), self.coefficients, first, *self.parents)


def _call(static: tuple[CustomKind, str], coefficients: jax.Array, *arguments: jax.Array) -> Any:
    kind, method = static
    result = getattr(kind.cpd(coefficients), method)(*arguments)
    return jax.tree.map(lambda x: jnp.asarray(x, coefficients.dtype), result)


def is_custom_numeric(cpd: object) -> bool:
    return not defines(cpd, "log_probs") and (defines(cpd, "draw") or defines(cpd, "log_density"))


def regress_custom(cpd: CPD, family: Family, is_numeric: tuple[bool, ...]) -> Regressed:
    """Check a custom numeric CPD by tracing each of its methods."""
    require_pytree(cpd, family)
    parameters, skeleton = split(cpd)
    kind = CustomKind(is_numeric, skeleton, tuple(map(np.shape, parameters)), type(cpd))
    for has, lacks in [("log_density", "draw"), ("sufficient_statistics", "from_statistics")]:
        if defines(cpd, has) and not defines(cpd, lacks):
            raise family.fault(f"is a {kind.name}, which has the method {has}, and so needs {lacks} too")
    dtype = float_dtype(*(x.dtype for x in parameters if hasattr(x, "dtype")) if parameters else [np.dtype(np.float32)])
    coefficients = flattened(cpd, dtype)
    if not is_traced(coefficients) and (wrong := ~np.isfinite(coefficients)).any():
        raise family.fault(f"holds {coefficients[wrong][0]}, but its leaves are parameters, and must be finite")
    parents = [np.zeros((), dtype if numeric else np.int32) for numeric in is_numeric]
    for method in filter(kind._defines, ["log_density", "draw", "cdf"]):
        first = jax.eval_shape(jax.random.key, 0) if method == "draw" else np.zeros((), dtype)
        trace = jax.make_jaxpr(_call, static_argnums=0, return_shape=True)
        try:
            traced, result = trace((kind, method), coefficients, first, *parents)
        except (TypeError, ValueError, IndexError) as error:
            raise family.fault(
                f"fails in {method}, which gets its {len(parents)} parents one by one: {error}"
            ) from error
        if getattr(result, "shape", None) != ():
            raise family.fault(f"must give one number from {method}, and gives {result}")
        if has_tracers(traced.consts):
            raise family.fault(f"uses a traced value in {method} that is none of its leaves. Make that a field")
    return Regressed(kind, coefficients)
