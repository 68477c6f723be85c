"""Structure learning from tables with gaps, against the scores and tests of complete rows."""

import itertools
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from models import random_dag, shared
from scipy import optimize, special
from test_structure import SEARCHES, draw

import jbn
from jbn import DAG, structure
from jbn.structure._scores.search_problem import SearchProblem

KEY = jax.random.key(0)
METHODS = [*SEARCHES, structure.pc]
FORK = DAG({"C": ["A", "B"], "D": "C", "E": "D"})


def blanked(frame, shares, seed=0):
    """The frame with gaps, and its states."""
    states = {v: sorted(set(frame[v])) if frame[v].dtype.kind == "i" else None for v in frame}
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < shares), states


def by_definition(frame, child, parents, score, all_weights, is_set, states):
    """The manual's recursion, with each term from `score` on complete rows."""
    weights = all_weights * ~is_set

    def on(rows, parents):
        name = "log_likelihood" if score == "bic" else score
        options = {"weights": weights * rows, "score": name, "states": states}
        whole = structure.score(DAG({child: parents}), frame, **options)
        fit = whole - (structure.score(DAG(dict.fromkeys(parents, ())), frame, **options) if parents else 0)
        inputs = sum(states[u] is None for u in parents)
        own = (len(states[child]) - 1) * (inputs + 1) if states[child] else inputs + 2
        count = own * np.prod([len(states[u]) for u in parents if states[u]])
        return fit - (score == "bic") * count * np.log(weights.sum()) / 2

    rows = frame[[child, *parents]].notna().all(axis=1).to_numpy()
    scale, whole = weights.sum() / (weights @ rows), on(rows, parents)
    if not parents:
        return scale * whole
    gain, rest = min((whole - on(rows, rest), rest) for rest in itertools.combinations(parents, len(parents) - 1))
    gain, share = gain * scale, np.average(frame[[child, *parents]].notna(), 0, all_weights).min()
    shrunk = (
        gain / (1 + np.sqrt(8 * max(scale * share - 1, 0) / gain)) if gain > 0 and score != "log_likelihood" else gain
    )
    return by_definition(frame, child, rest, score, all_weights, is_set, states) + shrunk


@pytest.mark.parametrize(
    ("kinds", "score"),
    [
        ("discrete", "bic"),
        ("discrete", "bdeu"),
        ("discrete", "k2"),
        ("Gaussian", "bge"),
        ("mixed", "bic"),
        ("Gaussian", "log_likelihood"),
    ],
)
def test_a_family_has_the_score_that_the_manual_defines(kinds, score):
    rng = np.random.default_rng(0)
    dag = DAG({"A": [], "B": "A", "C": "B", "D": ["A", "C"], "E": ["D", "B"], "F": "E"})
    frame, states = blanked(draw(rng, dag, 3000, kinds), 0.15)
    weights, is_set = rng.uniform(0.5, 2, 3000), rng.random(3000) < 0.2
    for child, parents, last in [("E", "AD", "B"), ("E", "AB", "F"), ("B", "AD", "E"), ("B", "A", "C")]:
        options = {"weights": weights, "states": states, "interventions": {child: is_set}, "logistic": True}
        batched, single = (SearchProblem(frame, score, None, options) for _ in range(2))
        v, u, bits = "ABCDEF".index(child), "ABCDEF".index(last), sum(1 << "ABCDEF".index(x) for x in parents)
        expected = by_definition(frame, child, (*parents, last), score, weights, is_set, states)
        assert batched.additions(v, bits)[u] == pytest.approx(expected, abs=1e-3 if states[child] else 1e-7)
        assert single.family(v, bits | 1 << u) == pytest.approx(batched.additions(v, bits)[u], abs=1e-8)


@pytest.mark.parametrize(
    ("kinds", "score"), [("discrete", "bic"), ("discrete", "bdeu"), ("Gaussian", "bge"), ("mixed", "aic")]
)
def test_gaps_elsewhere_leave_a_family_its_usual_score(kinds, score):
    rng = np.random.default_rng(1)
    frame = draw(rng, random_dag(rng, 6, 0.5), kinds=kinds)
    gappy = frame.assign(Z=frame["V0"].where(frame.index % 2 == 0).sample(frac=1, random_state=0).to_numpy())
    usual, available = (SearchProblem(x, score, None, {"logistic": True}) for x in (frame, gappy))
    for v in range(6):
        parents = 0b101101 & ~(1 << v)
        np.testing.assert_allclose(available.additions(v, parents)[:6], usual.additions(v, parents), atol=1e-7)


@pytest.mark.parametrize("kinds", ["discrete", "Gaussian", "mixed"])
@pytest.mark.parametrize("method", [structure.order_search, structure.pc])
def test_a_graph_is_recovered_when_no_row_is_complete(kinds, method):
    frame, states = blanked(draw(np.random.default_rng(1), FORK, 30_000, kinds), 0.1)
    frame = frame.mask(np.arange(len(frame))[:, None] % 5 == np.arange(5))
    assert structure.hamming_distance(method(frame, states=states), FORK) == 0


def test_a_strong_parent_brings_no_false_ones():
    """Averages over different rows would differ by far more than the penalty."""
    x = np.random.default_rng(2).normal(size=(3000, 12))
    x[:, 1] += 5 * x[:, 0]
    assert len(structure.hill_climb(blanked(pd.DataFrame(x), 0.3)[0], edge_prior=0.1).edges) == 1


def test_exact_search_is_exact_and_trees_use_each_pairs_rows():
    rng = np.random.default_rng(3)
    frame, states = blanked(draw(rng, random_dag(rng, 4, 0.7), kinds="mixed"), 0.2)
    problem = SearchProblem(frame, "bic", None, {"states": states})
    best = [
        {
            bits: problem.family(v, bits)
            for bits in range(16)
            if all(problem.allowed[u, v] for u in range(4) if bits >> u & 1)
        }
        for v in range(4)
    ]
    right = max(
        sum(
            max(x for bits, x in best[v].items() if not bits & ~sum(1 << u for u in order[:i]))
            for i, v in enumerate(order)
        )
        for order in itertools.permutations(range(4))
    )
    assert structure.score(structure.exact_search(frame, states=states), frame, states=states) == pytest.approx(right)
    frame = blanked(draw(rng, DAG({"B": "A", "C": "B", "D": "B"}), 2000, "Gaussian"), 0.3)[0]
    assert set(structure.chow_liu(frame, root="A").edges) == {("A", "B"), ("B", "C"), ("B", "D")}
    frame, states = blanked(draw(rng, dag := DAG({"A": "Y", "B": ["Y", "A"], "C": ["Y", "B"]}), 5000), 0.2)
    assert set(structure.tree_augmented(frame, "Y", root="A", states=states).edges) == set(dag.edges)


@pytest.mark.parametrize("method", [*METHODS, structure.chow_liu])
def test_columns_that_are_never_observed_together_get_no_edge(method):
    frame = draw(np.random.default_rng(4), DAG({"B": "A", "C": "B", "D": "C"}), 4000, "Gaussian")
    frame = frame.assign(A=frame["A"].where(frame.index % 5 == 0), D=frame["D"].where(frame.index % 5 > 0))
    found = structure.compare(method(frame), DAG({"B": "A", "C": "B", "D": "C"}))
    assert (found.missing, found.extra) == ((), ())
    for call in (partial(structure.score, DAG({"D": "A"})), partial(structure.independence_test, x="A", y="D")):
        with pytest.raises(jbn.EvidenceError, match="No row observes all of 'A', 'D'"):
            call(frame)


def test_pc_takes_no_v_structure_from_a_pair_that_it_cannot_test():
    frame = draw(np.random.default_rng(4), DAG({"B": "A", "C": "B"}), 400, "Gaussian")
    found = structure.pc(frame.assign(A=frame["A"][:200], C=frame["C"][200:]))
    assert (found.directed, len(found.undirected)) == ((), 2)


def test_a_few_shared_rows_make_no_edge():
    a, b = np.random.default_rng(5).normal(size=(2, 400))
    b[198:202] = 2 * a[198:202]
    a[202:] = b[:198] = np.nan
    assert not structure.hill_climb({"A": a, "B": b}).edges


@pytest.mark.parametrize("method", METHODS)
def test_a_column_of_one_observed_value_is_alone_and_order_does_not_matter(method):
    frame, states = blanked(draw(np.random.default_rng(6), FORK, kinds="mixed").assign(Same=2.5, Only=1), 0.2)
    found, other = (method(x, states=states) for x in (frame, frame[frame.columns[::-1]]))
    assert structure.compare(found, other, equivalence=False).distance == 0
    edges = (*found.directed, *found.undirected) if method is structure.pc else found.edges
    assert edges
    assert {"Same", "Only"}.isdisjoint(itertools.chain(*edges))


@pytest.mark.parametrize("kinds", ["discrete", "Gaussian", "mixed"])
def test_a_test_uses_the_rows_that_observe_its_variables(kinds):
    frame, states = blanked(draw(np.random.default_rng(7), FORK, kinds=kinds), 0.2)
    test = partial(structure.independence_test, states=states)
    for x, y, given in [("A", "D", "C"), (["A", "B"], "E", "D")]:
        assert test(frame, x, y, given) == test(frame.dropna(subset=[*x, y, given]), x, y, given)

    def own(x, y, given):
        return test(frame, x, y, given)

    assert structure.pc(frame, states=states) == structure.pc(list(frame), test=own)


def test_a_duplicate_must_hold_in_all_the_rows_that_show_it():
    a, noise = np.random.default_rng(8).normal(size=(2, 100))
    rare = np.where(np.arange(100) < 20, noise, np.nan)
    assert structure.hill_climb({"A": a, "B": a + np.isnan(rare) * noise, "Z": rare}).edges
    with pytest.warns(jbn.FitWarning, match="'B' is a linear function of 'A'"):
        structure.hill_climb({"A": a, "B": 2 * a, "Z": rare})


@pytest.mark.parametrize("method", [structure.hill_climb, structure.pc])
def test_a_bootstrap_survives_resamples_that_lose_a_column(method):
    frame = blanked(draw(np.random.default_rng(9), DAG({"B": "A", "C": []}), 200, "Gaussian"), 0.2)[0]
    found = structure.bootstrap(KEY, frame.assign(Rare=frame["C"][:2] + 1, Label=pd.Series(["x"])), 12, method=method)
    assert found.strength("A", "B") == 1
    assert found.strength("A", "Rare") == found.strength("A", "Label") == 0


@pytest.mark.parametrize("seed", range(4))
def test_noise_between_equivalent_graphs_leaves_no_edge_but_a_required_one(seed):
    frame = blanked(draw(np.random.default_rng(seed), chain := DAG({"B": "A", "C": "B"}), 5000, "Gaussian"), 0.3)[0]
    assert structure.exact_search(frame).markov_equivalent(chain)
    assert ("A", "C") in structure.exact_search(frame, required=[("A", "C")]).edges


def test_a_fit_with_gaps_and_interventions_maximises_the_likelihood():
    rng, is_set = np.random.default_rng(10), np.arange(300) % 3 == 0
    a = rng.random(300) < 0.4
    b = np.where(is_set, rng.random(300) < 0.9, a ^ (rng.random(300) < 0.2))
    cells = np.array([a, b, b ^ (rng.random(300) < 0.2)], float)
    cells[(rng.random(cells.shape) < 0.25) & ~np.outer([0, 1, 0], is_set).astype(bool)] = np.nan
    fits = np.isnan(cells)[..., None] | (cells[..., None] == [0, 1])

    def loss(logits):
        p = np.stack([special.expit(-logits), special.expit(logits)], 1)
        own = np.where(is_set[:, None, None], 1, p[1:3])
        return -np.log(np.einsum("ra,rb,rc,a,rab,bc->r", *fits, p[0], own, p[3:])).sum()

    net = structure.fit(DAG({"B": "A", "C": "B"}), dict(zip("ABC", cells, strict=True)), interventions={"B": is_set})
    found = np.concatenate([np.ravel(net.table(v)[..., 1]) for v in "ABC"])
    np.testing.assert_allclose(found, special.expit(optimize.minimize(loss, np.zeros(5)).x), atol=2e-3)


@pytest.mark.big
@pytest.mark.parametrize("prior", [None, jbn.NormalInverseGamma(), {"B": jbn.NormalInverseGamma()}])
def test_a_fit_of_measurements_with_gaps_and_interventions(prior):
    rng, is_set = np.random.default_rng(11), np.arange(20_000) % 2 == 0
    a, noise, other = rng.normal(size=(3, 20_000))
    b = np.where(is_set, 7.0, 2 * a + 1 + noise / 2)
    frame = pd.DataFrame({"A": a, "B": b, "C": other - b})
    # Whether A and B are missing depends on C, so complete rows alone would be biased.
    frame = frame.mask(np.outer(other - b > 0, [1, 1, 0]) * rng.random(frame.shape) > 0.5)
    frame["B"] = frame["B"].where(~is_set, b)
    net = structure.fit(DAG({"B": "A", "C": "B"}), frame, interventions={"B": is_set}, prior=prior)
    found = [net["A"].bias, *net["B"].weights, net["B"].bias, net["B"].scale, *net["C"].weights]
    np.testing.assert_allclose(found, [0, 2, 1, 0.5, -1], atol=0.03)


@pytest.mark.big
def test_alarm_with_a_fifth_of_its_cells_missing():
    net = jbn.read(shared("networks/alarm.bif.gz"))
    frame = jbn.sample(KEY, net, 20_000).to_frame()
    gappy = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.2)
    found = structure.compare(structure.order_search(gappy, score=jbn.BDeu(4), edge_prior=1 / 37), net)
    assert min(found.precision, found.recall) > 0.85
