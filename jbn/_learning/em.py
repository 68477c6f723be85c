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
from jbn._errors import ArgumentError
from jbn._exact.batches import expected_counts, flatten
from jbn._exact.question import MEMORY_BUDGET, budget_bytes
from jbn._graph.dag import DAG
from jbn._learning import dirichlet, iterative
from jbn._learning.batches import Batch, Observations, Weights, batches, require_repeatable
from jbn._learning.conjugate import network_of
from jbn._learning.iterative import Fit
from jbn._learning.layout import States
from jbn._learning.priors import Prior, check_prior, prior_counts
from jbn._model.arguments import check_key, tolerance, whole_number
from jbn._model.data import invalid_cases
from jbn._model.network import Network
from jbn._progress import progress_bar

RESTARTS = 5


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
    free = iterative.free_entries(structure, held)
    alpha = prior_counts(structure, prior) * free
    source: Any = partial(batches, structure.domain, data, weights) if found.batch is None else lambda: [found.batch]
    climb = _Climb(_widest(found.start, alpha), source, alpha, free, found, tol, budget_bytes(memory_budget))
    starts = _starts(key, restarts, found.start, free)

    arrays = jax.tree.leaves((found.start, found.batch, alpha, found.total_weight, key))
    if is_traced(*arrays):
        if found.batch is None:
            raise ArgumentError("A stream cannot be read inside jit, vmap or grad. Pass one Data.")
        entries, *outcome = climb.traced(jnp.stack([jnp.asarray(start, dtype) for start in starts]), max_steps)
        return Fit(network_of(structure, entries, dtype), *outcome)

    with jax.core.eval_context(), progress_bar(progress, transient=True) as bar:
        task = bar.add_task("EM", total=(1 + restarts) * max_steps)
        best: _Run | None = None
        for number, start in enumerate(starts):
            run = climb.concrete(np.asarray(start, np.float64), max_steps, partial(bar.advance, task))
            bar.update(task, completed=(1 + number) * max_steps)
            # A restart has to win clearly, since it may have shuffled the states of a hidden variable.
            if best is None or run.history[-1] > best.history[-1] + 10 * tol * found.total_weight:
                best = run
    assert best is not None
    fitted = network_of(structure, best.entries, dtype)
    iterative.report_impossible(best.impossible_rows, False)
    if not restarts:
        iterative.warn_of_symmetry(fitted, found.hidden, held, "Pass a key, for random restarts.")
    return Fit(fitted, *best[1:])


def _widest(start: Network, alpha: AnyArray) -> Network:
    """A network that is zero only where every step's is."""
    xp = namespace(start._entries, alpha)
    return network_of(start._structure, xp.where((start._entries > 0) | (alpha > 0), 1, 0), start._dtype)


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


class _Run(NamedTuple):
    entries: AnyArray
    history: AnyArray
    converged: AnyArray
    impossible_rows: AnyArray


@dataclass(frozen=True)
class _Climb:
    """The steps of one fit, from any start."""

    widest: Network
    source: Callable[[], Iterable[Batch]]
    alpha: AnyArray
    free: Host
    survey: iterative.Survey
    tol: float
    budget: int

    def expect(self, entries: AnyArray) -> _Expectation:
        counts: AnyArray = 0
        objective, impossible, rows = iterative.log_prior(self.alpha, entries), list[AnyArray](), 0
        for batch in self.source():
            weights = batch.weights_or_ones()
            log_probs, more = expected_counts(
                self.widest._expansion, entries, flatten(batch.data), weights, self.budget
            )
            xp = namespace(log_probs)
            possible = log_probs != -np.inf
            counts, objective = counts + more, objective + (xp.where(possible, log_probs, 0) * weights).sum()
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

    def maximize(self, entries: AnyArray, counts: AnyArray) -> AnyArray:
        """A row that no case uses keeps what it had."""
        rows, amounts = self.widest._structure.rows, counts + self.alpha
        xp = namespace(entries, amounts)
        return xp.where(self.free, rows.normalize(xp.where(rows.sums(amounts) == 0, entries, amounts)), entries)

    def has_settled(self, before: _Expectation, after: _Expectation) -> AnyArray:
        return after.objective - before.objective <= self.tol * self.survey.total_weight

    def concrete(self, entries: Host, max_steps: int, advance: Callable[[], None]) -> _Run:
        now, history, converged = self.expect(entries), list[float](), False
        while len(history) < max_steps and not converged:
            entries = self.maximize(entries, now.counts)
            before, now = now, self.expect(entries)
            if not now.counts.any():
                iterative.report_impossible(now.impossible_rows, True)
            history.append(now.objective)
            converged = bool(self.has_settled(before, now))
            advance()
        return _Run(entries, np.array(history), converged, now.impossible_rows)

    def traced(self, starts: jax.Array, max_steps: int) -> _Run:
        """The history has `max_steps` values, and repeats its last one after convergence."""

        def step(entries: jax.Array, now: _Expectation, _: jax.Array) -> Any:
            entries = self.maximize(entries, now.counts)
            after = self.expect(entries)
            return entries, after, self.has_settled(now, after)

        def step_unless_settled(carry: Any, _: None) -> Any:
            carry = lax.cond(carry[2], lambda *held: held, step, *carry)
            return carry, carry[1].objective

        def run(start: jax.Array) -> _Run:
            first = start, self.expect(start), jnp.array(False)
            (entries, last, converged), history = lax.scan(step_unless_settled, first, length=max_steps)
            return _Run(entries, history, converged, last.impossible_rows)

        runs: _Run = lax.map(run, starts)
        margins = (np.arange(len(starts)) > 0) * 10 * self.tol * self.survey.total_weight
        best = jnp.argmax(runs.history[:, -1] - margins)
        return _Run(*(x[best] for x in runs))
