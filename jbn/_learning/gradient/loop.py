"""The loop of a gradient fit, for any objective."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arguments import check_key, tolerance, whole_number
from jbn._arrays import AnyArray, Host, has_tracers, is_symbolic, is_traced
from jbn._budget import MEMORY_BUDGET, budget_bytes
from jbn._errors import ArgumentError, FitError, listing
from jbn._exact import log_prob
from jbn._learning.data import pooled_maximum, shared_progress
from jbn._learning.gradient.losses import BetheLoss, PseudoLoss, RowLoss
from jbn._learning.gradient.objective import Carry, Objective, Optimizer, Steps, check_optimizer, take_step, update
from jbn._learning.gradient.on_cores import num_chunks, threaded_steps
from jbn._learning.gradient.on_mesh import sharded
from jbn._learning.gradient.rows import WeightedRows, weighted_rows
from jbn._learning.iterative import (
    Checkpoint,
    Facts,
    Fit,
    Location,
    Survey,
    agreed_facts,
    checked_path,
    complete_columns,
    refuse_tracing,
    require_possible_row,
    warn_of_impossible_rows,
)
from jbn._model import Network, expansion_of, is_hybrid
from jbn._model.data import Cases
from jbn._progress import Pace
from jbn._runtime import as_host, cached_jit, is_key, mesh_for, processes, to_device

_STEPS_PER_CALL = 1024

_initial_state = cached_jit(lambda optimizer, params: optimizer.init(params), static_argnums=0)
_network = cached_jit(Objective.network)


class Descent(NamedTuple):
    """The caller's arguments, unchecked."""

    optimizer: Optimizer
    num_steps: int
    key: jax.Array | None
    batch_size: int | None
    tol: float
    progress: bool
    checkpoint: Location = None
    memory_budget: float = MEMORY_BUDGET


def descend(objective: Objective, survey: Survey, settings: Descent, *, custom_loss: bool = False) -> Fit:
    optimizer, num_steps, key, batch_size, tol, progress, checkpoint, budget = settings
    check_optimizer(optimizer)
    num_steps, tol, path = whole_number("num_steps", num_steps), tolerance(tol), checked_path(checkpoint)
    if key is not None:
        check_key(key, "key")
    if batch_size is not None:
        batch_size = whole_number("batch_size", batch_size)
        if key is None:
            raise ArgumentError("Minibatches are random, so they need a key, such as key=jax.random.key(0).")
    assert survey.batch is not None
    data, summary = survey.batch.data, survey.summary
    rows = weighted_rows(survey.batch, summary.total_weight, custom_loss=custom_loss)
    size = batch_size if batch_size and batch_size < summary.rows else None
    rows = replace(
        rows, count=summary.rows if is_symbolic(summary.rows) else int(summary.rows), key=key, batch_size=size
    )
    if isinstance(objective.loss, RowLoss) and not data.is_traced:
        # Complete columns cut the graph. A custom loss might hide cells, so it gets no such promise.
        rows = replace(rows, data=replace(rows.data, always_observed=complete_columns(data)))
    params, scale = objective.net.unconstrain(), 1 if custom_loss else -summary.total_weight
    carry = params, _initial_state(optimizer, params)
    on_host = isinstance(objective.loss, RowLoss) and objective.loss.by_rows

    if not (traced := has_tracers(objective, rows, carry)):
        # At a flat start all the built-in losses may agree, so the probe below would not tell them apart.
        kind = [type(objective.loss).__name__] if isinstance(objective.loss, BetheLoss | PseudoLoss) else []
        options = (num_steps, batch_size, objective.fixed, *kind)
        facts = agreed_facts(survey, "fit_gradient", objective.prior, key, options, path)
        rows = rows if on_host else sharded(rows, len(data), objective.loss, objective.net)
        rows = replace(rows, data=jax.tree.map(to_device, rows.data), shares=jax.tree.map(to_device, rows.shares))
        # Ctrl-C ends this wait, but not the one in a conversion to NumPy.
        first, impossible, _ = jax.block_until_ready(_evaluate(objective, params, rows))
    if traced or is_traced(first):  # as it is inside jit, whatever the arguments
        refuse_tracing(path)
        (params, _), values = _compiled_steps(optimizer, num_steps, objective, rows, carry, 0, None)
        last, impossible, slope = _evaluate(objective, params, rows)
        padded = jnp.flatnonzero(impossible, size=summary.rows, fill_value=-1)
        return Fit(objective.network(params), scale * jnp.append(values[1:], last), slope <= tol, padded)

    require_possible_row(left_out := rows.numbers_of(impossible), summary)
    warn_of_impossible_rows(left_out)
    if not np.isfinite(first):
        raise _no_start(objective.net if custom_loss and not processes.are_several() else None, data, first)
    steps: Steps = partial(_compiled_steps, optimizer, _STEPS_PER_CALL, objective, rows)
    # A custom loss may be a mean, or may not bear being called on part of a batch.
    if not (custom_loss or on_host) and mesh_for() is None and (chunks := num_chunks(objective, rows)) > 1:
        steps = threaded_steps(objective, optimizer, rows, chunks, budget_bytes(budget))
    # Functions cannot be compared, so the loss and the optimiser are identified by what they do.
    probe = np.array([first, _step_lengths(optimizer, params)]) if facts else np.zeros(2)
    if not all(_agree(probe, other) for other in processes.gathered("the optimiser", probe)):
        raise ArgumentError("The processes differ in the optimiser. Only the data may differ.")
    params, history = _remaining_steps(steps, carry, num_steps, progress, path, facts, probe)
    last, impossible, slope = jax.block_until_ready(_evaluate(objective, params, rows))
    if len(rows.numbers_of(impossible)) > len(left_out) or not np.isfinite(last):
        raise _diverged(num_steps)
    network = _network(objective, as_host(params))
    return Fit(network, scale * np.array([*history[1:], last]), bool(np.asarray(slope) <= tol), left_out)


def _remaining_steps(
    steps: Steps, carry: Carry, num_steps: int, progress: bool, path: Path | None, facts: Facts, probe: Host
) -> tuple[jax.Array, list[float]]:
    """Go on from the checkpoint, if there is one. Return the last parameters, and the objective before each step."""
    history, file = list[float](), None
    if path is not None:
        leaves, tree = jax.tree.flatten(steps(carry, 0, 1)[0])  # a step settles the types of the optimiser's state
        file = Checkpoint(path, facts | {"the optimiser": [f"{x.dtype}{x.shape}" for x in leaves]})
        if saved := file.load():
            if not _agree(probe, saved[0]):
                raise file.mismatch("the loss or the optimiser")
            history, carry = saved[1].tolist(), jax.tree.unflatten(tree, map(_restored, saved[2:], leaves))
    with shared_progress(progress) as bar:
        task, pace = bar.add_task("Steps", total=num_steps, completed=len(history)), Pace(_STEPS_PER_CALL)
        while (done := len(history)) < num_steps:
            count = pooled_maximum("the next steps", min(pace.next(), num_steps - done))
            carry, values = jax.block_until_ready(steps(carry, done, count))
            history += np.asarray(values)[:count].tolist()
            if not np.isfinite(history[-1]):
                raise _diverged(int(np.isfinite(history).argmin()))
            if file:
                file.save((probe, np.array(history), carry), now=len(history) == num_steps)
            bar.advance(task, count)
    # If the last save has failed, the other processes must hear of it before they wait in compiled code.
    processes.gathered("the last step", ())
    return carry[0], history


def _agree(probe: Host, other: Host) -> bool:
    return np.allclose(probe, other, rtol=1e-5, atol=0, equal_nan=True)


def _restored(saved: Host, like: jax.Array) -> AnyArray:
    """A saved leaf with the type of another. NumPy's format knows no keys, narrow floats or weak types."""
    if is_key(like):
        return jax.random.wrap_key_data(jnp.asarray(saved), impl=jax.random.key_impl(like))
    return jnp.asarray(saved.item() if like.weak_type and not like.shape else saved.view(like.dtype))


@partial(cached_jit, static_argnums=0)
def _step_lengths(optimizer: Optimizer, params: jax.Array) -> jax.Array:
    """The total length of an optimiser's first steps on a fixed convex function."""

    def one_step(carry: Carry, _: None) -> tuple[Carry, jax.Array]:
        moved = update(optimizer, lambda x: jnp.cosh(x - 1).sum(), carry)[0]
        return moved, abs(moved[0] - carry[0]).max()

    start = jnp.zeros_like(params)
    return jnp.sum(lax.scan(one_step, (start, optimizer.init(start)), length=4)[1])


@cached_jit
def _evaluate(objective: Objective, params: jax.Array, rows: WeightedRows) -> tuple[jax.Array, jax.Array, jax.Array]:
    """On all the rows: the objective, a mask of the impossible rows, and the largest derivative."""
    (value, impossible), gradient = jax.value_and_grad(objective, has_aux=True)(params, rows)
    return value, impossible, jnp.abs(gradient).max()


@partial(cached_jit, static_argnums=(0, 1))
def _compiled_steps(
    optimizer: Optimizer,
    capacity: int,
    objective: Objective,
    rows: WeightedRows,
    carry: Carry,
    done: int,
    count: int | None,
) -> tuple[Carry, jax.Array]:
    """Take `count` steps, at most `capacity`. With None it takes that many, in a loop that `grad` can reverse."""

    def one_step(index: jax.Array, state: tuple[Carry, jax.Array]) -> tuple[Carry, jax.Array]:
        carry, value = take_step(optimizer, objective, rows.at_step(done + index), state[0])
        return carry, state[1].at[index].set(value)

    state = carry, jnp.zeros(capacity, carry[0].dtype)
    after: tuple[Carry, jax.Array] = lax.fori_loop(0, capacity if count is None else count, one_step, state)
    return after


def _no_start(net: Network | None, data: Cases, value: AnyArray) -> FitError:
    suspect = net is not None and (is_hybrid(net) or expansion_of(net).with_zeros)
    impossible = np.flatnonzero(np.asarray(log_prob(net, data)) == -np.inf).tolist() if net and suspect else []
    cause = f" These rows have probability zero: {listing(impossible)}. Return a loss for each row to leave them out."
    return FitError(f"The loss is {float(value)} before the first step.{cause if impossible else ''}")


def _diverged(steps: int) -> FitError:
    return FitError(f"The fit has diverged after {steps:,} steps. Use a smaller learning rate, or a prior.")
