"""Rao-Blackwellised backward simulation: discrete paths given a whole sequence, from the particles of the filter.

Going back in time, a path may swap its past for that of another particle (Lindsten and others, 2016), so paths do not
merge as the filter's own ancestries do. It chooses among its present past and a few drawn by their weights, in
proportion to the likelihood of its future. That leaves the posterior unchanged, at a cost that is linear in the
particles, and there is always a past that fits.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import matmul
from jbn._gaussian import floors_of, log_density, sweep
from jbn._model.data import Cases
from jbn._sampling import choose
from jbn.dynamic._kalman import Normal
from jbn.dynamic._log_space import peak_of
from jbn.dynamic._scan import scan_steps
from jbn.dynamic._switching.filtering import Filtered, Particles
from jbn.dynamic._switching.resampling import located, normalized, variance_of
from jbn.dynamic._switching.system import Codes, Stage, System, kept, taken, with_other_keys

TRIES = 8
"""The pasts that a path chooses among in each step."""

_LEAST_WIDTH = 1e-9
"""Of a point mass, relative to its terms. Dividing by less would leave too few digits for the other evidence."""


class Future(NamedTuple):
    """The likelihood of the later evidence in the carried variables x, as exp(-|matrix @ x - values|^2 / 2)."""

    matrix: jax.Array
    values: jax.Array


class Regimes(NamedTuple):
    """Weighted paths of the discrete variables."""

    codes: list[Codes]
    """For each stage, `[steps, paths]`, with the `Previous` variables."""
    weights: jax.Array
    variances: jax.Array
    """`[steps]`: the reciprocal of the effective number of particles that the paths pass through."""


def weighted_paths(key: jax.Array, stages: list[Stage], filtered: Filtered) -> Regimes:
    """A path for each particle. If the filter has dropped none they are its own, and so the exact posterior."""
    weights, places = normalized(filtered.last.logs), jnp.arange(len(filtered.last.logs), dtype=np.int32)
    ends = located(weights, (places + jax.random.uniform(key)) / len(places))
    ends, weights = kept(filtered.is_exact, (places, weights), (ends, jnp.full_like(weights, 1 / len(places))))
    return _traced_back(stages, filtered, ends, weights)


def drawn_paths(key: jax.Array, stages: list[Stage], filtered: Filtered, count: int) -> Regimes:
    ends = located(normalized(filtered.last.logs), jax.random.uniform(key, (count,)))
    return _traced_back(stages, filtered, ends, jnp.full(count, 1 / count))


def _traced_back(stages: list[Stage], filtered: Filtered, ends: jax.Array, weights: jax.Array) -> Regimes:
    def step(system: System, carry: tuple[jax.Array, Codes, jax.Array, Future], inputs: Any) -> Any:
        """The carry has each path's particle, that one's codes and parent, and the future."""
        (_, codes, parents, future), (row, active, key, before) = carry, inputs
        chosen, future = _chosen_pasts(system, key, before, row, codes, parents, future, filtered.is_exact)
        earlier = kept(active, (chosen, *taken((before.codes, before.parents), chosen), future), carry)
        return earlier, (system.inherited(earlier[1]) | codes, variance_of(weights, earlier[0], before.chances))

    last, count, size = filtered.last, len(ends), len(stages[0].system.carried)
    future = Future(jnp.zeros((count, size, size)), jnp.zeros((count, size)))
    carry = ends, *taken((last.codes, last.parents), ends), future
    parts: list[tuple[Codes, jax.Array]] = []
    for (system, *inputs), before in reversed([*zip(with_other_keys(stages, 1), filtered.before, strict=True)][1:]):
        carry, part = scan_steps(partial(step, system), carry, (*inputs, before), reverse=True)
        parts.insert(0, part)
    codes = [{v: x[None] for v, x in carry[1].items()}, *(own for own, _ in parts)]
    variances = jnp.concatenate([*(own for _, own in parts), variance_of(weights, ends, last.chances)[None]])
    return Regimes(codes, weights, jnp.maximum(variances, filtered.variances))


def _chosen_pasts(
    system: System,
    key: jax.Array,
    before: Particles,
    row: Cases,
    codes: Codes,
    parents: jax.Array,
    future: Future,
    stays: jax.Array,
) -> tuple[jax.Array, Future]:
    """For each path, a particle of the step before, and the likelihood of this step and the later ones given it."""
    uniforms = jax.random.uniform(key, (TRIES, count := len(parents)))
    others = located(normalized(before.logs), uniforms[1:])
    tries = jnp.concatenate([parents[None], others])
    earlier, beliefs = taken((before.codes, before.belief), tries)
    inherited, logs = system.inherited(earlier), jnp.zeros(tries.shape)
    for v in sorted(inherited.keys() & codes.keys()):  # the path has settled what it hands on to later steps
        logs = jnp.where(inherited[v] == codes[v], logs, -np.inf)
    codes = inherited | codes
    linked = [v for v in (*system.regimes, *system.leaves) if not set(system.parents(v)).isdisjoint(system.before)]
    logs = logs + system.log_weight(linked, codes, row)
    if system.columns:
        future, constants = _pulled_back(system, row, codes, future, taken(before.belief, parents))
        logs = logs + constants + _expected(future, beliefs)
    best = jnp.where(stays, 0, choose(jnp.exp(logs - peak_of(logs, 0)), uniforms[0]))
    paths = np.arange(count)
    if future.values.ndim == 3:
        future = jax.tree.map(lambda x: x[best, paths], future)
    return tries[best, paths], future


def _pulled_back(system: System, row: Cases, codes: Codes, future: Future, near: Normal) -> tuple[Future, jax.Array]:
    """Add this step's evidence to the future, and integrate out its variables. Also return the log of the constant.

    The results have an axis for the tries only if a discrete `Previous` variable is a parent of a continuous one.
    A point mass is taken as a normal as wide as the rounding of its terms, whose sizes come from the belief `near`.
    """
    past, (values, measured) = system.past, system.measurements(row)
    unit = Normal(jnp.zeros_like(near.mean), jnp.broadcast_to(jnp.eye(past), near.spread.shape))
    model, offsets, root = system.joint(codes, unit, row)
    shape, places, carried = offsets.shape[:-1], np.array(measured, int), np.array(system.carried, int)
    if not len(places) + past:
        return future, jnp.zeros(shape)

    # The rows are the measurements and then those of the future: values - offsets = slopes @ x + noise @ e.
    seen = jnp.concatenate([~jnp.isnan(values[places]), np.ones(past, bool)])
    later = (future.matrix * offsets[..., None, carried]).sum(-1)
    gaps = jnp.concatenate([values[places] - offsets[..., places], future.values - later], -1)
    root = jnp.concatenate([root[..., places, :], matmul(future.matrix, root[..., carried, :])], -2)
    own_noise = jnp.broadcast_to(np.eye(len(seen), past, -len(places)), (*shape, len(seen), past))
    slopes, noise = root[..., :past], jnp.concatenate([root[..., past:], own_noise], -1)
    exact = jnp.concatenate([model.scale[..., places - past] == 0, np.zeros((*shape, past), bool)], -1)
    sides = jnp.where(seen[:, None], jnp.concatenate([slopes, gaps[..., None]], -1), 0)
    swept = sweep(noise, seen, jnp.where(exact, floors_of(noise), 0), sides)

    sizes = abs(near.mean) + jnp.sqrt((near.spread**2).sum(-1))
    terms = abs(sides[..., -1]) + (abs(slopes) * sizes[:, None]).sum(-1) + jnp.pad(abs(values[places]), (0, past))
    widths = max(system.tolerance / 16, _LEAST_WIDTH) * jnp.where(terms > 0, terms, 1)
    scales = jnp.where(seen, jnp.where(swept.pivots > 0, swept.pivots, widths), 1)
    columns = (jnp.where(seen[:, None], swept.residuals, 0) / scales[..., None]).swapaxes(-1, -2)

    # Orthogonalising the columns of the whitened rows is a QR factorisation, which leaves one row for each variable.
    triangle = sweep(columns, np.arange(past + 1) < past, floors_of(columns), np.zeros((past + 1, 0)), range(past))
    factor = (triangle.gains * triangle.pivots[..., None, :]).swapaxes(-1, -2)
    constants = -jnp.log(scales).sum(-1) - (triangle.root[..., past, :] ** 2).sum(-1) / 2
    return Future(factor[..., :past], factor[..., past]), constants


def _expected(future: Future, belief: Normal) -> jax.Array:
    """The log of the future's expected likelihood under a belief, up to a constant."""
    size = belief.mean.shape[-1]
    if not size:
        return jnp.zeros(())
    spread = (future.matrix[..., None] * belief.spread[..., None, :, :]).sum(-2)
    root = jnp.concatenate([spread, jnp.broadcast_to(np.eye(size), spread.shape)], -1)
    gaps, every = future.values - (future.matrix * belief.mean[..., None, :]).sum(-1), np.ones(size, bool)
    swept = sweep(root, every, np.zeros(size), gaps[..., None])
    logs: jax.Array = log_density(swept.residuals[..., 0], swept.pivots, every, None)[0]
    return logs
