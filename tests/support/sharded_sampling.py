"""Compare ways of spreading a sampler with a plain call. It needs a process of its own, for four virtual devices."""

import json
import math
import re
import sys
import traceback
from functools import partial
from unittest import mock

import jax
import numpy as np
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from models import grid

import jbn
from jbn._sampling import independent, parallel

NET, HYBRID = jbn.examples.student(), jbn.examples.harvest()
COUNT = 5_001
LETTER = {"Letter": 0}
AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit


def with_marginals(samples):
    return samples, samples.marginals()


RUNS = {
    "sample": lambda key: jbn.sample(key, NET, COUNT),
    "weighting": lambda key: with_marginals(jbn.likelihood_weighting(key, NET, LETTER, COUNT)),
    "importance": lambda key: jbn.importance_sampling(key, NET, LETTER, COUNT),
    "posterior": lambda key: jbn.posterior_sampling(key, NET, LETTER, COUNT),
    "rejection": lambda key: jbn.rejection_sampling(key, NET, LETTER, COUNT),
    "gibbs": lambda key: with_marginals(jbn.gibbs(key, NET, LETTER, 4 * COUNT, num_chains=65, block_budget=0)),
    "gibbs-blocks": lambda key: jbn.gibbs(
        key, grid(8, zeros=True), {"7_7": 1}, COUNT, num_chains=65, block_budget=2**12
    ),
    "batch": lambda key: with_marginals(jbn.likelihood_weighting(key, NET, {"SAT": [[0, 1, None], [1, 1, 0]]}, 1_000)),
    "hybrid": lambda key: with_marginals(jbn.likelihood_weighting(key, HYBRID, {"Cost": 4.5}, COUNT)),
    "hybrid-gibbs": lambda key: jbn.gibbs(key, HYBRID, {"Cost": [4.5, 5]}, 4 * COUNT),
    "estimate": lambda key: jbn.estimate(key, NET, LETTER, 3 * COUNT, method="likelihood_weighting"),
    "estimate-rejection": lambda key: jbn.estimate(key, NET, LETTER, method="rejection_sampling", relative_error=0.1),
    "estimate-hybrid": lambda key: jbn.estimate(key, HYBRID, {"Cost": 4.5}, COUNT, method="likelihood_weighting"),
    "estimate-gibbs": lambda key: jbn.estimate(key, NET, LETTER, 4 * COUNT, method="gibbs"),
}


def in_mesh(kind, wrap, run, key):
    with jax.set_mesh(mesh_of(kind)):
        return wrap(run)(key)


def in_own_shard_map(run, key):
    """The key goes to the last of the devices."""

    def on_device(keys):
        return jax.tree.map(lambda x: jax.numpy.asarray(x)[None], run(keys[0]))

    keys = jax.numpy.stack([*jax.random.split(key, 3), key])
    found = jax.jit(jax.shard_map(on_device, mesh=mesh_of(AUTO), in_specs=P("x"), out_specs=P("x")))(keys)
    return jax.tree.map(lambda x: np.asarray(x)[-1], found)


def on_cores(cores, run, key):
    with mock.patch("jbn._runtime.threads.num_cores", return_value=cores):
        return run(key)


def mesh_of(kind):
    shape = {AUTO: (4,), EXPLICIT: (2, 2)}[kind]
    return jax.make_mesh(shape, ("x", "y")[: len(shape)], axis_types=(kind,) * len(shape))


WAYS = {
    "cores": partial(on_cores, 3),
    "jit": lambda run, key: jax.jit(run)(key),
    "auto": partial(in_mesh, AUTO, lambda run: run),
    "auto-jit": partial(in_mesh, AUTO, jax.jit),
    "explicit": partial(in_mesh, EXPLICIT, lambda run: run),
    "explicit-jit": partial(in_mesh, EXPLICIT, jax.jit),
    "shard_map": in_own_shard_map,
}


def compare(run, way):
    """The mesh goes first, so that anything that it leaves in a cache meets a call without it."""
    key = jax.random.key(0)
    for found, alone in zip(jax.tree.leaves(way(run, key)), jax.tree.leaves(on_cores(1, run, key)), strict=True):
        np.testing.assert_allclose(found, alone, rtol=1e-4, atol=1e-6)


def crossings(name):
    """The sizes of the arrays that a compiled run sends between devices."""
    with jax.set_mesh(mesh_of(AUTO)):
        text = jax.jit(RUNS[name]).lower(jax.random.key(0)).compile().as_text()
    found = re.findall(r"= (.*) (?:all-gather|all-reduce|all-to-all|collective-permute)\(", text)
    return [math.prod(json.loads(shape)) for types in found for shape in re.findall(r"\[[\d,]*\]", types)]


def facts():
    with jax.set_mesh(mesh_of(AUTO)):
        codes = jbn.sample(jax.random.key(0), NET, 4 * 1088).codes
    return {"shards": [len(shard.data) for shard in codes.addressable_shards], "crossings": crossings("estimate")}


def outcome(name):
    if name == "facts":
        return facts()
    run, way = name.split(":")
    try:
        compare(RUNS[run], WAYS[way])
    except Exception:
        return traceback.format_exc()
    return "equal"


if __name__ == "__main__":
    for module in independent, parallel:
        module.CHUNK_WORK = 2**14  # so that a short run has many chunks
    for name in sys.argv[1:]:
        print(json.dumps([name, outcome(name)]), flush=True)
