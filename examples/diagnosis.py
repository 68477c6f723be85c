"""A diagnosis from start to end: the evidence, the best next test, and the best action."""

from pathlib import Path

import jbn
from jbn.decision import Roles, Utility, rank_actions, rank_tests

net = jbn.read(Path(__file__).with_name("espresso.bif"))
good_coffee = Utility("Good coffee", [200 * (taste == "balanced") for taste in net.states("Taste")], parents=["Taste"])
roles = Roles(
    evidence={"Flow": "slow", "Taste": "bitter"},
    testable={"Noise": 0.1, "Water": 0.5, "Grind": 2, "Scale": 8},
    operable={"Pump": 40, "Scale": 25, "Grind": 5},
)

print("The machine runs slowly, and its coffee is bitter.")
print(jbn.marginals(net, roles.evidence, targets=["Scale", "Pump", "Grind"]), end="\n\n")

print("What is each test worth, for choosing a repair?")
tests = rank_tests(net, roles, good_coffee)
print(tests, end="\n\n")

for result in net.states(tests.best):
    action = rank_actions(net, roles.observe({tests.best: result}), good_coffee).best
    print(f"If {tests.best} is {result}, the best action is {action}")
