"""How long a user waits: for one query, for a new process's first answer, and for a file to be read."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import jbn
from benchmarks import peers
from benchmarks.measuring import Report, chosen, in_new_process, timed
from benchmarks.networks import draw_cases, labels_of, network_file

_SMALL_BATCHES = ("andes", 2**32), ("water", 2**32), ("barley", 2**32), ("barley", 2**24), ("munin1", 2**32)

_FIRST_ANSWER = {
    "jbn": "import jbn; found = jbn.query(jbn.read({path!r}), {target!r}, {evidence!r})",
    "pgmpy": (
        "import gzip; from pgmpy.readwrite import BIFReader; from pgmpy.inference import VariableElimination; "
        "model = BIFReader(string=gzip.open({path!r}, 'rt').read()).get_model(); "
        "found = VariableElimination(model).query([{target!r}], {evidence!r}, show_progress=False)"
    ),
}


def single_queries(report: Report, only: Sequence[str] | None) -> None:
    report.table("One warm query, mean milliseconds", "Network", "jbn", "pyAgrum", "pgmpy", "pyAgrum / jbn")
    for name in chosen(["alarm", "andes"], only):
        cases = _queries(jbn.read(network_file(name)), 1_000, 0.2)
        ours, pyagrum, pgmpy = _in_turns(report, _run_queries, name, cases, peers.pyagrum_engines, peers.pgmpy_engines)
        report.row(name, ours, pyagrum, pgmpy, pyagrum / ours)
        report.over_peer(f"One query on {name}, speed over pyAgrum", pyagrum / ours, 4)


def single_cases(report: Report, only: Sequence[str] | None) -> None:
    report.table("All marginals of one case, mean milliseconds", "Network", "jbn", "pyAgrum", "pyAgrum / jbn")
    for name in chosen(["alarm", "hepar2", "andes"], only):
        cases = _whole_cases(jbn.read(network_file(name)), 300)
        ours, pyagrum = _in_turns(report, _run_marginals, name, cases, peers.pyagrum_engines)
        report.row(name, ours, pyagrum, pyagrum / ours)
        report.over_peer(f"All marginals of one case on {name}, speed over pyAgrum", pyagrum / ours, 10)


def first_batch(report: Report, only: Sequence[str] | None) -> None:
    report.table("The first batch of 256, planning included, milliseconds", "Network", "jbn", "pyAgrum", "Ratio")
    for name in chosen(["alarm"], only):
        cases = _whole_cases(jbn.read(network_file(name)), 256)
        ours, pyagrum = (256 * x for x in _in_turns(report, _run_first_batch, name, cases, peers.pyagrum_engines))
        report.row(name, ours, pyagrum, ours / pyagrum)
        if report.with_peers:
            report.at_most(f"The first batch on {name}, over pyAgrum's time", ours / pyagrum, 0.5)


def small_batches(report: Report, only: Sequence[str] | None) -> None:
    """Where a batch takes the same route as its rows, only noise parts them, so the target allows a fifth."""
    header = "Network", "Budget, MiB", "Rows", "One by one", "As a batch", "Ratio"
    report.table("All marginals of a few rows in a new process, seconds", *header)
    for name, budget in _SMALL_BATCHES:
        for rows in (2, 64) if chosen([name], only) else ():
            runs = [[in_new_process(_time_rows, name, budget, rows, size) for size in (1, rows)] for _ in range(3)]
            apart, together = np.median(runs, 0).tolist()
            report.row(name, budget // 2**20, rows, apart, together, together / apart)
            what = f"{rows} rows of {name} in {budget // 2**20:,} MiB, as a batch over one by one"
            report.at_most(what, together / apart, 1.2)


def first_answers(report: Report, only: Sequence[str] | None) -> None:
    report.table("New process to first answer, seconds", "Network", "jbn", "pgmpy", "pgmpy / jbn")
    for name in chosen(["alarm", "munin"], only):
        net = jbn.read(network_file(name))
        [([target], evidence)] = _queries(net, 1, 5 / len(net.variables))
        seconds, answers = {"pgmpy": np.nan}, {}
        for library in _FIRST_ANSWER if report.with_peers else ["jbn"]:
            code = _FIRST_ANSWER[library].format(path=str(network_file(name)), target=target, evidence=evidence)
            runs = [timed(_output_of, f"{code}; print(found.values.tolist())") for _ in range(3)]
            seconds[library] = statistics.median(run[0] for run in runs)
            answers[library] = json.loads(runs[0][1])
            np.testing.assert_allclose(answers["jbn"], answers[library], atol=peers.TOLERANCE)
        report.row(name, seconds["jbn"], seconds["pgmpy"], ratio := seconds["pgmpy"] / seconds["jbn"])
        report.over_peer(f"First answer on {name}, speed over pgmpy", ratio, 1)


def reading(report: Report, only: Sequence[str] | None) -> None:
    report.table("Reading a .bif.gz file, seconds", "Network", "jbn", "pyAgrum", "pgmpy", "pgmpy / jbn")
    for name in chosen(["munin", "diabetes"], only):
        ours = in_new_process(_time_reading, _read_jbn, name)
        pyagrum, pgmpy = (
            in_new_process(_time_reading, reader, name) if report.with_peers else np.nan
            for reader in (peers.read_pyagrum, peers.read_pgmpy)
        )
        report.row(name, ours, pyagrum, pgmpy, pgmpy / ours)
        report.over_peer(f"Reading {name}, speed over pgmpy", pgmpy / ours, 5)


def _queries(net: jbn.Network, count: int, observed: float) -> list[peers.Case]:
    rng = np.random.default_rng(0)
    return [
        ([net.variables[rng.choice(np.flatnonzero(codes < 0))]], labels_of(net, codes))
        for codes in draw_cases(rng, net, count, observed)
    ]


def _whole_cases(net: jbn.Network, count: int) -> list[peers.Case]:
    given = (labels_of(net, codes) for codes in draw_cases(np.random.default_rng(0), net, count))
    return [([v for v in net.variables if v not in evidence], evidence) for evidence in given]


def _in_turns(
    report: Report, run: Callable[..., Any], name: str, cases: list[peers.Case], *engines: Any
) -> list[float]:
    """Milliseconds a case, for jbn and each peer. They take turns, so that a slow spell of the machine falls on all."""
    rounds = []
    for _ in range(3):
        ours, answers = in_new_process(run, name, cases)
        speeds = [
            in_new_process(peers.fastest, each, name, cases, answers).cases_per_second if report.with_peers else np.nan
            for each in engines
        ]
        rounds.append([ours, *(1 / speed for speed in speeds)])
    return (1000 * np.median(rounds, 0)).tolist()


def _run_marginals(name: str, cases: list[peers.Case]) -> tuple[float, list[list[np.ndarray]]]:
    net = jbn.read(network_file(name))
    jbn.marginals(net, cases[0][1])
    seconds, results = timed(lambda: [jbn.marginals(net, evidence) for _, evidence in cases])
    answers = [[np.asarray(result[v]) for v in targets] for result, (targets, _) in zip(results, cases, strict=True)]
    return seconds / len(cases), answers


def _run_first_batch(name: str, cases: list[peers.Case]) -> tuple[float, list[list[np.ndarray]]]:
    net = jbn.read(network_file(name))
    columns = {v: [evidence.get(v) for _, evidence in cases] for v in net.variables}
    seconds, result = timed(jbn.marginals, net, columns)
    posteriors = {v: np.asarray(posterior) for v, posterior in result.items()}
    return seconds / len(cases), [[posteriors[v][row] for v in targets] for row, (targets, _) in enumerate(cases)]


def _time_rows(name: str, budget: int, rows: int, size: int) -> float:
    net = jbn.read(network_file(name))
    batches = [
        *map(net.from_codes, draw_cases(np.random.default_rng(0), net, rows).reshape(-1, size, len(net.variables)))
    ]
    return timed(lambda: [jbn.marginals(net, data, memory_budget=budget) for data in batches])[0]


def _run_queries(name: str, cases: list[peers.Case]) -> tuple[float, list[list[np.ndarray]]]:
    net = jbn.read(network_file(name))
    jbn.query(net, *cases[0])
    start = time.perf_counter()
    answers = [[np.asarray(jbn.query(net, *case).values)] for case in cases]
    return (time.perf_counter() - start) / len(cases), answers


def _output_of(code: str) -> str:
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout


def _read_jbn(name: str) -> jbn.Network:
    return jbn.read(network_file(name))


def _time_reading(reader: Callable[[str], object], name: str) -> float:
    reader("asia")  # imports are not part of reading
    return timed(reader, name)[0]
