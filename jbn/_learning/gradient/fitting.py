"""Fitting by gradient, with any optax optimiser."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

import jax

from jbn._arrays import has_tracers, is_traced
from jbn._budget import MEMORY_BUDGET
from jbn._errors import ArgumentError
from jbn._gaussian import inexact_cases, observe_determined
from jbn._graph import DAG
from jbn._learning.data import Observations, States, Weights, batches, empty_data, is_stream
from jbn._learning.gradient.loop import Descent, descend
from jbn._learning.gradient.losses import BetheLoss, PseudoLoss, RowLoss, choose_loss, planned_loss
from jbn._learning.gradient.objective import check_optimizer, make_objective, take_step
from jbn._learning.gradient.rows import Loss, weighted_rows
from jbn._learning.iterative import (
    Fit,
    FitMethod,
    FitOptions,
    Location,
    advising_approximation,
    check_informed,
    check_resolution,
    column_scatter,
    complete_columns,
    remembering,
    survey_data,
    survey_undirected,
    warn_of_symmetry,
    warn_of_unsettled_rows,
    with_ties,
)
from jbn._learning.priors import Prior, check_prior, column_sizes
from jbn._learning.ties import Tied, named_groups
from jbn._learning.undirected import Criterion, check_conditionals, check_objective
from jbn._model import (
    MarkovNetwork,
    Network,
    check_parameters,
    directed_domain_of,
    domain_of,
    dtype_of,
    is_hybrid,
    parts_of,
)
from jbn._model.data import Evidence, check_range
from jbn._runtime import across_devices, cached_jit

if TYPE_CHECKING:
    from optax import GradientTransformation, OptState

_one_step = cached_jit(take_step, static_argnums=0)


@across_devices
def fit_gradient(
    net: Network | MarkovNetwork | DAG,
    data: Observations,
    optimizer: "GradientTransformation",
    *,
    num_steps: int,
    key: jax.Array | None = None,
    batch_size: int | None = None,
    prior: Prior | None = None,
    targets: str | Iterable[str] | None = None,
    loss: Loss | None = None,
    objective: Criterion = "likelihood",
    method: FitMethod = "elimination",
    l2: float = 0.0,
    fixed: str | Iterable[str] = (),
    tied: Tied = None,
    weights: Weights = None,
    states: States | None = None,
    tol: float = 1e-3,
    checkpoint: Location = None,
    progress: bool = True,
    memory_budget: float = MEMORY_BUDGET,
) -> Fit:
    """Maximise the likelihood of rows, which may have missing cells, with an optax optimiser. Zeros stay zero.

    With `targets` it is the likelihood of those variables given the others. With `loss(net, data)`, which returns a
    number for each row or their mean, that is minimised instead, and `history` holds its mean. Each step uses all
    rows, or `batch_size` random ones, which needs a `key`. It takes all `num_steps`, and has converged if no
    derivative of the mean loss then exceeds `tol`. The other arguments are those of `fit_em`, and for a
    `MarkovNetwork`, `objective` and `l2` are those of `fit`.

    >>> import jbn, numpy as np, optax
    >>> result = fit_gradient(jbn.DAG({"Toss": []}), {"Toss": [0, 1, 1, 1]}, optax.adam(0.1), num_steps=200)
    >>> print(result.converged, np.array(result.network.table("Toss")).round(2))
    True [0.25 0.75]
    """
    check_prior(prior)
    if is_stream(data):
        raise ArgumentError("fit_gradient takes one table. For a stream, call jbn.gradient_step on each batch.")
    groups = named_groups(tied, net)
    if isinstance(net, MarkovNetwork):
        survey = survey_undirected(net, data, weights, states)
    else:
        survey, fixed = with_ties(survey_data(net, data, weights, states, tied=groups), groups, fixed)
    assert survey.batch is not None
    start, cases, summary = survey.start, survey.batch.data, survey.summary
    check_objective(start, objective, l2)
    row_loss = choose_loss(start, cases, targets, loss, objective, method, memory_budget)
    goal = make_objective(
        start, summary.total_weight, summary.sizes, row_loss, prior, fixed, checkpoint, l2, survey.ties, summary.scatter
    )
    if isinstance(row_loss, PseudoLoss) and not has_tracers(start, survey.batch):
        check_conditionals(start, survey.batch, row_loss.targets)
    if isinstance(row_loss, RowLoss | BetheLoss) and isinstance(start, Network):
        check_informed(survey, goal.fixed)
        # Inside the compiled loop, a row with no closed form would only be NaN.
        for rows in (cases, cases.without(row_loss.targets)) if is_hybrid(start) and not cases.is_traced else ():
            parts = parts_of(start)
            inexact_cases(parts.regressions, range(len(start.variables)), observe_determined(parts, rows), (), True)
    check_range(cases, dtype_of(start))
    check_resolution(start, cases)  # rounding may make the fit diverge
    settings = Descent(optimizer, num_steps, key, batch_size, tol, progress, checkpoint, memory_budget)
    with advising_approximation("fit_gradient", start) if isinstance(row_loss, RowLoss) else nullcontext():
        goal = replace(goal, loss=planned_loss(row_loss, start, cases, (prior, summary, key)))
        fit = descend(goal, survey, settings, custom_loss=loss is not None)
    check_resolution(fit.network, cases)
    if isinstance(start, Network):
        warn_of_symmetry(fit.network, summary, goal.fixed, "Start from random tables, or from fit_em's.")
    if isinstance(row_loss, BetheLoss):
        warn_of_unsettled_rows(fit.network, [survey.batch], row_loss.targets)
    is_likelihood = isinstance(row_loss, RowLoss | BetheLoss) and not row_loss.targets
    options = FitOptions(prior, groups, tuple(fixed), summary.total_weight, is_likelihood)
    return remembering(replace(fit, approximate=isinstance(row_loss, BetheLoss | PseudoLoss)), options)


def gradient_step(
    net: Network | MarkovNetwork,
    optimizer: "GradientTransformation",
    params: jax.Array,
    state: "OptState",
    batch: Evidence,
    *,
    prior: Prior | None = None,
    num_rows: float | None = None,
    targets: str | Iterable[str] | None = None,
    loss: Loss | None = None,
    objective: Criterion = "likelihood",
    method: FitMethod = "elimination",
    l2: float = 0.0,
    fixed: str | Iterable[str] = (),
    weights: Weights = None,
    memory_budget: float = MEMORY_BUDGET,
) -> tuple[jax.Array, "OptState", jax.Array]:
    """Take one step of `fit_gradient`, and return the new parameters, the optimiser's state, and the loss before it.

    It is pure, for loops of your own. The loss is the mean over the batch. A prior is weighed against `num_rows`, the
    size of all the data, which is by default the batch's. Impossible rows add nothing.

    >>> import jbn, numpy as np, optax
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
    [rows] = batches(domain, batch, weights)
    if not is_traced(total := rows.weights_or_ones().sum()) and not total:
        raise empty_data(len(rows.data))
    if isinstance(num_rows, int | float) and not num_rows > 0:
        raise ArgumentError(f"num_rows must be positive, not {num_rows!r}.")
    check_resolution(net, rows.data)
    sizes = column_sizes(column_scatter(rows.data, rows.weights_or_ones()))
    check_objective(net, objective, l2)
    row_loss = choose_loss(net, rows.data, targets, loss, objective, method, memory_budget)
    goal = make_objective(net, total if num_rows is None else num_rows * 1.0, sizes, row_loss, prior, fixed, l2=l2)
    weighted = weighted_rows(rows, total, custom_loss=loss is not None)
    with advising_approximation("gradient_step", net) if isinstance(row_loss, RowLoss) else nullcontext():
        goal = replace(goal, loss=planned_loss(row_loss, net, rows.data, (prior, total, params, state)))
        if isinstance(goal.loss, RowLoss) and goal.loss.by_rows and is_hybrid(net):
            weighted = replace(weighted, data=replace(weighted.data, always_observed=complete_columns(rows.data)))
        (params, state), value = _one_step(optimizer, goal, weighted, (params, state))
    return params, state, value
