"""Small networks and tables for the tests of prediction. Rows are drawn in NumPy, which compiles nothing."""

import numpy as np
import pandas as pd

import jbn
from jbn import Node, Table

BINS = ["[-inf, 0) mean -2", "[0, 10) mean 0", "[10, 20) mean 12", "[20, inf) mean 25"]


def binned_network(states=BINS):
    """`bin` says which bin `age` is in."""
    nodes = [Node("bin", Table([0.25] * 4), states=range(4))]
    return jbn.network([*nodes, Node("age", Table(np.eye(4)), parents=["bin"], states=states)])


def pooled_network():
    states = ["USA", 'one of ["Laos", "Peru", "Chad"]']
    nodes = [Node("far", Table([0.5, 0.5]), states=[0, 1])]
    return jbn.network([*nodes, Node("land", Table([[0.4, 0.6], [0.1, 0.9]]), parents=["far"], states=states)])


def random_cases(rng, net, count):
    """Codes and values by name, from a conditional Gaussian network."""
    cases = {}
    for v in net.dag.order:
        row = tuple(cases[p] for p in net.parents(v) if net.states(p))
        if net.states(v):
            cases[v] = (np.asarray(net.table(v))[row].cumsum(-1)[..., :-1] < rng.random((count, 1))).sum(-1)
        else:
            weights, bias, scale = (np.asarray(x, float)[row] for x in (net[v].weights, net[v].bias, net[v].scale))
            inputs = np.array([cases[p] for p in net.parents(v) if not net.states(p)]).reshape(-1, count).T
            cases[v] = (weights * inputs).sum(-1) + bias + scale * rng.normal(size=count)
    return cases


def frame_of(net, cases, rng=None, gaps=0.0):
    """For a network whose states are 0, 1, 2 and so on. A share of the cells is blanked."""
    frame = pd.DataFrame(cases, columns=net.variables, dtype=float)
    return frame.mask(rng.random(frame.shape) < gaps) if rng else frame
