"""jbn's own format, and the Gaussian JSON."""

import copy
import dataclasses
import functools
import itertools
import json
import operator
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import jax
import kinds
import numpy as np
import pytest
from hybrids import bnlearn_gaussian, random_hybrid, random_node
from models import shared
from saved_models import MODELS, RAIN, ROWS, YES
from scipy import special, stats

import jbn
from jbn import Node, Table, dynamic
from jbn._io.json.file import format_json, parse_json

SAVED = Path(__file__).parents[1] / "saved"
NAMES = [
    'a"b',
    "back\\slash",
    "line\nbreak",
    " pad ",
    "é雨🌧",
    "\ufffd",
    "\x00",
    "\u2028",
    "[[{",
    "NaN",
    "1",
    ": \n",
    "a,b",
]
GAUSSIAN = {
    "nodes": ["A", "B", "C", "X", "Y"],
    "arcs": [{"from": a, "to": b} for a, b in ("AC", "BC", "AY", "XY", "BY")],
    "cpds": {
        "A": {"type": "discrete", "parents": [], "levels": ["a", "b"], "cpt": {"b": 0.75, "a": 0.25}},
        "B": {"type": "discrete", "parents": [], "levels": ["c", "d"], "cpt": {"c": 0.5, "d": 0.5}},
        "C": {
            "type": "discrete",
            "parents": ["A", "B"],
            "levels": ["e", "f"],
            "cpt": {
                key: {"e": i / 4, "f": 1 - i / 4}
                for i, key in enumerate(["A=a, B=c", "A=b,B=c", "B=d, A=a", "A=b, B=d"])
            },
        },
        "X": {"parents": [], "children": "Y", "coefficients": {"(Intercept)": [1.5]}, "variance": [4]},
        "Y": {
            "type": "cgnode",
            "parents": ["A", "X", "B"],
            "dparents": [1, 3],
            "gparents": 2,
            "dlevels": {"A": ["a", "b"], "B": ["c", "d"]},
            "coefficients": {"X": {"0": 1, "1": 2, "2": 3, "3": 4}, "(Intercept)": {"3": 8, "2": 7, "1": 6, "0": 5}},
            "sd": {"0": 0, "1": 1, "2": 4, "3": 9},
        },
    },
}


def text_of(model):
    return "".join(format_json(model))


def document(name):
    return copy.deepcopy(GAUSSIAN) if name == "gaussian" else json.loads((SAVED / f"{name}.json").read_text("utf-8"))


def assert_same(found, expected):
    assert type(found) is type(expected)
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (a.dtype, a.shape, np.asarray(a).tobytes()) == (b.dtype, b.shape, np.asarray(b).tobytes())
    assert getattr(found, "variables", None) == getattr(expected, "variables", None)


def round_trip(model):
    text = text_of(model)
    json.loads(text.encode(), parse_constant=pytest.fail)
    assert_same(loaded := parse_json(text, "model.json"), model)
    return loaded


def nudged(model, seed=0):
    """Rows that no longer sum to 1, as an optimiser's steps leave them, and that a reader must not renormalise."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(
        lambda x: jax.device_put((np.asarray(x) * rng.uniform(0.999, 1, x.shape)).astype(x.dtype)), model
    )


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_keeps_its_bits(name, tmp_path):
    jbn.write(model := MODELS[name](), tmp_path / "model.json.gz")
    assert_same(jbn.read(tmp_path / "model.json.gz"), model)
    assert "unused" not in text_of(model)
    round_trip(jax.device_put(model))
    round_trip(nudged(model))


@pytest.mark.parametrize("kind", [kind for kind in kinds.KINDS if kind != "own"])
def test_every_compact_kind_keeps_its_table(kind):
    assert_close(round_trip(kinds.pair(kind)[0]).table("Y"), kinds.KINDS[kind][1])


def random_cpd(rng, parents, size):
    sizes, rows = [len(states) for states in parents.values()], functools.partial(rng.dirichlet, np.full(size, 0.3))
    options = [Table(rows(sizes)), jbn.Deterministic(rng.integers(size, size=sizes))]
    off = [int(rng.integers(n)) for n in sizes]
    options.append(jbn.NoisyMax([rows(n - 1) for n in sizes], rows(), off=off, descending=bool(rng.integers(2))))
    trees = [jbn.Tree.leaf(rows()) for _ in range(2)]
    for parent, states in parents.items():
        trees.append(jbn.Tree(parent, {state: trees[rng.integers(len(trees))] for state in states}))
    options += [trees[-1], *[jbn.Deterministic("sum")] * bool(parents)]
    options += [jbn.NoisyOr(rng.random(len(sizes)), rng.random())] * 5 * ({size, *sizes} == {2})
    return options[rng.integers(len(options))]


@pytest.mark.parametrize("seed", range(20))
def test_random_networks_with_awkward_names(seed):
    rng, pick = np.random.default_rng(seed), random.Random(seed)
    states, nodes = {}, []
    for name in pick.sample(NAMES, 8):
        parents = {v: states[v] for v in pick.sample(list(states), min(len(states), pick.randrange(4)))}
        if not name.strip():
            continue
        states[name] = pick.sample([state for state in NAMES if state.strip()], pick.choice([1, 2, 2, 3]))
        nodes.append(
            Node(name, random_cpd(rng, parents, len(states[name])), parents=list(parents), states=states[name])
        )
    net = jbn.network(pick.sample(nodes, len(nodes)))
    for model in (net, nudged(net), net.dag, jbn.markov_network(net), nudged(random_hybrid(rng, thresholds=True))):
        round_trip(model)


@pytest.mark.filterwarnings("ignore::jbn.AccuracyWarning")
def test_every_float32_keeps_its_bits():
    bits = np.random.default_rng(0).integers(2**32, size=20_000, dtype=np.uint32).view(np.float32)
    # The shortest digits of the float32 with these bits, 7.038531e-26, read through a float64 give its neighbour.
    hard = np.array([0x15AE43FD, 0x80000000, 1, 0x7F7FFFFF], np.uint32).view(np.float32)
    bias = np.concatenate([bits[np.isfinite(bits)], hard])
    root = Node("A", Table(np.full(len(bias), 1 / len(bias))), states=range(len(bias)))
    loaded = round_trip(jbn.network([root, Node("X", jbn.LinearGaussian([], bias, 1), parents=["A"])]))
    assert np.asarray(loaded["X"].bias).tobytes() == bias.tobytes()


def test_shapes_that_could_be_misread():
    rng = np.random.default_rng(0)
    roots = [RAIN, random_node(rng, "X", 0, {}), random_node(rng, "Y", 0, {})]
    sigmoid = jbn.network([*roots, Node("S", jbn.Softmax([1, 2], 3), parents=["Rain", "X", "Y"], states=YES)])
    assert round_trip(sigmoid)["S"].bias.tolist() == [3, 3]
    round_trip(jbn.network([Node("Only", jbn.Deterministic(1), states=YES)]))
    round_trip(jbn.markov_network([jbn.Factor({}, 2.0), jbn.Factor({"A": ["x"]}, [3.0])]))
    causes = [dataclasses.replace(RAIN, name=f"C{i}") for i in range(200)]
    names = [cause.name for cause in causes]
    round_trip(jbn.network([*causes, Node("Any", jbn.NoisyOr(rng.random(200)), parents=names, states=YES)]))


def test_slices_with_equal_numbers_stay_untied():
    dbn = dynamic.network([RAIN], [dataclasses.replace(RAIN, cpd=Table([0.5, 0.5]))])
    level = jax.tree.map(lambda x: np.full_like(x, 0.5), dbn)
    assert round_trip(level).num_parameters == 2
    assert round_trip(dynamic.network([RAIN], [RAIN])).num_parameters == 1


def test_a_loaded_posterior_goes_on_learning():
    rows, prior = {"Rain": ROWS["Rain"], "Heat": ROWS["Heat"]}, (jbn.BDeu(3.0), jbn.NormalInverseGamma(np.float32(1)))
    before = jbn.posterior(jbn.DAG({"Heat": "Rain"}), rows, prior=prior, weights=[0.5, 1, 2, 0.1, 1])
    after = round_trip(round_trip(before).update(rows))
    assert_same(after, before.update(rows))
    assert after.log_marginal_likelihood == pytest.approx(before.log_marginal_likelihood + before.log_predictive(rows))
    round_trip(jbn.posterior(jbn.DAG({"Heat": []}), {"Heat": ROWS["Heat"]}, prior=jbn.NormalInverseGamma()))
    counted = document("posterior")
    counted["variables"][0]["cpd"]["counts"] = [2**53 + 1, 0]
    assert str(2**53 + 1) in text_of(parse_json(json.dumps(counted), "model.json"))


OTHER_PROCESS = """
import pickle, sys, jax, jbn, test_json as t
for name, model, saved in pickle.load(sys.stdin.buffer):
    with jax.enable_x64(False):
        t.assert_same(model, t.MODELS[name]())
    t.assert_same(jbn.read(t.SAVED / f"{name}.json"), saved)
    wide = t.MODELS[name]()
    assert getattr(wide, "_dtype", "float64") == "float64"
    t.round_trip(wide), t.round_trip(t.nudged(wide))
    jbn.write(wide, f"{sys.argv[1]}/{name}.json")
"""


@pytest.mark.slow
def test_pickles_and_float64_in_another_process(tmp_path):
    models = {name: make() for name, make in MODELS.items()}
    jbn.marginals(models["discrete"]), jbn.marginals(models["markov"]), models["dynamic"].initial  # these fill caches
    environment = os.environ | {"JAX_ENABLE_X64": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-W", "error", "-c", OTHER_PROCESS, str(tmp_path)]
    saved = {name: jbn.read(SAVED / f"{name}.json") for name in models}
    for name in models.keys() - {"posterior"}:  # the last bit of its sums of squares depends on the processor
        assert_same(saved[name], models[name])
    pickled = pickle.dumps([(name, model, saved[name]) for name, model in models.items()])
    subprocess.run(command, input=pickled, env=environment, check=True)
    for name in ("discrete", "hybrid", "markov", "dynamic", "diagram", "structural", "posterior"):
        with pytest.warns(jbn.AccuracyWarning, match="float64, which is rounded to float32"):
            narrowed = jbn.read(tmp_path / f"{name}.json")
        assert jax.tree.structure(narrowed) == jax.tree.structure(models[name])
        jax.tree.map(assert_close, narrowed, models[name])


# The files in tests/saved/ are never written again: every later release must read these numbers from them.


def test_saved_discrete():
    net = jbn.read(SAVED / "discrete.json")
    assert (net.states("Wind"), net.parents("Cross")) == (("low", "mid", "high"), ("Rain", "Late"))
    assert net.table("Wind").tolist() == np.float32([[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]]).tolist()
    assert_close(net.table("Late")[..., 1], [[0.1, 0.1, 0.1], [0.1, 0.1, 0.8]])
    assert_close(net.table("Cross")[..., 0], 0.9 * np.outer([1, 0.6], [1, 0.2]))
    assert_close(net.table("Waves")[1, 2], kinds.highest_of([0.5, 0.4, 0.1], [0.1, 0.3, 0.6], [0.8, 0.15, 0.05]))
    assert_close(net.table("Still"), [[0.3, 0.7], [0, 1]])
    assert_close(net.table("Either")[..., 1], [[0, 1], [1, 1]])
    assert_close(net.table("Storm")[..., 1], [[0, 0, 0], [0, 0, 1]])
    found = [type(net[v]).__name__ for v in net.variables]
    assert found == ["Table", "Table", "Tree", "NoisyOr", "NoisyMax", "NoisyMax", "Deterministic", "Deterministic"]


def test_saved_hybrid():
    case = {"Rain": "yes", "Heat": 18.0, "Angle": 10.0, "Sales": 8.5, "Swim": "yes", "Walk": "no", "Mood": "high"}
    densities = 0.25 * stats.norm.pdf(18, 15, 2) / 360 * stats.norm.pdf(8.5, 8, 0.25)
    chances = stats.norm.cdf(-1) * 0.5 * special.softmax([-0.5, 0, -0.5])[2]
    assert_close(jbn.log_prob(jbn.read(SAVED / "hybrid.json"), case), np.log(densities * chances))


def test_saved_markov_dynamic_and_structural():
    assert_close(jbn.log_partition(jbn.read(SAVED / "markov.json")), np.log(1.5 * 6 + 0.5 * 6))
    assert_close(jbn.marginals(jbn.read(SAVED / "markov.json"))["Wind"], np.array([6.5, 4, 1.5]) / 12)
    dbn = jbn.read(SAVED / "dynamic.json")
    found, wet = jbn.marginals(dynamic.unroll(dbn, 2)), 0.75 * 0.1 + 0.25 * 0.6
    assert_close([found["Rain[1]"][1], found["Level[1]"].mean], [wet, 0.5 + 2 * wet])
    assert_close([found["Wind[0]"][0], found["Level[0]"].variance], [0.4, 0.25])
    assert dbn.num_parameters == 1 + 2 + 2 + 6 + 4
    model = jbn.read(SAVED / "structural.json")
    assert_close(model.network.table("Y"), [[0.75, 0.25], [0.25, 0.75]])
    assert_close(jbn.causal.counterfactual(model, "Y", {"X": 1, "Y": 0}, {"X": 0}).values, [0, 1])


def test_saved_diagram_and_graphs():
    diagram = jbn.read(SAVED / "diagram.json")
    assert (diagram.decisions, diagram.dag.parents("Coat")) == (("Coat",), ("Wind",))
    assert (diagram.dag.parents("Comfort"), diagram.utilities["Comfort"].tolist()) == (
        ("Coat", "Rain"),
        [[10, -20], [6, 4]],
    )
    assert_close(jbn.marginals(diagram.network)["Wind"], [0.4, 0.3, 0.3])
    assert jbn.read(SAVED / "dag.json") == jbn.DAG({"C": ["B", "A"], "D": []})
    assert jbn.read(SAVED / "pdag.json") == jbn.PDAG([("A", "C"), ("B", "C")], [("A", "D")], variables=["E"])
    assert jbn.read(SAVED / "graph.json") == jbn.Graph([("A", "B"), ("B", "C")], variables=["D"])


def test_saved_posterior():
    belief = jbn.read(SAVED / "posterior.json")
    mean = belief.mean()
    assert_close(mean.table("Rain"), [3.5 / 6, 2.5 / 6])
    assert_close(mean.table("Late"), [[2.5 / 4, 1.5 / 4], [0.5, 0.5]])
    assert_close(mean["Heat"].bias, (10 + sum(ROWS["Heat"])) / 6)
    x, y = np.array([[14.5, 1], [16, 1]]), np.array([7.5, 6])
    ridge = np.linalg.solve(x.T @ x + np.eye(2), x.T @ y + [0, 10])
    assert_close([mean["Sales"].weights[1, 0], mean["Sales"].bias[1]], ridge)
    assert_close(belief.update(ROWS).mean().table("Rain"), [6.5 / 11, 4.5 / 11])


def test_saved_unused_numbers_change_no_answer():
    plain = document("unused")
    assert set(plain.pop("unused")) == {"Rain[t-1]", "Level[t-1]"}
    models = jbn.read(SAVED / "unused.json"), parse_json(json.dumps(plain), "model.json")
    assert_same(*(dynamic.unroll(dbn, 3) for dbn in models))


def test_what_cannot_be_saved_is_refused_by_name(tmp_path):
    (path := tmp_path / "old.json").write_text("old")
    net, hybrid = jbn.network([RAIN]), MODELS["hybrid"]()
    refused = [
        ("'Y' is a Logistic, a custom CPD", kinds.pair("own")[0]),
        ("a gradient.*'Rain'", jax.grad(jbn.log_prob)(net, {"Rain": "no"})),
        ("holds nan.*must be finite", jax.tree.map(lambda x: x * np.float32("nan"), hybrid)),
        ("are float16", jax.tree.map(np.float16, net)),
        ("surrogate", jbn.DAG({"\ud83c\udf27": []})),
        ("cannot hold a Table", net["Rain"]),
        ("disagree", dataclasses.replace(MODELS["diagram"](), utilities={"Comfort": np.zeros((2, 2), np.int32)})),
    ]
    for name in ("discrete", "hybrid", "markov", "dynamic", "diagram", "structural", "posterior"):
        refused.append((r"stack of models of shape \(2,\)", jax.tree.map(lambda x: np.stack([x, x]), MODELS[name]())))
    for message, model in refused:
        with pytest.raises(jbn.FormatError, match=message):
            jbn.write(model, path)
    with pytest.raises(jbn.Error, match="traced"):
        jax.jit(lambda traced: jbn.write(traced, path))(net)
    assert path.read_text() == "old"


def changed(root, path, value):
    """`...` removes the key."""
    owner = functools.reduce(operator.getitem, path[:-1], root)
    if value is ...:
        del owner[path[-1]]
    else:
        owner[path[-1]] = value
    return root


@pytest.mark.parametrize(
    ("name", "path", "value", "message"),
    [
        ("dag", "version", 3, "version is 3, and this jbn reads up to version 2"),
        ("dag", "version", True, "version must be an integer"),
        ("dag", "format", ..., "neither the key 'format'"),
        ("dag", "dtype", "float32", "unknown key 'dtype'"),
        ("dag", "variables 2 parents", ["C"], "cycle"),
        ("graph", "edges 0", ["A", "Z"], r"edges\[0\]\[1\] is 'Z'"),
        ("discrete", "variables 1 name", "Rain", "'Rain', which is taken"),
        ("discrete", "variables 1 cpd probabilities 1", [0.1, 0.3, 0.5], r"\(Rain=yes\) of the table of 'Wind' sums"),
        ("discrete", "variables 1 cpd probabilities 1", [0.5, 0.5], r"\['Wind'\].cpd.probabilities .* \(2, 3\)"),
        ("discrete", "variables 0 cpd probabilities", [True, False], "must be numbers"),
        ("discrete", "variables 0 cpd probabilities", ["1", 0], "must be numbers"),
        ("discrete", "variables 0 cpd probabilities", [np.nan, 1], "not finite"),
        ("discrete", "variables 0 cpd kind", "probit", "must be one of 'table'"),
        ("discrete", "variables 2 cpd tests 1 branches 1 test", 1, "one of the 1 earlier tests"),
        ("discrete", "variables 2 cpd tests 0 branches 0 states", ["low"], "each state of 'Wind' once"),
        ("discrete", "variables 7 cpd outcomes 0 0", "NO", "outcomes is 'NO'"),
        ("discrete", "unused", {"Rain": [0, 1]}, "unused has the unknown key 'Rain'"),
        ("hybrid", "variables 0 cpd bias", [1e39, 0], "not finite in float32"),
        ("hybrid", "variables 0 cpd scale", [-1, 1], "'Heat' has the scale -1"),
        ("markov", "factors 0 values", [-1, 1], "Factor 0"),
        ("dynamic", "initial 0", ..., "'Rain' has a Previous parent in the first step"),
        ("dynamic", "initial 0 states", ["yes", "no"], "in the first step, but"),
        ("structural", "noises", ["Y noise"], "'X noise', which is no noise"),
        ("posterior", "variables 0 cpd counts", [0.5, 1], "must be integers"),
        ("posterior", "variables 0 cpd prior", [0, 1], "must be positive"),
        ("posterior", "variables 3 cpd data squares", [[-1]], "semidefinite"),
        ("gaussian", "arcs 0", ..., "disagree on the arc from 'A' to 'C'"),
        ("gaussian", "cpds X children", [], "children and the nodes' parents disagree"),
        ("gaussian", "cpds X variance", -1, "cpds.X.variance must not be negative"),
        ("gaussian", "cpds X coefficients Y", 1, "unknown key 'Y'"),
        ("gaussian", "cpds Y coefficients X", ..., "lacks the key 'X'"),
        ("gaussian", "cpds Y sd 3", "NA", "must be one number"),
        ("gaussian", "cpds Y dparents", [3, 1], r"must be \[1, 3\]"),
        ("gaussian", "cpds Y dlevels A", ["b", "a"], "levels of 'A', in their order"),
        ("gaussian", "cpds C cpt A=b,B=c", ..., "one row for each configuration"),
    ],
)
def test_faults_are_named(name, path, value, message):
    steps = [int(step) if step.isdigit() and "cpds" not in path else step for step in path.split()]
    with pytest.raises(jbn.FormatError, match=f"^model.json: .*{message}"):
        parse_json(json.dumps(changed(document(name), steps, value)), "model.json")


def test_faults_of_the_text_and_limits(tmp_path):
    def with_parents(count, states):
        roots = [{"name": f"P{i}", "states": states} for i in range(count)]
        factor = {"variables": [root["name"] for root in roots], "values": []}
        return json.dumps(document("markov") | {"variables": roots, "factors": [factor]}).encode()

    saved = (SAVED / "discrete.json").read_bytes()
    for content, message in {
        saved.replace(b'"leak": 0.1', b'"leak": 0.1, "leak": 0.2'): r"\['Cross'\].cpd has the key 'leak' twice",
        saved.replace(b"1,", b"1", 1): "line 4, column 3",
        saved.replace(b"Rain", b"R\xe4in", 1): "Line 8 is not UTF-8",
        saved.replace(b"0.75", b"1e999"): "not finite",
        saved.replace(b"0.75", b"9" * 10_000): "thousands of digits",
        b"[" * 1_000_000: "deeper than the limit of 100",
        b'\\"' * 500_000: "not JSON",
        with_parents(40, YES): "more entries than the limit",
        with_parents(70, ["only"]): "the limit is 50",
    }.items():
        (tmp_path / "bad.json").write_bytes(content)
        with pytest.raises(jbn.FormatError, match=f"bad.json: .*{message}"):
            jbn.read(tmp_path / "bad.json")


def paths(value, above=()):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield (*above, key)
        yield from paths(value[key], (*above, key))


@pytest.mark.filterwarnings("ignore::jbn.AccuracyWarning")
@pytest.mark.parametrize("name", [*MODELS, "unused", "gaussian"])
def test_damaged_files_load_or_give_a_format_error(name):
    pick, original = random.Random(name), document(name)
    text, places, refused = json.dumps(original), list(paths(original)), 0
    odd = [..., None, True, 0, 1, -1, 0.5, 1e308, 10**400, np.inf, "", "x", "\ud800", [], {}, [[]], [None], {"a": 1}]
    odd.append(json.loads("[" * 80 + "]" * 80))
    for _ in range(rounds := int(os.environ.get("JBN_FUZZ_ROUNDS", 120))):
        at, other = pick.randrange(len(text)), functools.reduce(operator.getitem, pick.choice(places), original)
        for damaged in (
            text[:at],
            text[:at] + pick.choice(['"', "[", "]", "{", "}", ",", "-", "9", "e", "\\", ""]) + text[at + 1 :],
            json.dumps(changed(json.loads(text), pick.choice(places), pick.choice(odd))),
            json.dumps(changed(json.loads(text), pick.choice(places), other)),
        ):
            try:
                model = parse_json(damaged, "model.json")
            except jbn.FormatError:
                refused += 1
            else:
                round_trip(model)
    assert refused > 3 * rounds


def test_gaussian_configurations_have_the_first_parent_fastest():
    net = parse_json(json.dumps(GAUSSIAN), "model.json")
    assert net.table("A").tolist() == [0.25, 0.75]
    assert net.table("C")[..., 0].tolist() == [[0, 0.5], [0.25, 0.75]]
    assert (net["X"].bias, net["X"].scale) == (1.5, 2)
    assert net["Y"].weights.tolist() == [[[1], [3]], [[2], [4]]]
    assert (net["Y"].bias.tolist(), net["Y"].scale.tolist()) == ([[5, 7], [6, 8]], [[0, 4], [1, 9]])


@pytest.mark.parametrize("name", ["arth150", "ecoli70", "healthcare", "magic-irri", "magic-niab", "sangiovese"])
def test_published_gaussian_networks_have_the_numbers_of_their_files(name):
    net, source = round_trip(bnlearn_gaussian(name)), json.loads(shared(f"files/gaussian/{name}.json").read_bytes())
    assert list(net.variables) == source["nodes"]
    for v, entry in source["cpds"].items():
        cpd, given = jax.tree.map(np.asarray, net[v]), [p for p in net.parents(v) if net.states(p)]
        assert list(net.parents(v)) == np.ravel(entry["parents"]).tolist()
        # `product` has its last axis fastest, and the files their first.
        for key, backwards in enumerate(itertools.product(*(range(len(net.states(p))) for p in given[::-1]))):
            if "cpt" in entry:
                row = entry["cpt"][f"{given[0]}={net.states(given[0])[key]}"] if given else entry["cpt"]
                assert_close(cpd.probs[backwards], np.array([row[s] for s in net.states(v)]) / sum(row.values()))
                continue
            at, inputs = backwards[::-1], [p for p in net.parents(v) if p not in given]
            terms = [entry["coefficients"][term] for term in (*inputs, "(Intercept)")]
            expected = [x[str(key)] for x in (*terms, entry["sd"])] if given else [*terms, np.sqrt(entry["variance"])]
            assert_close([*cpd.weights[at], cpd.bias[at], cpd.scale[at]], np.hstack(expected))
