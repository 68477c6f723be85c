"""Adaptive discretisation: find the posterior, and then refine the cells until a coarser answer agrees."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jbn._arrays import Host
from jbn._discretization import drawing, refinement, sums
from jbn._discretization.cells import Binned
from jbn._discretization.conditionals import Unsuitable
from jbn._discretization.costs import Limits
from jbn._discretization.graph import Graph
from jbn._discretization.solving import Solution, Solver
from jbn._discretization.summaries import Summary, summarized
from jbn._model import NetworkParts
from jbn._model.data import Cases

_FIRST_COUNT, _MOST_SEARCH_CELLS, _MOST_CELLS = 24, 144, 1024
_SEARCH_ROUNDS, _ROUNDS = 32, 12
_GOAL = 3e-4
"""For `Answer.discrepancy`. It is an error of 1% in a tail probability of 0.001."""
_ACCEPTABLE = 0.02
_LOG_EVIDENCE_WEIGHT = 0.2


class Answer(NamedTuple):
    """For one case. An error is the distance from the answer on cells that are twice as wide."""

    probabilities: dict[int, Host]
    errors: dict[int, Host]
    numbers: dict[int, Summary]
    posteriors: dict[int, Binned]
    log_evidence: float
    log_evidence_error: float
    discrepancy: float
    """The largest error of a probability p, over sqrt(p (1 - p))."""

    @property
    def ok(self) -> bool:
        return self.discrepancy <= _ACCEPTABLE


@np.errstate(all="ignore")
def adaptive_marginals(
    key: jax.Array,
    parts: NetworkParts,
    case: Cases,
    intervals: Mapping[int, tuple[float, float]],
    targets: Sequence[int],
    budget: int,
) -> Answer | None:
    """The posteriors of the targets in one concrete case, or None if it is impossible. It may raise `Unsuitable`."""
    solver = Solver(graph := Graph(key, parts, case, intervals, targets), Limits(budget))
    solution, count = _located(solver), _FIRST_COUNT
    if not solution.posteriors and solution.log_evidence == -math.inf:
        return None
    numeric = [v for v in solution.posteriors if v in graph]
    best, repeats, most = None, 0, drawing.MOST_CELLS if graph.has_draws else _MOST_CELLS
    for _ in range(_ROUNDS):
        wanted = 2 * count if not best else int(count * np.clip((best.discrepancy / _GOAL) ** 0.45, 1.5, 3))
        if (larger := _affordable(solver, solution, count, min(wanted, most))) < 1.25 * count:
            if best and (repeats := repeats + 1) > (0 if best.ok else 2):
                break
            larger = count
        try:
            count, edges = larger, {v: _refined(solver, solution, v, larger) for v in numeric}
            solution = solver.solve(edges, solution.posteriors, count)
            if solution.log_evidence == -math.inf:
                raise Unsuitable
            edges = {v: refinement.coarsened(solution.posteriors[v].cells, _least(solver, v)) for v in numeric}
            coarse = solver.solve(edges, solution.posteriors, count // 2)
            if coarse.log_evidence == -math.inf:
                raise Unsuitable
        except Unsuitable:
            if best:
                break
            raise
        best = _compared(graph, parts, targets, solution, coarse)
        if _unlocated(solver, solution):
            best = best._replace(discrepancy=max(best.discrepancy, 2 * _ACCEPTABLE))
        if best.discrepancy <= _GOAL:
            break
    return best


def _least(solver: Solver, v: int) -> float:
    return 1e-12 * solver.scales[v] if v in solver.graph.pinned else 0


def _refined(solver: Solver, solution: Solution, v: int, count: int) -> Host:
    posterior, interest = solution.posteriors[v], solution.interests.get(v)
    return refinement.refined(posterior, count, solver.ends[v], _least(solver, v), interest, solver.graph.has_draws)


def _unlocated(solver: Solver, solution: Solution) -> list[int]:
    numeric = ((v, x) for v, x in solution.posteriors.items() if v in solver.graph)
    return [v for v, x in numeric if not refinement.is_located(x, solver.ends[v], _least(solver, v))]


def _located(solver: Solver) -> Solution:
    """Start from the priors, and split the cells that hold much of a posterior.

    A coarse cell can seem far likelier than it is, so no region is given up while there is room for it.
    """
    solution = solver.solve({}, {}, _FIRST_COUNT)
    for _ in range(_SEARCH_ROUNDS):
        if not (unlocated := _unlocated(solver, solution)):
            break
        edges = {v: refinement.edges_of(x.cells) for v, x in solution.posteriors.items() if v in solver.graph}
        for v in unlocated:
            if v in solver.graph.informed and len(edges[v]) < _MOST_SEARCH_CELLS:
                edges[v] = np.union1d(edges[v], _refined(solver, solution, v, _FIRST_COUNT // 2))
            else:
                edges[v] = _refined(solver, solution, v, _FIRST_COUNT)
        solution = solver.solve(edges, solution.posteriors, _FIRST_COUNT)
        if solution.log_evidence == -math.inf:
            raise Unsuitable
    return solution


def _affordable(solver: Solver, solution: Solution, count: int, wanted: int) -> int:
    """The most cells for each variable, from `count` to `wanted`, whose round fits the limits."""
    while wanted > count and not solver.limits.allow(solver.graph, solution.posteriors, wanted):
        wanted = int(wanted / 1.15)
    return max(wanted, count)


def _compared(graph: Graph, parts: NetworkParts, targets: Sequence[int], fine: Solution, coarse: Solution) -> Answer:
    probabilities, errors, numbers = {}, {}, {}
    log_error = abs(fine.log_evidence - coarse.log_evidence)
    discrepancies = [_LOG_EVIDENCE_WEIGHT * log_error]
    for v in targets:
        if v in graph and v in graph.observed:
            numbers[v] = Summary.of_point(graph.observed[v])
        elif v in graph:
            summary, kind = summarized(fine.posteriors[v], coarse.posteriors[v]), parts.regressions.of[v].kind
            numbers[v] = summary.blurred(max(float(np.finfo(parts.dtype).eps), sums.precision_of(kind)))
            discrepancies.append(summary.discrepancy)
        elif v in graph.observed:
            probabilities[v] = (np.arange(parts.domain.sizes[v]) == graph.observed[v]).astype(np.float64)
            errors[v] = 0 * probabilities[v]
        else:
            p = probabilities[v] = fine.posteriors[v].masses
            errors[v] = abs(p - coarse.posteriors[v].masses) + 1e-5 * p * (1 - p)
            discrepancies.append((errors[v] / np.sqrt(np.maximum(p * (1 - p), 1e-4))).max())
    floor = 1e-4 + float(np.finfo(parts.dtype).eps) * abs(fine.log_evidence)
    has_evidence = bool(graph.observed or graph.intervals or graph.log_weights)
    log_evidence, log_error = (fine.log_evidence, log_error + floor) if has_evidence else (0.0, 0.0)
    return Answer(
        probabilities, errors, numbers, fine.posteriors, log_evidence, log_error, float(np.max(discrepancies))
    )
