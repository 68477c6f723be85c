"""Running a random pass on each sequence of a batch, in float64 and with a key of its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_symbolic, namespace
from jbn._budget import MEMORY_BUDGET, bytes_text
from jbn._derivatives import refusing_derivative
from jbn._errors import IntractableError
from jbn._runtime import as_written, bucket, cached_jit, in_float64
from jbn._sampling import Job, over_cases, workers_for
from jbn.dynamic._network import DynamicNetwork
from jbn.dynamic._sequences import SequenceBatch, padded
from jbn.dynamic._slices import Request, is_linear_gaussian

Pass = Callable[..., Any]
"""`function(request, *sizes, key, dbn, sequence)`, whose results all have a first axis for the steps."""

_LANES = 256
"""A pass that has fewer particles or paths takes several sequences at once."""

_WORK_PER_VARIABLE = 32
"""For one particle in one step, in units of a draw from a table."""


def without_derivative(dbn: DynamicNetwork, arguments: Any) -> Any:
    """Refuse to differentiate a pass, unless it is the Kalman filter's, which draws nothing discrete."""
    message = (
        "Samples have no derivative, since draws are discrete. Give this call jax.lax.stop_gradient of its inputs."
    )
    return arguments if is_linear_gaussian(dbn) else refusing_derivative(message, arguments)


def check_memory(
    what: str, working: int, each_step: int, returned: int, given: SequenceBatch, request: Request
) -> None:
    """The figures are bytes for one sequence: whatever its length, for each step, and in each step's results."""
    if (needed := working + (each_step + returned) * given._steps) > (budget := request.budget):
        raise IntractableError(
            f"{what} over {given._steps:,} steps need about {bytes_text(needed)}, and the budget is "
            f"{bytes_text(budget)}. Use fewer, or raise memory_budget."
        )
    each, limit = returned * given._steps, max(budget, MEMORY_BUDGET)
    if not is_symbolic(given.size) and each and each * given.size > limit:
        raise IntractableError(
            f"The results for {given.size:,} sequences take about {bytes_text(each * given.size)}, and the limit is "
            f"{bytes_text(limit)}. Pass at most {limit // each:,} at a time, or raise memory_budget."
        )


def each_sequence(
    function: Pass, request: Request, sizes: tuple[int, ...], key: jax.Array, dbn: DynamicNetwork, given: SequenceBatch
) -> Any:
    """The results as `[..., steps, ...]`, with floats in the network's dtype. `sizes` count particles or paths."""
    flat, count, steps = given._flat(), given.size, given._steps
    longer = bucket(steps, least=8) if workers_for((key, dbn, given)).are_threads else steps
    rows = (jnp if is_symbolic(count) else np).arange(count, dtype=np.int32)
    together = 1 if is_symbolic(count) else max(1, min(_LANES // max(sizes), bucket(count)))
    if together > 1:
        rows = np.minimum(np.arange(count + -count % together, dtype=np.int32), count - 1).reshape(-1, together)

    def arranged(x: AnyArray) -> AnyArray:
        return namespace(x, rows).asarray(x)[rows] if together > 1 else x

    pieces = rows, jax.tree.map(arranged, SequenceBatch(padded(flat.data, longer), flat.lengths))
    work = _WORK_PER_VARIABLE * len(dbn.variables) * max(sizes) * together * steps
    job, shared = Job(_in_float64, function, request, sizes), (key, dbn._tabulated())
    if given.shape:
        results = over_cases(job, shared, pieces, rows.shape[:1], work)
    else:
        results = over_cases(job, shared, jax.tree.map(lambda x: x[0], pieces), (), work)

    def shaped(x: AnyArray) -> AnyArray:
        x = x if isinstance(x, jax.core.Tracer) else np.asarray(x)
        rest = x.shape[bool(given.shape) + (together > 1) :]
        return x.reshape(rows.size, *rest)[:count, :steps].reshape(*given.shape, steps, *rest[1:])

    return jax.tree.map(shaped, results)


@partial(cached_jit, static_argnums=(0, 1, 2))
def _in_float64(function: Pass, request: Request, sizes: tuple[int, ...], shared: Any, piece: Any) -> Any:
    def run(key: jax.Array, dbn: DynamicNetwork, rows: jax.Array, sequences: SequenceBatch) -> Any:
        model = as_written(dbn, request.result_dtype)

        def one(row: jax.Array, sequence: SequenceBatch) -> Any:
            return function(request, *sizes, jax.random.fold_in(key, row), model, sequence)

        return (jax.vmap(one) if rows.ndim else one)(rows, sequences)

    return in_float64(run, without_derivative(shared[1], (*shared, *piece)), request.result_dtype)
