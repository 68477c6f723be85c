"""Run the benchmarks, print their tables as Markdown, and fail if an answer differs or a target is missed."""

import argparse
import os
import platform
from importlib.metadata import version

import jax

from benchmarks import batches, compact, gaussian, latency, learning, reasoning, sampling, scaling, structure, temporal
from benchmarks.measuring import Report

SECTIONS = {
    "batches": batches.measure,
    "queries": latency.single_queries,
    "start": latency.first_answers,
    "reading": latency.reading,
    "scaling": scaling.measure,
    "sampling": sampling.speeds,
    "unlikely": sampling.unlikely_evidence,
    "fit": learning.counting,
    "em": learning.em_step,
    "naive-bayes": learning.naive_bayes,
    "reasoning": reasoning.measure,
    "noisy-or": compact.noisy_or,
    "uai": compact.competition,
    "hmm": temporal.smoothing,
    "length": temporal.growth,
    "gaussian": gaussian.prediction,
    "structure": structure.recovery,
    "sachs": structure.signalling,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--section", action="append", choices=SECTIONS, help="run only this; repeat for more")
    parser.add_argument("--network", action="append", help="use only this network; repeat for more")
    arguments = parser.parse_args()
    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "pyagrum", "pgmpy", "scikit-learn"))
    print(f"{os.cpu_count()} {platform.machine()} cores, backend {jax.default_backend()}; {packages}")
    report = Report()
    for section in arguments.section or SECTIONS:
        SECTIONS[section](report, arguments.network)
    raise SystemExit(0 if report.close() else 1)


if __name__ == "__main__":
    main()
