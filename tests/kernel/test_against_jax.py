"""The CPU kernel against the JAX executor, in each form of step and each instruction set."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from tasks import KINDS, random_task

import jbn
from jbn._engine.executors import chunks, native
from jbn._engine.lowering import bytecode, patterns

FORMS = {
    "chosen": [],
    "dense": [(patterns, "MAX_TERMS", 0)],
    "unpacked terms": [(patterns, "_BLOCK", 10**9), (bytecode, "_MAX_PACKED", 0)],
}


def each_way(kernel, task, inputs):
    """The kernel's results in every form and instruction set."""
    names = kernel.instruction_sets().split()
    for changes in FORMS.values():
        with pytest.MonkeyPatch.context() as patch:
            for change in changes:
                patch.setattr(*change)
            jbn.clear_caches()
            for name in reversed(names):
                kernel.use_instruction_set(name)
                yield native.run(task, inputs)


def assert_agree(kernel, task, inputs, tolerance):
    value, gradient = chunks.run_concrete(task, inputs)
    possible = np.isfinite(value)
    assert possible.any()
    for found_value, found_gradient in each_way(kernel, task, inputs):
        assert_allclose(found_value, value, rtol=tolerance, atol=tolerance)
        if task.problem.maximized:
            assert (found_gradient[possible] == gradient[possible]).all()
        else:
            assert_allclose(found_gradient, gradient, rtol=tolerance, atol=tolerance * np.abs(gradient).max(initial=0))


def seeds(count):
    return [0, *(pytest.param(seed, marks=pytest.mark.big) for seed in range(1, count))]


@pytest.mark.parametrize("seed", seeds(6))
@pytest.mark.parametrize("kind", KINDS)
def test_float64(kind, seed, kernel):
    task, inputs = random_task(seed + 10 * list(KINDS).index(kind), kind, sliced=seed == 1)
    assert_agree(kernel, task, inputs, 1e-10)


@pytest.mark.parametrize("kind", ["posteriors", "gradient in tables", "gradient in weights"])
def test_float32(kind, kernel):
    assert_agree(kernel, *random_task(100, kind, dtype=np.float32), 2e-6)


@pytest.mark.parametrize(
    ("kind", "sliced"),
    [("posteriors", False), ("weights along weights", False), ("gradient in tables", True), ("maximum", True)],
)
def test_log_weights_beyond_float64_and_slices(kind, sliced, kernel):
    assert_agree(kernel, *random_task(101, kind, logs=True, sliced=sliced), 1e-9)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("logs", [False, True])
def test_a_case_alone_takes_no_lanes_and_gives_the_same(kind, logs, kernel):
    task, inputs = random_task(102, kind, 12, logs=logs)
    value, gradient = native.run(task, inputs)
    alone = [
        native.run(task, jax.tree.map(lambda x, by_case, row=row: x[[row]] if by_case else x, inputs, task.by_case()))
        for row in range(12)
    ]
    values, gradients = zip(*alone, strict=True)
    assert_allclose(np.concatenate(values), value, rtol=1e-9, atol=1e-9)
    assert_allclose(sum(gradients) if gradient.ndim == 1 else np.concatenate(gradients), gradient, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("states", [129, 300, 20_000])
@pytest.mark.parametrize("dense", [False, True])
def test_long_sums_of_equal_terms(states, dense, kernel, monkeypatch):
    """In float32, adding these one after another would be off by up to 1e-4."""
    monkeypatch.setattr(patterns, "_BLOCK", -(10**9) if dense else 10**9)
    cause = jbn.Node("Cause", jbn.Table(np.full(states, 1 / states)), states=range(states))
    effect = jbn.Node("Effect", jbn.Table(np.tile([0.3, 0.7], (states, 1))), parents=["Cause"], states=[0, 1])
    net = jbn.network([cause, effect])
    found = jbn.marginals(net, {"Effect": [1, None] * 35})
    assert_allclose(found.log_evidence, [np.log(0.7), 0] * 35, atol=3e-6)
    assert_allclose(found["Effect"], [[0, 1], [0.3, 0.7]] * 35, atol=2e-6)
    assert_allclose(found["Cause"], 1 / states, rtol=2e-6)
    assert_allclose(jbn.most_probable(net, {"Effect": [0] * 4}).log_prob, np.log(0.3 / states), rtol=1e-6)
