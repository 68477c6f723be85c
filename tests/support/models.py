"""Networks and cases that the tests share."""

import numpy as np
import pytest

import jbn
from benchmarks.reference_data import reference_files


def shared(relative):
    """A file of the reference data, which is other people's and so is not part of the project."""
    if not (paths := reference_files(relative)):
        pytest.skip(f"{relative} is absent; set JBN_SHARED to the folder of reference data")
    return paths[0]


def polars_frame(columns):
    """Polars is imported here, so that a file's other tests run where it is absent."""
    import polars

    return polars.DataFrame(columns)


def binary(name, ones, *parents):
    """A two-state node, from P(1) for each configuration of its two-state parents."""
    p = np.reshape(np.asarray(ones, float), (2,) * len(parents))
    return jbn.Node(name, jbn.Table(np.stack([1 - p, p], -1)), parents=parents, states=(0, 1))


def chain(length, flip=0.01):
    links = (binary(f"X{i}", [flip, 1 - flip], f"X{i - 1}") for i in range(2, length + 1))
    return jbn.network([binary("X1", 0.5), *links])


def grid(side, zeros=False):
    """Each variable has the one above it and the one to its left as parents, so the width is about `side`."""
    rng, nodes = np.random.default_rng(0), []
    for i, j in np.ndindex(side, side):
        parents = [f"{a}_{b}" for a, b in ((i - 1, j), (i, j - 1)) if min(a, b) >= 0]
        ones = rng.uniform(0.1, 0.9, 2 ** len(parents))
        ones[0] *= not (zeros and len(parents) == 2)
        nodes.append(binary(f"{i}_{j}", ones, *parents))
    return jbn.network(nodes)


def random_network(rng, size=7, zeros=0.25, max_states=4):
    """A network with zeros, one-state variables and often several components, declared in no topological order."""
    sizes, nodes = (
        rng.choice(np.arange(1, max_states + 1), size, p=[0.1] + [0.9 / (max_states - 1)] * (max_states - 1)),
        [],
    )
    for v in range(size):
        parents = rng.permutation(v)[: rng.integers(0, 4)]
        table = rng.dirichlet(np.ones(sizes[v]), tuple(sizes[parents]))
        table[(rng.random(table.shape) < zeros) & (table < table.max(-1, keepdims=True))] = 0
        table /= table.sum(-1, keepdims=True)
        states = [f"s{k}" for k in range(sizes[v])]
        nodes.append(jbn.Node(f"V{v}", jbn.Table(table), parents=[f"V{p}" for p in parents], states=states))
    return jbn.network([nodes[i] for i in rng.permutation(size)])


def random_codes(rng, net, cases, observed=0.3):
    """Codes drawn with no regard for the tables, so that some cases are impossible."""
    codes = rng.integers(0, [len(net.states(v)) for v in net.variables], (cases, len(net.variables)))
    return np.where(rng.random(codes.shape) < observed, codes, -1)


def random_data(rng, net, cases):
    """Hard evidence that differs from case to case, a likelihood with some zeros, and a set."""
    weighted, restricted = rng.choice(net.variables, 2, replace=False)
    weights = rng.uniform(0, 3, (cases, len(net.states(weighted))))
    weights[rng.random(weights.shape) < 0.15] = 0
    soft = {weighted: jbn.Likelihood(weights), restricted: set(net.states(restricted)[-2:])}
    return net.from_codes(random_codes(rng, net, cases)).observe(soft)


def random_dag(rng, size=6, density=0.4):
    names = [f"V{i}" for i in rng.permutation(size)]
    return jbn.DAG({v: [u for u in names[:i] if rng.random() < density] for i, v in enumerate(names)})


def random_tables(rng, dag):
    """Two-state variables with no zeros, which have no independence but those of the graph."""
    return jbn.network(
        [binary(v, rng.uniform(0.05, 0.95, 2 ** len(dag.parents(v))), *dag.parents(v)) for v in dag.variables]
    )
