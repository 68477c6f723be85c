"""The built-in losses of a gradient fit, each with a number for each row. Equal instances share compiled code."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import has_tracers, is_tracing
from jbn._budget import budget_bytes
from jbn._errors import ArgumentError, EvidenceError, listing
from jbn._exact import BY_ROWS, Need, Question, discrete_question, log_prob, needs_own_plans, prune_continuous
from jbn._learning.gradient.rows import Loss
from jbn._learning.iterative import FitMethod, is_approximate
from jbn._learning.undirected import Criterion, log_pseudo_likelihoods, require_labels
from jbn._model import MarkovNetwork, Network, is_hybrid, parts_of, target_positions
from jbn._model.data import Cases, Data, cases_of
from jbn._runtime import processes
from jbn._sampling import loopy_propagation


@dataclass(frozen=True)
class RowLoss:
    """-log P(row), or -log P(targets | the rest of the row)."""

    targets: tuple[int, ...]
    budget: int
    by_rows: bool = False
    """Whether each row has plans of its own."""

    def __call__(self, net: Network, data: Data) -> jax.Array:
        method: Any = BY_ROWS if self.by_rows else "elimination"
        return _loss(partial(log_prob, net, method=method, memory_budget=self.budget), data, self.targets)


@dataclass(frozen=True)
class BetheLoss:
    """`RowLoss`, as loopy propagation approximates it."""

    targets: tuple[int, ...]

    def __call__(self, net: Any, data: Data) -> jax.Array:
        def log_total(evidence: Any) -> jax.Array:
            return loopy_propagation(net, evidence, targets=net.variables[0]).log_partition

        losses = _loss(log_total, data, self.targets)
        return losses + log_total(None) if isinstance(net, MarkovNetwork) and not self.targets else losses


@dataclass(frozen=True)
class PseudoLoss:
    """The sum of -log P(variable | its neighbours), over the targets if there are any."""

    targets: tuple[int, ...]

    def __call__(self, net: Any, data: Data) -> jax.Array:
        return -log_pseudo_likelihoods(net, cases_of(data), self.targets)


def _loss(log_total: Callable[[Any], jax.Array], data: Data, targets: tuple[int, ...]) -> jax.Array:
    joint = log_total(data)
    if not targets:
        return -joint
    return jnp.where(joint == -np.inf, np.inf, log_total(cases_of(data).without(targets)) - joint)


def choose_loss(
    net: Network | MarkovNetwork,
    data: Cases,
    targets: str | Iterable[str] | None,
    loss: Loss | None,
    objective: Criterion,
    method: FitMethod,
    budget: float,
) -> Loss:
    approximate, is_pseudo = is_approximate(method, net), objective == "pseudo-likelihood"
    if approximate + is_pseudo + (loss is not None) > 1:
        raise ArgumentError("Each of loss, objective and method replaces the likelihood, so pass only one of them.")
    if loss is not None:
        if targets is not None or not callable(loss):
            raise ArgumentError("loss must be a function of (network, data), and cannot be combined with targets.")
        return loss
    positions = () if targets is None else tuple(sorted(target_positions(data.domain, targets, continuous=True)))
    if absent := [data.domain.by_position[v] for v in positions if v not in data.with_evidence]:
        raise EvidenceError(f"The data has no column for the targets {listing(absent)}.")
    if is_pseudo:
        require_labels(data)
        return PseudoLoss(positions)
    return BetheLoss(positions) if approximate else RowLoss(positions, budget_bytes(budget))


def planned_loss(loss: Loss, net: Network | MarkovNetwork, data: Cases, others: object) -> Loss:
    """Give the rows plans of their own if they need them. That takes one process, and no tracer among the arguments."""
    if not (isinstance(loss, RowLoss) and isinstance(net, Network) and data.domain.variables):
        return loss
    if has_tracers(net, data, others) or is_tracing() or processes.are_several():
        return loss
    parts, verdicts = parts_of(net), []
    for cases in (data, data.without(loss.targets)) if loss.targets else (data,):
        if is_hybrid(net):
            continuous = prune_continuous(parts, cases, (), loss.budget, narrowest=True)
            cases = discrete_question(cases, continuous, Question((), (), Need.PROBABILITY, None, loss.budget))[0]
        verdicts.append(needs_own_plans(parts.expansion, cases, loss.budget))
    return replace(loss, by_rows=any(verdicts))
