"""Predicting the missing variables of the linear Gaussian network ecoli70, beside pgmpy."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

import jbn
from benchmarks import peers
from benchmarks.measuring import Report, in_new_process, median_seconds
from benchmarks.networks import network_file


def prediction(report: Report, only: Sequence[str] | None) -> None:
    if only and "ecoli70" not in only:
        return
    report.table("ecoli70 with half the variables missing, rows per second", "Rows", "jbn", "pgmpy", "jbn / pgmpy")
    for rows, (ours, theirs) in in_new_process(_measure).items():
        report.row(rows, ours, theirs, ours / theirs)


def _models() -> tuple[jbn.Network, Any]:
    from pgmpy.factors.continuous import LinearGaussianCPD
    from pgmpy.models import LinearGaussianBayesianNetwork

    model = json.loads(network_file("ecoli70").with_name("ecoli70.json").read_text("utf-8"))
    nodes, peer = [], LinearGaussianBayesianNetwork(model["arcs"])
    for name, cpd in model["cpds"].items():
        bias, *weights = (cpd["coefficients"][key][0] for key in ("(Intercept)", *cpd["parents"]))
        nodes.append(
            jbn.Node(
                name, jbn.LinearGaussian(weights, bias, scale := cpd["variance"][0] ** 0.5), parents=cpd["parents"]
            )
        )
        peer.add_cpds(LinearGaussianCPD(name, [bias, *weights], scale, cpd["parents"]))
    return jbn.network(nodes), peer


def _measure() -> dict[str, tuple[float, float]]:
    """pgmpy takes one set of missing columns in a call, so where they differ it gets a call for each row."""
    (net, peer), rng = _models(), np.random.default_rng(0)
    frame = jbn.sample(jax.random.key(0), net, 100_000).to_frame().astype(float)
    hidden = list(rng.permutation(net.variables)[:23])
    same, own = frame.drop(columns=hidden), frame[:10_000].mask(rng.random((10_000, frame.shape[1])) < 0.5)
    singles = [own[i : i + 1].dropna(axis=1) for i in range(50)]

    def check(found: jbn.Marginals, right: Any) -> None:
        if (
            max(np.abs(found[v].mean[right.index.to_numpy()] - right[v].to_numpy()).max() for v in right)
            > peers.TOLERANCE
        ):
            raise SystemExit("The answer of pgmpy differs on ecoli70.")

    ours, speeds = partial(jbn.marginals, net, targets=list(map(str, hidden))), {}
    for rows in (same[:1], same[:1_000], same):
        check(ours(rows), peer.predict(rows))
        times = [median_seconds(call, [rows] * 7) for call in (ours, peer.predict)]
        speeds[f"{len(rows):,}, the same columns missing"] = len(rows) / times[0], len(rows) / times[1]
    found = jbn.marginals(net, own)
    for row in singles:
        check(found, peer.predict(row))
    seconds = median_seconds(partial(jbn.marginals, net), [own] * 3)
    speeds[f"{len(own):,}, each with its own gaps"] = len(own) / seconds, 1 / median_seconds(peer.predict, singles)
    return speeds
