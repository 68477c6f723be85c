"""The filter, the smoother and the draws of paths, for one sequence. Results start with an axis for the steps."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._model.data import Cases
from jbn._model.results import Mixture, Mixtures
from jbn._sampling import Draws, choose
from jbn.dynamic._network import DynamicNetwork
from jbn.dynamic._passes import no_answer
from jbn.dynamic._sequences import SequenceBatch
from jbn.dynamic._slices import Request, invalid_input
from jbn.dynamic._square_root import Observed
from jbn.dynamic._switching.backward import drawn_paths, weighted_paths
from jbn.dynamic._switching.filtering import Candidates, run_filter
from jbn.dynamic._switching.mixtures import MOST_COMPONENTS, reduced
from jbn.dynamic._switching.resampling import normalized
from jbn.dynamic._switching.states import drawn_values, smoothed
from jbn.dynamic._switching.system import Codes, System, invalid_steps, joined, stages_of, systems_of, with_other_keys

FEWEST_PATHS = 128
"""So many are traced back, however few are wanted, since fewer would not show whether they merge."""


class Estimated(NamedTuple):
    increments: jax.Array
    """They sum to the log-evidence. The first that is -inf is the step at which no particle is left."""
    variances: jax.Array
    """The reciprocal of the effective number of particles, and 0 where the result is exact."""
    result: Any


def filter_pass(
    request: Request, count: int, key: jax.Array, dbn: DynamicNetwork, sequence: SequenceBatch
) -> Estimated:
    def read(system: System, row: Cases, candidates: Candidates, weights: jax.Array, joints: Observed) -> Any:
        probabilities = _probabilities(system, request, row, candidates.codes, normalized(candidates.logs))
        return probabilities, _mixtures(system, request, weights, joints.means, (joints.root**2).sum(-1))

    stages = stages_of(key, dbn, systems_of(dbn, request), sequence)
    filtered = run_filter(stages, count, read)
    estimated = Estimated(filtered.increments, filtered.variances, filtered.readings)
    return answered(estimated, dbn, sequence, invalid_steps(stages), from_the_start=False)


def smoother_pass(
    request: Request, count: int, key: jax.Array, dbn: DynamicNetwork, sequence: SequenceBatch
) -> Estimated:
    over_time, ending = jax.random.split(key)
    stages = stages_of(over_time, dbn, systems_of(dbn, request), sequence)
    filtered = run_filter(stages, count)
    codes, weights, variances = weighted_paths(ending, stages, filtered)

    def read(system: System, row: Cases, codes: Codes, means: jax.Array, covariances: jax.Array) -> Any:
        mixtures = _mixtures(system, request, weights, means, jnp.diagonal(covariances, 0, -2, -1))
        return _probabilities(system, request, row, codes, weights), mixtures

    estimated = Estimated(filtered.increments, variances, joined(smoothed(stages, codes, read)))
    return answered(estimated, dbn, sequence, invalid_steps(stages))


def paths_pass(
    request: Request, count: int, num_paths: int, key: jax.Array, dbn: DynamicNetwork, sequence: SequenceBatch
) -> Estimated:
    over_time, ending, drawing = jax.random.split(key, 3)
    stages = stages_of(over_time, dbn, systems_of(dbn, request), sequence)
    filtered = run_filter(stages, count)
    codes, _, variances = drawn_paths(ending, stages, filtered, max(num_paths, FEWEST_PATHS))
    codes = jax.tree.map(lambda x: x[:, :num_paths], codes)
    pairs = zip(with_other_keys(stages, 3), codes, strict=True)
    states = joined(
        [jax.vmap(partial(_with_leaves, x.system, dbn, num_paths))(x.keys, x.rows, own) for x, own in pairs]
    )
    values = drawn_values(drawing, stages, codes, num_paths)[0] if dbn._domain.continuous else None
    return answered(
        Estimated(filtered.increments, variances, Draws(states, values)), dbn, sequence, invalid_steps(stages)
    )


def _with_leaves(
    system: System, dbn: DynamicNetwork, count: int, key: jax.Array, row: Cases, codes: Codes
) -> jax.Array:
    """`[paths, discrete variables]`."""
    for v, uniforms in zip(system.leaves, jax.random.uniform(key, (len(system.leaves), count)), strict=True):
        weights = normalized(system.log_probs(v, codes, row))
        codes = codes | {v: choose(jnp.broadcast_to(weights, (count, weights.shape[-1])).T, uniforms)}
    columns = [codes[v][:, None] for v in range(len(dbn._domain.variables))]
    return jnp.concatenate([np.zeros((count, 0), np.int32), *columns], 1).astype(dbn._domain.code_dtype)


def _probabilities(system: System, request: Request, row: Cases, codes: Codes, weights: jax.Array) -> jax.Array:
    domain, pieces = system.net.domain, [jnp.zeros(0)]
    for v in domain.split(domain.positions(request.targets, continuous=True))[0]:
        if v in system.leaves:
            pieces.append((weights[:, None] * normalized(system.log_probs(v, codes, row))).sum(0))
        else:
            pieces.append(jax.ops.segment_sum(weights, codes[v], domain.sizes[v]))
    return jnp.concatenate(pieces)


def _mixtures(
    system: System, request: Request, weights: jax.Array, means: jax.Array, variances: jax.Array
) -> Mixtures | None:
    """From each particle's means and variances of the joint."""
    domain, count = system.net.domain, min(len(weights), MOST_COMPONENTS)
    if not (columns := domain.split(domain.positions(request.targets, continuous=True))[1]):
        return None
    hidden = [column for column in columns if len(domain.variables) + column not in system.complete]
    places = np.array([*map(system.columns.index, hidden)], int)
    means, variances = (jnp.broadcast_to(x, (len(weights), x.shape[-1])).T for x in (means, variances))
    merged = jax.vmap(reduced, (None, 0, 0))(weights, means[places], variances[places]) if hidden else None

    def mixture(column: int) -> Any:
        if column in hidden:
            return jax.tree.map(lambda x: x[hidden.index(column)], merged)
        return Mixture(jnp.eye(1, count)[0], jnp.full(count, means[system.columns.index(column), 0]), jnp.zeros(count))

    return Mixtures(joined([*map(mixture, columns)]), tuple(range(0, count * len(columns) + 1, count)))


def answered(
    estimated: Estimated, dbn: DynamicNetwork, sequence: SequenceBatch, invalid: jax.Array, from_the_start: bool = True
) -> Estimated:
    """Blank the steps past the end, and those of a bad sequence: all of them, or for a filter from the bad step on."""
    increments = jnp.where(invalid | invalid_input(dbn, sequence), np.nan, estimated.increments)
    bad = ~jnp.isfinite(increments)
    good = sequence._active & ~(bad.any() if from_the_start else jnp.cumsum(bad) > 0)
    variances, result = jax.tree.map(lambda x: jnp.where(good, x.T, no_answer(x)).T, estimated[1:])
    return Estimated(increments, variances, result)
