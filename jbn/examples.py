"""Small textbook networks, for trying things out. States are "0" and "1" unless a docstring names them.

>>> sprinkler().variables
('Cloudy', 'Sprinkler', 'Rain', 'Wet')
"""

import itertools

import numpy as np

import jbn.dynamic as dynamic
from jbn._cpd import LinearGaussian, NoisyOr, Probit, Table
from jbn._model import Network, Node, network
from jbn.decision import Decision, InfluenceDiagram, Utility, influence_diagram

__all__ = ["burglary", "dentist", "fever", "flu", "harvest", "monty_hall", "oil", "sprinkler", "student", "umbrella"]


def _binary(name: str, ones: object, *parents: str) -> Node:
    """A two-state variable, from P(1) for each configuration of its parents."""
    p = np.asarray(ones, float)
    return Node(name, Table(np.stack([1 - p, p], -1)), parents=parents, states=("0", "1"))


def burglary() -> Network:
    """Pearl's alarm: Burglary and Earthquake set off Alarm, which leads to JohnCalls and MaryCalls."""
    nodes = [
        _binary("Burglary", 0.001),
        _binary("Earthquake", 0.002),
        _binary("Alarm", [[0.001, 0.29], [0.94, 0.95]], "Burglary", "Earthquake"),
        _binary("JohnCalls", [0.05, 0.9], "Alarm"),
        _binary("MaryCalls", [0.01, 0.7], "Alarm"),
    ]
    return network(nodes)


def sprinkler() -> Network:
    """The wet lawn: Cloudy bears on Sprinkler and Rain, and either makes the grass Wet."""
    nodes = [
        _binary("Cloudy", 0.5),
        _binary("Sprinkler", [0.5, 0.1], "Cloudy"),
        _binary("Rain", [0.2, 0.8], "Cloudy"),
        _binary("Wet", [[0, 0.9], [0.9, 0.99]], "Sprinkler", "Rain"),
    ]
    return network(nodes)


def student() -> Network:
    """Koller and Friedman's student: Intelligence, Difficulty, SAT, Grade (A, B or C) and Letter."""
    grades = [[[0.3, 0.4, 0.3], [0.05, 0.25, 0.7]], [[0.9, 0.08, 0.02], [0.5, 0.3, 0.2]]]
    nodes = [
        _binary("Intelligence", 0.3),
        _binary("Difficulty", 0.4),
        _binary("SAT", [0.05, 0.8], "Intelligence"),
        Node("Grade", Table(grades), parents=("Intelligence", "Difficulty"), states=("A", "B", "C")),
        _binary("Letter", [0.9, 0.6, 0.01], "Grade"),
    ]
    return network(nodes)


def dentist() -> Network:
    """Russell and Norvig's dentist: a Cavity causes Toothache, and makes the probe Catch."""
    return network(
        [_binary("Cavity", 0.2), _binary("Toothache", [0.1, 0.6], "Cavity"), _binary("Catch", [0.2, 0.9], "Cavity")]
    )


def monty_hall() -> Network:
    """Doors 1, 2 and 3: the Host opens one that neither hides the Prize nor was picked by the Guest."""
    doors = ("1", "2", "3")
    opens = np.zeros((3, 3, 3))
    for prize, guest, host in itertools.product(range(3), repeat=3):
        opens[prize, guest, host] = host not in (prize, guest)
    nodes = [
        Node("Prize", Table(np.full(3, 1 / 3)), states=doors),
        Node("Guest", Table(np.full(3, 1 / 3)), states=doors),
        Node("Host", Table(opens / opens.sum(-1, keepdims=True)), parents=("Prize", "Guest"), states=doors),
    ]
    return network(nodes)


def fever() -> Network:
    """A noisy-OR: Cold, Flu and Malaria each cause Fever on their own, with probabilities 0.4, 0.8 and 0.9.

    The textbook gives the causes no priors, so each has 0.5.
    """
    causes = ("Cold", "Flu", "Malaria")
    effect = Node("Fever", NoisyOr([0.4, 0.8, 0.9]), parents=causes, states=("0", "1"))
    return network([*(_binary(cause, 0.5) for cause in causes), effect])


def flu() -> Network:
    """A naive Bayes model: Flu, with the symptoms Fever and Cough."""
    return network([_binary("Flu", 0.001), _binary("Fever", [0.01, 0.6], "Flu"), _binary("Cough", [0.02, 0.3], "Flu")])


def harvest() -> Network:
    """Russell and Norvig's market: Subsidy and the continuous Harvest set the Cost, at which a customer Buys or not."""
    nodes = [
        _binary("Subsidy", 0.3),
        Node("Harvest", LinearGaussian([], 5, 1)),
        Node("Cost", LinearGaussian([-0.5], [10, 5], [1, 0.5]), parents=("Subsidy", "Harvest")),
        Node("Buys", Probit([-1], 6), parents=("Cost",), states=("0", "1")),
    ]
    return network(nodes)


def umbrella() -> dynamic.DynamicNetwork:
    """Russell and Norvig's guard, who knows of each day's Rain only from the director's Umbrella."""
    tomorrow = _binary("Rain", [0.3, 0.7], dynamic.Previous("Rain"))
    return dynamic.network([_binary("Rain", 0.5)], [tomorrow, _binary("Umbrella", [0.2, 0.9], "Rain")])


def oil() -> InfluenceDiagram:
    """Raiffa's wildcatter decides whether to pay for a seismic Test and then, seeing its Reading, whether to Drill."""
    untested, tested = [[0, 0, 0, 1]] * 3, [[0.1, 0.3, 0.6, 0], [0.3, 0.4, 0.3, 0], [0.5, 0.4, 0.1, 0]]
    readings = ("closed", "open", "diffuse", "none")
    nodes: list[Node | Decision | Utility] = [
        Node("Oil", Table([0.5, 0.3, 0.2]), states=("dry", "wet", "soaking")),
        Decision("Test", ("no", "yes")),
        Node("Reading", Table([untested, tested]), parents=("Test", "Oil"), states=readings),
        Decision("Drill", ("no", "yes"), parents=("Reading",)),
        Utility("Fee", [0, -10], parents=("Test",)),
        Utility("Payoff", [[0, 0, 0], [-70, 50, 200]], parents=("Drill", "Oil")),
    ]
    return influence_diagram(nodes)
