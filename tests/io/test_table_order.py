"""aGrUM lists a table with the first parent fastest, and its files do not always show that."""

import re
import warnings

import numpy as np
import pytest
from models import shared

import jbn
from jbn import Node, Table


@pytest.fixture(scope="module")
def gum():
    with warnings.catch_warnings(action="ignore"):
        return pytest.importorskip("pyagrum")


def uneven():
    rng, sizes = np.random.default_rng(0), {"A": 2, "B": 3, "C": 4, "D": 2}
    parents = {"A": "", "B": "A", "C": "BA", "D": "ACB"}
    return jbn.network(
        Node(
            v,
            Table(rng.dirichlet(np.ones(size), [sizes[p] for p in parents[v]])),
            parents=[*parents[v]],
            states=[*"wxyz"[:size]],
        )
        for v, size in sizes.items()
    )


def assert_same_tables(found, net):
    for v in net.variables:
        axes = [*map(found.parents(v).index, net.parents(v)), len(net.parents(v))]
        np.testing.assert_allclose(np.transpose(found.table(v), axes), net.table(v), atol=2e-6)


def saved_again(gum, net, tmp_path, loaded_from, saved_as=".xdsl"):
    jbn.write(net, first := tmp_path / f"first{loaded_from}", portable=True)
    gum.saveBN(gum.loadBN(str(first)), str(second := tmp_path / f"second{saved_as}"))
    return second


@pytest.mark.parametrize("version", ["3.3.1", "3.3.2", "1.9.0", "4.0.0.dev1"])
@pytest.mark.parametrize("loaded_from", [".xdsl", ".bif", ".net", ".bifxml"])
def test_xdsl_of_any_version_warns_and_the_remedy_gives_the_tables(gum, loaded_from, version, tmp_path):
    path = saved_again(gum, uneven(), tmp_path, loaded_from)
    path.write_text(path.read_text().replace(f"aGrUM {gum.__version__}", f"aGrUM {version}"))
    theirs = jbn.convert.from_pyagrum(gum.loadBN(str(path)))
    with pytest.warns(jbn.FormatWarning, match=f"saved by aGrUM {version}.* 'C', 'D'.*first_parent_fastest=False"):
        assert_same_tables(jbn.read(path), theirs)
    assert_same_tables(jbn.read(path, first_parent_fastest=loaded_from != ".xdsl"), uneven())


@pytest.mark.parametrize("arcs", ["A->D;B->D;C->D", "C->D;A->D;B->D", "B->D;C->D;A->D"])
@pytest.mark.parametrize("suffix", [".xdsl", ".uai"])
def test_a_network_built_in_pyagrum_has_the_first_parent_fastest(gum, arcs, suffix, tmp_path):
    model = gum.fastBN(f"A[2];B[3];C[4];D[2];{arcs}")
    gum.saveBN(model, str(path := tmp_path / f"model{suffix}"))
    found, expected = jbn.read(path, first_parent_fastest=True), jbn.convert.from_pyagrum(model)
    names = [*"0123"] if suffix == ".uai" else [*"ABCD"]
    np.testing.assert_allclose(jbn.query(found, names).values, jbn.query(expected, [*"ABCD"]).values, atol=1e-6)


def test_uai_that_passed_through_pyagrum_keeps_the_order_of_the_format(gum, tmp_path):
    path = saved_again(gum, uneven(), tmp_path, ".uai", ".uai")
    with pytest.raises(jbn.FormatError, match=r"Use False .* if pyAgrum had loaded"):
        jbn.read(path)
    found = jbn.read(path, first_parent_fastest=False)
    np.testing.assert_allclose(jbn.query(found, [*"0123"]).values, jbn.joint(uneven()).values, atol=1e-6)


def test_water_comes_back_from_pyagrum(gum, tmp_path):
    path = saved_again(gum, water := jbn.read(shared("files/xdsl/genie_Water.xdsl")), tmp_path, ".xdsl")
    with pytest.warns(jbn.FormatWarning, match="and 6 more"):
        jbn.read(path)
    assert_same_tables(jbn.read(path, first_parent_fastest=False), water)


def test_there_is_no_warning_where_both_orders_give_the_same_tables(gum, tmp_path):
    roots = [Node(v, Table([0.3, 0.7]), states=["no", "yes"]) for v in "AB"]
    net = jbn.network([*roots, Node("C", jbn.Deterministic("or"), parents=["A", "B"], states=["no", "yes"])])
    assert_same_tables(jbn.read(saved_again(gum, net, tmp_path, ".xdsl")), net)


def test_net_of_agrum_without_its_comments_takes_the_order_that_is_given(gum, tmp_path):
    path = saved_again(gum, uneven(), tmp_path, ".bif", ".net")
    path.write_text(re.sub("%.*", "", path.read_text()))
    with pytest.raises(jbn.FormatError, match=r"first_parent_fastest=True, as aGrUM 0.17 needs, or with False"):
        jbn.read(path)
    assert_same_tables(jbn.read(path, first_parent_fastest=False), uneven())
