"""A small model of each kind that jbn's format holds. Each was written once, to tests/saved/."""

import jbn
from jbn import Node, Table, causal, decision, dynamic

YES = "no", "yes"
LEVELS = "low", "mid", "high"
RAIN = Node("Rain", Table([0.75, 0.25]), states=YES)
WIND = Node("Wind", Table([[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]]), parents=["Rain"], states=LEVELS)
BOTH = "Rain", "Wind"


def discrete():
    calm = jbn.Tree.leaf([0.9, 0.1])
    tree = jbn.Tree("Rain", {"no": calm, "yes": jbn.Tree("Wind", {"high": [0.2, 0.8], ...: calm})})
    effects = [[[0.5, 0.4, 0.1]], [[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]]]
    return jbn.network(
        [
            RAIN,
            WIND,
            Node("Late", tree, parents=BOTH, states=YES),
            Node("Cross", jbn.NoisyOr([0.4, 0.8], 0.1), parents=["Rain", "Late"], states=YES),
            Node("Waves", jbn.NoisyMax(effects, [0.8, 0.15, 0.05]), parents=BOTH, states=LEVELS),
            Node("Still", jbn.NoisyMax([[[0.3, 0.7]]], off=[1], descending=True), parents=["Rain"], states=YES[::-1]),
            Node("Either", jbn.Deterministic("or"), parents=["Late", "Cross"], states=YES),
            Node("Storm", jbn.Deterministic(lambda rain, wind: rain and wind == 2), parents=BOTH, states=YES),
        ]
    )


def hybrid():
    return jbn.network(
        [
            Node("Heat", jbn.LinearGaussian([], [20, 15], [3, 2]), parents=["Rain"]),
            RAIN,
            Node("Angle", jbn.Uniform(0, 360)),
            Node("Sales", jbn.LinearGaussian([[2], [0.5]], [1, -1], [4, 0.25]), parents=["Heat", "Rain"]),
            Node("Swim", jbn.Probit([0.5], -10), parents=["Heat"], states=YES),
            Node("Walk", jbn.Softmax([[0.25], [0.5]], [-4, -9]), parents=["Rain", "Heat"], states=YES),
            Node("Mood", jbn.Softmax([[-0.25, 0, 0.25]], [4, 0, -5]), parents=["Heat"], states=LEVELS),
        ]
    )


def markov():
    pair = jbn.Factor({"Wind": LEVELS, "Rain": YES}, [[4, 1], [2, 2], [0, 3]])
    return jbn.markov_network([jbn.Factor({"Rain": YES}, [1.5, 0.5]), pair])


def temporal():
    rain = Node("Rain", Table([[0.9, 0.1], [0.4, 0.6]]), parents=[dynamic.Previous("Rain")], states=YES)
    level = Node("Level", jbn.LinearGaussian([0.5], [0, 2], 0.1), parents=[dynamic.Previous("Level"), "Rain"])
    return dynamic.network([RAIN, Node("Level", jbn.LinearGaussian([], 1, 0.5))], [rain, level, WIND])


def diagram():
    comfort = decision.Utility("Comfort", [[10, -20], [6, 4]], parents=["Coat", "Rain"])
    return decision.influence_diagram([RAIN, comfort, decision.Decision("Coat", YES, parents=["Wind"]), WIND])


def structural():
    coin = causal.Equation("X", lambda u: u, states=[0, 1], noise=[0.4, 0.6])
    flip = causal.Equation("Y", lambda x, u: x ^ u, parents=["X"], states=[0, 1], noise=[0.75, 0.25])
    return causal.structural_model([coin, flip])


ROWS = {
    "Rain": ["no", "yes", "yes", "no", "no"],
    "Late": ["no", "yes", "no", "no", "yes"],
    "Dry": ["yes", "no", "no", "yes", "yes"],
    "Heat": [21.0, 14.5, 16.0, 19.0, 23.0],
    "Sales": [40.0, 7.5, 6.0, 41.0, 45.0],
}


def posterior():
    net = jbn.network(
        [
            RAIN,
            Node("Late", jbn.Tree("Rain", {"no": [1, 0], "yes": [0, 1]}), parents=["Rain"], states=YES),
            Node("Dry", jbn.Deterministic([1, 0]), parents=["Rain"], states=YES),
            Node("Heat", jbn.LinearGaussian([], 0, 1)),
            Node("Sales", jbn.LinearGaussian([0], 0, 1), parents=["Heat", "Rain"]),
        ]
    )
    return jbn.posterior(net, ROWS, prior=(jbn.Dirichlet(0.5), jbn.NormalInverseGamma(10, 1, 2, 4)))


MODELS = {
    "discrete": discrete,
    "hybrid": hybrid,
    "markov": markov,
    "dynamic": temporal,
    "diagram": diagram,
    "structural": structural,
    "posterior": posterior,
    "dag": lambda: jbn.DAG({"C": ["B", "A"], "D": []}),
    "pdag": lambda: jbn.PDAG([("A", "C"), ("B", "C")], [("A", "D")], variables=["E"]),
    "graph": lambda: jbn.Graph([("B", "A"), ("B", "C")], variables=["D"]),
}
