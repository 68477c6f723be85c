"""Naive Bayes with a negative or NaN parameter."""

import jax
import numpy as np
import pytest

import jbn
from jbn import Node, Table, naive_bayes

RAIN = Node("Rain", Table([0.7, 0.3]), states=[0, 1])
WET = Node("Wet", Table([[0.9, 0.1], [0.2, 0.8]]), parents=["Rain"], states=[0, 1])
NET = jbn.network([RAIN, WET])
GAUSSIAN = Node("Level", jbn.LinearGaussian(np.zeros((2, 0)), [0.0, 1.0], [1.0, 2.0]), parents=["Rain"])
HYBRID = jbn.network([RAIN, WET, GAUSSIAN])


def spoiled(net, leaf, value):
    leaves, tree = jax.tree.flatten(net)
    leaves[leaf] = leaves[leaf].at[-1].set(value)
    return jax.tree.unflatten(tree, leaves)


@pytest.mark.parametrize("function", [naive_bayes.predict, naive_bayes.log_posterior, naive_bayes.contributions])
@pytest.mark.parametrize(("net", "leaf"), [(NET, 0), (HYBRID, 0), (HYBRID, -1)], ids=["table", "hybrid", "scale"])
def test_naive_bayes_gives_no_answer_from_invalid_parameters(function, net, leaf):
    data, compiled = net.encode({"Wet": [0, None]}), jax.jit(function)
    for value in (-0.1, np.nan):
        with pytest.raises(jbn.ModelError):
            function(spoiled(net, leaf, value), data)
        assert all(np.isnan(x).all() for x in jax.tree.leaves(compiled(spoiled(net, leaf, value), data)))


def test_the_estimator_gives_no_answer_from_invalid_parameters():
    model = jbn.sklearn.NaiveBayesClassifier().fit([["u"], ["v"]], [0, 1])
    model.network_ = spoiled(model.network_, 0, -0.1)
    with pytest.raises(jbn.ModelError):
        model.predict([["u"]])


@pytest.mark.core
@pytest.mark.parametrize("wet", [1, [1]], ids=["case", "batch"])
def test_an_impossible_case_is_nan_under_jit(wet):
    never_wet = NET.replace({"Wet": Table([[1, 0], [1, 0]])})
    assert np.isnan(jax.jit(naive_bayes.predict)(never_wet, NET.encode({"Wet": wet}))["Rain"]).all()
