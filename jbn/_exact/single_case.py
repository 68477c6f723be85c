"""One concrete case: slice the tables at the evidence, prune, and contract in NumPy. Nothing is compiled."""

import itertools
import math
from itertools import filterfalse, repeat
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._engine.direct import Direct, Result
from jbn._engine.folding import Term, fold, product
from jbn._engine.ordering import Order, Scope, search_order
from jbn._engine.planning import contraction_tree
from jbn._engine.program import build_program
from jbn._engine.tree import bucket_tree, operations, size_of
from jbn._exact.question import Need, Question, check_order, slices_that_fit
from jbn._graph.relevance import ancestral_set, requisite
from jbn._model.expansion import Expansion
from jbn._model.structure import Structure
from jbn._runtime.caches import cached

_WHOLE_AXES = repeat(slice(None))

_OPERATIONS_PER_LEAF = 5_000
"""A plan this cheap takes less time to run than a better one would take to find."""

_MAX_BYTES_PER_OPERATION = 1_000

_MAX_ORDERED = 3_000
"""A larger network of compact CPDs is ordered only once the evidence has been absorbed."""

_LOG_RANGE = 300
_MAX_PIECES = 200


class Case(NamedTuple):
    codes: dict[int, int]
    weights: dict[int, Host]
    logs: dict[Scope, Host]


def is_moderate(logs: Host) -> bool:
    """Whether log-likelihoods that are at most 0 can be written as a product of a few ordinary factors."""
    return _pieces(logs) <= _MAX_PIECES


def _pieces(logs: Host) -> float:
    return float(np.min(logs, initial=0, where=np.isfinite(logs)) // -_LOG_RANGE + 1)


def answer_case(model: Expansion, case: Case, question: Question) -> tuple[float, Host]:
    """Return the log-probability of the evidence, and the posteriors end to end or else the best states.

    The log-probability covers only what `question.need` asks for. If it is -inf, the rest means nothing.
    """
    sizes = model.structure.domain.sizes
    codes = _one_state_codes(model.structure) | case.codes
    if model.chains:
        codes |= absorbed(model, case.codes)
    factors, constants = _factors(model, case, codes, question)
    if not all(constants):
        length = len(question.maximized) + sum(size_of(scope, sizes) for scope in question.targets)
        return -math.inf, np.zeros(length)
    probes = [tuple([v for v in scope if v not in codes]) for scope in question.targets]
    maximized = [v for v in question.maximized if v not in codes]
    joint = None
    if question.order is None and _has_whole_order(model):
        asked = set(question.variables)
        summed = set[int]().union(*[factor[0] for factor in factors]) - asked
        factors = fold(factors, sorted(summed, key=whole_order(model.structure)[1].__getitem__), asked, sizes)
        joint = product(factors, probes[0]) if len(probes) == 1 else None
    if joint is not None and (total := float(joint.sum())):
        log_total, gradients, assignment = Result(math.log(total), [joint / total], {})
    else:
        # The derivative of the log total in a factor of ones is the posterior over that factor's scope.
        scopes = [(), *probes, *(factor[0] for factor in factors)]
        direct, sliced = _prepared(
            model.structure, _has_whole_order(model), tuple(scopes), len(probes), tuple(maximized), question
        )
        leaves = [np.ones([sizes[v] for v in scope]) for scope in ((), *probes)] + [factor[1] for factor in factors]
        log_total, gradients, assignment = (
            direct.run_given(sizes, leaves, {}, sliced) if sliced else direct.run(sizes, leaves)
        )
    log_total += math.fsum(map(math.log, constants))

    if question.maximized:
        return log_total, np.array([(assignment.get(v, codes.get(v, -1))) for v in question.maximized])
    if joint is not None and gradients and probes[0] == question.targets[0]:
        return log_total, gradients[0].ravel()
    posteriors = [np.zeros([sizes[v] for v in scope]) for scope in question.targets]
    for scope, posterior, gradient in zip(question.targets, posteriors, gradients, strict=False):
        posterior[(*map(codes.get, scope, _WHOLE_AXES),)] = gradient
    return log_total, np.concatenate(posteriors or [np.empty(0)], axis=None)


def absorbed(model: Expansion, codes: dict[int, int]) -> dict[int, int]:
    """The auxiliary variables that the evidence leaves one state. So a negative finding links none of its causes."""
    found = {}
    for child in codes.keys() & model.chain_of.keys():
        state = codes[child]
        for v, before in itertools.pairwise(reversed(model.chain_of[child])):
            ways = model.tables[v][1][..., state]
            if len(possible := np.flatnonzero(ways.reshape(len(ways), -1).any(1))) != 1:
                break
            found[before] = state = int(possible[0])
    return found


def _factors(model: Expansion, case: Case, codes: dict[int, int], question: Question) -> tuple[list[Term], list[float]]:
    """The relevant tables and weights, sliced at `codes`. Those with nothing left unobserved are constants."""
    families, tables, asked = model.structure.families, model.tables, question.variables
    untouched, is_coded = codes.keys().isdisjoint, codes.__contains__

    def sliced(factor: Term) -> Term:
        scope, table, floor = factor
        if untouched(scope):
            return factor
        return (*filterfalse(is_coded, scope),), table[(*map(codes.get, scope, _WHOLE_AXES),)], floor

    relevant = ancestral_set(
        families, [*asked, *case.codes, *case.weights, *model.pinned, *itertools.chain(*case.logs)]
    )
    weighted = list(case.weights)
    if question.need is not Need.PROBABILITY:
        seeds, doubtful = list(asked), []
        if question.need is Need.POSSIBILITY:  # only a zero can make the evidence impossible
            doubtful = [v for v in relevant & model.with_zeros if not sliced(tables[v])[1].all()]
            seeds += [u for v in doubtful for u in families[v]]
            if not all(sliced(((v,), case.weights[v], 0.0))[1].any() for v in weighted):
                return [], [0.0]
        reached = requisite(families, model.structure.children, relevant, [v for v in seeds if v not in codes], codes)
        relevant = reached.union(doubtful)
        weighted = [v for v in weighted if v in reached and v not in codes]
    factors = [sliced(tables[v]) for v in sorted(relevant)] + [sliced(((v,), case.weights[v], 0.0)) for v in weighted]
    for scope, logs in case.logs.items():
        piece = np.exp(logs / (count := int(_pieces(logs)))).reshape([model.structure.domain.sizes[v] for v in scope])
        factors += [sliced((scope, piece, 0.0))] * count
    return [factor for factor in factors if factor[0]], [float(table) for scope, table, _ in factors if not scope]


def _has_whole_order(model: Expansion) -> bool:
    return not model.chains or len(model.structure.families) <= _MAX_ORDERED


@cached
def _prepared(
    structure: Structure,
    ordered: bool,
    leaves: tuple[Scope, ...],
    num_probes: int,
    maximized: Scope,
    question: Question,
) -> tuple[Direct, Scope]:
    """The program, and the variables to slice it on."""
    sizes, wanted = structure.domain.sizes, range(1, 1 + num_probes)
    if ordered and not question.keeps_order:
        # An order for the whole network is at least as good for any part of it. One target goes last, which
        # leaves the downward pass nothing to do.
        whole, ranks = whole_order(structure)
        last = leaves[1] if num_probes == 1 else ()
        order = sorted({v for scope in leaves for v in scope}.difference(last), key=ranks.__getitem__)
        tree = bucket_tree(leaves, sizes, [*order, *last])
        cheap = min(_OPERATIONS_PER_LEAF * len(leaves), question.budget / _MAX_BYTES_PER_OPERATION)
        adds_edges = num_probes > 1 and any(len(leaves[probe]) > 1 for probe in wanted)
        if (whole * size_of(last, sizes) < cheap and not adds_edges) or operations(tree, sizes) < cheap:
            return Direct(build_program(tree, sizes, wanted), wanted), ()
    searched = search_order(leaves, sizes, first=question.order or (), last=maximized)
    check_order(searched)
    tree = contraction_tree(leaves, sizes, searched, runs=1, keep_order=question.keeps_order)
    program = build_program(tree, sizes, wanted, frozenset(maximized))
    return Direct(program, wanted, bool(maximized)), slices_that_fit(
        program, sizes, question, maximized, compiled=False
    )


@cached
def whole_order(structure: Structure) -> tuple[float, dict[int, int]]:
    order: Order = search_order(structure.families, structure.domain.sizes, runs=0)
    return order.cost, {v: rank for rank, v in enumerate(order.variables)}


@cached
def _one_state_codes(structure: Structure) -> dict[int, int]:
    return {v: 0 for v, size in enumerate(structure.domain.sizes) if size == 1}
