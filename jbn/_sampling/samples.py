"""Draws given evidence, and the estimates that they give."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, Host, is_symbolic, matmul, namespace
from jbn._display import is_printable
from jbn._errors import IntractableError
from jbn._model import domain_of, joint_positions, target_positions
from jbn._model.data import Cases, Data, FrameKind, cases_of
from jbn._model.results import JointMoments
from jbn._model.variables import Domain
from jbn._runtime import aligned_zeros, cached_jit, to_device, to_device_quickly
from jbn._sampling.diagnostics import Diagnostics
from jbn._sampling.estimates import Estimate, JointEstimate, make_estimate
from jbn._sampling.grid import pilot_of, place_grid
from jbn._sampling.kernel import Draws
from jbn._sampling.parallel import Job, over_cases, placed, side_by_side, varying, wide_tile_size, widened, workers_for
from jbn._sampling.platforms import by_platform
from jbn._sampling.sums import Averages, Powers, Sums, Targets, centred, chain_averages
from jbn._sampling.tally import MOST_GROUPS, Tally

MAX_JOINT_CELLS = 2**20

_TILE = 4096

_Shared: TypeAlias = tuple[Targets, jax.Array, jax.Array | None]
"""What to estimate, the number of draws, and for Gibbs sampling the lengths of the chains."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """Draws from a posterior. Every field starts with the batch axes of the evidence.

    >>> import jbn
    >>> samples = jbn.likelihood_weighting(jax.random.key(0), jbn.examples.sprinkler(), {"Wet": 1}, 100_000)
    >>> samples.data.codes.shape
    (100000, 4)
    >>> posterior = samples.marginals()
    >>> print(f"{posterior['Rain'][1]:.2f} +- {posterior.standard_errors['Rain'][1]:.3f}")
    0.71 +- 0.002
    """

    data: Data
    """Its codes are `[..., num_samples, variables]`, and -1 in a slot that could not be filled."""
    log_weights: jax.Array
    """`[..., num_samples]`. It is -inf in a slot that could not be filled."""
    ess: jax.Array
    """The effective sample size: how many independent draws would be as informative."""
    ok: jax.Array
    """False if the draws cannot support their standard errors, a slot is unfilled, or chains disagree."""
    log_evidence: jax.Array
    """An estimate of log P(evidence). Gibbs sampling has none, and gives NaN."""
    log_evidence_error: jax.Array
    """The standard error of `log_evidence`."""
    _allowed: jax.Array
    """For each state of each variable, whether the evidence allows it."""
    acceptance_rate: jax.Array | None = None
    """For rejection sampling, the share of the proposals that were accepted."""
    r_hat: jax.Array | None = None
    """For Gibbs sampling, `[..., variables]`: the largest split R-hat of any of each variable's states."""
    _chain_length: int = field(default=0, metadata={"static": True})

    def marginals(self, *, targets: str | Iterable[str] | None = None) -> Estimate:
        """Estimate the posterior of each target, or of every variable, with standard errors."""
        positions = target_positions(domain_of(self.data), targets, continuous=True)
        asked = Targets.of(domain_of(self.data), positions).with_bins(self.log_weights.shape[-1], self.ok.shape)
        averages, errors = self._averages(asked)
        xp = jnp if is_symbolic(*self.ok.shape) else np
        count = xp.full(self.ok.shape, self.log_weights.shape[-1], np.int32)
        if self.acceptance_rate is not None:
            count = namespace(self.log_weights).equal(self.log_weights, 0).sum(-1, dtype=np.int32)
        fields = self.ess, self.ok, self.log_evidence, self.log_evidence_error
        report = Diagnostics(*fields, has_draws=None, acceptance_rate=self.acceptance_rate, r_hat=self.r_hat)
        return make_estimate(cases_of(self.data), positions, averages, errors, report, placed(count, errors.dtype))

    def query(self, targets: str | Iterable[str]) -> Any:
        """Estimate a joint posterior: a table with standard errors, or for continuous targets a mean and covariance."""
        positions, columns = joint_positions(domain := domain_of(self.data), targets)
        if columns:
            job = Job(_joint_moments)
            mean, covariance = self._each_case(job, job, np.array(columns), Draws(None, self.data.values))
            return JointMoments(mean, covariance, variables=tuple(domain.continuous[column] for column in columns))
        asked = domain.select(positions)
        if math.prod(asked.sizes) > MAX_JOINT_CELLS or len(positions) > 32:
            raise IntractableError(
                f"The joint of these {len(positions)} variables has {math.prod(asked.sizes):,} entries, and the limits "
                f"are {MAX_JOINT_CELLS:,} entries and 32 variables. For each variable's own posterior, use marginals."
            )
        averages, errors = self._averages(Targets.of(domain, positions, is_joint=True))
        leaves = [
            namespace(x).asarray(x).reshape(self.ok.shape + asked.sizes) for x in (averages.probabilities, errors)
        ]
        return JointEstimate.tree_unflatten((asked, cases_of(self.data).frame_kind), [*map(to_device, leaves)])

    def _averages(self, targets: Targets) -> tuple[Averages, jax.Array]:
        """The estimates, and the standard errors of the probabilities."""
        count, dtype = self.log_weights.shape[-1], self.log_weights.dtype
        lengths = np.diff([*range(0, count, self._chain_length), count]) if self._chain_length else None
        draws = Draws(self.data.codes, self.data.values if len(targets.columns) else None)
        shared, wide = (targets, np.int32(count), lengths), wide_tile_size(len(domain_of(self.data).names), count)
        averages: Averages = self._each_case(Job(_averages, 0), Job(_averages, wide), shared, draws)
        errors = averages.standard_errors(self.ess, targets.uncertain(domain_of(self.data), self._allowed))
        return averages, placed(errors, dtype)

    def _each_case(self, on_cpu: Job, on_accelerator: Job, shared: object, draws: Draws) -> Any:
        """Call a `job(shared, draws)` on each case's draws, which are padded with some of weight 0."""
        draws, count = draws._replace(log_weights=self.log_weights), self.log_weights.shape[-1]
        if extra := workers_for(draws).padded(count) - count:
            draws = jax.tree.map(partial(_padded, len(self.ok.shape), extra), draws)
            draws.log_weights[..., count:] = -np.inf
        work = count * len(domain_of(self.data).names)
        each = partial(over_cases, shape=self.ok.shape, work=work)
        wide = partial(each, on_accelerator, together=side_by_side(work))
        return jax.tree.map(to_device, by_platform(partial(each, on_cpu), wide, shared, draws))

    def __repr__(self) -> str:
        if not is_printable(self.data.codes, self.ok):
            return f"Samples({self.data!r})"
        with np.printoptions(precision=1, suppress=True, threshold=8):
            summary = f"effective sample size {np.asarray(self.ess).round(1)}, ok {np.asarray(self.ok)}"
        return f"Samples of shape {self.data.shape}: {summary}\n{self.marginals()!r}"


def _padded(axis: int, extra: int, array: AnyArray) -> Host:
    padded = aligned_zeros((*array.shape[:axis], array.shape[axis] + extra, *array.shape[axis + 1 :]), array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def _averages(wide_tile: int, shared: _Shared, draws: Draws) -> Averages:
    """`wide_tile` is the size of a tile, or 0 on a CPU.

    One concrete case takes the steps in turn, so other calls share the grid's program and NumPy makes the histograms.
    """
    targets, _, lengths = shared
    grid = place_grid(_pilot(targets, draws.values, draws.log_weights), targets.bins) if targets.bins else None
    averages, tally = _summed(wide_tile, shared, draws, grid)
    if tally is None:
        return averages
    averages, tally = widened((averages, tally))
    return placed(averages.with_histograms(tally, of_chains=lengths is not None), draws.log_weights.dtype)


@cached_jit
def _pilot(targets: Targets, values: jax.Array, log_weights: jax.Array) -> jax.Array:
    return pilot_of(values.T, log_weights, targets.bins)[targets.columns]


@partial(cached_jit, static_argnums=0)
def _summed(wide_tile: int, shared: _Shared, draws: Draws, grid: jax.Array | None) -> tuple[Averages, Tally | None]:
    (targets, count, lengths), slots, dtype = shared, len(draws.log_weights), draws.log_weights.dtype
    size = min(wide_tile or _TILE, slots)
    tiles = -(-(slots if wide_tile else count) // size)

    def tile_at(index: jax.Array) -> tuple[Draws, jax.Array]:
        """Some draws, and their places. The last tile may overlap the one before."""
        start = jnp.minimum(index * size, slots - size)
        codes, values, log_weights, _ = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, size).T, draws)
        places = start + jnp.arange(size)
        return Draws(jnp.maximum(codes, 0), values, jnp.where(places < index * size, -jnp.inf, log_weights)), places

    if lengths is None:
        none = varying(Sums.none(targets, dtype))
        sums_of = partial(Sums.of, targets=targets, grid=grid, is_wide=bool(wide_tile))
        sums: Sums = lax.fori_loop(0, tiles, lambda i, x: x.plus(sums_of(tile_at(i)[0])), none)
        return sums.averages(), sums.tally

    def add_by_chain(index: jax.Array, sums: tuple[jax.Array, Powers | None]) -> tuple[jax.Array, Powers | None]:
        (visits, powers), (tile, places) = sums, tile_at(index)
        chains, counted = jnp.minimum(places // lengths[0], len(lengths) - 1), (tile.log_weights == 0).astype(np.int32)
        if targets.num_cells:
            visits = visits.at[chains, targets.cells(tile.codes)].add(counted, mode="promise_in_bounds")

        def add_up(terms: list[jax.Array]) -> jax.Array:
            return jax.ops.segment_sum((jnp.stack(terms) * counted).T, chains, len(lengths)).T

        return visits, powers and powers.plus(Powers.of(tile.values[targets.columns], tile.log_weights, 3, add_up))

    shape = len(lengths), targets.num_cells
    start = jnp.zeros(shape, np.int32), Powers.none((3, len(targets.columns), len(lengths)), dtype)
    visits, powers = lax.fori_loop(0, tiles, add_by_chain, varying(start))
    tally = None
    if grid is not None:
        chains = jnp.minimum(jnp.arange(slots, dtype=np.int32) // lengths[0], len(lengths) - 1).astype(np.int32)
        values, groups = draws.values.T[targets.columns], min(len(lengths), MOST_GROUPS)
        tally = Tally.of_chains(grid, values, draws.log_weights == 0, chains, groups)
    return chain_averages(jnp.where(visits.any(), visits.astype(dtype), jnp.nan), lengths.astype(dtype), powers), tally


@cached_jit
def _joint_moments(columns: jax.Array, draws: Draws) -> tuple[jax.Array, jax.Array]:
    weights, mean, deviations = centred(draws.values[:, columns], draws.log_weights)
    return mean, matmul(deviations.T, weights * deviations)


def complete_cases(domain: Domain, draws: Draws, frame_kind: FrameKind = "pandas") -> Cases:
    codes = draws.codes if draws.codes.dtype == domain.code_dtype else draws.codes.astype(domain.code_dtype)
    codes, values = jax.tree.map(to_device_quickly, (codes, draws.values))
    observed, measured = tuple(range(len(domain.variables))), tuple(range(len(domain.continuous)))
    return Cases(codes, {}, domain, observed, frame_kind, values=values, maybe_measured=measured)


def chain_length_of(samples: Samples) -> int:
    """The draws of each Gibbs chain, or 0 for independent draws."""
    return samples._chain_length
