"""The peak memory of a whole process that answers one case: on the hardest networks, and as the budget shrinks."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

import jbn
from benchmarks import peers
from benchmarks.measuring import Report, chosen, in_new_process, peak_bytes, timed
from benchmarks.networks import draw_cases, grid, labels_of, network_file, reference_answers

_SIDE = 16
_CORNER = {str((_SIDE - 1, _SIDE - 1)): "1"}
"""Every other variable is its ancestor, so none can be pruned."""
_SHARES = 2, 4, 16
"""The budget is the plan's need divided by each of these."""


def hardest_networks(report: Report, only: Sequence[str] | None) -> None:
    report.table("All marginals of one case", "Network", "Observed", "Seconds", "Peak GB", "Largest error")
    for name in chosen(["link", "munin1"], only):
        for share in (0, 0.2):
            evidence, right = _case(name, share)
            seconds, peak, found = in_new_process(_answer, name, evidence)
            error = np.max([np.abs(found[v] - right[v]).max() for v in right]).item()
            report.row(name, len(evidence), seconds, peak / 1e9, error)
            report.at_most(f"{name} with {len(evidence)} observed, peak GB", peak / 1e9, 2)
            report.at_most(f"{name} with {len(evidence)} observed, error", error, peers.TOLERANCE)


def slicing(report: Report, only: Sequence[str] | None) -> None:
    if only:
        return
    header = "Budget, MB", "Seconds", "Peak MB beyond the start", "Largest difference"
    report.table(f"All marginals of a {_SIDE} by {_SIDE} grid, as the budget shrinks", *header)
    need = jbn.plan(grid(_SIDE), observed=_CORNER, memory_budget=np.inf).peak_bytes
    seconds, peak, whole = in_new_process(_answer_within, 2 * need)
    report.row(2 * need / 1e6, seconds, peak / 1e6, np.nan)
    for share in _SHARES:
        seconds, peak, found = in_new_process(_answer_within, need // share)
        gap = np.abs(found - whole).max().item()
        report.row(need / share / 1e6, seconds, peak / 1e6, gap)
        report.at_most(f"The grid in 1/{share} of its plan's memory, difference from the whole", gap, peers.TOLERANCE)


def _case(name: str, share: float) -> tuple[Mapping[str, str], Mapping[str, Sequence[float]]]:
    """The reference case that observes nearest to this share. Without one, a few queries, which have other plans."""
    net = jbn.read(network_file(name))
    if answers := reference_answers(name):
        case = min(answers, key=lambda case: abs(len(case["evidence"]) - share * len(net.variables)))
        return case["evidence"], case["marginals"]
    evidence = labels_of(net, draw_cases(np.random.default_rng(0), net, 1, share)[0])
    return evidence, {v: jbn.query(net, v, evidence).values.tolist() for v in net.variables[:: len(net.variables) // 4]}


def _answer(name: str, evidence: Mapping[str, str]) -> tuple[float, int, dict[str, np.ndarray]]:
    seconds, found = timed(jbn.marginals, jbn.read(network_file(name)), evidence)
    return seconds, peak_bytes(), {v: np.asarray(posterior) for v, posterior in found.items()}


def _answer_within(budget: int) -> tuple[float, int, np.ndarray]:
    net = grid(_SIDE)
    jbn.marginals(grid(2))
    start = peak_bytes()
    seconds, found = timed(partial(jbn.marginals, memory_budget=budget), net, _CORNER)
    return seconds, peak_bytes() - start, np.array([found[v] for v in net.variables])
