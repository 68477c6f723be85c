"""Call each public function thousands of times in one process, and check that memory and memory maps level off."""

import argparse
import time
import warnings
from collections import Counter
from pathlib import Path

import jax

import jbn
from benchmarks.measuring import Report, machine
from benchmarks.soak_calls import CALLS, Workload

ROUNDS = 10
GROWTH = 1.1
"""The most that the second half of the rounds may exceed the first."""
LINUX_MAX_MAPS = 65_530


def usage() -> tuple[float, int]:
    """The resident megabytes and the memory maps of this process."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) / 1000, len(Path("/proc/self/maps").read_text().splitlines())


def programs_left() -> int:
    """The compiled programs that jbn cannot free."""
    jbn.clear_caches()
    return len(jax.devices()[0].client.live_executables())


def soak(report: Report, names: list[str], calls: int) -> None:
    compilations, seconds, current = Counter[str](), dict.fromkeys(names, 0.0), names[0]

    def count(event: str, duration: float, **_: object) -> None:
        compilations[current] += event.endswith("backend_compile_duration")

    jax.monitoring.register_event_duration_secs_listener(count)
    report.table(f"{calls:,} calls of each of {len(names)} functions", "Round", "Most MB", "Most memory maps")
    peaks = []
    for number in range(ROUNDS):
        workload, seen = Workload(number), []
        for current in names:
            start = time.perf_counter()
            for _ in range(calls // ROUNDS):
                CALLS[current](workload)
            seconds[current] += time.perf_counter() - start
            seen.append(usage())
        peaks.append([max(column) for column in zip(*seen, strict=True)])
        report.row(number + 1, *peaks[-1])
    jax.monitoring.unregister_event_duration_listener(count)
    for what, column in zip(("Memory", "Memory maps"), zip(*peaks, strict=True), strict=True):
        report.at_most(
            f"{what}, second half over first", max(column[ROUNDS // 2 :]) / max(column[: ROUNDS // 2]), GROWTH
        )
    report.at_most("Share of Linux's limit on maps", max(maps for _, maps in peaks) / LINUX_MAX_MAPS, 0.75)

    report.table("Each function", "Function", "Compilations", "Seconds", "Programs left behind by new sizes")
    strays = 0
    for name in names:
        workload = Workload(ROUNDS)
        CALLS[name](workload)
        before, workload.least = programs_left(), 1000
        CALLS[name](workload)
        strays += (left := programs_left() - before)
        report.row(name, compilations[name], seconds[name], left)
    report.at_most("Programs left behind by new sizes", strays, 0)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--calls", type=int, default=2000, help="of each function")
    parser.add_argument("--function", action="append", choices=CALLS, help="call only this; repeat for more")
    arguments = parser.parse_args()
    print(machine(), flush=True)
    warnings.simplefilter("ignore", UserWarning)  # few samples and rows are enough here
    soak(report := Report(), arguments.function or list(CALLS), arguments.calls)
    raise SystemExit(0 if report.close() else 1)


if __name__ == "__main__":
    main()
