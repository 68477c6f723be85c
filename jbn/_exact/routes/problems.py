"""A question about a model, stated as a plan and a problem for the engine."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from jbn._engine import Leaf, Problem, Source, cycles_per_tile
from jbn._engine.plan import MANY_RUNS, ContractionPlan, OrderSearch, Scope, plan_contraction, size_of
from jbn._exact.pruning import prune
from jbn._exact.question import Need, Question
from jbn._exact.routes.route import Outline
from jbn._model.layout import Expansion, Structure
from jbn._runtime import cached

Leaves = dict[Source, list[Leaf]]

_FEW_RUNS = 100
_LIGHT = 2**31

_NUM_VARIANTS, _CASES_PER_TILE = 8, 16
_CYCLES_PER_PLAN, _CYCLES_PER_VARIABLE = 4 * 10**8, 10**6
"""The time that planning one variant takes, in the cycles that the kernel is estimated at."""


class Pattern(NamedTuple):
    """What a plan assumes of the evidence."""

    maybe_observed: Scope
    always_observed: Scope
    with_likelihoods: Scope
    log_potentials: tuple[Scope, ...]
    pinned: Scope
    by_case: Scope = ()
    """The variables whose tables enter as weights, which may vary by case at little cost."""
    is_for_few_cases: bool = False
    """Whether being ready soon matters more than running fast."""
    variant: int = 0
    """Which elimination order to take: the best for dense tables, or another that zeros may favour."""


class Planned(NamedTuple):
    leaves: Leaves
    by_case: Scope
    """The variables whose tables are the first of the weights."""
    plan: ContractionPlan


@cached
def planned(structure: Structure, question: Question, pattern: Pattern) -> Planned:
    sizes, leaves, by_case = _leaves(structure, question, pattern)
    plan = plan_contraction(
        _scopes(leaves),
        sizes,
        range(1, 1 + len(question.targets)),
        maximized=question.maximized,
        given_order=question.order,
        free_first=range(len(structure.families), len(sizes)),
        runs=_FEW_RUNS if pattern.is_for_few_cases else MANY_RUNS,
        budget=question.budget,
        may_slice=question.may_slice,
        variant=pattern.variant,
    )
    _ = plan.whole_shortfall  # so that the cache weighs the plan with its program
    return Planned(leaves, by_case, plan)


def fits_without_search(structure: Structure, question: Question, pattern: Pattern) -> bool:
    """Whether the plan of one greedy run is light and fits. A search may find that others fit too."""
    sizes, leaves, _ = _leaves(structure, question, pattern)
    scopes, wanted = _scopes(leaves), range(1, 1 + len(question.targets))
    first = [*range(len(structure.families), len(sizes)), *(question.order or ())]
    order = OrderSearch(scopes, sizes, first=first, last=question.maximized, bound=_LIGHT).order
    plan = ContractionPlan(
        scopes, sizes, wanted, order, question.maximized, budget=question.budget, may_slice=question.may_slice
    )
    return not plan.shortfall


def _scopes(leaves: Leaves) -> list[Scope]:
    return [(), *(leaf.scope for source in Source for leaf in leaves[source])]


def _leaves(structure: Structure, question: Question, pattern: Pattern) -> tuple[list[int], Leaves, Scope]:
    """The sizes of the engine's variables, the factors that the question needs, and whose tables are weights."""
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
    families = {v: (*(copy(p) if p in always else p for p in structure.families[v][:-1]), v) for v in sorted(relevant)}
    tables = [Leaf(family, structure.offsets[v]) for v, family in families.items() if v not in pattern.by_case]
    kept = {v for family in families.values() for v in family}
    indicators = [leaf for leaf in indicators if kept.issuperset(leaf.scope)]
    scopes = [*(families[v] for v in pattern.by_case if v in families), *filter(kept.issuperset, scopes)]
    starts = itertools.accumulate((size_of(scope, sizes) for scope in scopes), initial=0)
    leaves = {Source.INDICATORS: indicators, Source.WEIGHTS: [*map(Leaf, scopes, starts)], Source.TABLES: tables}
    return sizes, leaves, tuple(v for v in pattern.by_case if v in families)


class Zeros(NamedTuple):
    support: bytes | None
    likely_support: bytes | None
    are_constant: bool


@cached
def problem_of(structure: Structure, question: Question, pattern: Pattern, zeros: Zeros) -> Problem:
    leaves, by_case, plan = planned(structure, question, pattern)
    kept = {leaf.scope for leaf in leaves[Source.WEIGHTS][len(by_case) :]}
    support, likely_support = (None if x is None else np.frombuffer(x, bool) for x in zeros[:2])
    return Problem(
        plan.sizes,
        leaves,
        plan.tree,
        num_targets=len(question.targets),
        maximized=question.maximized,
        support=support,
        budget=question.budget,
        num_logs=sum(size_of(scope, plan.sizes) for scope in kept.intersection(pattern.log_potentials)),
        sliced=plan.sliced,
        likely_support=likely_support,
        skips_zeros=zeros.are_constant,
        is_for_few_cases=pattern.is_for_few_cases,
    )


def by_live_terms(model: Expansion, question: Question, pattern: Pattern, cases: int) -> Pattern:
    """The variant whose tree has the least to do once zeros are dropped, if so many cases repay comparing them."""
    structure, zeros = model.structure, Zeros(model.support, None, model.zeros_are_constant)
    usual = planned(structure, question, pattern).plan
    search = _NUM_VARIANTS * (_CYCLES_PER_PLAN + _CYCLES_PER_VARIABLE * len(structure.families))
    if model.support is None or usual.whole_shortfall or usual.whole_cost.operations * cases < search:
        return pattern

    def cycles(variant: Pattern) -> float:
        plan = planned(structure, question, variant).plan
        if plan.order.cost > 4 * usual.order.cost or plan.whole_shortfall:
            return math.inf
        return _cycles(problem_of(structure, question, variant, zeros))

    if cycles(pattern) * cases / _CASES_PER_TILE < 3 * search:
        return pattern
    return min((pattern._replace(variant=variant) for variant in range(_NUM_VARIANTS)), key=cycles)


@cached
def _cycles(problem: Problem) -> float:
    return cycles_per_tile(problem, Source.INDICATORS if problem.num_targets else None)


def outline_of(model: Expansion, plan: ContractionPlan, always_observed: Scope = ()) -> Outline:
    observed = {*always_observed, *range(len(model.structure.families), len(plan.sizes))}
    observed.update(v for v in model.pinned if v >= model.num_visible)
    scopes = [tuple(v for v in scope if v not in observed) for scope in plan.leaves]
    return Outline(scopes, [v for v in plan.elimination_order if v not in observed], plan)
