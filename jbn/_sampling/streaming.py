"""Estimates from any number of samples, in constant memory."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, cast, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arguments import MAX_COUNT, check_key
from jbn._arrays import AnyArray, has_tracers
from jbn._budget import MEMORY_BUDGET
from jbn._errors import AccuracyWarning, ArgumentError, listing, warn
from jbn._model import Model, dtype_of, target_positions
from jbn._model.data import Evidence
from jbn._model.variables import Domain
from jbn._progress import progress_bar
from jbn._sampling.accuracy import Goal, goal_of
from jbn._sampling.call import Call
from jbn._sampling.chains import MIN_LENGTH, NUM_CHAINS, ChainStream, Settings
from jbn._sampling.diagnostics import Diagnostics
from jbn._sampling.estimates import Estimate, make_estimate
from jbn._sampling.independent import IndependentStream, expected_proposals
from jbn._sampling.kernel import Case, Kernel, Sampler
from jbn._sampling.loopy.propagation import possible_states
from jbn._sampling.parallel import (
    LONGEST_WORK,
    Job,
    Show,
    for_each_case,
    over_cases,
    placed,
    repeat,
    side_by_side,
    stacked,
    while_loop,
)
from jbn._sampling.platforms import with_suited_kernel
from jbn._sampling.samplers import proposal_cap
from jbn._sampling.sums import Averages, Targets

_PATIENCE = 10**6
"""After so many samples with an effective size of 0, a run for an accuracy gives up."""
_MANY_CASES = 256
"""With at least this many cases of few samples each, a compiled loop over them repays its compilation in one call."""


class _Outcome(NamedTuple):
    averages: Averages
    report: Diagnostics
    errors: AnyArray
    count: AnyArray
    met: AnyArray
    """Whether the goal was reached."""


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
    block_budget: int | None = None,
    progress: bool = True,
    memory_budget: float = MEMORY_BUDGET,
) -> Estimate:
    """Estimate marginals with standard errors, keeping sums and no draws. `method` is a sampler, or its name.

    Give `num_samples`, or an accuracy: each probability is to be within `absolute_error`, or within the share
    `relative_error` of itself, but for a chance of `failure_probability`. That is a guarantee for posterior and
    rejection sampling (by Hoeffding's and Chernoff's bounds), and a guide for the others, which put their effective
    sample size into the same bounds. The mean of a continuous target gets the same accuracy, by a normal
    approximation; its relative error is measured against its size or the standard deviation, whichever is larger.

    With an accuracy, `num_samples` is a cap, of a billion by default; reaching it makes `ok` false. `max_proposals`,
    `num_chains`, `warmup`, `thin` and `block_budget` go to the sampler that has them.

    >>> import jbn
    >>> net = jbn.examples.sprinkler()
    >>> posterior = estimate(jax.random.key(0), net, {"Wet": 1}, method="rejection_sampling", absolute_error=0.01)
    >>> print(posterior.num_samples, f"{posterior['Rain'][1]:.1f}")
    18445 0.7
    """
    check_key(key)
    name = _sampler_name(method, max_proposals, (num_chains, warmup, thin, block_budget))
    call = Call.of(name, net, evidence, memory_budget).with_block_budget(block_budget)
    domain, positions = call.data.domain, target_positions(call.data.domain, targets, continuous=True)
    asked, traced = Targets.of(domain, positions), has_tracers(key, net, call.data) or 0 in call.data.shape
    cap = most = MAX_COUNT if traced else 2**52
    goal = goal_of(num_samples, absolute_error, relative_error, failure_probability, most)
    stream: Callable[[jax.Array, Kernel, Case, Targets], ChainStream | IndependentStream]
    if name == "gibbs":
        chains = NUM_CHAINS if num_chains is None else num_chains
        settings = Settings.checked(goal.first, chains, warmup, 1 if thin is None else thin)
        # The draws of the latest round are the second half of each chain, so there must be two rounds.
        shortest = settings.num_chains * MIN_LENGTH
        goal = goal._replace(first=max(min(goal.first, goal.cap // 2), shortest // 2), cap=max(goal.cap, shortest))
        settings, samples = settings._replace(length=goal.cap // settings.num_chains), settings.num_chains
        call, stream = call._replace(num_chains=samples), partial(ChainStream, domain=domain, settings=settings)
    else:
        if name == "rejection_sampling":  # how many samples a relative error needs is not known in advance
            cap = proposal_cap(10**6 if goal.relative else goal.first, max_proposals, most)
        samples = expected_proposals(name, goal.first if goal.is_count else min(goal.cap, max(goal.first, 2**16)), cap)
        stream = partial(IndependentStream, method=name, max_proposals=cap, proposals=samples)
    asked = asked.with_bins(goal.cap, call.data.shape)

    def all_cases(key: jax.Array, kernel: Kernel, cases: Case) -> _Outcome:
        allowed = cases.log_likelihoods > -np.inf
        if goal.relative is not None and asked.num_cells:  # a probability that is provably zero needs no hits
            allowed = possible_states(call.tables, cases.log_likelihoods)
        return with_suited_kernel(run_cases, samples, key, kernel, cases, asked.uncertain(domain, allowed))

    def run_cases(key: jax.Array, kernel: Kernel, cases: Case, uncertain: AnyArray) -> _Outcome:
        shape, by_case = cases.invalid.shape, (cases, uncertain)
        if name == "gibbs":
            together = settings.cases_at_once(kernel, len(domain.names))
        else:
            together = side_by_side(kernel.work(name, kernel.tile_size)) if kernel.is_wide else 1

        def one_case(key: jax.Array, case: Case, uncertain: AnyArray, show: Show | None = None) -> _Outcome:
            return _run(stream(key, kernel, case, asked), goal, uncertain, show)

        if traced:
            return for_each_case(
                one_case, shape, jax.random.split(key, shape) if shape else key, *by_case, together=together
            )
        work = kernel.work(name, goal.cap)
        bar.update(task, description="Cases")

        def show(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total)

        are_short = goal.is_count and work < LONGEST_WORK // 4 and name not in ("gibbs", "rejection_sampling")
        if shape and are_short and (kernel.is_wide or domain.continuous or math.prod(shape) >= _MANY_CASES):
            job, shared = (
                Job(_short_case, name, goal if kernel.is_wide else None),
                (kernel, asked, np.int32(goal.cap)),
            )
            return cast(_Outcome, over_cases(job, shared, by_case, shape, work, key=key, together=together, show=show))
        outcomes = []
        for i, index in enumerate(np.ndindex(shape)):
            bar.reset(
                task,
                description=f"Samples, case {i + 1:,} of {math.prod(shape):,}" if math.prod(shape) > 1 else "Samples",
            )
            case, uncertain = jax.tree.map(operator.itemgetter(index), by_case)
            outcomes.append(one_case(jax.random.fold_in(key, i) if shape else key, case, uncertain, show))
        return stacked(outcomes, shape)

    with contextlib.nullcontext() if traced else jax.core.eval_context():
        with progress_bar(progress and not traced, transient=True) as bar:
            task = bar.add_task("Planning", total=None)
            (averages, report, errors, count, met), _ = call.run(all_cases, key)
        report, warned = call.concluded(report._replace(ok=report.ok & met))
        if not (traced or warned) and (short := np.asarray(~met & (report.ess > 0))).any():
            limits = "max_proposals or num_samples" if name == "rejection_sampling" else "num_samples"
            warn(
                f"{name} reached its cap after {count[short].min():,} samples, short of what was asked for. "
                f"Raise {limits}, or ask for less.{_unreached(domain.select(positions), goal, averages)}",
                AccuracyWarning,
            )
        elif not warned:
            call.warn_of_weights(report.ok, report.ess, count)
    averages, errors, report = placed((averages, errors, report), dtype_of(net))
    count = count if traced else np.asarray(count, np.int64)
    return make_estimate(call.data, positions, averages, errors, report, count)


def _unreached(asked: Domain, goal: Goal, averages: Averages) -> str:
    """Advice for a goal that may be out of reach."""
    if goal.absolute and asked.continuous:
        return " absolute_error holds for the means too, in their own units: use other targets, or relative_error."
    never = (np.asarray(averages.probabilities) == 0).any(tuple(range(averages.probabilities.ndim - 1)))
    names = [v for i, v in enumerate(asked.variables) if never[asked.state_positions([i])].any()]
    advice = " If such a state is impossible, no count meets a relative error: use other targets, or absolute_error."
    return f" Some states of {listing(names, 5)} were never drawn.{advice}" if names and goal.relative else ""


def _sampler_name(method: object, max_proposals: object, chain_options: tuple[object, ...]) -> Sampler:
    name: Any = getattr(method, "__name__", method)
    if not isinstance(name, str) or name not in get_args(Sampler):
        raise ArgumentError(f"method must be one of {listing(get_args(Sampler))}, not {name!r}.")
    if max_proposals is not None and name != "rejection_sampling":
        raise ArgumentError(f"max_proposals is for rejection_sampling, not for {name}.")
    if any(option is not None for option in chain_options) and name != "gibbs":
        raise ArgumentError(f"num_chains, warmup, thin and block_budget are for gibbs, not for {name}.")
    return cast(Sampler, name)


def _short_case(
    method: Sampler,
    fixed: Goal | None,
    key: jax.Array,
    shared: tuple[Kernel, Targets, AnyArray],
    by_case: tuple[Case, AnyArray],
) -> _Outcome:
    """One of many cases that each take less time than a loop in Python would add. A wide kernel's goal is `fixed`."""
    (kernel, targets, count), (case, uncertain) = shared, by_case
    return _run(
        IndependentStream(key, kernel, case, targets, method, MAX_COUNT, count),
        fixed or Goal(count, count),
        uncertain,
        None,
    )


def _run(stream: Any, goal: Goal, uncertain: AnyArray, show: Show | None) -> _Outcome:
    """Draw round after round: in Python loops if there is progress to `show`, and else in traced ones."""
    xp, loop = np if show else jnp, partial(while_loop, traced=not show)

    def one_round(state: tuple[Any, AnyArray, AnyArray]) -> tuple[Any, AnyArray, AnyArray]:
        progress, rounds, _ = state
        doubled = progress.count + xp.minimum(progress.count, goal.cap - progress.count)
        target = xp.where(rounds == 0, goal.first, doubled)

        def step(progress: Any) -> Any:
            if show:
                show(int(progress.count), goal.cap if goal.is_count else int(target))
            return stream.step(progress, target)

        progress = loop(lambda p: (p.count < target) & ~p.exhausted, step, stream.new_round(progress))
        if goal.is_count:
            return progress, rounds + 1, progress.count >= goal.cap
        averages, report = stream.summary(progress)
        met = report.ok & goal.is_met(rounds + 1, report.ess, averages, uncertain)
        # More draws do not help trapped chains, nor weights that stay zero, nor a value that is not finite.
        hopeless = (report.ess == 0) & (progress.count >= _PATIENCE)
        if report.non_finite is not None:
            hopeless |= report.non_finite.any()
        return progress._replace(exhausted=progress.exhausted | hopeless), rounds + 1, met

    if not show and goal.is_count and stream.steps_towards(0, 1):
        progress = _run_fixed_steps(stream, goal)
        met = progress.count >= goal.cap
    else:
        start = stream.begin(), xp.zeros((), int), xp.zeros((), bool)
        if goal.is_count and isinstance(stream, IndependentStream):
            progress, _, met = one_round(start)
        else:
            progress, _, met = loop(lambda s: (s[0].count < goal.cap) & ~s[0].exhausted & ~s[2], one_round, start)
    averages, report = stream.summary(progress)
    return _Outcome(averages, report, averages.standard_errors(report.ess, uncertain), progress.count, met)


def _run_fixed_steps(stream: Any, goal: Goal) -> Any:
    """The rounds of `_run` as one traced loop of known length, for a stream that can count its steps in advance."""
    firsts, targets, total, count = [], [], 0, 0
    while count < goal.cap:
        firsts.append(total)
        targets.append(min(2 * count, goal.cap) if count else goal.first)
        steps, count = stream.steps_towards(count, targets[-1])
        total += steps

    def step(index: jax.Array, old: Any) -> Any:
        begun = jax.tree.map(partial(jnp.where, (jnp.array(firsts) == index).any()), stream.new_round(old), old)
        new = stream.step(begun, jnp.where(jnp.array(firsts) <= index, jnp.array(targets), 0).max())
        return jax.tree.map(partial(jnp.where, old.exhausted), old, new)

    return repeat(total, step, stream.begin())
