"""What a distribution offers, and the term that the densities are built from."""

import abc
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._runtime import cached_jit

MAX_PARAMETERS = 3
"""Of a `Parametric` distribution."""

NEARLY_INFINITE = 1e7
"""Fits drive shapes and degrees of freedom past this, where the limit has more digits than the incomplete beta."""

_DIFFERENCE = 1e-5
_STIRLING_FROM = 16
_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)


class Distribution(abc.ABC):
    """An array of distributions, against which every `x` broadcasts. Concrete arrays give NumPy's, in float64."""

    is_count: ClassVar[bool] = False
    """Whether it is known to take whole numbers only. Its density is then a probability."""

    @abc.abstractmethod
    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """Independent draws, of a shape that the parameters broadcast to. It is for use under a trace."""

    def log_density(self, x: AnyArray) -> AnyArray:
        """-inf outside the support. Only if the kind `has_density`, and is no formula."""
        raise NotImplementedError

    def tail(self, x: AnyArray, *, upper: bool = False) -> AnyArray:
        """P(X <= x), or P(X > x), which keeps its digits where it is small. Only if the kind `has_cdf`."""
        raise NotImplementedError


class Parametric(Distribution):
    """A built-in distribution. Its first parameter is the linear predictor of a regression."""

    def __init__(self, *parameters: AnyArray) -> None:
        self.parameters = parameters

    @property
    def dtype(self) -> np.dtype[Any]:
        return jnp.result_type(self.parameters[0])

    @np.errstate(all="ignore")
    def log_density(self, x: AnyArray) -> AnyArray:
        # One compiled call, since `grad` without `jit` would compile each of its many operations apart.
        return (_compiled if is_traced(x, *self.parameters) else _log_density)(type(self), self.parameters, x)

    @np.errstate(all="ignore")
    def tail(self, x: AnyArray, *, upper: bool = False) -> AnyArray:
        return self._tail(namespace(x, *self.parameters), x, upper)

    @np.errstate(all="ignore")
    def moments(self) -> tuple[AnyArray, AnyArray]:
        """The mean and the variance."""
        return self._moments(namespace(*self.parameters))

    @property
    def ends(self) -> tuple[AnyArray, AnyArray]:
        """Of the support."""
        return -np.inf, np.inf

    def supports(self, x: AnyArray) -> AnyArray:
        return namespace(x).isfinite(x)

    def link(self, x: AnyArray) -> AnyArray:
        """Roughly the linear predictor under which `x` is typical. Fits start from it."""
        return x

    def statistics(self, x: AnyArray) -> tuple[AnyArray, ...] | None:
        """Sufficient statistics for a constant predictor, if there are any. `estimate` takes their means."""
        return None

    def estimate(self, *means: AnyArray) -> tuple[AnyArray, ...]:
        """The most likely parameters."""
        raise NotImplementedError

    support: ClassVar[str] = "finite numbers"
    """For a message."""
    _some_value: ClassVar[float] = 0.5

    @abc.abstractmethod
    def _log_density(self, xp: Any, x: AnyArray) -> AnyArray: ...

    @abc.abstractmethod
    def _tail(self, xp: Any, x: AnyArray, upper: bool) -> AnyArray: ...

    @abc.abstractmethod
    def _moments(self, xp: Any) -> tuple[AnyArray, AnyArray]: ...


def _log_density(class_: type[Parametric], parameters: tuple[AnyArray, ...], x: AnyArray) -> AnyArray:
    distribution, xp = class_(*parameters), namespace(x, *parameters)
    inside = distribution.supports(x)
    # A value outside the support is replaced before any arithmetic, or NaN would reach the gradient.
    return xp.where(inside, distribution._log_density(xp, xp.where(inside, x, distribution._some_value)), -np.inf)


_compiled = cached_jit(_log_density, static_argnums=0)


def special(xp: Any) -> Any:
    return scipy.special if xp is np else jax.scipy.special


def stirling_remainder(x: AnyArray) -> AnyArray:
    """log x! - (x log x - x) for x > 0, which is small where both terms are large."""
    xp = namespace(x)
    small, large = xp.where(x < _STIRLING_FROM, x, 1), xp.where(x < _STIRLING_FROM, _STIRLING_FROM, x)
    series = sum(term * (1 / large) ** (2 * i + 1) for i, term in enumerate(_STIRLING_SERIES))
    direct = special(xp).gammaln(small + 1) - small * xp.log(small) + small
    return xp.where(x < _STIRLING_FROM, direct, 0.5 * xp.log(2 * math.pi * large) + series)


def poisson_term(x: AnyArray, log_ratio: AnyArray) -> AnyArray:
    """log(mean^x exp(-mean) / x!) for any real x > 0, given log(mean / x).

    It is written around its peak, as in Loader's saddle-point method, since the plain terms cancel: in float32 they
    leave no digit at a count of a million. The binomial, gamma and beta densities are products of such terms.
    """
    return x * (log_ratio - namespace(log_ratio).expm1(log_ratio)) - stirling_remainder(x)


def binomial_term(successes: AnyArray, failures: AnyArray, log_p: AnyArray, log_q: AnyArray) -> AnyArray:
    """The log of a binomial probability, for any real numbers of successes and failures."""
    xp, both = namespace(successes, failures, log_p, log_q), (successes > 0) & (failures > 0)
    a, b = xp.where(both, successes, 1), xp.where(both, failures, 1)
    terms = poisson_term(a, log_p + xp.log1p(b / a)) + poisson_term(b, log_q + xp.log1p(a / b))
    return xp.where(
        both,
        terms + stirling_remainder(a + b),
        xp.where(successes > 0, log_p, 0) * successes + xp.where(failures > 0, log_q, 0) * failures,
    )


def log_sigmoid(x: AnyArray) -> AnyArray:
    return -namespace(x).logaddexp(0, -x)


def beta_tail(xp: Any, a: AnyArray, b: AnyArray, x: AnyArray, complement: AnyArray, upper: bool) -> AnyArray:
    """A tail of Beta(a, b) at x. `complement` is 1 - x, which the caller may know to more digits."""
    return incomplete_beta(xp, b, a, complement) if upper else incomplete_beta(xp, a, b, x)


def incomplete_beta(xp: Any, a: AnyArray, b: AnyArray, x: AnyArray) -> AnyArray:
    return scipy.special.betainc(a, b, x) if xp is np else _incomplete_beta(*jnp.broadcast_arrays(a, b, x))


@jax.custom_jvp
def _incomplete_beta(a: jax.Array, b: jax.Array, x: jax.Array) -> jax.Array:
    return jax.scipy.special.betainc(a, b, x)


@_incomplete_beta.defjvp
def _incomplete_beta_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    """JAX has no derivative in the two shapes, so those are central differences, which keep eight digits of float64."""
    a, b, x = primals
    da, db = (_DIFFERENCE * jnp.minimum(shape, jnp.sqrt(shape)) for shape in (a, b))
    at = _incomplete_beta(
        jnp.stack([a, a + da, a - da, a, a]), jnp.stack([b, b, b, b + db, b - db]), jnp.stack([x] * 5)
    )
    is_inside = (x > 0) & (x < 1)
    slope = jnp.where(is_inside, jax.scipy.stats.beta.pdf(jnp.where(is_inside, x, 0.5), a, b), 0)
    slopes = (at[1] - at[2]) / (2 * da), (at[3] - at[4]) / (2 * db), slope
    return at[0], jnp.stack([one * change for one, change in zip(slopes, tangents, strict=True)]).sum(0)
