"""A user's script with a pool of processes. test_advice_runtime.py runs it."""

import json
import multiprocessing
import warnings
from pathlib import Path

import jax
import numpy as np

import jbn

ESPRESSO = Path(__file__).parents[2] / "examples/espresso.bif"
SECONDS = 120


def one_case(net):
    return np.asarray(jbn.marginals(net, {"Flow": "slow"})["Pump"]).tolist()


def batch(net):
    return np.asarray(jbn.marginals(net, {"Flow": ["slow"] * 500})["Pump"])[-1].tolist()


def indexed(net):
    return [float(p) for p in jbn.marginals(net, {"Flow": "slow"})["Pump"]]


def draws(net):
    return np.asarray(jbn.sample(jax.random.key(0), net, 4).codes).tolist()


def large_table(_):
    net = jbn.network([jbn.Node("A", jbn.Table(np.full(2**16, 2.0**-16)), states=range(2**16))])
    return float(np.asarray(jbn.joint(net).values).sum())


def plain_jax(_):
    return np.asarray(jax.numpy.arange(3) + 1).tolist()


def settings(_):
    return {name: repr(value) for name, value in jax.config.values.items()}


def attempt(work):
    """The parent's network is inherited by a fork, and read again by any other process."""
    return work(net or jbn.read(ESPRESSO))


def in_pool(method, *works):
    with multiprocessing.get_context(method).Pool(1) as pool:
        results = {}
        for work in works:
            try:
                results[work.__name__] = pool.apply_async(attempt, [work]).get(SECONDS)
            except jbn.Error as error:
                results[work.__name__] = f"{type(error).__name__}: {error}"
    return results


def here(*works):
    return {work.__name__: work(net) for work in works}


net = None

if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*fork")
    found = {"settings": settings(None), "imported": in_pool("fork", settings, indexed)}
    net = jbn.read(ESPRESSO)
    found["read"] = in_pool("fork", batch, indexed, plain_jax)
    kept = jbn.marginals(net)
    found["queried"] = in_pool("fork", one_case, indexed)
    found["parent"] = here(one_case, batch, draws, plain_jax)
    found["compiled"] = in_pool("fork", batch, draws, one_case, large_table, plain_jax)
    jax.clear_caches()
    found["cleared"] = in_pool("fork", draws)
    found["advised"] = {method: in_pool(method, batch, draws) for method in ("spawn", "forkserver")}
    print(json.dumps(found))
