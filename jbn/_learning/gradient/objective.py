"""What gradient fitting minimises, and one step on it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, Host
from jbn._budget import MEMORY_BUDGET, budget_bytes
from jbn._errors import ArgumentError, EvidenceError, listing
from jbn._exact import log_prob
from jbn._gaussian import observed_cells
from jbn._learning.data.reading import Reading, Weights, empty_data, is_stream
from jbn._learning.estimation.coefficients import Priors, log_penalties
from jbn._learning.estimation.point_estimates import free_entries
from jbn._learning.iterative.checkpoints import Location, checked_path
from jbn._learning.iterative.priors import iterative_prior
from jbn._learning.iterative.starts import column_scatter, column_sizes
from jbn._learning.iterative.survey import check_resolution, fixed_positions, log_prior
from jbn._learning.priors.for_model import Prior, prior_counts
from jbn._learning.priors.gaussian import ColumnSizes
from jbn._model import (
    MarkovNetwork,
    Network,
    as_network,
    check_parameters,
    directed_domain_of,
    domain_of,
    parts_of,
    target_positions,
)
from jbn._model.data import Cases, Data, Evidence, as_data, cases_of
from jbn._runtime import cached_jit

if TYPE_CHECKING:
    from optax import GradientTransformation

Loss: TypeAlias = Callable[[Network, Data], jax.Array]
"""A loss for each row, or their mean."""


@dataclass(frozen=True)
class RowLoss:
    """Minus the log-probability of each row, or of its targets given the rest. Equal ones share compiled code."""

    targets: tuple[int, ...]
    budget: int

    def __call__(self, net: Network, data: Data) -> jax.Array:
        joint = log_prob(net, data, memory_budget=self.budget)
        if not self.targets:
            return -joint
        given = log_prob(net, cases_of(data).without(self.targets), memory_budget=self.budget)
        return jnp.where(joint == -np.inf, np.inf, given - joint)


def choose_loss(
    net: Network | MarkovNetwork, data: Cases, targets: str | Iterable[str] | None, loss: Loss | None, budget: float
) -> Loss:
    if loss is not None:
        if targets is not None or not callable(loss):
            raise ArgumentError("loss must be a function of (network, data), and cannot be combined with targets.")
        return loss
    positions = () if targets is None else target_positions(data.domain, targets, continuous=True)
    if absent := [data.domain.by_position[v] for v in positions if v not in data.with_evidence]:
        raise EvidenceError(f"The data has no column for the targets {listing(absent)}.")
    return RowLoss(tuple(sorted(positions)), budget_bytes(budget))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Objective:
    """The mean loss of a row, less that row's share of the prior's term."""

    net: Any
    prior: tuple[AnyArray, Priors] | None
    """The counts of the tables, and the priors of the Gaussians."""
    total_weight: AnyArray
    loss: Loss = field(metadata={"static": True})
    fixed: tuple[int, ...] = field(metadata={"static": True})

    def network(self, params: jax.Array) -> Any:
        moved = self.net.constrain(params)
        if not self.fixed:
            return moved
        old, new = parts_of(self.net), parts_of(moved)
        custom = {v: old.custom_cpds[v] if v in self.fixed else cpd for v, cpd in new.custom_cpds.items()}
        parameters = jnp.where(self._free, new.parameters, old.parameters)
        coefficients = jnp.where(old.regressions.entries_of(self.fixed), old.coefficients, new.coefficients)
        return as_network(replace(new, parameters=parameters, custom_cpds=custom, coefficients=coefficients))

    def __call__(self, params: jax.Array, data: Cases, weights: AnyArray | None) -> tuple[jax.Array, jax.Array]:
        """Return the value, and which rows are impossible. `weights` must average 1 over all the data."""
        net = self.network(params)
        value, impossible = self.mean_loss(net, data, weights)
        if self.prior is not None:
            (alpha, priors), now = self.prior, parts_of(net)
            alpha = jnp.where(self._free & (parts_of(self.net).entries > 0), alpha, 0)
            term = log_prior(alpha, now.entries) + log_penalties(now.regressions, priors, now.checked_coefficients)
            value = value - term / self.total_weight
        return value.astype(params.dtype), impossible

    def minibatch(self, rows: Any, chosen: jax.Array) -> Any:
        return jax.tree.map(lambda x: x[chosen], rows)

    def marked_rows(self, rows: Any, marked: jax.Array) -> Host:
        return np.flatnonzero(marked)

    def losses(self, net: Any, data: Any) -> Any:
        """A user's loss gets its rows as `Data`."""
        rows: Any = as_data(data) if isinstance(data, Cases) else data
        return self.loss(net, rows)

    def mean_loss(self, net: Any, data: Cases, weights: AnyArray | None) -> tuple[jax.Array, jax.Array]:
        losses = jnp.asarray(self.losses(net, data))
        if losses.shape != data.shape and (losses.shape or weights is not None):
            also = "" if weights is not None else ", or one number"
            raise ArgumentError(
                f"loss must return a number for each row, {data.shape}{also}, not shape {losses.shape}."
            )
        impossible = jnp.zeros(data.shape, bool)
        if losses.shape:
            counted = jnp.ones(data.shape, losses.dtype) if weights is None else weights
            impossible = (losses == np.inf) & (counted > 0)
            losses = (jnp.where(losses == np.inf, 0, losses) * jnp.where(counted < 0, np.nan, counted)).mean()
        return losses, impossible

    @property
    def _free(self) -> AnyArray:
        net = parts_of(self.net)
        return free_entries(net.structure, (*self.fixed, *net.regressions.logistic_cpds))


def prior_and_fixed(
    net: Any, prior: Prior | None, fixed: str | Iterable[str], sizes: ColumnSizes, checkpoint: Location = None
) -> tuple[tuple[AnyArray, Priors] | None, tuple[int, ...]]:
    if isinstance(net, MarkovNetwork):
        if prior is not None or fixed:
            raise ArgumentError(
                "`prior` and `fixed` are for the tables of a Bayesian network. Put a penalty in `loss`."
            )
        return None, ()
    held, whole = fixed_positions(net, fixed), parts_of(net)
    if prior is None:
        return None, held
    alpha = prior_counts(whole.structure, prior)
    return (alpha, iterative_prior(whole, prior, alpha, held, sizes, checked_path(checkpoint))), held


def check_optimizer(optimizer: object) -> None:
    if not (callable(getattr(optimizer, "init", None)) and callable(getattr(optimizer, "update", None))):
        raise ArgumentError(f"optimizer must be an optax optimiser, such as optax.adam(0.1), not {optimizer!r}.")


@partial(cached_jit, static_argnums=1)
def step(
    objective: Objective, optimizer: "GradientTransformation", params: jax.Array, state: Any, data: Cases, weights: Any
) -> tuple[jax.Array, Any, jax.Array]:
    return update(optimizer, lambda moved: objective(moved, data, weights)[0], params, state)


def update(
    optimizer: "GradientTransformation",
    value_of: Callable[[jax.Array], jax.Array],
    params: jax.Array,
    state: Any,
    known: Any = None,
) -> tuple[jax.Array, Any, jax.Array]:
    """`known` is the value and the gradient, if they are at hand."""
    import optax

    value, gradient = known or jax.value_and_grad(value_of)(params)
    # Line searches, as in L-BFGS, need the function itself. Other optimisers ignore it.
    extras = {"value": value, "grad": gradient, "value_fn": value_of}
    updates, state = optax.with_extra_args_support(optimizer).update(gradient, state, params, **extras)
    return jnp.asarray(optax.apply_updates(params, updates)), state, value


def with_certainties(data: Cases, loss: Loss) -> Cases:
    """Mark the complete columns, which cut the graph. A user's loss might hide cells, so it gets no such promise."""
    if not isinstance(loss, RowLoss) or data.is_traced:
        return data
    return replace(data, always_observed=tuple(np.flatnonzero(observed_cells(data).all(0)).tolist()))


def gradient_step(
    net: Network | MarkovNetwork,
    optimizer: "GradientTransformation",
    params: jax.Array,
    state: Any,
    batch: Evidence,
    *,
    prior: Prior | None = None,
    num_rows: float | None = None,
    targets: str | Iterable[str] | None = None,
    loss: Loss | None = None,
    fixed: str | Iterable[str] = (),
    weights: Weights = None,
    memory_budget: float = MEMORY_BUDGET,
) -> tuple[jax.Array, Any, jax.Array]:
    """Take one step of `fit_gradient`, and return the new parameters, the optimiser's state, and the loss before it.

    It is pure, for loops of your own. The loss is the mean over the batch. A prior is weighed against `num_rows`, the
    size of all the data, which is by default the batch's. Impossible rows add nothing.

    >>> import jbn, optax
    >>> net, optimizer = jbn.examples.sprinkler(), optax.adam(0.1)
    >>> batch, params = net.encode({"Cloudy": [0, 1, 1, 1]}), net.unconstrain()
    >>> state = optimizer.init(params)
    >>> for _ in range(200):
    ...     params, state, loss = gradient_step(net, optimizer, params, state, batch)
    >>> print(np.array(net.constrain(params).table("Cloudy")).round(2))
    [0.25 0.75]
    """
    domain = domain_of(net) if isinstance(net, MarkovNetwork) else directed_domain_of(net, continuous=True)
    check_parameters(net)
    check_optimizer(optimizer)
    if is_stream(batch):
        raise ArgumentError("gradient_step takes one batch. Call it for each batch of the stream.")
    reading = Reading(batch, weights)
    data, amounts, _ = reading.batch(domain, next(iter(reading)))
    total = len(data) if amounts is None else amounts.sum()
    if isinstance(total, int | float) and not total:
        raise empty_data(len(data))
    if isinstance(num_rows, int | float) and not num_rows > 0:
        raise ArgumentError(f"num_rows must be positive, not {num_rows!r}.")
    check_resolution(net, data)
    sizes = column_sizes(column_scatter(data, np.ones(len(data)) if amounts is None else amounts))
    penalty, held = prior_and_fixed(net, prior, fixed, sizes)
    objective = Objective(
        net,
        penalty,
        total * 1.0 if num_rows is None else num_rows * 1.0,
        choose_loss(net, data, targets, loss, memory_budget),
        held,
    )
    relative = None if amounts is None else amounts * (len(data) / total)
    moved: tuple[jax.Array, Any, jax.Array] = step(objective, optimizer, params, state, data, relative)
    return moved
