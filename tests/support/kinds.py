"""A CPD of each kind over the parents A, B and C, with its table worked out one entry at a time."""

import itertools
from dataclasses import dataclass

import jax
import numpy as np

import jbn


@jax.tree_util.register_dataclass
@dataclass
class Logistic(jbn.CPD):
    weights: jax.Array
    bias: jax.Array

    def log_probs(self, parents):
        return (self.weights @ parents + self.bias) * np.arange(2)


def table_of(sizes, row):
    return np.reshape([row(*parents) for parents in np.ndindex(*sizes[:-1])], sizes)


def highest_of(*distributions):
    result = np.zeros(len(distributions[0]))
    for levels in itertools.product(range(len(result)), repeat=len(distributions)):
        result[max(levels)] += np.prod([d[level] for d, level in zip(distributions, levels, strict=True)])
    return result


def _pair(p):
    return [1 - p, p]


_EFFECTS = [[[0.5, 0.4, 0.1]], [[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]], [[0.7, 0.1, 0.2]]]
_LEAK, _OFF = [0.8, 0.15, 0.05], [1, 0, 0]
_SHARED = jbn.Tree.leaf([0.3, 0.7])
_STRENGTHS, _WEIGHTS = np.array([0.4, 0.8, 0.6]), np.array([1.0, -0.5, 0.8])

KINDS = {
    "noisy-or": (
        jbn.NoisyOr(_STRENGTHS, 0.1),
        table_of((2, 2, 2, 2), lambda *x: _pair(1 - 0.9 * np.prod(1 - _STRENGTHS * x))),
    ),
    "noisy-max": (
        jbn.NoisyMax(_EFFECTS, _LEAK),
        table_of(
            (2, 3, 2, 3), lambda *x: highest_of(_LEAK, *([_OFF, *e][s] for e, s in zip(_EFFECTS, x, strict=True)))
        ),
    ),
    "descending": (
        jbn.NoisyMax([np.flip(e, 1) for e in _EFFECTS], _LEAK[::-1], off=[1, 1, 0], descending=True),
        table_of(
            (2, 3, 2, 3),
            lambda a, b, c: highest_of(
                _LEAK, [*_EFFECTS[0], _OFF][a], [_EFFECTS[1][0], _OFF, _EFFECTS[1][1]][b], [_OFF, *_EFFECTS[2]][c]
            )[::-1],
        ),
    ),
    "tree": (
        jbn.Tree(
            "C",
            {0: _SHARED, ...: jbn.Tree("A", {(1, 2): [0.9, 0.1], ...: jbn.Tree("B", {3: [0.6, 0.4], ...: _SHARED})})},
        ),
        table_of(
            (4, 4, 4, 2), lambda a, b, c: _pair(0.7 if c == 0 else 0.1 if a in (1, 2) else 0.4 if b == 3 else 0.7)
        ),
    ),
    "gate": (jbn.Deterministic("sum"), table_of((2, 3, 2, 4), lambda *x: np.eye(4)[min(sum(x), 3)])),
    "function": (
        jbn.Deterministic(lambda a, b, c: a + c > b),
        table_of((2, 3, 2, 2), lambda a, b, c: _pair(1 * (a + c > b))),
    ),
    "own": (Logistic(_WEIGHTS, -0.3), table_of((2, 3, 2, 2), lambda *x: _pair(1 / (1 + np.exp(0.3 - _WEIGHTS @ x))))),
}


def around(cpd, sizes):
    """A network with the CPD at Y, whose parents depend on each other, and whose child Z is declared first."""
    rng, size = np.random.default_rng(0), dict(zip("ABCYZ", (*sizes, 2), strict=True))

    def node(name, *parents):
        table = jbn.Table(rng.dirichlet(np.full(size[name], 8), [size[p] for p in parents]))
        return jbn.Node(name, cpd if name == "Y" else table, parents=parents, states=range(size[name]))

    return jbn.network([node("Z", "Y", "A"), node("C", "A"), node("Y", "A", "B", "C"), node("A"), node("B", "A")])


def pair(kind):
    """The same network with the kind, and with its table."""
    cpd, table = KINDS[kind]
    return around(cpd, table.shape), around(jbn.Table(table), table.shape)
