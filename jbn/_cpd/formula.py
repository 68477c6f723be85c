"""A number that is a function of its parents' values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, float_dtype, has_tracers, namespace
from jbn._cpd.base import Family
from jbn._cpd.captions import captioned
from jbn._cpd.distributions import Distribution
from jbn._cpd.elementwise import elementwise
from jbn._cpd.expressions import Expression, translated
from jbn._cpd.kinds import FunctionKind, Regressed, Regressive, Traits
from jbn._errors import class_text, listing, warn

_TRUTH = {"false": 0.0, "true": 1.0}
_POWERS = np.array([float(10**k) for k in range(23)])
"""Those of ten that float64 holds exactly."""


@captioned
@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Formula(Regressive):
    """A numeric child that is a function of its parents' values, which it gets one by one in declared order.

    A discrete parent gives the number that its state is labelled with. The function is traced by JAX when the network
    is built, so it uses `jax.numpy`, and `jnp.where` in place of `if`.

    >>> import jbn
    >>> events = jbn.Node("Events", jbn.Table([0.5, 0.3, 0.2]), states=[0, 1, 2])
    >>> size = jbn.Node("Size", jbn.Table([0.5, 0.5]), states=[1, 5])
    >>> loss = jbn.Node("Loss", Formula(lambda events, size: events * size), parents=["Events", "Size"])
    >>> posterior = jbn.marginals(jbn.network([events, size, loss]))["Loss"]
    >>> print(f"{posterior.mean:.1f} {posterior.quantile(0.95):.1f}")
    2.1 10.0
    """

    function: Callable[..., Any]


@dataclass(frozen=True)
class FormulaKind(FunctionKind):
    function: Callable[..., Any]
    """An `Expression`, unless the user's function does more than arithmetic."""
    numbers: tuple[tuple[float, ...], ...]
    """For each discrete parent, the number that each state stands for."""
    restores_decimals: bool
    """Whether values may have been rounded to float32, though the function then runs in float64."""
    name: ClassVar[str] = "FORMULA"
    traits: ClassVar[Traits] = Traits(is_linear=False, is_formula=True)
    width: ClassVar[int] = 0

    def distribution(self, rows: AnyArray, states: Sequence[AnyArray], inputs: Sequence[AnyArray]) -> "PointMass":
        xp = namespace(rows, *states, *inputs)
        dtype = np.float64 if xp is np else jnp.result_type(rows, *inputs)
        numbers = [xp.asarray(labels, dtype)[state] for labels, state in zip(self.numbers, states, strict=True)]
        return PointMass(self, xp.zeros(0, dtype), self.in_declared_order(numbers, inputs))

    def cpd(self, coefficients: AnyArray) -> Formula:
        return Formula(self.function)


class PointMass(Distribution):
    """At `value`. It has no density: the callers treat it as a normal of scale 0."""

    def __init__(self, kind: FormulaKind, empty: AnyArray, arguments: Sequence[AnyArray]) -> None:
        self._kind, self._empty, self._arguments = kind, empty, arguments

    @cached_property
    def value(self) -> AnyArray:
        return elementwise(_value, self._kind, self._empty, *self._arguments)

    @cached_property
    def terms(self) -> AnyArray:
        """How far the value moves if each argument is rounded, in units of the relative rounding."""
        return elementwise(_terms, self._kind, self._empty, *self._arguments)

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jnp.broadcast_to(self.value, shape)

    def tail(self, x: AnyArray, *, upper: bool = False) -> AnyArray:
        xp = namespace(x, self.value)
        return xp.where(xp.isnan(self.value), np.nan, (x < self.value) == upper)


def _value(kind: FormulaKind, empty: jax.Array, *arguments: jax.Array) -> jax.Array:
    values = [x.astype(empty.dtype) for x in arguments]
    if kind.restores_decimals and empty.dtype == np.float64:
        values = [*map(_as_typed, values)]
    return jnp.asarray(kind.function(*values), empty.dtype)


def _as_typed(x: jax.Array) -> jax.Array:
    """The short decimal that a widened float32 stands for. Otherwise `x <= 0.1` would fail at an encoded 0.1."""
    held, limits = jax.lax.stop_gradient(x), np.finfo(np.float32)
    places = jnp.clip(limits.precision - jnp.floor(jnp.log10(abs(held))), 0, len(_POWERS) - 1)
    power = jnp.asarray(_POWERS)[jnp.nan_to_num(places).astype(np.int32)]
    decimal = jnp.round(held * power) / power
    stands_for = jax.lax.reduce_precision(decimal, limits.nexp, limits.nmant) == held
    return jnp.where(stands_for & jnp.isfinite(held), decimal + (x - held), x)


def _terms(kind: FormulaKind, empty: jax.Array, *arguments: jax.Array) -> jax.Array:
    def value(point: jax.Array) -> jax.Array:
        return jnp.asarray(kind.function(*point), empty.dtype)

    point = jax.lax.stop_gradient(jnp.array(arguments, empty.dtype))
    slopes = (jax.grad if isinstance(kind.function, Expression) else jax.jacfwd)(value)(point)
    return jnp.nan_to_num(abs(value(point)), posinf=0) + jnp.nan_to_num(abs(slopes * point), posinf=0).sum()


def regress_formula(formula: Formula, family: Family, is_numeric: tuple[bool, ...]) -> Regressed:
    """Trace the function, so that nothing that it reads can change the network later."""
    if not callable(function := formula.function):
        raise family.fault(
            f"is a Formula, which takes a function such as lambda a, b: a * b, not {class_text(function)}"
        )
    numbers = tuple(_numbers(family, axis) for axis in range(len(family.names) - 1))
    if not (isinstance(function, Expression) and function.num_arguments == len(is_numeric)):
        with jax.enable_x64(True):
            traced = _traced(function, family, len(is_numeric))
            function = translated(traced) or function
        _warn_of_unread_states(traced.jaxpr, family, is_numeric)
    return Regressed(FormulaKind(is_numeric, function, numbers, float_dtype() == np.float32), np.zeros(0, np.float32))


def _traced(function: Callable[..., Any], family: Family, count: int) -> Any:
    try:
        traced, result = jax.make_jaxpr(lambda *parents: function(*parents), return_shape=True)(*np.zeros(count))
    except jax.errors.JAXTypeError as error:
        raise family.fault(
            "is a Formula that JAX cannot trace. Use jnp.where in place of `if`, and the functions of jax.numpy in "
            "place of those of math, NumPy and Python, such as jnp.maximum for max"
        ) from error
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        raise family.fault(
            f"is a Formula that fails on the values of its {count} parents: {str(error).rstrip('.')}. Each is one "
            "float, which can index an array after .astype(int)"
        ) from error
    if getattr(result, "shape", None) != () or result.dtype.kind not in "fiub":
        raise family.fault(f"is a Formula, which must give one real number, and gives {result}")
    if has_tracers(traced.consts):
        raise family.fault(
            "is a Formula that holds a traced value. Make that a parent, with the CPD LinearGaussian([], value, 0)"
        )
    return traced


def _warn_of_unread_states(jaxpr: Any, family: Family, is_numeric: tuple[bool, ...]) -> None:
    """Python answers `state == "1"` with False, and the only sign of it is an argument that the trace never reads."""
    read = {id(x) for equation in jaxpr.eqns for x in equation.invars} | {*map(id, jaxpr.outvars)}
    discrete = (x for x, numeric in zip(jaxpr.invars, is_numeric, strict=True) if not numeric)
    if unread := [name for name, x in zip(family.names[:-1], discrete, strict=True) if id(x) not in read]:
        warn(
            f"The Formula of {family.names[-1]!r} does not depend on its parent {unread[0]!r}. A discrete parent gives "
            "a number, which equals no text, so write == 1 in place of == '1'. If it is not needed, take it out of "
            "the parents."
        )


def state_numbers(states: Sequence[str]) -> tuple[float, ...] | None:
    """What a formula gets for each state of a discrete parent, if all the labels are numbers."""
    try:
        numbers = tuple(float(_TRUTH.get(label.lower(), label)) for label in states)
    except ValueError:
        return None
    return numbers if all(map(math.isfinite, numbers)) else None


def _numbers(family: Family, axis: int) -> tuple[float, ...]:
    if (numbers := state_numbers(family.states[axis])) is None:
        raise family.fault(
            f"is a Formula, so the states of its parent {family.names[axis]!r} must be numbers, and they are "
            f"{listing(family.states[axis], 4)}. Rename them, or put a node between that has a number for each, with "
            "the CPD LinearGaussian([], numbers, 0)"
        )
    return numbers
