"""The graph of the highest score, by dynamic programming over sets of variables (Silander and Myllymäki, 2006).

An array "over sets" has 2^n entries, and is indexed by a set's bit mask.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Unpack

import numpy as np

from jbn._arrays import Host
from jbn._errors import IntractableError
from jbn._graph import DAG
from jbn._model.data import Evidence
from jbn._progress import progress_bar
from jbn.structure._knowledge import Options
from jbn.structure._scores.search_problem import GraphPrior, Score, SearchProblem, bits_of, members, parent_sets

MAX_VARIABLES = 22
MAX_BATCHES = 2**18
"""The most calls of `additions`, for the scores that must be computed for each child separately."""


def exact_search(
    data: Evidence, *, score: Score = "bic", edge_prior: GraphPrior = None, **options: Unpack[Options]
) -> DAG:
    """Return a graph of the highest score, for up to 22 variables. The arguments are those of `hill_climb`.

    The time doubles with each variable. `max_parents` cuts it sharply. With `logistic=True`, any discrete variable may
    have continuous parents. If cells are missing, edges that only sampling noise kept are then removed from that graph.

    >>> rows = {"A": [0, 0, 1, 1] * 20, "B": [0, 1, 0, 1] * 20, "Odd": [0, 1, 1, 0] * 20}
    >>> exact_search(rows, tiers=[["A", "B"], "Odd"]).parents("Odd")
    ('A', 'B')
    """
    problem = SearchProblem(data, score, edge_prior, options)
    if problem.size > MAX_VARIABLES:
        raise IntractableError(
            f"Exact search takes up to {MAX_VARIABLES} variables, not {problem.size}. Use order_search."
        )
    problem.start(None)
    with progress_bar(problem.progress, transient=True) as bar:
        task = bar.add_task("Families")
        scores = _family_scores(problem, lambda done, total: bar.update(task, completed=done, total=total))
        best = [*map(_max_over_subsets, scores)]
    # For each set: the score of the best graph on it, and a variable that is a sink of that graph.
    sets = np.arange(2**problem.size)
    totals, sinks, counts = np.where(sets, -np.inf, 0), np.zeros(len(sets), np.int8), np.bitwise_count(sets)
    for size in range(1, problem.size + 1):
        layer = sets[counts == size]
        for v in range(problem.size):
            chosen = layer[layer >> v & 1 == 1]
            with_sink = totals[chosen ^ 1 << v] + best[v][chosen ^ 1 << v]
            better = with_sink > totals[chosen] + problem.tolerance / 4
            totals[chosen[better]], sinks[chosen[better]] = with_sink[better], v
    parents, remaining = [0] * problem.size, len(sets) - 1
    while remaining:
        v = int(sinks[remaining])
        parents[v] = remaining = remaining ^ 1 << v
        for u in members(remaining):
            if best[v][parents[v] ^ 1 << u] >= best[v][parents[v]] - problem.tolerance / 4:
                parents[v] ^= 1 << u
    return problem.graph(parents)


def _max_over_subsets(scores: Host) -> Host:
    """For each set, the highest score of any of its subsets. It works in place."""
    for u in range(len(scores).bit_length() - 1):
        pairs = scores.reshape(-1, 2, 1 << u)
        np.maximum(pairs[:, 0], pairs[:, 1], out=pairs[:, 1])
    return scores


def _subset_sums(terms: Host) -> Host:
    """For each set, the sum of its members' terms."""
    sums = np.zeros(1)
    for term in terms:
        sums = np.append(sums, sums + term)
    return sums


def _parent_limit(problem: SearchProblem, v: int) -> int:
    """Bound the number of parents. A family cannot be best if its penalty alone puts it below the required family."""
    table, free = problem.table, problem.allowed[:, v] & ~problem.required[:, v]
    most, required = min(problem.max_parents, int(problem.allowed[:, v].sum())), [*members(problem.required_parents[v])]
    if table.has_gaps or not table.sizes[v] or not (penalty := problem.criterion.penalty(table.weights_for(v).sum())):
        return most
    ceiling = np.maximum(problem.log_odds[:, v], 0).sum() - problem.family(v, problem.required_parents[v])
    configurations = np.prod(table.sizes[required] * 1.0) * np.cumprod(np.sort(table.sizes[free]) * 1.0)
    penalties = penalty * (table.sizes[v] - 1) * configurations
    return min(most, len(required) + int((penalties < ceiling).sum()))


def _family_scores(problem: SearchProblem, report: Callable[[int, int], None]) -> Iterator[Host]:
    """For each variable, an array over sets: its score with those parents, or -inf if they are not allowed."""
    table, size = problem.table, problem.size
    limits, sets = [_parent_limit(problem, v) for v in range(size)], np.arange(2**size)
    shared = not table.intervened and not table.has_gaps and problem.criterion.name != "k2"
    by_sets = _by_sets(problem, max(limits) + 1, report) if shared else None
    candidates = np.maximum(problem.allowed.sum(0) - 1, 0).tolist()
    batches = [sum(math.comb(candidates[v], k) for k in range(limits[v])) for v in range(size)]
    if by_sets is None and sum(batches) > MAX_BATCHES:
        raise IntractableError(
            f"Exact search would score {sum(batches):,} batches of families, and the limit for this score and data is "
            f"{MAX_BATCHES:,}. Lower max_parents, or use order_search."
        )
    for v, (allowed, required) in enumerate(zip(parent_sets(problem.allowed), problem.required_parents, strict=True)):
        if by_sets is None:
            report(sum(batches[:v]), sum(batches))
            scores = _by_child(problem, v, limits[v])
        else:
            scores = by_sets(v) + _subset_sums(problem.log_odds[:, v])
        legal = (sets & ~allowed == 0) & (sets & required == required) & (np.bitwise_count(sets) <= limits[v])
        yield np.where(legal, scores, -np.inf)


def _by_child(problem: SearchProblem, v: int, most: int) -> Host:
    scores, required = np.full(2**problem.size, -np.inf), problem.required_parents[v]
    scores[required] = problem.family(v, required)
    free = np.flatnonzero(problem.allowed[:, v] & ~problem.required[:, v])
    for count in range(most - required.bit_count()):
        for chosen in itertools.combinations(free[:-1], count):
            parents, later = required | bits_of(chosen), free[free > max(chosen, default=-1)]
            scores[parents | 1 << later] = problem.additions(v, parents)[later]
    return scores


def _by_sets(problem: SearchProblem, most: int, report: Callable[[int, int], None]) -> Callable[[int], Host] | None:
    """If a family's score is f(parents and child) - f(parents), compute f once for all children. Else return None."""
    table, size, sets = problem.table, problem.size, np.arange(2**problem.size)
    terms, total = np.zeros(len(sets)), sum(math.comb(size, k) for k in range(most + 1))
    if table.sizes.all():
        for done, (bits, term) in enumerate(problem.discrete.of_sets(range(size), most)):
            terms[bits] = term
            if not done % 1024:
                report(done, total)
        penalties = problem.criterion.penalty(table.weights.sum()) * np.exp(_subset_sums(np.log(table.sizes)))
        return lambda v: terms[sets | 1 << v] - terms - penalties * (table.sizes[v] - 1)
    if table.sizes.any() or not problem.gaussian.has_full_rank():
        return None
    for chosen, log_dets in problem.gaussian.of_sets(range(size), min(most, size)):
        terms[chosen] = log_dets

    def of_child(v: int) -> Host:
        scores, counts = np.zeros(len(sets)), np.bitwise_count(sets)
        for count in range(most):
            chosen = sets[counts == count]
            scores[chosen] = problem.gaussian.from_log_dets(v, count, terms[chosen | 1 << v], terms[chosen])
        return scores

    return of_child
