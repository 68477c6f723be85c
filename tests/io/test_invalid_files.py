"""A model with invalid parameters is never written, converted or drawn with its numbers."""

import dataclasses

import jax
import kinds
import numpy as np
import pytest

import jbn
from jbn import convert, examples, plot

NAMED = [".bif", ".xml", ".net", ".xdsl"]
# Each model, the formats that hold it, and the converters that take it.
MODELS = {
    "tables": (examples.sprinkler, [*NAMED, ".uai", ".json", ".bif.gz"], ["pgmpy", "pyagrum"]),
    "noisy": (lambda: kinds.pair("noisy-max")[0], [".xdsl", ".bif", ".json"], ["pgmpy", "pyagrum"]),
    "markov": (lambda: jbn.markov_network(examples.sprinkler()), [".uai", ".json"], ["pgmpy", "pyagrum"]),
    "gaussian": (
        lambda: jbn.network([jbn.Node("X", jbn.LinearGaussian([], 0, 1))]),
        [".net", ".xdsl", ".json"],
        ["pgmpy"],
    ),
    "dynamic": (examples.umbrella, [".xdsl", ".json"], ["pgmpy"]),
    "diagram": (examples.oil, [*NAMED[1:], ".json"], ["pyagrum"]),
    "posterior": (lambda: jbn.posterior(examples.sprinkler(), None, prior=jbn.Dirichlet(1.0)), [".json"], []),
}


def spoiled(model, value):
    """The model with `value` as the last number of its first array that has one."""
    leaves, structure = jax.tree.flatten(model)
    at = next(i for i, leaf in enumerate(leaves) if np.size(leaf))
    leaves[at] = np.array(leaves[at])
    leaves[at].flat[-1] = value
    return jax.tree.unflatten(structure, leaves)


def assert_nothing_leaves(model, suffixes, packages, folder):
    for suffix in suffixes:
        with pytest.raises(jbn.ModelError):
            jbn.write(model, folder / f"model{suffix}")
    assert not list(folder.iterdir())
    for package in packages:
        with pytest.raises(jbn.ModelError):
            getattr(convert, f"to_{package}")(model)


@pytest.mark.parametrize("value", [-0.25, np.nan, np.inf])
@pytest.mark.parametrize("kind", MODELS)
def test_invalid_parameters_are_not_written_or_converted(kind, value, tmp_path):
    build, suffixes, packages = MODELS[kind]
    assert_nothing_leaves(spoiled(build(), value), suffixes, packages, tmp_path)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_utility_that_is_not_finite_is_not_written_or_converted(value, tmp_path):
    diagram = dataclasses.replace(examples.oil(), utilities=spoiled(examples.oil().utilities, value))
    assert_nothing_leaves(diagram, *MODELS["diagram"][1:], tmp_path)


@pytest.mark.parametrize("value", [-0.25, np.nan])
def test_invalid_parameters_are_not_drawn(value):
    good = examples.sprinkler()
    bad = spoiled(good, value)  # in a table that the questions below do not need
    for draw in (
        lambda: plot.posteriors(bad, targets="Cloudy"),
        lambda: plot.posteriors(bad, marginals=jbn.marginals(good)),
        lambda: plot.posteriors(spoiled(jbn.markov_network(good), value)),
        lambda: plot.tornado(bad, jbn.Is("Cloudy", 1), variables="Cloudy"),
    ):
        with pytest.raises(jbn.ModelError, match="'Wet'"):
            draw()
