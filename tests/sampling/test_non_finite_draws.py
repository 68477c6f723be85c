"""A draw that is NaN or infinite never passes silently, unless it has no weight."""

import warnings
from functools import partial

import jax
import numpy as np
import pytest
from hybrids import normal
from numpy.testing import assert_allclose, assert_array_equal
from sampling import KEY

import jbn

COUNT = 8_000
NODES = [
    # The last is declared first, so that declared and topological orders differ.
    normal("Last", [1], 0, 1, "Burst"),
    normal("Burst", [[0], [1e30]], [0, 0], [1, 1], "Mode", "Big"),
    normal("Big", [], [0, 1e30], [1, 1e29], "Mode"),
    jbn.Node("Mode", jbn.Table([0.9, 0.1]), states=["calm", "wild"]),
    jbn.Node("Sign", jbn.Table(np.eye(2)), parents=["Mode"], states=["calm", "wild"]),
]
"""In the wild mode, `Burst` overflows float32."""
with warnings.catch_warnings(action="ignore", category=jbn.AccuracyWarning):
    UNSTABLE, CANCELLING = jbn.network(NODES), jbn.network([*NODES, normal("Gap", [1, -1], 0, 1, "Burst", "Last")])
big, slow = partial(pytest.param, marks=pytest.mark.big), partial(pytest.param, marks=pytest.mark.slow)


def kept(method, evidence):
    return getattr(jbn, method)(KEY, UNSTABLE, evidence, COUNT).marginals(targets=["Mode", "Last"])


def streamed(method, evidence):
    return jbn.estimate(KEY, UNSTABLE, evidence, COUNT, method=method, targets=["Mode", "Last"])


def test_sample_raises_or_under_a_trace_gives_infinity():
    with pytest.raises(jbn.SamplingError, match="sample drew NaN or infinity for 'Burst'"):
        jbn.sample(KEY, UNSTABLE, COUNT)
    data = jax.jit(lambda key: jbn.sample(key, CANCELLING, COUNT))(KEY)
    assert_array_equal(np.isinf(data["Gap"]), data["Mode"] == 1)


@pytest.mark.parametrize("run", [kept, streamed])
@pytest.mark.parametrize("method", ["likelihood_weighting", big("rejection_sampling"), slow("gibbs")])
def test_one_case_raises_unless_the_draw_has_no_weight(method, run):
    with pytest.raises(jbn.SamplingError, match=f"{method} drew NaN or infinity for 'Burst'"):
        run(method, {})
    found = run(method, {"Sign": "calm"})
    assert found.ok
    assert_allclose([found["Last"].variance, found["Last"].quantile(0.9)], [2, 1.2816 * 2**0.5], rtol=0.15)


def test_a_run_for_an_accuracy_stops_and_a_variable_that_is_no_target_counts():
    with pytest.raises(jbn.SamplingError, match="'Burst'"):
        jbn.estimate(KEY, UNSTABLE, method="likelihood_weighting", targets="Mode", absolute_error=0.02)


@pytest.mark.filterwarnings("ignore:The values of")
@pytest.mark.parametrize("run", [kept, streamed])
@pytest.mark.parametrize("traced", [slow(False), big(True)])
@pytest.mark.parametrize("method", ["likelihood_weighting", big("rejection_sampling"), big("gibbs")])
def test_in_a_batch_only_that_case_is_lost(method, traced, run):
    call = partial(run, method)
    found = (jax.jit(call) if traced else call)(UNSTABLE.encode({"Sign": ["calm", None, "wild"]}))
    assert_array_equal(found.ok, [True, False, False])
    last, errors = found["Last"], found.standard_errors["Last"]
    for numbers in (found["Mode"][:, 0], last.mean, last.quantile(0.5), last.cdf(0), errors.cdf(0), found.ess):
        assert_array_equal(np.isnan(numbers), [False, True, True])


@pytest.mark.parametrize(
    "run",
    [
        jbn.likelihood_weighting,
        big(jbn.gibbs),
        big(partial(jbn.estimate, method="likelihood_weighting")),
        big(partial(jbn.estimate, method="gibbs")),
    ],
)
def test_an_observed_variable_whose_cpd_is_undefined(run):
    count = jbn.Node("Y", jbn.Poisson([], 0, exposure=True), parents=["X"])
    net = jbn.network([jbn.Node("X", jbn.LinearGaussian([], 0.5, 1)), count])
    with pytest.raises(jbn.SamplingError, match=r"'Y'.* unless 'X' is 0 or more"):
        run(KEY, net, {"Y": 1}, COUNT)
