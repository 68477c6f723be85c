"""Fitting by gradient, with any optax optimiser."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, is_traced
from jbn._errors import ArgumentError, FitError, listing
from jbn._exact.posteriors import log_prob
from jbn._exact.question import MEMORY_BUDGET
from jbn._exact.reach import inexact_cases
from jbn._graph.dag import DAG
from jbn._learning import iterative
from jbn._learning.batches import Observations, Weights, is_stream
from jbn._learning.iterative import Fit
from jbn._learning.layout import States
from jbn._learning.objective import (
    Loss,
    Objective,
    check_optimizer,
    choose_loss,
    prior_and_fixed,
    step,
    with_certainties,
)
from jbn._learning.prior_layout import Prior, check_prior
from jbn._model.arguments import check_key, tolerance, whole_number
from jbn._model.data import Data
from jbn._model.hybrid import HybridNetwork
from jbn._model.markov import MarkovNetwork
from jbn._model.network import Network
from jbn._model.validity import check_range
from jbn._progress import Pace, progress_bar

if TYPE_CHECKING:
    from optax import GradientTransformation

_STEPS_PER_CALL = 1024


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
    fixed: str | Iterable[str] = (),
    weights: Weights = None,
    states: States | None = None,
    tol: float = 1e-3,
    progress: bool = True,
    memory_budget: float = MEMORY_BUDGET,
) -> Fit:
    """Maximise the likelihood of rows, which may have missing cells, with an optax optimiser. Zeros stay zero.

    With `targets` it is the likelihood of those variables given the others. With `loss(net, data)`, which returns a
    number for each row or their mean, that is minimised instead, and `history` holds its mean. Each step uses all
    rows, or `batch_size` random ones, which needs a `key`. It takes all `num_steps`, and has converged if no
    derivative of the mean loss then exceeds `tol`. The other arguments are those of `fit_em`.

    >>> import jbn, optax
    >>> found = fit_gradient(jbn.DAG({"Toss": []}), {"Toss": [0, 1, 1, 1]}, optax.adam(0.1), num_steps=200)
    >>> print(found.converged, np.array(found.network.table("Toss")).round(2))
    True [0.25 0.75]
    """
    check_prior(prior)
    if is_stream(data):
        raise ArgumentError("fit_gradient takes one table. For a stream, call jbn.gradient_step on each batch.")
    undirected = isinstance(net, MarkovNetwork)
    found = iterative.survey(net, data, weights, states, False, undirected)
    assert found.batch is not None
    penalty, held = prior_and_fixed(found.start, prior, fixed)
    chosen = choose_loss(found.start, found.batch.data, targets, loss, memory_budget)
    if loss is None and not undirected:
        iterative.check_informed(found, held)
        require_exact(found.start, found.batch.data, chosen.targets)  # type: ignore[attr-defined]
    objective = Objective(found.start, penalty, found.total_weight, chosen, held)
    fit = descend(objective, found, optimizer, num_steps, key, batch_size, tol, progress, own_loss=loss is not None)
    if not undirected and not fit.network._is_traced:
        iterative.warn_of_symmetry(fit.network, found.hidden, held, "Start from random tables, or from fit_em's.")
    return fit


def require_exact(net: Network, data: Data, targets: tuple[int, ...]) -> None:
    """Inside the compiled loop, a row with no closed form would only be NaN."""
    if isinstance(net, HybridNetwork) and not data._is_traced:
        for rows in (data, data._without(targets)):
            inexact_cases(net._layout, range(len(net.variables)), rows, (), True)


def descend(
    objective: Objective,
    found: iterative.Survey,
    optimizer: "GradientTransformation",
    num_steps: int,
    key: jax.Array | None,
    batch_size: int | None,
    tol: float,
    progress: bool,
    *,
    own_loss: bool = False,
) -> Fit:
    check_optimizer(optimizer)
    num_steps, tol = whole_number("num_steps", num_steps), tolerance(tol)
    if key is not None:
        check_key(key, "key")
    if batch_size is not None:
        batch_size = whole_number("batch_size", batch_size)
        if key is None:
            raise ArgumentError("Minibatches are random, so they need a key, such as key=jax.random.key(0).")
    assert found.batch is not None
    data, weights, _ = found.batch
    check_range(getattr(data, "data", data), found.start._dtype)
    weights = None if weights is None else weights * (found.rows / found.total_weight)
    rows = jax.tree.map(jnp.asarray, (with_certainties(data, objective.loss), weights))
    size = None if batch_size is None or batch_size >= found.rows else batch_size
    params = found.start.unconstrain()
    carry = params, optimizer.init(params)
    scale = 1 if own_loss else -found.total_weight

    first, impossible, _ = _judge(objective, params, rows)
    if is_traced(first, key):
        (params, _), values = _descend(objective, optimizer, size, num_steps, key, rows, carry, 0, num_steps)
        last, impossible, slope = _judge(objective, params, rows)
        padded = jnp.flatnonzero(impossible, size=found.rows, fill_value=-1)
        return Fit(objective.network(params), scale * jnp.append(values[1:], last), slope <= tol, padded)

    left_out = np.flatnonzero(impossible)
    iterative.report_impossible(left_out, len(left_out) == np.count_nonzero(found.batch.weights_or_ones()))
    if not np.isfinite(first):
        raise _no_start(found.start if own_loss else None, data, first)
    history: list[float] = []
    with progress_bar(progress, transient=True) as bar:
        task, pace = bar.add_task("Steps", total=num_steps), Pace(_STEPS_PER_CALL)
        while (done := len(history)) < num_steps:
            count = min(pace.next(), num_steps - done)
            carry, values = _descend(objective, optimizer, size, _STEPS_PER_CALL, key, rows, carry, done, count)
            history += np.asarray(values)[:count].tolist()
            if not np.isfinite(history[-1]):
                raise _diverged(int(np.isfinite(history).argmin()))
            bar.advance(task, count)
    last, impossible, slope = _judge(objective, carry[0], rows)
    if not np.isfinite(last) or np.count_nonzero(impossible) > len(left_out):
        raise _diverged(num_steps)
    return Fit(objective.network(carry[0]), scale * np.array([*history[1:], last]), bool(slope <= tol), left_out)


@jax.jit
def _judge(objective: Objective, params: jax.Array, rows: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
    """On all the data: the value, the impossible rows, and the largest derivative."""
    (value, impossible), gradient = jax.value_and_grad(objective, has_aux=True)(params, *rows)
    return value, impossible, jnp.abs(gradient).max()


@partial(jax.jit, static_argnums=(1, 2, 3))
def _descend(
    objective: Objective,
    optimizer: "GradientTransformation",
    batch_size: int | None,
    capacity: int,
    key: jax.Array,
    rows: Any,
    carry: Any,
    done: int,
    count: int,
) -> tuple[Any, jax.Array]:
    """Take `count` steps, and return the value before each."""

    def one_step(index: jax.Array, state: Any) -> Any:
        carry, values = state
        batch = rows
        if batch_size is not None:
            chosen = jax.random.randint(jax.random.fold_in(key, done + index), (batch_size,), 0, len(rows[0]))
            batch = jax.tree.map(lambda x: x[chosen], rows)
        *carry, value = step(objective, optimizer, *carry, *batch)
        return tuple(carry), values.at[index].set(value)

    after: tuple[Any, jax.Array] = lax.fori_loop(0, count, one_step, (carry, jnp.zeros(capacity, carry[0].dtype)))
    return after


def _no_start(net: Network | None, data: Data, value: AnyArray) -> FitError:
    suspect = net is not None and (isinstance(net, HybridNetwork) or net._expansion.with_zeros)
    impossible = np.flatnonzero(np.asarray(log_prob(net, data)) == -np.inf).tolist() if net and suspect else []
    cause = f" These rows have probability zero: {listing(impossible)}. Return a loss for each row to leave them out."
    return FitError(f"The loss is {float(value)} before the first step.{cause if impossible else ''}")


def _diverged(steps: int) -> FitError:
    return FitError(f"The fit has diverged after {steps:,} steps. Use a smaller learning rate, or a prior.")
