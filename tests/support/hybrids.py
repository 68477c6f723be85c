"""Hybrid networks for the tests, and their oracle: every discrete assignment with its joint normal, in float64."""

import itertools
from typing import NamedTuple

import numpy as np
from models import shared
from scipy import special, stats

import jbn


def normal(name, weights, bias, scale, *parents):
    return jbn.Node(name, jbn.LinearGaussian(weights, bias, scale), parents=parents)


def random_node(rng, name, size, parents, zeros=0.0):
    """`parents` maps names to sizes, of which 0 means continuous."""
    given = tuple(n for n in parents.values() if n)
    inputs, states = len(parents) - len(given), range(size) if size else None
    if not size:
        weights = rng.uniform(-1, 1, (*given, inputs))
        cpd = jbn.LinearGaussian(weights, rng.normal(0, 1.5, given), rng.uniform(0.5, 1.5, given))
    elif inputs and size == 2 and rng.random() < 0.7:
        cpd = rng.choice([jbn.Probit, jbn.Softmax])(rng.normal(size=(*given, inputs)), rng.normal(size=given))
        cpd = cpd if (given, inputs) != ((2,), 2) else jbn.Probit(cpd.weights, cpd.bias)
    elif inputs:
        cpd = jbn.Softmax(rng.normal(size=(*given, inputs, size)), rng.normal(size=(*given, size)))
    else:
        table = rng.dirichlet(np.ones(size), given)
        table[(rng.random(table.shape) < zeros) & (table < table.max(-1, keepdims=True))] = 0
        cpd = jbn.Table(table / table.sum(-1, keepdims=True))
    return jbn.Node(name, cpd, parents=list(parents), states=states)


def random_hybrid(rng, size=8, thresholds=False):
    """Declared in no topological order."""
    sizes, nodes = {f"V{v}": int(rng.choice([0, 0, 2, 3])) if v > 1 else 2 * v for v in range(size)}, []
    for v, (name, states) in enumerate(sizes.items()):
        allowed = [u for u in list(sizes)[:v] if sizes[u] or not states or thresholds]
        parents = {str(u): sizes[u] for u in rng.permutation(allowed)[: rng.integers(1, 4)]}
        nodes.append(random_node(rng, name, states, parents, zeros=0.2))
    return jbn.network([nodes[i] for i in rng.permutation(size)])


def with_gaps(rng, net, data, share=0.5, keep=()):
    def hide(array, blank, names):
        return np.where((rng.random(array.shape) < share) & ~np.isin(names, keep), blank, array)

    discrete, continuous = ([v for v in net.variables if bool(net.states(v)) == kind] for kind in (True, False))
    return net.from_codes(hide(data.codes, -1, discrete), hide(data.values, np.nan, continuous))


class Posterior(NamedTuple):
    log_evidence: float
    assignments: list
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    continuous: list

    def probabilities(self, variable, size):
        return np.bincount([a[variable] for a in self.assignments], self.weights, size)

    def moments(self, variables):
        at = [self.continuous.index(v) for v in variables]
        apart = self.means[:, at] - (mean := self.weights @ self.means[:, at])
        return mean, np.tensordot(
            self.weights, self.covariances[:, at][:, :, at] + apart[:, :, None] * apart[:, None], 1
        )


def solve(net, case):
    """The parents of thresholds must be observed. `case` is one case of `Data`."""
    discrete, continuous = ([v for v in net.variables if bool(net.states(v)) == kind] for kind in (True, False))
    x, cpds = np.asarray(case.values, float), {v: net[v] for v in net.variables}
    seen, found = ~np.isnan(x), []
    choices = [
        range(len(net.states(v))) if code < 0 else [code] for v, code in zip(discrete, case.codes.tolist(), strict=True)
    ]
    for states in itertools.product(*choices):
        assignment, chance = dict(zip(discrete, states, strict=True)), 1.0
        weights, bias, scale = np.zeros((len(x), len(x))), np.zeros(len(x)), np.zeros(len(x))
        for v, cpd in cpds.items():
            row = tuple(assignment[p] for p in net.parents(v) if p in assignment)
            inputs = [continuous.index(p) for p in net.parents(v) if p not in assignment]
            if v in continuous:
                i = continuous.index(v)
                weights[i, inputs], bias[i], scale[i] = (np.asarray(a)[row] for a in (cpd.weights, cpd.bias, cpd.scale))
            elif inputs:
                z = x[inputs] @ np.asarray(cpd.weights, float)[row] + np.asarray(cpd.bias)[row]
                link = stats.norm.cdf if isinstance(cpd, jbn.Probit) else special.expit
                chance *= (special.softmax(z) if z.ndim else link(np.array([-z, z])))[assignment[v]]
            else:
                chance *= float(np.asarray(net.table(v))[*row, assignment[v]])
        effects = np.linalg.inv(np.eye(len(x)) - weights)
        mean, covariance = effects @ bias, effects * scale**2 @ effects.T
        known = covariance[seen][:, seen]
        gain = covariance[:, seen] @ np.linalg.inv(known)
        log = stats.multivariate_normal(mean[seen], known).logpdf(x[seen]) if seen.any() else 0
        if chance:
            found.append(
                (assignment, log + np.log(chance), mean + gain @ (x - mean)[seen], covariance - gain @ covariance[seen])
            )
    assignments, logs, means, covariances = zip(*found, strict=True)
    return Posterior(
        special.logsumexp(logs), assignments, special.softmax(logs), np.array(means), np.array(covariances), continuous
    )


def bnlearn_gaussian(name):
    """One of the Gaussian and hybrid networks that pgmpy exports as JSON."""
    return jbn.read(shared(f"files/gaussian/{name}.json"))
