"""The Rao-Blackwellised particle filter: a particle is a path of the discrete variables, with its own Kalman filter.

A step extends each particle by every configuration, weighs those candidates by the evidence, and keeps some of them
with no duplicate. So the filter is exact for as long as the possible paths fit in the particles.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._model.data import Cases
from jbn._sampling import with_most_masses
from jbn.dynamic._kalman import Normal
from jbn.dynamic._log_space import log_sum
from jbn.dynamic._scan import scan_steps
from jbn.dynamic._square_root import Observed, carry_over
from jbn.dynamic._switching.resampling import normalized, thin, variance_of
from jbn.dynamic._switching.system import Codes, Stage, System, joined, kept, taken

MOST_CANDIDATES = 16
"""For each particle. More are thinned as they are made, by the discrete evidence alone."""


class Particles(NamedTuple):
    codes: Codes
    belief: Normal
    logs: jax.Array
    """Normalised log weights."""
    chances: jax.Array
    """The probability that each path had of surviving every resampling so far."""
    parents: jax.Array
    """Each one's place among the particles of the step before."""


class Candidates(NamedTuple):
    codes: Codes
    logs: jax.Array
    chances: jax.Array
    """The probability that each had of surviving this step so far."""
    parents: jax.Array


Read = Callable[[System, Cases, Candidates, jax.Array, Observed], Any]
"""What to keep of a step, from its evidence, its candidates, and the weights and joints of the new particles."""


class Filtered(NamedTuple):
    increments: jax.Array
    """`[steps]`: log P(a step's evidence | the earlier evidence)."""
    variances: jax.Array
    """`[steps]`: the reciprocal of the effective number of particles."""
    readings: Any
    before: list[Particles]
    """For each stage, what its steps started from. The compiler drops it if it is not used."""
    last: Particles
    is_exact: jax.Array


def run_filter(stages: list[Stage], count: int, read: Read | None = None) -> Filtered:
    def step(system: System, carry: tuple[Particles, jax.Array], inputs: Any) -> Any:
        (before, was_exact), (row, active, key) = carry, inputs
        after, is_exact, increment, variance, reading = _step(system, count, read, key, before, row)
        new = after, was_exact & is_exact
        outputs = jnp.where(active, increment, 0), variance, reading
        return (new if system is stages[0].system else kept(active, new, carry)), (outputs, before)

    start = Particles(*stages[0].system.start(1), jnp.zeros(1), jnp.ones(1), jnp.zeros(1, np.int32))
    carry, parts, starts = (start, jnp.array(True)), [], []
    for system, *inputs in stages:
        carry, (outputs, before) = scan_steps(partial(step, system), carry, inputs)
        parts.append(outputs)
        starts.append(before)
    increments, variances, readings = joined(parts)
    return Filtered(increments, variances, readings, starts, *carry)


def _step(system: System, count: int, read: Read | None, key: jax.Array, before: Particles, row: Cases) -> Any:
    expanding, thinning = jax.random.split(key)
    candidates, all_made = _expanded(system, expanding, before, row, MOST_CANDIDATES * count)
    joints, densities, masses = system.observed(candidates.codes, taken(before.belief, candidates.parents), row)
    logs = with_most_masses(candidates.logs + densities, masses)[0]
    increment, weights = log_sum(logs, 0), normalized(logs)
    inherited = before.chances[candidates.parents]
    variance = variance_of(weights, candidates.parents, before.chances)
    variance += (weights**2 * inherited * (1 - candidates.chances)).sum()

    candidates = candidates._replace(logs=logs - jnp.where(increment == -np.inf, 0, increment))
    chosen, logs, chances, all_kept = thin(thinning, candidates.logs, count)
    survivors, joints = taken((candidates, joints), chosen)
    belief = Normal(*carry_over(joints, system.carried)[:2])
    codes, chances = {v: survivors.codes[v] for v in system.held}, inherited[chosen] * survivors.chances * chances
    reading = read and read(system, row, candidates, normalized(logs), joints)
    return Particles(codes, belief, logs, chances, survivors.parents), all_made & all_kept, increment, variance, reading


def _expanded(system: System, key: jax.Array, before: Particles, row: Cases, most: int) -> tuple[Candidates, jax.Array]:
    """Extend the particles by one variable after another. Also say whether none had to be dropped.

    The newest variable varies slowest, which keeps paths that end alike side by side for the resampling.
    """
    size, is_exact = len(before.logs), jnp.array(True)
    codes = system.inherited(before.codes)
    found = Candidates(codes, before.logs, jnp.ones(size), jnp.arange(size, dtype=np.int32))
    waiting = [v for v in system.leaves if v in row.with_evidence]

    def weighed(found: Candidates) -> Candidates:
        ready = [v for v in waiting if found.codes.keys() >= set(system.parents(v))]
        waiting[:] = [v for v in waiting if v not in ready]
        return found._replace(logs=found.logs + system.log_weight(ready, found.codes, row))

    for v in system.regimes:
        size, states = len(found.logs), system.net.domain.sizes[v]
        logs = found.logs[:, None] + system.log_probs(v, found.codes, row)
        if v in system.complete:
            own = jnp.full(size, jnp.clip(row.codes[v], 0), np.int32)
            logs = logs[:, own[0]]
        else:
            own, logs = jnp.repeat(jnp.arange(states, dtype=np.int32), size), logs.T.ravel()
            found = jax.tree.map(partial(jnp.tile, reps=states), found)
        found = weighed(found._replace(codes=found.codes | {v: own}, logs=logs))
        if len(found.logs) > most:
            chosen, logs, chances, all_kept = thin(jax.random.fold_in(key, v), found.logs, most)
            found = taken(found, chosen)
            found, is_exact = found._replace(logs=logs, chances=found.chances * chances), is_exact & all_kept
    return weighed(found), is_exact
