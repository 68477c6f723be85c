"""Expectation-maximisation. Each step is one batched pass of the exact engine."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, Host, is_traced, namespace
from jbn._cpd.base import CPD, tabulate
from jbn._errors import ArgumentError
from jbn._exact.batches import flatten, table_gradient
from jbn._exact.question import MEMORY_BUDGET, budget_bytes
from jbn._graph.dag import DAG
from jbn._learning import dirichlet, iterative
from jbn._learning.batches import Batch, Observations, Weights, batches, require_repeatable
from jbn._learning.conjugate import free_entries, network_of
from jbn._learning.inner import fit_own_kind
from jbn._learning.iterative import Fit
from jbn._learning.layout import States
from jbn._learning.priors import Prior, check_prior, prior_counts
from jbn._model.arguments import check_key, tolerance, whole_number
from jbn._model.building import splice
from jbn._model.data import invalid_cases
from jbn._model.decomposition import expand, pull_back
from jbn._model.expansion import Expansion
from jbn._model.network import Network
from jbn._progress import progress_bar

RESTARTS = 5

_INNER_STEPS = 20


def fit_em(
    net: Network | DAG,
    data: Observations,
    *,
    prior: Prior | None = None,
    max_steps: int = 100,
    tol: float = 1e-6,
    key: jax.Array | None = None,
    restarts: int | None = None,
    fixed: str | Iterable[str] = (),
    weights: Weights = None,
    states: States | None = None,
    progress: bool = True,
    memory_budget: float = MEMORY_BUDGET,
) -> Fit:
    """Fit tables to rows with missing cells, soft evidence or hidden variables. The objective never falls.

    It starts from `net`, or for a `DAG` from uniform tables, and has converged when a step gains at most `tol` for
    each row. With a `key` it also makes `restarts` runs from random tables, 5 by default, and returns the best.
    The tables of `fixed` stay as they are. Zeros stay zero, except in a table that has a prior.

    >>> import jbn
    >>> rows = {"A": [0, 0, 0, 0, 1, 1, 1, 1, None, None, None, None], "B": [0, 0, 0, 1, 0, 1, 1, 1, 1, 1, 1, 1]}
    >>> found = fit_em(jbn.DAG({"B": "A"}), rows)
    >>> print(found.converged, np.array(found.network.table("A")).round(2))
    True [0.42 0.58]
    """
    check_prior(prior)
    max_steps, tol = whole_number("max_steps", max_steps), tolerance(tol)
    restarts = RESTARTS * (key is not None) if restarts is None else whole_number("restarts", restarts, 0)
    if key is not None:
        check_key(key, "key")
    elif restarts:
        raise ArgumentError("Restarts are random, so they need a key, such as key=jax.random.key(0).")
    require_repeatable(data, "fit_em")
    found = iterative.survey(net, data, weights, states, progress)
    structure, dtype = found.start._structure, found.start._dtype
    held = iterative.fixed_positions(structure, fixed)
    iterative.check_informed(found, held)
    free = free_entries(structure, held)
    alpha = prior_counts(structure, prior) * free
    source: Any = partial(batches, structure.domain, data, weights) if found.batch is None else lambda: [found.batch]
    own = {v: cpd for v, cpd in found.start._own_kinds.items() if v not in held}
    climb = _Climb(_widest(found.start, alpha), source, alpha, free, found, tol, budget_bytes(memory_budget))
    starts = _starts(key, restarts, found.start, free & free_entries(structure, own))

    arrays = jax.tree.leaves((found.start, found.batch, alpha, found.total_weight, key))
    if is_traced(*arrays):
        if found.batch is None:
            raise ArgumentError("A stream cannot be read inside jit, vmap or grad. Pass one Data.")
        point, *outcome = climb.traced(jnp.stack([jnp.asarray(start, dtype) for start in starts]), own, max_steps)
        return Fit(network_of(structure, point.entries, dtype, found.start._own_kinds | point.own_kinds), *outcome)

    with jax.core.eval_context(), progress_bar(progress, transient=True) as bar:
        task = bar.add_task("EM", total=(1 + restarts) * max_steps)
        best: _Run | None = None
        for number, start in enumerate(starts):
            run = climb.concrete(_Point(np.asarray(start, np.float64), own), max_steps, partial(bar.advance, task))
            bar.update(task, completed=(1 + number) * max_steps)
            # A restart has to win clearly, since it may have shuffled the states of a hidden variable.
            if best is None or run.history[-1] > best.history[-1] + 10 * tol * found.total_weight:
                best = run
    assert best is not None
    fitted = network_of(structure, best.point.entries, dtype, found.start._own_kinds | best.point.own_kinds)
    iterative.report_impossible(best.impossible_rows, False)
    if not restarts:
        iterative.warn_of_symmetry(fitted, found.hidden, held, "Pass a key, for random restarts.")
    return Fit(fitted, *best[1:])


def _widest(start: Network, alpha: AnyArray) -> Expansion:
    """A model that is zero only where every step's is."""
    support = (start._entries > 0) | (alpha > 0) | ~free_entries(start._structure, start._own_kinds)
    return expand(start._structure, support * 0.5, start._dtype)


def _starts(key: jax.Array | None, restarts: int, net: Network, free: Host) -> Iterator[AnyArray]:
    """The given tables, and then random ones with the same zeros."""
    yield net._entries
    rows = net._structure.rows
    for number in range(restarts):
        assert key is not None
        drawn = dirichlet.draw(jax.random.fold_in(key, number), rows, np.ones(len(free)), net._dtype)
        xp = namespace(drawn, net._entries)
        yield xp.where(free, dirichlet.shares(rows, xp.asarray(drawn) * (net._entries > 0), net._entries), net._entries)


class _Expectation(NamedTuple):
    counts: AnyArray
    objective: AnyArray
    impossible_rows: AnyArray


class _Point(NamedTuple):
    entries: AnyArray
    own_kinds: dict[int, CPD]
    """Those that are fitted. `entries` holds their tables."""


class _Run(NamedTuple):
    point: _Point
    history: AnyArray
    converged: AnyArray
    impossible_rows: AnyArray


@dataclass(frozen=True)
class _Climb:
    """The steps of one fit, from any start."""

    widest: Expansion
    source: Callable[[], Iterable[Batch]]
    alpha: AnyArray
    free: Host
    survey: iterative.Survey
    tol: float
    budget: int

    def expect(self, entries: AnyArray) -> _Expectation:
        counts: AnyArray = 0
        objective, impossible, rows = iterative.log_prior(self.alpha, entries), list[AnyArray](), 0
        structure = self.survey.start._structure
        tables = expand(structure, entries, self.widest.dtype).entries
        for batch in self.source():
            weights = batch.weights_or_ones()
            log_probs, more = table_gradient(self.widest, tables, flatten(batch.data), weights, self.budget)
            xp = namespace(log_probs)
            possible = log_probs != -np.inf
            counts, objective = (
                counts + entries * pull_back(structure, more),
                objective + (xp.where(possible, log_probs, 0) * weights).sum(),
            )
            if is_traced(log_probs):
                impossible.append(jnp.flatnonzero(~possible & (weights > 0), size=len(weights), fill_value=-1))
                sound = ~invalid_cases(batch.data).any() & (weights >= 0).all()
                counts, objective = (jnp.where(sound, x, jnp.nan) for x in (counts, objective))
            else:
                impossible.append(batch.first_row + np.flatnonzero(~possible & (weights > 0)))
            rows += len(weights)
        if rows != self.survey.rows:
            raise ArgumentError(
                f"The stream gave {self.survey.rows:,} rows on one pass and {rows:,} on another. "
                "It must give the same rows each time that it is started."
            )
        return _Expectation(counts, objective, namespace(*impossible).concatenate(impossible))

    def maximize(self, point: _Point, counts: AnyArray) -> _Point:
        """A row that no case uses is the given model's. A user's kind takes a few steps uphill, which is enough."""
        structure, given, amounts = self.survey.start._structure, self.survey.start._entries, counts + self.alpha
        rows, xp, own, tables = structure.rows, namespace(point.entries, amounts), {}, {}
        entries = xp.where(self.free, dirichlet.shares(rows, amounts, given), point.entries).astype(point.entries.dtype)
        for v, cpd in point.own_kinds.items():
            own[v] = fit_own_kind(cpd, amounts[structure.span(v)].reshape(structure.shapes[v]), _INNER_STEPS)
            tables[v] = tabulate(own[v], structure.shapes[v])
        return _Point(rows.normalize(splice(structure, entries, tables, entries.dtype)) if own else entries, own)

    def has_settled(self, before: _Expectation, after: _Expectation) -> AnyArray:
        return after.objective - before.objective <= self.tol * self.survey.total_weight

    def concrete(self, point: _Point, max_steps: int, advance: Callable[[], None]) -> _Run:
        now, history, converged = self.expect(point.entries), list[float](), False
        while len(history) < max_steps and not converged:
            point = self.maximize(point, now.counts)
            before, now = now, self.expect(point.entries)
            if not now.counts.any():
                iterative.report_impossible(now.impossible_rows, True)
            history.append(now.objective)
            converged = bool(self.has_settled(before, now))
            advance()
        return _Run(point, np.array(history), converged, now.impossible_rows)

    def traced(self, starts: jax.Array, own: dict[int, CPD], max_steps: int) -> _Run:
        """The history has `max_steps` values, and repeats its last one after convergence."""

        def step(point: _Point, now: _Expectation, _: jax.Array) -> Any:
            point = self.maximize(point, now.counts)
            after = self.expect(point.entries)
            return point, after, self.has_settled(now, after)

        def step_unless_settled(carry: Any, _: None) -> Any:
            carry = lax.cond(carry[2], lambda *held: held, step, *carry)
            return carry, carry[1].objective

        def run(start: jax.Array) -> _Run:
            first = _Point(start, own), self.expect(start), jnp.array(False)
            (point, last, converged), history = lax.scan(step_unless_settled, first, length=max_steps)
            return _Run(point, history, converged, last.impossible_rows)

        runs: _Run = lax.map(run, starts)
        margins = (np.arange(len(starts)) > 0) * 10 * self.tol * self.survey.total_weight
        best = jnp.argmax(runs.history[:, -1] - margins)
        chosen: _Run = jax.tree.map(lambda x: x[best], runs)
        return chosen
