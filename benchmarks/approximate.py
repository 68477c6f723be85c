"""`jbn.approximate` on the UAI competition's problems and on Ising grids, and its upper bound beside pyGMs's."""

import itertools
import math
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jbn
from benchmarks.measuring import Report, chosen, in_new_process, median_seconds, peak_bytes, timed
from benchmarks.reference_data import reference_files
from jbn import approximate

UNCONFIRMED = ("relational_1",)
"""Problems whose published log Z is in doubt."""
_DIGITS = 1e-5
"""A published log Z has six significant digits."""
_PEER_PASSES = 10


def competition(report: Report, only: Sequence[str] | None) -> None:
    """Each call runs in a new process with default settings, so its time includes planning and compiling."""
    header = "Problem", "Method", "Error", "Seconds", "Lower", "Estimate", "Upper", "Seconds", "GiB"
    report.table("UAI 2014: the marginals' error, and log10 Z less the published value", *header)
    errors, misses, seconds, peaks, failures = [], [], [], [], 0
    for name in chosen(list(_problems()), only):
        method, error, first, peak = in_new_process(_marginals, name)
        (lower, estimate, upper), second, other_peak = in_new_process(_log_partition, name)
        published = float(_answer(name, "PR")[0])
        gaps = [round(x / math.log(10) - published, 3) + 0.0 for x in (lower, estimate, upper)]
        report.row(name, method, error, first, *gaps, second, max(peak, other_peak) / 2**30)
        errors, seconds, peaks = [*errors, error], [*seconds, first, second], [*peaks, peak, other_peak]
        if name not in UNCONFIRMED:
            slack = _DIGITS * abs(published)
            failures += not lower / math.log(10) - slack <= published <= upper / math.log(10) + slack
            misses.append(abs(gaps[1]))
    if errors:
        report.at_most("UAI, the worst mean error of the marginals", max(errors), 0.01)
        report.at_most("UAI, the worst error of log10 Z", max(misses, default=0.0), 0.5)
        report.at_most("UAI, bounds that fail", failures, 0)
        report.at_most("UAI, the most seconds", max(seconds), 60)
        report.at_most("UAI, the most GiB", max(peaks) / 2**30, 4)


def upper_bounds(report: Report, only: Sequence[str] | None) -> None:
    """pyGMs makes ten passes with its default steps, and its best counts. jbn makes the fewest that are as tight."""
    header = "Problem", "i-bound", "pyGMs", "Seconds", "jbn", "Passes", "Seconds", "pyGMs / jbn", "jbn, default"
    report.table("Upper bounds on log Z, less the published value", *header)
    for name in chosen([name for name in ("Grids_15", "DBN_13") if name in _problems()], only):
        model, truth = jbn.read(_problems()[name]), float(_answer(name, "PR")[0]) * math.log(10)
        for i_bound in (4, 8, 12, 16):
            theirs, their_seconds = _pygms(name, i_bound) if report.with_peers else (math.inf, math.nan)
            for passes in (2, 4, 6, 8, 10, 12, 15, 20, 30):
                compiled = jax.jit(partial(_upper, i_bound=i_bound, num_steps=passes))
                if (ours := float(compiled(model))) <= theirs:
                    break
            seconds, usual = median_seconds(compiled, [model] * 5), float(_upper(model, i_bound=i_bound))
            ratio = their_seconds / seconds
            report.row(
                name, i_bound, theirs - truth, their_seconds, ours - truth, passes, seconds, ratio, usual - truth
            )
            report.over_peer(f"{name} at i-bound {i_bound}, how much tighter than pyGMs", theirs - ours, 0)
            report.over_peer(f"{name} at i-bound {i_bound}, speed over pyGMs", ratio, 10)


def ising_grids(report: Report, _: Sequence[str] | None) -> None:
    header = "Couplings", "Lower", "Upper", "Apart, %", "Seconds", "Best state's gap", "Seconds"
    report.table("A 30 by 30 Ising grid with weak random fields: log Z, and the most probable state", *header)
    for label, low, high in (("All 0.44", 0.44, 0.44), ("-1 to 1", -1, 1), ("-3 to 3", -3, 3)):
        (lower, upper), first, gap, second = in_new_process(_ising, low, high)
        report.row(label, f"{lower:.2f}", f"{upper:.2f}", apart := 100 * (upper - lower) / lower, first, gap, second)
        report.at_most(f"Ising grid, {label}: bounds apart, %", apart, 1)
        report.at_most(f"Ising grid, {label}: seconds", max(first, second), 60)


def _problems() -> dict[str, Path]:
    answers = [*reference_files("files/uai/*.uai.MAR"), *reference_files("corpus/uai/*.uai.MAR")]
    models = (path.with_suffix("") if path.with_suffix("").exists() else path.with_suffix(".gz") for path in answers)
    return dict(sorted((path.name.split(".")[0], path) for path in models))


def _answer(name: str, kind: str) -> list[str]:
    return _problems()[name].with_name(f"{name}.uai.{kind}").read_text().split()[1:]


def _read(name: str) -> tuple[Any, jbn.Data]:
    model = jbn.read(path := _problems()[name])
    return model, jbn.read_evidence(path.with_name(f"{name}.uai.evid"), model)


def _marginals(name: str) -> tuple[str, float, float, int]:
    model, evidence = _read(name)
    seconds, found = timed(approximate.marginals, jax.random.key(0), model, evidence)
    numbers = iter(_answer(name, "MAR")[1:])
    published = ([float(next(numbers)) for _ in range(int(size))] for size in numbers)
    errors = [abs(np.asarray(found[v]) - row).max() for v, row in zip(model.variables, published, strict=True)]
    return found.method, float(np.mean(errors)), seconds, peak_bytes()


def _log_partition(name: str) -> tuple[list[float], float, int]:
    seconds, z = timed(approximate.log_partition, *_read(name))
    return [float(z.lower), float(z.estimate), float(z.upper)], seconds, peak_bytes()


def _upper(model: Any, **options: int) -> jax.Array:
    return approximate.log_partition(model, **options).upper


def _pygms(name: str, i_bound: int) -> tuple[float, float]:
    """Only the passes are timed, since jbn's plan is made beforehand too."""
    with warnings.catch_warnings(action="ignore"):
        import pygms.wmb

    model = pygms.GraphModel(pygms.readUai(str(_problems()[name])))
    tree = pygms.wmb.WMB(model, pygms.eliminationOrder(model, "minfill")[0], iBound=i_bound, weights=1.0)

    def tighten() -> float:
        found = [tree.msgForward()]
        for _ in range(_PEER_PASSES - 1):
            tree.msgBackward(0, 0)
            found.append(tree.msgForward())
        return min(found)

    seconds, bound = timed(tighten)
    return bound, seconds


def _ising(low: float, high: float, side: int = 30) -> tuple[tuple[float, float], float, float, float]:
    rng, spins = np.random.default_rng(0), np.array([-1, 1])
    names = np.arange(side * side).reshape(side, side).astype(str)
    edges = [pair for line in (*names.tolist(), *names.T.tolist()) for pair in itertools.pairwise(line)]
    logs = [((v,), rng.uniform(-0.1, 0.1) * spins) for v in names.ravel().tolist()]
    logs += [(edge, rng.uniform(low, high) * np.outer(spins, spins)) for edge in edges]
    model = jbn.markov_network(jbn.Factor(dict.fromkeys(scope, (-1, 1)), np.exp(table)) for scope, table in logs)
    first, z = timed(approximate.log_partition, model)
    second, best = timed(approximate.most_probable, jax.random.key(0), model)
    return (float(z.lower), float(z.upper)), first, float(best.gap), second
