"""Clocks, fresh processes and the report."""

import math
import multiprocessing
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest import mock

import jax


def machine(*packages: str) -> str:
    """What the figures are measured on, with the versions of JAX and of `packages`."""
    devices = f"{jax.device_count()} of {jax.devices()[0].device_kind}"
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", *packages))
    return f"{os.cpu_count()} {platform.machine()} cores, backend {jax.default_backend()} ({devices}); {versions}"


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """The seconds that a call takes until its result is complete, and that result."""
    start = time.perf_counter()
    result = jax.block_until_ready(call(*arguments))
    return time.perf_counter() - start, result


def median_seconds(call: Callable[[Any], Any], inputs: Iterable[Any]) -> float:
    """The median time of a call over fresh inputs. Making an input is not timed."""
    return statistics.median(timed(call, given)[0] for given in inputs)


def in_new_process(call: Callable[..., Any], *arguments: Any) -> Any:
    """Run a call with cold caches, and with memory that is given back afterwards."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(call, *arguments).result()


def in_environment(variables: Mapping[str, str], call: Callable[..., Any], *arguments: Any) -> Any:
    """`in_new_process` with these environment variables, which then hold before anything is imported."""
    with mock.patch.dict(os.environ, variables):
        return in_new_process(call, *arguments)


def on_cores(count: int, call: Callable[..., Any], *arguments: Any) -> Any:
    """`in_new_process` on so many cores. The limit is inherited, so it holds before any thread pool is sized."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        return in_new_process(call, *arguments)
    finally:
        os.sched_setaffinity(0, allowed)


def peak_bytes() -> int:
    """The most memory that this process has held. `getrusage` would count its parent's too."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 2**10


def figure(value: object) -> str:
    """A number to three significant digits."""
    if not isinstance(value, float):
        return f"{value:,}" if isinstance(value, int) else str(value)
    if not math.isfinite(value):
        return "-"
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass
class Report:
    """Prints Markdown tables as their rows arrive, and keeps the targets for the end."""

    with_peers: bool = True
    targets: list[tuple[str, float, str, bool]] = field(default_factory=list)

    def table(self, title: str, *header: str) -> None:
        print(f"\n### {title}\n\n| {' | '.join(header)} |\n|---{'|---:' * (len(header) - 1)}|", flush=True)

    def row(self, *cells: object) -> None:
        print(f"| {' | '.join(map(figure, cells))} |", flush=True)

    def at_least(self, what: str, value: float, bound: float) -> None:
        self.targets.append((what, value, f"at least {bound:.3g}", value >= bound))

    def over_peer(self, what: str, value: float, bound: float) -> None:
        """`at_least`, for a figure that only a run with the peers has."""
        if self.with_peers:
            self.at_least(what, value, bound)

    def at_most(self, what: str, value: float, bound: float) -> None:
        self.targets.append((what, value, f"at most {figure(bound)}", value <= bound))

    def close(self) -> bool:
        """Print the targets, and say whether all were met."""
        if self.targets:
            self.table("Targets", "Measure", "Result", "Target", "Met")
        for what, value, bound, met in self.targets:
            self.row(what, value, bound, "yes" if met else "NO")
        return all(met for *_, met in self.targets)


def chosen(names: Sequence[str], only: Sequence[str] | None) -> list[str]:
    return [name for name in names if not only or name in only]
