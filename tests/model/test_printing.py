"""A CPD with its labels, as text and as a frame."""

import copy
import dataclasses
import pickle

import jax
import numpy as np
import pytest
from every_cpd import numeric_kinds, ranked
from hybrids import normal
from kinds import KINDS, pair
from models import binary
from numpy.testing import assert_allclose

import jbn
from jbn._cpd import captions

STUDENT, NUMERIC = jbn.examples.student(), numeric_kinds()


def words(value):
    return " | ".join(" ".join(line.split()) for line in repr(value).splitlines())


@pytest.mark.parametrize(
    ("variable", "text"),
    [
        ("Z", "Table for Z | a b | 0.375 0.625"),
        ("student_t", "StudentT for student_t given X, Z | Z X bias scale df | a 0.5 -0.5 1.5 5 | b -0.25 1.25 1.5 5"),
        ("uniform", "Z low high | a 0 2 | b 1 4"),
        ("probit", "X bias | 1 0.5 | The coefficients are those of probit=1."),
        ("sigmoid", "Z X gamma bias | a 1 -1 0.5 | b 1 -1 0.5 | The coefficients are those of sigmoid=1."),
        ("softmax", "softmax X bias | a 0 0 | b 1 0.5 | c 2 -1"),
        ("rate", "X bias | 0.5 1 | gamma is the exposure."),
        ("successes", "X bias | 0.5 1 | poisson is the number of trials."),
        ("total", "of Gamma for total given poisson, X | X bias shape | 0.5 1 2 | poisson is the number of terms."),
        ("formula", "formula = ((K > 1) * X) + K"),
    ],
)
def test_regressions(variable, text):
    assert words(NUMERIC[variable]).endswith(text)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("noisy-or", "NoisyOr for Y given A, B, C | cause P(Y=1) | A=1 0.4 | B=1 0.8 | C=1 0.6 | (leak) 0.1"),
        ("descending", "A=0 0.1 0.4 0.5 | B=0 0.1 0.3 0.6 | B=2 0.6 0.3 0.1 | C=1 0.2 0.1 0.7 | (leak) 0.05 0.15 0.8"),
        ("tree", "C=0 0 0.3 0.7 | C=1,2,3 | A=0,3 | B=0,1,2 0 0.3 0.7 | B=3 2 0.6 0.4 | A=1,2 1 0.9 0.1"),
        ("gate", "Y = sum(A, B, C)"),
        ("function", "A B C Y | 0 0 0 0 | 0 0 1 1 | 0 1 0 0"),
        ("own", "Logistic(weights="),
    ],
)
def test_compact_cpds(kind, text):
    net = pair(kind)[0]
    assert text in words(net["Y"])
    assert text in words(net.nodes["Y"])
    frame = net.to_frame("Y")
    for index in np.ndindex(KINDS[kind][1].shape[:-1]):
        assert_allclose(frame.loc[tuple(map(str, index))], KINDS[kind][1][index], rtol=1e-5)


@pytest.mark.big
def test_networks_that_share_a_ranked_cpd_print_their_own_names():
    net = ranked()
    old, new = net["Y"], net.rename({"A": "P"})["Y"]
    assert words(old) == "Ranked for Y given A, B | parent weight | A 3 | B 1 | function mean, scale 0.2, reversed B"
    assert (words(new), words(net["A"])) == (words(old).replace("A", "P"), "Ranked for A | mean 0.7, scale 0.3")


def test_large_cpds_are_cut_short():
    names = [f"X{i}" for i in range(60)]
    gate = jbn.Node("Y", jbn.NoisyOr([0.5] * 60), parents=names, states=[0, 1])
    net = jbn.network([*(binary(name, 0.5) for name in names), gate, binary("T", [0.5] * 2**14, *names[:14])])
    assert repr(net["Y"]).endswith("... 21 more rows")
    assert "| X0 X1 X2 X3 X4 X5 (2 more) X8 X9 X10 X11 X12 X13 0 1 |" in words(net["T"])
    with pytest.raises(jbn.IntractableError, match=r"2\^60 rows"):
        net.to_frame("Y")


def test_the_labels_are_no_part_of_the_cpd():
    cpd, plain = STUDENT["Grade"], jbn.Table(STUDENT.table("Grade"))
    assert (jax.tree.structure(cpd), vars(cpd).keys()) == (jax.tree.structure(plain), vars(plain).keys())
    assert pickle.dumps(cpd) == pickle.dumps(plain)
    for made in jax.tree.map(lambda x: x, cpd), dataclasses.replace(cpd), copy.copy(cpd):
        assert repr(made) == repr(plain)
    assert repr(STUDENT.replace({"Intelligence": STUDENT["Difficulty"]})["Intelligence"]).startswith("Table for Intel")


def test_the_labels_do_not_follow_a_cpd_to_another_node():
    assert repr(STUDENT.nodes["Letter"]) == f"Node: {STUDENT['Letter']}"
    for change in {"name": "Job"}, {"parents": ["Rank"]}, {"states": ["no", "yes"]}:
        node = STUDENT.nodes["Letter"]
        other = dataclasses.replace(node, **change)
        assert other.cpd is node.cpd
        assert repr(other).startswith(f"Node(name={other.name!r}, cpd=Table(probs=")


def test_the_labels_go_with_their_cpd():
    key = id(cpd := STUDENT["Grade"])
    assert key in captions._captions
    del cpd
    assert key not in captions._captions


@pytest.mark.parametrize("kind", ["tree", "noisy-max", "numeric"])
def test_traces_stacks_and_gradients(kind, compilations):
    net = pair(kind)[0] if kind in KINDS else NUMERIC.without(["formula", "custom"])
    stack, gradient, texts = (
        jax.tree.map(lambda x: np.stack([x, x]), net),
        jax.tree.map(lambda x: -np.array(x), net),
        [],
    )
    jax.eval_shape(lambda traced: texts.extend(map(repr, traced.nodes)), net)
    assert [text.endswith(", traced") for text in texts] == [True] * len(net.variables)
    assert all(repr(stack[v]).endswith("in a stack of shape (2,)") for v in net.variables)
    assert all("-" in repr(gradient[v]) for v in net.variables)
    assert not compilations
    with pytest.raises(jbn.ArgumentError, match="stack of networks"):
        stack.to_frame("Z")
    with pytest.raises(jbn.ArgumentError, match="outside the trace"):
        jax.eval_shape(lambda traced: traced.to_frame("Z"), net)


def test_frames():
    assert STUDENT.to_frame("Grade").loc[("1", "0"), "B"] == np.float32(0.08)
    assert NUMERIC.to_frame("softmax").loc["c"].to_dict() == {"X": 2, "bias": -1}
    assert NUMERIC.to_frame("custom")["value"].to_dict() == {"rates[0]": 1, "rates[1]": 2}
    with pytest.raises(jbn.ArgumentError, match="'polars'"):
        STUDENT.to_frame("Grade", library="numpy")


def test_names_that_would_collide():
    net = jbn.network(
        [binary("0", 0.5), binary("Y", [0.25, 0.5], "0"), normal("bias", [], 0, 1), normal("X", [2], 3, 1, "bias")]
    )
    assert net.to_frame("X").to_dict("records") == [{"bias": 2, "bias'": 3, "scale": 1}]
    assert (net.to_frame("Y").index.names, list(net.to_frame("Y"))) == (["0"], ["0", "1"])
    expected = {"0'": ["0", "1"], "0": [0.75, 0.5], "1": [0.25, 0.5]}
    assert net.to_frame("Y", library="polars").to_dict(as_series=False) == expected
    assert net.to_frame("Y", library="pyarrow").to_pydict() == expected
