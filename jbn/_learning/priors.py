"""Conjugate priors: for the tables of a network, or alone, on counts."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Self, TypeAlias

import jax
import numpy as np

from jbn._arrays import AnyArray, float_dtype, is_traced, namespace, real_array, to_device
from jbn._cpd.continuous import Kind
from jbn._cpd.table import Rows
from jbn._errors import ArgumentError, listing
from jbn._learning import dirichlet
from jbn._learning.gaussian import NormalInverseGamma
from jbn._model.arguments import check_key
from jbn._model.regressions import Regressions
from jbn._model.structure import Structure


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


def _result(array: AnyArray) -> jax.Array:
    return to_device(array.astype(float_dtype(array.dtype)))


@lru_cache(maxsize=64)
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
        return self._counts if is_traced(self._counts) else np.asarray(self._counts, np.float64)

    def _cells(self, shape: tuple[int, ...]) -> AnyArray:
        """The count in each cell of a table. A ValueError if they do not fit it."""
        return namespace(self._counts).broadcast_to(self._array, shape)

    def _shown(self, array: Any) -> str:
        return repr(array.tolist() if isinstance(array, np.ndarray | np.generic) and array.size <= 100 else array)


@jax.tree_util.register_pytree_node_class
class Dirichlet(_Counts):
    """A belief about the probabilities of some states, worth `alpha[..., state]` counts.

    As a prior for a table, `alpha` broadcasts to it: `Dirichlet(1.0)` puts one count in every cell.

    >>> die = Dirichlet([1, 1, 1]).update([4, 2, 0])
    >>> print(die, (9 * die.mean()).round())
    Dirichlet([5.0, 3.0, 1.0]) [5. 3. 1.]
    """

    def __init__(self, alpha: Any) -> None:
        self._counts = _amounts("The prior counts of a Dirichlet", alpha, positive=True)

    @property
    def alpha(self) -> jax.Array:
        """The counts."""
        return _result(self._array)

    def update(self, counts: Any) -> "Dirichlet":
        """The posterior, after seeing each state `counts[..., state]` times."""
        alpha, seen = self._beside(counts)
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

    def log_marginal_likelihood(self, counts: Any) -> jax.Array:
        """The log-probability that the next draws are one particular sequence with these counts."""
        return _result(self._log_sequence(*self._beside(counts)))

    def predictive(self, counts: Any) -> jax.Array:
        """The probability that the next draws have these counts, in any order (the Dirichlet-multinomial)."""
        alpha, seen = self._beside(counts)
        logs = dirichlet.log_chances_of_counts(_rows(alpha.shape), alpha.ravel(), seen.ravel())
        return _result(namespace(logs).exp(logs).reshape(alpha.shape[:-1]))

    def __repr__(self) -> str:
        return f"Dirichlet({self._shown(self._counts)})"

    @staticmethod
    def _log_sequence(alpha: AnyArray, seen: AnyArray) -> AnyArray:
        logs = dirichlet.log_marginal_likelihoods(_rows(alpha.shape), alpha.ravel(), seen.ravel())
        return logs.reshape(alpha.shape[:-1])

    def _beside(self, counts: Any) -> tuple[AnyArray, AnyArray]:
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
        return _rows(self._array.shape), self._array.ravel()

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

    def __init__(self, a: Any, b: Any) -> None:
        self._counts = _pair("The prior counts of a Beta", a, b, positive=True)

    @property
    def a(self) -> jax.Array:
        """The count of successes."""
        return _result(self._array[..., 1])

    @property
    def b(self) -> jax.Array:
        """The count of failures."""
        return _result(self._array[..., 0])

    def update(self, successes: Any, failures: Any) -> "Beta":
        """The posterior, after these outcomes."""
        return Beta.tree_unflatten(None, [self._both.update(_pair("Counts", successes, failures))._counts])

    def mean(self) -> jax.Array:
        """The expected probability, which is also the chance that the next trial succeeds."""
        return self._both.mean()[..., 1]

    def mode(self) -> jax.Array:
        """The most probable probability."""
        return self._both.mode()[..., 1]

    def interval(self, level: float = 0.95) -> tuple[jax.Array, jax.Array]:
        """The ends of the central credible interval."""
        low, high = self._both.interval(level)
        return low[..., 1], high[..., 1]

    def sample(self, key: jax.Array) -> jax.Array:
        """Draw the probability. For many draws, map over keys."""
        return self._both.sample(key)[..., 1]

    def log_marginal_likelihood(self, successes: Any, failures: Any) -> jax.Array:
        """The log-probability that the next trials are one particular sequence with these outcomes."""
        return self._both.log_marginal_likelihood(_pair("Counts", successes, failures))

    def predictive(self, successes: Any, failures: Any) -> jax.Array:
        """The probability that the next trials have these outcomes, in any order (the beta-binomial)."""
        return self._both.predictive(_pair("Counts", successes, failures))

    def __repr__(self) -> str:
        if not getattr(self._counts, "ndim", 0):  # whatever `jax.tree.map` put there
            return f"Beta({self._counts!r})"
        return f"Beta({self._shown(self._array[..., 1])}, {self._shown(self._array[..., 0])})"

    @property
    def _both(self) -> Dirichlet:
        return Dirichlet.tree_unflatten(None, [self._counts])


def _pair(what: str, successes: Any, failures: Any, *, positive: bool = False) -> AnyArray:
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

    def __init__(self, size: Any) -> None:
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


Single: TypeAlias = Dirichlet | Beta | BDeu | NormalInverseGamma

Prior: TypeAlias = Single | tuple[Single, Single] | Mapping[str, Single]
"""One prior for all the CPDs that it fits, a pair for the tables and the Gaussians, or one for each variable."""


def check_prior(prior: object, *, required: bool = False) -> None:
    """Refuse what is no prior, before any data is read."""
    if prior is None and not required:
        return
    if isinstance(prior, tuple | list) and sorted(isinstance(one, NormalInverseGamma) for one in prior) == [
        False,
        True,
    ]:
        prior = dict(enumerate(prior))
    for one in prior.values() if isinstance(prior, Mapping) else [prior]:
        if not isinstance(one, Single):
            raise ArgumentError(
                "A prior must be a Dirichlet, Beta or BDeu, such as jbn.Dirichlet(1.0), a NormalInverseGamma, a "
                f"pair of one of each sort, or a mapping from variables to those, not {one!r}."
            )


def _of_sort(prior: Prior | None, sort: type) -> Any:
    if isinstance(prior, Mapping):
        return {name: one for name, one in prior.items() if isinstance(one, sort)}
    return next((one for one in (prior if isinstance(prior, tuple | list) else [prior]) if isinstance(one, sort)), None)


def gaussian_priors(
    layout: Regressions, prior: Prior | None, *, required: bool = False
) -> dict[int, NormalInverseGamma]:
    """By position, the priors of the Gaussian variables that have one."""
    gaussians = {layout.name(one): one for one in layout if one.kind is Kind.GAUSSIAN}
    for name, one in prior.items() if isinstance(prior, Mapping) else ():
        has_table = layout.domain.position(name, continuous=True) not in layout.of
        if not (name in gaussians if isinstance(one, NormalInverseGamma) else has_table):
            raise ArgumentError(f"A {type(one).__name__} is no prior for the kind of CPD that {name!r} has.")
    given = _of_sort(prior, NormalInverseGamma)
    given = given if isinstance(given, Mapping) else dict.fromkeys(gaussians if given else (), given)
    if required and (absent := [name for name in gaussians if name not in given]):
        raise ArgumentError(
            f"A posterior needs a prior for every variable, and there is none for {listing(absent)}. Pass a pair, "
            "such as (jbn.Dirichlet(1.0), jbn.NormalInverseGamma())."
        )
    return {
        one.child: given[name]._spread(name, one.shape, len(one.inputs))
        for name, one in gaussians.items()
        if name in given
    }


def prior_counts(structure: Structure, prior: Prior | None, *, required: bool = False) -> AnyArray:
    """The prior's count for each entry of the flat buffer. It is zero for a variable that has no prior."""
    check_prior(prior, required=required)
    return _cells(structure, _of_sort(prior, _Counts), required)


def _cells(structure: Structure, prior: Any, required: bool) -> AnyArray:
    names = structure.domain.variables
    if not names or (prior is None and not required):
        return np.zeros(structure.offsets[-1])
    prior = {} if prior is None else prior
    if not isinstance(prior, Mapping):
        if not prior._array.ndim:  # one operation for all tables, which matters under a trace
            cells = np.diff(structure.offsets)
            return prior._array / np.repeat(cells if isinstance(prior, BDeu) else np.ones(len(cells)), cells)
        prior = dict.fromkeys(names, prior)
    structure.domain.positions(prior)
    if required and (absent := [name for name in names if name not in prior]):
        raise ArgumentError(f"A posterior needs a prior for every variable, and there is none for {listing(absent)}.")
    tables = []
    for name, family, shape in zip(names, structure.families, structure.shapes, strict=True):
        try:
            tables.append(prior[name]._cells(shape).ravel() if name in prior else np.zeros(math.prod(shape)))
        except ValueError:
            axes = ["rows", name] if family[-1] in structure.forms else [names[v] for v in family]
            raise ArgumentError(
                f"The prior {prior[name]!r} does not fit the table of {name!r}, which has shape {shape} and axes "
                f"{listing(axes)}. To give each variable its own, pass a mapping."
            ) from None
    return namespace(*tables).concatenate(tables)
