"""Each message about evidence, graphs and naive Bayes that gives advice, and the call that follows it."""

import io

import jax
import jax.numpy as jnp
import networkx
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import jbn
from jbn import DAG, PDAG, Factor, Graph, Is, Likelihood, Node, Table, naive_bayes
from jbn._model.bayesian import parts_of

KEY = jax.random.key(0)
RAIN = Node("Rain", Table([0.7, 0.3]), states=[0, 1])
NET = jbn.network([RAIN, Node("Wet", Table([[0.9, 0.1], [0.2, 0.8]]), parents=["Rain"], states=[0, 1])])
GIVEN_WET, GIVEN_DRY = 0.24 / 0.31, 0.06 / 0.69
FRAME = pd.DataFrame({"Rain": [0, 0, 1, 1], "Wet": [0, 1, 1, 1], "n": [3, 1, 2, 2]}, index=[3, 1, 0, 2])
RENUMBERED = FRAME.set_axis([5, 6, 7, 8])
COMPACT = NET.replace({"Wet": jbn.NoisyOr([7 / 9], leak=0.1)})
CHAIN = jbn.network([*parts_of(NET).nodes(), Node("Slip", Table(np.eye(2)), parents=["Wet"], states=[0, 1])])
STACK = jax.tree.map(lambda x: jnp.stack([x, x]), NET)
SQUARE = PDAG(undirected=[("A", "B"), ("B", "C"), ("C", "D"), ("D", "A")])
AGES = {"Age": np.arange(20, 60), "Dose": np.linspace(0, 1, 40)}
GRADES = {"Grade": [0.5, 1.5, 0.5, 1.5], "X": [0, 1, 0, 1]}

ARCS, PAIRS = {"from": ["A", "B"], "to": ["C", "D"]}, [("A", "C"), ("B", "D")]
LEVEL = jbn.network([RAIN, Node("Level", jbn.LinearGaussian([], [0.0, 2.0], 1.0), parents=["Rain"])])
FIELD = jbn.markov_network(NET)
TEST = Factor({"Ill": [0, 1], "Old": [0, 1], "Positive": [0, 1]}, [[[0.9, 0.1]] * 2, [[0.2, 0.8]] * 2])


def uniform(**states):
    return jbn.network(Node(v, Table(np.full(len(s), 1 / len(s))), states=s) for v, s in states.items())


def rain(evidence, net=NET):
    return jbn.query(net, "Rain", evidence).values[..., 1]


def wet_when_dry(model):
    return getattr(model, "network", model).table("Wet")[0, 1]


def through_jax(result):
    return jax.tree.map(lambda x: x, result)


def damage(**options):
    frame = pd.read_csv(io.StringIO("Damage\nNone\nsome\n"), **options)
    return uniform(Damage=["None", "some"]).encode(frame)["Damage"]


def two_gradient_steps():
    params, optimizer = NET.unconstrain(), optax.sgd(0.5)
    state = optimizer.init(params)
    for batch in (FRAME, FRAME):
        params, state, _ = jbn.gradient_step(NET, optimizer, params, state, batch)
    return jbn.log_prob(NET.constrain(params), FRAME).sum() > jbn.log_prob(NET, FRAME).sum()


def in_x64(call):
    with jax.enable_x64():
        return np.asarray(call())


def ranking(scores, by_magnitude):
    return jbn.Ranking(scores, ("a", "b"), ("name", "score"), by_magnitude)


def twice(model):
    return jax.tree.map(lambda x: jnp.stack([x, x]), model)


def wet_with(parents):
    return jbn.network([RAIN, Node("Wet", NET["Wet"], parents=parents, states=[0, 1])])


def sampled_level(value):
    return jbn.likelihood_weighting(KEY, LEVEL, {"Level": value}, 4000).ok


def narrow_field():
    return jbn.log_prob(jbn.markov_network([Factor({"X": [0, 1]}, np.array([1e-30, 1e30]))]), {"X": 0})


def one_step(parameters, build):
    """P(Rain) in the model that is built from the parameters, after a step that would make a potential negative."""
    return rain(None, build(jax.tree.map(lambda x: x - 1, parameters)))


def gradient(net):
    return jax.grad(lambda net: jbn.log_prob(net, {"Rain": 1, "Wet": 1}))(net)


def marginal_columns(other):
    return jbn.marginals(uniform(**{"A": ["b=c"], other: ["c"]}), {"A": [None]}).to_frame().shape


def causes(*names):
    return TEST.invert(Factor(dict.fromkeys(names, (0, 1)), np.full([2] * len(names), 0.5 ** len(names))))


# The advice, a call that gives it, the call that follows it, and what that one returns.
ADVICE = [
    (
        r"to_frame\(index=frame.index\)",
        lambda: through_jax(NET.encode(FRAME)).to_frame(),
        lambda: through_jax(NET.encode(FRAME)).to_frame(index=FRAME.index).index,
        [3, 1, 0, 2],
    ),
    (
        r"say so with .to_numpy\(\)",
        lambda: through_jax(NET.encode(FRAME[["Rain"]])).observe({"Wet": FRAME["Wet"]}),
        lambda: through_jax(NET.encode(FRAME[["Rain"]])).observe({"Wet": FRAME["Wet"].to_numpy()})["Wet"],
        [0, 1, 1, 1],
    ),
    (
        r"by position with .to_numpy\(\)",
        lambda: jbn.fit(NET, FRAME, weights=RENUMBERED["n"]),
        lambda: wet_when_dry(jbn.fit(NET, FRAME, weights=RENUMBERED["n"].to_numpy())),
        0.25,
    ),
    (
        "Give both the same index",
        lambda: NET.encode({"Rain": FRAME["Rain"], "Wet": RENUMBERED["Wet"]}),
        lambda: NET.encode({"Rain": FRAME["Rain"], "Wet": RENUMBERED["Wet"].set_axis(FRAME.index)})["Wet"],
        [0, 1, 1, 1],
    ),
    (
        r"Pass positions with net.from_codes\(codes\)",
        lambda: jax.jit(lambda x: NET.encode({"Wet": x}))(1),
        lambda: jax.jit(lambda x: NET.from_codes(jnp.stack([-1, x])))(1)["Wet"],
        1,
    ),
    (
        r"pass Likelihood\(weights\) with a row of 0s and 1s",
        lambda: rain({"Wet": [{1}, {0, 1}]}),
        lambda: rain({"Wet": Likelihood([[0, 1], [1, 1]])}),
        [GIVEN_WET, 0.3],
    ),
    (
        r"use net.from_codes\(codes\)",
        lambda: rain(np.array([-1, 0])),
        lambda: rain(NET.from_codes(np.array([-1, 0]))),
        GIVEN_DRY,
    ),
    (
        "For labels, use net.encode",
        lambda: NET.from_codes(["1", "0"]),
        lambda: NET.encode({"Rain": "1", "Wet": "0"}).codes,
        [1, 0],
    ),
    (
        "Encode the labels with this network",
        lambda: rain(uniform(Wet=[2, 1, 0]).encode({"Wet": 1})),
        lambda: rain(NET.encode({"Wet": 1})),
        GIVEN_WET,
    ),
    (
        "Spell it exactly",
        lambda: uniform(ab=[0, 1], AB=[0, 1]).encode({"Ab": 1}),
        lambda: uniform(ab=[0, 1], AB=[0, 1]).encode({"AB": 1}).codes,
        [-1, 1],
    ),
    ("keep_default_na=False", damage, lambda: damage(keep_default_na=False), [0, 1]),
    (
        "turn on x64",
        lambda: Factor({"X": [0, 1]}, [1e60, 1]),
        lambda: in_x64(lambda: Factor({"X": [0, 1]}, [1e60, 1]).values),
        [1e60, 1],
    ),
    (
        "Index `values` by position",
        lambda: jax.jit(lambda x: Factor({"X": [0, 1]}, [2, 3]).condition({"X": x}))(1),
        lambda: jax.jit(lambda x: Factor({"X": [0, 1]}, [2, 3]).values[x])(1),
        3,
    ),
    (
        "batch of factors .* Map over it with jax.vmap",
        lambda: rain(None, Factor({"Rain": [0, 1]}, [[1, 3], [1, 1]])),
        lambda: jax.vmap(lambda one: rain(None, one))(Factor({"Rain": [0, 1]}, [[1, 3], [1, 1]])),
        [0.75, 0.5],
    ),
    (
        "stack of networks .* Map over it with jax.vmap",
        lambda: naive_bayes.predict(STACK, {"Wet": 1}),
        lambda: jax.vmap(lambda net: naive_bayes.predict(net, {"Wet": 1})["Rain"][1])(STACK),
        [GIVEN_WET] * 2,
    ),
    (
        r"Use scores.argmax\(-1\)",
        lambda: jax.jit(lambda x: ranking(x, False).best)(jnp.array([-2.0, 1.0])),
        lambda: jax.jit(lambda x: ranking(x, False).scores.argmax(-1))(jnp.array([-2.0, 1.0])),
        1,
    ),
    (
        r"Use abs\(scores\).argmax\(-1\)",
        lambda: jax.jit(lambda x: ranking(x, True).best)(jnp.array([-2.0, 1.0])),
        lambda: jax.jit(lambda x: abs(ranking(x, True).scores).argmax(-1))(jnp.array([-2.0, 1.0])),
        0,
    ),
    (
        "For several, map over them with jax.vmap",
        lambda: jbn.sample(jax.random.split(KEY), NET, 3),
        lambda: jax.vmap(lambda key: jbn.sample(key, NET, 3))(jax.random.split(KEY)).shape,
        (2, 3),
    ),
    (
        "static_argnames",
        lambda: jax.jit(jbn.sample)(KEY, NET, num_samples=3),
        lambda: jax.jit(jbn.sample, static_argnames="num_samples")(KEY, NET, num_samples=3).shape,
        (3,),
    ),
    (
        r"need a key, such as key=jax.random.key\(0\)",
        lambda: jbn.fit_em(NET, FRAME, restarts=1),
        lambda: wet_when_dry(jbn.fit_em(NET, FRAME, restarts=1, key=jax.random.key(0))),
        0.5,
    ),
    ("force=True", SQUARE.to_dag, lambda: len(SQUARE.to_dag(force=True).edges), 4),
    (r"Give it as \(parent, child\)", lambda: DAG([{"A", "B"}]), lambda: len(DAG([("A", "B")]).parents("B")), 1),
    (
        "as in bins={'Age': 5}",
        lambda: jbn.discretize({"Age": AGES["Age"]}),
        lambda: np.bincount(jbn.discretize({"Age": AGES["Age"]}, bins={"Age": 5})["Age"]),
        [8] * 5,
    ),
    (
        "add {'Age': 5} to `bins`",
        lambda: jbn.discretize(AGES),
        lambda: np.bincount(jbn.discretize(AGES, bins={"Age": 5})["Age"]),
        [8] * 5,
    ),
    (
        "as a categorical column",
        lambda: jbn.discretize(pd.DataFrame(AGES)),
        lambda: len(jbn.discretize(pd.DataFrame(AGES).astype({"Age": "category"})).states("Age")),
        40,
    ),
    (
        "give them as strings",
        lambda: jbn.discretize(AGES),
        lambda: len(jbn.discretize(AGES | {"Age": AGES["Age"].astype(str)}).states("Age")),
        40,
    ),
    (
        "its edges must be given",
        lambda: jbn.discretize({"X": [np.nan]}, {"X": 2}),
        lambda: len(jbn.discretize({"X": [np.nan]}, {"X": [0.5]}).states("X")),
        2,
    ),
    (
        "Name the columns in a mapping",
        lambda: jbn.fit(NET.dag, FRAME.to_numpy()[:, :2]),
        lambda: wet_when_dry(jbn.fit(NET.dag, dict(zip(["Rain", "Wet"], FRAME.to_numpy()[:, :2].T, strict=True)))),
        0.5,
    ),
    (
        "use net.from_codes",
        lambda: jbn.fit(NET, FRAME.to_numpy()[:, :2]),
        lambda: wet_when_dry(jbn.fit(NET, NET.from_codes(FRAME.to_numpy()[:, :2]))),
        0.5,
    ),
    (
        "Pass a function that starts the stream anew",
        lambda: jbn.fit_em(NET, iter([FRAME[:2], FRAME[2:]])),
        lambda: wet_when_dry(jbn.fit_em(NET, lambda: iter([FRAME[:2], FRAME[2:]]))),
        0.5,
    ),
    (
        "Pass the weights as an array",
        lambda: jbn.fit(NET, NET.encode(FRAME), weights="n"),
        lambda: wet_when_dry(jbn.fit(NET, NET.encode(FRAME), weights=np.array([3, 1, 2, 2]))),
        0.25,
    ),
    (
        "compact CPDs, use jbn.marginals",
        lambda: naive_bayes.predict(COMPACT, {"Wet": 1}),
        lambda: jbn.marginals(COMPACT, {"Wet": 1})["Rain"][1],
        GIVEN_WET,
    ),
    (
        "any other network, use jbn.marginals",
        lambda: naive_bayes.predict(CHAIN, {"Slip": 1}),
        lambda: jbn.marginals(CHAIN, {"Slip": 1})["Rain"][1],
        GIVEN_WET,
    ),
    (
        "List its `states`",
        lambda: naive_bayes.fit(GRADES, "Grade", prior=None),
        lambda: naive_bayes.fit(GRADES, "Grade", prior=None, states={"Grade": [0.5, 1.5]}).table("X"),
        np.eye(2),
    ),
    (
        "call jbn.gradient_step on each batch",
        lambda: naive_bayes.fit_gradient([FRAME, FRAME], "Rain", optax.sgd(0.5), num_steps=2, prior=None),
        two_gradient_steps,
        True,
    ),
    (
        "classes must be passed",
        lambda: jbn.sklearn.NaiveBayesClassifier().partial_fit([["u"], ["v"]], [0, 1]),
        lambda: jbn.sklearn.NaiveBayesClassifier().partial_fit([["u"], ["v"]], [0, 1], [0, 1]).predict([["v"]]),
        [1],
    ),
    *(
        (
            r'Pass zip\(frame\["from"\], frame\["to"\]\)',
            lambda graph=graph, frame=frame: graph(frame),
            lambda graph=graph, frame=frame: graph(zip(frame["from"], frame["to"], strict=True)) == graph(PAIRS),
            True,
        )
        for graph in (DAG, PDAG, Graph)
        for frame in (pd.DataFrame(ARCS), pl.DataFrame(ARCS))
    ),
    (
        "Use jbn.convert.from_networkx",
        lambda: DAG(networkx.DiGraph(["AB"])),
        lambda: jbn.convert.from_networkx(networkx.DiGraph(["AB"])).parents("B") == ("A",),
        True,
    ),
    (
        r"a key, such as jax.random.key\(0\)",
        lambda: jbn.sample(0, NET, 3),
        lambda: jbn.sample(jax.random.key(0), NET, 3).shape,
        (3,),
    ),
    (
        "Close over it",
        lambda: jax.jit(jbn.sample)(KEY, NET, 3),
        lambda: jax.jit(lambda key: jbn.sample(key, NET, 3))(KEY).shape,
        (3,),
    ),
    (
        "encode outside the traced function",
        lambda: jax.jit(rain)({"Wet": 1}),
        lambda: jax.jit(rain)(NET.encode({"Wet": 1})),
        GIVEN_WET,
    ),
    (
        "give them as a list",
        lambda: wet_with({"Rain", "Sun"}),
        lambda: rain({"Wet": 1}, wet_with(["Rain"])),
        GIVEN_WET,
    ),
    ("Rescale it", lambda: Factor({"X": [0, 1]}, [1e60, 3e60]), lambda: Factor({"X": [0, 1]}, [1, 3]).values, [1, 3]),
    (
        "The prior must cover all",
        lambda: causes("Ill"),
        lambda: causes("Ill", "Old").condition({"Positive": 1, "Old": 0}).values,
        [1 / 18, 8 / 18],
    ),
    ("Rename a variable or state", lambda: marginal_columns("A=b"), lambda: marginal_columns("B"), (1, 2)),
    (
        "Leave out `index`",
        lambda: NET.encode(pl.DataFrame({"Wet": [1]})).to_frame(index=[7]),
        lambda: NET.encode(pl.DataFrame({"Wet": [1]})).to_frame().height,
        1,
    ),
    (
        "jbn.discretize makes one",
        lambda: jbn.probability(LEVEL, Is("Rain", 1)),
        lambda: jbn.probability(jbn.discretize(LEVEL, key=KEY), Is("Rain", 1)),
        0.3,
    ),
    *(
        (
            "stack of .* Map over it with jax.vmap",
            lambda model=model: rain(None, twice(model)),
            lambda model=model: jax.vmap(lambda one: rain(None, one))(twice(model)),
            [0.3, 0.3],
        )
        for model in (NET, LEVEL, FIELD)
    ),
    ("use NaN or None", lambda: rain({"Level": np.inf}, LEVEL), lambda: rain({"Level": [np.nan, None]}, LEVEL), 0.3),
    ("Change its unit", lambda: sampled_level(1e39), lambda: sampled_level(1.0), True),
    ("Turn on JAX's x64 setting", narrow_field, lambda: in_x64(narrow_field), np.log(1e-60)),
    (
        r"Pass its `unconstrain\(\)`",
        lambda: FIELD.constrain(np.zeros(1)),
        lambda: rain(None, FIELD.constrain(FIELD.unconstrain())),
        0.3,
    ),
    *(
        (
            r"let it update `params = model.unconstrain\(\)`",
            lambda model=model: one_step(model, lambda updated: updated),
            lambda model=model: one_step(model.unconstrain(), model.constrain),
            0.3,
        )
        for model in (NET, LEVEL, FIELD)
    ),
    (
        r"gradient\['Wet'\]",
        lambda: gradient(COMPACT).table("Wet"),
        lambda: np.hstack(jax.tree.leaves(gradient(COMPACT)["Wet"])),
        [0.9 / 0.8, 2 / 9 / 0.8],
    ),
    (
        "Join propositions with &",
        lambda: Is("Rain", 1) and Is("Wet", 1),
        lambda: jbn.probability(NET, Is("Rain", 1) & Is("Wet", 1)),
        0.24,
    ),
    (
        r"such as Is\('Rain', 'yes'\)",
        lambda: Is("Wet", 1) | {"Rain": 1},
        lambda: jbn.probability(NET, Is("Wet", 1) | Is("Rain", 1)),
        0.37,
    ),
]


@pytest.mark.parametrize(("advice", "refused", "advised", "expected"), ADVICE, ids=[row[0] for row in ADVICE])
def test_advice_works(advice, refused, advised, expected):
    with pytest.raises((jbn.Error, UserWarning), match=advice):
        refused()
    assert_allclose(advised(), expected, rtol=1e-5)
