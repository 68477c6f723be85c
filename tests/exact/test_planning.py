"""Plans, pruning, the memory budget, and what gets compiled."""

import math

import jax
import networkx
import numpy as np
import pytest
from models import binary, chain, grid, random_codes, random_network
from numpy.testing import assert_allclose

import jbn


@pytest.fixture(scope="module")
def big_grid():
    return grid(50)


@pytest.mark.parametrize("seed", range(20))
def test_clusters_form_a_junction_tree(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, 25)
    plan = jbn.plan(net, elimination_order=rng.permutation(net.variables).tolist() if seed % 4 == 0 else None)
    clusters = [set(cluster) for cluster in plan.clusters]
    tree = networkx.empty_graph(len(clusters))
    tree.add_edges_from(plan.edges)
    assert networkx.is_forest(tree)
    assert sorted(plan.order) == sorted(net.variables)
    assert plan.width == max(map(len, clusters)) - 1
    assert not any(a < b for a in clusters for b in clusters)
    assert [set(s) for s in plan.separators] == [clusters[i] & clusters[j] for i, j in plan.edges]
    for v in net.variables:
        assert any({v, *net.parents(v)} <= cluster for cluster in clusters)
        assert networkx.is_connected(tree.subgraph(i for i, cluster in enumerate(clusters) if v in cluster))


@pytest.mark.parametrize("seed", range(20))
def test_a_plan_keeps_only_what_is_d_connected_to_the_target(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, 12)
    target, *observed = rng.permutation(net.variables)[:4].tolist()
    ancestral = set().union(*(net.dag.ancestors(v) for v in (target, *observed))) - {target, *observed}
    relevant = {v for v in ancestral if not net.dag.d_separated(v, target, observed)}
    assert set(jbn.plan(net, target, observed).order) == relevant | {target}


def test_a_given_order_is_followed():
    star = jbn.network([binary("Hub", 0.5), *(binary(f"X{i}", [0.1, 0.8], "Hub") for i in range(40))])
    assert jbn.plan(star).width == 1
    assert jbn.plan(star, elimination_order=["X3", "Hub"]).order[:2] == ("X3", "Hub")
    assert jbn.plan(star, elimination_order=["Hub"]).width == 40
    for evidence in ({}, {"X0": [0, None]}):
        with pytest.raises(jbn.IntractableError):
            jbn.marginals(star, evidence, elimination_order=["Hub"])


def test_a_plan_prints_its_cost_and_clusters():
    text = repr(jbn.plan(jbn.examples.sprinkler()))
    assert "4 variables, width 2" in text
    assert "Sprinkler, Rain, Wet" in text


@pytest.mark.big
def test_all_marginals_of_a_large_grid_are_refused(big_grid):
    for evidence in (None, {"0_0": [0, 1]}):
        with pytest.raises(jbn.IntractableError, match=r"budget is 4 GiB.*Fewer `targets`") as caught:
            jbn.marginals(big_grid, evidence)
        assert isinstance(caught.value, MemoryError)
    assert jbn.plan(big_grid).width >= 50
    with pytest.raises(jbn.IntractableError, match="Enumeration"):
        jbn.log_prob(big_grid, {}, method="enumeration")


def corner_of(net, side):
    names = [f"{i}_{j}" for i, j in np.ndindex(side, side)]
    return jbn.network(jbn.Node(v, net[v], parents=net.parents(v), states=net.states(v)) for v in names)


def test_local_queries_on_a_large_grid_answer(big_grid):
    expected = jbn.query(corner_of(big_grid, 3), "1_1", {"2_2": [0, 1]}, method="enumeration").values
    assert_allclose(jbn.query(big_grid, "1_1", {"2_2": 1}).values, expected[1], rtol=1e-5)
    assert_allclose(jbn.query(big_grid, "1_1", {"2_2": [0, 1]}).values, expected, rtol=1e-5)
    found = jax.jit(lambda net, data: jbn.marginals(net, data, targets="1_1"))(
        big_grid, big_grid.encode({"2_2": [0, 1]})
    )
    assert_allclose(found["1_1"], expected, rtol=1e-5)


FENCE = {f"{i}_{j}": 1 for i, j in np.ndindex(3, 3) if 2 in (i, j)}


@pytest.mark.parametrize("far", [1, [1, 0]])
def test_d_separated_evidence_is_pruned(big_grid, far):
    expected = jbn.query(corner_of(big_grid, 3), "1_1", FENCE, method="enumeration").values
    found = jbn.query(big_grid, "1_1", FENCE | {"49_49": far}).values
    assert_allclose(found, np.broadcast_to(expected, found.shape), rtol=1e-5)


@pytest.mark.parametrize("far", [1, pytest.param([1, 0], marks=pytest.mark.slow)])
def test_evidence_that_is_too_dear_to_check(far):
    net, evidence = grid(40, zeros=True), FENCE | {"39_39": far}
    with pytest.raises(jbn.IntractableError, match="check_evidence=False"):
        jbn.query(net, "1_1", evidence)
    with pytest.raises(jbn.IntractableError, match="check_evidence=False"):
        jbn.marginals(net, evidence, targets="1_1")
    found = jbn.marginals(net, evidence, targets="1_1", check_evidence=False)
    expected = jbn.query(corner_of(net, 3), "1_1", FENCE, method="enumeration").values
    assert_allclose(found["1_1"], np.broadcast_to(expected, found["1_1"].shape), rtol=1e-5)
    assert np.isnan(found.log_evidence).all()


def test_complete_cases_need_no_elimination():
    net = grid(30)
    codes = random_codes(np.random.default_rng(0), net, 3, observed=1)
    columns = dict(zip(net.variables, codes.T, strict=True))
    entries = [np.asarray(net.table(v))[(*map(columns.get, net.parents(v)), columns[v])] for v in net.variables]
    assert_allclose(jbn.log_prob(net, net.from_codes(codes)), np.log(entries, dtype=float).sum(0), rtol=1e-6)


@pytest.mark.parametrize("evidence", [{}, pytest.param({"0_0": [0, None] * 5}, marks=pytest.mark.big)])
def test_the_budget_can_be_changed(evidence):
    net = grid(7)
    peak = jbn.plan(net).peak_bytes
    with pytest.raises(jbn.IntractableError, match="memory_budget"):
        jbn.marginals(net, evidence, memory_budget=1000)
    tight = jbn.marginals(net, evidence, memory_budget=peak // 3)
    assert_allclose(tight["6_6"], jbn.marginals(net, evidence, memory_budget=math.inf)["6_6"], rtol=1e-6)


def test_a_joint_that_is_too_large_is_refused():
    net = chain(70)
    for evidence in ({}, {"X1": [0, 1]}, dict.fromkeys(net.variables, 0)):
        with pytest.raises(jbn.IntractableError):
            jbn.query(net, net.variables, evidence)


def test_a_table_with_many_one_state_parents():
    roots = [jbn.Node(f"R{i}", jbn.Table([1]), states=["only"]) for i in range(55)]
    child = jbn.Node(
        "Y", jbn.Table(np.reshape([0.25, 0.75], (1,) * 55 + (2,))), parents=[r.name for r in roots], states=(0, 1)
    )
    net = jbn.network([*roots, child])
    assert_allclose(jbn.marginals(net)["Y"], [0.25, 0.75])
    assert_allclose(jbn.marginals(net, {"Y": [1, None]})["Y"], [[0, 1], [0.25, 0.75]])


def test_single_cases_compile_nothing(compilations):
    rng = np.random.default_rng(0)
    net = random_network(rng, 12, zeros=0)
    for _ in range(20):
        first, second, *observed = rng.permutation(net.variables)[:5].tolist()
        evidence = {v: net.states(v)[0] for v in observed}
        repr((jbn.query(net, [first, second], evidence), jbn.most_probable(net, evidence), jbn.log_prob(net, evidence)))
        jbn.marginals(net, evidence)[first]
    assert not compilations


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator has a program for each bucket of sizes")
def test_new_evidence_batch_sizes_and_copies_of_a_network_compile_nothing(jax_executor, compilations):
    net, rng = chain(9), np.random.default_rng(0)
    jbn.marginals(net, {"X1": [0] * 10})
    assert compilations
    compilations.clear()
    for cases in (7, 33, 50_000):
        jbn.marginals(chain(9), net.from_codes(random_codes(rng, net, cases)))["X2"]
        jbn.marginals(chain(9, flip=0.2), {f"X{cases % 9 + 1}": [1] * cases})
    assert not compilations


def test_a_jitted_function_is_traced_once_for_equal_structures():
    traces = []
    function = jax.jit(lambda net, data: traces.append(1) or jbn.log_prob(net, data))
    for flip in (0.1, 0.3):
        net = chain(3, flip)
        assert_allclose(function(net, net.encode({"X1": 0, "X2": 1})), np.log(flip / 2), rtol=1e-6)
    assert len(traces) == 1


def test_a_batch_of_many_chunks_keeps_its_order_and_shape():
    net = chain(30)
    first = np.random.default_rng(0).integers(0, 2, (3, 20_001))
    found = jbn.marginals(net, {"X1": first})
    assert_allclose(found["X2"][..., 1], np.where(first, 0.99, 0.01), rtol=1e-6)
    gradient = jax.grad(lambda net: jbn.log_prob(net, {"X1": first}).sum())(net)
    assert_allclose(gradient.table("X1")[1], 2 * first.sum() - first.size, atol=0.1)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
@pytest.mark.parametrize("method", ["elimination", "enumeration"])
def test_empty_batches(wrap, method):
    net = jbn.examples.student()

    def everything(net, data):
        found, best = jbn.marginals(net, data, method=method), jbn.most_probable(net, data, method=method)
        return (
            found["Grade"],
            found.log_evidence,
            jbn.query(net, ["Grade", "SAT"], data, method=method).values,
            best.data.codes,
        )

    assert [x.shape for x in wrap(everything)(net, net.encode({"SAT": []}))] == [(0, 3), (0,), (0, 3, 2), (0, 5)]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_no_evidence_has_probability_one(wrap):
    net = jbn.examples.student()
    assert wrap(jbn.log_prob)(net, net.encode({})) == 0
    assert_allclose(wrap(jbn.log_prob)(net, net.from_codes(np.full((2, 5), -1), observed=())), 0, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: jbn.query(net, "Gade"), "Did you mean 'Grade'"),
        (lambda net: jbn.query(net, ["SAT", "SAT"]), "named twice"),
        (lambda net: jbn.query(net, []), "empty"),
        (lambda net: jbn.query(net, {"SAT": 1}, "Grade"), "swapped"),
        (lambda net: jbn.marginals(net, method="gibbs"), "'elimination' or 'enumeration'"),
        (lambda net: jbn.marginals(net, memory_budget="4GB"), "number of bytes"),
        (lambda net: jbn.marginals(net, elimination_order=["Nope"]), "Unknown variable 'Nope'"),
        (lambda net: jbn.marginals(net)["Nope"], "Unknown variable 'Nope'"),
        (lambda net: jbn.marginals("alarm.bif"), "must be a Network"),
        (lambda net: jbn.marginals(net, np.zeros((2, 5), int)), "from_codes"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(jbn.Error, match=message):
        call(jbn.examples.student())


def test_zeros_that_cannot_touch_the_evidence_are_not_checked():
    wide = grid(30)
    nodes = [jbn.Node(v, wide[v], parents=wide.parents(v), states=(0, 1)) for v in wide.variables]
    net = jbn.network([*nodes, jbn.Node("Z", jbn.Table([1, 0]), states=(0, 1))])
    near = {"0_1": 1, "1_0": 0}
    expected = jbn.query(net, "0_0", near).values
    assert_allclose(jbn.query(net, "0_0", near | {"29_29": [0, 1]}).values, [expected] * 2, rtol=1e-6)
    assert_allclose(jbn.query(net, "0_0", near | {"29_29": {1}}).values, expected, rtol=1e-6)
    with pytest.raises(jbn.ImpossibleEvidenceError):
        jbn.query(net, "0_0", near | {"29_29": set()})


def test_an_order_may_be_an_array_and_a_budget_any_number():
    net = jbn.examples.sprinkler()
    assert jbn.plan(net, elimination_order=np.array(["Wet", "Rain"])).order[:2] == ("Wet", "Rain")
    assert jbn.log_prob(net, {"Cloudy": 1}, memory_budget=10**400) == pytest.approx(np.log(0.5))


def test_many_joint_posteriors_of_one_case_are_planned_together():
    ranking = jbn.decision.rank_tests(chain(80, 0.1), jbn.decision.Roles(), "X80")
    assert ranking.best == "X79"
    assert_allclose(ranking["X79"], 0.531004, rtol=1e-5)
