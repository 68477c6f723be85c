"""A forked process gives the right answer, or an error whose advice works. It never hangs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from jbn._engine import has_kernel

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")]

JAX_FIRST = """
import os, sys, jax, jbn
key = jax.random.key(0)
jax.numpy.arange(3) + 1
if not os.fork():
    import signal
    signal.alarm(120)
    try:
        jbn.sample(key, jbn.examples.sprinkler(), 4)
    except jbn.ForkError:
        os._exit(3)
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def python(*arguments):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=600, env=environment)


@pytest.fixture(scope="module")
def pools():
    ended = python(Path(__file__).parents[1] / "support/forking.py")
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


@pytest.fixture
def posterior(pools):
    return pytest.approx(pools["parent"]["one_case"], abs=1e-6)


def is_refusal(result):
    return isinstance(result, str) and result.startswith("ForkError: ")


def test_a_fork_after_importing_works_and_changes_no_setting(pools, posterior):
    assert pools["imported"] == {"settings": pools["settings"], "indexed": posterior}


def test_a_fork_after_reading_works(pools, posterior):
    assert pools["read"] == {"batch": posterior, "indexed": posterior, "plain_jax": [1, 2, 3]}


def test_a_fork_while_the_parent_holds_a_result(pools, posterior):
    assert pools["queried"] == {"one_case": posterior, "indexed": posterior}


def test_after_compiling_a_fork_is_refused_compiled_work_only(pools, posterior):
    found = pools["compiled"]
    assert found["batch"] == posterior if has_kernel() else is_refusal(found["batch"])
    assert is_refusal(found["draws"])
    assert is_refusal(pools["cleared"]["draws"])
    assert (found["one_case"], found["large_table"], found["plain_jax"]) == (posterior, 1, [1, 2, 3])


def test_jax_may_have_compiled_before_jbn_was_first_used():
    assert python("-c", JAX_FIRST).returncode == 3


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_the_advice_works(method, pools, posterior):
    assert f'get_context("{method}")' in pools["compiled"]["draws"]
    assert pools["advised"][method] == {"batch": posterior, "draws": pools["parent"]["draws"]}
