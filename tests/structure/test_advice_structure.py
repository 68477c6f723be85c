"""What the errors and warnings of structure learning advise works. For column types, see test_column_types.py."""

import ast
import re
import warnings
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from models import shared

import jbn
from jbn import independence, structure
from jbn.structure._search.masking import _unexplained_share
from jbn.structure._table import read_table

KEY, ROWS = jax.random.key(0), 200
_RNG = np.random.default_rng(0)
X, NOISE, OTHER = _RNG.normal(size=(3, ROWS))
COIN, DIE = _RNG.integers(2, size=ROWS), _RNG.integers(3, size=ROWS)
MIXED = pd.DataFrame({"age": 50 + 10 * X, "sex": COIN, "death": (2 * X + NOISE > 0).astype(int)})
LABELS = pd.DataFrame({"A": DIE, "B": np.where(NOISE > 1, COIN, DIE), "C": COIN})
GAPPY = LABELS.assign(B=LABELS["B"].where(OTHER < 1))
WIDE = pd.DataFrame(_RNG.integers(2, size=(30, 23))).add_prefix("V")
TIERS, PAIR = ["age", "sex", "death"], jbn.DAG({"B": "A"})
SEARCHES = {
    "hill_climb": structure.hill_climb,
    "order_search": structure.order_search,
    "exact_search": structure.exact_search,
    "chow_liu": structure.chow_liu,
    "bootstrap": lambda data, **options: structure.bootstrap(KEY, data, 4, **options).consensus(),
}
EM = {"structural_em": lambda data, **options: structure.structural_em(KEY, data, max_steps=2, **options).network.dag}


def only_warning(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call()
    [warning] = caught
    assert issubclass(warning.category, jbn.FitWarning)
    assert warning.filename == __file__
    return str(warning.message), result


def advised(keyword, message):
    return ast.literal_eval(re.search(keyword + r"=(\{.*?\}|\[.*?\])", message)[1])


@pytest.mark.parametrize("name", [*SEARCHES, pytest.param(*EM, marks=pytest.mark.big)])
@pytest.mark.parametrize("knowledge", [{"tiers": TIERS}, {"forbidden": [("death", "age")]}], ids=["tiers", "forbidden"])
def test_an_edge_with_no_direction_is_named(name, knowledge):
    search = partial((SEARCHES | EM)[name], logistic=False)
    message, _ = only_warning(lambda: search(MIXED, **knowledge))
    assert "'age' -> 'death'" in message
    assert "pass logistic=True" in message
    for logistic in (True, None):
        assert ("age", "death") in search(MIXED, logistic=logistic, **knowledge).edges
    assert ("age", "death") in search(jbn.discretize(MIXED, bins=advised("bins", message)), **knowledge).edges
    search(MIXED, **knowledge | {"forbidden": knowledge.get("forbidden", []) + advised("forbidden", message)})


def test_a_continuous_root_is_named_and_pc_needs_no_warning():
    assert "'age' -> 'death'" in only_warning(lambda: structure.chow_liu(MIXED, root="age", logistic=False))[0]
    assert ("age", "death") in structure.pc(MIXED, tiers=TIERS).directed
    assert ("death", "age") in structure.hill_climb(MIXED, tiers=TIERS[::-1]).edges


def test_age_leads_to_death_in_a_survey():
    data = pd.read_csv(shared("corpus/data/nhefs.csv"))[tiers := ["age", "sex", "qsmk", "death"]]
    states = {"age": None, "sex": [0, 1]}
    message, _ = only_warning(lambda: structure.hill_climb(data, tiers=tiers, states=states, logistic=False))
    del states[re.search(r"leave '(\w+)' out of any `states`", message)[1]]
    binned = jbn.discretize(data, bins=advised("bins", message))
    assert ("age", "death") in structure.hill_climb(binned, tiers=tiers, states=states).edges


DUPLICATES = {
    "linear": ({"C": 20 + 8 * X, "F": 68 + 14.4 * X, "Sales": 3 * X + NOISE}, "'F' is a linear function of 'C'."),
    "rounded": (
        {"C": 20 + 8 * X, "F": (68 + 14.4 * X).round(1), "Sales": X + NOISE},
        "'F' is a linear function of 'C'.",
    ),
    "sum": (
        {"A": X, "B": OTHER, "Total": X + OTHER, "Sales": X + OTHER + NOISE},
        "'Total' is a linear function of 'A', 'B'.",
    ),
    "relabelled": (
        {"Code": DIE, "Name": np.array([*"zxy"])[DIE], "Sales": np.where(NOISE > 0.5, COIN, DIE)},
        "'Name' is a relabelled copy of 'Code'.",
    ),
    "measured": (
        {"Shop": np.arange(ROWS) % 11, "Area": np.sqrt(np.arange(ROWS) % 11), "Sales": np.arange(ROWS) % 11 + NOISE},
        "'Area' is a relabelled copy of 'Shop'.",
    ),
}


@pytest.mark.parametrize("name", [*SEARCHES, "pc"])
@pytest.mark.parametrize("kind", DUPLICATES)
def test_duplicates_are_named(name, kind):
    search, (data, relation) = SEARCHES.get(name, structure.pc), DUPLICATES[kind]
    message, graph = only_warning(lambda: search(data))
    assert relation in message
    kept = advised("variables", message)
    assert len(search(data, variables=kept).variables) == len(data) - 1
    if name == "pc":
        assert any("Sales" in edge for edge in (*graph.directed, *graph.undirected))


_CITY = np.arange(ROWS) % 4
MASKED = {
    "two thermometers": {"C": (20 + 3 * X).round(1), "F": (68 + 5.4 * X).round(1), "Sales": X + NOISE},
    "a weak effect": {"C": (15 + 8 * X).round(1), "F": (59 + 14.4 * X).round() + 0.5, "Sales": X + 3 * NOISE},
    "three sensors": {"A": X, "B": X + OTHER / 20, "C": X + np.roll(OTHER, 1) / 20, "Sales": X + NOISE / 2},
    "a city and its country": {"City": _CITY, "Country": _CITY // 2, "Sales": np.where(NOISE > 1, COIN, _CITY // 2)},
    "indicators": {"A": DIE, "A1": DIE == 1, "A2": DIE == 2, "Sales": np.where(NOISE > 1, COIN, DIE)},
}


@pytest.mark.parametrize("kind", MASKED)
def test_pc_names_the_columns_that_hide_each_other(kind):
    message, graph = only_warning(lambda: structure.pc(MASKED[kind]))
    assert "'Sales' depends on them" in message
    assert not any("Sales" in edge for edge in (*graph.directed, *graph.undirected))
    graph = structure.pc(MASKED[kind], variables=advised("variables", message))
    assert any("Sales" in edge for edge in (*graph.directed, *graph.undirected))


@pytest.mark.parametrize("name", ["alarm", "insurance"])
def test_ordinary_columns_are_not_said_to_hide_each_other(name):
    net = jbn.read(shared(f"networks/{name}.bif.gz"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        structure.pc(jbn.sample(KEY, net, 5_000))
    assert not caught


def test_the_share_that_columns_leave_unexplained_is_that_of_a_regression():
    table = read_table({"A": DIE, "B": X, "C": X + DIE + NOISE, "D": np.where(NOISE > 0, COIN, DIE)})
    for v, sources, targets, inputs in [
        (2, (0, 1), X + DIE + NOISE, np.c_[np.eye(3)[DIE], X]),
        (3, (0,), np.eye(3)[table.columns[3]], np.eye(3)[DIE]),
    ]:
        residuals = np.linalg.lstsq(inputs, targets)[1].sum() / (ROWS - inputs.shape[1])
        assert _unexplained_share(table, v, sources) == pytest.approx(residuals / targets.var(0).sum())


def test_integers_name_the_columns_of_a_frame():
    numbered, named = (LABELS.set_axis(names, axis=1) for names in ([0, 1, 2], ["0", "1", "2"]))
    for call in (
        lambda data, n: structure.hill_climb(data, tiers=[[n(1)], [n(0), n(2)]]).edges,
        lambda data, n: structure.pc(data, tiers=[n(1), n(0)], states={n(0): [2, 1, 0]}).directed,
        lambda data, n: structure.hill_climb(data, variables=[n(0), n(1)], states={n(2): None}).edges,
        lambda data, n: structure.hill_climb(data, interventions={n(0): COIN}).edges,
        lambda data, n: structure.chow_liu(data, root=n(1)).edges,
        lambda data, n: structure.tree_augmented(data, n(0), root=n(2)).edges,
        lambda data, n: structure.bootstrap(KEY, data, 2, method=structure.chow_liu, root=n(1)).consensus().edges,
        lambda data, n: jbn.fit(jbn.DAG({n(1): [n(0)]}), data, states={n(0): [2, 1, 0]}).states("0"),
        lambda data, n: repr(jbn.fit_tree(data, n(1), [n(0), n(2)], states={n(1): [2, 1, 0]})),
    ):
        assert call(numbered, int) == call(named, str)


def test_close_columns_that_cost_no_edge_are_not_named():
    data = {"A": X, "B": X + OTHER / 20, "Cause": X + NOISE / 2, "Sales": X + NOISE / 2 + np.roll(NOISE, 1) / 2}
    graph = structure.pc(data, required=[("A", "Cause")])
    assert {"Cause", "Sales"} in map(set, (*graph.directed, *graph.undirected))


def test_a_duplicate_target_is_kept():
    data = DUPLICATES["relabelled"][0]
    message, _ = only_warning(lambda: structure.tree_augmented(data, "Name"))
    assert structure.tree_augmented(data, "Name", variables=advised("variables", message)).edges == (("Name", "Sales"),)


def test_a_test_given_a_duplicate_says_so():
    data = DUPLICATES["linear"][0]
    assert "out of `given`" in only_warning(lambda: structure.independence_test(data, "C", "Sales", "F"))[0]
    assert structure.independence_test(data, "C", "Sales") < 1e-10


def test_close_columns_and_wide_tables_are_no_duplicates():
    assert structure.hill_climb({"A": X, "B": X + NOISE / 50}).edges
    structure.chow_liu(pd.DataFrame(np.random.default_rng(1).normal(size=(15, 40))))


def test_sets_of_too_many_configurations_say_so():
    assert "fewer variables" in only_warning(lambda: structure.independence_test(WIDE, "V0", WIDE.columns[1:]))[0]
    assert 0 < structure.independence_test(WIDE, "V0", ["V1", "V2"]) <= 1


def test_bootstrap_takes_structural_em():
    found = structure.bootstrap(KEY, GAPPY, 2, method=structure.structural_em, max_steps=1)
    assert (found.strength("A", "B"), found.strength("A", "C")) == (1, 0)


_COMPLETE = GAPPY["B"].notna() * 1
_SERIAL = LABELS.assign(N=np.arange(ROWS))
_EMPTY = LABELS.assign(N=None)
_SET = {"A": np.ones(ROWS, bool)}
_LATE_FRACTION = [{"A": [1.0, 2.0]}, {"A": [2.5, 4.0]}]
_EDGE = [("age", "death")]
_test, _climb = structure.independence_test, structure.hill_climb
_fit = partial(structure.fit, PAIR, interventions=None, prior=jbn.Dirichlet(1.0))
_fit_one = partial(jbn.fit, jbn.DAG({"A": []}))

ADVICE = {
    "a gap where a variable was set": (
        lambda: _fit(GAPPY, interventions={"B": COIN}),
        "leave that row out",
        lambda: _fit(GAPPY, interventions={"B": COIN}, weights=_COMPLETE),
    ),
    "an identifier": (lambda: _climb(_SERIAL), "`variables`", lambda: _climb(_SERIAL, variables=[*LABELS])),
    "a measurement": (lambda: _climb(_SERIAL), "states={'N': None}", lambda: _climb(_SERIAL, states={"N": None})),
    "an empty column": (lambda: _climb(_EMPTY), "`variables`", lambda: _climb(_EMPTY, variables=[*LABELS])),
    "a score for labels": (lambda: _climb(MIXED, score="k2"), "Use 'bic'", lambda: _climb(MIXED, score="bic")),
    "a test for labels": (
        lambda: structure.pc(MIXED, test="g2"),
        "Use 'wilks'",
        lambda: structure.pc(MIXED, test="wilks"),
    ),
    "sets": (
        lambda: _test(DUPLICATES["sum"][0], "Sales", ["A", "B"], test="fisher_z"),
        "test='wilks'",
        lambda: _test(DUPLICATES["sum"][0], "Sales", ["A", "B"], test="wilks"),
    ),
    "an edge that is not to be logistic": (
        lambda: _climb(MIXED, required=_EDGE, logistic=False),
        "Pass logistic=True, or use jbn.discretize",
        lambda: [_climb(x, required=_EDGE, logistic=x is MIXED) for x in (MIXED, jbn.discretize(MIXED))],
    ),
    "only interventions": (
        lambda: structure.pc(LABELS, interventions=_SET),
        "Use order_search",
        lambda: structure.order_search(LABELS, interventions=_SET),
    ),
    "interventions of a Data": (
        lambda: _climb(jbn.discretize(MIXED), interventions="sex"),
        "{variable: a flag for each row}",
        lambda: _climb(jbn.discretize(MIXED), interventions={"sex": COIN}),
    ),
    "many variables": (lambda: structure.exact_search(WIDE), "Use order_search", lambda: structure.order_search(WIDE)),
    "many families": (
        lambda: structure.exact_search(WIDE.iloc[:, :17], score="k2"),
        "Lower max_parents",
        lambda: structure.exact_search(WIDE.iloc[:, :17], score="k2", max_parents=1),
    ),
    "certainty": (
        lambda: _climb(LABELS, edge_prior={("A", "C"): 1}),
        "`required`",
        lambda: _climb(LABELS, required=[("A", "C")]),
    ),
    "a late fraction": (
        lambda: _fit_one(_LATE_FRACTION),
        "states={'A': None}",
        lambda: (_fit_one(_LATE_FRACTION, states={"A": None}), _fit_one(_LATE_FRACTION, states={"A": [1, 2, 2.5, 4]})),
    ),
    "soft evidence": (
        lambda: jbn.fit_em(jbn.DAG({"A": []}), {"A": jbn.Likelihood([[1, 2]])}),
        "List them in `states`",
        lambda: jbn.fit_em(jbn.DAG({"A": []}), {"A": jbn.Likelihood([[1, 2]])}, states={"A": [0, 1]}, max_steps=1),
    ),
    "states of a network": (
        lambda: jbn.fit(_fit(LABELS), LABELS, states={"A": range(3)}),
        "net.dag",
        lambda: jbn.fit(_fit(LABELS).dag, LABELS, states={"A": range(3)}),
    ),
    "a tree of measurements": (
        lambda: jbn.fit_tree(MIXED, "death", ["age"]),
        "jbn.discretize",
        lambda: jbn.fit_tree(jbn.discretize(MIXED), "death", ["age"]),
    ),
    "graphs with no prior": (
        lambda: jbn.model_posterior([PAIR], LABELS),
        "jbn.BDeu(1.0)",
        lambda: jbn.model_posterior([PAIR], LABELS, prior=jbn.BDeu(1.0)),
    ),
}


@pytest.mark.parametrize("name", ADVICE)
def test_following_an_error_succeeds(name):
    refused, advice, followed = ADVICE[name]
    with pytest.raises(jbn.Error, match=re.escape(advice)):
        refused()
    followed()


def test_a_statement_is_passed_alone():
    statement = independence.Statement("A", "C", "B")
    with pytest.raises(jbn.ArgumentError, match="pass it alone"):
        _test(LABELS, statement, given="B")
    assert _test(LABELS, statement) == _test(LABELS, "A", "C", "B")


def test_a_traced_model_is_tested_outside_jit():
    net = jbn.examples.dentist()
    with pytest.raises(jbn.ArgumentError, match="outside jit"):
        jax.jit(independence.independences)(net)
    assert independence.Statement("Toothache", "Catch", "Cavity") in independence.independences(net)


def test_a_part_of_a_large_model_can_be_listed():
    net = jbn.fit(jbn.DAG(dict.fromkeys(WIDE.columns[:10], ())), WIDE)
    with pytest.raises(jbn.IntractableError, match=r"jbn\.query"):
        independence.independences(net)
    assert len(independence.independences(jbn.query(net, ["V0", "V1"]))) == 2


@pytest.mark.parametrize("entry", [-0.5, np.nan])
def test_invalid_parameters_show_no_independence(entry):
    good = jbn.examples.dentist()
    net, pair = jax.tree.map(lambda x: x.at[0].set(entry), good), ("Toothache", "Catch")
    for call in (
        lambda: independence.dependence(net, *pair),
        lambda: independence.independent(net, *pair, "Cavity"),
        lambda: independence.directly_dependent(net, *pair),
        lambda: independence.independences(net),
        lambda: independence.is_i_map(good.dag, net),
        lambda: independence.is_perfect_map(good.dag, net),
        lambda: independence.minimal_i_map(net, net.variables),
    ):
        with pytest.raises(jbn.ModelError):
            call()
    traced = jax.jit(lambda net: [f(net, *pair, "Cavity") for f in (independence.dependence, independence.independent)])
    gap, holds = traced(net)
    assert np.isnan(gap)
    assert not holds
