"""Random dynamic networks, and their unrolled form as an oracle for estimates and draws."""

import itertools

import jax
import numpy as np
from hybrids import random_node, with_gaps

import jbn
from jbn import dynamic

KEY = jax.random.key(0)


def random_network(rng, sizes, carried, max_lag=1):
    """`sizes` has 0 for a continuous variable. Discrete nodes have discrete parents only."""
    slices = [[], []]
    for i, (name, size) in enumerate(sizes.items()):
        allowed = [u for u in sizes if sizes[u] or not size]
        for later, nodes in enumerate(slices):
            parents = {u: sizes[u] for u in list(sizes)[:i] if u in allowed and rng.random() < 0.6}
            for u, lag in itertools.product(carried if later else (), range(1, max_lag + 1)):
                if u in allowed and (u == name or rng.random() < 0.3):
                    parents[dynamic.Previous(u, lag)] = sizes[u]
            nodes.append(random_node(rng, name, size, parents, zeros=0.2))
    return dynamic.network(*slices)


def gappy_sequences(rng, dbn, lengths, share=0.6):
    data = with_gaps(rng, dbn, dynamic.sample(KEY, dbn, max(lengths), len(lengths)), share)
    return [data[i][:length] for i, length in enumerate(lengths)]


def unrolled(dbn, sequence, steps=None):
    """The ordinary network of a sequence's first steps, and their evidence."""
    frame = dbn.encode(sequence).to_frame()[:steps]
    return dynamic.unroll(dbn, len(frame)), {f"{v}[{t}]": cell for v in frame for t, cell in enumerate(frame[v])}


def assert_drawn_from(dbn, paths, net, evidence, steps, limit=4.5):
    """Each variable, and each pair of one kind within two steps, against the exact joint, in standard errors."""
    cells = {f"{v}[{t}]": np.asarray(paths[v])[:, t] for t in range(steps) for v in dbn.variables}
    names, right = list(cells), jbn.marginals(net, evidence)
    for i, a in enumerate(names):
        others = [
            b for b in names[i + 1 : i + 1 + 2 * len(dbn.variables)] if bool(net.states(b)) == bool(net.states(a))
        ]
        count = len(cells[a])
        if net.states(a):
            for scope in ([a], *([a, b] for b in others)):
                joint = np.asarray(jbn.query(net, scope, evidence).values, float)
                found = np.bincount(np.ravel_multi_index([cells[v] for v in scope], joint.shape), minlength=joint.size)
                errors = np.sqrt(abs(joint * (1 - joint)) / count) + (joint > 0) / count + 1e-7
                assert (abs(found.reshape(joint.shape) / count - joint) <= limit * errors).all(), scope
            continue
        x = cells[a].astype(float) - float(right[a].mean)
        assert abs(x.mean()) <= limit * x.std() / np.sqrt(count) + 1e-5, a
        joint = jbn.query(net, [a, *others], evidence)
        for b, covariance in zip([a, *others], np.asarray(joint.covariance)[0], strict=True):
            products = x * (cells[b] - float(right[b].mean))
            assert abs(products.mean() - covariance) <= limit * products.std() / np.sqrt(count) + 1e-5, (a, b)
