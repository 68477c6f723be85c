"""Loopy belief propagation."""

import jax
import numpy as np
import pytest
from models import binary, random_data, random_network
from numpy.testing import assert_allclose, assert_array_equal

import jbn


def polytree(rng, size=8):
    """Each variable is joined to one earlier variable, by an edge that points either way. Some entries are zero."""
    sizes, parents = rng.integers(2, 4, size), [[] for _ in range(size)]
    for v in range(1, size):
        child, parent = rng.permutation([v, rng.integers(v)])
        parents[child].append(parent)
    tables = [rng.dirichlet(np.ones(sizes[v]), sizes[parents[v]]) for v in range(size)]
    tables = [np.where(t < 0.1, 0, t) / np.where(t < 0.1, 0, t).sum(-1, keepdims=True) for t in tables]
    return jbn.network(
        jbn.Node(f"V{v}", jbn.Table(tables[v]), parents=[f"V{p}" for p in parents[v]], states=range(sizes[v]))
        for v in range(size)
    )


@pytest.mark.core
@pytest.mark.parametrize(("seed", "damping"), [(0, 0), (1, 0.25), (2, 0.7)])
def test_exact_on_polytrees(seed, damping):
    rng = np.random.default_rng(seed)
    net = polytree(rng)
    data = random_data(rng, net, 20)
    found, exact = jbn.loopy_propagation(net, data, damping=damping), jbn.marginals(net, data, method="enumeration")
    assert_array_equal(found.converged, np.isfinite(exact.log_evidence))
    assert_allclose(found._probabilities, exact._probabilities, atol=1e-4)
    assert_allclose(found.log_evidence, exact.log_evidence, atol=1e-4)


def test_t4_a_loop_makes_it_wrong():
    nodes = (
        binary("A", 0.5),
        binary("B", [0.1, 0.9], "A"),
        binary("C", [0.1, 0.9], "A"),
        binary("D", [0, 1, 1, 0], "B", "C"),
    )
    found = jbn.loopy_propagation(jbn.network(nodes), targets="D")
    assert found.converged
    assert_allclose(found["D"], 0.5, atol=1e-5)


@pytest.mark.parametrize("seed", range(2))
def test_a_belief_of_zero_is_a_proof(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, zeros=0.4)
    data = random_data(rng, net, 60)
    found, exact = jax.jit(jbn.loopy_propagation)(net, data), jbn.marginals(net, data, method="enumeration")
    assert (found._probabilities == 0).any()
    assert not (exact._probabilities[found._probabilities == 0] > 0).any()
    assert np.isneginf(exact.log_evidence[np.isneginf(found.log_evidence)]).all()


def test_damping_calms_an_oscillation():
    """Findings say that each pair of five variables differs, which cannot hold for all."""
    pairs = [(a, b) for a in range(5) for b in range(a)]
    causes = [binary(f"X{i}", 0.6) for i in range(5)]
    net = jbn.network([*causes, *(binary(f"E{a}{b}", [0.05, 0.95, 0.95, 0.05], f"X{a}", f"X{b}") for a, b in pairs)])
    evidence = {f"E{a}{b}": 1 for a, b in pairs}
    with pytest.warns(jbn.AccuracyWarning, match="did not converge in 200 steps"):
        found = jbn.loopy_propagation(net, evidence, damping=0, max_steps=200)
    assert (bool(found.converged), int(found.num_steps)) == (False, 200)
    assert found.change > 0.1
    assert jbn.loopy_propagation(net, evidence, damping=0.7, max_steps=200).converged


def test_vmap_over_parameters():
    def belief(p):
        net = jbn.examples.flu().replace({"Flu": jbn.Table([1 - p, p])})
        return jbn.loopy_propagation(net, {"Fever": 1, "Cough": 1})["Flu"][1]

    assert_allclose(jax.vmap(belief)(np.array([0.001, 0.5])), [0.473934, 900 / 901], atol=1e-4)


def test_bad_input():
    net = jbn.examples.sprinkler()
    with pytest.raises(jbn.ImpossibleEvidenceError):
        jbn.loopy_propagation(net, {"Sprinkler": 0, "Rain": 0, "Wet": 1})
    with pytest.raises(jbn.ArgumentError, match="damping"):
        jbn.loopy_propagation(net, damping=1)
