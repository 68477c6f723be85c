"""Jitted calls on an accelerator, beside the same calls on the processor of its machine."""

import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks import peers
from benchmarks.accuracy import largest_error
from benchmarks.device_calls import SAMPLERS, call_of, jobs
from benchmarks.measuring import Report, median_seconds, timed

_SECONDS, _MOST_REPEATS = 1.0, 9
_RANDOM = "sample", *SAMPLERS


class Ready(NamedTuple):
    rows: int
    compiled: Any
    arguments: tuple[Any, ...]
    compile_seconds: float


def measure(report: Report, only: Sequence[str] | None) -> None:
    """The calls compile side by side, each in a process of its own, and are then timed one at a time."""
    if jax.default_backend() == "cpu":
        print("\nThe calls on an accelerator are skipped: JAX finds none.")
        return
    header = "Rows", "ms", "Rows a second", "On the CPU", "Over the CPU", "Largest difference", "Compiling, s"
    report.table("Jitted calls on the accelerator", "Call", *header)
    # With a fifth of the variables observed, rejection sampling would stop at its limit of proposals.
    waiting = [job for job in jobs(only) if job[0] != "rejection_sampling"]
    size, differences = os.cpu_count() or 1, []
    for start in range(0, len(waiting), size):
        pools = {job: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for job in waiting[start:][:size]}
        for future in [pool.submit(_prepare, *job) for job, pool in pools.items()]:
            future.result()
        for (work, name), pool in pools.items():
            with pool:
                rows, seconds, on_cpu, difference, compiling = pool.submit(_run, work, name).result()
            differences += [] if work in _RANDOM else [difference]
            speeds = rows / seconds, rows / on_cpu, on_cpu / seconds
            report.row(f"{work}, {name}", rows, 1000 * seconds, *speeds, difference, compiling)
    report.at_most("Largest difference from the CPU", np.max(differences, initial=0).item(), peers.TOLERANCE)


@cache
def _ready(work: str, name: str) -> list[Ready]:
    """On the accelerator, and on the CPU. The time includes planning, tracing and lowering."""
    (rows, function, arguments), found = call_of(work, name), []
    for device in jax.devices()[0], jax.devices("cpu")[0]:
        placed = jax.device_put(arguments, device)
        seconds, compiled = timed(lambda given: jax.jit(function).lower(*given).compile(), placed)
        found.append(Ready(rows, compiled, placed, seconds))
    return found


def _prepare(work: str, name: str) -> None:
    _ready(work, name)


def _run(work: str, name: str) -> tuple[int, float, float, float, float]:
    here, on_cpu = _ready(work, name)
    (seconds, found), (cpu_seconds, right) = _warm(here), _warm(on_cpu)
    difference = np.nan if work in _RANDOM else np.max([*map(largest_error, found, right)]).item()
    return here.rows, seconds, cpu_seconds, difference, here.compile_seconds


def _warm(call: Ready) -> tuple[float, list[Any]]:
    """The median time after the first call, and the result. A slow call is repeated less often."""
    first, result = timed(call.compiled, *call.arguments)
    repeats = np.clip(round(_SECONDS / first), 1, _MOST_REPEATS)
    return median_seconds(lambda given: call.compiled(*given), [call.arguments] * repeats), jax.tree.leaves(result)
