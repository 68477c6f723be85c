"""The exact passes over time, for either kind of network. They work in float64, whatever the dtype of the results.

In each, `invalid` is `bool[sequences, steps]` from `unanswered`, or None. The steps that it marks get no answer.
"""

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._model.data import Data, cases_of
from jbn._model.results import Mixture, Mixtures, alike
from jbn._runtime import as_written, in_float64, join_float64, split_float64
from jbn.dynamic import _kalman, _scan
from jbn.dynamic._discrete import Prepared, prepare
from jbn.dynamic._network import DynamicNetwork
from jbn.dynamic._sequences import SequenceBatch
from jbn.dynamic._slices import History, Request, Steps, is_linear_gaussian, split_steps

Result = TypeVar("Result")


class Passed(NamedTuple):
    log_evidence: AnyArray
    """`[sequences]`."""
    first_impossible: AnyArray
    """`[sequences]`: the step at which the evidence becomes impossible, where it does."""
    result: AnyArray
    """`[sequences, steps, ...]`: the discrete targets' posteriors, or best states."""
    continuous: Mixtures | None


class _StageResults(NamedTuple):
    """`[steps, sequences, ...]`."""

    increments: AnyArray
    """They sum to the log-probability. The first that is -inf is the step at which the evidence becomes impossible."""
    result: AnyArray
    continuous: Mixtures | None


_Results = TypeVar("_Results", Passed, _StageResults)


class Carry(NamedTuple):
    """What `filter_step` needs of the past: the forward message, and the last step's evidence."""

    message: AnyArray
    """The logarithms of a discrete belief about the carried variables, or a `_kalman.Normal`."""
    last: Data
    """With lags above 1, it has a last batch axis for the steps, latest first."""
    residuals: Any = None
    """What rounding to the network's dtype took from the log-evidence and the message, as `split_float64` gives it."""
    num_steps: Any = None
    """With lags above 1, the number of steps so far, up to the longest lag."""

    @property
    def history(self) -> History:
        """Of a belief with one batch axis."""
        last = cases_of(self.last)
        if self.num_steps is None:
            return History([last], None)
        return History([jax.tree.map(lambda x, i=i: x[:, i], last) for i in range(last.shape[1])], self.num_steps)


def _widened(function: Callable[..., Result]) -> Callable[..., Result]:
    """Make a pass run in float64, with the parameters as their author wrote them."""

    @wraps(function)
    def call(request: Request, *arguments: object) -> Result:
        def run(dbn: DynamicNetwork, *others: object) -> Result:
            return function(request, as_written(dbn, request.result_dtype), *others)

        result: Result = in_float64(run, arguments, request.result_dtype)
        return result

    return call


@_widened
def posteriors(request: Request, dbn: DynamicNetwork, batch: SequenceBatch, invalid: AnyArray | None) -> Passed:
    return _joined(_filter_or_smooth(request, dbn, batch)[0], batch, invalid, request)


@_widened
def joints(request: Request, dbn: DynamicNetwork, batch: SequenceBatch, invalid: AnyArray | None) -> Passed:
    """The result has the entries of the smoothed joint: a table, or the means and then the covariances.

    They mean nothing in a step for which some variable lies before the sequence.
    """
    stages, results = split_steps(dbn, batch), []
    if is_linear_gaussian(dbn):
        estimates = _kalman.run(dbn._template, dbn._slices, stages, request, None)[1]
        for steps, (columns, (increments, means, covariances)) in zip(stages, estimates, strict=True):
            domain = steps.cases.domain
            at = np.array(
                [columns.index(domain.position(v, continuous=True)) if v in domain else 0 for v in request.joint]
            )
            entries = means[..., at], covariances[..., at[:, None], at].reshape(*increments.shape, len(at) ** 2)
            results.append(_StageResults(increments, jnp.concatenate(entries, -1), None))
    else:
        size = math.prod(len(dbn._views[-1].regressions.domain.states_of(v)) for v in request.joint)
        passes = _scan.smooth([x.stage for x in prepared_stages(request, dbn, stages)], None, request.result_dtype)[1]
        for steps, done in zip(stages, passes, strict=True):
            is_whole = all(v in steps.cases.domain for v in request.joint)
            table = done.posteriors[0] if is_whole else jnp.zeros((*done.increments.shape, size), request.result_dtype)
            results.append(_StageResults(done.increments, table, None))
    return _joined(results, batch, invalid, request)


@_widened
def one_step(
    request: Request,
    dbn: DynamicNetwork,
    batch: SequenceBatch,
    invalid: AnyArray,
    before: tuple[AnyArray, Carry] | None,
) -> tuple[Passed, AnyArray, object]:
    """Go on from a log-evidence and its carry. Return the next message and residuals too."""
    so_far, carry = before or (0, None)
    if carry:
        so_far, message = jax.tree.map(join_float64, (so_far, carry.message), carry.residuals)
        carry = carry._replace(message=message)
    stages, message = _filter_or_smooth(request, dbn, batch, carry)
    if carry and len(stages) > 1:
        stages = [_active_stage(stages, split_steps(dbn, batch, carry.history))]
    passed = _joined(stages, batch, invalid, request)
    leaves, tree = jax.tree.flatten((so_far + passed.log_evidence, message))
    parts = zip(*(split_float64(x, request.result_dtype) for x in leaves), strict=True)
    (so_far, message), residuals = (jax.tree.unflatten(tree, part) for part in parts)
    return passed._replace(log_evidence=so_far), message, residuals


@_widened
def log_probs(request: Request, dbn: DynamicNetwork, batch: SequenceBatch, invalid: AnyArray) -> AnyArray:
    """`[sequences]`, with derivatives that are right at zeros."""
    if is_linear_gaussian(dbn):
        return _joined(_filter_or_smooth(request, dbn, batch)[0], batch, invalid, request).log_evidence
    prepared = prepared_stages(request, dbn, split_steps(dbn, batch), lazy=False)
    return jnp.where(invalid.any(1), np.nan, discrete_log_probs(prepared))


@_widened
def best_states(request: Request, dbn: DynamicNetwork, batch: SequenceBatch, invalid: AnyArray | None) -> Passed:
    """The result has every discrete variable's codes."""
    prepared, count, results = prepared_stages(request, dbn, split_steps(dbn, batch)), len(dbn._domain.variables), []
    for one, (increments, chosen) in zip(prepared, _scan.best_paths([x.stage for x in prepared]), strict=True):
        codes = one.steps.cases.codes[:, :count].reshape(*increments.shape, count)
        codes = jnp.stack([chosen[v].astype(codes.dtype) if v in chosen else codes[..., v] for v in range(count)], -1)
        results.append(_StageResults(increments, codes, None))
    return _joined(results, batch, invalid, request)


def discrete_log_probs(prepared: list[Prepared]) -> AnyArray:
    return total(jnp.stack([_scan.log_totals([x.stage for x in prepared]), *(x.constants.sum(0) for x in prepared)], 1))


def prepared_stages(request: Request, dbn: DynamicNetwork, stages: list[Steps], lazy: bool = True) -> list[Prepared]:
    nets = dbn._slices
    return [prepare(dbn, nets[x.which], nets[x.which].expansion, x, request, lazy=lazy) for x in stages]


def _filter_or_smooth(
    request: Request, dbn: DynamicNetwork, batch: SequenceBatch, carry: Carry | None = None
) -> tuple[list[_StageResults], AnyArray]:
    """Each stage's results, and the last forward message."""
    stages, results = split_steps(dbn, batch, carry.history if carry else None), []
    if is_linear_gaussian(dbn):
        message, estimates = _kalman.run(dbn._template, dbn._slices, stages, request, carry.message if carry else None)
        for columns, (increments, means, covariances) in estimates:
            at = np.array([*map(columns.index, dbn._domain.positions(request.targets, continuous=True))], np.int32)
            mixture = Mixture(jnp.ones_like(means[..., at]), means[..., at], covariances[..., at, at])
            results.append(_StageResults(increments, means[..., :0], Mixtures(mixture, tuple(range(len(at) + 1)))))
        return results, message
    prepared, scan = prepared_stages(request, dbn, stages), _scan.smooth if request.task == "smooth" else _scan.forward
    start = jnp.moveaxis(carry.message, 0, -1) if carry else None
    last, passes = scan([x.stage for x in prepared], start, request.result_dtype)
    for one, done in zip(prepared, passes, strict=True):
        marginals, shape = one.marginals(done.posteriors, request.targets), done.increments.shape
        marginals = jax.tree.map(lambda x, shape=shape: x.reshape(*shape, x.shape[1]), marginals)
        results.append(_StageResults(done.increments, *marginals))
    return results, jnp.moveaxis(last, -1, 0)


def _active_stage(results: list[_StageResults], stages: list[Steps]) -> _StageResults:
    """The results of one step, which for each sequence is active in one of the stages."""
    chosen, *others = with_equal_mixtures(results)
    for other, steps in zip(others, stages[1:], strict=True):
        pick = partial(jnp.where, steps.active[..., None])
        chosen = _StageResults(chosen.increments + other.increments, *jax.tree.map(pick, other[1:], chosen[1:]))
    return chosen


def _joined(stages: list[_StageResults], batch: SequenceBatch, invalid: AnyArray | None, request: Request) -> Passed:
    """Join the stages. A filter has no answer from the first bad step on, and other passes have none at all."""
    increments, *results = jax.tree.map(lambda *x: jnp.concatenate(x).swapaxes(0, 1), *with_equal_mixtures(stages))
    increments = increments if invalid is None else jnp.where(invalid, np.nan, increments)
    finite = jnp.isfinite(increments)
    end = jnp.where(finite.all(1), batch._steps, finite.argmin(1) if request.task == "filter" else 0)
    answered = (batch._active & (np.arange(batch._steps) < end[:, None]))[..., None]
    results = jax.tree.map(lambda x: jnp.where(answered, x, no_answer(x)), results)
    return Passed(total(increments), finite.argmin(1), *results)


def with_equal_mixtures(parts: list[_Results]) -> list[_Results]:
    """Give each variable as many components in all of these results as it has in any. The added ones have weight 0."""
    if not (mixtures := [part.continuous for part in parts if part.continuous is not None]):
        return parts
    return [part._replace(continuous=padded) for part, padded in zip(parts, alike(mixtures), strict=True)]


def no_answer(like: AnyArray) -> float:
    return -1 if like.dtype.kind == "i" else np.nan


def total(increments: AnyArray) -> AnyArray:
    """Sum the last axis. An impossible sequence has -inf, and no gradient."""
    xp, ruled_out = namespace(increments), (increments == -np.inf).any(-1)
    sums = xp.where(ruled_out[..., None], 0, increments).sum(-1, None if is_traced(increments) else np.float64)
    return xp.where(ruled_out, -np.inf, sums).astype(increments.dtype)
