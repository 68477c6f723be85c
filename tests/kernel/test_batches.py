"""What the CPU kernel promises of a batch: range, the same bits however it runs, and a quick end to Ctrl-C."""

import math
import signal
import subprocess
import sys
import threading
from dataclasses import replace

import jax
import numpy as np
import pytest
from models import binary, chain, grid
from numpy.testing import assert_allclose, assert_array_equal
from tasks import random_task

import jbn
from jbn._engine.executors import native

pytestmark = pytest.mark.usefixtures("kernel")


def swinging(swing):
    """A state copied down a chain. So many findings weigh 1e-10 against one value, and as many against the other."""
    pulls = [[1e-10, 1.0]] * swing + [[1.0, 1e-10]] * swing
    nodes = [binary("H0", 0.25), *(binary(f"H{i}", [0, 1], f"H{i - 1}") for i in range(1, len(pulls)))]
    return jbn.network(nodes + [binary(f"E{i}", pull, f"H{i}") for i, pull in enumerate(pulls)])


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_each_case_gets_the_arithmetic_that_it_needs(transform):
    """Case n sees n findings of each kind, so its messages span 10 n decades: past float32, and then float64."""
    net, seen = swinging(70), np.arange(71)
    data = net.encode({f"E{i}": np.where(i % 70 < seen, 1, np.nan) for i in range(140)})
    found = transform(jbn.marginals)(net, data)
    assert_allclose(found.log_evidence, seen * math.log(np.float32(1e-10)), rtol=1e-6, atol=1e-6)
    for v in ("H0", "H69", "H139"):
        assert_allclose(found[v][:, 1], 0.25, rtol=2e-6)

    def log_prob(p):
        return jbn.log_prob(net.replace({"H0": jbn.Table([1 - p, p])}), data.observe({"H139": 1})).sum()

    assert_allclose(transform(jax.grad(log_prob))(0.25), 71 / 0.25, rtol=1e-5)


def test_a_small_posterior_keeps_its_digits():
    net, seen = swinging(4), np.arange(100) % 4
    found = jbn.marginals(net, {f"E{i}": np.where(i < seen, 1, np.nan) for i in range(4)})
    odds = 3 * 1e-10**seen
    assert_allclose(found["H7"][:, 0], odds / (1 + odds), rtol=2e-6)


def test_a_certain_state_has_probability_one_and_no_state_has_more():
    net, codes = grid(5, zeros=True), np.random.default_rng(0).choice([-1, -1, -1, 0], (200, 25))
    found = jbn.marginals(net, net.from_codes(codes))
    for column, v in enumerate(net.variables):
        assert (found[v][codes[:, column] == 0, 0] == 1).all()
        assert (found[v] <= 1).all()


@pytest.mark.parametrize("kind", ["posteriors", "gradient in tables", "tables along posteriors", "maximum"])
@pytest.mark.parametrize(("dtype", "logs"), [(np.float32, False), (np.float64, True)])
def test_the_number_of_threads_changes_no_bit(kind, dtype, logs, monkeypatch):
    task, inputs = random_task(0, kind, 20_000, dtype=dtype, logs=logs)
    results = []
    for threads in (1, 2, 7):
        monkeypatch.setattr(native, "num_threads", lambda compiled, threads=threads: threads)
        results.append(native.run(task, inputs))
    for other in results[1:]:
        jax.tree.map(assert_array_equal, other, results[0])


def test_a_row_has_the_same_bits_among_any_others():
    net, rng = swinging(12), np.random.default_rng(0)
    codes = np.where((rng.random((300, 48)) < rng.random((300, 1))) & (np.arange(48) >= 24), 1, -1)
    order = rng.permutation(300)[:200]
    first, second = (jbn.marginals(net, net.from_codes(rows)) for rows in (codes, codes[order]))
    assert_array_equal(np.asarray(first["H5"])[order], second["H5"])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.uint32])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda x: x[::-1].copy()[::-1]])
def test_codes_of_any_type_and_layout(dtype, layout):
    task, inputs = random_task(1, "posteriors")
    codes = inputs.codes if np.issubdtype(dtype, np.signedinteger) else np.maximum(inputs.codes, 0)
    expected = native.run(task, inputs._replace(codes=codes))
    jax.tree.map(assert_array_equal, native.run(task, inputs._replace(codes=layout(codes.astype(dtype)))), expected)


def test_new_targets_sizes_and_zeros_compile_nothing(compilations):
    rng = np.random.default_rng(0)
    for cases, flip in ((1, 0.1), (5, 0.0), (300, 0.2), (5_000, 1.0)):
        net, first = chain(6, flip), rng.integers(0, 2, cases)
        assert_allclose(np.asarray(jbn.query(net, "X2", {"X1": first}).values)[:, 1], abs(first - flip), rtol=1e-6)
        jbn.query(net, ["X3", f"X{4 + cases % 3}"], {"X1": first})
        jbn.most_probable(net, {"X1": first})
    assert not compilations


def test_an_interrupt_ends_a_long_call():
    """The whole call would take many minutes."""
    task, inputs = random_task(2, "posteriors", 64, sliced=True)
    sizes = [*task.problem.sizes, 2**15, 2**15]
    task = replace(task, problem=replace(task.problem, sizes=sizes, sliced=(len(sizes) - 2, len(sizes) - 1)))
    native.program_of(task)
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        native.run(task, inputs)
    signal.signal(signal.SIGINT, handler)


@pytest.mark.slow
def test_a_process_can_end_while_a_daemon_thread_is_in_the_kernel():
    script = """
import threading, time, jbn, numpy as np
net = jbn.examples.sprinkler()
data = net.from_codes(np.full((500_000, 4), -1))
threading.Thread(target=lambda: [jbn.log_prob(net, data) for _ in range(10**6)], daemon=True).start()
time.sleep(1)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
