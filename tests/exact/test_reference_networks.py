"""The bnlearn networks against their reference answers."""

import gzip
import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from executors import uses_kernel
from models import shared
from numpy.testing import assert_allclose

import jbn

SMALL = "asia cancer earthquake survey sachs alarm insurance hepar2 hailfinder win95pts pathfinder water andes pigs"
LARGE = "mildew diabetes barley munin munin2 link munin1"


def each_network(big):
    names = SMALL.split() + LARGE.split()
    return pytest.mark.parametrize(
        "name", [pytest.param(name, marks=pytest.mark.big if name in big.split() else ()) for name in names]
    )


def load(name):
    return jbn.read(shared(f"networks/{name}.bif.gz")), json.loads(
        gzip.decompress(shared(f"answers/{name}.json.gz").read_bytes())
    )


def check(found, case):
    tolerance = 1e-9 if jax.config.jax_enable_x64 else 1e-4
    assert found.log_evidence.dtype == (np.float64 if jax.config.jax_enable_x64 else np.float32)
    assert float(found.log_evidence) == pytest.approx(case["log_evidence"], abs=tolerance, rel=tolerance)
    assert set(found) == set(case["marginals"])
    for variable, expected in case["marginals"].items():
        assert_allclose(found[variable], expected, atol=tolerance, rtol=0)


def as_batch(net, cases):
    return net.encode({v: [case["evidence"].get(v) for case in cases] for v in net.variables})


@each_network(big="diabetes link munin1")
def test_answers_one_case_at_a_time(name):
    net, cases = load(name)
    for case in cases:
        check(jbn.marginals(net, case["evidence"]), case)


@pytest.mark.core
@each_network(big=f"pathfinder andes pigs {LARGE}")
def test_answers_in_a_batch(name):
    net, cases = load(name)
    found = jbn.marginals(net, as_batch(net, cases * 2))
    for row, case in enumerate(cases * 2):
        check(jax.tree.map(lambda leaf, row=row: leaf[row], found), case)


@pytest.mark.skipif(not uses_kernel(), reason="only the CPU kernel computes in float32")
@each_network(big="diabetes munin munin2 link munin1")
def test_answers_in_float32_lanes(name):
    net, cases = load(name)
    found = jax.jit(jbn.marginals)(net, as_batch(net, cases * 13))
    assert_allclose(found.log_evidence, [case["log_evidence"] for case in cases] * 13, rtol=1e-7, atol=5e-6)
    for v in net.variables:
        assert_allclose(found[v], [case["marginals"][v] for case in cases] * 13, atol=1e-6, rtol=0)


@pytest.mark.core
@pytest.mark.parametrize("name", ["alarm", "andes", pytest.param("munin2", marks=pytest.mark.big)])
def test_answers_under_jit(name):
    net, cases = load(name)
    found = jax.jit(jbn.marginals)(net, as_batch(net, cases))
    for row, case in enumerate(cases):
        check(jax.tree.map(lambda leaf, row=row: leaf[row], found), case)


@pytest.mark.parametrize("name", ["hailfinder", "pigs", "munin"])
def test_local_queries(name):
    net, cases = load(name)
    for case in cases:
        for variable in net.variables[:: len(net.variables) // 4]:
            assert_allclose(jbn.query(net, variable, case["evidence"]).values, case["marginals"][variable], atol=1e-5)


@pytest.mark.parametrize("name", ["insurance", "andes", pytest.param("pigs", marks=pytest.mark.big)])
def test_explanations_have_the_probability_they_claim(name):
    net, cases = load(name)
    best = jbn.most_probable(net, as_batch(net, cases))
    assert (best.data.codes >= 0).all()
    for row, case in enumerate(cases):
        codes = {v: int(code) for v, code in zip(net.variables, best.data.codes[row], strict=True)}
        logs = [np.log(np.asarray(net.table(v))[(*map(codes.get, net.parents(v)), codes[v])]) for v in net.variables]
        assert_allclose([best.log_prob[row], jbn.most_probable(net, case["evidence"]).log_prob], sum(logs), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("marker", ["not big", pytest.param("big", marks=pytest.mark.big)])
def test_float64(marker):
    """x64 is a setting of the whole process, so it gets a process of its own."""
    shared("networks")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        __file__,
        "-k",
        "test_answers" if marker == "big" else "test_answers and (asia or alarm or hailfinder or pigs)",
        "-m",
        marker,
        "-p",
        "no:cacheprovider",
    ]
    run = subprocess.run(command, env=os.environ | {"JAX_ENABLE_X64": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
