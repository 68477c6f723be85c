"""Conjugate priors: for the tables of a network, or alone, on counts."""

import math
from collections.abc import Sequence
from typing import Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from jbn._arguments import check_key
from jbn._arrays import AnyArray, as_array, float_dtype, is_traced, namespace, nan_if, real_array, widened
from jbn._cpd import Rows
from jbn._errors import ArgumentError, ModelError
from jbn._learning.priors import dirichlet
from jbn._runtime import cached, to_device


def _amounts(what: str, value: object, *, positive: bool) -> AnyArray:
    if (array := real_array(value)) is None:
        raise ArgumentError(f"{what} must be a number or a rectangular array of numbers, not {value!r}.")
    if is_traced(array):
        return array.astype(float_dtype(array.dtype))
    array = array.astype(np.float64)
    if (bad := ~np.isfinite(array) | (array <= 0 if positive else array < 0)).any():
        raise ArgumentError(
            f"{what} must be finite and {'positive' if positive else 'not negative'}, not {array[bad][0]:g}."
        )
    return array


def checked_counts(counts: AnyArray, owner: str) -> AnyArray:
    """Counts as they are, unless an update of their pytree has made one invalid: an error, or NaN under a trace."""
    invalid = ~((counts >= 0) & (counts < np.inf))
    if not is_traced(counts) and invalid.any():
        raise ModelError(
            f"This {owner} holds the count {counts[invalid][0]:g}. Counts must be finite and not negative."
        )
    return nan_if(invalid.any(), counts)


def _result(array: AnyArray) -> jax.Array:
    return to_device(array.astype(float_dtype(array.dtype)))


@cached
def _rows(shape: tuple[int, ...]) -> Rows:
    return Rows([shape])


class _Counts:
    """A pytree of one array, which is checked when a user gives it and not when JAX does."""

    _counts: AnyArray

    def tree_flatten(self) -> tuple[tuple[AnyArray], None]:
        return (self._counts,), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Sequence[AnyArray]) -> Self:
        prior = object.__new__(cls)
        (prior._counts,) = leaves
        return prior

    @property
    def _array(self) -> AnyArray:
        return widened(self._counts)

    @property
    def _checked(self) -> AnyArray:
        return checked_counts(self._array, "prior")

    def _cells(self, shape: tuple[int, ...]) -> AnyArray:
        """The count in each cell of a table. A ValueError if they do not fit it."""
        return namespace(self._counts).broadcast_to(self._checked, shape)

    def _shown(self, array: object) -> str:
        return repr(array.tolist() if isinstance(array, np.ndarray | np.generic) and array.size <= 100 else array)


@jax.tree_util.register_pytree_node_class
class Dirichlet(_Counts):
    """A belief about the probabilities of some states, worth `alpha[..., state]` counts.

    As a prior for a table, `alpha` broadcasts to it: `Dirichlet(1.0)` puts one count in every cell.

    >>> die = Dirichlet([1, 1, 1]).update([4, 2, 0])
    >>> print(die, (9 * die.mean()).round())
    Dirichlet([5.0, 3.0, 1.0]) [5. 3. 1.]
    """

    def __init__(self, alpha: ArrayLike) -> None:
        self._counts = _amounts("The prior counts of a Dirichlet", alpha, positive=True)

    @property
    def alpha(self) -> jax.Array:
        """The counts."""
        return _result(self._array)

    def update(self, counts: ArrayLike) -> "Dirichlet":
        """The posterior, after seeing each state `counts[..., state]` times."""
        alpha, seen = self._broadcast_with(counts)
        return Dirichlet.tree_unflatten(None, [alpha + seen])

    def mean(self) -> jax.Array:
        """The expected probabilities, which are also the predictive distribution of the next draw."""
        rows, alpha = self._flat()
        return self._shaped(rows.normalize(alpha))

    def mode(self) -> jax.Array:
        """The most probable probabilities."""
        return self._shaped(dirichlet.mode(*self._flat()))

    def interval(self, level: float = 0.95) -> tuple[jax.Array, jax.Array]:
        """The ends of the central credible interval of each probability."""
        low, high = dirichlet.interval(*self._flat(), level)
        return self._shaped(low), self._shaped(high)

    def sample(self, key: jax.Array) -> jax.Array:
        """Draw the probabilities. For many draws, map over keys."""
        check_key(key)
        rows, alpha = self._flat()
        return self._shaped(dirichlet.draw(key, rows, alpha, float_dtype(alpha.dtype)))

    def log_marginal_likelihood(self, counts: ArrayLike) -> jax.Array:
        """The log-probability that the next draws are one particular sequence with these counts."""
        alpha, seen = self._broadcast_with(counts)
        logs = dirichlet.log_marginal_likelihoods(_rows(alpha.shape), alpha.ravel(), seen.ravel())
        return _result(logs.reshape(alpha.shape[:-1]))

    def predictive(self, counts: ArrayLike) -> jax.Array:
        """The probability that the next draws have these counts, in any order (the Dirichlet-multinomial)."""
        alpha, seen = self._broadcast_with(counts)
        logs = dirichlet.log_dirichlet_multinomial(_rows(alpha.shape), alpha.ravel(), seen.ravel())
        return _result(namespace(logs).exp(logs).reshape(alpha.shape[:-1]))

    def __repr__(self) -> str:
        return f"Dirichlet({self._shown(self._counts)})"

    def _broadcast_with(self, counts: ArrayLike) -> tuple[AnyArray, AnyArray]:
        seen = _amounts("Counts", counts, positive=False)
        try:
            shape = np.broadcast_shapes(self._array.shape, seen.shape)
        except ValueError:
            shape = ()
        if not shape or seen.shape[-1:] != shape[-1:] or not shape[-1]:
            raise ArgumentError(
                f"Counts of shape {seen.shape} do not fit a prior of shape {self._array.shape}. "
                "Their last axis needs a count for each state."
            )
        return self._cells(shape), namespace(seen).broadcast_to(seen, shape)

    def _flat(self) -> tuple[Rows, AnyArray]:
        if not self._array.ndim or not self._array.size:
            raise ArgumentError(f"{self!r} does not say how many states there are. Give a count for each.")
        return _rows(self._array.shape), self._checked.ravel()

    def _shaped(self, flat: AnyArray) -> jax.Array:
        return _result(flat.reshape(self._array.shape))


@jax.tree_util.register_pytree_node_class
class Beta(_Counts):
    """A belief about the probability of success, worth `a` successes and `b` failures.

    Success is a variable's second state, so as a prior for a table it is `Dirichlet([b, a])`. The methods are those
    of `Dirichlet`, for that one probability.

    >>> coin = Beta(2, 2).update(7, 3)
    >>> print(coin, f"{coin.mean():.4f} {coin.mode():.4f}")
    Beta(9.0, 5.0) 0.6429 0.6667
    """

    def __init__(self, a: ArrayLike, b: ArrayLike) -> None:
        self._counts = _pair("The prior counts of a Beta", a, b, positive=True)

    @property
    def a(self) -> jax.Array:
        """The count of successes."""
        return _of_success(self._array)

    @property
    def b(self) -> jax.Array:
        """The count of failures."""
        return _result(self._array[..., 0])

    def update(self, successes: ArrayLike, failures: ArrayLike) -> "Beta":
        """The posterior, after these outcomes."""
        return Beta.tree_unflatten(None, [self._both.update(_pair("Counts", successes, failures))._counts])

    def mean(self) -> jax.Array:
        """The expected probability, which is also the chance that the next trial succeeds."""
        return _of_success(self._both.mean())

    def mode(self) -> jax.Array:
        """The most probable probability."""
        return _of_success(self._both.mode())

    def interval(self, level: float = 0.95) -> tuple[jax.Array, jax.Array]:
        """The ends of the central credible interval."""
        low, high = self._both.interval(level)
        return _of_success(low), _of_success(high)

    def sample(self, key: jax.Array) -> jax.Array:
        """Draw the probability. For many draws, map over keys."""
        return _of_success(self._both.sample(key))

    def log_marginal_likelihood(self, successes: ArrayLike, failures: ArrayLike) -> jax.Array:
        """The log-probability that the next trials are one particular sequence with these outcomes."""
        return self._both.log_marginal_likelihood(_pair("Counts", successes, failures))

    def predictive(self, successes: ArrayLike, failures: ArrayLike) -> jax.Array:
        """The probability that the next trials have these outcomes, in any order (the beta-binomial)."""
        return self._both.predictive(_pair("Counts", successes, failures))

    def __repr__(self) -> str:
        if not getattr(self._counts, "ndim", 0):  # whatever `jax.tree.map` put there
            return f"Beta({self._counts!r})"
        return f"Beta({self._shown(self._array[..., 1])}, {self._shown(self._array[..., 0])})"

    @property
    def _both(self) -> Dirichlet:
        return Dirichlet.tree_unflatten(None, [self._counts])


def _of_success(pairs: AnyArray) -> jax.Array:
    return _result(as_array(pairs)[..., 1])


def _pair(what: str, successes: ArrayLike, failures: ArrayLike, *, positive: bool = False) -> AnyArray:
    pair = [_amounts(what, amount, positive=positive) for amount in (failures, successes)]
    try:
        return namespace(*pair).stack(namespace(*pair).broadcast_arrays(*pair), -1)
    except ValueError:
        raise ArgumentError(f"{what} have the shapes {pair[1].shape} and {pair[0].shape}, which differ.") from None


@jax.tree_util.register_pytree_node_class
class BDeu(_Counts):
    """A prior worth `size` cases, spread evenly over each table. Equivalent graphs get equal marginal likelihoods.

    >>> BDeu(10)
    BDeu(10.0)
    """

    def __init__(self, size: ArrayLike) -> None:
        self._counts = _amounts("The size of a BDeu prior", size, positive=True)
        if self._counts.ndim:
            raise ArgumentError(f"The size of a BDeu prior must be one number, not {size!r}.")

    @property
    def size(self) -> jax.Array:
        """The equivalent sample size."""
        return _result(self._array)

    def __repr__(self) -> str:
        return f"BDeu({self._shown(self._counts)})"

    def _cells(self, shape: tuple[int, ...]) -> AnyArray:
        return super()._cells(shape) / max(math.prod(shape), 1)


def counts_of(prior: _Counts) -> AnyArray:
    """The number or the array that a prior was given."""
    return prior._array
