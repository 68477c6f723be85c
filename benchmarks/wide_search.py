"""How the time of `hill_climb` grows with the columns of a table."""

import time
from collections.abc import Sequence

import numpy as np

import jbn
from benchmarks.measuring import Report, in_new_process, peak_bytes

KINDS = "discrete", "Gaussian", "mixed"
COLUMNS = 250, 500, 1_000, 2_000
ROWS = 1_000


def table(kind: str, columns: int, rows: int = ROWS, seed: int = 0) -> dict[str, np.ndarray]:
    """Each column has up to two parents among the earlier ones. Discrete columns are binary, and come first."""
    rng, values = np.random.default_rng(seed), np.empty((columns, rows))
    num_discrete = {"discrete": columns, "Gaussian": 0, "mixed": columns // 2}[kind]
    for v in range(columns):
        parents = rng.choice(v, min(v, rng.integers(3)), replace=False)
        weights = rng.uniform(0.5, 1, len(parents)) * rng.choice([-1, 1], len(parents))
        x = weights @ values[parents] + rng.normal(size=rows)
        values[v] = np.sign(x) if v < num_discrete else x / x.std()
    names = [f"x{i}" for i in rng.permutation(columns)]
    return {
        name: x.astype(int) if v < num_discrete else x for v, (name, x) in enumerate(zip(names, values, strict=True))
    }


def measure(report: Report, only: Sequence[str] | None = None) -> None:
    """The exponent is the least-squares slope of log time against log columns. It has no allowance for noise."""
    report.table(f"Hill climbing on {ROWS:,} rows", "Table", "Columns", "Edges", "Seconds", "CPU seconds", "Peak MiB")
    for kind in KINDS:
        times = []
        for columns in COLUMNS:
            edges, seconds, cpu_seconds, peak = in_new_process(_search, kind, columns)
            report.row(kind, columns, edges, seconds, cpu_seconds, peak)
            times.append(seconds)
        exponent = float(np.polyfit(np.log(COLUMNS), np.log(times), 1)[0])
        report.at_most(f"Exponent of the time of hill_climb in the columns, {kind}", exponent, 2)


def _search(kind: str, columns: int) -> tuple[int, float, float, float]:
    # Imports would add the same time at every size, and so flatter the exponent.
    jbn.structure.hill_climb(table(kind, 20), progress=False)
    data = table(kind, columns)
    start, cpu_start = time.perf_counter(), time.process_time()
    dag = jbn.structure.hill_climb(data, progress=False)
    return len(dag.edges), time.perf_counter() - start, time.process_time() - cpu_start, peak_bytes() / 2**20
