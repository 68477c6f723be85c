"""The bnlearn networks, as pgmpy distributes them, and cases drawn from them."""

import importlib.util
from pathlib import Path

import numpy as np

import jbn


def network_file(name: str) -> Path:
    package = importlib.util.find_spec("pgmpy")
    if package is None or package.origin is None:
        raise SystemExit("The benchmarks need their extra: pip install '.[bench]'")
    return Path(package.origin).parent / "utils" / "example_models" / f"{name}.bif.gz"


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
