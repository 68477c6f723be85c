"""The compiled exact passes, for either kind of network. Results are `[sequences, steps, ...]`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._devices import mesh_for, over_rows, without_explicit_axes
from jbn._engine import chain
from jbn._exact.question import bytes_text
from jbn._model.data import Data
from jbn._model.densities import Mixture, Mixtures
from jbn._model.hybrid import HybridNetwork, as_hybrid
from jbn._model.validity import check_range
from jbn.dynamic import _discrete, _kalman
from jbn.dynamic._discrete import Request
from jbn.dynamic._sequences import Sequences, in_tiles
from jbn.dynamic._slices import Steps, is_linear_gaussian, split_steps, unanswered
from jbn.dynamic._template import DynamicNetwork

_TILE = {True: 256, False: 2**14}
"""The most sequences at once, by whether the backend is a CPU. The figure for accelerators is a guess."""


class Passed(NamedTuple):
    increments: AnyArray
    """They sum to the log-probability, and are -inf from the step at which the evidence becomes impossible."""
    result: AnyArray
    """The discrete targets' posteriors, or best states."""
    continuous: Any


class Carry(NamedTuple):
    message: Any
    last: Data


def run_exact(function: Callable[..., Any], dbn: DynamicNetwork, batch: Sequences, request: Request) -> Any:
    """Call `function(dbn, batch, lost, request)` on a flat batch, in tiles if everything is concrete."""
    check_range(batch.data, dbn._dtype)
    most = sequences_that_fit(dbn, batch, request)
    lost = unanswered(dbn, batch, request.targets)
    if not dbn._is_traced:
        store = as_hybrid(dbn._store)
        request = request._replace(dtype=dbn._dtype, sharp=not store._flat[store._layout.is_scale].all())
    if dbn._is_traced or batch._is_traced:
        mesh = mesh_for(*jax.tree.leaves((dbn, batch)))
        if mesh is not None and len(batch) > 1:
            return over_rows(mesh, lambda rows, model, _: (function(model, *rows, request), ()), (batch, lost), dbn)[0]
        if mesh is not None and mesh.explicit_axes:  # one sequence, which vmap may have taken from a sharded batch
            return without_explicit_axes(lambda *given: function(*given, request), (dbn, batch, lost))
        return function(dbn, batch, lost, request)
    wide = is_linear_gaussian(dbn)
    model = jax.tree.map(lambda x: np.asarray(x, np.float64), dbn) if wide else dbn
    return in_tiles(lambda tile: function(model, tile, None, request), batch, most, wide, dbn._dtype)


def sequences_that_fit(dbn: DynamicNetwork, batch: Sequences, request: Request) -> int:
    if is_linear_gaussian(dbn):
        size = 24 * batch._steps * (len(dbn.variables) + len(dbn._template.carried)) ** 2
    else:
        like = jax.tree.map(lambda x: np.zeros((1, 2, x.shape[-1]), x.dtype), batch.data)
        stages = split_steps(dbn, Sequences(like, np.array([2])))
        size = max(_discrete.bytes_per_sequence(_discrete.plan_of(dbn, *s[:2], request), batch._steps) for s in stages)
    if size > request.budget:
        raise _discrete.too_large(f"about {bytes_text(size)}", request.budget)
    return max(1, min(_TILE[jax.default_backend() == "cpu"], request.budget // (2 * size)))


def _real(dbn: DynamicNetwork, batch: Sequences, request: Request) -> tuple[Sequences, Any]:
    """The batch in the work's dtype, and the narrowest dtype that its numbers have been through."""
    dtypes = [request.dtype or dbn._dtype, *(x.dtype for x in jax.tree.leaves(batch.data._values))]
    cast = jax.tree.map(lambda x: x.astype(dbn._dtype) if x.dtype.kind == "f" else x, batch)
    return cast, min(dtypes, key=lambda dtype: dtype.itemsize)


def prepare_all(
    dbn: DynamicNetwork, nets: list[HybridNetwork], stages: list[Steps], request: Request, dtype: Any, lazy: bool = True
) -> list[tuple[_discrete.SlicePlan, _discrete.Prepared]]:
    if all(map(dbn.states, request.targets)):
        request = request._replace(spread="nothing")
    plans = [_discrete.plan_of(dbn, *steps[:2], request) for steps in stages]
    return [
        (
            plan,
            _discrete.prepare(
                plan, nets[steps.which]._tables, nets[steps.which]._flat, steps, request._replace(dtype=dtype), lazy
            ),
        )
        for plan, steps in zip(plans, stages, strict=True)
    ]


def linear_models(dbn: DynamicNetwork, nets: list[HybridNetwork], stages: list[Steps]) -> list[_kalman.Linear]:
    return [_kalman.linear_of(dbn._template, nets[s.which]._layout, nets[s.which]._flat) for s in stages]


def _passed(
    dbn: DynamicNetwork, batch: Sequences, request: Request, smooth: bool, carry: Carry | None
) -> tuple[list[Passed], Any]:
    """Each stage's results, as `[steps, sequences, ...]`, and the last message."""
    batch, dtype = _real(dbn, batch, request)
    stages, found = split_steps(dbn, batch, carry.last if carry else None), []
    if is_linear_gaussian(dbn):
        models = linear_models(dbn, dbn._slices, stages)
        start = carry.message if carry else _kalman.nothing_before(len(batch), dbn._dtype)
        message, estimates = _kalman.run(models, stages, start, smooth, dtype)
        for model, (increments, means, covariances) in zip(models, estimates, strict=True):
            at = np.array(
                [*map(model.columns.index, dbn._domain.positions(request.targets, continuous=True))], np.int32
            )
            mixture = Mixture(jnp.ones_like(means[..., at]), means[..., at], covariances[..., at, at])
            found.append(Passed(increments, means[..., :0], Mixtures(mixture, tuple(range(len(at) + 1)))))
        return found, message
    nets = dbn._slices
    prepared = prepare_all(dbn, nets, stages, request, dtype)
    links = [ready.stage for _, ready in prepared]
    start = jnp.moveaxis(carry.message, 0, -1) if carry else jnp.zeros(len(batch), dbn._dtype)
    last, passes = (start, chain.smooth(links, start)) if smooth else chain.forward(links, start)
    for (plan, ready), (which, cases, active), done in zip(prepared, stages, passes, strict=True):
        results = _discrete.posteriors_of(plan, nets[which]._tables, ready, cases, done.posteriors, request.targets)
        results = jax.tree.map(lambda x, shape=active.shape: x.reshape(*shape, x.shape[1]), results)
        found.append(Passed(done.increments + ready.constants, *results))
    return found, jnp.moveaxis(last, -1, 0)


def _padded_mixtures(found: list[Passed]) -> list[Passed]:
    """A variable may have more components in one slice than in the other. The spare ones get weight 0."""
    if found[0].continuous is None:
        return found
    counts = [np.diff(passed.continuous.offsets) for passed in found]
    most, widened = np.max(counts, 0), []
    within = np.concatenate([np.zeros(0, int), *map(np.arange, most)])
    for passed, own in zip(found, counts, strict=True):
        real = within < own.repeat(most)
        places = (np.cumsum(own) - own).repeat(most) + within * real
        weights, means, variances = (x[..., places] for x in jax.tree.leaves(passed.continuous))
        mixtures = Mixtures(Mixture(weights * real, means, variances), (0, *np.cumsum(most).tolist()))
        widened.append(passed._replace(continuous=mixtures))
    return widened


def _finished(found: list[Passed], batch: Sequences, lost: AnyArray | None, whole: bool) -> Passed:
    """Join the stages, and mark the steps that have no answer. With `whole`, one such step spoils its sequence."""
    joined: Passed = jax.tree.map(lambda *x: jnp.concatenate(x).swapaxes(0, 1), *_padded_mixtures(found))
    increments = joined.increments if lost is None else jnp.where(lost, np.nan, joined.increments)
    sound = jnp.isfinite(increments)
    failure = jnp.where(sound.all(1), batch._steps, 0 if whole else sound.argmin(1))
    answered = (batch._active & (np.arange(batch._steps) < failure[:, None]))[..., None]
    rest = jax.tree.map(lambda x: jnp.where(answered, x, -1 if x.dtype.kind == "i" else np.nan), joined[1:])
    return Passed(increments, *rest)


@partial(jax.jit, static_argnums=(3, 4))
def posteriors(dbn: DynamicNetwork, batch: Sequences, lost: AnyArray | None, request: Request, smooth: bool) -> Passed:
    return _finished(_passed(dbn, batch, request, smooth, None)[0], batch, lost, smooth)


@partial(jax.jit, static_argnums=3)
def one_step(
    dbn: DynamicNetwork, batch: Sequences, lost: AnyArray, request: Request, carry: Carry | None
) -> tuple[Passed, Any]:
    found, message = _passed(dbn, batch, request, False, carry)
    return _finished(found, batch, lost, False), message


@partial(jax.jit, static_argnums=3)
def log_probs(dbn: DynamicNetwork, batch: Sequences, lost: AnyArray, request: Request) -> AnyArray:
    """`[sequences]`, with derivatives that are right at zeros."""
    if is_linear_gaussian(dbn):
        return total(posteriors(dbn, batch, lost, request, False).increments)
    batch, dtype = _real(dbn, batch, request)
    prepared = [ready for _, ready in prepare_all(dbn, dbn._slices, split_steps(dbn, batch), request, dtype, False)]
    terms = [chain.log_totals([ready.stage for ready in prepared]), *(ready.constants.sum(0) for ready in prepared)]
    return jnp.where(lost.any(1), np.nan, total(jnp.stack(terms, 1)))


@partial(jax.jit, static_argnums=3)
def best_states(dbn: DynamicNetwork, batch: Sequences, lost: AnyArray | None, request: Request) -> Passed:
    """The result has every discrete variable's codes."""
    batch, dtype = _real(dbn, batch, request)
    stages, found = split_steps(dbn, batch), []
    prepared = [ready for _, ready in prepare_all(dbn, dbn._slices, stages, request, dtype)]
    count = len(dbn._domain.variables)
    for ready, steps, (increments, chosen) in zip(
        prepared, stages, chain.best_paths([x.stage for x in prepared]), strict=True
    ):
        codes = steps.cases.codes[:, :count].reshape(*increments.shape, count)
        codes = jnp.stack([chosen[v].astype(codes.dtype) if v in chosen else codes[..., v] for v in range(count)], -1)
        found.append(Passed(increments + ready.constants, codes, None))
    return _finished(found, batch, lost, True)


def total(increments: AnyArray) -> AnyArray:
    """Sum the last axis. An impossible sequence has -inf, and no gradient."""
    xp, ruled_out = namespace(increments), (increments == -np.inf).any(-1)
    sums = xp.where(ruled_out[..., None], 0, increments).sum(-1, None if is_traced(increments) else np.float64)
    return xp.where(ruled_out, -np.inf, sums).astype(increments.dtype)
