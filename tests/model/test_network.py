"""Building, changing and transforming a network."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from models import binary, chain, random_network
from numpy.testing import assert_allclose, assert_array_equal

import jbn

WET = [[0.9, 0.1, 0], [0.2, 0.5, 0.3]]


def lawn(table=WET, **changes):
    """Wet comes before its parent, and takes `changes`."""
    wet = {"name": "Wet", "cpd": jbn.Table(table), "parents": ["Rain"], "states": ["dry", "damp", "soaked"]}
    return jbn.network([jbn.Node(**wet | changes), jbn.Node("Rain", jbn.Table([0.8, 0.2]), states=["no", "yes"])])


def test_what_a_network_tells():
    net = lawn()
    assert (net.variables, net.states("Rain"), net.parents("Wet")) == (("Wet", "Rain"), ("no", "yes"), ("Rain",))
    assert (net.dag.edges, net.num_parameters, "Wet" in net, "wet" in net) == ((("Rain", "Wet"),), 5, True, False)
    assert_array_equal(net.table("Wet"), np.array(WET, net.table("Wet").dtype))
    assert_array_equal(net["Wet"].probs, net.table("Wet"))


@pytest.mark.parametrize("states", [range(3), [0.0, 1.0, 2.0], np.arange(3), jnp.arange(3.0)], ids=repr)
def test_states_are_strings(states):
    assert lawn(states=states).states("Wet") == ("0", "1", "2")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parents": ["Wet"]}, "cycle"),
        ({"parents": ["Snow"]}, "parent 'Snow'"),
        ({"parents": ["Rain", "Rain"]}, "parent twice"),
        ({"parents": {"Rain"}}, "not a set"),
        ({"parents": None}, "not None"),
        ({"states": ["a", "b", "a"]}, "'a' twice"),
        ({"states": [1, "1", 2]}, "'1' twice"),
        ({"states": ["a", " ", "b"]}, "blank"),
        ({"states": []}, "no states"),
        ({"states": "abc"}, "sequence of labels"),
        ({"states": {"a", "b", "c"}}, "sequence of labels"),
        ({"states": None}, "sequence of labels"),
        ({"cpd": WET}, "jbn.Table"),
    ],
)
def test_bad_nodes_name_the_variable(changes, message):
    with pytest.raises(jbn.ModelError, match=message) as caught:
        lawn(**changes)
    assert "'Wet'" in str(caught.value)
    assert caught.value.variable == "Wet"


@pytest.mark.parametrize("build", [lawn, lambda table: lawn().replace({"Wet": jbn.Table(table)})])
@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.transpose(WET), r"'Wet' has shape \(3, 2\).* \(2, 3\), with axes 'Rain', 'Wet'"),
        (WET[0], r"'Wet' has shape \(3,\)"),
        *(([WET[0], row], "'Wet' is not a rect") for row in ([1], [1, 0, None], ["1", "0", "0"], [1, 0, 0j])),
        *(([WET[0], [1, 0, x]], rf"\(Rain=yes\) .* 'Wet' holds {x}") for x in (-0.001, np.nan, np.inf)),
        *(([[x, 0, 0], WET[1]], rf"\(Rain=no\) .* 'Wet' sums to {x}") for x in (0, 0.989, 1.011, 100)),
    ],
)
def test_bad_tables_name_the_variable(build, table, message):
    with pytest.raises(jbn.ModelError, match=message):
        build(table)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lawn(name="Rain"), "Two nodes are named 'Rain'"),
        (lambda: lawn(name=3), "string"),
        (lambda: jbn.network([binary("A", [0, 1], "B"), binary("B", [0, 1], "A")]), "cycle: 'A' -> 'B' -> 'A'"),
        (lambda: jbn.network([]), "at least one"),
        (lambda: jbn.network(["A"]), "Node objects"),
        (lambda: jbn.network(binary("A", 0.5)), "list of Node"),
        (lambda: lawn().table("rain"), "Did you mean 'Rain'"),
        (lambda: lawn().replace({"Snow": jbn.Table([1])}), "Unknown variable 'Snow'"),
        (lambda: lawn().replace([jbn.Table(WET)]), "takes a mapping"),
        (lambda: lawn().constrain(chain(2).unconstrain()), "do not fit"),
        (lambda: jax.jit(lawn)(jnp.ones(3)), "'Wet' has shape"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(jbn.Error, match=message):
        call()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("row", [[0.33, 0.33, 0.33], [0.3333] * 3, [0.5, 0.51, 0]])
def test_rounded_rows_are_renormalised(row, dtype):
    assert_allclose(lawn(np.array([row, WET[1]], dtype)).table("Wet"), [np.divide(row, sum(row)), WET[1]], rtol=1e-6)


def test_a_network_is_immutable():
    table = np.array(WET, np.float32)
    net = lawn(table)
    table[:] = 0
    changed = net.replace({"Rain": jbn.Table([0, 1])})
    assert_allclose(net.table("Rain"), [0.8, 0.2])
    assert_allclose(net.table("Wet"), WET)
    assert_array_equal(changed.table("Rain"), [0, 1])
    assert_array_equal(changed.table("Wet"), net.table("Wet"))


def test_traced_tables_land_in_their_own_place():
    def tables(p):
        coin = jbn.Table([[1 - p, p], [p, 1 - p]])
        built = jbn.network([binary("X1", 0.5), jbn.Node("X2", coin, parents="X1", states=(0, 1)), binary("X3", 0.9)])
        replaced = chain(4).replace({"X4": coin, "X1": jbn.Table([0, 1]), "X2": coin})
        return [net.table(v)[..., 1].ravel() for net in (built, replaced) for v in net.variables]

    expected = [0.5, 0.25, 0.75, 0.9, 1, 0.25, 0.75, 0.01, 0.99, 0.25, 0.75]
    assert_allclose(np.concatenate(jax.jit(tables)(0.25)), expected, rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_free_parameters(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng)
    params, constrain = net.unconstrain(), jax.jit(jbn.Network.constrain)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params))
    same = constrain(net, params)
    moved = constrain(net, jax.tree.map(lambda x: np.asarray(x) + np.float32(rng.normal(500, 2, x.shape)), params))
    for v in net.variables:
        assert_allclose(same.table(v), net.table(v), rtol=1e-5)
        assert_allclose(np.asarray(moved.table(v)).sum(-1), 1, rtol=1e-6)
        assert_array_equal(np.asarray(moved.table(v)) == 0, np.asarray(net.table(v)) == 0)


def test_the_gradient_through_constrain_is_that_of_a_softmax():
    net = lawn()
    gradient = jax.jit(jax.grad(lambda params: net.constrain(params).table("Wet")[0, 0]))(net.unconstrain())
    assert_allclose(np.sort(np.concatenate(jax.tree.leaves(gradient))), [-0.09, *[0] * 6, 0.09], atol=1e-6)


def test_a_network_is_a_pytree_of_few_leaves():
    assert len(jax.tree.leaves(chain(50))) == len(jax.tree.leaves(chain(2)))
    assert jax.tree.structure(lawn()) == jax.tree.structure(lawn(WET[::-1]))
    assert jax.tree.structure(lawn()) != jax.tree.structure(lawn(states=range(3)))
    stack = jax.tree.map(lambda *leaves: jnp.stack(leaves), lawn(), lawn(WET[::-1]))
    assert_allclose(jax.vmap(lambda net: net.table("Wet"))(stack), [WET, WET[::-1]])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_copies_share_the_structure(clone):
    net = lawn()
    jbn.query(net, "Wet")
    assert jax.tree.structure(clone(net)) == jax.tree.structure(net)
    assert_allclose(jbn.query(clone(net), "Wet").values, [0.76, 0.18, 0.06], rtol=1e-6)


def test_printing():
    assert repr(lawn()).splitlines()[1:] == [
        "variable  states             parents",
        "Wet       dry, damp, soaked  Rain",
        "Rain      no, yes",
    ]
    assert repr(jax.tree.map(lambda _: None, lawn())) == repr(lawn())
    assert repr(chain(100)).startswith("Network: 100 variables, 99 edges, 199 parameters")
    assert repr(chain(100)).endswith("60 more rows")
    found = jbn.marginals(lawn(), {"Wet": "soaked"}, targets="Rain")
    assert repr(found) == "variable  state  probability\nRain      no     0\nRain      yes    1"
