"""Large batches on two cores against one, each in a new process that is given no flag."""

import os
from collections.abc import Sequence
from functools import partial

import jax
import numpy as np

import jbn
from benchmarks.measuring import Report, chosen, median_seconds, on_cores
from benchmarks.networks import draw_cases, network_file

_CASES = {"alarm": 400_000, "pathfinder": 8_192, "andes": 4_096}
_SIZES = {
    "marginals": _CASES,
    "marginals, jitted": _CASES,
    "marginals, jitted on a mesh": _CASES,
    "sample": {"alarm": 4_000_000, "andes": 600_000},
    "EM step": {"alarm": 200_000, "andes": 2_048},
}


def measure(report: Report, only: Sequence[str] | None) -> None:
    if jax.default_backend() != "cpu" or len(os.sched_getaffinity(0)) < 2:
        print("\nTwo cores against one is skipped: it needs the CPU backend and two cores.")
        return
    report.table("Two cores against one, seconds", "Work", "Rows", "One core", "Two cores", "Ratio")
    for work, sizes in _SIZES.items():
        for name in chosen(list(sizes), only):
            # They take turns, so that a slow spell of the machine falls on both.
            rounds = [[on_cores(count, _seconds, work, name, sizes[name]) for count in (1, 2)] for _ in range(3)]
            one, two = np.median(rounds, 0).tolist()
            report.row(f"{work}, {name}", sizes[name], one, two, one / two)
            report.at_least(f"Two cores against one: {work}, {name}", one / two, 1.6)


def _seconds(work: str, name: str, rows: int) -> float:
    """The median of five warm calls."""
    if work.endswith("mesh"):
        jax.config.update("jax_num_cpu_devices", len(os.sched_getaffinity(0)))
        jax.set_mesh(jax.make_mesh((jax.device_count(),), ("cases",), (jax.sharding.AxisType.Auto,)))
    net = jbn.read(network_file(name))
    call = {
        "marginals": partial(jbn.marginals, net),
        "marginals, jitted": jax.jit(partial(jbn.marginals, net)),
        "sample": lambda key: jbn.sample(key, net, rows),
        "EM step": partial(jbn.fit_em, net, prior=jbn.Dirichlet(1.0), max_steps=1, progress=False),
    }[work.removesuffix(" on a mesh")]
    if work == "sample":
        given = jax.random.key(0)
    else:
        given = net.from_codes(draw_cases(np.random.default_rng(0), net, rows, 0.8 if work == "EM step" else 0.2))
    jax.block_until_ready(call(given))
    return median_seconds(call, [given] * 5)
