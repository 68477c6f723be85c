"""Independent draws from a hybrid network: forward sampling, and likelihood weighting with or without keeping them."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import is_traced, to_device
from jbn._errors import ArgumentError, SamplingError, listing
from jbn._model.data import Data
from jbn._model.densities import Moments
from jbn._model.domain import Domain
from jbn._model.frames import FrameKind
from jbn._model.hybrid import HybridNetwork
from jbn._model.validity import check_range
from jbn._progress import progress_bar
from jbn._sampling.ancestral import tile_size
from jbn._sampling.estimates import Estimate
from jbn._sampling.independent import weigh
from jbn._sampling.samples import Samples, complete_cases
from jbn._sampling.spreading import Job, over_cases, over_tiles
from jbn._sampling.walk import Walk, walk_of
from jbn._sampling.weighting import Seen, ranked, run, seen_of

_CHUNK_CELLS = 2**21
_STEP_DRAWS = 8
"""How many draws from a table take as long as one step of a walk."""


def as_cases(domain: Domain, walk: Walk, states: jax.Array, frame_kind: FrameKind = "pandas") -> Data:
    """Complete cases from `states[..., variables]`."""
    data = complete_cases(domain, states[..., : len(domain.variables)], frame_kind)
    if not domain.continuous:
        return data
    return replace(data, _values=states[..., walk.first_value :], _measured=tuple(range(len(domain.continuous))))


def weighted_samples(key: jax.Array, net: HybridNetwork, data: Data, count: int) -> tuple[Samples, jax.Array]:
    """Also return how many point masses the draws that count have met."""
    check_range(data, net._dtype)
    walk, job = walk_of(net), Job(_one_case, net._domain, data._frame_kind, count)
    draws = count * _STEP_DRAWS * len(walk.steps)
    found: tuple[Samples, jax.Array] = over_cases(job, key, walk, seen_of(net, data), data.shape, draws)
    return found


def require_hybrid_method(method: str, others: str) -> None:
    if method != "likelihood_weighting":
        raise ArgumentError(f"{method} is for discrete networks here. With continuous variables, use {others}.")


def require_draws(method: str, data: Data, ess: Any) -> None:
    if not is_traced(ess) and not data.shape and not ess > 0:
        raise SamplingError(
            f"{method} found no sample that agrees with the evidence on {listing(data.observed)}. It may be impossible "
            "or very unlikely. Or a variable of scale 0 is observed while a continuous parent is not, which only "
            "exact inference can answer."
        )


def _one_case(domain: Domain, frame_kind: FrameKind, count: int, key: jax.Array, walk: Walk, seen: Seen) -> Any:
    size, draws = min(tile_size(len(walk.steps)), count), _STEP_DRAWS * len(walk.steps)
    drawn, logs, masses = over_tiles(Job(_one_tile, domain, frame_kind, size), (key, walk, seen), count, size, draws)
    *fields, most = _weighed(seen, logs, masses)
    return Samples(drawn, *fields), most


def _one_tile(domain: Domain, frame_kind: FrameKind, size: int, shared: Any, index: jax.Array) -> Any:
    key, walk, seen = shared
    state, logs, masses = run(walk, seen, walk.noise(jax.random.fold_in(key, index), size))
    return as_cases(domain, walk, state.T, frame_kind), logs, masses


@jax.jit
def _weighed(seen: Seen, log_weights: jax.Array, masses: jax.Array) -> tuple[jax.Array, ...]:
    logs, most = ranked(log_weights, masses)
    return logs, *weigh(logs, jnp.zeros((), logs.dtype)), seen.log_likelihoods > -np.inf, most


def streamed(key: jax.Array, net: HybridNetwork, data: Data, count: int, targets: Any, progress: bool) -> Estimate:
    """Likelihood weighting in chunks, whose estimates are pooled in float64."""
    if is_traced(key) or net._is_traced or data._is_traced:
        raise ArgumentError("estimate cannot be traced on a hybrid network. Use likelihood_weighting(...).marginals().")
    size, total = min(count, max(1024, _CHUNK_CELLS // max(len(net.variables) * int(np.prod(data.shape)), 1))), None
    with jax.core.eval_context(), np.errstate(all="ignore"), progress_bar(progress, transient=True) as bar:
        task = bar.add_task("Samples", total=count)
        for done in range(0, count, size):
            samples, masses = weighted_samples(
                jax.random.fold_in(key, done // size), net, data, min(size, count - done)
            )
            found = jax.tree.map(lambda x: np.asarray(x, np.float64), (samples.marginals(targets=targets), masses))
            total = found if total is None else _pooled(total, found)
            bar.update(task, completed=done + size)
    assert total is not None
    require_draws("likelihood_weighting", data, total[0].ess)
    placed = jax.tree.map(lambda x: to_device(np.asarray(x, net._dtype)), total[0])
    return replace(placed, ok=to_device(total[0].ess > 0), num_samples=np.full(data.shape, count))  # type: ignore[no-any-return]


def _pooled(*pair: tuple[Any, Any]) -> tuple[Estimate, Any]:
    both, masses = jax.tree.map(lambda *x: np.stack(x), *pair)
    most, count = masses.max(0), both.num_samples.sum(0)
    totals = np.where(masses < most, -np.inf, both.log_evidence + np.log(both.num_samples))
    log_total = np.logaddexp(*totals)
    weights = np.exp(totals - log_total)[..., None]
    squares = np.where(weights > 0, weights**2 / both.ess[..., None], 0)

    def mean(x: Any, by: Any = weights) -> Any:
        return np.where(by == 0, 0, by * x).sum(0)

    def error(x: Any, errors: Any) -> Any:
        return np.sqrt(mean(errors**2, weights**2) + mean((x - mean(x)) ** 2, squares))

    moments = errors = None
    if both._continuous is not None:
        means, variances = both._continuous.mean, both._continuous.variance
        variances = variances + (means - mean(means)) ** 2
        moments = Moments(mean(means), mean(variances))
        errors = Moments(error(means, both._spread.mean), error(variances, both._spread.variance))
    ess = np.where(log_total > -np.inf, 1 / squares.sum(0)[..., 0], 0)
    return replace(
        pair[0][0],
        _probabilities=mean(both._probabilities),
        _errors=error(both._probabilities, both._errors),
        _continuous=moments,
        _spread=errors,
        log_evidence=log_total - np.log(count),
        log_evidence_error=np.sqrt(np.maximum(1 / ess - 1 / count, 0)),
        ess=ess,
        num_samples=count,
    ), most
