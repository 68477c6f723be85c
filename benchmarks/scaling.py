"""Time and memory as the batch and the network grow, and the time that a refusal takes."""

import contextlib
import statistics
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

import jbn
from benchmarks.measuring import Report, in_new_process, median_seconds, peak_bytes, timed
from benchmarks.networks import binary, draw_cases, grid, network_file


def measure(report: Report, only: Sequence[str] | None) -> None:
    report.table("Ten times the work", "Measure", "Small", "Large", "Ratio")

    def compare(what: str, small: float, large: float, bound: float) -> None:
        report.row(what, small, large, large / small)
        report.at_most(f"Ten times the work: {what}", large / small, bound)

    for name, cases in (("alarm", 100_000), ("andes", 2_000)):
        small, large = (in_new_process(_batch, name, count) for count in (cases, 10 * cases))
        compare(f"{name}, {cases:,} cases, seconds", small[0], large[0], 12)
        if jax.default_backend() == "cpu":  # elsewhere the input and output are not in the process's memory
            compare(f"{name}, {cases:,} cases, peak MiB beyond input and output", small[1], large[1], 1.1)
    runs = np.median([[in_new_process(_chain, length) for length in (1_000, 10_000)] for _ in range(3)], 0)
    stages = "one case", "first batch of 256, with planning", "warm batch of 256"
    for stage, (small, large) in zip(stages, runs.T.tolist(), strict=True):
        compare(f"chain of 1,000, {stage}, seconds", small, large, 12)
    report.at_most("Seconds to refuse all marginals of a 50 by 50 grid", in_new_process(_refusal), 10)


def _batch(name: str, count: int) -> tuple[float, float]:
    net, rng = jbn.read(network_file(name)), np.random.default_rng(0)
    pool = draw_cases(rng, net, 5_000)
    jbn.marginals(net, net.from_codes(pool))
    times, peaks = [], []
    for _ in range(5):
        data = net.from_codes(pool[rng.integers(len(pool), size=count)])
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        seconds, found = timed(jbn.marginals, net, data)
        held = sum(leaf.nbytes for leaf in jax.tree.leaves((data, found)))
        times.append(seconds)
        peaks.append((peak_bytes() - held) / 2**20)
        del data, found
    return statistics.median(times), statistics.median(peaks)


def _chain(length: int) -> tuple[float, float, float]:
    rng = np.random.default_rng(0)
    net = jbn.network(binary(rng, i, [i - 1] if i else []) for i in range(length))
    batches = [net.from_codes(draw_cases(rng, net, 256)) for _ in range(6)]
    single, _ = timed(jbn.marginals, net, {"0": 1})
    jbn.clear_caches()
    first, _ = timed(jbn.marginals, net, batches[0])
    return single, first, median_seconds(lambda data: jbn.marginals(net, data), batches[1:])


def _refusal() -> float:
    net = grid(50)

    def refuse() -> None:
        with contextlib.suppress(jbn.IntractableError):
            jbn.marginals(net)
            raise SystemExit("The grid was not refused.")

    return timed(refuse)[0]
