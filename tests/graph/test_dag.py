"""Graph queries, against a search of every trail."""

import itertools
import pickle

import jax
import numpy as np
import pytest

import jbn


def random_parents(seed, size=6):
    rng = np.random.default_rng(seed)
    parents = {f"V{v}": [f"V{p}" for p in rng.permutation(v) if rng.random() < 0.4] for v in range(size)}
    return {f"V{v}": parents[f"V{v}"] for v in rng.permutation(size)}


def ancestors(parents, v):
    return {a for p in parents[v] for a in (p, *ancestors(parents, p))}


def connected(parents, trail, end, given):
    """Whether an active trail that starts as `trail` reaches `end`."""
    if len(trail) > 2:
        a, b, c = trail[-3:]
        opened = any(b == z or b in ancestors(parents, z) for z in given)
        if not (opened if a in parents[b] and c in parents[b] else b not in given):
            return False
    steps = [v for v in parents if v not in trail and (v in parents[trail[-1]] or trail[-1] in parents[v])]
    return trail[-1] == end or any(connected(parents, [*trail, v], end, given) for v in steps)


def subsets(items):
    return (set(s) for size in range(len(items) + 1) for s in itertools.combinations(items, size))


@pytest.mark.parametrize("seed", range(10))
def test_d_separation(seed):
    parents = random_parents(seed)
    dag = jbn.DAG(parents)
    for x, y in itertools.combinations(parents, 2):
        for given in subsets(parents.keys() - {x, y}):
            assert dag.d_separated(x, y, given) == (not connected(parents, [x], y, given))
    xs, ys, given = dag.variables[:2], dag.variables[2:4], dag.variables[4:]
    assert dag.d_separated(xs, ys, given) == (not any(connected(parents, [x], y, given) for x in xs for y in ys))


@pytest.mark.parametrize("seed", range(10))
def test_relatives_and_order(seed):
    parents = random_parents(seed)
    dag = jbn.DAG(parents)
    assert sorted(dag.edges) == sorted((p, v) for v in parents for p in parents[v])
    assert sorted(dag.order) == sorted(parents)
    assert all(dag.order.index(p) < dag.order.index(v) for p, v in dag.edges)
    for v in parents:
        others = parents.keys() - {v}
        shields = (s for s in subsets(others) if not any(connected(parents, [v], y, s) for y in others - s))
        assert dag.markov_blanket(v) == min(shields, key=len)
        assert dag.ancestors(v) == ancestors(parents, v)
        assert dag.parents(v) == tuple(parents[v])
        assert set(dag.children(v)) == {child for child in parents if v in parents[child]}


def test_ways_to_give_parents():
    dag = jbn.DAG({"Wet": "Rain", "Slip": set("fedcba")})
    assert dag.variables == ("Wet", "Slip", "Rain", *"abcdef")
    assert (dag.parents("Wet"), dag.parents("Rain"), dag.parents("Slip")) == (("Rain",), (), tuple("abcdef"))


def test_a_graph_is_a_value():
    dag = jbn.DAG({"C": ["A", "B"]})
    assert {dag, pickle.loads(pickle.dumps(dag)), eval(repr(dag), {"DAG": jbn.DAG}), jax.jit(lambda d: d)(dag)} == {dag}
    assert dag != jbn.DAG({"C": ["B", "A"]})


def test_a_long_chain_needs_no_recursion():
    dag = jbn.DAG({f"X{i + 1}": f"X{i}" for i in range(5000)})
    assert len(dag.ancestors("X5000")) == 5000
    assert [dag.d_separated("X0", "X5000", given) for given in ((), "X77")] == [False, True]


@pytest.mark.parametrize(
    ("parents", "message"),
    [
        ({"A": "A"}, "cycle: 'A' -> 'A'"),
        ({"A": "C", "B": "A", "C": "B", "D": "A"}, "cycle: 'A' -> 'B' -> 'C' -> 'A'"),
        ({"A": ["B", "B"]}, "'A' lists a parent twice"),
        ({"A": [3.5]}, "parent of 'A' .* not 3.5"),
        ({" ": []}, "non-empty string"),
        ("model.bif", "takes a mapping"),
    ],
)
def test_bad_graphs(parents, message):
    with pytest.raises(jbn.Error, match=message):
        jbn.DAG(parents)


@pytest.mark.parametrize("method", ["parents", "children", "ancestors", "markov_blanket"])
@pytest.mark.parametrize("name", ["rian", ["Rain"]])
def test_unknown_variables(method, name):
    with pytest.raises(jbn.UnknownVariableError, match="'Rain'"):
        getattr(jbn.DAG({"Wet": "Rain"}), method)(name)


def test_overlapping_sets():
    with pytest.raises(jbn.ArgumentError, match="share 'Rain'"):
        jbn.DAG({"Wet": "Rain"}).d_separated("Wet", "Rain", "Rain")
