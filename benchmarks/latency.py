"""How long a user waits: for one query, for a new process's first answer, and for a file to be read."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

import jbn
from benchmarks import peers
from benchmarks.measuring import Report, chosen, in_new_process, timed
from benchmarks.networks import draw_cases, labels_of, network_file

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
        net = jbn.read(network_file(name))
        cases = _queries(net, 1_000, 0.2)
        rounds = []
        for _ in range(3):  # the three take turns, so that a slow spell of the machine falls on all
            ours, answers = in_new_process(_run_queries, name, cases)
            engines = peers.pyagrum_engines, peers.pgmpy_engines
            speeds = [
                in_new_process(peers.fastest, each, name, cases, answers).cases_per_second
                if report.with_peers
                else np.nan
                for each in engines
            ]
            rounds.append([ours, *(1 / speed for speed in speeds)])
        ours, pyagrum, pgmpy = (1000 * np.median(rounds, 0)).tolist()
        report.row(name, ours, pyagrum, pgmpy, pyagrum / ours)
        report.over_peer(f"One query on {name}, speed over pyAgrum", pyagrum / ours, 1)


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
