"""One concrete case: reduce the tables by the evidence, prune, and contract in NumPy. Nothing is compiled."""

import itertools
import math
from collections.abc import Sequence
from itertools import filterfalse, repeat
from typing import NamedTuple, TypeVar

import numpy as np

from jbn._arrays import Host
from jbn._budget import Shortfall
from jbn._engine import Factor, NumpyExecutor, Result, Term, fold, product, simplify
from jbn._engine.plan import (
    ContractionPlan,
    Order,
    OrderSearch,
    Scope,
    plan_thoroughly,
    search_order,
    size_of,
    with_cheaper_slices,
)
from jbn._exact.pruning import prune
from jbn._exact.question import Need, Question
from jbn._exact.routes.route import Outline
from jbn._model.data import Cases
from jbn._model.layout import Expansion, Structure
from jbn._runtime import cached

_State = TypeVar("_State", int, Host)

_WHOLE_AXES = repeat(slice(None))

_OPERATIONS_PER_LEAF = 5_000
"""A plan this cheap takes less time to run than a better one would take to find."""

_MAX_BYTES_PER_OPERATION = 1_000

_HEAVY_PER_FACTOR = 40_000
"""An order whose clusters have more entries for each factor repays simplifying the factors, and planning anew."""

_MANY_LEAVES = 5_000
"""So large a part of a hopeless network is taken to be heavy, since finding that out would take a second."""

_MAX_ORDERED = 3_000
"""A larger network of compact CPDs is ordered only after the evidence has fixed its auxiliary variables."""

_LOG_RANGE = 300
_MAX_PIECES = 200


class Case(NamedTuple):
    codes: dict[int, int]
    likelihoods: dict[int, Host]
    logs: dict[Scope, Host]
    """Log-likelihoods, flat."""


def as_case(data: Cases, question: Question) -> Case:
    codes = np.asarray(data.codes).ravel().tolist()
    weights = {v: np.asarray(w, np.float64).ravel() for v, w in data.likelihoods.items()}
    logs = {scope: np.asarray(x, np.float64).ravel() for scope, x in data.log_potentials.items()}
    # A likelihood that allows one state prunes as much as a label does.
    allowed = {v: w > (-np.inf if v in data.in_log_space else 0) for v, w in weights.items()}
    hard = {v: int(x.argmax()) for v, x in allowed.items() if x.sum() == 1 and question.need is not Need.NOTHING}
    for v in data.in_log_space:
        logs[v,] = logs.get((v,), 0) + weights.pop(v)
    return Case(hard | {v: codes[v] for v in data.maybe_observed if codes[v] >= 0}, weights, logs)


def is_moderate(logs: Host) -> bool:
    """Whether log-likelihoods that are at most 0 can be written as a product of a few ordinary factors."""
    return _pieces(logs) <= _MAX_PIECES


def _pieces(logs: Host) -> float:
    return float(np.min(logs, initial=0, where=np.isfinite(logs)) // -_LOG_RANGE + 1)


class SingleCase:
    """The route of one concrete case. Making it prunes the tables, reduces them by the evidence and plans the rest."""

    def __init__(self, model: Expansion, case: Case, question: Question) -> None:
        self._model, self._question = model, question
        sizes = self._sizes = model.structure.domain.sizes
        self._states: dict[int, Host] = {}
        """For each variable that simplifying left with only some states, those."""
        codes = self._codes = _one_state_codes(model.structure) | case.codes
        if model.decompositions:
            codes |= implied_codes(model, case.codes)
        factors, self._constants = _factors(model, case, codes, question)
        self._probes = _probes(question, codes)
        self._unfolded: Sequence[Term | Factor] = factors
        self._joint: Result | None = None
        self._plan: ContractionPlan | None = None
        if not all(self._constants):
            return
        if question.order is None and _has_whole_order(model):
            asked = set(question.variables)
            summed = set[int]().union(*[factor[0] for factor in factors]) - asked
            factors = fold(factors, sorted(summed, key=whole_order(model.structure).ranks.__getitem__), asked, sizes)
            if (
                len(self._probes) == 1
                and (joint := product(factors, self._probes[0])) is not None
                and (total := joint.sum())
            ):
                self._joint = Result(math.log(total), [joint / total], {})
                return
        # The derivative of the log total in a factor of ones is the posterior over that factor's scope.
        scopes = ((), *self._probes, *(factor[0] for factor in factors))
        maximized = tuple([v for v in question.maximized if v not in codes])
        self._factors: Sequence[Term | Factor] = factors
        heavy = _HEAVY_PER_FACTOR << len(self._unfolded).bit_length() - 1 if self._unfolded else math.inf
        if light := _planned(model.structure, _has_whole_order(model), scopes, maximized, question, heavy):
            self._plan, self._executor = light
        else:
            self._plan_heavy_case(maximized)

    def _plan_heavy_case(self, maximized: Scope) -> None:
        """Nothing is folded, since that would fix the start of the order."""
        if not (simple := simplify([factor[:2] for factor in self._unfolded], self._sizes, set(maximized))):
            self._constants.append(0.0)
            return
        self._codes |= {v: int(states[0]) for v, states in simple.states.items() if len(states) == 1}
        self._states = {v: states for v, states in simple.states.items() if len(states) > 1}
        self._sizes, self._probes = simple.sizes, _probes(self._question, self._codes)
        self._constants += [float(table) for scope, table in simple.factors if not scope]
        self._factors = self._unfolded = [factor for factor in simple.factors if factor[0]]
        scopes = ((), *self._probes, *(factor[0] for factor in self._factors))
        maximized = tuple(filterfalse(self._codes.__contains__, maximized))
        self._plan, self._executor = _planned_thoroughly(
            self._sizes, scopes, (*simple.hints,), maximized, self._question
        )

    @property
    def shortfall(self) -> Shortfall | None:
        return self._plan.shortfall if self._plan else None

    def outline(self) -> Outline:
        """Folding eliminates its variables before the plan starts."""
        scopes, structure = [*self._probes, *(factor[0] for factor in self._unfolded)], self._model.structure
        planned = self._plan.elimination_order if self._plan else [*dict.fromkeys(itertools.chain(*self._probes))]
        folded = set(itertools.chain(*scopes)).difference(planned)
        first = sorted(folded, key=lambda v: whole_order(structure).ranks[v] if _has_whole_order(self._model) else v)
        return Outline(scopes, [*first, *planned], self._plan)

    def run(self) -> tuple[Host, Host]:
        """The log-probability covers only what `question.need` asks for."""
        log_evidence, result = self._contract()
        if log_evidence == -math.inf:
            result[:] = self._question.no_answer
        dtype = self._model.dtype
        return np.array([log_evidence], dtype), result.astype(np.int32 if self._question.maximized else dtype)[None]

    def ranking(self, count: int) -> tuple[Host, Host]:
        """Up to `count` best states, `[found, maximized]`, and before them their log-weights up to a constant."""
        maximized, result = self._question.maximized, self._result(count)
        if not result or not result.ranking:
            return np.zeros(0), np.zeros((0, len(maximized)), int)
        logs, states = result.ranking.log_weights, self._renumbered(result.ranking.states)
        return logs, np.stack([states[v] if v in states else np.full(len(logs), self._codes[v]) for v in maximized], 1)

    def _renumbered(self, assignment: dict[int, _State]) -> dict[int, _State]:
        """From positions among the states that simplifying kept, to the model's own."""
        return assignment | {v: states[assignment[v]] for v, states in self._states.items() if v in assignment}

    def _result(self, count: int = 0) -> Result | None:
        """None if a constant is zero."""
        if not self._plan or not self._executor:
            return self._joint
        sizes, sliced = self._sizes, self._plan.sliced
        leaves = [np.ones([sizes[v] for v in scope]) for scope in ((), *self._probes)]
        leaves += [factor[1] for factor in self._factors]
        if sliced:
            return self._executor.run_sliced(sizes, leaves, sliced, count)
        return self._executor.run(sizes, leaves, count)

    def _contract(self) -> tuple[float, Host]:
        question, codes, sizes = self._question, self._codes, self._model.structure.domain.sizes
        if not (result := self._result()):
            length = len(question.maximized) + sum(size_of(scope, sizes) for scope in question.targets)
            return -math.inf, np.zeros(length)
        log_total, gradients, assignment, _ = result
        log_total += math.fsum(map(math.log, self._constants))
        if question.maximized:
            assignment = self._renumbered(assignment)
            return log_total, np.array([(assignment.get(v, codes.get(v, -1))) for v in question.maximized])
        if self._joint is not None and self._probes[0] == question.targets[0]:
            return log_total, gradients[0].ravel()
        posteriors = [np.zeros([sizes[v] for v in scope]) for scope in question.targets]
        for scope, posterior, gradient in zip(question.targets, posteriors, gradients, strict=False):
            if self._states.keys().isdisjoint(scope):
                posterior[(*map(codes.get, scope, _WHOLE_AXES),)] = gradient
            else:
                kept = iter(np.ix_(*(self._states.get(v, np.arange(sizes[v])) for v in scope if v not in codes)))
                posterior[(*(codes[v] if v in codes else next(kept) for v in scope),)] = gradient
        return log_total, np.concatenate(posteriors or [np.empty(0)], axis=None)


def _probes(question: Question, codes: dict[int, int]) -> list[Scope]:
    return [tuple([v for v in scope if v not in codes]) for scope in question.targets]


def implied_codes(model: Expansion, codes: dict[int, int]) -> dict[int, int]:
    """The auxiliary variables whose states the evidence implies. So a negative noisy-OR links none of its causes."""
    implied = {}
    for child in codes.keys() & model.decomposition_of.keys():
        state = codes[child]
        for v, before in itertools.pairwise(reversed(model.decomposition_of[child])):
            ways = model.tables[v][1][..., state]
            if len(possible := np.flatnonzero(ways.reshape(len(ways), -1).any(1))) != 1:
                break
            implied[before] = state = int(possible[0])
    return implied


def _factors(model: Expansion, case: Case, codes: dict[int, int], question: Question) -> tuple[list[Term], list[float]]:
    """The relevant tables and likelihoods, reduced by `codes`. Those with nothing left unobserved are constants."""
    tables, need = model.tables, question.need
    untouched, is_coded = codes.keys().isdisjoint, codes.__contains__

    def reduced(factor: Term) -> Term:
        scope, table, floor = factor
        if untouched(scope):
            return factor
        return (*filterfalse(is_coded, scope),), table[(*map(codes.get, scope, _WHOLE_AXES),)], floor

    def with_zeros_left(ancestors: set[int]) -> list[int]:
        return [v for v in ancestors & model.with_zeros if not reduced(tables[v])[1].all()]

    weighted = list(case.likelihoods)
    if need is Need.POSSIBILITY and not all(reduced(((v,), case.likelihoods[v], 0.0))[1].any() for v in weighted):
        return [], [0.0]
    evidence = [*case.codes, *weighted, *model.pinned, *itertools.chain(*case.logs)]
    relevant = prune(model.structure, need, filterfalse(is_coded, question.variables), evidence, codes, with_zeros_left)
    if need is not Need.PROBABILITY:
        weighted = [v for v in weighted if v in relevant and v not in codes]
    factors = [reduced(tables[v]) for v in sorted(relevant)] + [
        reduced(((v,), case.likelihoods[v], 0.0)) for v in weighted
    ]
    for scope, logs in case.logs.items():
        piece, shape = np.exp(logs / (count := int(_pieces(logs)))), [model.structure.domain.sizes[v] for v in scope]
        piece = piece.reshape(shape) if len(piece) > 1 else np.broadcast_to(piece, shape)
        factors += [reduced((scope, piece, 0.0))] * count
    return [factor for factor in factors if factor[0]], [float(table) for scope, table, _ in factors if not scope]


def _has_whole_order(model: Expansion) -> bool:
    return not model.decompositions or len(model.structure.families) <= _MAX_ORDERED


class _Planned(NamedTuple):
    plan: ContractionPlan
    executor: NumpyExecutor | None

    @classmethod
    def of(cls, plan: ContractionPlan) -> "_Planned":
        return cls(plan, None if plan.shortfall else NumpyExecutor(plan.program, plan.wanted, bool(plan.maximized)))


@cached
def _planned(
    structure: Structure,
    has_whole_order: bool,
    leaves: tuple[Scope, ...],
    maximized: Scope,
    question: Question,
    heavy: float,
) -> _Planned | None:
    """None if the first order that is found costs more than `heavy`, or does not fit. A caller's order is followed."""
    wanted, sizes, is_free = range(1, 1 + len(question.targets)), structure.domain.sizes, question.order is None
    may_reuse = has_whole_order and is_free and not question.maximized
    if is_free and has_whole_order and len(leaves) > _MANY_LEAVES and whole_order(structure).is_hopeless:
        return None
    if may_reuse and (plan := _in_whole_order(structure, leaves, wanted, question.budget)):
        return _Planned.of(plan)
    search = OrderSearch(
        leaves, sizes, first=question.order or (), last=maximized, bound=heavy if is_free else math.inf
    )
    if is_free and search.order.cost > heavy:
        return None
    plan = ContractionPlan(
        leaves,
        sizes,
        wanted,
        search.improved(runs=1),
        maximized,
        runs=1 if is_free and not maximized else 0,
        budget=question.budget,
        compiled=False,
        may_slice=question.may_slice,
    )
    plan = with_cheaper_slices(plan, search)
    return None if is_free and plan.shortfall else _Planned.of(plan)


@cached
def _planned_thoroughly(
    sizes: tuple[int, ...], leaves: tuple[Scope, ...], hints: tuple[Scope, ...], maximized: Scope, question: Question
) -> _Planned:
    wanted = range(1, 1 + len(question.targets))
    plan = plan_thoroughly(
        leaves, sizes, wanted, hints=hints, maximized=maximized, budget=question.budget, may_slice=question.may_slice
    )
    return _Planned.of(plan)


def _in_whole_order(
    structure: Structure, leaves: tuple[Scope, ...], wanted: range, budget: int
) -> ContractionPlan | None:
    """A plan with no search, if it is cheap: an order for the whole network is at least as good for any part of it."""
    sizes, whole = structure.domain.sizes, whole_order(structure)
    last = leaves[1] if len(wanted) == 1 else ()  # which leaves the downward pass nothing to do
    order = sorted({v for scope in leaves for v in scope}.difference(last), key=whole.ranks.__getitem__)
    bound = whole.cost * size_of(last, sizes)
    plan = ContractionPlan(leaves, sizes, wanted, Order([*order, *last], bound), compiled=False)
    cheap = min(_OPERATIONS_PER_LEAF * len(leaves), budget / _MAX_BYTES_PER_OPERATION)
    adds_edges = len(wanted) > 1 and any(len(leaves[probe]) > 1 for probe in wanted)
    return plan if (bound < cheap and not adds_edges) or plan.upward_operations < cheap else None


class WholeOrder(NamedTuple):
    cost: float
    ranks: dict[int, int]
    is_hopeless: bool


@cached
def whole_order(structure: Structure) -> WholeOrder:
    """An elimination order for the whole network, with no evidence."""
    order = search_order(structure.families, structure.domain.sizes, runs=0)
    return WholeOrder(order.cost, {v: rank for rank, v in enumerate(order.variables)}, bool(order.shortfall))


@cached
def _one_state_codes(structure: Structure) -> dict[int, int]:
    return {v: 0 for v, size in enumerate(structure.domain.sizes) if size == 1}
