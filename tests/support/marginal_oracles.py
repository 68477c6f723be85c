"""The marginal distribution of some variables, by enumeration, for the tests of editing."""

import numpy as np
import oracle
from hybrids import solve


def joint(net, variables=None):
    return oracle.over(net, oracle.joint(net, net.encode({})), variables or net.variables)


def mixture(net, variables):
    """For each assignment of the discrete ones among `variables`: its probability, and the others' two moments."""
    whole, found = solve(net, net.encode({})), {}
    at = [whole.continuous.index(v) for v in variables if not net.states(v)]
    for assignment, weight, mean, covariance in zip(*whole[1:5], strict=True):
        moments = np.concatenate([[1], mean[at], (covariance + np.outer(mean, mean))[at][:, at].ravel()])
        key = tuple(assignment[v] for v in variables if net.states(v))
        found[key] = found.get(key, 0) + weight * moments
    return np.array([found[key] for key in sorted(found)])
