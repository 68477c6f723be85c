"""Run the tests and jbn's side of the benchmarks on an accelerator. It needs no peer, and installs nothing."""

import argparse
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import jax

from benchmarks.__main__ import SECTIONS
from benchmarks.measuring import Report, machine, timed

ROOT = Path(__file__).parents[1]
STEPS = ["tests", *SECTIONS]
DEFAULT_STEPS = [step for step in STEPS if step not in ("h100", "without-kernel")]
"""Those two use no device, and the first installs a compiler."""


def command(step: str, networks: list[str], tests: list[str]) -> list[str]:
    if step != "tests":
        return ["benchmarks", "--without-peers", f"--section={step}", *(f"--network={name}" for name in networks)]
    workers = ["-n", "auto", "--maxprocesses=8", "--dist=loadfile"] if importlib.util.find_spec("xdist") else []
    return ["pytest", "-q", "-rfEs", "-p", "benchmarks.absent", *workers, *tests]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("--step", action="append", choices=STEPS, help="run only this; repeat for more")
    parser.add_argument("--network", action="append", default=[], help="benchmark only this network; repeat for more")
    parser.add_argument("--test", action="append", default=[], help="run only this file of tests; repeat for more")
    parser.add_argument("--allow-cpu", action="store_true", help="run even where JAX finds no accelerator")
    arguments = parser.parse_args()
    if jax.default_backend() == "cpu" and not arguments.allow_cpu:
        raise SystemExit("JAX finds no accelerator. Install it for yours, as docs/gpu.md says, or pass --allow-cpu.")
    print(machine(), flush=True)

    # Tests start processes in other folders, which must find this checkout. They would also turn off XLA's
    # optimisations unless flags are given, and what users run is the optimised code.
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = {"XLA_FLAGS": "", **os.environ, "PYTHONPATH": path}

    if not importlib.util.find_spec("jbn._engine.executors._kernel"):  # a checkout that was never installed
        environment["JBN_CPU_KERNEL"] = "0"

    def run(step: str) -> int:
        print(f"\n## {step}\n", flush=True)
        words = command(step, arguments.network, arguments.test)
        return subprocess.run([sys.executable, "-m", *words], cwd=ROOT, env=environment, check=False).returncode

    # Each step has a process of its own, so that a crash costs only that step.
    outcomes = {step: timed(run, step) for step in arguments.step or DEFAULT_STEPS}
    report = Report()
    report.table(machine(), "Step", "Seconds", "Passed")
    for step, (seconds, status) in outcomes.items():
        report.row(step, seconds, "NO" if status else "yes")
    raise SystemExit(1 if any(status for _, status in outcomes.values()) else 0)


if __name__ == "__main__":
    main()
