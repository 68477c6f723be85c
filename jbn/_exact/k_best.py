"""The k most probable states of each case.

A concrete case ranks them as it backtracks, for about the cost of finding the best. The kernel and JAX backtrack to one
state only, so what runs there is partitioned (Lawler, 1972): each state found splits the rest of its part into one part
for each variable, and the best of every part is one more case, whose likelihoods rule the other states out.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, has_tracers, namespace
from jbn._engine.plan import Scope
from jbn._errors import IntractableError
from jbn._exact.answers import answer_unnormalized, precise_unless_traced
from jbn._exact.dispatch import Method
from jbn._exact.inference import infer
from jbn._exact.question import Question
from jbn._exact.refusals import with_advice
from jbn._exact.routes.batch import Batch
from jbn._exact.routes.single_case import SingleCase, as_case, is_moderate
from jbn._model import Model, expansion_of, is_hybrid
from jbn._model.data import Cases
from jbn._model.variables import MISSING
from jbn._progress import progress

_MIN_CASES = 16
"""Fewer do not repay a plan for their parts."""

_FEW_STATES = 100
"""More can take seconds for one case."""

# Rough nanoseconds for each maximised variable: to rank a case as it backtracks, and to mask one part.
_TO_RANK, _TO_MASK = 100_000, 50

_CHUNK_BYTES = 2**27
_BYTES_PER_MASK_ENTRY = 24


class Ranked(NamedTuple):
    """The best states of each case, best first. Where there are no more, the gap is -inf and the states are -1."""

    gaps: AnyArray
    """`[cases, k]`: each one's log-probability less that of the best."""
    states: AnyArray
    """`int[cases, k, positions]`."""


def ranked(net: Model, data: Cases, question: Question, positions: Scope, method: Method, k: int) -> Ranked:
    """`question` maximises `positions`, and then any auxiliary variables that follow from them."""
    cases = data.flat()
    if has_tracers(net, cases):
        return _by_partition(partial(_best, net, question, method), cases, positions, k, is_traced=True)
    found = Ranked(
        np.full((len(cases), k), -np.inf), np.full((len(cases), k, len(positions)), MISSING, cases.domain.code_dtype)
    )
    if _suits_backtracking(net, cases := cases.centered()[0], question, method, k):
        size, rank = 1, partial(_by_backtracking, net, question)
    else:
        entries = (len(positions) + k) * sum(cases.domain.sizes[v] for v in positions)
        size = max(1, min(_CHUNK_BYTES, question.budget) // (_BYTES_PER_MASK_ENTRY * entries))
        rank = partial(_by_partition, partial(_best, net, question, method))
    with progress("Ranking", len(cases), timer=k > _FEW_STATES) as advance:
        for start in range(0, len(cases), size):
            gaps, states = rank(cases.rows(rows := slice(start, start + size)), positions, k)
            found.gaps[rows, : gaps.shape[1]], found.states[rows, : gaps.shape[1]] = gaps, states
            advance(len(gaps))
    return found


def _suits_backtracking(net: Model, cases: Cases, question: Question, method: Method, k: int) -> bool:
    if is_hybrid(net) or method != "elimination":
        return False
    if not all(is_moderate(cases.likelihoods[v]) for v in cases.in_log_space):
        return False
    if len(cases) < _MIN_CASES or k * _TO_MASK * len(question.maximized) > _TO_RANK:
        return True
    plan = Batch(expansion_of(net), cases, question).plan
    return (
        bool(plan.whole_shortfall) or k * (plan.whole_cost.operations + _TO_MASK * len(question.maximized)) > _TO_RANK
    )


def _by_backtracking(net: Model, question: Question, case: Cases, positions: Scope, k: int) -> Ranked:
    route = SingleCase(expansion_of(net), as_case(case, question), question)
    if shortfall := route.shortfall:
        raise with_advice(shortfall.refusal(question.budget), net, case, question, "elimination")
    logs, states = route.ranking(k)
    return Ranked((logs - logs[:1])[None], states[None, :, : len(positions)])


def _best(net: Model, question: Question, method: Method, cases: Cases) -> tuple[AnyArray, AnyArray]:
    """The log of each case's maximum, up to a constant of the model, and its states."""
    if is_hybrid(net):
        return infer(net, cases, question, method)[:2]
    try:
        return answer_unnormalized(precise_unless_traced(expansion_of(net), cases), cases, question, method)
    except IntractableError as error:
        raise with_advice(error, net, cases, question, method) from None


class _Parts(NamedTuple):
    """Disjoint sets of states. The arrays start with `[cases, parts]`."""

    logs: AnyArray
    states: AnyArray
    """The best of each part, and before it the log of its probability."""
    allowed: AnyArray
    """A flag for each state of each variable, end to end."""


def _by_partition(
    best: Callable[[Cases], tuple[AnyArray, AnyArray]], cases: Cases, positions: Scope, k: int, is_traced: bool = False
) -> Ranked:
    xp, count = jnp if is_traced else np, len(positions)
    sizes = [cases.domain.sizes[v] for v in positions]
    starts, owner = np.cumsum([0, *sizes]), np.repeat(np.arange(count), sizes)
    state_at, turn = np.arange(starts[-1]) - starts[owner], np.arange(count)[:, None]

    def solved(allowed: AnyArray, wanted: AnyArray) -> _Parts:
        shape, chosen = allowed.shape[:2], ... if is_traced else np.nonzero(wanted)
        logs, states = xp.full(shape, -np.inf), xp.full((*shape, count), MISSING, cases.domain.code_dtype)
        if is_traced or wanted.any():
            copies = jax.tree.map(lambda x: xp.broadcast_to(x[:, None], (*shape, x.shape[-1]))[chosen], cases)
            flags = xp.split(allowed[chosen], starts[1:-1], -1)
            found = best(_masked(copies, dict(zip(positions, flags, strict=True))))
            if is_traced:
                logs, states = xp.asarray(found[0]), xp.asarray(found[1])[..., :count].astype(states.dtype)
            else:
                logs[chosen], states[chosen] = found[0], found[1][:, :count]
        return _Parts(xp.where(wanted & xp.isfinite(logs), logs, -np.inf), states, allowed)

    def next_best(queue: _Parts, _: None = None) -> tuple[_Parts, tuple[AnyArray, AnyArray]]:
        """Split the first part. New part i agrees with its best state before variable i, and differs at i."""
        log, states, allowed = (x[:, :1] for x in queue)
        agrees = states[..., owner] == state_at
        allowed = allowed & xp.where(owner < turn, agrees, (owner > turn) | ~agrees)
        new = solved(allowed, (allowed & (owner == turn)).any(-1) & (log > -np.inf))
        new = new._replace(logs=xp.minimum(new.logs, log))  # whatever the rounding
        both = [xp.concatenate([old[:, 1:], more], 1) for old, more in zip(queue, new, strict=True)]
        order = xp.argsort(-both[0], axis=1, stable=True)[:, : k - 1]
        queue = _Parts(*(x[xp.arange(cases.size)[:, None], order] for x in both))
        return queue, (queue.logs[:, 0], queue.states[:, 0])

    codes = xp.asarray(cases.codes)[:, None, np.array(positions)[owner]]
    queue = solved((codes == MISSING) | (codes == state_at), xp.ones((cases.size, 1), bool))
    found = [(queue.logs[:, 0], queue.states[:, 0])]
    if is_traced and k > 1:
        is_first = np.arange(k - 1) == 0
        queue = _Parts(xp.where(is_first, queue.logs, -np.inf), *(x.repeat(k - 1, 1) for x in queue[1:]))
        later = jax.lax.scan(next_best, queue, length=k - 1)[1]
        logs, states = (xp.concatenate([first[None], rest]) for first, rest in zip(found[0], later, strict=True))
    else:
        with progress("Ranking", k - 1) as advance:
            while len(found) < k and (found[-1][0] > -np.inf).any():
                queue, one = next_best(queue)
                found.append(one)
                advance(1)
        logs, states = map(xp.stack, zip(*found, strict=True))
    exists = logs > -np.inf
    gaps, states = logs - xp.where(exists[0], logs[0], 0), xp.where(exists[..., None], states, MISSING)
    return Ranked(gaps.T, states.swapaxes(0, 1))


def _masked(cases: Cases, allowed: dict[int, AnyArray]) -> Cases:
    """The cases, with a likelihood of zero for each state that is not allowed."""
    weights = dict(cases.likelihoods)
    for v, flags in allowed.items():
        given = weights.get(v, np.ones((), np.float32))
        weights[v] = namespace(flags, given).where(flags, given, -np.inf if v in cases.in_log_space else 0)
    return replace(cases, likelihoods=dict(sorted(weights.items())))
