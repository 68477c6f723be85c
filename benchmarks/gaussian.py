"""Predicting the missing variables of the linear Gaussian network ecoli70, beside pgmpy."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jbn
from benchmarks import peers
from benchmarks.measuring import Report, in_new_process, median_seconds
from benchmarks.networks import model_file


def prediction(report: Report, only: Sequence[str] | None) -> None:
    if only and "ecoli70" not in only:
        return
    report.table("ecoli70 with half the variables missing, rows per second", "Rows", "jbn", "jbn, jitted", "pgmpy")
    for rows, speeds in in_new_process(_measure, report.with_peers).items():
        report.row(rows, *speeds)


def ecoli70() -> jbn.Network:
    return jbn.read(_file())


def _file() -> Path:
    return model_file("files/gaussian/ecoli70.json")


def _peer() -> Any:
    from pgmpy.factors.continuous import LinearGaussianCPD
    from pgmpy.models import LinearGaussianBayesianNetwork

    model = json.loads(_file().read_text("utf-8"))
    peer = LinearGaussianBayesianNetwork(model["arcs"])
    for name, cpd in model["cpds"].items():
        bias, *weights = (cpd["coefficients"][key][0] for key in ("(Intercept)", *cpd["parents"]))
        peer.add_cpds(LinearGaussianCPD(name, [bias, *weights], cpd["variance"][0] ** 0.5, cpd["parents"]))
    return peer


def _measure(with_peers: bool) -> dict[str, list[float]]:
    """pgmpy takes one set of missing columns in a call, so where they differ it gets a call for each row."""
    net, peer, rng = ecoli70(), _peer() if with_peers else None, np.random.default_rng(0)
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

    def speeds(rows: Any, targets: list[str] | None, checked: list[Any]) -> list[float]:
        plain, data = partial(jbn.marginals, net, targets=targets), net.encode(rows)
        for found in (plain(rows), (compiled := jax.jit(plain))(data)):
            for part in checked if with_peers else ():
                check(found, peer.predict(part))
        ours = [len(rows) / median_seconds(call, [given] * 7) for call, given in ((plain, rows), (compiled, data))]
        return [*ours, len(checked[0]) / median_seconds(peer.predict, checked * 7) if with_peers else np.nan]

    tables = same[:1], same[:1_000], same
    found = {f"{len(rows):,}, the same columns missing": speeds(rows, [*map(str, hidden)], [rows]) for rows in tables}
    return found | {f"{len(own):,}, each with its own gaps": speeds(own, None, singles)}
