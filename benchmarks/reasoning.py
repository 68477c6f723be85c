"""Sensitivity and the ranking of tests, beside one call of `marginals` on the same case."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

import jbn
from benchmarks.measuring import Report, chosen, in_new_process, median_seconds
from benchmarks.networks import draw_cases, labels_of, network_file


def measure(report: Report, only: Sequence[str] | None) -> None:
    if not chosen(["hepar2"], only):
        return
    report.table("hepar2, milliseconds for one case", "Call", "Plain", "Over marginals", "Jitted", "Over marginals")
    times = in_new_process(_times)
    for name, (plain, jitted) in times.items():
        report.row(name, plain, plain / times["marginals"][0], jitted, jitted / times["marginals"][1])
    for i, how in enumerate(("plain", "jitted")):
        report.at_most(
            f"Sensitivity to every parameter over marginals, {how}", times["derivatives"][i] / times["marginals"][i], 5
        )


def _times() -> dict[str, tuple[float, float]]:
    net, target = jbn.read(network_file("hepar2")), "Cirrhosis"
    codes = draw_cases(np.random.default_rng(0), net, 200)
    codes[:, net.variables.index(target)] = -1
    cases = [labels_of(net, row) for row in codes]
    encoded = [net.from_codes(row) for row in codes]
    proposition = jbn.Is(target, net.states(target)[0])
    calls = {
        "marginals": jbn.marginals,
        "derivatives": lambda net, case: jbn.sensitivity.derivatives(net, proposition, case),
        "rank_tests": lambda net, case: jbn.decision.rank_tests(net, jbn.decision.Roles(evidence=case), target),
    }
    return {
        name: (_milliseconds(call, net, cases), _milliseconds(jax.jit(call), net, encoded))
        for name, call in calls.items()
    }


def _milliseconds(call: Callable[..., Any], net: jbn.Network, cases: Sequence[Any]) -> float:
    call(net, cases[0])
    return 1e3 * median_seconds(lambda case: call(net, case), cases)
