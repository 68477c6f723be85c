"""The schedule, the tiles and the arithmetics that an accelerator gets, run on whatever device is here."""

import math
import pickle
import re
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from executors import ACCELERATOR, batches_on, make_steps_dense
from models import binary, chain, random_codes, random_network, shared
from numpy.testing import assert_allclose
from tasks import random_task

import jbn
from jbn._budget import MEMORY_BUDGET
from jbn._engine import Source
from jbn._engine.executors import sizing, tiling
from jbn._engine.executors.arithmetic import Scaled, Wide
from jbn._exact import Need, Question
from jbn._exact.routes.batch import Batch
from jbn._model import expansion_of
from jbn._model.data import cases_of


@pytest.fixture(scope="module", autouse=True)
def accelerator():
    with batches_on("accelerator"):
        yield


def marginals_task(net, cases=1024, budget=MEMORY_BUDGET):
    data = cases_of(net.from_codes(np.resize(np.int8([0, -1]), (len(net.variables), cases)).T))
    question = Question(tuple((v,) for v in range(len(net.variables))), (), Need.PROBABILITY, None, budget)
    batch = Batch(model := expansion_of(net), data, question)
    return batch.task(Source.INDICATORS, np.dtype(np.float32)), batch.inputs(model.entries, np.ones(cases))


def first_sweep(net, platform=ACCELERATOR, **options):
    return sizing.Sizing(*marginals_task(net, **options), platform).first()


def cuda_text(function, *arguments):
    return jax.export.export(jax.jit(function), platforms=["cuda"])(*arguments).mlir_module()


@pytest.mark.parametrize("name", ["alarm", "insurance", "hailfinder", "pathfinder", "andes", "pigs"])
def test_a_level_is_one_stage_with_little_padding_and_slots_are_reused(name):
    schedule = first_sweep(jbn.read(shared(f"networks/{name}.bif.gz"))).schedule
    blocks = [block for stage in schedule.indices.stages for block in stage.blocks]
    term_tables = [block for block in blocks if block.a.shape[3] == block.b.shape[3] == 1]
    assert sum(x.b.size for x in term_tables) <= 1.5 * sum(np.count_nonzero(x.b) for x in term_tables)
    assert sum(len(stage.first_slots) for stage in schedule.indices.stages) < 50
    assert schedule.num_slots < 0.8 * sum(block.num_results * len(block.a) for block in blocks)


def test_a_deep_program_is_one_loop():
    (stage,) = first_sweep(chain(600)).schedule.indices.stages
    assert len(stage.first_slots) > 160


def test_tiles_follow_the_budget_or_else_the_memory_of_the_device(monkeypatch):
    card = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 64 * 2**30})
    with monkeypatch.context() as patch:
        patch.setattr(jax, "local_devices", lambda backend: [card])
        large = sizing.Platform.accelerator("cuda")
    net = jbn.read(shared("networks/pathfinder.bif.gz"))
    _, inputs = marginals_task(net)
    for platform, budget, allowed in [
        (large, MEMORY_BUDGET, 32 * 2**30),
        (large, pickle.loads(pickle.dumps(MEMORY_BUDGET)), 32 * 2**30),
        (large, 4 * 2**30, 4 * 2**30),
        (large, 2**28, 2**28),
        (sizing.Platform.accelerator("no such platform"), MEMORY_BUDGET, 4 * 2**30),
    ]:
        sweep = first_sweep(net, platform, budget=budget)
        assert allowed / 4 < sweep.tile * sweep.bytes_per_case(inputs) <= allowed / 2


def test_a_float32_network_needs_no_float64_and_has_one_branch():
    net = jbn.examples.student()
    data = net.from_codes(random_codes(np.random.default_rng(0), net, 12))
    gradient = jax.grad(lambda params, data: jbn.log_prob(net.constrain(params), data).sum())
    for text in cuda_text(jbn.marginals, net, data), cuda_text(gradient, net.unconstrain(), data):
        assert "xf64>" not in text
        assert len(re.findall(r"stablehlo\.(case|if)\b", text)) == 1


def test_networks_whose_ordinary_cases_leave_float32_go_straight_to_wide_float32():
    pairs = (jbn.Factor({f"X{i}": [0, 1], f"X{i + 1}": [0, 1]}, [[1.2, 1], [1, 1.2]]) for i in range(36))
    for net in jbn.read(shared("networks/andes.bif.gz")), jbn.markov_network(pairs):
        choice = sizing.Sizing(*marginals_task(net), ACCELERATOR)
        assert choice.first().arithmetic == Wide(jnp, np.float32)
        assert not choice.has_fallback


def test_an_einsum_in_float32_tells_a_true_zero_from_an_underflow():
    base, (one, small) = Scaled(np.float32), np.float32([1, 2.0**-120])
    a, b = base.lift(np.float32([[small, 0], [0, small], [one, 0]])), base.lift(np.float32([[small, 0]]))
    found = base.log(base.renormalize(base.contract("ri,ci->rc", a, b)))
    assert_allclose(found[:, 0], [np.nan, -np.inf, -120 * math.log(2)], rtol=1e-6)


def unlikely_findings(count=12, chance=2.0**-25):
    """Each finding has that chance given H=0, and 1/2 given H=1. H=2 rules it out."""
    cause = jbn.Node("H", jbn.Table([0.5, 0.25, 0.25]), states=range(3))
    table = jbn.Table([[1 - chance, chance], [0.5, 0.5], [1, 0]])
    return jbn.network([cause, *(jbn.Node(f"E{i}", table, parents=["H"], states=(0, 1)) for i in range(count))])


@pytest.mark.parametrize("dense", [False, pytest.param(True, marks=pytest.mark.big)])
def test_float32_keeps_its_digits_and_its_zeros_on_both_sides_of_its_range(dense, monkeypatch):
    """P(evidence) goes from 1 to 2^-300. Five cases pass the limit, and they fill several tiles of the fallback."""
    if dense:
        make_steps_dense(monkeypatch, 0)
    monkeypatch.setattr(sizing, "_MAX_TILE", 4)
    monkeypatch.setattr(sizing, "_MAX_FALLBACK_TILE", 2)
    net, counts = unlikely_findings(), np.array([8, 0, 12, 1, 2, 9, 3, 4, 5, 10, 6, 7, 11])
    findings = np.where(np.arange(12) < counts[:, None], 1, -1)
    free, fixed = (net.from_codes(np.column_stack([np.full(13, h), findings])) for h in (-1, 0))
    marginals = jax.jit(lambda data: jbn.marginals(net, data))

    weights = np.column_stack([0.5 * 2.0 ** (-25.0 * counts), 0.25 * 0.5**counts, 0.25 * (counts == 0)])
    assert_allclose(marginals(free)["H"], weights / weights.sum(1, keepdims=True), rtol=2e-6, atol=2.0**-126)
    assert (np.asarray(marginals(free)["H"])[counts > 0, 2] == 0).all()
    assert_allclose(marginals(fixed).log_evidence, np.log(weights[:, 0]), rtol=1e-6)

    gradient = jax.jit(jax.grad(lambda net: jbn.log_prob(net, fixed).sum()))(net)
    assert_allclose(gradient.table("H"), [13, -13, -13], rtol=1e-5)


def test_scaled_float32_is_right_or_nan():
    rng, base = np.random.default_rng(0), Scaled(np.float32)
    a, b = np.float32(rng.uniform(1, 2, (2, 3, 4000)) * 2.0 ** rng.integers(-126, 1, (2, 3, 4000)))
    a *= rng.random(a.shape) < 0.6
    square = base.renormalize(base.multiply(base.lift(a), base.lift(a)))
    found = np.asarray(base.log(base.renormalize(base.multiply(square, base.lift(b)).sum(0))))
    with np.errstate(divide="ignore"):
        right = np.log((a.astype(float) ** 2 * b).sum(0))
    is_answered = ~np.isnan(found)
    assert_allclose(found[is_answered], right[is_answered], rtol=1e-6, atol=1e-6)
    assert is_answered[(right > -177 * math.log(2)) & (np.where(a > 0, a, 1).min(0) > 2.0**-88)].all()
    assert is_answered[right == -np.inf].all()
    assert not is_answered.all()


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.big) for seed in range(1, 6))])
def test_wide_float32_against_the_joint(seed, monkeypatch):
    monkeypatch.setattr(sizing, "_MAX_SCALED_BITS", {np.float32: -1, np.float64: -1})
    make_steps_dense(monkeypatch, 12)
    rng = np.random.default_rng(800 + seed)
    net = random_network(rng, 6, zeros=0.1, max_states=7)
    data = net.from_codes(random_codes(rng, net, 6))
    found = jax.jit(lambda data: jbn.marginals(net, data))(data)
    for row in range(6):
        whole = oracle.joint(net, data[row])
        assert_allclose(np.exp(found.log_evidence[row]), whole.sum(), rtol=1e-5)
        for v in net.variables if whole.sum() else ():
            assert_allclose(found[v][row], oracle.over(net, whole, [v]) / whole.sum(), rtol=1e-5)


def test_the_zeros_of_a_traced_network_are_used_and_checked(monkeypatch):
    def with_link(p):
        return jbn.network([binary("A", 0.5), binary("B", [p, 1 - p], "A"), binary("C", [0.2, 0.9], "B")])

    guesses, first = [], sizing.Sizing.first
    monkeypatch.setattr(sizing.Sizing, "first", lambda self: guesses.append(first(self).is_guess) or first(self))
    compiled, data = jax.jit(jbn.marginals), with_link(0).encode({"A": [0, 1, None]})
    for p in 0, 0.25:
        right = np.array([0.2 + 0.7 * p, 0.9 - 0.7 * p, 0.55])
        assert_allclose(compiled(with_link(p), data)["C"][:, 1], right, rtol=1e-6)
    assert guesses == [True]


@pytest.mark.big
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("logs", [False, True])
@pytest.mark.parametrize("kind", ["posteriors", "gradient in tables", "gradient in weights"])
def test_float32_in_overlapping_tiles_against_float64(kind, logs, seed, monkeypatch):
    monkeypatch.setattr(sizing, "_MAX_TILE", 32)
    task, inputs = random_task(seed, kind, logs=logs)
    inputs = inputs._replace(weights=inputs.weights.astype(np.float32), tables=inputs.tables.astype(np.float32))
    with jax.enable_x64(True):
        right, found = (
            jax.jit(tiling.run_traced, static_argnums=(0, 2))(replace(task, dtype=np.dtype(dtype)), inputs, ACCELERATOR)
            for dtype in (np.float64, np.float32)
        )
    right, found = jax.tree.map(np.asarray, (right, found))
    assert_allclose(found[0], right[0], rtol=1e-6, atol=1e-6)
    fits = np.abs(right[1]) < 1e38
    assert_allclose(found[1][fits], right[1][fits], rtol=1e-4, atol=1e-4)
