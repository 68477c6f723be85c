"""Every hint to XLA, and every test of JAX's version. Look here first when a new JAX changes jbn's speed."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

T = TypeVar("T")

OLD_BACKEND_SERVES_A_FORK = jax.__version_info__ >= (0, 12)
"""Whether the parent's backend still runs small operations in a forked child, such as indexing one of its arrays."""

_SPLITS_LOOPS = jax.__version_info__ < (0, 12)
"""Whether the CPU runtime hands each operation of a loop to its thread pool, which costs more than a small one does."""

ONE_CORE: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
"""Compiler options for a chunk of `map_chunks`. XLA would otherwise hand parts of an operation to other cores, which
are busy, and wait for them. Only an outermost `jit` takes options."""

WIDE_VECTORS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
"""Where the processor has 512-bit vectors, they make a time step in float64 about a sixth faster."""


def backend_is_cpu() -> bool:
    return bool(jax.default_backend() == "cpu")


def barrier(arrays: T) -> T:
    """Make XLA compute these arrays once, at run time. It neither folds them nor copies their code into each use."""
    same: T = lax.optimization_barrier(arrays)
    return same


def unfused(compute: Callable[[], T], on_cpu: bool) -> T:
    """Keep XLA from fusing a computation with what reads its result.

    For a CPU it drops barriers before it fuses. A branch that is always taken stops it there, and costs nothing.
    """
    if not on_cpu:
        return barrier(compute())
    compute = jax.jit(compute)

    def zeros(x: Any) -> Any:
        """In a caller's `shard_map`, both branches must vary over the same axes."""
        axes = tuple(x.manual_axis_type.varying) if x.manual_axis_type else ()
        return lax.pcast(lax.full(x.shape, 0, x.dtype), axes, to="varying") if axes else lax.full(x.shape, 0, x.dtype)

    never = partial(jax.tree.map, zeros, jax.eval_shape(compute))
    result: T = lax.cond(barrier(True), compute, never)
    return result


def as_one_function(loop: Callable[..., T], *arguments: Any) -> T:
    """Have XLA compile a loop as one native CPU function, as it does by itself for loops over a few bytes.

    That emitter aborts on a parameter that is never read. The barrier keeps constant arguments from being folded
    into the loop, which would leave their parameters unread.
    """
    if not _SPLITS_LOOPS:
        return loop(*arguments)
    result: T = set_xla_metadata(jax.jit(loop)(*barrier(arguments)), xla_cpu_small_call="true", inlineable="false")
    return result
