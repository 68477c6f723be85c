"""A network with continuous variables as the drivers see it."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, has_tracers, namespace
from jbn._errors import ArgumentError
from jbn._model import NetworkParts
from jbn._model.data import Cases
from jbn._runtime import cached_jit
from jbn._sampling.hybrid.layout import EdgeCounts, HybridLayout, Step
from jbn._sampling.hybrid.sweeps import start_chains, step_sizes, sweep
from jbn._sampling.hybrid.weighting import weighted_draws
from jbn._sampling.kernel import Case, Draws, Sampler, Start, Sweeper, log_likelihoods, without_derivative
from jbn._sampling.parallel import TILE_SIZE, wide_tile_size

STEP_WORK = 8
"""That of drawing or weighing one variable."""
_UPDATE_WORK = 100
"""That of one variable's part in a sweep."""


class HybridProposal(NamedTuple):
    """Likelihood weighting, with each weight divided by exp(`log_scale`)."""

    layout: HybridLayout
    case: Case
    log_scale: AnyArray
    log_bound: None = None

    @property
    def work(self) -> int:
        return STEP_WORK * len(self.layout.steps)

    @property
    def tile_size(self) -> int:
        return self.layout.wide_tile or TILE_SIZE

    @property
    def is_wide(self) -> bool:
        return bool(self.layout.wide_tile)

    def draw(self, key: jax.Array, size: int) -> Draws:
        state, log_weights, masses = weighted_draws(self.layout, self.case, self.layout.noise(key, size))
        return self.layout.split(state)._replace(log_weights=log_weights - self.log_scale, masses=masses)


class HybridKernel(NamedTuple):
    layout: HybridLayout

    @property
    def smallest_group(self) -> int:
        """The chains stay together, since they share their random numbers."""
        return 2**31

    @property
    def is_wide(self) -> bool:
        return bool(self.layout.wide_tile)

    @property
    def tile_size(self) -> int:
        return self.layout.wide_tile or TILE_SIZE

    def as_wide(self, samples: int) -> "HybridKernel":
        # A step's last four fields bound its three kinds of edges.
        most = np.diff(np.asarray(self.layout.steps)[:, -4:]).max(0).tolist()
        size = wide_tile_size(STEP_WORK * len(self.layout.steps), samples)
        return HybridKernel(replace(self.layout, wide_tile=size, most_edges=EdgeCounts(*most)))

    def work(self, method: Sampler, count: int) -> int:
        return (_UPDATE_WORK if method == "gibbs" else STEP_WORK) * len(self.layout.steps) * count

    def proposal(self, method: Sampler, case: Case) -> HybridProposal:
        if method != "rejection_sampling":
            return HybridProposal(self.layout, case, np.zeros((), self.layout.numbers.dtype))
        return HybridProposal(self.layout, case, _log_envelope(self.layout, case))

    def start(self, key: jax.Array, case: Case, num_chains: int) -> Start:
        if not all(kind.traits.has_density for kind in self.layout.others):
            raise ArgumentError(
                "Gibbs sampling needs the density of every CPD, and a RandomSum, or a custom CPD with no log_density, "
                "has none. Use likelihood_weighting or jbn.approximate.marginals."
            )
        return start_chains(key, self.layout, case, num_chains)

    def sweeper(self, key: jax.Array, case: Case, state: jax.Array, group: jax.Array) -> Sweeper:
        return partial(sweep, key, self.layout, case, step_sizes(jax.random.key(0), self.layout, case)), (state,)

    def split(self, state: AnyArray) -> Draws:
        return self.layout.split(state)


def hybrid_case(net: NetworkParts, data: Cases) -> Case:
    for one in net.regressions:
        is_measured = not one.kind.traits.has_density and (column := net.regressions.column(one)) in data.maybe_measured
        if is_measured and not has_tracers(data) and not np.isnan(np.asarray(data.values)[..., column]).all():
            raise ArgumentError(
                f"{net.regressions.name(one)!r} has no density, so no sampler can weigh a value of it. "
                "jbn.approximate.marginals takes one, or an interval as jbn.Between(low, high)."
            )
    values = namespace(data.codes).zeros((*data.shape, 0)) if data.values is None else data.values
    logs, values = log_likelihoods(net.expansion, data), namespace(values).asarray(values).astype(net.dtype)
    if has_tracers(data):
        logs, values = without_derivative((logs, values))
    xp = namespace(logs, values)
    return Case(logs, xp.isnan(logs).any(-1) | xp.isinf(values).any(-1) | net.is_invalid, values)


@cached_jit
def _log_envelope(layout: HybridLayout, case: Case) -> jax.Array:
    """With discrete evidence, no weight exceeds the product of each variable's largest likelihood."""
    if not layout.first_value:
        return jnp.zeros((), layout.numbers.dtype)
    peaks = jax.vmap(lambda step: layout.evidence(Step(*step), case).max())(layout.steps[: layout.first_value])
    return jnp.where(peaks == -jnp.inf, 0, peaks).sum()
