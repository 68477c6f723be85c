"""All marginals, for batches in which each case observes its own random fifth of the variables."""

import statistics
import warnings
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

import jbn
from benchmarks import peers
from benchmarks.measuring import Report, chosen, in_environment, in_new_process, median_seconds, timed
from benchmarks.networks import draw_cases, labels_of, network_file

NETWORKS = "alarm insurance hepar2 hailfinder win95pts pathfinder water andes pigs mildew diabetes munin2 munin barley"
_FIRST_BATCH = 128
_MAX_BATCH = 100_000


class Run(NamedTuple):
    cases_per_second: float
    jitted: float
    from_labels: float
    batch: int
    setup_seconds: float
    cases: list[peers.Case]
    answers: list[list[np.ndarray]]


def measure(report: Report, only: Sequence[str] | None) -> None:
    header = "Network", "jbn", "Jitted", "From labels", "pyAgrum", "pgmpy", "jbn / pyAgrum", "Batch", "Planning, s"
    report.table("All marginals, cases per second", *header)
    ratios = []
    for name in chosen(NETWORKS.split(), only):
        run = in_new_process(_run_jbn, name)
        pyagrum = pgmpy = np.nan
        if report.with_peers:
            given = name, run.cases, run.answers
            pyagrum, _, checked = in_new_process(peers.fastest, peers.pyagrum_engines, *given)
            pgmpy = in_new_process(peers.fastest, peers.pgmpy_engines, *given, checked).cases_per_second
        ratios.append(run.cases_per_second / pyagrum)
        report.row(name, *run[:3], pyagrum, pgmpy, ratios[-1], run.batch, run.setup_seconds)
        if name == "munin" and report.with_peers:
            report.at_most("Planning munin, in pyAgrum's cases", run.setup_seconds * pyagrum, 50)
    if ratios and report.with_peers:
        report.at_least("All marginals over pyAgrum, geometric mean", statistics.geometric_mean(ratios), 500)
        report.at_least("All marginals over pyAgrum, lowest", min(ratios), 10)


def without_kernel(report: Report, only: Sequence[str] | None) -> None:
    """The JAX executor on the CPU, which is what an install with no compiler runs."""
    header = "Network", "jbn", "Jitted", "pyAgrum", "jbn / pyAgrum", "Batch", "Planning and compiling, s"
    report.table("All marginals in the JAX executor on the CPU, cases per second", *header)
    ratios = []
    for name in chosen(NETWORKS.split(), only):
        run, pyagrum = in_environment({"JBN_CPU_KERNEL": "0", "JAX_PLATFORMS": "cpu"}, _run_jbn, name), np.nan
        if report.with_peers:
            pyagrum, *_ = in_new_process(peers.fastest, peers.pyagrum_engines, name, run.cases, run.answers)
        ratios.append(run.cases_per_second / pyagrum)
        report.row(name, run.cases_per_second, run.jitted, pyagrum, ratios[-1], run.batch, run.setup_seconds)
    if ratios and report.with_peers:
        report.at_least("The JAX executor over pyAgrum, geometric mean", statistics.geometric_mean(ratios), 60)


def batch_size(net: jbn.Network, rng: np.random.Generator, seconds: float) -> int:
    """About as many cases as take this long."""
    batches = (net.from_codes(draw_cases(rng, net, _FIRST_BATCH)) for _ in range(3))
    warm = median_seconds(partial(jbn.marginals, net), batches)
    return min(_FIRST_BATCH * max(1, round(seconds / warm)), _MAX_BATCH)


def jitted_speed(net: jbn.Network, rng: np.random.Generator, batch: int) -> float:
    """Cases a second under `jit`, once it has compiled."""
    compiled, batches = jax.jit(jbn.marginals), (draw_cases(rng, net, batch) for _ in range(4))
    timed(compiled, net, net.from_codes(next(batches)))
    return batch / median_seconds(lambda codes: compiled(net, net.from_codes(codes)), batches)


def _run_jbn(name: str) -> Run:
    warnings.filterwarnings("ignore", ".*keep_default_na")  # these nulls are meant
    net, rng = jbn.read(network_file(name)), np.random.default_rng(0)
    fresh = partial(draw_cases, rng, net)

    def from_codes(codes: np.ndarray) -> jbn.Marginals:
        return jbn.marginals(net, net.from_codes(codes))

    batch = batch_size(net, rng, seconds=2)
    jbn.clear_caches()
    cold, _ = timed(from_codes, fresh(batch))
    seconds = median_seconds(from_codes, (fresh(batch) for _ in range(3)))
    jitted = jitted_speed(net, rng, batch)
    frames = (net.from_codes(fresh(batch)).to_frame() for _ in range(3))
    labelled = median_seconds(partial(jbn.marginals, net), frames)

    codes = fresh(min(batch, 2_000))
    found = {v: np.asarray(posterior) for v, posterior in from_codes(codes).items()}
    given = [labels_of(net, row) for row in codes]
    cases = [([v for v in net.variables if v not in evidence], evidence) for evidence in given]
    answers = [[found[v][row] for v in targets] for row, (targets, _) in enumerate(cases)]
    return Run(batch / seconds, jitted, batch / labelled, batch, max(cold - seconds, 0.0), cases, answers)
