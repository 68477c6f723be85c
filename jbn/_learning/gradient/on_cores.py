"""Large gradient steps on every core. XLA runs a compiled loop on one, so the loop is Python's, over threads."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import Host
from jbn._engine import has_kernel
from jbn._learning.gradient.objective import Carry, Objective, Optimizer, Steps, update
from jbn._learning.gradient.rows import WeightedRows
from jbn._model import is_hybrid
from jbn._runtime import ONE_CORE, cached_jit, map_chunks, num_threads

_Result = tuple[jax.Array, jax.Array]
"""A chunk's value and gradient."""

_CELLS_PER_THREAD = 2**16
"""A chunk of this size takes some milliseconds, beside which a step in Python costs little."""


def num_chunks(objective: Objective, rows: WeightedRows) -> int:
    """The CPU kernel has threads of its own, and does nearly all the work of a discrete model."""
    size = rows.batch_size or len(rows.data)
    cells = sum(math.prod(x.shape[1:]) for x in jax.tree.leaves(rows.data)) * size
    chunks = min(num_threads(), size, cells // _CELLS_PER_THREAD)
    return 1 if chunks > 1 and not is_hybrid(objective.net) and has_kernel() else chunks


def threaded_steps(objective: Objective, optimizer: Optimizer, rows: WeightedRows, chunks: int, budget: int) -> Steps:
    compiled = _one_chunk.lower(chunks, objective, rows, objective.net.unconstrain(), 0, 0).compile()
    threads = num_threads(budget, compiled.memory_analysis().temp_size_in_bytes)

    def one_chunk(params: jax.Array, step: int, chunk: int) -> _Result:
        result: _Result = jax.block_until_ready(compiled(objective, rows, params, step, chunk))
        return result

    def steps(carry: Carry, done: int, count: int) -> tuple[Carry, Host]:
        values = []
        for step in range(done, done + count):
            results = map_chunks(partial(one_chunk, carry[0], step), range(chunks), threads)
            carry, value = _move(optimizer, objective, rows, carry, step, results)
            values.append(value)
        return carry, np.array(jax.block_until_ready(values))

    return steps


@partial(cached_jit, static_argnums=0, compiler_options=ONE_CORE)
def _one_chunk(
    chunks: int, objective: Objective, rows: WeightedRows, params: jax.Array, step: int, chunk: int
) -> _Result:
    """The value and the gradient, scaled so that their mean over the chunks is that of the step."""
    rows = rows.at_step(step)
    count, size = len(rows.data), -(-len(rows.data) // chunks)
    places = chunk * size + jnp.arange(size)
    rows = rows.taken(jnp.minimum(places, count - 1), (places < count) * chunks)
    return jax.value_and_grad(objective.value)(params, rows)


@partial(cached_jit, static_argnums=0)
def _move(
    optimizer: Optimizer, objective: Objective, rows: WeightedRows, carry: Carry, step: int, results: list[_Result]
) -> tuple[Carry, jax.Array]:
    mean = jax.tree.map(lambda *each: sum(each) / len(each), *results)
    return update(optimizer, lambda params: objective.value(params, rows.at_step(step)), carry, mean)
