"""Networks with the CPDs that `kinds` and `numeric.regressions` lack."""

import numpy as np
from numeric import Exponential, regressions

import jbn
from jbn import Node


def numeric_kinds():
    return regressions().with_nodes(
        [
            Node("K", jbn.Table([0.2, 0.3, 0.5]), states=[1, 2, 4]),
            Node("uniform", jbn.Uniform([0, 1], [2, 4]), parents=["Z"]),
            Node("probit", jbn.Probit([1], 0.5), parents=["X"], states=[0, 1]),
            Node("sigmoid", jbn.Softmax([1, -1], 0.5), parents=["X", "Z", "gamma"], states=[0, 1]),
            Node("softmax", jbn.Softmax([[0, 1, 2]], [0, 0.5, -1]), parents=["X"], states=list("abc")),
            Node("rate", jbn.Poisson([0.5], 1, exposure=True), parents=["gamma", "X"]),
            Node("successes", jbn.Binomial([0.5], 1, None), parents=["poisson", "X"]),
            Node("total", jbn.RandomSum(jbn.Gamma([0.5], 1, 2)), parents=["poisson", "X"]),
            Node("formula", jbn.Formula(lambda k, x: (k > 1) * x + k), parents=["K", "X"]),
            Node("custom", Exponential(np.array([1.0, 2.0])), parents=["Z"]),
        ]
    )


def ranked():
    nodes = [Node(v, jbn.Ranked([], 0.3, mean=0.7), states=range(3)) for v in "AB"]
    quality = jbn.Ranked([3, 1], 0.2, reverse=[False, True])
    return jbn.network([*nodes, Node("Y", quality, parents=["A", "B"], states=range(3))])
