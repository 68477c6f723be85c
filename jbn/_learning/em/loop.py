"""The loop of EM, with its restarts, for any E step."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, Host, has_tracers, namespace
from jbn._cpd import tabulate
from jbn._errors import ArgumentError, FitError
from jbn._learning.em.expectation import Expectation, Expected, Point, summed
from jbn._learning.estimation.coefficients import Priors, improved, log_penalties
from jbn._learning.estimation.lbfgs import fit_custom_cpd
from jbn._learning.estimation.point_estimates import free_entries, network_of
from jbn._learning.iterative.checkpoints import Checkpoint, refuse_tracing
from jbn._learning.iterative.priors import iterative_prior
from jbn._learning.iterative.starts import starts
from jbn._learning.iterative.survey import Fit, Survey, agreed_facts, log_prior, report_impossible, warn_of_symmetry
from jbn._learning.priors import dirichlet
from jbn._learning.priors.for_model import Prior, prior_counts
from jbn._learning.statistics.regressions import added
from jbn._model import Network, NetworkParts, parts_of, splice, with_regressions
from jbn._model.layout import Expansion, expand
from jbn._progress import progress_bar
from jbn._runtime import processes, to_device

_INNER_STEPS = 20


class Settings(NamedTuple):
    max_steps: int
    tol: float
    key: jax.Array | None
    restarts: int
    checkpoint: Path | None
    progress: bool


def run_em(
    found: Survey,
    expect: Callable[[Expansion, Point], Iterable[Expected]],
    held: tuple[int, ...],
    prior: Prior | None,
    settings: Settings,
) -> Fit:
    """`expect` gets a model that is zero only where every step's is, and goes through the data."""
    fit = _best_of_starts(found, expect, held, prior, settings)
    if not settings.restarts and not has_tracers(fit.network):
        warn_of_symmetry(fit.network, found.hidden, held, "Pass a key, for random restarts.")
    return fit


def _best_of_starts(
    found: Survey,
    expect: Callable[[Expansion, Point], Iterable[Expected]],
    held: tuple[int, ...],
    prior: Prior | None,
    settings: Settings,
) -> Fit:
    net, (max_steps, tol, key, restarts, path, _) = parts_of(found.start), settings
    layout = net.regressions
    free = free_entries(net.structure, (*held, *layout.logistic_cpds))
    alpha = prior_counts(net.structure, prior) * free
    priors = iterative_prior(net, prior, alpha, held, found.sizes, path)
    own = {v: cpd for v, cpd in net.custom_cpds.items() if v not in held}
    steps = _Steps(net, partial(expect, _widest(net, alpha)), alpha, priors, free, held, found, tol)
    points = starts(key, restarts, net, free & free_entries(net.structure, own), layout.entries_of(held), found.sizes)

    def network(point: Point) -> Network:
        discrete = network_of(net.structure, point.entries, net.dtype, net.custom_cpds | point.custom_cpds)
        return with_regressions(discrete, point.coefficients.astype(net.dtype), layout)

    if has_tracers(net, found.batch, alpha, priors, found.total_weight, key):
        refuse_tracing(path)
        stacked = (jnp.stack([jnp.asarray(x, net.dtype) for x in each]) for each in zip(*points, strict=True))
        point, *outcome = steps.traced(tuple(stacked), own, max_steps)
        return Fit(network(point), *outcome)

    with jax.core.eval_context():
        facts = agreed_facts(found, "fit_em", (alpha, priors), key, (max_steps, tol, restarts, held), path)
        runs = (
            _Run(Point(np.array(x, np.float64), own, np.array(flat)), np.zeros(0), False, np.zeros(0))
            for x, flat in points
        )
        best = _best_run(steps, runs, settings, Checkpoint(path, facts) if path else None)
    report_impossible(best.impossible_rows, False)
    return Fit(network(best.point), best.history, bool(best.converged), best.impossible_rows)


def _best_run(steps: "_Steps", starts: Iterator["_Run"], settings: Settings, file: Checkpoint | None) -> "_Run":
    """A checkpoint has the number of the start, its run so far, and the best earlier one, which may have no step."""
    best = current = next(starts)
    first, failures = 0, []
    if file and (saved := file.load()):
        first, current, best = jax.tree.unflatten(jax.tree.structure((first, current, best)), saved)
        current, best = (
            x._replace(point=x.point._replace(custom_cpds=jax.tree.map(to_device, x.point.custom_cpds)))
            for x in (current, best)
        )
    remaining = itertools.chain([current], itertools.islice(starts, int(first), None))
    with progress_bar(settings.progress and processes.is_first(), transient=True) as bar:
        task = bar.add_task("EM", total=(1 + settings.restarts) * settings.max_steps)
        for number, run in enumerate(remaining, int(first)):
            try:
                for run in steps.concrete(run, settings.max_steps):  # noqa: B020
                    bar.update(task, completed=number * settings.max_steps + len(run.history))
                    if file:
                        file.save((number, run, best))
            except FitError as error:
                failures.append(error)
                continue
            # A restart has to win clearly, since it may have shuffled the states of a hidden variable.
            margin = 10 * settings.tol * steps.survey.total_weight
            if not len(best.history) or run.history[-1] > best.history[-1] + margin:
                best = run
    if not len(best.history):
        raise failures[0]
    if file:
        file.save((settings.restarts, best, best), now=True)
    return best


def _widest(start: NetworkParts, alpha: AnyArray) -> Expansion:
    support = (start.entries > 0) | (alpha > 0) | ~free_entries(start.structure, start.custom_cpds)
    return expand(start.structure, support * 0.5, start.dtype)


def _pooled(mine: Expectation) -> Expectation:
    """Add up the E steps that several processes have each run on their own rows."""
    if not processes.are_several():
        return mine
    counts, statistics, objectives, impossible, possible, rows = zip(
        *processes.gathered("an E step", mine), strict=True
    )
    left_out = processes.numbered([*zip(impossible, rows, strict=True)])
    return Expectation(sum(counts), reduce(added, statistics), sum(objectives), left_out, any(possible), int(sum(rows)))


class _Run(NamedTuple):
    point: Point
    history: AnyArray
    converged: AnyArray
    impossible_rows: AnyArray


@dataclass(frozen=True)
class _Steps:
    """The steps of one fit, from any start."""

    net: NetworkParts
    source: Callable[[Point], Iterable[Expected]]
    alpha: AnyArray
    priors: Priors
    free: Host
    held: tuple[int, ...]
    survey: Survey
    tol: float

    def expect(self, point: Point) -> Expectation:
        """The E step over all the data, with the log prior added to its objective."""
        whole = _pooled(summed(self.source(point), self.held))
        if whole.rows != self.survey.rows:
            raise ArgumentError(
                f"The stream gave {self.survey.rows:,} rows on one pass and {whole.rows:,} on another. "
                "It must give the same rows each time that it is started."
            )
        penalty = log_penalties(self.net.regressions, self.priors, point.coefficients)
        return whole._replace(objective=whole.objective + log_prior(self.alpha, point.entries) + penalty)

    def maximize(self, point: Point, now: Expectation) -> Point:
        """A row that no case uses is the given model's. A CPD with no closed form takes a few steps uphill."""
        structure, given, amounts = self.net.structure, self.net.entries, now.counts + self.alpha
        rows, xp, own, tables = structure.rows, namespace(point.entries, amounts), {}, {}
        entries = xp.where(self.free, dirichlet.shares(rows, amounts, given), point.entries).astype(point.entries.dtype)
        for v, cpd in point.custom_cpds.items():
            own[v] = fit_custom_cpd(cpd, amounts[structure.span(v)].reshape(structure.shapes[v]), _INNER_STEPS)
            tables[v] = tabulate(own[v], structure.shapes[v])
        flat = improved(self.net.regressions, now.statistics, self.priors, point.coefficients, _INNER_STEPS)
        flat = jnp.where(jnp.isnan(now.objective), jnp.nan, flat) if xp is jnp else flat
        return Point(rows.normalize(splice(structure, entries, tables, entries.dtype)) if own else entries, own, flat)

    def has_settled(self, before: Expectation, after: Expectation) -> AnyArray:
        return after.objective - before.objective <= self.tol * self.survey.total_weight

    def concrete(self, run: _Run, max_steps: int) -> Iterator[_Run]:
        """Go on with a run, and yield it after each step."""
        now = None
        while len(run.history) < max_steps and not run.converged:
            now = now or self.expect(run.point)
            point = self.maximize(run.point, now)
            before, now = now, self.expect(point)
            if not now.possible:
                report_impossible(now.impossible_rows, True)
            run = _Run(point, np.append(run.history, now.objective), self.has_settled(before, now), now.impossible_rows)
            yield run

    def traced(self, points: tuple[jax.Array, ...], own: Any, max_steps: int) -> _Run:
        """The history has `max_steps` values, and repeats its last one after convergence."""

        def step(point: Point, now: Expectation, _: jax.Array) -> Any:
            point = self.maximize(point, now)
            after = self.expect(point)
            return point, after, self.has_settled(now, after)

        def step_unless_settled(carry: Any, _: None) -> Any:
            carry = lax.cond(carry[2], lambda *held: held, step, *carry)
            return carry, carry[1].objective

        def run(start: tuple[jax.Array, ...]) -> _Run:
            first = Point(start[0], own, start[1])
            carry = first, self.expect(first), jnp.array(False)
            (point, last, converged), history = lax.scan(step_unless_settled, carry, length=max_steps)
            return _Run(point, history, converged, last.impossible_rows)

        runs: _Run = lax.map(run, points)
        margins = (np.arange(len(points[0])) > 0) * 10 * self.tol * self.survey.total_weight
        best = jnp.argmax(jnp.nan_to_num(runs.history[:, -1] - margins, nan=-jnp.inf))
        chosen: _Run = jax.tree.map(lambda x: x[best], runs)
        return chosen
