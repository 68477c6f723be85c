"""What gradient fitting minimises, and one step on it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp

from jbn._arrays import AnyArray, is_traced
from jbn._errors import ArgumentError
from jbn._learning.estimation import free_entries
from jbn._learning.gradient.rows import Loss, WeightedRows
from jbn._learning.iterative import Location, LogPrior, checked_path, fixed_positions, log_prior
from jbn._learning.priors import ColumnSizes, Prior, prior_counts
from jbn._learning.statistics import Scatter
from jbn._learning.ties import NO_TIES, Ties
from jbn._learning.undirected import Ridge, ridge_of
from jbn._model import MarkovNetwork, Network, as_network, parts_of

if TYPE_CHECKING:
    from optax import GradientTransformation

Optimizer: TypeAlias = "GradientTransformation"
Carry: TypeAlias = tuple[jax.Array, Any]
"""The unconstrained parameters, and the optimiser's state."""
Steps: TypeAlias = Callable[[Carry, int, int], tuple[Carry, AnyArray]]
"""It gets the number of steps so far and the number to take, and returns the objective before each too."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Objective:
    """mean loss - log prior / total weight, as a function of the unconstrained parameters of `net`."""

    net: Any
    """A `Network` or a `MarkovNetwork`."""
    prior: LogPrior | Ridge | None
    total_weight: AnyArray
    loss: Loss = field(metadata={"static": True})
    fixed: tuple[int, ...] = field(metadata={"static": True})
    ties: Ties = field(default=NO_TIES, metadata={"static": True})
    """The parameters of a follower are not read."""

    def network(self, params: jax.Array) -> Any:
        moved = self.net.constrain(params)
        if not (self.fixed or self.ties):
            return moved
        old, new = parts_of(self.net), parts_of(moved)
        custom = {v: old.custom_cpds[v] if v in self.fixed else cpd for v, cpd in new.custom_cpds.items()}
        parameters = jnp.where(self._free, new.parameters, old.parameters)
        coefficients = jnp.where(old.regressions.entries_of(self.fixed), old.coefficients, new.coefficients)
        parameters, coefficients = self.ties.shared_entries(parameters), self.ties.shared_coefficients(coefficients)
        mixed = replace(
            new, parameters=parameters, custom_cpds=self.ties.shared_cpds(custom), coefficients=coefficients
        )
        return as_network(mixed if is_traced(old.parameters) else mixed.with_origin(new.origin))

    def __call__(self, params: jax.Array, rows: WeightedRows) -> tuple[jax.Array, jax.Array]:
        """The value, and a mask of the impossible rows."""
        value, impossible = rows.mean_loss(self.loss, net := self.network(params))
        if isinstance(self.prior, Ridge):
            value = value + self.prior.at(params) / self.total_weight
        elif self.prior is not None:
            parts, alpha = parts_of(net), jnp.where(self._free & (parts_of(self.net).entries > 0), self.prior.alpha, 0)
            term = self.prior._replace(alpha=alpha).at(parts.regressions, parts.entries, parts.checked_coefficients)
            value = value - term / self.total_weight
        return value.astype(params.dtype), impossible

    def value(self, params: jax.Array, rows: WeightedRows) -> jax.Array:
        return self(params, rows)[0]

    @property
    def _free(self) -> AnyArray:
        net = parts_of(self.net)
        return free_entries(net.structure, (*self.fixed, *net.regressions.logistic_cpds))


def make_objective(
    net: Network | MarkovNetwork,
    total_weight: AnyArray,
    sizes: ColumnSizes,
    loss: Loss,
    prior: Prior | None,
    fixed: str | Iterable[str] = (),
    checkpoint: Location = None,
    l2: float = 0.0,
    ties: Ties = NO_TIES,
    scatter: Scatter | None = None,
) -> Objective:
    if isinstance(net, MarkovNetwork):
        if prior is not None or fixed:
            raise ArgumentError(
                "`prior` and `fixed` are for the tables of a Bayesian network. Put a penalty in `loss`, or pass l2."
            )
        return Objective(net, ridge_of(net, l2), total_weight, loss, ())
    positions, parts, term = fixed_positions(net, fixed), parts_of(net), None
    if prior is not None:
        alpha = prior_counts(parts.structure, prior)
        term = log_prior(parts, prior, alpha, positions, sizes, checked_path(checkpoint), ties, scatter)
    return Objective(net, term, total_weight, loss, positions, ties)


def check_optimizer(optimizer: object) -> None:
    if not (callable(getattr(optimizer, "init", None)) and callable(getattr(optimizer, "update", None))):
        raise ArgumentError(f"optimizer must be an optax optimiser, such as optax.adam(0.1), not {optimizer!r}.")


def take_step(optimizer: Optimizer, objective: Objective, rows: WeightedRows, carry: Carry) -> tuple[Carry, jax.Array]:
    return update(optimizer, lambda params: objective.value(params, rows), carry)


def update(
    optimizer: Optimizer,
    function: Callable[[jax.Array], jax.Array],
    carry: Carry,
    value_and_grad: tuple[jax.Array, jax.Array] | None = None,
) -> tuple[Carry, jax.Array]:
    """One step of an optimiser on a function, and the function's value before it."""
    import optax

    params, state = carry
    value, gradient = value_and_grad or jax.value_and_grad(function)(params)
    # Line searches, as in L-BFGS, need the function itself. Other optimisers ignore it.
    extras = {"value": value, "grad": gradient, "value_fn": function}
    updates, state = optax.with_extra_args_support(optimizer).update(gradient, state, params, **extras)
    return (jnp.asarray(optax.apply_updates(params, updates)), state), value
