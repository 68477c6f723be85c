"""What can be known of the GPU path without a GPU: the programs that it would get, and their answers on a CPU."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracle
import pytest
from executors import make_steps_dense
from hybrids import normal
from jax.experimental.xla_metadata import set_xla_metadata
from models import binary, random_data, random_network
from numpy.testing import assert_allclose
from sampling import assert_near

import jbn
from jbn import dynamic
from jbn._arrays import matmul
from jbn._engine.executors import native

KEY = jax.random.key(0)
NET = jbn.examples.student()
CASES = NET.encode({"Letter": [0, 1, None] * 4, "SAT": [None, 1] * 6})
ROWS = NET.from_codes(np.random.default_rng(0).integers(0, 2, (12, 5)))
CASE = NET.encode({"Letter": 1})
MARKET = jbn.network(
    [
        binary("Subsidy", 0.3),
        normal("Harvest", [], 5, 1),
        normal("Cost", [-0.5], [10, 5], [1, 0.5], "Subsidy", "Harvest"),
    ]
)
COSTS = MARKET.encode({"Cost": [7.0, 3.0, None, 5.0]})
SALES = MARKET.encode({"Subsidy": [0, 1] * 4, "Harvest": np.arange(8.0), "Cost": np.arange(8.0) ** 2})
UMBRELLA = jbn.examples.umbrella()
DAYS = UMBRELLA.encode({"Umbrella": [1, 1, 0, None]})
TRACKER = dynamic.network(
    [normal("X", [], 0, 1)], [normal("X", [0.9], 0, 1, dynamic.Previous("X")), normal("Y", [1], 0, 1, "X")]
)
TRACK = TRACKER.encode({"Y": [0.5, 1.0, None, 2.0]})
ADAM = optax.adam(0.1)
SQUARE = np.eye(2, dtype=np.float32)

runs_cuda_programs = pytest.mark.skipif(
    jax.default_backend() == "cpu" and jax.__version_info__ >= (0, 11),
    reason="this XLA aborts when it compiles a program that is only for CUDA for a CPU",
)


def gradient(net, data):
    return jax.grad(lambda net: jbn.log_prob(net, data).sum())(net)


def one_step(net, data):
    return jbn.gradient_step(net, ADAM, net.unconstrain(), ADAM.init(net.unconstrain()), data)


def draws(sampler, **options):
    return lambda key, net, data: sampler(key, net, data, 256, **options)


CALLS = {
    "marginals": (jbn.marginals, NET, CASES),
    "query": (lambda net, data: jbn.query(net, ["Grade", "Intelligence"], data), NET, CASES),
    "log_prob": (jbn.log_prob, NET, CASES),
    "gradient": (gradient, NET, CASES),
    "most_probable": (jbn.most_probable, NET, CASES),
    "sample": (lambda key, net: jbn.sample(key, net, 256), KEY, NET),
    "rejection_sampling": (draws(jbn.rejection_sampling), KEY, NET, CASE),
    "likelihood_weighting": (draws(jbn.likelihood_weighting), KEY, NET, CASE),
    "importance_sampling": (draws(jbn.importance_sampling), KEY, NET, CASE),
    "posterior_sampling": (draws(jbn.posterior_sampling), KEY, NET, CASE),
    "gibbs": (draws(jbn.gibbs), KEY, NET, CASE),
    "estimate": (draws(jbn.estimate, method=jbn.likelihood_weighting), KEY, NET, CASE),
    "fit": (partial(jbn.fit, prior=jbn.Dirichlet(1.0)), NET, ROWS),
    "posterior draw": (lambda key, belief: belief.sample(key), KEY, jbn.posterior(NET, ROWS, prior=jbn.Dirichlet(1.0))),
    "fit_em": (partial(jbn.fit_em, max_steps=3), NET, CASES),
    "fit_gradient": (lambda net, data: jbn.fit_gradient(net, data, ADAM, num_steps=3), NET, CASES),
    "gradient_step": (one_step, NET, CASES),
    "hybrid marginals": (jbn.marginals, MARKET, COSTS),
    "hybrid gradient": (gradient, MARKET, COSTS),
    "hybrid sample": (lambda key, net: jbn.sample(key, net, 256), KEY, MARKET),
    "hybrid fit": (jbn.fit, MARKET, SALES),
    "filter": (dynamic.filter, UMBRELLA, DAYS),
    "smooth": (dynamic.smooth, UMBRELLA, DAYS),
    "Kalman filter": (dynamic.filter, TRACKER, TRACK),
    "Kalman smoother": (dynamic.smooth, TRACKER, TRACK),
}


@pytest.fixture
def accelerator_choices():
    """Plain calls take their sizes from this name, while JAX itself does not read it."""
    jax.clear_caches()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        yield
    jax.clear_caches()


def export(function, *arguments, platform="cuda"):
    """The program's text, and a call that runs this very program on whatever device is here."""
    unchecked = [jax.export.DisabledSafetyCheck.platform()]
    exported = jax.export.export(jax.jit(function), platforms=[platform], disabled_checks=unchecked)(*arguments)
    return exported.mlir_module(), lambda: exported.call(*arguments)


def faults(text):
    patterns = {
        "host callback": r"callback|stablehlo\.(send|recv|infeed|outfeed)\b",
        "CPU only": r"custom_call @(lapack|blas|ducc)|xla_cpu",
        "TF32": r"stablehlo\.(dot_general|convolution)\b(?!.*HIGHEST.*HIGHEST).*f32>",
    }
    return {name for name, pattern in patterns.items() if re.search(pattern, re.sub(r"loc\(.*", "", text))}


@pytest.mark.parametrize("name", CALLS)
def test_the_program_for_cuda_stays_on_the_device_at_full_precision(name):
    text, _ = export(*CALLS[name])
    assert not faults(text)


@pytest.mark.parametrize(
    ("function", "platform", "fault"),
    [
        (jnp.linalg.cholesky, "cpu", "CPU only"),
        (lambda x: set_xla_metadata(x + x, xla_cpu_small_call="true"), "cuda", "CPU only"),
        (lambda x: x @ x, "cuda", "TF32"),
        (lambda x: jnp.matmul(x, x, precision="high"), "cuda", "TF32"),
    ],
)
def test_each_fault_is_seen(function, platform, fault):
    assert faults(export(function, SQUARE, platform=platform)[0]) == {fault}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.pure_callback(np.sin, x, x),
        lambda x: jax.lax.fori_loop(0, 2, lambda _, x: jax.debug.print("{}", x) or x, x),
    ],
)
def test_a_callback_is_seen(function):
    """JAX refuses to export one, in words that depend on whether CUDA is here. The text would show it too."""
    with pytest.raises((NotImplementedError, ValueError), match=r"callback|different from the lowering platform"):
        export(function, SQUARE)
    assert faults(jax.jit(function).lower(SQUARE).as_text()) == {"host callback"}


def test_a_product_of_concrete_device_arrays_has_full_precision():
    square = jnp.asarray(SQUARE)
    text, _ = export(lambda: matmul(square, SQUARE))
    assert "dot_general" in text
    assert not faults(text)


@pytest.mark.parametrize("how", ["plain", pytest.param("exported", marks=runs_cuda_programs)])
@pytest.mark.usefixtures("accelerator_choices")
def test_wide_stages_and_einsums_against_the_joint(how, monkeypatch):
    """A small network earns no dense step, so the threshold is lowered."""
    make_steps_dense(monkeypatch, 12)
    rng = np.random.default_rng(700)
    net = random_network(rng, 8, zeros=0.1)
    distinct = random_data(rng, net, 10)
    data = jax.tree.map(lambda x: np.concatenate([x] * 110) if x.ndim == 2 else x, distinct)
    if how == "plain":
        monkeypatch.setattr(native, "kernel", lambda: None)
        found = jbn.marginals(net, data)
    else:
        text, call = export(jbn.marginals, net, data)
        assert re.search(r"dot_general.*x1100xf32>", text)
        assert not faults(text)
        found = call()
    for row in range(10):
        whole = oracle.joint(net, jax.tree.map(lambda x, row=row: x[row] if x.ndim == 2 else x, distinct))
        assert_allclose(np.exp(np.asarray(found.log_evidence)[row::10]), whole.sum(), rtol=1e-5)
        for v in net.variables if whole.sum() else ():
            right = oracle.over(net, whole, [v]) / whole.sum()
            assert_allclose(np.asarray(found[v])[row::10], np.tile(right, (110, 1)), atol=1e-6)


@runs_cuda_programs
def test_the_exported_gradient_and_explanation_against_the_joint():
    cases = [NET.from_codes(codes) for codes in np.asarray(CASES.codes)]
    right = jax.jit(jax.grad(lambda net: 2 * sum(jnp.log(oracle.joint(net, case, jnp).sum()) for case in cases[:6])))(
        NET
    )
    found = export(*CALLS["gradient"])[1]()
    for v in NET.variables:
        assert_allclose(found.table(v), right.table(v), atol=1e-4)
    best = export(*CALLS["most_probable"])[1]()
    assert_allclose(np.exp(best.log_prob), [oracle.joint(NET, case).max() for case in cases], rtol=1e-5)


@pytest.mark.skipif(not native.has_kernel(), reason="there is no CPU kernel")
@pytest.mark.parametrize("cases", [3, 1200])
@pytest.mark.usefixtures("accelerator_choices")
def test_a_table_on_the_host_does_not_wait_for_the_accelerators_compiler(cases, compilations):
    found = jbn.marginals(NET, {"Letter": [0, 1, None] * (cases // 3)})
    assert not compilations
    whole = oracle.joint(NET, CASE)
    assert_allclose(np.asarray(found["Grade"])[1], oracle.over(NET, whole, ["Grade"]) / whole.sum(), atol=1e-6)


@pytest.mark.usefixtures("accelerator_choices")
def test_a_large_tile_of_samples_against_the_joint():
    found = jbn.estimate(KEY, NET, CASE, 20_000, method=jbn.likelihood_weighting)
    whole = oracle.joint(NET, CASE)
    for v in NET.variables:
        assert_near(found[v], found.standard_errors[v], oracle.over(NET, whole, [v]) / whole.sum())


@pytest.mark.usefixtures("accelerator_choices")
def test_a_large_tile_of_sequences_against_the_joint():
    days = np.random.default_rng(0).integers(0, 2, (600, 3))
    unrolled = dynamic.unroll(UMBRELLA, 3)
    found = np.asarray(dynamic.smooth(UMBRELLA, {"Umbrella": days})["Rain"])
    for row in range(0, 600, 37):
        whole = oracle.joint(unrolled, unrolled.encode({f"Umbrella[{t}]": days[row, t] for t in range(3)}))
        right = [oracle.over(unrolled, whole, [f"Rain[{t}]"]) / whole.sum() for t in range(3)]
        assert_allclose(found[row], right, atol=1e-6)
