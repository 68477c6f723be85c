"""Decisions: influence diagrams, the value of information, and what to test or do next."""

from jbn.decision._diagram import Decision, InfluenceDiagram, Utility, influence_diagram
from jbn.decision._policies import Policy, Solution
from jbn.decision._rankings import Action, rank_actions, rank_tests
from jbn.decision._roles import Roles
from jbn.decision._solving import expected_utility, solve, value_of_information

__all__ = [
    "Action",
    "Decision",
    "InfluenceDiagram",
    "Policy",
    "Roles",
    "Solution",
    "Utility",
    "expected_utility",
    "influence_diagram",
    "rank_actions",
    "rank_tests",
    "solve",
    "value_of_information",
]
