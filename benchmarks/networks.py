"""The bnlearn networks, cases drawn from them, their reference answers, and made-up networks."""

import gzip
import importlib.util
import json
from pathlib import Path
from typing import Any

import numpy as np

import jbn
from benchmarks.reference_data import reference_files


def network_file(name: str) -> Path:
    return model_file(f"networks/{name}.bif.gz")


def model_file(relative: str) -> Path:
    """pgmpy's copy of a file of the reference data, or without pgmpy that file."""
    if (package := importlib.util.find_spec("pgmpy")) and package.origin:
        return Path(package.origin).parent / "utils" / "example_models" / Path(relative).name
    if not (paths := reference_files(relative)):
        raise SystemExit(f"{relative} is absent. Set JBN_SHARED to the reference data, or run: pip install '.[bench]'")
    return paths[0]


def reference_answers(name: str) -> list[dict[str, Any]]:
    """Five cases in float64, each with `evidence`, `log_evidence` and `marginals`. There are none without the data."""
    paths = reference_files(f"answers/{name}.json.gz")
    return json.loads(gzip.decompress(paths[0].read_bytes())) if paths else []


def binary(rng: np.random.Generator, name: object, parents: list[object]) -> jbn.Node:
    table = jbn.Table(rng.dirichlet([1, 1], (2,) * len(parents)))
    return jbn.Node(str(name), table, parents=[str(parent) for parent in parents], states=(0, 1))


def grid(side: int) -> jbn.Network:
    rng, cells = np.random.default_rng(0), np.ndindex(side, side)
    return jbn.network(binary(rng, (i, j), [p for p in ((i - 1, j), (i, j - 1)) if min(p) >= 0]) for i, j in cells)


def draw_cases(rng: np.random.Generator, net: jbn.Network, count: int, observed: float = 0.2) -> np.ndarray:
    """Codes of possible cases, each of which observes its own random share of the variables."""
    states: dict[str, np.ndarray] = {}
    for v in net.dag.order:
        cumulative = np.asarray(net.table(v), float).cumsum(-1)[tuple(states[p] for p in net.parents(v))]
        states[v] = (cumulative <= rng.random((count, 1)) * cumulative[..., -1:]).sum(-1)
    codes = np.stack([states[v] for v in net.variables], 1)
    seen = np.broadcast_to(np.arange(codes.shape[1]) < round(observed * codes.shape[1]), codes.shape)
    return np.where(rng.permuted(seen, axis=1), codes, -1).astype(np.int8)


def labels_of(net: jbn.Network, codes: np.ndarray) -> dict[str, str]:
    """One case as a mapping."""
    return {v: net.states(v)[code] for v, code in zip(net.variables, codes.tolist(), strict=True) if code >= 0}
