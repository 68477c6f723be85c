"""Estimates from any number of samples, in constant memory."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias, cast, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arguments import MAX_COUNT, check_key, whole_number
from jbn._arrays import AnyArray, is_traced, namespace, nan_if
from jbn._budget import MEMORY_BUDGET, budget_bytes
from jbn._errors import AccuracyWarning, ArgumentError, listing, warn
from jbn._exact import log_total
from jbn._model import Model, checked_domain_of, dtype_of, expansion_of, is_hybrid, parts_of, target_positions
from jbn._model.data import Cases, Evidence, encode
from jbn._model.variables import Domain
from jbn._progress import progress_bar
from jbn._runtime import cached_jit, to_device
from jbn._sampling import tally
from jbn._sampling.accuracy import Goal, goal_of
from jbn._sampling.advice import Call
from jbn._sampling.estimates import Estimate
from jbn._sampling.gibbs_sampling import MIN_LENGTH, NUM_CHAINS, chain_settings
from jbn._sampling.hybrid import require_hybrid_method
from jbn._sampling.hybrid_stream import streamed
from jbn._sampling.log_range import resolved, with_offset, without_offsets
from jbn._sampling.messages import factor_graph, propagate
from jbn._sampling.proposals import WEIGHTED, Case, ingredients
from jbn._sampling.proposals import Model as Ingredients
from jbn._sampling.request import case_by_case, case_keys, for_each_case
from jbn._sampling.samplers import proposal_cap
from jbn._sampling.schedule import schedule_of
from jbn._sampling.spreading import varying
from jbn._sampling.streams import GibbsStream, IndependentStream, Progress, Summary

Sampler: TypeAlias = Literal[
    "rejection_sampling", "likelihood_weighting", "importance_sampling", "gibbs", "posterior_sampling"
]

_PATIENCE = 10**6

_propagate = cached_jit(propagate)


def estimate(
    key: jax.Array,
    net: Model,
    evidence: Evidence = None,
    num_samples: int | None = None,
    *,
    method: Sampler | Callable[..., Any],
    targets: str | Iterable[str] | None = None,
    absolute_error: float | None = None,
    relative_error: float | None = None,
    failure_probability: float = 0.05,
    max_proposals: int | None = None,
    num_chains: int | None = None,
    warmup: int | None = None,
    thin: int | None = None,
    progress: bool = True,
    memory_budget: float = MEMORY_BUDGET,
) -> Estimate:
    """Estimate marginals with standard errors, keeping sums and no draws. `method` is a sampler, or its name.

    Give `num_samples`, or an accuracy: each probability is to be within `absolute_error`, or within the share
    `relative_error` of itself, but for a chance of `failure_probability`. That is a guarantee for posterior and
    rejection sampling (by Hoeffding's and Chernoff's bounds), and a guide for the others, which put their effective
    sample size into the same bounds. With an accuracy, `num_samples` is a cap, of a billion by default; reaching it
    makes `ok` false. `max_proposals`, `num_chains`, `warmup` and `thin` go to the sampler that has them.

    >>> import jbn
    >>> net = jbn.examples.sprinkler()
    >>> found = estimate(jax.random.key(0), net, {"Wet": 1}, method="rejection_sampling", absolute_error=0.01)
    >>> print(found.num_samples, f"{found['Rain'][1]:.1f}")
    18445 0.7
    """
    check_key(key)
    domain, name = checked_domain_of(net), _sampler_name(method, max_proposals, (num_chains, warmup, thin))
    data, offset = without_offsets(encode(domain, evidence))
    call = Call(name, net, data, memory_budget)
    if is_hybrid(net):
        require_hybrid_method(name, "method='likelihood_weighting'")
        if absolute_error is not None or relative_error is not None:
            raise ArgumentError("The bounds on the error are for probabilities. On a hybrid network, give num_samples.")
        result = streamed(
            key, parts_of(net), data, whole_number("num_samples", num_samples, most=2**52), targets, progress
        )
        ok, warned = resolved(result.ok, name, data, result.log_evidence, parts_of(net).dtype)
        if not warned:
            call.warn_of_weights(ok, result.ess, result.num_samples)
        return replace(result, ok=ok, log_evidence=with_offset(result.log_evidence, offset))
    call.require_direction()
    positions, tables = target_positions(domain, targets), expansion_of(net)
    dtype = tables.structure.domain.code_dtype
    traced = is_traced(key, tables.entries, data.codes, *data.likelihoods.values()) or not math.prod(data.shape)
    most = MAX_COUNT if traced else 2**52
    goal = goal_of(num_samples, absolute_error, relative_error, failure_probability, most)
    asked, states = domain.select(positions), domain.state_positions(positions)
    cap = most
    if name == "rejection_sampling":  # how many samples a relative error needs is not known in advance
        cap = proposal_cap(goal.first if goal.absolute else 10**6 if goal.relative else goal.cap, max_proposals, most)
    chains = NUM_CHAINS if num_chains is None else num_chains
    run = chain_settings(goal.cap if goal.is_count else goal.first, chains, warmup, 1 if thin is None else thin)
    if name == "gibbs":
        shortest = run.chains * MIN_LENGTH
        goal = goal._replace(first=max(min(goal.first, goal.cap // 2), shortest // 2), cap=max(goal.cap, shortest))

    def one_case(
        model: Ingredients, key: jax.Array, case: Case, report: Callable[[int, int], None] | None = None
    ) -> Any:
        stream: GibbsStream | IndependentStream
        if name == "gibbs":
            stream = GibbsStream(key, schedule_of(tables), model, case, states, domain.sizes, dtype, run)
        else:
            cells = np.array([positions, asked.offsets[:-1]], np.int32)
            stream = IndependentStream(key, name, model, case, cells, len(states), dtype, cap)
        logs = case.log_likelihoods
        if goal.relative is not None:  # a probability that is provably zero needs no hits
            logs = _propagate(factor_graph(tables.structure), model.entries, logs).log_beliefs
        uncertain = tally.uncertain_cells(namespace(logs).asarray(logs)[states] > -np.inf, asked.sizes)
        found, count, met = _run(stream, goal, uncertain, report)
        errors = tally.standard_errors(found.variances, found.ess, uncertain)
        invalid = namespace(case.log_likelihoods).isnan(case.log_likelihoods).any()
        ess, r_hat = jax.tree.map(partial(nan_if, invalid), (found.ess, found.r_hat))
        return found._replace(variances=errors, ess=ess, r_hat=r_hat), count, met

    def all_cases(key: jax.Array, rows: Cases) -> Any:
        model, cases = ingredients(name, tables, rows, memory_budget)
        each, keys = partial(one_case, model), case_keys(key, rows.shape)
        if traced:
            return for_each_case(each, rows.shape, keys, jax.tree.map(jnp.asarray, cases))
        return _on_host(each, rows.shape, keys, cases, progress)

    with np.errstate(all="ignore"), contextlib.nullcontext() if traced else jax.core.eval_context():
        found, count, met = case_by_case(all_cases, key, data)
        ok, warned = found.ok & met, False
        if data.in_log_space and name in (*WEIGHTED, "gibbs"):
            size = _bethe_evidence(call) if name == "gibbs" else found.log_evidence
            ok, warned = resolved(ok, name, data, size, dtype_of(net))
        if not traced and not warned:
            _report(call, found, count, met, _unreached(asked, found.probabilities) if goal.relative else "")
    found = found._replace(ok=ok, log_evidence=with_offset(found.log_evidence, offset))
    if name == "posterior_sampling":
        found = found._replace(log_evidence=found.log_evidence - log_total(tables, domain, budget_bytes(memory_budget)))
    found = jax.tree.map(lambda x: to_device(x if x.dtype == bool else x.astype(dtype_of(net))), found)
    r_hat = None if found.r_hat is None else found.r_hat[..., np.array(positions)]
    diagnostics = found.log_evidence_error, found.ess, found.ok, count, found.acceptance_rate, r_hat
    return Estimate(found.probabilities, found.log_evidence, asked, data.frame_kind, found.variances, *diagnostics)


def _bethe_evidence(call: Call) -> AnyArray:
    """A rough log P(evidence) for each case, since streamed chains keep neither that nor their draws."""
    model, cases = ingredients("gibbs", expansion_of(call.net), call.data, call.memory_budget)
    return for_each_case(partial(_propagate, model.graph, model.entries), call.data.shape, cases[0]).log_evidence


def _report(call: Call, found: Summary, count: AnyArray, met: AnyArray, unreached: str) -> None:
    """Raise or warn for a concrete run that has fallen short."""
    if not call.data.shape and np.isnan(found.probabilities).any():
        raise call.no_sample()
    if found.r_hat is not None and call.warn_of_chains(found.r_hat, found.few_starts):
        return
    if (short := ~met & (found.ess > 0)).any():
        limits = "max_proposals or num_samples" if call.method == "rejection_sampling" else "num_samples"
        warn(
            f"{call.method} reached its cap after {count[short].min():,} samples, short of what was asked for. "
            f"Raise {limits}, or ask for less.{unreached}",
            AccuracyWarning,
        )
    elif call.method in (*WEIGHTED, "gibbs"):
        call.warn_of_weights(found.ok, found.ess, count)


def _unreached(asked: Domain, probabilities: AnyArray) -> str:
    """Advice for when a relative error was asked of a state that may be impossible."""
    rarest = probabilities.reshape(-1, asked.offsets[-1]).min(0)
    names = [
        v
        for v, start, size in zip(asked.variables, asked.offsets, asked.sizes, strict=False)
        if not rarest[start : start + size].all()
    ]
    advice = " If such a state is impossible, no count meets a relative error: use other targets, or absolute_error."
    return f" Some states of {listing(names, 5)} were never drawn.{advice}" if names else ""


def _sampler_name(method: object, max_proposals: object, chain_options: tuple[object, ...]) -> Sampler:
    name: Any = getattr(method, "__name__", method)
    if not isinstance(name, str) or name not in get_args(Sampler):
        raise ArgumentError(f"method must be one of {listing(get_args(Sampler))}, not {name!r}.")
    if max_proposals is not None and name != "rejection_sampling":
        raise ArgumentError(f"max_proposals is for rejection_sampling, not for {name}.")
    if any(option is not None for option in chain_options) and name != "gibbs":
        raise ArgumentError(f"num_chains, warmup and thin are for gibbs, not for {name}.")
    return cast(Sampler, name)


def _on_host(one_case: Callable[..., Any], shape: tuple[int, ...], keys: jax.Array, cases: Case, progress: bool) -> Any:
    results = []
    with progress_bar(progress, transient=True) as bar:
        task = bar.add_task("Samples")
        for number, index in enumerate(np.ndindex(shape), 1):
            bar.reset(task, description=f"Samples, case {number:,} of {math.prod(shape):,}" if shape else "Samples")
            case = jax.tree.map(operator.itemgetter(index), cases)
            results.append(
                one_case(keys[index], case, lambda done, total: bar.update(task, completed=done, total=total))
            )
    return jax.tree.map(lambda *leaves: np.stack(leaves).reshape(shape + np.shape(leaves[0])), *results)


def _run(
    stream: GibbsStream | IndependentStream, goal: Goal, uncertain: AnyArray, report: Callable[[int, int], None] | None
) -> tuple[Summary, AnyArray, AnyArray]:
    """Draw round after round: in Python loops if there is someone to report to, and else in traced ones."""
    xp: Any = np if report else jnp

    def loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
        if not report:
            return jax.lax.while_loop(condition, lambda state: varying(body(state)), varying(state))
        while condition(state):
            state = body(state)
        return state

    def one_round(state: tuple[Progress, AnyArray, AnyArray]) -> tuple[Progress, AnyArray, AnyArray]:
        progress, rounds, _ = state
        target = xp.where(
            rounds == 0, goal.first, progress.count + xp.minimum(progress.count, goal.cap - progress.count)
        )

        def step(progress: Progress) -> Progress:
            if report:
                report(int(progress.count), goal.cap if goal.is_count else int(target))
            return stream.step(progress, target)

        progress = loop(lambda p: (p.count < target) & ~p.exhausted, step, stream.new_round(progress))
        found = stream.summary(progress)
        met = found.ok & goal.is_met(rounds + 1, found.ess, found.probabilities, uncertain)
        # More draws do not help trapped chains, nor weights that stay zero.
        hopeless = (found.ess == 0) & (progress.count >= _PATIENCE) & (not goal.is_count)
        return progress._replace(exhausted=progress.exhausted | hopeless), rounds + 1, met

    start = stream.begin(), xp.zeros((), int), xp.zeros((), bool)
    progress, _, met = loop(lambda s: (s[0].count < goal.cap) & ~s[0].exhausted & ~s[2], one_round, start)
    return stream.summary(progress), xp.asarray(progress.count), progress.count >= goal.cap if goal.is_count else met
