"""jbn compiled for an H100 with no card: what each call would launch and move, and an estimate of its speed."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

import jbn
from benchmarks import cuda, hlo
from benchmarks.batches import batch_size, jitted_speed
from benchmarks.device_calls import call_of, jobs
from benchmarks.measuring import Report, in_environment, on_cores
from benchmarks.networks import network_file

_MAX_LAUNCHES = dict.fromkeys(["alarm", "hepar2", "hailfinder"], 300)
_MAX_LAUNCHES |= dict.fromkeys(["andes", "pigs", "diabetes", "munin"], 5_000)
_MAX_COMPILE_SECONDS = {"alarm": 15, "munin": 90}

_LAUNCH_SECONDS = 4e-6
"""An assumption. The next two are from the card's data sheet."""
_BYTES_PER_SECOND = 3.35e12
_FLOPS_PER_SECOND = 67e12


class Program(NamedTuple):
    rows: int
    cost: hlo.Cost
    compile_seconds: float


def measure(report: Report, only: Sequence[str] | None) -> None:
    environment = cuda.compiler_environment()
    header = "Rows", "Launches", "In float64", "Loops of unknown length", "Conditionals", "MB moved", "Compiling, s"
    report.table("Compiled for an H100: the common path of one call", "Call", *header)
    programs = {}
    for work, name in jobs(only):
        rows, cost, seconds = programs[work, name] = in_environment(environment, _compile, work, name)
        counts = cost.launches, cost.float64_launches, cost.unknown_loops, cost.conditionals
        report.row(f"{work}, {name}", rows, *counts, cost.bytes / 1e6, seconds)
    _set_targets(report, programs)
    _estimate(report, programs)


def _compile(work: str, name: str) -> Program:
    """The time includes planning, tracing and lowering, and not the loading of the compiler."""
    rows, function, arguments = call_of(work, name)
    cuda.card()
    start = time.perf_counter()
    compiled = cuda.compiled(function, *arguments)
    seconds = time.perf_counter() - start
    return Program(rows, hlo.cost(compiled.as_text()), seconds)


def _set_targets(report: Report, programs: dict[tuple[str, str], Program]) -> None:
    for (work, name), (rows, cost, seconds) in programs.items():
        if work == "marginals" and name in _MAX_LAUNCHES:
            report.at_most(f"Launches on an H100 for {rows:,} cases of {name}", cost.launches, _MAX_LAUNCHES[name])
        if work == "marginals" and name in _MAX_COMPILE_SECONDS:
            report.at_most(f"Compiling {name} for an H100, seconds", seconds, _MAX_COMPILE_SECONDS[name])
    loops = (max(0, x.cost.unknown_loops - (work == "rejection_sampling")) for (work, _), x in programs.items())
    report.at_most("Loops of unknown length on an H100, less rejection sampling's outer loop", sum(loops), 0)


def _estimate(report: Report, programs: dict[tuple[str, str], Program]) -> None:
    """The terms are added, as if nothing overlapped. A loop of unknown length allows no estimate."""
    title = (
        f"ESTIMATE for an H100, not a measurement: {1e6 * _LAUNCH_SECONDS:g} µs a launch, "
        f"{_BYTES_PER_SECOND / 1e12:g} TB/s, and {_FLOPS_PER_SECOND / 1e12:g} TFLOP/s in matrix products"
    )
    header = "Launches, ms", "Bytes, ms", "Products, ms", "Estimated rows a second", "Measured on two cores", "Ratio"
    report.table(title, "Call", *header)
    for (work, name), (rows, cost, _) in programs.items():
        terms = cost.launches * _LAUNCH_SECONDS, cost.bytes / _BYTES_PER_SECOND, cost.flops / _FLOPS_PER_SECOND
        speed = np.nan if cost.unknown_loops else rows / sum(terms)
        on_cpu = on_cores(2, _cpu_speed, name) if work == "marginals" else np.nan
        report.row(f"{work}, {name}", *(1000 * term for term in terms), speed, on_cpu, speed / on_cpu)


def _cpu_speed(name: str) -> float:
    jax.config.update("jax_platforms", "cpu")
    net, rng = jbn.read(network_file(name)), np.random.default_rng(0)
    return jitted_speed(net, rng, batch_size(net, rng, seconds=2))
