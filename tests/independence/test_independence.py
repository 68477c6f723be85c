import itertools

import networkx
import numpy as np
import pytest
from models import binary, chain, random_dag, random_network, random_tables
from numpy.testing import assert_allclose

import jbn
from jbn import independence
from jbn.independence import Statement

STUDENT = jbn.examples.student()
XOR = jbn.network([binary("A", 0.5), binary("B", 0.5), binary("C", [0, 1, 1, 0], "A", "B")])


def all_statements(variables):
    for roles in itertools.product(range(4), repeat=len(variables)):
        x, y, z = ([v for v, r in zip(variables, roles, strict=True) if r == role] for role in range(3))
        if x and y:
            yield Statement(x, y, z)


def as_networkx(dag):
    graph = networkx.DiGraph(dag.edges)
    graph.add_nodes_from(dag.variables)
    return graph


def test_student():
    dag = STUDENT.dag
    assert dag.active_trail("Intelligence", "Difficulty") is None
    for given in ("Grade", "Letter"):
        assert dag.active_trail("SAT", "Difficulty", given) == ("SAT", "Intelligence", "Grade", "Difficulty")
    assert dag.v_structures() == (("Difficulty", "Grade", "Intelligence"),)
    assert dag.is_polytree()
    assert not jbn.examples.sprinkler().dag.is_polytree()
    assert independence.local_independences(STUDENT)["Letter"] == Statement(
        "Letter", ["SAT", "Intelligence", "Difficulty"], "Grade"
    )


@pytest.mark.parametrize(
    ("net", "target", "evidence", "kinds"),
    [
        (STUDENT, "Letter", ["Intelligence"], [("causal",)]),
        (STUDENT, "Intelligence", ["Grade"], [("evidential",)]),
        (STUDENT, "Intelligence", ["Letter", "Difficulty"], [("evidential",), ("explaining away",)]),
        (STUDENT, "Intelligence", ["Difficulty"], [()]),
        (STUDENT, "SAT", ["Letter"], [("common cause",)]),
        (STUDENT, "SAT", ["Grade", "Difficulty"], [("common cause",), ("explaining away",)]),
        (
            jbn.examples.sprinkler(),
            "Rain",
            ["Sprinkler", "Wet"],
            [("common cause", "explaining away"), ("evidential",)],
        ),
    ],
)
def test_kinds_of_reasoning(net, target, evidence, kinds):
    assert list(independence.reasoning(net, target, evidence).values()) == kinds


@pytest.mark.parametrize("seed", range(12))
def test_d_separation_is_numerical_independence(seed):
    rng = np.random.default_rng(seed)
    dag = random_dag(rng, 5)
    net, graph = random_tables(rng, dag), as_networkx(dag)
    separations = {s for s in all_statements(dag.variables) if networkx.is_d_separator(graph, s.x, s.y, s.given)}
    assert independence.independences(dag) == independence.independences(net, tol=1e-9) == separations
    assert independence.is_perfect_map(dag, net, tol=1e-9)
    assert independence.closure(independence.local_independences(dag).values()) == separations
    assert all(independence.axioms(dag).values())
    for s in list(all_statements(dag.variables))[seed::9]:
        assert independence.independent(net, s.x, s.y, s.given, tol=1e-9) == (s in separations)
        trail = dag.active_trail(s.x, s.y, s.given)
        assert (trail is None) == (s in separations)
        if trail:
            assert trail[0] in s.x
            assert trail[-1] in s.y
            assert networkx.is_simple_path(graph.to_undirected(), list(trail))
            for a, b, c in zip(trail, trail[1:], trail[2:], strict=False):
                collides = {a, c} <= set(dag.parents(b))
                assert bool(s.given & {b, *dag.descendants(b)}) if collides else b not in s.given


@pytest.mark.parametrize("seed", range(25))
def test_the_cpdag_holds_what_all_equivalent_graphs_share(seed):
    dag = random_dag(np.random.default_rng(seed), 5, 0.6)
    equivalent = []
    for order in itertools.permutations(dag.variables):
        edges = [sorted(edge, key=order.index) for edge in dag.edges]
        other = jbn.DAG({v: [a for a, b in edges if b == v] for v in order})
        same = set(other.v_structures()) == set(dag.v_structures())
        assert dag.markov_equivalent(other) == same
        equivalent += [set(other.edges)] * same
    shared = set.intersection(*equivalent)
    assert dag.cpdag() == jbn.PDAG(shared, set(dag.edges) - shared, variables=dag.variables)
    moral = networkx.moral_graph(as_networkx(dag))
    assert dag.moral_graph() == jbn.Graph(moral.edges, variables=moral.nodes)
    assert dag.is_polytree() == networkx.is_forest(as_networkx(dag))


def plain_closure(statements, intersection):
    held = {(s.x, s.y, s.given) for s in statements}
    while True:
        new = {(y, x, z) for x, y, z in held}
        new |= {(x, y - {w}, given) for x, y, z in held if len(y) > 1 for w in y for given in (z, z | {w})}
        for (x, y, z), (same, w, other) in itertools.product(held, repeat=2):
            if x == same and not y & w:
                new |= {(x, y | w, z)} if other == z | y else set()
                new |= {(x, y | w, z - w)} if intersection and w <= z and other == z - w | y else set()
        if new <= held:
            return {Statement(*triple) for triple in held}
        held |= new


@pytest.mark.parametrize("intersection", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_closure_against_the_axioms_as_written(seed, intersection):
    rng, everything = np.random.default_rng(seed), list(all_statements("ABCD"))
    statements = [everything[i] for i in rng.choice(len(everything), 4)]
    closed = independence.closure(statements, intersection=intersection)
    assert closed == plain_closure(statements, intersection)
    obeyed = independence.axioms(closed)
    assert obeyed.pop("intersection") == (closed == plain_closure(closed, True))
    assert all(obeyed.values())


def test_each_axiom_can_fail():
    def broken(*statements):
        both = [*statements, *(Statement(s.y, s.x, s.given) for s in statements)]
        return [name for name, holds in independence.axioms(both).items() if not holds]

    assert not independence.axioms([Statement("A", "B")])["symmetry"]
    assert broken(Statement("A", ["B", "C"]), Statement("A", "B"), Statement("A", "C")) == ["weak union"]
    assert broken(Statement("A", ["B", "C"]), Statement("A", "B", "C"), Statement("A", "C", "B")) == ["decomposition"]
    assert broken(Statement("A", "B"), Statement("A", "C", "B")) == ["contraction"]
    assert broken(Statement("A", "B", "C"), Statement("A", "C", "B")) == ["intersection"]


def test_independence_that_the_graph_does_not_show():
    assert independence.independent(XOR, "A", "C")
    assert not independence.independent(XOR, ["A", "B"], "C")
    assert not independence.directly_dependent(XOR, "A", "C")
    assert independence.is_i_map(XOR.dag, XOR)
    assert not independence.is_perfect_map(XOR.dag, XOR)
    assert independence.directly_dependent(STUDENT, "Grade", "Letter")
    switch = jbn.network([binary("S", 0.5), binary("A", 0.3), binary("B", [0.2, 0.2, 0.1, 0.9], "S", "A")])
    assert independence.independent(switch, "A", "B", evidence={"S": 0})
    assert not independence.independent(switch, "A", "B", evidence={"S": 1})


def test_rare_events_count():
    assert not independence.independent(jbn.network([binary("A", 1e-9), binary("B", [1e-9, 1e-7], "A")]), "A", "B")


def test_order_changes_the_number_of_parameters():
    net, calls = jbn.examples.burglary(), ["MaryCalls", "JohnCalls"]
    orders = net.variables, [*calls, "Alarm", "Burglary", "Earthquake"], [*calls, "Earthquake", "Burglary", "Alarm"]
    for model in (net, jbn.joint(net)):
        assert [independence.minimal_i_map(model, order).num_parameters for order in orders] == [10, 13, 31]


def test_monty_hall():
    net = jbn.examples.monty_hall()
    assert_allclose(jbn.probability(net, jbn.Is("Prize", 2), jbn.Is("Guest", 1) & jbn.Is("Host", 3)), 2 / 3, rtol=1e-6)
    rebuilt = independence.minimal_i_map(jbn.joint(net), ["Prize", "Guest", "Host"])
    assert rebuilt.dag.edges == (("Prize", "Host"), ("Guest", "Host"))


@pytest.mark.parametrize("seed", range(12))
def test_a_minimal_i_map_holds_the_distribution_and_needs_each_edge(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, 5)
    model = jbn.joint(net) if seed % 2 else net
    rebuilt = independence.minimal_i_map(model, rng.permutation(net.variables).tolist())
    assert_allclose(jbn.query(rebuilt, net.variables), jbn.joint(net), atol=1e-6)
    assert independence.is_i_map(rebuilt.dag, model)
    for edge in rebuilt.dag.edges:
        fewer = jbn.DAG({v: [p for p in rebuilt.parents(v) if (p, v) != edge] for v in rebuilt.variables})
        assert not independence.is_i_map(fewer, model)


def test_maps_of_a_large_network_need_no_joint():
    net = chain(60, 0.2)
    backwards = independence.minimal_i_map(net, net.variables[::-1])
    assert backwards.dag.markov_equivalent(net.dag)
    assert independence.is_i_map(backwards.dag, net)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: independence.independences(chain(10)), "limit is 9"),
        (lambda: independence.closure([Statement(f"A{i}", f"B{i}") for i in range(5)]), "limit is 9"),
        (lambda: independence.is_perfect_map(chain(13).dag, chain(13)), "limit is 12"),
        (lambda: independence.directly_dependent(chain(17), "X1", "X2"), "limit is 16"),
        (lambda: independence.closure([("A", "B")]), "Expected statements"),
        (lambda: Statement("A", ["A", "B"]), "must not overlap"),
        (lambda: independence.independent(XOR, "A", "D"), "Unknown variable 'D'"),
        (lambda: independence.independent(XOR, "A", "B", evidence={"A": 1}), "fixes 'A'"),
        (lambda: independence.independent(XOR, "A", "B", given={"C": 1}), "takes names"),
        (lambda: independence.minimal_i_map(XOR, ["A", "B"]), "lacks 'C'"),
        (lambda: independence.reasoning(XOR, "A", ["A"]), "must not overlap"),
        (lambda: jbn.PDAG([("A", "B")], [("B", "A")]), "joined twice"),
        (lambda: jbn.Graph([("A", "A")]), "two different names"),
    ],
)
def test_errors(call, message):
    with pytest.raises(jbn.Error, match=message):
        call()


def test_batches_of_contexts_in_one_bucket_compile_once(compilations):
    net = jbn.examples.dentist()
    for size in (10, 11, 13):
        if size == 11:
            compilations.clear()
        holds = independence.independent(net, "Toothache", "Catch", evidence={"Cavity": [1] * size + [None]})
        assert holds.tolist() == [True] * size + [False]
    assert not compilations
