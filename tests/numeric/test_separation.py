"""A Binomial whose parents separate its successes from its failures has no maximum-likelihood estimate."""

import numpy as np
import pytest

import jbn
from jbn import Binomial, LinearGaussian, Node

X = Node("X", LinearGaussian([], 0, 1))
NET = jbn.network([X, Node("K", Binomial([0.0], 0.0, 5), parents=["X"])])
DOSES = np.array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5])


@pytest.mark.parametrize("successes", [[0, 0, 0, 5, 5, 5], [5, 5, 2, 0, 0, 0], [0] * 6])
@pytest.mark.parametrize("copies", [1, pytest.param(2_000, marks=pytest.mark.big)])
def test_separation_is_reported(successes, copies):
    with pytest.warns(jbn.FitWarning, match="'K' is separated"):
        jbn.fit(NET, {"X": np.tile(DOSES, copies), "K": np.tile(successes, copies)})


def test_overlap_gives_no_warning_although_far_rows_are_certain():
    fitted = jbn.fit(NET, {"X": DOSES * [100, 100, 1, 1, 100, 100], "K": [0, 0, 1, 4, 5, 5]})
    np.testing.assert_allclose(fitted["K"].weights, [np.log(16)], rtol=1e-4)


@pytest.mark.big
def test_the_warning_names_the_configuration_when_a_parent_counts_the_trials():
    group, trials = Node("G", jbn.Table([0.5, 0.5]), states=["a", "b"]), Node("N", jbn.Poisson([], 1.0))
    net = jbn.network([X, group, trials, Node("K", Binomial(np.zeros((2, 1)), np.zeros(2), None), parents=[*"GNX"])])
    rows = {"G": [*"aaaaaabbbbbb"], "N": [3, 0, 4, 2, 0, 5] * 2, "X": np.tile(DOSES, 2)}
    with pytest.warns(jbn.FitWarning, match="'K' given G=b is separated"):
        jbn.fit(net, rows | {"K": [0, 0, 1, 1, 0, 4, 0, 0, 0, 2, 0, 5]})
    assert abs(jbn.fit(net, rows | {"K": [0, 0, 1, 1, 0, 4] * 2})["K"].weights).max() < 2
