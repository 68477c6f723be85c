"""Models with many loops, and their weights by enumeration."""

import itertools

import numpy as np
import pytest
from models import random_network

import jbn


def ising(side, strength=1.0, seed=0):
    """A grid whose fields and couplings are uniform within `strength` of zero."""
    rng, names = np.random.default_rng(seed), np.arange(side * side).reshape(side, side).astype(str)
    spins = np.array([-1, 1])
    edges = [*zip(names[:-1].flat, names[1:].flat, strict=True), *zip(names.T[:-1].flat, names.T[1:].flat, strict=True)]
    logs = [((v,), spins) for v in names.flat] + [(edge, np.outer(spins, spins)) for edge in edges]
    return jbn.markov_network(
        jbn.Factor({str(v): [0, 1] for v in scope}, np.exp(rng.uniform(-strength, strength) * signs))
        for scope, signs in logs
    )


def random_markov(rng, size=8, zeros=0.0, spread=1.0, max_states=3):
    """Factors of up to three variables, some of which have one state."""
    sizes = rng.choice([1, *[2] * 4, *range(2, max_states + 1)], size)
    scopes = [(v,) for v in range(size)] + [
        rng.choice(size, rng.integers(2, 4), replace=False) for _ in range(2 * size)
    ]
    tables = (np.exp(spread * rng.normal(size=sizes[list(scope)])) for scope in scopes)
    return jbn.markov_network(
        jbn.Factor(
            {f"V{v}": range(sizes[v]) for v in scope}, table * (rng.random(table.shape) >= zeros * (table.ndim > 1))
        )
        for scope, table in zip(scopes, tables, strict=True)
    )


def pigeons(count, holes):
    """No two variables share a state. With too few states that is impossible, which no factor alone shows."""
    pairs = itertools.combinations(range(count), 2)
    return jbn.markov_network(jbn.Factor({f"P{v}": range(holes) for v in pair}, 1 - np.eye(holes)) for pair in pairs)


def weights(net, likelihoods=None):
    """The product of a model's factors and of some variables' likelihoods, with an axis for each variable."""
    markov, axis = net if isinstance(net, jbn.MarkovNetwork) else jbn.markov_network(net), net.variables.index
    tables = [(factor.variables, factor.values) for factor in markov.factors]
    total = np.ones([len(net.states(v)) for v in net.variables])
    for scope, table in [*tables, *(((v,), w) for v, w in (likelihoods or {}).items())]:
        total = np.einsum(total, range(total.ndim), np.asarray(table, float), [*map(axis, scope)], range(total.ndim))
    return total


def summed_to(net, table, variables):
    return np.einsum(table, range(table.ndim), [*map(net.variables.index, variables)])


def random_evidence(rng, net):
    """A label and a likelihood, as evidence and as the likelihoods that `weights` takes."""
    hard, soft = (net.variables[v] for v in rng.choice(len(net.variables), 2, replace=False))
    state, given = rng.integers(len(net.states(hard))), 3 * rng.random(len(net.states(soft)))
    evidence = {hard: net.states(hard)[state], soft: jbn.Likelihood(given)}
    return evidence, {hard: np.eye(len(net.states(hard)))[state], soft: given}


def spin_glass(seed, size=18, strength=3.0):
    """Every pair is strongly coupled, so that mini-buckets are a poor guide to the few heavy states."""
    rng, signs = np.random.default_rng(seed), np.array([[1, -1], [-1, 1]])
    return jbn.markov_network(
        jbn.Factor(
            {f"V{v}": [0, 1] for v in pair}, np.exp(rng.normal() * strength * signs + rng.normal(0, 0.3, (2, 2)))
        )
        for pair in itertools.combinations(range(size), 2)
    )


KINDS = {
    "markov": random_markov,
    "zeros": lambda rng: random_markov(rng, zeros=0.12),
    "steep": lambda rng: random_markov(rng, spread=8),
    "many states": lambda rng: random_markov(rng, 6, zeros=0.3, max_states=9),
    "bayesian": lambda rng: random_network(rng, 10, zeros=0.15, max_states=3),
}
each_problem = pytest.mark.parametrize(
    ("kind", "seed"),
    [pytest.param(kind, seed, marks=[pytest.mark.big] * (seed > 1)) for kind in KINDS for seed in range(30)],
)


def problem(kind, seed):
    """A small model, evidence, and the weight of each joint state with that evidence."""
    net = KINDS[kind](rng := np.random.default_rng(seed))
    evidence, likelihoods = random_evidence(rng, net)
    return net, evidence, weights(net, likelihoods)
