"""The number systems in which a program runs.

`Plain`, for NumPy, and `Scaled`, for JAX, are fast, and turn a value into NaN before it could underflow. `Wide` has no
limits of range, and takes over for the cases in which that happened. `Jet` carries derivatives through any of them.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray

Number: TypeAlias = Any
"""A pytree of arrays of one shape."""

SMALLEST = 2.0**-500
"""The product of two values this small is still a normal float64."""

_UNIT_BITS = {np.float32: 52, np.float64: 400}
"""A product of two values has room to be 2^23 or 2^223, which sums of factors that are not probabilities may need."""


def at(number: Number, index: object) -> Number:
    return jax.tree.map(lambda x: x[index], number)


class Arithmetic(Protocol):
    """What a program in NumPy needs."""

    def multiply(self, a: Number, b: Number) -> Number: ...

    def add(self, a: Number, b: Number) -> Number: ...

    def maximum(self, a: Number, b: Number) -> Number: ...

    def renormalize(self, a: Number) -> Number:
        """Bring a sum of products back to the form in which it can be multiplied without underflow."""

    def rescaler(self, a: Number) -> Number:
        """A positive constant that brings `a` near 1, if this arithmetic needs that."""

    def log(self, a: Number) -> AnyArray: ...

    def ratio(self, a: Number, b: Number) -> AnyArray:
        """`a / b` as floats."""


@dataclass(frozen=True)
class Plain:
    """Ordinary floats, kept either zero or above `SMALLEST`, so that no product can underflow unnoticed.

    A result that is not NaN or infinite therefore has full relative precision, and a zero is a true zero.
    """

    def multiply(self, a: Number, b: Number) -> Number:
        return a * b

    def add(self, a: Number, b: Number) -> Number:
        return a + b

    def maximum(self, a: Number, b: Number) -> Number:
        return np.maximum(a, b)

    def renormalize(self, a: Number) -> Number:
        return np.where((abs(a) < SMALLEST) & (a != 0), np.nan, a)

    def rescaler(self, a: Number) -> Number:
        return self.renormalize(1 / np.where(a == 0, 1, np.where(np.isinf(a), np.nan, a)))

    def log(self, a: Number) -> AnyArray:
        return np.log(a)

    def ratio(self, a: Number, b: Number) -> AnyArray:
        return a / b


@dataclass(frozen=True)
class Scaled:
    """Floats in a fixed unit, which puts to use the exponents that probabilities lack. No tensor is ever rescaled.

    float32 then reaches down to 2^-178, and float64 to 2^-1422. A product never underflows to zero, and a sum that is
    too small to store becomes NaN. So this arithmetic gives the same guarantee as `Plain`.
    """

    dtype: Any

    @property
    def _unit(self) -> float:
        return 2.0 ** _UNIT_BITS[self.dtype]

    @property
    def _tiny(self) -> float:
        return float(np.finfo(self.dtype).tiny)

    def lift(self, x: AnyArray) -> Number:
        return _nan_below(self._tiny, x * self._unit).astype(self.dtype)

    def exp(self, x: AnyArray) -> Number:
        value = jnp.exp(x)
        return self.lift(jnp.where((value < np.finfo(x.dtype).tiny) & (x != -np.inf), np.nan, value))

    def multiply(self, a: Number, b: Number) -> Number:
        product = a * b
        return jnp.where((product == 0) & (a != 0) & (b != 0), self._tiny, product)

    def contract(self, formula: str, a: Number, b: Number) -> Number:
        """An einsum, which would hide a product that underflows to zero.

        float64 has the range to spare for refusing small operands. In float32 a second einsum finds the true zeros.
        """
        einsum = partial(jnp.einsum, formula, precision=jax.lax.Precision.HIGHEST)
        if self.dtype is np.float64:
            return einsum(_nan_below(SMALLEST, a), _nan_below(SMALLEST, b))
        sums, terms = einsum(a, b), einsum((a != 0).astype(jnp.bfloat16), (b != 0).astype(jnp.bfloat16))
        return jnp.where((sums == 0) & (terms != 0), self._tiny, sums)

    def add(self, a: Number, b: Number) -> Number:
        return a + b

    def maximum(self, a: Number, b: Number) -> Number:
        return jnp.maximum(a, b)

    def renormalize(self, a: Number) -> Number:
        return _nan_below(self._tiny * self._unit, a) / self._unit

    def widened(self, a: Number) -> Number:
        """As a number of `Wide` of the same type."""
        return Wide(jnp, self.dtype).renormalize((a, np.int32(-_UNIT_BITS[self.dtype])))

    def log(self, a: Number) -> AnyArray:
        return Wide(jnp, self.dtype).log(self.widened(a))

    def ratio(self, a: Number, b: Number) -> AnyArray:
        return a / b


def _nan_below(limit: float, x: AnyArray) -> AnyArray:
    return jnp.where((abs(x) < limit) & (x != 0), np.nan, x)


@dataclass(frozen=True)
class Wide:
    """A mantissa, and an integer exponent of its own. Unlike a logarithm it keeps a sign and all its digits.

    With `unbounded` the exponent is held in a float, since the logarithm of a density can be of any size.
    """

    xp: Any
    dtype: Any = np.float64
    unbounded: bool = False

    def lift(self, x: AnyArray) -> Number:
        mantissa, exponent = self.renormalize((x, np.float64(0) if self.unbounded else np.int32(0)))
        return mantissa.astype(self.dtype), exponent

    def exp(self, x: AnyArray) -> Number:
        bits = self.xp.where(x == -np.inf, 0, self.xp.maximum(x, -1e280) / math.log(2))
        whole = self.xp.floor(bits)
        return self.renormalize((self.xp.where(x == -np.inf, 0, self.xp.exp2(bits - whole)), whole))

    def multiply(self, a: Number, b: Number) -> Number:
        return a[0] * b[0], a[1] + b[1]

    def add(self, a: Number, b: Number) -> Number:
        x, y, exponent = self._align(a, b)
        return x + y, exponent

    def maximum(self, a: Number, b: Number) -> Number:
        x, y, exponent = self._align(a, b)
        return self.xp.maximum(x, y), exponent

    def renormalize(self, a: Number) -> Number:
        mantissa, shift = self.xp.frexp(a[0])
        # Zero takes an exponent below any other, so that it never sets the scale of a sum.
        return mantissa, self.xp.where(mantissa == 0, -1e300 if self.unbounded else np.int32(-(2**29)), a[1] + shift)

    def rescaler(self, a: Number) -> Number:
        return self.lift(self.xp.ones_like(a[0]))

    def log(self, a: Number) -> AnyArray:
        return self.xp.log(2 * a[0]) + self.xp.asarray(a[1] - 1, self.dtype) * math.log(2)

    def ratio(self, a: Number, b: Number) -> AnyArray:
        return a[0] / b[0] * self._power_of_two(self.xp.minimum(a[1] - b[1], np.finfo(self.dtype).maxexp))

    def _align(self, a: Number, b: Number) -> tuple[AnyArray, AnyArray, AnyArray]:
        exponent = self.xp.maximum(a[1], b[1])
        return a[0] * self._power_of_two(a[1] - exponent), b[0] * self._power_of_two(b[1] - exponent), exponent

    def _power_of_two(self, exponent: AnyArray) -> AnyArray:
        """Build the float from its bits: 0 below the range of its type, and infinity just above."""
        limits = np.finfo(self.dtype)
        biased = self.xp.asarray(self.xp.maximum(exponent + (limits.maxexp - 1), 0)).astype(f"int{limits.bits}")
        return (biased << limits.nmant).view(self.dtype)


def subsets(mask: int) -> list[int]:
    return [part for part in range(mask + 1) if part & mask == part]


@dataclass(frozen=True)
class Jet:
    """A value with its mixed derivatives along `order` directions.

    A jet is a tuple of base numbers. Part `s` is the derivative along the directions whose bits are set in `s`.
    Each part has its own range, so a derivative is right even where the value is zero.
    """

    base: Scaled | Wide
    order: int

    def lift(self, x: AnyArray, tangents: dict[int, AnyArray] | None = None) -> Number:
        """Convert floats, with their tangents along some of the directions."""
        parts = {0: x} | {1 << direction: tangent for direction, tangent in (tangents or {}).items()}
        return tuple(self.base.lift(parts.get(s, jnp.zeros_like(x))) for s in range(2**self.order))

    def exp(self, x: AnyArray, tangents: dict[int, AnyArray] | None = None) -> Number:
        """Convert logarithms, with their tangents along some of the directions."""
        base, parts = self.base, [self.base.exp(x)]
        for direction in range(self.order):
            tangent = base.lift((tangents or {}).get(direction, jnp.zeros_like(x)))
            parts += [base.renormalize(base.multiply(part, tangent)) for part in parts]
        return tuple(parts)

    def multiply(self, a: Number, b: Number, product: Any = None) -> Number:
        """Apply the product rule to `product`, which is the base's multiplication unless given."""
        product, parts = product or self.base.multiply, []
        for s in range(2**self.order):
            total = product(a[0], b[s])
            for part in subsets(s)[1:]:
                total = self.base.add(total, product(a[part], b[s ^ part]))
            parts.append(total)
        return tuple(parts)

    def add(self, a: Number, b: Number) -> Number:
        return tuple(map(self.base.add, a, b))

    def maximum(self, a: Number, b: Number) -> Number:
        (x,), (y,) = a, b  # a maximum is never differentiated
        return (self.base.maximum(x, y),)

    def renormalize(self, a: Number) -> Number:
        return tuple(map(self.base.renormalize, a))

    def log(self, a: Number) -> AnyArray:
        """The derivative of `log a` along all the directions, or with none the logarithm itself."""
        half = len(a) // 2
        return self.ratio(a[half:], a[:half]) if half else self.base.log(a[0])

    def ratio(self, a: Number, b: Number) -> AnyArray:
        """The derivative of `a / b` along all the directions."""
        quotient: list[AnyArray] = []
        for s, part in enumerate(a):
            known = [quotient[lower] * self.base.ratio(b[s ^ lower], b[0]) for lower in subsets(s)[:-1]]
            quotient.append(self.base.ratio(part, b[0]) - sum(known) if known else self.base.ratio(part, b[0]))
        return quotient[-1]
