"""The loop of a gradient fit, for any objective."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arguments import check_key, tolerance, whole_number
from jbn._arrays import AnyArray, Host, has_tracers, is_traced
from jbn._budget import MEMORY_BUDGET, budget_bytes
from jbn._errors import ArgumentError, FitError, listing
from jbn._exact import log_prob
from jbn._learning.gradient.objective import Objective, check_optimizer, step, update, with_certainties
from jbn._learning.gradient.on_cores import num_parts, threaded_steps
from jbn._learning.gradient.on_mesh import spread
from jbn._learning.iterative.checkpoints import Checkpoint, Location, checked_path, refuse_tracing
from jbn._learning.iterative.survey import Fit, Survey, agreed_facts, report_impossible
from jbn._model import Network, expansion_of, is_hybrid
from jbn._model.data import Cases
from jbn._progress import Pace, progress_bar
from jbn._runtime import as_host, cached_jit, is_key, mesh_for, processes

if TYPE_CHECKING:
    from optax import GradientTransformation

_STEPS_PER_CALL = 1024


def descend(
    objective: Objective,
    found: Survey,
    optimizer: "GradientTransformation",
    num_steps: int,
    key: jax.Array | None,
    batch_size: int | None,
    tol: float,
    progress: bool,
    *,
    own_loss: bool = False,
    checkpoint: Location = None,
    budget: float = MEMORY_BUDGET,
) -> Fit:
    check_optimizer(optimizer)
    num_steps, tol, path = whole_number("num_steps", num_steps), tolerance(tol), checked_path(checkpoint)
    if key is not None:
        check_key(key, "key")
    if batch_size is not None:
        batch_size = whole_number("batch_size", batch_size)
        if key is None:
            raise ArgumentError("Minibatches are random, so they need a key, such as key=jax.random.key(0).")
    assert found.batch is not None
    data, weights, _ = found.batch
    weights = None if weights is None else weights * (found.rows / found.total_weight)
    rows = with_certainties(data, objective.loss), weights
    params = found.start.unconstrain()
    carry = params, optimizer.init(params)
    if not has_tracers(objective, rows, key, carry):
        facts = agreed_facts(
            found, "fit_gradient", objective.prior, key, (num_steps, batch_size, objective.fixed), path
        )
        objective, rows = spread(objective, *rows, found.rows) or (objective, rows)
    rows = jax.tree.map(jnp.asarray, rows)
    size = None if batch_size is None or batch_size >= found.rows else (batch_size, found.rows)
    scale = 1 if own_loss else -found.total_weight

    first, impossible, _ = _judge(objective, params, rows)
    if is_traced(first, key):
        refuse_tracing(path)
        (params, _), values = _descend(objective, optimizer, size, num_steps, key, rows, carry, 0, None)
        last, impossible, slope = _judge(objective, params, rows)
        padded = jnp.flatnonzero(impossible, size=found.rows, fill_value=-1)
        return Fit(objective.network(params), scale * jnp.append(values[1:], last), slope <= tol, padded)

    left_out = objective.marked_rows(rows, impossible)
    counted = sum(processes.gathered("rows that count", np.count_nonzero(found.batch.weights_or_ones())))
    report_impossible(left_out, len(left_out) == counted)
    if not np.isfinite(first):
        raise _no_start(found.start if own_loss and not processes.are_several() else None, data, first)
    steps: Any = partial(_descend, objective, optimizer, size, _STEPS_PER_CALL, key, rows)
    # The caller's loss may be a mean, or may not bear being called on part of a batch.
    if not own_loss and mesh_for() is None and (parts := num_parts(rows, size[0] if size else found.rows)) > 1:
        draw = partial(_draw, size, key) if size else lambda _: jnp.arange(found.rows)
        steps = threaded_steps(objective, optimizer, rows, draw, parts, budget_bytes(budget))
    # Functions cannot be compared, so the loss and the optimiser are known by what they do.
    probe = np.array([first, _stride(optimizer, params)]) if path or processes.are_several() else np.zeros(2)
    if not all(_agree(probe, other) for other in processes.gathered("the optimiser", probe)):
        raise ArgumentError("The processes differ in the optimiser. Only the data may differ.")
    params, history = _walk(steps, carry, num_steps, progress, path, facts, probe)
    last, impossible, slope = _judge(objective, params, rows)
    if not np.isfinite(last) or len(objective.marked_rows(rows, impossible)) > len(left_out):
        raise _diverged(num_steps)
    network = objective.network(jnp.asarray(as_host(params)))
    return Fit(network, scale * np.array([*history[1:], last]), bool(np.asarray(slope) <= tol), left_out)


def _walk(
    steps: Any, carry: Any, num_steps: int, progress: bool, path: Path | None, facts: dict[str, Any], probe: Host
) -> tuple[jax.Array, list[float]]:
    """Take the steps that remain, and return the last parameters and the value before each step."""
    history: list[float] = []
    file = None
    if path is not None:
        leaves, tree = jax.tree.flatten(steps(carry, 0, 1)[0])  # a step settles the types of the optimiser's state
        shapes = [f"{x.dtype}{x.shape}" for x in leaves]
        file = Checkpoint(path, facts | {"the optimiser": shapes})
        if saved := file.load():
            if not _agree(probe, saved[0]):
                raise file.mismatch("the loss or the optimiser")
            history, carry = saved[1].tolist(), jax.tree.unflatten(tree, map(_restored, saved[2:], leaves))
    with progress_bar(progress and processes.is_first(), transient=True) as bar:
        task, pace = bar.add_task("Steps", total=num_steps, completed=len(history)), Pace(_STEPS_PER_CALL)
        while (done := len(history)) < num_steps:
            count = int(processes.gathered("the next steps", min(pace.next(), num_steps - done))[0])
            carry, values = steps(carry, done, count)
            history += np.asarray(values)[:count].tolist()
            if not np.isfinite(history[-1]):
                raise _diverged(int(np.isfinite(history).argmin()))
            if file:
                file.save((probe, np.array(history), carry), now=len(history) == num_steps)
            bar.advance(task, count)
    processes.gathered("the last step", ())
    return carry[0], history


def _agree(probe: Host, other: Host) -> bool:
    return np.allclose(probe, other, rtol=1e-5, atol=0, equal_nan=True)


def _restored(saved: Host, like: jax.Array) -> Any:
    """A saved leaf with the type of another. NumPy's format knows no keys, narrow floats or weak types."""
    if is_key(like):
        return jax.random.wrap_key_data(jnp.asarray(saved), impl=jax.random.key_impl(like))
    return jnp.asarray(saved.item() if like.weak_type and not like.shape else saved.view(like.dtype))


@partial(cached_jit, static_argnums=0)
def _stride(optimizer: "GradientTransformation", params: jax.Array) -> jax.Array:
    """The lengths of an optimiser's first steps in a fixed bowl, as one number."""

    def one_step(carry: Any, _: None) -> Any:
        moved, state = update(optimizer, lambda x: jnp.cosh(x - 1).sum(), *carry)[:2]
        return (moved, state), abs(moved - carry[0]).max()

    start = jnp.zeros_like(params)
    return jnp.sum(lax.scan(one_step, (start, optimizer.init(start)), length=4)[1])


@cached_jit
def _judge(objective: Objective, params: jax.Array, rows: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
    """On all the data: the value, the impossible rows, and the largest derivative."""
    (value, impossible), gradient = jax.value_and_grad(objective, has_aux=True)(params, *rows)
    return value, impossible, jnp.abs(gradient).max()


@partial(cached_jit, static_argnums=(1, 2, 3))
def _descend(
    objective: Objective,
    optimizer: "GradientTransformation",
    sizes: tuple[int, int] | None,
    capacity: int,
    key: jax.Array,
    rows: Any,
    carry: Any,
    done: int,
    count: int | None,
) -> tuple[Any, jax.Array]:
    """Take `count` steps, and return the value before each. With None it is `capacity`, which `grad` can reverse.

    `sizes` are those of a minibatch and of all the data.
    """
    steps = capacity if count is None else count

    def one_step(index: jax.Array, state: Any) -> Any:
        carry, values = state
        batch = rows
        if sizes is not None:
            batch = objective.minibatch(rows, _draw(sizes, key, done + index))
        *carry, value = step(objective, optimizer, *carry, *batch)
        return tuple(carry), values.at[index].set(value)

    after: tuple[Any, jax.Array] = lax.fori_loop(0, steps, one_step, (carry, jnp.zeros(capacity, carry[0].dtype)))
    return after


@partial(cached_jit, static_argnums=0)
def _draw(sizes: tuple[int, int], key: jax.Array, number: AnyArray) -> jax.Array:
    return jax.random.randint(jax.random.fold_in(key, number), sizes[:1], 0, sizes[1])


def _no_start(net: Network | None, data: Cases, value: AnyArray) -> FitError:
    suspect = net is not None and (is_hybrid(net) or expansion_of(net).with_zeros)
    impossible = np.flatnonzero(np.asarray(log_prob(net, data)) == -np.inf).tolist() if net and suspect else []
    cause = f" These rows have probability zero: {listing(impossible)}. Return a loss for each row to leave them out."
    return FitError(f"The loss is {float(value)} before the first step.{cause if impossible else ''}")


def _diverged(steps: int) -> FitError:
    return FitError(f"The fit has diverged after {steps:,} steps. Use a smaller learning rate, or a prior.")
