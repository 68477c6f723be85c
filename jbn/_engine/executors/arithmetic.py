"""The number systems in which a program runs. All are built on float64, and work in NumPy and in JAX.

`Plain` is fast, and turns a value into NaN before it could underflow. `Wide` has no limits of range, and takes over
for the cases in which that happened. `Jet` carries derivatives through either.
"""

import math
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import jax
import numpy as np

from jbn._arrays import AnyArray

Number: TypeAlias = Any
"""A pytree of arrays of one shape."""

SMALLEST = 2.0**-500
"""The product of two values this small is still a normal float64."""


def at(number: Number, index: object) -> Number:
    return jax.tree.map(lambda x: x[index], number)


class Arithmetic(Protocol):
    @property
    def xp(self) -> Any: ...

    def lift(self, x: AnyArray) -> Number:
        """Convert floats."""

    def exp(self, x: AnyArray) -> Number:
        """Convert logarithms."""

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

    xp: Any

    def lift(self, x: AnyArray) -> Number:
        return self.renormalize(x)

    def exp(self, x: AnyArray) -> Number:
        return self.xp.where(x == -np.inf, 0, self.renormalize(self.xp.maximum(self.xp.exp(x), SMALLEST / 2)))

    def multiply(self, a: Number, b: Number) -> Number:
        return a * b

    def add(self, a: Number, b: Number) -> Number:
        return a + b

    def maximum(self, a: Number, b: Number) -> Number:
        return self.xp.maximum(a, b)

    def renormalize(self, a: Number) -> Number:
        return self.xp.where((abs(a) < SMALLEST) & (a != 0), np.nan, a)

    def rescaler(self, a: Number) -> Number:
        return self.renormalize(1 / self.xp.where(a == 0, 1, self.xp.where(self.xp.isinf(a), np.nan, a)))

    def log(self, a: Number) -> AnyArray:
        return self.xp.log(a)

    def ratio(self, a: Number, b: Number) -> AnyArray:
        return a / b


@dataclass(frozen=True)
class Wide:
    """A mantissa, and an integer exponent of its own. Unlike a logarithm it keeps a sign and all its digits.

    With `unbounded` the exponent is held in a float, since the logarithm of a density can be of any size.
    """

    xp: Any
    unbounded: bool = False

    def lift(self, x: AnyArray) -> Number:
        return self.renormalize((x, np.float64(0) if self.unbounded else np.int32(0)))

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
        return self.xp.log(2 * a[0]) + (a[1] - 1) * math.log(2)

    def ratio(self, a: Number, b: Number) -> AnyArray:
        return a[0] / b[0] * self._power_of_two(self.xp.minimum(a[1] - b[1], 1024))

    def _align(self, a: Number, b: Number) -> tuple[AnyArray, AnyArray, AnyArray]:
        exponent = self.xp.maximum(a[1], b[1])
        return a[0] * self._power_of_two(a[1] - exponent), b[0] * self._power_of_two(b[1] - exponent), exponent

    def _power_of_two(self, exponent: AnyArray) -> AnyArray:
        """Build the float from its bits: 0 below the range of float64, and infinity at 1024."""
        biased = self.xp.asarray(self.xp.maximum(exponent + 1023, 0)).astype(np.int64)
        return (biased << 52).view(np.float64)


def subsets(mask: int) -> list[int]:
    return [part for part in range(mask + 1) if part & mask == part]


@dataclass(frozen=True)
class Jet:
    """A value with its mixed derivatives along `order` directions.

    A jet is a tuple of base numbers. Part `s` is the derivative along the directions whose bits are set in `s`.
    Each part has its own range, so a derivative is right even where the value is zero.
    """

    base: Arithmetic
    order: int

    @property
    def xp(self) -> Any:
        return self.base.xp

    def lift(self, x: AnyArray, tangents: dict[int, AnyArray] | None = None) -> Number:
        """Convert floats, with their tangents along some of the directions."""
        parts = {0: x} | {1 << direction: tangent for direction, tangent in (tangents or {}).items()}
        return tuple(self.base.lift(parts.get(s, self.xp.zeros_like(x))) for s in range(2**self.order))

    def exp(self, x: AnyArray, tangents: dict[int, AnyArray] | None = None) -> Number:
        """Convert logarithms, with their tangents along some of the directions."""
        base, parts = self.base, [self.base.exp(x)]
        for direction in range(self.order):
            tangent = base.lift((tangents or {}).get(direction, self.xp.zeros_like(x)))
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

    def rescaler(self, a: Number) -> Number:
        constant = self.base.rescaler(a[0])
        return (constant, *self.lift(self.xp.zeros_like(self.base.log(constant)))[1:])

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
