"""Independent draws from a hybrid network: forward sampling, and likelihood weighting."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_traced
from jbn._errors import ArgumentError, SamplingError, listing
from jbn._model import NetworkParts
from jbn._model.data import Cases, as_data, cases_of, check_range
from jbn._model.layout import check_values
from jbn._model.variables import Domain
from jbn._runtime import cached_jit
from jbn._sampling.ancestral import tile_size
from jbn._sampling.independent import weigh
from jbn._sampling.samples import Samples, complete_cases, with_rows_of
from jbn._sampling.spreading import Job, over_cases, over_tiles
from jbn._sampling.walk import Walk, walk_of
from jbn._sampling.weighting import Seen, ranked, run, seen_of

STEP_DRAWS = 8
"""How many draws from a table take as long as one step of a walk."""
_DRAWS_CHECKED = 256


def as_cases(domain: Domain, walk: Walk, states: jax.Array) -> Cases:
    """Complete cases from `states[..., variables]`."""
    data = complete_cases(domain, states[..., : len(domain.variables)])
    if not domain.continuous:
        return data
    return replace(data, values=states[..., walk.first_value :], maybe_measured=tuple(range(len(domain.continuous))))


def weighted_samples(key: jax.Array, net: NetworkParts, data: Cases, count: int) -> Samples:
    check_range(data, net.dtype)
    walk, job = walk_of(net), Job(_one_case, net.domain, count)
    draws = count * STEP_DRAWS * len(walk.steps)
    found: Samples = over_cases(job, key, walk, seen_of(net, data), data.shape, draws)
    found = with_rows_of(data, found)
    check_resolution(net, data, found.data.values)
    if not (net.is_traced or data.is_traced):
        return found
    # Invalid parameters or evidence make the weights NaN, and the draws must not look ordinary either.
    invalid, drawn = jnp.isnan(found.log_weights)[..., None], cases_of(found.data)
    values = None if drawn.values is None else jnp.where(invalid, np.nan, drawn.values)
    return replace(found, data=as_data(replace(drawn, codes=jnp.where(invalid, -1, drawn.codes), values=values)))


def check_resolution(net: NetworkParts, evidence: Cases, values: AnyArray) -> None:
    """Warn if the dtype is too coarse for `values[..., draws, variables]`, or if they are traced, for the evidence."""
    if values is None or is_traced(values):
        net.check_resolution(evidence)
    else:
        some = np.asarray(values)[..., :: -(-values.shape[-2] // _DRAWS_CHECKED), :]
        check_values(net.regressions, net.value_limits, some, net.dtype)


def require_hybrid_method(method: str, others: str) -> None:
    if method != "likelihood_weighting":
        raise ArgumentError(f"{method} is for discrete networks here. With continuous variables, use {others}.")


def require_draws(method: str, data: Cases, ess: Any) -> None:
    if not is_traced(ess) and not data.shape and not ess > 0:
        raise SamplingError(
            f"{method} found no sample that agrees with the evidence on {listing(data.observed)}. It may be impossible "
            "or very unlikely. Or a variable of scale 0 is observed while a continuous parent is not, which only "
            "exact inference can answer."
        )


def _one_case(domain: Domain, count: int, key: jax.Array, walk: Walk, seen: Seen) -> Any:
    size, draws = min(tile_size(len(walk.steps)), count), STEP_DRAWS * len(walk.steps)
    drawn, logs, masses = over_tiles(Job(_one_tile, domain, size), (key, walk, seen), count, size, draws)
    return Samples(as_data(drawn), *_weighed(seen, logs, masses))


def _one_tile(domain: Domain, size: int, shared: Any, index: jax.Array) -> Any:
    key, walk, seen = shared
    state, logs, masses = run(walk, seen, walk.noise(jax.random.fold_in(key, index), size))
    return as_cases(domain, walk, state.T), logs, masses


@cached_jit
def _weighed(seen: Seen, log_weights: jax.Array, masses: jax.Array) -> Any:
    logs = ranked(log_weights, masses)[0]
    return logs, *weigh(logs, jnp.zeros((), logs.dtype)), seen.log_likelihoods > -np.inf
