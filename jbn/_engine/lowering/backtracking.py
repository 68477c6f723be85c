"""Reading a maximising assignment back from the tensors of the upward pass.

Variables are chosen in the reverse of their elimination, each given those before it, so that ties still give one
consistent assignment.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, Host
from jbn._engine.lowering.analysis import Analysis
from jbn._engine.plan.program import maximizing_steps
from jbn._engine.problem import Problem


class Choices(NamedTuple):
    """The maximising steps as arrays, with a row for each. Variables are places in `Problem.maximized`."""

    slot_of: Host
    """For the entries of all operands, end to end."""
    variable: Host
    size: Host
    starts: Host
    """`[steps, 2]`: where each operand starts among those."""
    scopes: Host
    strides: Host
    """`[steps, 2, rank]`, like `scopes`, and 0 where an operand has fewer axes."""


def tabulate_choices(analysis: Analysis, slots_of: Callable[[int], Host]) -> Choices:
    """`slots_of` gives the slot of each entry of a tensor."""
    program, problem = analysis.program, analysis.problem
    steps = list(maximizing_steps(program))
    place = {variable: i for i, variable in enumerate(problem.maximized)}
    rank = max(len(program.scopes[tensor]) for _, *pair in steps for tensor in pair)
    scopes, strides = np.zeros((2, len(steps), 2, rank), np.int32)
    for row, (_, *pair) in enumerate(steps):
        for side, tensor in enumerate(pair):
            for axis, (variable, stride) in enumerate(analysis.strides[tensor].items()):
                scopes[row, side, axis], strides[row, side, axis] = place[variable], stride
    chosen = np.array([(place[v], problem.sizes[v]) for v, _, _ in steps], np.int32)
    slots = [slots_of(tensor) for _, *pair in steps for tensor in pair]
    starts = np.cumsum([0, *map(len, slots[:-1])], dtype=np.int32).reshape(-1, 2)
    return Choices(np.concatenate(slots), chosen[:, 0], chosen[:, 1], starts, scopes, strides)


def backtrack(choices: Choices, problem: Problem, score: Callable[[jax.Array], jax.Array], tile: int) -> jax.Array:
    """Return `int[maximized, tile]`. `score` gives the log of each case's product at slots `[2, states, tile]`."""
    states = jnp.arange(max(problem.sizes[v] for v in problem.maximized), dtype=jnp.int32)

    def choose(assignment: jax.Array, step: tuple[AnyArray, ...]) -> tuple[jax.Array, None]:
        variable, size, starts, scopes, strides = step
        # The variable itself is still at state 0. Repeating its last state fills the axis, and never wins.
        known = starts[:, None] + (assignment[scopes] * strides[..., None]).sum(1)
        own = jnp.where(scopes == variable, strides, 0).sum(1)[:, None] * jnp.minimum(states, size - 1)
        best = score(jnp.asarray(choices.slot_of)[known[:, None, :] + own[..., None]]).argmax(0)
        return assignment.at[variable].set(best.astype(jnp.int32)), None

    return jax.lax.scan(choose, jnp.zeros((len(problem.maximized), tile), jnp.int32), tuple(choices[1:]))[0]
