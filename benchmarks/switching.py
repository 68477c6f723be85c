"""The particle filters and the smoother, on a switching linear system's own data."""

import time
import warnings
from collections.abc import Sequence

import jax
import numpy as np

import jbn
from benchmarks.measuring import Report, in_new_process
from jbn import dynamic
from jbn.dynamic import Previous

_STEPS, _PARTICLES, _KEYS = 1000, 2000, 4


def particles(report: Report, only: Sequence[str] | None) -> None:
    header = "Method", "Least ess", "Median ess", "Log-likelihood", "Its spread over keys", "Seconds"
    report.table(f"A manoeuvring target: {_STEPS:,} steps and {_PARTICLES:,} particles", *header)
    for name, figures in in_new_process(_measure).items():
        report.row(name, *figures)


def _target(*others: jbn.Node) -> dynamic.DynamicNetwork:
    def normal(name: str, cpd: tuple, *parents: str) -> jbn.Node:
        return jbn.Node(name, jbn.LinearGaussian(*cpd), parents=parents)

    first = [jbn.Node("Mode", jbn.Table([0.5, 0.5]), states=(0, 1)), normal("V", ([], 0, 1)), normal("X", ([], 0, 3))]
    later = [
        jbn.Node("Mode", jbn.Table([[0.95, 0.05], [0.1, 0.9]]), parents=[Previous("Mode")], states=(0, 1)),
        normal("V", ([[0.95], [0.5]], 0, [0.05, 1]), "Mode", Previous("V")),
        normal("X", ([1, 1], 0, 0), Previous("X"), Previous("V")),
        normal("Y", ([1], 0, 0.1), "X"),
    ]
    return dynamic.network(first, [*later, *others])


def _measure() -> dict[str, tuple[float, ...]]:
    warnings.simplefilter("ignore", jbn.AccuracyWarning)
    sequence, found = {"Y": np.asarray(dynamic.sample(jax.random.key(0), _target(), _STEPS)["Y"])}, {}
    # An idle uniform changes no posterior, but makes the filter draw the continuous state.
    for name, estimate, dbn in (
        ("Bootstrap filter", dynamic.particle_filter, _target(jbn.Node("Idle", jbn.Uniform(0, 1)))),
        ("Rao-Blackwellised filter", dynamic.particle_filter, _target()),
        ("Smoother", dynamic.particle_smoother, _target()),
    ):
        runs, seconds = [], []
        for seed in range(_KEYS):
            start = time.process_time()
            runs.append(estimate(jax.random.key(seed), dbn, sequence, _PARTICLES, targets=["Mode", "X"]))
            seconds.append(time.process_time() - start)
        ess, logs = np.array([run.ess for run in runs]), np.array([run.log_evidence for run in runs], float)
        found[name] = tuple(map(float, (ess.min(), np.median(ess), logs.mean(), logs.std(ddof=1), min(seconds))))
    return found
