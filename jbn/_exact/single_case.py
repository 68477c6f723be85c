"""One concrete case: slice the tables at the evidence, prune, and contract in NumPy. Nothing is compiled."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host
from jbn._engine.direct import run_directly
from jbn._engine.ordering import Order, Scope, search_order
from jbn._engine.planning import contraction_tree, cost_of
from jbn._engine.program import Program, build_program
from jbn._engine.tree import bucket_tree, operations, size_of
from jbn._exact.question import Need, Question, check_cost, check_order
from jbn._graph.relevance import connected, with_ancestors
from jbn._model.network import Network
from jbn._model.structure import Structure

_ALL = slice(None)

_OPERATIONS_PER_LEAF = 5_000
"""A plan this cheap takes less time to run than a better one would take to find."""

_MAX_BYTES_PER_OPERATION = 1_000


class Case(NamedTuple):
    codes: dict[int, int]
    weights: dict[int, Host]


def answer_case(net: Network, case: Case, question: Question) -> tuple[float, Host]:
    """Return the log-probability of the evidence, and the posteriors end to end or else the best states.

    The log-probability covers only what `question.need` asks for. If it is -inf, the rest means nothing.
    """
    sizes = net._structure.domain.sizes
    codes = _one_state_codes(net._structure) | case.codes
    scopes, factors, constants = _factors(net, case, codes, question)
    # The derivative of the log total in a factor of ones is the posterior over that factor's scope.
    probes = [tuple([v for v in scope if v not in codes]) for scope in question.targets]
    maximized = [v for v in question.maximized if v not in codes]
    program = _program(net._structure, [(), *probes, *scopes], len(probes), maximized, question)
    ones = [np.ones([sizes[v] for v in scope]) for scope in ((), *probes)]
    log_total, gradients, assignment = run_directly(program, sizes, ones + factors, bool(maximized))
    log_total += math.fsum(map(math.log, constants)) if all(constants) else -math.inf

    if question.maximized:
        return log_total, np.array([(assignment.get(v, codes.get(v, -1))) for v in question.maximized])
    posteriors = [np.zeros([sizes[v] for v in scope]) for scope in question.targets]
    for scope, posterior, gradient in zip(question.targets, posteriors, gradients, strict=False):
        posterior[tuple([codes.get(v, _ALL) for v in scope])] = gradient
    return log_total, np.concatenate(posteriors or [np.empty(0)], axis=None)


def _factors(
    net: Network, case: Case, codes: dict[int, int], question: Question
) -> tuple[list[Scope], list[Host], list[float]]:
    """The relevant tables and weights, sliced at `codes`. Those with nothing left unobserved are constants."""
    families, tables, asked = net._structure.families, net._tables, question.variables
    whole = [(families[v], tables[v]) for v in with_ancestors(families, [*asked, *case.codes, *case.weights])]
    whole += [((v,), weights) for v, weights in case.weights.items()]
    scopes, factors, constants = [], [], []
    for scope, factor in whole:
        if not codes.keys().isdisjoint(scope):
            factor = factor[tuple([codes.get(v, _ALL) for v in scope])]
            scope = tuple([v for v in scope if v not in codes])
        if scope:
            scopes.append(scope)
            factors.append(factor)
        else:
            constants.append(float(factor))
    if question.need is Need.PROBABILITY:
        return scopes, factors, constants

    seeds = asked
    if question.need is Need.POSSIBILITY:
        # A part whose factors are all positive cannot make the evidence impossible.
        zeros = net._has_zeros or case.weights
        seeds = asked + [s[0] for s, f in zip(scopes, factors, strict=True) if zeros and np.count_nonzero(f) < f.size]
    kept = connected(scopes, seeds)
    chosen = [i for i, scope in enumerate(scopes) if scope[0] in kept]
    constants = constants if question.need is Need.POSSIBILITY else []
    return [scopes[i] for i in chosen], [factors[i] for i in chosen], constants


def _program(
    structure: Structure, leaves: list[Scope], num_probes: int, maximized: list[int], question: Question
) -> Program:
    sizes, wanted = structure.domain.sizes, range(1, 1 + num_probes)
    if not question.keeps_order:
        # An order for the whole network is at least as good for any part of it. One target goes last, which
        # leaves the downward pass nothing to do.
        whole, ranks = _whole_order(structure)
        last = leaves[1] if num_probes == 1 else ()
        order = sorted({v for scope in leaves for v in scope}.difference(last), key=ranks.__getitem__)
        tree = bucket_tree(leaves, sizes, [*order, *last])
        cheap = min(_OPERATIONS_PER_LEAF * len(leaves), question.budget / _MAX_BYTES_PER_OPERATION)
        if whole * size_of(last, sizes) < cheap or operations(tree, sizes) < cheap:
            return build_program(tree, sizes, wanted)
    searched = search_order(leaves, sizes, first=question.order or (), last=maximized)
    check_order(searched)
    tree = contraction_tree(leaves, sizes, searched, runs=1, keep_order=question.keeps_order)
    program = build_program(tree, sizes, wanted, frozenset(maximized))
    check_cost(cost_of(program, sizes), question.budget)
    return program


@lru_cache(maxsize=64)
def _whole_order(structure: Structure) -> tuple[float, dict[int, int]]:
    order: Order = search_order(structure.families, structure.domain.sizes, runs=0)
    return order.cost, {v: rank for rank, v in enumerate(order.variables)}


@lru_cache(maxsize=64)
def _one_state_codes(structure: Structure) -> dict[int, int]:
    return {v: 0 for v, size in enumerate(structure.domain.sizes) if size == 1}
