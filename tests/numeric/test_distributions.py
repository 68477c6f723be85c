"""The built-in numeric CPDs against SciPy: densities, posteriors, draws and bad input."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numeric import BIAS, FAMILIES, PRIOR, coin, log_density, reference, reference_rows, regressions
from scipy import optimize, stats

import jbn

KEY = jax.random.key(0)
NET = regressions()


def test_a_batch_with_gaps_has_the_posterior_and_the_likelihood_of_scipy():
    rows, rng = reference_rows(40), np.random.default_rng(1)
    del rows["Z"]
    rows |= {v: np.where(rng.random(40) < 0.3, np.nan, rows[v]) for v in FAMILIES}
    terms = [
        [np.where(np.isnan(rows[v]), 0, log_density(reference(v, rows["X"], z), rows[v])) for v in FAMILIES]
        for z in (0, 1)
    ]
    joint = PRIOR[:, None] * np.exp(np.sum(terms, 1)) * stats.norm.pdf(rows["X"])

    def ask(net, data):
        return jbn.marginals(net, data, targets="Z")

    for found in (ask(NET, rows), jax.jit(ask)(NET, NET.encode(rows))):
        np.testing.assert_allclose(found["Z"], (joint / joint.sum(0)).T, atol=2e-5)
        np.testing.assert_allclose(found.log_evidence, np.log(joint.sum(0)), rtol=1e-5)


@pytest.mark.parametrize("name", FAMILIES)
def test_an_unobserved_child_is_a_mixture_of_its_own_distribution(name):
    found, parts = jbn.marginals(NET, {"X": 0.5})[name], [reference(name, 0.5, z) for z in (0, 1)]
    mean = PRIOR @ [part.mean() for part in parts]
    assert found.mean == pytest.approx(mean, rel=1e-5)
    assert found.variance == pytest.approx(PRIOR @ [part.var() + (part.mean() - mean) ** 2 for part in parts], rel=1e-5)
    points = np.array([-1, 0, 0.25, 1, 2.5, 7, 12, 30])
    np.testing.assert_allclose(found.cdf(points), PRIOR @ [part.cdf(points) for part in parts], rtol=1e-5)
    np.testing.assert_allclose(found.survival(points), PRIOR @ [part.sf(points) for part in parts], rtol=2e-5)
    inside = points[~np.isin(points, FAMILIES[name].outside)]
    np.testing.assert_allclose(found.density(inside), PRIOR @ np.exp([log_density(x, inside) for x in parts]), 2e-5)
    for q in (0.001, 0.4, 0.999, 1 - 1e-9):
        ends = sorted(part.ppf(q) for part in parts)
        if hasattr(parts[0], "pmf"):
            expected = next(k for k in range(200) if PRIOR @ [part.sf(k) for part in parts] <= 1 - q)
        else:
            expected = optimize.brentq(lambda x, q=q: PRIOR @ [part.sf(x) for part in parts] - (1 - q), *ends)
        assert found.quantile(q) == pytest.approx(expected, rel=1e-5)
    np.testing.assert_array_equal(
        found.quantile(np.array([0, 1])), [max(parts[0].support()[0], -np.inf), parts[0].support()[1]]
    )


def test_in_a_batch_an_observed_cell_is_a_point_mass_beside_the_mixtures():
    found = jbn.marginals(NET, {"X": [0.5, 0.5], "Z": ["b", "b"], "poisson": [4, None], "gamma": [None, 2.5]})
    np.testing.assert_allclose(found["poisson"].mean, [4, reference("poisson", 0.5, 1).mean()], rtol=1e-6)
    np.testing.assert_allclose(found["poisson"].density(4), [1, reference("poisson", 0.5, 1).pmf(4)], rtol=1e-5)
    np.testing.assert_allclose(found["gamma"].quantile(0.9), [reference("gamma", 0.5, 1).ppf(0.9), 2.5], rtol=1e-5)
    np.testing.assert_array_equal(found["X"].quantile(0.2), [0.5, 0.5])


def test_a_quantile_has_a_derivative():
    def quantile(log_mean):
        return jbn.marginals(jbn.network([jbn.Node("Y", jbn.Gamma([], log_mean, 3.0))]))["Y"].quantile(0.99)

    expected = stats.gamma(3, scale=np.e / 3).ppf(0.99)
    np.testing.assert_allclose(jax.jit(jax.value_and_grad(quantile))(1.0), [expected, expected], rtol=1e-5)


@pytest.mark.parametrize("q", [-0.1, 1.5, np.nan, "half"])
def test_a_quantile_needs_a_probability(q):
    with pytest.raises(jbn.ArgumentError, match="q must"):
        jbn.marginals(NET, {"X": 0.5})["gamma"].quantile(q)


def test_float32_keeps_the_digits_of_large_counts_and_shapes():
    log_mean = np.float32(np.log(1e6))
    mean, nodes = np.exp(np.float64(log_mean)), {}
    nodes["poisson"] = jbn.Poisson([], log_mean), 1_001_000, stats.poisson(mean)
    nodes["binomial"] = jbn.Binomial([], 0, 4e6), 2_001_000, stats.binom(4e6, 0.5)
    nodes["negative"] = jbn.NegativeBinomial([], 1, 1e7), 4, stats.nbinom(1e7, 1e7 / (1e7 + np.e))
    nodes["gamma"] = jbn.Gamma([], 0, 1e6), 1 + 2**-10, stats.gamma(1e6, scale=1e-6)
    nodes["beta"] = jbn.BetaRegression([], 0, 1e6), 0.5 + 2**-11, stats.beta(5e5, 5e5)
    nodes["t"] = jbn.StudentT([], 0, 1, 1e7), 1.5, stats.t(1e7)
    net = jbn.network([jbn.Node(v, cpd) for v, (cpd, *_) in nodes.items()])
    data = net.encode({v: np.where(np.array([*nodes]) == v, x, np.nan) for v, (_, x, _) in nodes.items()})
    expected = [log_density(scipy, x) for _, x, scipy in nodes.values()]
    np.testing.assert_allclose(jax.jit(jbn.log_prob)(net, data), expected, atol=2e-3)


def test_the_gradient_is_that_of_finite_differences_despite_gaps_and_impossible_rows():
    rows = {v: x for v, x in reference_rows(12).items() if v != "Z"}
    for i, name in enumerate(FAMILIES):
        rows[name][i] = np.nan
    rows["gamma"][-1] = rows["poisson"][-1] = -1
    with jax.enable_x64(True):
        net = regressions()
        data, params = net.encode(rows), np.asarray(net.unconstrain())
        direction = np.random.default_rng(0).normal(size=params.shape)

        def total(params):
            return jbn.log_prob(net.constrain(params), data)[:-1].sum()

        expected = (total(params + 1e-6 * direction) - total(params - 1e-6 * direction)) / 2e-6
        assert jax.jit(jax.grad(total))(params) @ direction == pytest.approx(float(expected), rel=1e-6)


@pytest.mark.parametrize("name", [name for name, family in FAMILIES.items() if family.outside])
def test_a_value_outside_the_support_is_impossible(name):
    outside = FAMILIES[name].outside
    np.testing.assert_array_equal(jbn.log_prob(NET, {"X": [0.0] * len(outside), name: list(outside)}), -np.inf)
    with pytest.raises(jbn.ImpossibleEvidenceError):
        jbn.marginals(NET, {"X": 0.0, name: outside[0]}, targets="Z")


@pytest.mark.parametrize(
    ("cpd", "message"),
    [
        (jbn.Gamma([], 0, 0), "0 in `shape`, which must be above 0"),
        (jbn.LogNormal([], 0, -1), "-1 in `scale`"),
        (jbn.StudentT([], 0, 1, [3, 0]), "0 in `df`"),
        (jbn.BetaRegression([], np.nan, 1), "nan in `bias`"),
        (jbn.Binomial([], 0, 2.5), "2.5 in `trials`"),
        (jbn.Binomial([], 0, None), "needs a numeric parent that holds a count"),
        (jbn.Poisson([1], 0), "needs `weights` of shape"),
        (jbn.RandomSum(jbn.Gamma([], 0, 1)), "needs a numeric parent that holds a count"),
    ],
)
def test_invalid_parameters_are_named(cpd, message):
    with pytest.raises(jbn.ModelError, match=message):
        jbn.network([coin(), jbn.Node("Y", cpd, parents=["Z"])])


def test_an_update_that_leaves_a_shape_negative_is_refused_or_nan():
    net = jbn.network([jbn.Node("Y", jbn.Gamma([], 0, 1))])
    broken = jax.tree.map(lambda x: x - 2, net)
    with pytest.raises(jbn.ModelError, match="has -1 in `shape`"):
        jbn.log_prob(broken, {"Y": 1.0})
    assert np.isnan(jax.jit(jbn.log_prob)(broken, net.encode({"Y": 1.0})))


def test_the_cpds_come_back_and_pickle():
    again = pickle.loads(pickle.dumps(NET.replace({v: NET[v] for v in FAMILIES})))
    assert again.num_parameters == 1 + 2 + 2 * (2 * 7 + 6)
    for name, family in FAMILIES.items():
        assert type(again[name]) is family.cpd
        np.testing.assert_array_equal(again[name].bias, BIAS)


def test_a_normal_child_of_an_observed_count_and_a_count_of_trials_are_exact():
    net = jbn.network(
        [
            jbn.Node("N", jbn.Poisson([], 2)),
            jbn.Node("K", jbn.Binomial([], -1, None), parents=["N"]),
            jbn.Node("H", jbn.LinearGaussian([0.5], 1, 2), parents=["N"]),
            jbn.Node("Y", jbn.LinearGaussian([1], 0, 1), parents=["H"]),
        ]
    )
    evidence = {"N": [6, 6, None], "K": [2, 7, None], "Y": [5.0, 5.0, None]}
    terms = (
        stats.poisson.logpmf(6, np.exp(2)),
        stats.binom.logpmf(2, 6, 1 / (1 + np.e)),
        stats.norm.logpdf(5, 4, 5**0.5),
    )
    np.testing.assert_allclose(jbn.log_prob(net, evidence), [sum(terms), -np.inf, 0], rtol=1e-6)
    found = jbn.marginals(net, {"N": 6, "Y": 5.0})
    assert (found["H"].mean, found["K"].mean) == pytest.approx((4.8, 6 / (1 + np.e)))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (
            lambda: jbn.log_prob(NET, {"poisson": 3}),
            "'poisson' is no linear Gaussian child of 'X', which is unobserved",
        ),
        (lambda: jbn.marginals(NET), "name the `targets`"),
        (lambda: jbn.query(NET, "gamma", {"X": 1.0}), "'gamma' is none. For each variable's own, use jbn.marginals"),
    ],
)
def test_what_has_no_closed_form_is_refused(ask, message):
    with pytest.raises(jbn.IntractableError, match=message) as raised:
        ask()
    assert "jbn.approximate.marginals" in str(raised.value) or "likelihood_weighting" in str(raised.value)


def test_a_constant_from_do_counts_as_observed():
    found = jbn.marginals(jbn.causal.do(NET, {"X": 0.5}), {"Z": "b"})
    assert found["gamma"].mean == pytest.approx(reference("gamma", 0.5, 1).mean())


def test_naive_bayes_takes_them_as_features():
    rates = np.array([2.0, 5.0])
    count, wait = jbn.Poisson([], np.log(rates)), jbn.Gamma([], np.log(rates), 1)
    net = jbn.network([coin(), jbn.Node("N", count, parents=["Z"]), jbn.Node("T", wait, parents=["Z"])])
    terms = stats.poisson.logpmf(3, rates), stats.expon.logpdf(4, scale=rates)
    joint = PRIOR * np.exp(sum(terms))
    np.testing.assert_allclose(jbn.naive_bayes.predict(net, {"N": 3, "T": 4.0})["Z"], joint / joint.sum(), rtol=1e-5)
    assert jbn.naive_bayes.contributions(net, {"N": 3, "T": 4.0})["T"][1] == pytest.approx(np.diff(terms[1])[0], 1e-5)


def uniform_scores(distribution, x, rng):
    """Uniform if x follows the distribution, also for a count."""
    if not hasattr(distribution, "pmf"):
        return distribution.cdf(x)
    return distribution.cdf(x) - rng.random(len(x)) * distribution.pmf(x)


@pytest.mark.draws
def test_draws_follow_the_distributions_and_are_independent():
    rows, rng = jbn.sample(KEY, NET, 20_000).to_frame(), np.random.default_rng(0)
    x, z = rows["X"].to_numpy(float), (rows["Z"] == "b").to_numpy(int)
    scores = [uniform_scores(reference(v, x, z), rows[v].to_numpy(float), rng) for v in FAMILIES]
    assert min(stats.kstest(score, "uniform").pvalue for score in scores) > 1e-3
    assert abs(np.corrcoef([*scores, x]) - np.eye(len(scores) + 1)).max() < 0.03


@pytest.mark.draws
@pytest.mark.big
def test_draws_are_right_at_extreme_parameters():
    cases = {
        "many": (jbn.Poisson([], 16), stats.poisson(np.exp(16))),
        "rare": (jbn.Binomial([], -12, 2**24), stats.binom(2**24, 1 / (1 + np.exp(12)))),
        "even": (jbn.Binomial([], 1, 37), stats.binom(37, 1 / (1 + np.exp(-1)))),
        "spiky": (jbn.Gamma([], 0, 0.125), stats.gamma(0.125, scale=8)),
    }
    rows = jbn.sample(KEY, jbn.network([jbn.Node(v, cpd) for v, (cpd, _) in cases.items()]), 20_000).to_frame()
    for name, (_, scipy) in cases.items():
        scores = uniform_scores(scipy, rows[name].to_numpy(float), np.random.default_rng(0))
        assert stats.kstest(scores, "uniform").pvalue > 1e-3, name


@pytest.mark.draws
@pytest.mark.parametrize("sampler", [jbn.likelihood_weighting, pytest.param(jbn.gibbs, marks=pytest.mark.big)])
def test_samplers_find_conjugate_posteriors(sampler):
    """A gamma rate under Poisson counts, through a formula, and a Poisson count that is thinned."""
    net = jbn.network(
        [
            jbn.Node("Rate", jbn.Gamma([], np.log(3), 2)),
            jbn.Node("Log", jbn.Formula(jnp.log), parents=["Rate"]),
            jbn.Node("Seen", jbn.Poisson([1], np.log(2)), parents=["Log"]),
            jbn.Node("All", jbn.Poisson([], np.log(20))),
            jbn.Node("Reported", jbn.Binomial([], 0, None), parents=["All"]),
        ]
    )
    found = sampler(KEY, net, {"Seen": 11, "Reported": 14}, 60_000).marginals()
    assert found.ok
    for name, expected in {"Rate": stats.gamma(13, scale=1 / (2 + 2 / 3)), "All": stats.poisson(10, loc=14)}.items():
        errors = found.standard_errors[name]
        assert abs(found[name].mean - expected.mean()) < 4 * errors.mean < 0.05 * expected.mean()
        assert abs(found[name].variance - expected.var()) < 4 * errors.variance


@pytest.mark.draws
def test_a_random_sum_has_the_moments_of_a_compound_poisson():
    total = jbn.Node("Total", jbn.RandomSum(jbn.Gamma([], [0, 1], 2)), parents=["N", "Z"])
    net = jbn.network([coin(), jbn.Node("N", jbn.Poisson([], np.log(3))), total])
    rows = jbn.sample(KEY, net, 20_000).to_frame()
    some = rows[rows["N"] > 0]
    given = stats.gamma(2 * some["N"], scale=np.where(some["Z"] == "b", np.e, 1) / 2)
    assert stats.kstest(given.cdf(some["Total"]), "uniform").pvalue > 1e-3
    np.testing.assert_array_equal(rows["Total"] == 0, rows["N"] == 0)
    with pytest.raises(jbn.IntractableError, match="has no density"):
        jbn.log_prob(net, {"N": 2, "Total": 1.0})
    with pytest.raises(jbn.ArgumentError, match="has no density"):
        jbn.likelihood_weighting(KEY, net, {"Total": 1.0}, 100)
    with pytest.raises(jbn.ArgumentError, match="needs the density"):
        jbn.gibbs(KEY, net, {}, 100)


def test_draws_can_be_traced_inside_shard_map():
    mesh, spec = jax.make_mesh((1,), ("keys",), axis_types=(jax.sharding.AxisType.Auto,)), jax.P("keys")
    draw = jax.shard_map(lambda keys: jbn.sample(keys[0], NET, 3).values, mesh=mesh, in_specs=spec, out_specs=spec)
    assert jax.eval_shape(draw, jax.random.split(KEY, 1)).shape == (3, 1 + len(FAMILIES))


@pytest.mark.parametrize("transform", [lambda f: f, pytest.param(jax.jit, marks=pytest.mark.big)])
def test_the_limits_that_fits_run_off_to_have_the_right_cdf(transform):
    net = jbn.network([jbn.Node("N", jbn.NegativeBinomial([], 2, 1e13)), jbn.Node("T", jbn.StudentT([], 4, 1, 1e13))])
    found = transform(lambda net: [x.cdf(5.5) for x in jbn.marginals(net).values()])(net)
    np.testing.assert_allclose(found, [stats.poisson.cdf(5, np.exp(2)), stats.norm.cdf(1.5)], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("student_t", 0.5),
        *(
            pytest.param(*case, marks=pytest.mark.big)
            for case in [("beta", 0.3), ("negative_binomial", 2), ("student_t", 4)]
        ),
    ],
)
def test_a_cdf_has_a_derivative_in_every_parameter(name, x):
    family = FAMILIES[name]

    def cdf(params):
        return jbn.marginals(jbn.network([jbn.Node("Y", family.cpd([], *params))]))["Y"].cdf(x)

    params = np.array([0.5, *family.extras])
    expected = optimize.approx_fprime(params, lambda params: family.reference(*params).cdf(x))
    np.testing.assert_allclose(jax.jit(jax.grad(cdf))(params), expected, rtol=1e-4, atol=1e-7)
