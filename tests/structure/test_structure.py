"""Structure learning, against direct formulas, brute force and d-separation."""

import itertools
import math

import jax
import numpy as np
import pandas as pd
import pytest
from models import polars_frame, random_dag, shared
from scipy import special, stats

import jbn
from jbn import DAG, PDAG, structure
from jbn.structure._scores.search_problem import SearchProblem

KEY = jax.random.key(0)
SEARCHES = [structure.hill_climb, structure.order_search, structure.exact_search]


def draw(rng, dag, rows=400, kinds="discrete"):
    """Rows from random CPDs. In a mixed table, a variable is discrete only if its parents are."""
    columns = {}
    for v in dag.order:
        given = [columns[p] for p in dag.parents(v) if columns[p].dtype.kind == "i"]
        inputs = [columns[p] for p in dag.parents(v) if columns[p].dtype.kind == "f"]
        cells = sum((column * 3**i for i, column in enumerate(given)), np.zeros(rows, int))
        if kinds == "discrete" or (kinds == "mixed" and not inputs and len(columns) < 3):
            table = rng.dirichlet(np.full(rng.integers(2, 4), 0.8), 3 ** len(given))
            columns[v] = (table.cumsum(1)[cells, :-1] < rng.random((rows, 1))).sum(1)
        else:
            weights = rng.uniform(0.5, 1.5, (3 ** len(given), len(inputs))) * rng.choice([-1, 1], len(inputs))
            columns[v] = sum(x * weights[cells, i] for i, x in enumerate(inputs)) + cells + rng.normal(size=rows)
    return pd.DataFrame(columns)


def direct_score(frame, dag, score):
    total = 0
    for v in dag.variables:
        given = [p for p in dag.parents(v) if frame[p].dtype.kind == "i"]
        groups = [rows for _, rows in frame.groupby(given)] if given else [frame]
        q, r = math.prod(frame[p].nunique() for p in given), frame[v].nunique()
        cost = {"bic": np.log(len(frame)) / 2, "aic": 1}.get(score, 0)
        for rows in groups:
            if frame[v].dtype.kind == "f":
                x = np.c_[rows[[p for p in dag.parents(v) if p not in given]], np.ones(len(rows))]
                left = rows[v] - x @ np.linalg.lstsq(x, rows[v])[0]
                total += (
                    stats.norm.logpdf(left, 0, left.std(ddof=0)).sum()
                    if len(x) > x.shape[1]
                    else -len(x) * stats.norm.entropy(0, frame[v].std(ddof=0))
                )
            elif score in ("k2", "bdeu"):
                alpha, counts = 1 if score == "k2" else 1 / (q * r), rows[v].value_counts().to_numpy()
                total += (special.gammaln(counts + alpha) - special.gammaln(alpha)).sum()
                total += special.gammaln(r * alpha) - special.gammaln(len(rows) + r * alpha)
            else:
                total -= len(rows) * stats.entropy(rows[v].value_counts())
        total -= cost * q * (r - 1 if frame[v].dtype.kind == "i" else len(dag.parents(v)) - len(given) + 2)
    return total


@pytest.mark.parametrize(
    ("kinds", "score"),
    [
        *itertools.product(["discrete", "Gaussian", "mixed"], ["log_likelihood", "bic", "aic"]),
        ("discrete", "k2"),
        ("discrete", "bdeu"),
    ],
)
def test_scores_equal_their_formulas(kinds, score):
    rng = np.random.default_rng(1)
    frame = draw(rng, dag := random_dag(rng), kinds=kinds)
    assert structure.score(dag, frame, score=score) == pytest.approx(direct_score(frame, dag, score), abs=1e-8)
    frame = frame if kinds != "mixed" else frame.loc[frame.index.repeat(9)].reset_index(drop=True)
    repeats = rng.integers(0, 4, len(frame))
    expected = structure.score(dag, frame.loc[frame.index.repeat(repeats)], score=score)
    assert structure.score(dag, frame, score=score, weights=repeats) == pytest.approx(expected, abs=1e-8)


def test_scores_equal_those_of_pgmpy():
    """The figures are pgmpy 1.1.2's, on the same rows."""
    i = np.arange(60)
    labels = pd.DataFrame({"A": i % 2, "B": i % 7 % 3, "C": (i % 2 + i % 7 % 3 + i // 25) % 3})
    numbers = pd.DataFrame({"A": np.sin(i), "B": np.cos(i * i), "C": np.sin(i) + np.cos(3 * i)})
    dag = DAG({"C": ["A", "B"]})
    found = [structure.score(dag, labels, score=s) for s in ("log_likelihood", "bic", "aic", "k2", jbn.BDeu(10))]
    found += [structure.score(dag, numbers, score=s) for s in ("log_likelihood", "bic", "aic")]
    expected = [
        -167.2148038,
        -197.922388,
        -182.2148038,
        -182.7915331,
        -183.9588042,
        -190.1432548,
        -206.520633,
        -198.1432548,
    ]
    assert found == pytest.approx(expected, abs=1e-6)


def test_bge_is_a_product_of_predictive_densities():
    x = draw(np.random.default_rng(0), dag := DAG({"B": "A", "C": ["A", "B"]}), 12, "Gaussian")
    mean, scatter, total = x.mean().to_numpy(), 0.5 * np.eye(3), 0
    for count, row in enumerate(x.to_numpy(), 1):
        total += stats.multivariate_t(mean, scatter * (count + 1) / (count * (count + 2)), df=count + 2).logpdf(row)
        scatter, mean = (
            scatter + np.outer(row - mean, row - mean) * count / (count + 1),
            mean + (row - mean) / (count + 1),
        )
    assert structure.score(dag, x, score="bge") == pytest.approx(total)


@pytest.mark.parametrize(
    ("kinds", "score"), [("discrete", "bic"), ("discrete", "bdeu"), ("Gaussian", "aic"), ("Gaussian", "bge")]
)
def test_equivalent_graphs_have_equal_scores(kinds, score):
    rng = np.random.default_rng(2)
    frame = draw(rng, random_dag(rng), kinds=kinds)
    for dag in (random_dag(rng) for _ in range(5)):
        other = dag.cpdag().to_dag()
        assert other.markov_equivalent(dag)
        assert structure.score(dag, frame, score=score) == pytest.approx(
            structure.score(other, frame, score=score), abs=1e-8
        )


def test_a_small_difference_is_accurate_at_a_million_rows():
    counts = np.array([250_800, 249_200, 249_200, 250_800])
    rows = {"A": np.repeat([0, 0, 1, 1], counts), "B": np.repeat([0, 1, 0, 1], counts)}
    gain = structure.score(DAG({"B": "A"}), rows) - structure.score(DAG({"A": [], "B": []}), rows)
    assert gain == pytest.approx(counts @ np.log(counts / 250_000) - np.log(1e6) / 2, abs=1e-7)
    assert (gain < 0, len(structure.hill_climb(rows).edges), len(structure.hill_climb(rows, score="aic").edges)) == (
        True,
        0,
        1,
    )


@pytest.mark.parametrize("weights", [1, 9000, 0.3])
@pytest.mark.parametrize(
    ("kinds", "score"), [("discrete", "bic"), ("discrete", "bdeu"), ("mixed", "bic"), ("Gaussian", "bge")]
)
def test_a_batch_of_candidates_scores_as_each_does_alone(kinds, score, weights):
    rng = np.random.default_rng(3)
    frame = draw(rng, random_dag(rng, 14, 0.2), kinds=kinds)
    options = {
        "weights": weights * rng.integers(1, 4, len(frame)),
        "interventions": {"V3": rng.random(len(frame)) < 0.3},
    }
    batched, single = (SearchProblem(frame, score, 0.2, options) for _ in range(2))
    for v in range(14):
        parents = sum(1 << int(u) for u in np.flatnonzero(batched.allowed[:, v])[:2])
        for u in np.flatnonzero((found := batched.additions(v, parents)) > -np.inf).tolist():
            assert found[u] == pytest.approx(single.family(v, parents | 1 << u), rel=1e-10)


@pytest.mark.parametrize(
    ("kinds", "score", "knowing"),
    [
        ("discrete", "bic", 0),
        ("discrete", "bdeu", 1),
        ("discrete", "k2", 1),
        ("Gaussian", "bic", 1),
        ("Gaussian", "bge", 0),
        ("mixed", "aic", 0),
    ],
)
def test_exact_search_equals_brute_force(kinds, score, knowing):
    rng = np.random.default_rng(4)
    frame, names = draw(rng, random_dag(rng, 5, 0.6), kinds=kinds), [f"V{i}" for i in range(5)]
    known = {"required": [("V0", "V1")], "forbidden": [("V2", "V3")], "max_parents": 2} if knowing else {}
    problem = SearchProblem(frame, score, prior := {("V4", "V0"): 0.99}, {})

    def best(v, before):
        sets = [s for k in range(known.get("max_parents", 4) + 1) for s in itertools.combinations(before, k)]
        sets = [
            s
            for s in sets
            if problem.allowed[list(s), v].all() and not (knowing and ((v == 1 and 0 not in s) or (v == 3 and 2 in s)))
        ]
        return max((problem.family(v, sum(1 << u for u in s)) for s in sets), default=-np.inf)

    right = max(
        sum(best(v, order[:i]) for i, v in enumerate(order)) for order in itertools.permutations(range(len(names)))
    )
    found = [
        structure.score(search(frame, score=score, edge_prior=prior, **known), frame, score=score, edge_prior=prior)
        for search in SEARCHES
    ]
    assert found[2] == pytest.approx(right, abs=1e-7)
    assert found[0] <= found[1] + 1e-7 <= found[2] + 2e-7


def test_hill_climbing_ends_at_a_peak_and_restarts_only_help():
    rng = np.random.default_rng(5)
    frame = draw(rng, random_dag(rng, 7, 0.5))
    found = structure.hill_climb(frame, tabu=0)
    peak, edges = structure.score(found, frame), set(found.edges)
    for a, b in itertools.permutations(frame, 2):
        for changed in (edges ^ {(a, b)}, edges - {(b, a)} | {(a, b)}):
            try:
                dag = DAG({v: [u for u, child in sorted(changed) if child == v] for v in frame})
            except jbn.ModelError:
                continue
            assert structure.score(dag, frame) <= peak + 1e-8
    assert structure.hill_climb(frame, start=found, tabu=0) == found
    best = structure.score(structure.exact_search(frame), frame)
    assert peak < best - 1
    for search in SEARCHES[:2]:
        assert structure.score(search(frame, restarts=60, key=KEY), frame) == pytest.approx(best)


@pytest.mark.parametrize("method", [*SEARCHES, structure.chow_liu, structure.pc])
def test_knowledge_constants_and_the_order_of_columns(method):
    rng = np.random.default_rng(6)
    frame = draw(rng, random_dag(rng, 6, 0.5)).assign(Same="x")
    known = {
        "required": [("V5", "V4")],
        "forbidden": [("V0", "V1"), ("V1", "V0")],
        "tiers": [["V2"], ["V3", "V1"]],
        "max_parents": 2,
    }
    for options in ({}, known):
        found, other = (
            method(table, **options) for table in (frame, polars_frame(frame[frame.columns[::-1]].to_dict("list")))
        )
        assert found.variables == tuple(frame)
        assert structure.compare(found, other, equivalence=False).distance == 0
    dag = found.to_dag(force=True) if method is structure.pc else found
    assert ("V5", "V4") in dag.edges
    assert not {*known["forbidden"], ("V3", "V2"), ("V1", "V2")} & set(dag.edges)
    assert not dag.markov_blanket("Same")
    assert method is structure.pc or max(len(dag.parents(v)) for v in frame) <= 2


def test_a_penalty_for_leaving_a_given_graph():
    frame, given = draw(np.random.default_rng(0), DAG({"B": "A", "C": []})), DAG({"C": "A"})
    prior, dag = structure.EdgePenalty(given, 1000.0), DAG({"B": "A", "C": []})
    assert structure.hill_climb(frame, edge_prior=prior).edges == given.edges
    assert structure.score(dag, frame, edge_prior=prior) == pytest.approx(structure.score(dag, frame) - 2000)


def test_interventions_show_the_direction():
    rng = np.random.default_rng(0)
    for cause, effect in ("AB", "BA"):
        x, forced = rng.integers(2, size=2000), np.arange(2000) < 500
        y = np.where(forced, 1, x ^ (rng.random(2000) < 0.1))
        frame = pd.DataFrame({cause: x, effect: y, "Set": np.where(forced, effect, None)})
        for search in SEARCHES:
            dag = search(frame, interventions="Set")
            assert dag.edges == ((cause, effect),)
        table = structure.fit(dag, frame, interventions="Set").table(effect)
        np.testing.assert_allclose(table, [[0.9, 0.1], [0.1, 0.9]], atol=0.03)


@pytest.mark.parametrize("kinds", ["discrete", "Gaussian", "mixed"])
def test_trees_are_the_best_graphs_with_one_parent(kinds):
    rng = np.random.default_rng(7)
    frame = draw(rng, random_dag(rng, 6, 0.5), kinds=kinds)
    found, right = structure.chow_liu(frame), structure.exact_search(frame, score="log_likelihood", max_parents=1)
    assert structure.score(found, frame, score="log_likelihood") == pytest.approx(
        structure.score(right, frame, score="log_likelihood")
    )
    if kinds != "Gaussian":
        label = frame.columns[0]
        required = [(label, v) for v in frame.columns[1:]]
        right = structure.exact_search(frame, score="log_likelihood", max_parents=2, required=required)
        scores = [
            structure.score(x, frame, score="log_likelihood") for x in (structure.tree_augmented(frame, label), right)
        ]
        assert scores[0] == pytest.approx(scores[1])


@pytest.mark.parametrize("seed", range(25))
def test_pc_with_an_oracle_finds_the_equivalence_class(seed):
    dag = random_dag(np.random.default_rng(seed), 8, 0.35)
    found = structure.pc(dag.variables, test=dag.d_separated)
    assert found == dag.cpdag()
    assert found.to_dag().markov_equivalent(dag)


def test_pc_does_not_depend_on_the_order_or_the_names():
    facts = {("A", "B", "C"), ("A", "C", "D"), ("B", "C", "D")}
    for order in itertools.permutations("ABCD"):
        named = dict(zip("ABCD", order, strict=True))
        for meaning in (dict(zip(order, order, strict=True)), named):
            found = structure.pc(
                order, test=lambda x, y, given, m=meaning: (*sorted((m[x], m[y])), *map(m.get, given)) in facts
            )
            assert sorted("".join(sorted(map(meaning.get, e))) for e in found.directed + found.undirected) == [
                "AD",
                "BD",
                "CD",
            ]


def test_the_tests_equal_scipys():
    rng = np.random.default_rng(8)
    frame = draw(rng, DAG({"A": "Z", "B": "Z"}), 150)
    for test, power in (("g2", 0), ("chi2", 1)):
        parts = [stats.chi2_contingency(pd.crosstab(x.A, x.B), False, power) for _, x in frame.groupby("Z")]
        right = stats.chi2.sf(sum(part.statistic for part in parts), sum(part.dof for part in parts))
        assert structure.independence_test(frame, "A", "B", "Z", test=test) == pytest.approx(right)
    frame = draw(rng, DAG({"A": "Z", "B": "Z"}), 150, "Gaussian")
    left = [frame[v] - np.polyval(np.polyfit(frame.Z, frame[v], 1), frame.Z) for v in "AB"]
    right = 2 * stats.norm.sf(np.sqrt(146) * np.arctanh(abs(stats.pearsonr(*left).statistic)))
    assert structure.independence_test(frame, "A", "B", "Z") == pytest.approx(right)
    frame["G"] = rng.integers(3, size=150)
    right = stats.f_oneway(*(x.A for _, x in frame.groupby("G"))).pvalue
    assert structure.independence_test(frame, "A", "G") == pytest.approx(right, rel=1e-3)


@pytest.mark.parametrize("kinds", ["discrete", "Gaussian", "mixed"])
@pytest.mark.parametrize("method", [structure.order_search, structure.pc])
def test_a_graph_is_recovered_from_its_rows(kinds, method):
    dag = DAG({"C": ["A", "B"], "D": "C", "E": "D"})
    assert structure.hamming_distance(method(draw(np.random.default_rng(1), dag, 20_000, kinds)), dag) == 0


def test_a_graph_that_no_dag_extends():
    square = PDAG(undirected=[tuple(edge) for edge in ("AB", "BC", "CD", "DA")])
    with pytest.raises(jbn.ModelError, match="'A', 'B', 'C', 'D' makes a new v-structure"):
        square.to_dag()
    cycle = PDAG([tuple(edge) for edge in ("AB", "BC", "CA")])
    with pytest.raises(jbn.ModelError, match="cycle"):
        cycle.to_dag()
    assert [len(graph.to_dag(force=True).edges) for graph in (square, cycle)] == [4, 3]


def test_comparison():
    found = structure.compare(DAG({"C": ["A", "B"], "D": "A"}), DAG({"C": ["A", "B"], "D": "C"}))
    assert (found.missing, found.extra, found.misdirected, found.distance) == ((("C", "D"),), (("A", "D"),), (), 2)
    assert (found.precision, found.recall, found.arrow_precision, found.arrow_recall) == (2 / 3, 2 / 3, 1, 2 / 3)


@pytest.mark.parametrize("method", [structure.hill_climb, structure.pc])
def test_bootstrap(method):
    dag = DAG({"C": ["A", "B"], "E": "D"})
    frame = draw(np.random.default_rng(0), dag, 500, "Gaussian")
    found = structure.bootstrap(KEY, frame, 20, method=method)
    assert min(found.strength("C", "A"), found.direction("A", "C")) > 0.8 > 0.4 > found.strength("A", "D")
    assert found.direction("D", "E") == pytest.approx(0.5, abs=0.2)
    assert found.consensus().markov_equivalent(dag)
    assert found.to_frame().equals(structure.bootstrap(KEY, frame[frame.columns[::-1]], 20, method=method).to_frame())


@pytest.mark.parametrize("seed", range(20))
def test_the_threshold_minimises_the_l1_distance_to_ideal_strengths(seed):
    rng, names = np.random.default_rng(seed), [*"ABCDEF"]
    # With an odd number of resamples no strength is 1/2, where two minima tie.
    shares = np.triu(rng.binomial(25, rng.beta(*rng.uniform(0.1, 2, 2), (6, 6))) / 25, 1)
    found, strengths = structure.EdgeStrengths(tuple(names), shares), np.sort(shares[np.triu_indices(6, 1)])
    cdf = (strengths <= np.linspace(0, 1, 1000, endpoint=False)[:, None] + 1e-9).mean(1)
    absent = min(range(16), key=lambda count: abs(cdf - count / 15).sum())
    assert found.threshold == min(strengths[absent:], default=1)
    assert len(found.consensus(found.threshold).edges) == 15 - absent


@pytest.mark.parametrize("make", [jbn.examples.sprinkler, pytest.param(jbn.examples.harvest, marks=pytest.mark.big)])
def test_structural_em(make):
    rng, frame = (
        np.random.default_rng(1),
        jbn.sample(KEY, make(), 3000).to_frame().drop(columns="Buys", errors="ignore"),
    )
    dag = DAG({v: make().parents(v) for v in frame})
    gappy = frame.mask(rng.random(frame.shape) < 0.2)
    found = structure.structural_em(KEY, gappy, method=structure.order_search)
    assert (found.converged, structure.hamming_distance(found.network, dag)) == (True, 0)
    bic = jbn.log_prob(found.network, gappy).sum() - np.log(3000) / 2 * found.network.num_parameters
    assert found.history.max() == pytest.approx(float(bic), abs=0.1)


@pytest.mark.big
def test_alarm():
    net = jbn.read(shared("networks/alarm.bif.gz"))
    found = structure.order_search(jbn.sample(KEY, net, 20_000), score=jbn.BDeu(4), edge_prior=1 / 37)
    assert structure.hamming_distance(found, net) <= 4


ROWS = pd.DataFrame({"A": [0, 1] * 25, "B": [0, 1, 1, 1, 0] * 10, "X": np.linspace(0, 1, 50)})


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"Id": range(50)}, {}, "'Id' has 50 different labels in 50 rows"),
        (
            {"A": [None] * 25 + [0, 1] * 12 + [0], "B": [0, 1] * 12 + [None] * 26},
            {"required": [("A", "B")]},
            "'A' -> 'B' joins two columns that no row observes together",
        ),
        ({"B": None}, {}, "empty in the column of 'B'"),
        ({}, {"required": [("A", "B")], "forbidden": [("A", "B")]}, "'A' -> 'B' is also forbidden"),
        ({}, {"required": [("A", "B"), ("B", "A")]}, "required edges contradict.*cycle"),
        ({}, {"required": [("A", "B")], "tiers": ["B", "A"]}, "'A' -> 'B' leads to an earlier tier"),
        ({}, {"required": [("A", "X"), ("B", "X")], "max_parents": 1}, "'X' has 2 required parents"),
        ({"B": 1}, {"required": [("A", "B")]}, "constant column"),
        ({}, {"tiers": ["A", "A"]}, "'A' is listed twice"),
        ({}, {"forbidden": [("A", "Q")]}, "Unknown variable 'Q'"),
        ({"Set": "Q"}, {"interventions": "Set"}, "'Set' holds 'Q' in row 0"),
        ({}, {"max_parent": 1}, "no option 'max_parent'"),
    ],
)
@pytest.mark.parametrize("method", [structure.hill_climb, structure.pc])
def test_faults_name_their_cause(method, change, options, message):
    with pytest.raises(jbn.Error, match=message):
        method(ROWS.assign(**change), **options)


def test_faults_of_scores_and_tests():
    for call, message in (
        (lambda: structure.hill_climb(ROWS, score="bdeu"), "no continuous column such as 'X'"),
        (lambda: structure.hill_climb(ROWS, score="bge"), "no discrete column such as 'A'"),
        (lambda: structure.hill_climb(ROWS, score="mdl"), "score must be one of"),
        (lambda: structure.hill_climb(ROWS, restarts=1), "need a key"),
        (lambda: structure.hill_climb(ROWS, edge_prior=1), "strictly between"),
        (lambda: structure.pc(ROWS, test="g2"), "no continuous column such as 'X'"),
        (lambda: structure.pc(["A", "B"], test=lambda *_: None), "must return a p-value"),
        (lambda: structure.exact_search({f"V{i}": [0, 1] for i in range(23)}), "up to 22 variables"),
    ):
        with pytest.raises(jbn.Error, match=message):
            call()


def test_pc_obeys_knowledge_that_contradicts_the_tests():
    names = [f"V{i}" for i in range(6)]
    for rng in map(np.random.default_rng, range(60)):
        required = random_dag(rng, 6, 0.15).edges
        forbidden = [edge for edge in itertools.permutations(names, 2) if rng.random() < 0.25 and edge not in required]
        found = structure.pc(names, test=random_dag(rng, 6, 0.6).d_separated, required=required, forbidden=forbidden)
        edges = set(found.to_dag(force=True).edges)
        assert edges >= {*required, *found.directed}
        assert edges.isdisjoint(forbidden)


def test_a_pair_that_may_have_no_edge_still_shows_its_v_structure():
    dag = DAG({"C": ["A", "B"]})
    assert (
        structure.pc(dag.variables, test=dag.d_separated, forbidden=[("A", "B"), ("B", "A")], tiers=None) == dag.cpdag()
    )


def test_a_consensus_obeys_the_knowledge():
    for rng in map(np.random.default_rng, (89, 1, 2)):
        cause = rng.normal(size=30)
        rows, forbidden = {v: cause + rng.normal(size=30) for v in "ABCDE"}, [("B", "E"), ("D", "E"), ("E", "C")]
        assert set(structure.bootstrap(KEY, rows, 6, forbidden=forbidden).consensus().edges).isdisjoint(forbidden)
        dag = structure.bootstrap(KEY, rows, 6, max_parents=1).consensus(0.1)
        assert max(len(dag.parents(v)) for v in rows) == 1
    rare = structure.bootstrap(KEY, {"A": [0] * 7 + [1], "B": [0, 1] * 4}, 20, required=[("A", "B")])
    assert rare.strength("A", "B") == 1


@pytest.mark.parametrize("encoded", [False, True])
def test_a_fit_with_interventions_keeps_the_states_and_kinds_of_a_network(encoded):
    def model(states):
        cause = jbn.Node("A", jbn.Table([0.5, 0.5]), states=states)
        tree = jbn.Tree("A", {"yes": [0.5, 0.5], "no": [0.5, 0.5]})
        return jbn.network([cause, jbn.Node("B", tree, parents=["A"], states=states)])

    rows = {"A": ["yes"] * 5 + ["no"] * 2, "B": ["yes", "yes", "yes", "no", "no", "no", "no"]}
    data = model(["no", "yes"]).encode(rows) if encoded else rows
    net = structure.fit(model(["yes", "no"]), data, interventions={"B": np.arange(7) == 4})
    assert isinstance(net["B"], jbn.Tree)
    np.testing.assert_allclose(net.table("B"), [[0.75, 0.25], [0, 1]], atol=1e-6)


def test_the_prior_of_a_parent_need_not_fit_the_family_that_is_fitted_again():
    rows, prior = {"A": [0, 0, 1, 1], "B": [0, 1, 1, 1], "C": [0, 0, 1, 0]}, {"B": jbn.Dirichlet([[1, 2], [3, 4]])}
    net = structure.fit(DAG({"B": "A", "C": "B"}), rows, interventions={"C": [0, 0, 0, 1]}, prior=prior)
    np.testing.assert_allclose(net.table("B"), [[2 / 5, 3 / 5], [3 / 9, 6 / 9]], rtol=1e-6)
    np.testing.assert_allclose(net.table("C"), [[1, 0], [0.5, 0.5]], rtol=1e-6)
