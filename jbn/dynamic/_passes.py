"""The compiled exact passes, for either kind of network. They work in float64, whatever the dtype of the results."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._model import NetworkParts
from jbn._model.data import Data, cases_of
from jbn._model.results import Mixture, Mixtures
from jbn._runtime import as_written, cached_jit, in_float64, join_float64, split_float64
from jbn.dynamic import _discrete, _kalman, _scan
from jbn.dynamic._discrete import Request
from jbn.dynamic._network import DynamicNetwork
from jbn.dynamic._sequences import SequenceBatch
from jbn.dynamic._slices import Steps, is_linear_gaussian, split_steps


class Passed(NamedTuple):
    log_evidence: AnyArray
    """`[sequences]`."""
    first_impossible: AnyArray
    """`[sequences]`: the step at which the evidence becomes impossible, where it does."""
    result: AnyArray
    """`[sequences, steps, ...]`: the discrete targets' posteriors, or best states."""
    continuous: Any


class _StageResults(NamedTuple):
    """`[steps, sequences, ...]`."""

    increments: AnyArray
    """They sum to the log-probability. The first that is -inf is the step at which the evidence becomes impossible."""
    result: AnyArray
    continuous: Any


class Carry(NamedTuple):
    message: Any
    last: Data
    residuals: Any = None
    """What rounding to the network's dtype took from the log-evidence and the message, as `split_float64` gives it."""


def prepare_all(
    dbn: DynamicNetwork, nets: list[NetworkParts], stages: list[Steps], request: Request, lazy: bool = True
) -> list[tuple[_discrete.SlicePlan, _discrete.Prepared]]:
    if all(map(dbn.states, request.targets)):
        request = request._replace(spread="nothing")
    plans = [_discrete.plan_of(dbn, *steps[:2], request) for steps in stages]
    return [
        (
            plan,
            _discrete.prepare(
                plan, nets[steps.which].expansion, nets[steps.which].checked_coefficients, steps, request, lazy
            ),
        )
        for plan, steps in zip(plans, stages, strict=True)
    ]


def linear_models(dbn: DynamicNetwork, nets: list[NetworkParts], stages: list[Steps]) -> list[_kalman.Linear]:
    return [
        _kalman.linear_of(dbn._template, nets[s.which].regressions, nets[s.which].checked_coefficients) for s in stages
    ]


def _passed(
    dbn: DynamicNetwork, batch: SequenceBatch, request: Request, carry: Carry | None
) -> tuple[list[_StageResults], Any]:
    """Each stage's results, and the last message."""
    stages, found = split_steps(dbn, batch, cases_of(carry.last) if carry else None), []
    if is_linear_gaussian(dbn):
        models = linear_models(dbn, dbn._slices, stages)
        start = carry.message if carry else _kalman.nothing_before(len(batch), dbn._dtype)
        message, estimates = _kalman.run(models, stages, start, request.task == "smooth", request.dtype)
        for model, (increments, means, covariances) in zip(models, estimates, strict=True):
            at = np.array(
                [*map(model.columns.index, dbn._domain.positions(request.targets, continuous=True))], np.int32
            )
            mixture = Mixture(jnp.ones_like(means[..., at]), means[..., at], covariances[..., at, at])
            found.append(_StageResults(increments, means[..., :0], Mixtures(mixture, tuple(range(len(at) + 1)))))
        return found, message
    nets = dbn._slices
    prepared = prepare_all(dbn, nets, stages, request)
    links = [ready.stage for _, ready in prepared]
    start = jnp.moveaxis(carry.message, 0, -1) if carry else jnp.zeros(len(batch), dbn._dtype)
    if request.task == "smooth":
        last, passes = start, _scan.smooth(links, start, request.result_dtype)
    else:
        last, passes = _scan.forward(links, start, request.result_dtype)
    for (plan, ready), (which, cases, active), done in zip(prepared, stages, passes, strict=True):
        results = _discrete.posteriors_of(plan, nets[which].expansion, ready, cases, done.posteriors, request.targets)
        results = jax.tree.map(lambda x, shape=active.shape: x.reshape(*shape, x.shape[1]), results)
        found.append(_StageResults(done.increments + ready.constants, *results))
    return found, jnp.moveaxis(last, -1, 0)


def padded_mixtures(mixtures: list[Any]) -> list[Any]:
    """Give each variable as many components in all of these as it has in any. The spare ones get weight 0."""
    if mixtures[0] is None:
        return mixtures
    counts = [np.diff(one.offsets) for one in mixtures]
    most, widened = np.max(counts, 0), []
    within = np.concatenate([np.zeros(0, int), *map(np.arange, most)])
    for one, own in zip(mixtures, counts, strict=True):
        real = within < own.repeat(most)
        places = (np.cumsum(own) - own).repeat(most) + within * real
        weights, means, variances = (x[..., places] for x in jax.tree.leaves(one))
        widened.append(Mixtures(Mixture(weights * real, means, variances), (0, *np.cumsum(most).tolist())))
    return widened


def no_answer(like: AnyArray) -> float:
    return -1 if like.dtype.kind == "i" else np.nan


def _finished(stages: list[_StageResults], batch: SequenceBatch, lost: AnyArray | None, whole: bool) -> Passed:
    """Join the stages, and mark the steps that have no answer. With `whole`, one such step spoils its sequence."""
    mixtures = padded_mixtures([stage.continuous for stage in stages])
    stages = [stage._replace(continuous=one) for stage, one in zip(stages, mixtures, strict=True)]
    increments, *results = jax.tree.map(lambda *x: jnp.concatenate(x).swapaxes(0, 1), *stages)
    increments = increments if lost is None else jnp.where(lost, np.nan, increments)
    sound = jnp.isfinite(increments)
    first_unsound = sound.argmin(1)
    end = jnp.where(sound.all(1), batch._steps, 0 if whole else first_unsound)
    answered = (batch._active & (np.arange(batch._steps) < end[:, None]))[..., None]
    results = jax.tree.map(lambda x: jnp.where(answered, x, no_answer(x)), results)
    return Passed(total(increments), first_unsound, *results)


def posteriors(dbn: DynamicNetwork, batch: SequenceBatch, lost: AnyArray | None, request: Request) -> Passed:
    return _finished(_passed(dbn, batch, request, None)[0], batch, lost, request.task == "smooth")


@partial(cached_jit, static_argnums=3)
def one_step(
    dbn: DynamicNetwork, batch: SequenceBatch, lost: AnyArray, request: Request, before: tuple[AnyArray, Carry] | None
) -> tuple[Passed, Any, Any]:
    """Go on from a log-evidence and its carry. Return the next message and residuals too."""

    def step(dbn: DynamicNetwork, batch: SequenceBatch, lost: AnyArray, before: Any) -> tuple[Passed, Any, Any]:
        so_far, carry = before or (0, None)
        if carry:
            so_far, message = jax.tree.map(join_float64, (so_far, carry.message), carry.residuals)
            carry = carry._replace(message=message)
        stages, message = _passed(as_written(dbn, request.result_dtype), batch, request, carry)
        passed = _finished(stages, batch, lost, False)
        leaves, tree = jax.tree.flatten((so_far + passed.log_evidence, message))
        parts = zip(*(split_float64(x, request.result_dtype) for x in leaves), strict=True)
        (so_far, message), residuals = (jax.tree.unflatten(tree, part) for part in parts)
        return passed._replace(log_evidence=so_far), message, residuals

    stepped: tuple[Passed, Any, Any] = in_float64(step, (dbn, batch, lost, before), request.result_dtype)
    return stepped


def log_probs(dbn: DynamicNetwork, batch: SequenceBatch, lost: AnyArray, request: Request) -> AnyArray:
    """`[sequences]`, with derivatives that are right at zeros."""
    if is_linear_gaussian(dbn):
        return posteriors(dbn, batch, lost, request).log_evidence
    prepared = [ready for _, ready in prepare_all(dbn, dbn._slices, split_steps(dbn, batch), request, False)]
    terms = [_scan.log_totals([ready.stage for ready in prepared]), *(ready.constants.sum(0) for ready in prepared)]
    return jnp.where(lost.any(1), np.nan, total(jnp.stack(terms, 1)))


def best_states(dbn: DynamicNetwork, batch: SequenceBatch, lost: AnyArray | None, request: Request) -> Passed:
    """The result has every discrete variable's codes."""
    stages, found = split_steps(dbn, batch), []
    prepared = [ready for _, ready in prepare_all(dbn, dbn._slices, stages, request)]
    count = len(dbn._domain.variables)
    for ready, steps, (increments, chosen) in zip(
        prepared, stages, _scan.best_paths([x.stage for x in prepared]), strict=True
    ):
        codes = steps.cases.codes[:, :count].reshape(*increments.shape, count)
        codes = jnp.stack([chosen[v].astype(codes.dtype) if v in chosen else codes[..., v] for v in range(count)], -1)
        found.append(_StageResults(increments + ready.constants, codes, None))
    return _finished(found, batch, lost, True)


def total(increments: AnyArray) -> AnyArray:
    """Sum the last axis. An impossible sequence has -inf, and no gradient."""
    xp, ruled_out = namespace(increments), (increments == -np.inf).any(-1)
    sums = xp.where(ruled_out[..., None], 0, increments).sum(-1, None if is_traced(increments) else np.float64)
    return xp.where(ruled_out, -np.inf, sums).astype(increments.dtype)
