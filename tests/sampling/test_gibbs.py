"""Gibbs sampling's blankets and diagnostics, and its traps."""

import jax
import numpy as np
import oracle
import pytest
from models import binary, chain, random_codes, random_network, shared
from numpy.testing import assert_allclose, assert_array_equal
from sampling import KEY

import jbn


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.big) for seed in range(1, 5))])
def test_blanket_posterior(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, zeros=0)
    codes = random_codes(rng, net, 3, observed=1)
    for i, v in enumerate(net.variables):
        soft = {v: jbn.Likelihood(rng.random(len(net.states(v))))}
        found = jbn.blanket_posterior(net, v, net.from_codes(codes).observe(soft)).values
        for row, case in enumerate(np.where(np.arange(len(net.variables)) == i, -1, codes)):
            table = oracle.over(net, oracle.joint(net, net.from_codes(case).observe(soft)), [v])
            assert_allclose(found[row], table / table.sum(), rtol=1e-5)


def test_a_blanket_with_a_gap_or_a_contradiction():
    net = jbn.examples.sprinkler()
    with pytest.raises(jbn.EvidenceError, match="'Sprinkler' is not"):
        jbn.blanket_posterior(net, "Rain", {"Cloudy": 1, "Wet": 1})
    with pytest.raises(jbn.ImpossibleEvidenceError):
        jbn.blanket_posterior(net, "Wet", {"Sprinkler": 0, "Rain": 0, "Wet": {1}})
    data = net.from_codes(np.array([[1, 1, -1, 1], [1, -1, -1, 1]]))
    found = jax.jit(jbn.blanket_posterior, static_argnums=1)(net, "Rain", data)
    assert_allclose(found.values[:, 1], [0.792 / 0.972, np.nan], rtol=1e-5)


def sticky(thin=1, **options):
    """Two variables that agree 90% of the time. Each keeps its state over a sweep with correlation 0.8 ** 2."""
    return jbn.gibbs(KEY, chain(2, flip=0.1), {}, 256 * 400, num_chains=256, thin=thin, block_budget=0, **options)


@pytest.mark.parametrize("thin", [1, 3])
def test_chains_are_concatenated_and_thinned(thin):
    samples, correlation = sticky(thin), 0.64**thin
    signs = 2.0 * np.asarray(samples.data["X1"]).reshape(256, 400) - 1
    assert (signs[:, 1:] * signs[:, :-1]).mean() == pytest.approx(correlation, abs=0.015)
    assert samples.ess == pytest.approx(signs.size * (1 - correlation) / (1 + correlation), rel=0.3)


def test_split_r_hat_is_the_textbook_one():
    samples = sticky()
    halves = np.asarray(samples.data.codes, float).reshape(512, 200, 2)
    within, between = halves.var(1, ddof=1).mean(0), halves.mean(1).var(0, ddof=1)
    assert_allclose(samples.r_hat, np.sqrt((199 / 200 * within + between) / within), rtol=1e-5)


def test_warmup_is_discarded():
    long, short = (np.asarray(sticky(warmup=warmup).data.codes).reshape(256, 400, 2) for warmup in (0, 30))
    assert_array_equal(long[:, 30:], short[:, :-30])


def test_chains_start_where_the_evidence_allows():
    net = jbn.network([binary("A", 1e-6), binary("B", [0, 1e-6], "A"), binary("C", [0, 1], "B")])
    assert (jbn.gibbs(KEY, net, {"C": 1}, 256, warmup=0, block_budget=0).data.codes == 1).all()


def gate(chance, parents):
    """An AND gate. Its one way to be on is cut off from all the ways to be off."""
    causes = [binary(f"P{i}", chance) for i in range(parents)]
    ones = np.arange(2**parents) == 2**parents - 1
    return jbn.network([*causes, binary("either", ones, *(cause.name for cause in causes))])


@pytest.mark.slow
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    ("make", "chains"),
    [
        (lambda: jbn.read(shared("networks/asia.bif.gz")), 64),
        (lambda: jbn.read(shared("networks/asia.bif.gz")), 2),
        # Too rare for the chains that start near the posterior.
        pytest.param(lambda: gate(0.02, 2), 64, marks=pytest.mark.big),
        # Too narrow for those that start evenly, and easily missed by the others.
        pytest.param(lambda: gate(0.75, 12), 4, marks=pytest.mark.big),
    ],
)
def test_a_trap_shows_in_the_diagnostics(make, chains, streaming):
    net = make()
    exact = jbn.query(net, "either").values
    for key in jax.random.split(KEY, 8):
        with pytest.warns(jbn.AccuracyWarning, match="'either'.*trapped"):  # noqa: PT031
            if streaming:
                found = jbn.estimate(key, net, {}, 8_000, method="gibbs", num_chains=chains, block_budget=0)
            else:
                found = jbn.gibbs(key, net, {}, 8_000, num_chains=chains, block_budget=0).marginals()
        assert not found.ok
        assert found.r_hat[net.variables.index("either")] > 1.1
        assert (abs(found["either"] - exact) <= 2 * found.standard_errors["either"]).all()


def test_slow_mixing_is_a_warning_and_under_jit_a_flag():
    net = chain(2, flip=0.005)
    with pytest.warns(jbn.AccuracyWarning, match="more sweeps"):
        assert not jbn.gibbs(KEY, net, {}, 6_400, block_budget=0).ok
    assert not jax.jit(lambda key: jbn.gibbs(key, net, {}, 6_400, block_budget=0).ok)(KEY)
    assert jbn.gibbs(KEY, net, {}, 6_400, block_budget=0, thin=100).ok
