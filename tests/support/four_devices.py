"""Four virtual devices against one. They must exist before JAX starts, so `test_mesh.py` runs this file on its own."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fits import ADAM, assert_close, assert_identical, cases, descent, em, sequences
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jbn
from jbn._engine.executors import chunks
from jbn._learning.gradient.loop import _compiled_steps
from jbn._learning.gradient.losses import RowLoss
from jbn._learning.gradient.objective import Objective
from jbn._learning.gradient.on_mesh import sharded as sharded_rows
from jbn._learning.gradient.rows import WeightedRows
from jbn._runtime.mesh import from_host

NET = jbn.examples.sprinkler()
AUTO = jax.make_mesh((4,), ("x",), (AxisType.Auto,))
EXPLICIT = jax.make_mesh((2, 2), ("x", "y"), (AxisType.Explicit,) * 2)
both_meshes = pytest.mark.parametrize("mesh", [AUTO, EXPLICIT], ids=["auto", "explicit"])


def sharded(data, mesh):
    return jax.device_put(data, NamedSharding(mesh, P(mesh.axis_names)))


def collectives(compiled):
    return set(re.findall(r" (all-gather|all-reduce|all-to-all|collective-permute)(?:-start)?\(", compiled.as_text()))


def score(net, data):
    return jax.grad(lambda net: jnp.nan_to_num(jbn.log_prob(net, data), neginf=0).sum())(net)


def test_a_concrete_batch_is_shared_out_unless_the_kernel_has_all_the_cores(monkeypatch, jax_executor):
    data, meshes, compiled = cases(NET, 10), [], chunks._compiled_on_mesh
    expected = jbn.marginals(NET, data), jbn.most_probable(NET, data).log_prob
    monkeypatch.setattr(chunks, "_compiled_on_mesh", lambda *given: meshes.append(given[-1]) or compiled(*given))
    with jax.set_mesh(EXPLICIT):
        assert_close((jbn.marginals(NET, data), jbn.most_probable(NET, data).log_prob), expected)
    assert_close(jbn.marginals(NET, jax.device_put(data, NamedSharding(EXPLICIT, P("x")))), expected[0])
    assert [mesh.size for mesh in meshes] == [4, 4, 4]


def test_a_concrete_batch_on_a_mesh():
    expected = jbn.marginals(NET, data := cases(NET, 2_000))
    with jax.set_mesh(EXPLICIT):
        assert_close(jbn.marginals(NET, data), expected)
    assert_close(jbn.marginals(NET, jax.device_put(data, NamedSharding(EXPLICIT, P("x")))), expected)


@both_meshes
def test_only_the_gradient_crosses_devices(mesh):
    data = cases(NET, 12)
    compiled = jax.jit(score).lower(NET, sharded(data, mesh)).compile()
    assert collectives(compiled) == {"all-reduce"}
    assert_close(compiled(NET, sharded(data, mesh)), score(NET, data))


@pytest.mark.big
def test_posteriors_stay_with_their_cases():
    net = jbn.examples.harvest()
    data = cases(net, 8)
    compiled = jax.jit(jbn.marginals).lower(net, sharded(data, EXPLICIT)).compile()
    found = compiled(net, sharded(data, EXPLICIT))
    assert collectives(compiled) <= {"all-reduce"}  # of whether all cases miss the same values
    assert found.log_evidence.sharding.shard_shape((8,)) == (2,)
    assert_close(found, jbn.marginals(net, data), 1e-3)


@pytest.mark.big
def test_an_uneven_batch_under_vmap_and_grad():
    data = cases(NET, 7)

    def total(net):
        return jnp.nan_to_num(jax.vmap(jbn.log_prob, (None, 0))(net, data), neginf=0).sum()

    with jax.set_mesh(EXPLICIT):
        found = jax.jit(jax.grad(total))(NET)
    assert_close(found, score(NET, data))


def test_inside_the_callers_shard_map():
    data = cases(NET, 12)
    mapped = jax.shard_map(score, mesh=AUTO, in_specs=(P(), P("x")), out_specs=P())
    assert_close(jax.jit(mapped)(NET, data), score(NET, data))


@pytest.mark.big
def test_sequences():
    dbn = jbn.examples.umbrella()
    data = dbn.encode(sequences(4))
    compiled = jax.jit(jbn.dynamic.smooth).lower(dbn, sharded(data, EXPLICIT)).compile()
    assert not collectives(compiled)
    assert_close(compiled(dbn, sharded(data, EXPLICIT)), jbn.dynamic.smooth(dbn, data))


@pytest.mark.big
def test_sequences_inside_the_callers_shard_map():
    dbn = jbn.examples.umbrella()
    data, slopes = dbn.encode(sequences(4)), jax.grad(lambda *both: jbn.dynamic.log_prob(*both).sum())
    mapped = jax.shard_map(slopes, mesh=AUTO, in_specs=(P(), P("x")), out_specs=P())
    assert_close(jax.jit(mapped)(dbn, data), slopes(dbn, data))


@pytest.mark.big
def test_sequences_in_fits():
    dbn, data = jbn.examples.umbrella(), sequences(6)
    expected = jbn.dynamic.fit_em(dbn, data, max_steps=3), jbn.dynamic.fit_gradient(dbn, data, ADAM, num_steps=3)
    with jax.set_mesh(EXPLICIT):
        found = jbn.dynamic.fit_em(dbn, data, max_steps=3), jbn.dynamic.fit_gradient(dbn, data, ADAM, num_steps=3)
    assert_close(found, expected)


@pytest.mark.big
@pytest.mark.parametrize("batch_size", [None, 16])
def test_no_row_of_a_gradient_fit_leaves_its_device(batch_size):
    objective, params = Objective(NET, None, 51.0, RowLoss((), 2**30), ()), NET.unconstrain()
    with from_host(AUTO):
        rows = WeightedRows(cases(NET, 51), None, 51, jax.random.key(0), batch_size)
        rows = sharded_rows(rows, 51, objective.loss, NET)
    steps = _compiled_steps.lower(ADAM, 4, objective, rows, (params, ADAM.init(params)), 0, 4)
    assert collectives(steps.compile()) == {"all-reduce"}


@pytest.mark.big
def test_enumeration_inside_the_callers_shard_map():
    data, ask = cases(NET, 12), partial(jbn.log_prob, NET, method="enumeration")
    assert_close(jax.jit(jax.shard_map(ask, mesh=AUTO, in_specs=P("x"), out_specs=P("x")))(data), ask(data))


def test_counts_are_exact():
    data, prior = cases(NET, 101, missing=0), jbn.Dirichlet(1.0)
    weights = np.random.default_rng(0).random(101)
    expected = jbn.posterior(NET, data, prior=prior), jbn.fit(NET, data, weights=weights)
    with jax.set_mesh(EXPLICIT):
        assert_identical(jbn.posterior(NET, data, prior=prior), expected[0])
        assert_close(jbn.fit(NET, data, weights=weights), expected[1], 1e-6)


@pytest.mark.big
def test_counting_under_jit():
    data = cases(NET, 100, missing=0)
    compiled = jax.jit(jbn.fit).lower(NET, sharded(data, EXPLICIT)).compile()
    assert collectives(compiled) == {"all-reduce"}
    assert_close(compiled(NET, sharded(data, EXPLICIT)), jbn.fit(NET, data))


@pytest.mark.filterwarnings("ignore::jbn.FitWarning")
@pytest.mark.parametrize("fit", [em, pytest.param(descent, marks=pytest.mark.big)])
def test_fits(fit):
    """With uneven parts, weights and impossible rows."""
    data, weights = cases(NET, 51), np.random.default_rng(0).random(51)
    expected = fit(NET, data, weights=weights)
    with jax.set_mesh(EXPLICIT):
        assert_close(fit(NET, data, weights=weights), expected)
    assert len(expected.impossible_rows)
