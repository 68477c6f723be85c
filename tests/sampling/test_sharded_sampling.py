"""A key gives the same draws on one core, on several, under `jit`, and on four devices."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

QUICK = [
    *(f"sample:{way}" for way in ("cores", "jit", "auto", "explicit-jit", "shard_map")),
    "weighting:explicit",
    "rejection:cores",
    "rejection:auto",
    "batch:auto",
    "estimate:cores",
    "estimate:explicit",
    "estimate-rejection:cores",
]
RUNS = ["weighting", "importance", "posterior", "rejection", "gibbs", "batch", "hybrid", "hybrid-gibbs"]
RUNS += "estimate", "estimate-rejection", "estimate-gibbs", "estimate-hybrid", "gibbs-blocks"
SLOW = [f"{run}:{way}" for run in RUNS for way in ("cores", "auto-jit", "explicit", "shard_map")]
SLOW = [name for name in SLOW if name not in QUICK]


def outcomes(*names):
    script = Path(__file__).parents[1] / "support/sharded_sampling.py"
    command, paths = [sys.executable, "-W", "error", script, *names], os.pathsep.join(sys.path)
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu", "PYTHONPATH": paths}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return dict(map(json.loads, done.stdout.splitlines()))


@pytest.mark.slow
def test_every_way_gives_the_same_draws_and_only_sums_cross_devices():
    found = outcomes("facts", *QUICK)
    facts = found.pop("facts")
    assert found == dict.fromkeys(QUICK, "equal")
    assert facts["shards"] == [1088] * 4
    assert 0 < max(facts["crossings"]) <= 4 * 11 * 2  # devices, states, and sums for each


@pytest.mark.big
def test_every_sampler_in_every_way():
    assert outcomes(*SLOW) == dict.fromkeys(SLOW, "equal")
