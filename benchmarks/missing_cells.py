"""How well a graph is recovered from a table with gaps: by available cases, by complete rows, and by structural EM."""

import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

import jbn
from benchmarks import gaussian
from benchmarks.measuring import Report, chosen
from benchmarks.networks import network_file
from jbn import structure

NETWORKS = ["alarm", "insurance", "ecoli70"]
ROWS, SEEDS = 5_000, (0, 1)
SHARES = {"None": (0, 0), "5%": (0.05, 0.05), "20%": (0.2, 0.2), "40%": (0.4, 0.4), "80% of one column": (0.8, 0)}
"""The share of missing cells in the column with the most edges, and in the others."""

METHODS: dict[str, Callable[[Any], Any]] = {
    "Available cases": lambda frame: structure.order_search(frame, progress=False),
    "Complete rows": lambda frame: structure.order_search(frame.dropna(), progress=False),
    "Structural EM": lambda frame: (
        structure.structural_em(jax.random.key(0), frame, method=structure.order_search, progress=False).network
    ),
}


def measure(report: Report, only: Sequence[str] | None = None, methods: Sequence[str] = tuple(METHODS)) -> None:
    """Each figure is a mean over the seeds. A method that has no rows to learn from is left out."""
    title = f"Order search with BIC on {ROWS:,} rows with gaps"
    report.table(title, "Network", "Missing", "Method", "Distance", "Lost edges", "False edges", "CPU seconds")
    for name in chosen(NETWORKS, only):
        net = gaussian.ecoli70() if name == "ecoli70" else jbn.read(network_file(name))
        for label, shares in SHARES.items():
            frames = [_with_gaps(net, seed, *shares) for seed in SEEDS]
            for method in methods if any(shares) else methods[:1]:
                if method != "Complete rows" or all(len(frame.dropna()) > 100 for frame in frames):
                    figures = np.mean([_recovery(METHODS[method], frame, net) for frame in frames], 0)
                    report.row(name, label, method, *figures.tolist())


def _with_gaps(net: jbn.Network, seed: int, in_hub: float, elsewhere: float) -> Any:
    frame = jbn.sample(jax.random.key(seed), net, ROWS).to_frame()
    hub = max(frame, key=lambda v: len(net.parents(v)) + len(net.dag.children(v)))
    return frame.mask(
        np.random.default_rng(seed).random(frame.shape) < np.where(frame.columns == hub, in_hub, elsewhere)
    )


def _recovery(method: Callable[[Any], Any], frame: Any, net: jbn.Network) -> tuple[float, ...]:
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=jbn.FitWarning):
        result = structure.compare(method(frame), net)
    return result.distance, len(result.missing), len(result.extra), time.process_time() - start
