"""Repeating passes over a mini-bucket tree, in float64: step by step for a concrete case, or as one traced loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, Host
from jbn._progress import progress
from jbn._runtime import ONE_CORE, cached_jit, in_float64
from jbn.approximate import _join_graph as join_graph
from jbn.approximate import _tightening as tightening
from jbn.approximate._factors import Factors
from jbn.approximate._relaxation import Relaxation, Ties

_LEAST_PASSES, _MOST_PASSES, _TERMS = 12, 30, 2**29
_HEAVY, _WORTH_A_HEAVY_PASS = 2**23, 0.01
_TEMPERATURES = 0.5, 0.03
"""Maxima are tightened as power sums that grow colder, since a true maximum has no slope to follow."""


def passes_for(relaxed: Relaxation) -> int:
    """A large tree gets fewer passes. It has fewer splits to tighten."""
    return int(np.clip(_TERMS // relaxed.work, _LEAST_PASSES, _MOST_PASSES)) if relaxed.plan.shifts else 1


@contextmanager
def _now(ties: Ties) -> Iterator[Ties]:
    with jax.core.eval_context(), jax.enable_x64(True):
        yield jax.device_put(ties)


@partial(cached_jit, static_argnums=0, compiler_options=ONE_CORE)
def _compiled(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def tightened(relaxed: Relaxation, factors: Factors, passes: int | None = None) -> tuple[Host, float]:
    """The workspace at the tightest upper bound, and a lower bound that holds if nothing is maximised.

    Unless the `passes` are given, a heavy tree stops at one that gains little.
    """
    may_stop, passes = passes is None and relaxed.work > _HEAVY, passes or passes_for(relaxed)
    temperatures = np.geomspace(*_TEMPERATURES, passes) if relaxed.ties.is_maximized[2:].any() else np.ones(passes)
    with _now(relaxed.ties) as ties, progress("Tightening the bound", passes) as advance:
        best = _compiled(tightening.begin, ties, relaxed.leaves(factors))
        for temperature in temperatures:
            before, best = float(best.bound), _compiled(tightening.tighten, ties, best, temperature)
            if may_stop and temperature == 1 and 0 < before - float(best.bound) < _WORTH_A_HEAVY_PASS:
                break
            advance(1)
        workspace, lower = _compiled(_finished, ties, best)
    return np.asarray(workspace), float(lower)


def _finished(ties: Ties, best: tightening.Tightening) -> tuple[jax.Array, jax.Array]:
    return tightening.messages(ties, best), tightening.lower_bound(ties, best)


def propagated(relaxed: Relaxation, factors: Factors) -> join_graph.Propagation:
    passes = 2 * passes_for(relaxed)
    with _now(relaxed.ties) as ties, progress("Passing messages", passes) as advance:
        state = _compiled(join_graph.begin, relaxed.leaves(factors))
        for _ in range(passes):
            state = _compiled(join_graph.propagate, ties, state)
            if state.has_settled:
                break
            advance(1)
        result: join_graph.Propagation = jax.device_get(state)
    return result


def traced_bounds(relaxed: Relaxation, factors: Factors, passes: int, dtype: np.dtype[Any]) -> tuple[AnyArray, ...]:
    """The lower and the upper bound of each case."""

    def bounds(ties: Ties, leaves: jax.Array) -> tuple[jax.Array, jax.Array]:
        best = _repeated(partial(tightening.tighten, ties), tightening.begin(ties, leaves), passes)
        return tightening.lower_bound(ties, best), best.bound

    return tuple(_for_each_case(bounds, relaxed, factors, dtype))


def traced_propagation(relaxed: Relaxation, factors: Factors, dtype: np.dtype[Any]) -> join_graph.Propagation:
    def propagation(ties: Ties, leaves: jax.Array) -> Any:
        return _repeated(partial(join_graph.propagate, ties), join_graph.begin(leaves), 2 * passes_for(relaxed))

    result: join_graph.Propagation = _for_each_case(propagation, relaxed, factors, dtype)
    return result


def _repeated(step: Callable[[Any], Any], state: Any, count: int) -> Any:
    return lax.scan(lambda state, _: (step(state), None), state, length=count)[0]


def _for_each_case(function: Callable[..., Any], relaxed: Relaxation, factors: Factors, dtype: np.dtype[Any]) -> Any:
    """The cases run in turn, since the budget is for one."""

    def each(leaves: jax.Array) -> Any:
        return lax.map(each, leaves) if leaves.ndim > 1 else function(jax.tree.map(jnp.asarray, relaxed.ties), leaves)

    return in_float64(each, [relaxed.leaves(factors)], dtype)
