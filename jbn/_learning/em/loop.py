"""The loop of EM, with its restarts, for any E step."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, has_tracers, namespace, safe_log
from jbn._cpd import tabulate
from jbn._errors import ArgumentError, FitError
from jbn._learning.data import pooled, shared_progress
from jbn._learning.em.expectation import Expectation, Point
from jbn._learning.estimation import fit_custom_cpd, free_entries, improved, network_of
from jbn._learning.iterative import (
    Checkpoint,
    Fit,
    Survey,
    agreed_facts,
    log_prior,
    refuse_tracing,
    require_possible_row,
    starts,
    warn_of_impossible_rows,
    warn_of_symmetry,
)
from jbn._learning.priors import Prior, dirichlet, prior_counts
from jbn._model import parts_of, splice, with_regressions
from jbn._model.layout import Expansion, expand
from jbn._runtime import to_device

EStep: TypeAlias = Callable[[Expansion, Point, bool], Iterable[Expectation]]
"""It gives a result for each batch of this process's rows. The expansion is zero only where every step's tables are.
The flag says that no M step follows, so that the counts may be left at zero."""

_Step: TypeAlias = tuple[Point, Expectation, AnyArray]
"""The parameters, their E step, and whether EM has converged."""

_INNER_STEPS = 20
"""Of L-BFGS in each M step, for a CPD with no closed form."""


class Settings(NamedTuple):
    max_steps: int
    tol: float
    key: jax.Array | None
    restarts: int
    checkpoint: Path | None
    progress: bool
    approximate: bool = False
    """Whether the E step is, so that the objective may fall."""


class _Run(NamedTuple):
    """EM from one start, so far."""

    point: Point
    history: AnyArray
    converged: AnyArray
    impossible_rows: AnyArray


def run_em(survey: Survey, e_step: EStep, fixed: tuple[int, ...], prior: Prior | None, settings: Settings) -> Fit:
    em, (max_steps, tol, key, restarts, path, *_) = _EM(survey, e_step, fixed, prior, settings), settings
    net, custom_cpds = em.net, {v: cpd for v, cpd in em.net.custom_cpds.items() if v not in fixed}
    drawn = em.free & free_entries(net.structure, custom_cpds)
    pairs = starts(key, restarts, net, drawn, net.regressions.entries_of(fixed), survey.summary.sizes)
    pairs = ((em.ties.shared_entries(x), em.ties.shared_coefficients(y)) for x, y in pairs)
    if has_tracers(net, survey.batch, em.prior, survey.summary, key):
        refuse_tracing(path)
        dtype = net.dtype
        best = em.best_traced([Point(jnp.asarray(x, dtype), custom_cpds, jnp.asarray(y, dtype)) for x, y in pairs])
    else:
        with jax.core.eval_context():
            options = (max_steps, tol, restarts, fixed, *(["approximate"] if settings.approximate else []))
            facts = agreed_facts(survey, "fit_em", em.prior, key, options, path)
            points = (Point(np.array(x, np.float64), custom_cpds, np.array(y)) for x, y in pairs)
            best = em.best_concrete(points, Checkpoint(path, facts) if path else None)
        warn_of_impossible_rows(best.impossible_rows)
        best = best._replace(converged=bool(best.converged))
    tables = network_of(net.structure, best.point.entries, net.dtype, net.custom_cpds | best.point.custom_cpds)
    network = with_regressions(tables, best.point.coefficients.astype(net.dtype), net.regressions)
    if not restarts:
        advice = "Pass a key, for random restarts." if key is None else "Pass `restarts`, for random starts."
        warn_of_symmetry(network, survey.summary, fixed, advice)
    return Fit(network, best.history, best.converged, best.impossible_rows, settings.approximate)


class _EM:
    """The steps of one fit, from any start."""

    def __init__(
        self, survey: Survey, e_step: EStep, fixed: tuple[int, ...], prior: Prior | None, settings: Settings
    ) -> None:
        self.net = net = parts_of(survey.start)
        self.summary, self.e_step, self.fixed, self.settings = survey.summary, e_step, fixed, settings
        self.ties = ties = survey.ties
        self.free = free_entries(net.structure, (*fixed, *net.regressions.logistic_cpds))
        alpha = prior_counts(net.structure, prior) * self.free
        summary = survey.summary
        self.prior = log_prior(net, prior, alpha, fixed, summary.sizes, settings.checkpoint, ties, summary.scatter)
        alpha = ties.shared_entries(self.prior.alpha)
        support = (net.entries > 0) | (alpha > 0) | ~free_entries(net.structure, net.custom_cpds)
        if has_tracers(net.entries, alpha):  # a zero can move, though without `jit` it is known to be zero
            support = np.ones(len(net.entries), bool)
        self.support = replace(expand(net.structure, support * 0.5, net.dtype), zeros_are_constant=True)
        self.least_gain = settings.tol * self.summary.total_weight
        # A restart has to win clearly, since it may have permuted the states of a hidden variable.
        self.margin = 10 * self.least_gain

    def expect(self, point: Point, is_last: bool = False) -> Expectation:
        """The E step over all the data, with the log prior added to its objective."""
        batches = (batch.without(self.fixed) for batch in self.e_step(self.support, point, is_last))
        whole = pooled("an E step", reduce(Expectation.plus, batches, Expectation(0, {}, 0.0, np.zeros(0, int), 0)))
        if whole.rows != self.summary.rows:
            raise ArgumentError(
                f"The stream gave {self.summary.rows:,} rows on one pass and {whole.rows:,} on another. "
                "It must give the same rows each time that it is started."
            )
        penalty = self.prior.at(self.net.regressions, point.entries, point.coefficients)
        return whole._replace(objective=whole.objective + penalty)

    def maximize(self, point: Point, expected: Expectation) -> Point:
        """The M step. A row of a table with no count keeps its values from the given network."""
        structure, ties = self.net.structure, self.ties
        counts = ties.pooled_counts(expected.counts) + self.prior.alpha
        xp, custom_cpds, tables = namespace(point.entries, counts), {}, {}
        entries = xp.where(self.free, dirichlet.shares(structure.rows, counts, self.net.entries), point.entries)
        entries = entries.astype(point.entries.dtype)
        for v, cpd in point.custom_cpds.items():
            if v in ties.leaders:
                continue
            custom_cpds[v] = fit_custom_cpd(cpd, counts[structure.span(v)].reshape(structure.shapes[v]), _INNER_STEPS)
            tables[v] = tabulate(custom_cpds[v], structure.shapes[v])
        if tables:
            entries = structure.rows.normalize(splice(structure, entries, tables, entries.dtype))
        priors, statistics = self.prior.gaussians, ties.pooled_statistics(expected.statistics)
        coefficients = improved(self.net.regressions, statistics, priors, point.coefficients, _INNER_STEPS)
        if xp is jnp:
            coefficients = jnp.where(jnp.isnan(expected.objective), jnp.nan, coefficients)
        return Point(
            ties.shared_entries(entries), ties.shared_cpds(custom_cpds), ties.shared_coefficients(coefficients)
        )

    def step(self, point: Point, before: Expectation, is_last: bool = False) -> _Step:
        """An M step, and the next E step."""
        after = self.expect(moved := self.maximize(point, before), is_last)
        gain = after.objective - before.objective
        if not self.settings.approximate:
            return moved, after, gain <= self.least_gain
        # This objective may fall, or turn. The M step's own gain is zero only where the tables have stopped moving.
        own_gain = ((before.counts + self.prior.alpha) * (safe_log(moved.entries) - safe_log(point.entries))).sum()
        return moved, after, (abs(gain) <= self.least_gain) & (abs(own_gain) <= self.least_gain)

    def continued(self, run: _Run) -> Iterator[_Run]:
        """Go on with a concrete run, and yield it after each step."""
        expected = None
        while len(run.history) < self.settings.max_steps and not run.converged:
            is_last = len(run.history) + 1 == self.settings.max_steps
            point, expected, converged = self.step(run.point, expected or self.expect(run.point), is_last)
            require_possible_row(expected.impossible_rows, self.summary)
            run = _Run(point, np.append(run.history, expected.objective), converged, expected.impossible_rows)
            yield run

    def best_concrete(self, points: Iterator[Point], file: Checkpoint | None) -> _Run:
        """A checkpoint has the number of the start, its run so far, and the best earlier run, which may be empty."""
        runs = (_Run(point, np.zeros(0), False, np.zeros(0)) for point in points)
        best = current = next(runs)
        first, failures, (max_steps, _, _, restarts, _, progress, _) = 0, [], self.settings
        if file and (saved := file.load()):
            first, *loaded = jax.tree.unflatten(jax.tree.structure((first, current, best)), saved)
            current, best = (
                x._replace(point=x.point._replace(custom_cpds=jax.tree.map(to_device, x.point.custom_cpds)))
                for x in loaded
            )
        with shared_progress(progress) as bar:
            task = bar.add_task("EM", total=(1 + restarts) * max_steps)
            remaining = itertools.chain([current], itertools.islice(runs, int(first), None))
            for number, run in enumerate(remaining, int(first)):
                try:
                    for run in self.continued(run):  # noqa: B020
                        bar.update(task, completed=number * max_steps + len(run.history))
                        if file:
                            file.save((number, run, best))
                except FitError as error:
                    failures.append(error)
                    continue
                if not len(best.history) or run.history[-1] > best.history[-1] + self.margin:
                    best = run
        if not len(best.history):
            raise failures[0]
        if file:
            file.save((restarts, best, best), now=True)
        return best

    def best_traced(self, points: list[Point]) -> _Run:
        """The history has `max_steps` values, and repeats its last one after convergence."""

        def step(carry: _Step, _: None) -> tuple[_Step, jax.Array]:
            carry = lax.cond(carry[2], lambda: carry, lambda: self.step(*carry[:2]))
            return carry, carry[1].objective

        def run(start: Point) -> _Run:
            carry = start, self.expect(start), jnp.array(False)
            (point, last, converged), history = lax.scan(step, carry, length=self.settings.max_steps)
            return _Run(point, history, converged, last.impossible_rows)

        runs: _Run = lax.map(run, jax.tree.map(lambda *x: jnp.stack(x), *points))
        scores = runs.history[:, -1] - (np.arange(len(points)) > 0) * self.margin
        best: _Run = jax.tree.map(lambda x: x[jnp.argmax(jnp.nan_to_num(scores, nan=-jnp.inf))], runs)
        return best
