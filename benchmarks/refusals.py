"""How long it takes to learn that an exact answer is out of reach, advice included."""

import time
from collections.abc import Sequence

import jbn
from benchmarks.measuring import Report, in_new_process
from benchmarks.networks import grid

_SIDES = 30, 50, 100
_MAX_SECONDS = 5


def measure(report: Report, only: Sequence[str] | None) -> None:
    if only:
        return
    calls = "marginals", "log_prob", "most_probable", "batch"
    report.table("Seconds until a grid is refused, in a new process", "Side", *calls)
    for side in _SIDES:
        seconds = [in_new_process(_seconds_to_refuse, side, call) for call in calls]
        report.row(side, *seconds)
        report.at_most(f"Seconds to refuse a {side} by {side} grid", max(seconds), _MAX_SECONDS)


def _seconds_to_refuse(side: int, call: str) -> float:
    """Every other variable is an ancestor of the observed corner, so none can be pruned."""
    net, corner = grid(side), str((side - 1, side - 1))
    function, states = (jbn.marginals, ["1", "0"] * 50) if call == "batch" else (getattr(jbn, call), "1")
    start = time.perf_counter()
    try:
        function(net, {corner: states})
    except jbn.IntractableError:
        return time.perf_counter() - start
    raise AssertionError(f"A {side} by {side} grid was answered.")
