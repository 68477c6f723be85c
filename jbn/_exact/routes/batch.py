"""Batches, and anything traced: state the question as a problem for the compiled engine.

Evidence enters as indicators, so which cells are observed is data, and changing it compiles nothing. A plan that
is specialised to the observed columns is used where it saves more time than compiling it takes.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._budget import Shortfall, bytes_text
from jbn._engine import Inputs, Leaf, Problem, Source, Task, evaluate
from jbn._engine.plan import MANY_RUNS, ContractionPlan, Scope, plan_contraction, size_of
from jbn._errors import IntractableError
from jbn._exact.pruning import prune
from jbn._exact.question import Need, Question
from jbn._exact.routes.route import Outline
from jbn._model.data import Cases, check_range
from jbn._model.layout import Expansion, Structure
from jbn._runtime import cached

_OPERATIONS_PER_COMPILATION = 3 * 10**9
_OPERATIONS_PER_CASE_ALONE = 10**6
"""About what the engine does in the time that it takes to plan one case by itself."""


def flatten(data: Cases) -> Cases:
    """The cases along one axis, with the likelihoods that are in log space moved to `log_potentials`."""
    flat = data.flat()
    likelihoods, logs = dict(flat.likelihoods), dict(flat.log_potentials)
    for v in data.in_log_space:
        logs[v,] = logs.get((v,), 0) + likelihoods.pop(v)
    return replace(flat, likelihoods=likelihoods, log_potentials=logs, in_log_space=())


class Pattern(NamedTuple):
    """What a plan assumes of the evidence."""

    maybe_observed: Scope
    always_observed: Scope
    with_likelihoods: Scope
    log_potentials: tuple[Scope, ...]
    pinned: Scope


class Batch:
    """The route of cases that share one plan.

    It takes the most general pattern that fits the budget, unless a narrower one pays for its compilation. If none
    fits, the narrowest is sliced.
    """

    def __init__(self, model: Expansion, data: Cases, question: Question) -> None:
        cases = flatten(data)
        if question.need is Need.POSSIBILITY:
            evidence = [*cases.with_evidence, *itertools.chain(*cases.log_potentials), *model.pinned]
            if is_traced(model.entries) or model.with_zeros & prune(model.structure, Need.PROBABILITY, (), evidence):
                question = question._replace(need=Need.PROBABILITY)
        self._model, self._data, self._cases, self._question = model, data, cases, question
        self._pattern = _choose_pattern(model, cases, question)
        self._leaves, self.plan = _planned(model.structure, question, self._pattern)

    @property
    def shortfall(self) -> Shortfall | None:
        return self.plan.shortfall

    @property
    def is_better_case_by_case(self) -> bool:
        """Whether the plan is over budget, and pruning by each case's own evidence could beat slicing it."""
        if not self.plan.whole_shortfall:
            return False
        if self.plan.order.shortfall or self._model.decompositions:
            return True
        has_gaps = self._pattern.maybe_observed != self._pattern.always_observed
        return (has_gaps and self.plan.whole_cost.operations > _OPERATIONS_PER_CASE_ALONE) or bool(self.shortfall)

    def outline(self) -> Outline:
        model, sizes = self._model, self.plan.sizes
        observed = {*self._pattern.always_observed, *range(len(model.structure.families), len(sizes))}
        observed.update(v for v in model.pinned if v >= model.num_visible)
        scopes = [tuple(v for v in scope if v not in observed) for scope in self.plan.leaves]
        return Outline(scopes, [v for v in self.plan.elimination_order if v not in observed], self.plan)

    def run(self) -> tuple[AnyArray, AnyArray]:
        model, wrt = self._model, Source.INDICATORS if self._question.targets else None
        traced = is_traced(model.entries) or self._cases.is_traced
        check_range(self._data, model.dtype if traced else np.dtype(np.float64))
        return self.evaluate(wrt, model.dtype, model.entries, np.ones(len(self._cases), model.dtype))

    def evaluate(
        self, wrt: Source | None, dtype: np.dtype[Any], entries: AnyArray, scale: AnyArray
    ) -> tuple[AnyArray, AnyArray]:
        cases, kept = self._cases, {leaf.scope for leaf in self._leaves[Source.WEIGHTS]}
        problem = _problem(self._model.structure, self._question, self._pattern, self._model.support)
        given = (*(((v,), w) for v, w in cases.likelihoods.items()), *cases.log_potentials.items())
        pieces = [x for scope, x in given if scope in kept]
        weights = namespace(*pieces).concatenate([np.empty((len(cases), 0), np.float32), *pieces], axis=1)
        return evaluate(Task(problem, (), wrt, dtype), Inputs(entries, weights, cases.codes, scale))


def table_gradient(
    model: Expansion, entries: AnyArray, data: Cases, scale: AnyArray, budget: int
) -> tuple[AnyArray, AnyArray]:
    """Return each case's log-probability under `entries`, and the gradient of their sum, each times `scale`.

    `entries` must be zero wherever `model` is. Then one plan and one compiled function serve all steps of a fit.
    """
    batch = Batch(model, data, Question((), (), Need.EVERY_TABLE, None, budget))
    if shortfall := batch.shortfall:
        raise IntractableError(
            f"Summing out the unobserved cells needs {shortfall.needs}, and the budget is {bytes_text(budget)}. "
            f"Fit a sparser graph{', or raise memory_budget' if shortfall.more_memory_helps else ''}."
        )
    dtype = model.dtype if is_traced(entries, scale) or data.is_traced else np.dtype(np.float64)
    return batch.evaluate(Source.TABLES, dtype, entries, scale)


def _choose_pattern(model: Expansion, cases: Cases, question: Question) -> Pattern:
    traced = is_traced(model.entries) or cases.is_traced
    # A caller's jit compiles anyway, and how often it will run is unknown.
    runs = MANY_RUNS if traced else len(cases)
    best, narrowest, operations = None, None, math.inf
    for pattern in _patterns(model, cases, question, traced):
        plan = _planned(model.structure, question, pattern).plan
        narrowest = narrowest if plan.order.shortfall else pattern
        if not plan.whole_shortfall and 2 * plan.whole_cost.operations < operations:
            best, operations = pattern, plan.whole_cost.operations
        if best and operations * runs < _OPERATIONS_PER_COMPILATION:
            break
    return best or narrowest or pattern


def _patterns(model: Expansion, cases: Cases, question: Question, traced: bool) -> Iterator[Pattern]:
    """Yield the patterns that fit the cases, from the one that most other batches fit to the one that prunes most."""

    def pattern(maybe_observed: Scope, always_observed: Scope = ()) -> Pattern:
        return Pattern(maybe_observed, always_observed, (*cases.likelihoods,), (*cases.log_potentials,), model.pinned)

    prune_fully = question.need is Need.NOTHING
    if not traced and not prune_fully:
        yield pattern(tuple(range(model.num_visible)))
    if is_traced(cases.codes) or (traced and not prune_fully):
        yield pattern(cases.maybe_observed)
    if is_traced(cases.codes) and cases.always_observed:
        yield pattern(cases.maybe_observed, cases.always_observed)
    if not is_traced(cases.codes):
        seen = cases.codes >= 0
        ever = seen.any(0)
        sometimes, always = (tuple(np.flatnonzero(mask).tolist()) for mask in (ever, ever & seen.all(0)))
        if not prune_fully:
            yield pattern(sometimes)
        yield pattern(sometimes, always)


class _Planned(NamedTuple):
    leaves: dict[Source, list[Leaf]]
    plan: ContractionPlan


@cached
def _planned(structure: Structure, question: Question, pattern: Pattern) -> _Planned:
    sizes, leaves = _leaves(structure, question, pattern)
    plan = plan_contraction(
        [(), *(leaf.scope for source in Source for leaf in leaves[source])],
        sizes,
        range(1, 1 + len(question.targets)),
        maximized=question.maximized,
        given_order=question.order,
        free_first=range(len(structure.families), len(sizes)),
        budget=question.budget,
        may_slice=question.may_slice,
    )
    _ = plan.whole_shortfall  # so that the cache weighs the plan with its program
    return _Planned(leaves, plan)


def _leaves(structure: Structure, question: Question, pattern: Pattern) -> tuple[list[int], dict[Source, list[Leaf]]]:
    """The sizes of the engine's variables, and the factors that the question needs."""
    sizes, observed, always = list(structure.domain.sizes), set(pattern.maybe_observed), set(pattern.always_observed)
    indicators = [
        Leaf(scope, scope[0] if len(scope) == 1 and scope[0] in observed else -1) for scope in question.targets
    ]
    indicators += [Leaf((v,), v) for v in sorted(observed - {leaf.start for leaf in indicators})]
    scopes = [*((v,) for v in pattern.with_likelihoods), *pattern.log_potentials]

    def copy(v: int) -> int:
        """A variable that is always observed links nothing, so each child can have a private copy of it."""
        sizes.append(sizes[v])
        indicators.append(Leaf((len(sizes) - 1,), v))
        return len(sizes) - 1

    soft = list(itertools.chain(*scopes))
    # Possibility is only asked of evidence with positive tables behind it, so only likelihoods can rule it out.
    targets = [*question.variables, *(soft if question.need is Need.POSSIBILITY else ())]
    relevant = prune(structure, question.need, targets, [*observed, *soft, *pattern.pinned], always)
    tables = [
        Leaf((*(copy(p) if p in always else p for p in structure.families[v][:-1]), v), structure.offsets[v])
        for v in sorted(relevant)
    ]
    kept = {v for leaf in tables for v in leaf.scope}
    indicators = [leaf for leaf in indicators if kept.issuperset(leaf.scope)]
    scopes = list(filter(kept.issuperset, scopes))
    starts = itertools.accumulate((size_of(scope, sizes) for scope in scopes), initial=0)
    return sizes, {Source.INDICATORS: indicators, Source.WEIGHTS: [*map(Leaf, scopes, starts)], Source.TABLES: tables}


@cached
def _problem(structure: Structure, question: Question, pattern: Pattern, support: bytes | None) -> Problem:
    leaves, plan = _planned(structure, question, pattern)
    kept = {leaf.scope for leaf in leaves[Source.WEIGHTS]}
    return Problem(
        plan.sizes,
        leaves,
        plan.tree,
        num_targets=len(question.targets),
        maximized=question.maximized,
        support=None if support is None else np.frombuffer(support, bool),
        budget=question.budget,
        num_logs=sum(size_of(scope, plan.sizes) for scope in kept.intersection(pattern.log_potentials)),
        sliced=plan.sliced,
    )
