"""Structure learning beside pyAgrum and pgmpy, and on the interventional data of Sachs and others (2005)."""

import logging
import signal
import statistics
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

import jbn
from benchmarks.measuring import Report, chosen, in_new_process, timed
from benchmarks.networks import network_file
from benchmarks.reference_data import reference_files
from jbn import structure

NETWORKS = ["alarm", "insurance", "hepar2", "win95pts", "andes"]
ROWS, SEEDS = 20_000, (0, 1, 2)
PATIENCE = 60
"""The seconds that pgmpy gets for one table."""

_SACHS = "files/data/sachs.interventional.txt"


def recommended(frame: Any, **options: Any) -> jbn.DAG:
    """The setting that the manual recommends. It was chosen on the seeds 100 and 101."""
    return structure.order_search(frame, score=jbn.BDeu(4), edge_prior=1 / frame.shape[1], **options)


def _pyagrum(method: str, frame: Any) -> jbn.DAG | jbn.PDAG:
    import pyagrum

    learner = pyagrum.BNLearner(frame)
    learner.useMIIC() if method == "MIIC" else learner.useGreedyHillClimbing()
    if method == "BIC":
        learner.useScoreBIC()
    return _graph(frame, ((learner.nameFromId(u), learner.nameFromId(v)) for u, v in learner.learnDAG().arcs()))


def _pgmpy(frame: Any) -> jbn.DAG:
    from pgmpy.causal_discovery import HillClimbSearch

    def give_up(*_: object) -> None:
        raise TimeoutError

    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(PATIENCE)
    try:
        return _graph(frame, HillClimbSearch(return_type="dag", show_progress=False).fit(frame).causal_graph_.edges)
    finally:
        signal.alarm(0)


def _graph(frame: Any, edges: Any) -> jbn.DAG:
    pairs = list(edges)
    return jbn.DAG({v: [str(u) for u, child in pairs if child == v] for v in frame})


OURS: dict[str, Callable[[Any], Any]] = {
    "jbn, hill climbing": structure.hill_climb,
    "jbn, recommended": recommended,
    "jbn, PC": structure.pc,
}
PEERS: dict[str, Callable[[Any], Any]] = {
    "pyAgrum, hill climbing": partial(_pyagrum, "default"),
    "pyAgrum, hill climbing with BIC": partial(_pyagrum, "BIC"),
    "pyAgrum, MIIC": partial(_pyagrum, "MIIC"),
    "pgmpy, hill climbing": _pgmpy,
}


def recovery(report: Report, only: Sequence[str] | None) -> None:
    report.table(
        f"Structure from {ROWS:,} rows, means of three seeds", "Network", "Method", "Seconds", "BIC", "Distance"
    )
    wins = 0
    for name in (names := chosen(NETWORKS, only)):
        results = in_new_process(_learn, name, report.with_peers)
        for method, figures in results.items():
            report.row(name, method, figures[0], round(figures[1]), figures[2])
        if not report.with_peers:
            continue
        ours, theirs = (
            results["jbn, hill climbing"][0],
            [x[0] for method, x in results.items() if "pyAgrum, hill" in method],
        )
        report.at_least(f"Hill climbing on {name}, speed over pyAgrum", min(theirs) / ours, 5 if name == "andes" else 1)
        if name == "alarm":
            report.at_least(
                "Hill climbing on alarm, speed over pgmpy",
                results.get("pgmpy, hill climbing", [PATIENCE])[0] / ours,
                20,
            )
        wins += all(results["jbn, recommended"][2] <= results[method][2] for method in PEERS.keys() & results.keys())
    if names == NETWORKS:
        report.over_peer("Networks on which no peer comes nearer the truth", wins, 4)


def _learn(name: str, with_peers: bool) -> dict[str, list[float]]:
    """A method that runs out of patience is left out."""
    warnings.simplefilter("ignore")
    net, results, methods = jbn.read(network_file(name)), defaultdict(list), OURS | (PEERS if with_peers else {})
    for seed in SEEDS:
        frame = jbn.sample(jax.random.key(seed), net, ROWS).to_frame()
        frame = frame[np.random.default_rng(seed).permutation(frame.columns)]
        for method, learn in list(methods.items()):
            if seed == SEEDS[0]:
                learn(frame.iloc[:500, :4])
            try:
                seconds, graph = timed(learn, frame.copy())
            except TimeoutError:
                del methods[method]
                continue
            dag = graph.to_dag(force=True) if isinstance(graph, jbn.PDAG) else graph
            results[method].append((seconds, structure.score(dag, frame), structure.hamming_distance(graph, net)))
    if with_peers:
        _check_scores(net.dag, frame)
    return {method: [*map(statistics.fmean, zip(*results[method], strict=True))] for method in methods}


def _check_scores(dag: jbn.DAG, frame: Any) -> None:
    from pgmpy import structure_score as theirs

    for ours, peer in (("bic", theirs.BIC(frame)), ("aic", theirs.AIC(frame)), (jbn.BDeu(10), theirs.BDeu(frame, 10))):
        expected = sum(peer.local_score(v, dag.parents(v)) for v in dag.variables)
        if abs(structure.score(dag, frame, score=ours) - expected) > 1e-4:
            raise SystemExit(f"pgmpy has another {ours} score.")


def signalling(report: Report, only: Sequence[str] | None) -> None:
    if not chosen(["sachs"], only):
        return
    if not (paths := reference_files(_SACHS)):
        print(f"\nThe Sachs data is skipped: set JBN_SHARED, since {_SACHS} is absent.")
        return
    import pandas as pd

    frame, truth = pd.read_csv(paths[0], sep="\t"), jbn.read(network_file("sachs"))
    numbers = frame.pop("INT")
    flags = {v: (numbers == i).to_numpy() for i, v in enumerate(frame, 1)}
    report.table("Sachs, against 17 edges", "Method", "Interventions", "Right", "Reversed", "Missing", "Extra")
    for name, learn in (
        ("Hill climbing", structure.hill_climb),
        ("Recommended", recommended),
        ("Exact, BIC", structure.exact_search),
    ):
        for used in (False, True):
            found = structure.compare(learn(frame, interventions=flags if used else None), truth, equivalence=False)
            wrong = len(found.misdirected), len(found.missing)
            report.row(name, "used" if used else "ignored", len(truth.dag.edges) - sum(wrong), *wrong, len(found.extra))
