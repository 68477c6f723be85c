"""Large gradient steps on every core. XLA runs a compiled loop on one, so the loop is Python's, over threads."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._learning.gradient.objective import Objective, update
from jbn._runtime import ONE_CORE, cached_jit, map_chunks, num_threads

if TYPE_CHECKING:
    from optax import GradientTransformation

_CELLS_PER_THREAD = 2**16
"""A part of this size takes some milliseconds, beside which a step in Python costs little."""


def num_parts(rows: Any, batch_size: int) -> int:
    cells = sum(math.prod(x.shape[1:]) for x in jax.tree.leaves(rows[0])) * batch_size
    return min(num_threads(), batch_size, cells // _CELLS_PER_THREAD)


def threaded_steps(
    objective: Objective,
    optimizer: "GradientTransformation",
    rows: Any,
    draw: Callable[[int], jax.Array],
    parts: int,
    budget: int,
) -> Callable[[Any, int, int], Any]:
    """Return a function that takes `count` steps. `draw` gives the numbers of the rows that a step uses."""
    params = objective.net.unconstrain()
    compiled = _one_part.lower(objective, parts, params, rows, draw(0), 0).compile()
    threads = num_threads(budget, compiled.memory_analysis().temp_size_in_bytes)

    def one_part(params: jax.Array, chosen: jax.Array, number: int) -> Any:
        return jax.block_until_ready(compiled(objective, params, rows, chosen, number))

    def steps(carry: Any, done: int, count: int) -> Any:
        values = []
        for chosen in map(draw, range(done, done + count)):
            found = map_chunks(partial(one_part, carry[0], chosen), range(parts), threads)
            *carry, value = _move(objective, optimizer, *carry, rows, chosen, found)
            values.append(value)
        return tuple(carry), np.array(values)

    return steps


@partial(cached_jit, static_argnums=1, compiler_options=ONE_CORE)
def _one_part(objective: Objective, parts: int, params: jax.Array, rows: Any, chosen: jax.Array, number: int) -> Any:
    """The value and gradient of one part, scaled so that the mean over the parts is that of the whole."""
    size = -(-len(chosen) // parts)
    places = number * size + jnp.arange(size)
    data, weights = objective.minibatch(rows, chosen[jnp.minimum(places, len(chosen) - 1)])
    amounts = jnp.where(places < len(chosen), 1 if weights is None else weights, 0).astype(params.dtype)
    return jax.value_and_grad(lambda x: objective(x, data, amounts * (size * parts / len(chosen)))[0])(params)


@partial(cached_jit, static_argnums=1)
def _move(
    objective: Objective,
    optimizer: "GradientTransformation",
    params: Any,
    state: Any,
    rows: Any,
    chosen: Any,
    found: Any,
) -> Any:
    mean = jax.tree.map(lambda *each: sum(each) / len(each), *found)
    return update(optimizer, lambda x: objective(x, *objective.minibatch(rows, chosen))[0], params, state, mean)
