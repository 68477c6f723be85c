"""Every sampler against exact posteriors, under transformations, and on bad input. All draws are seeded."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pandas as pd
import pytest
from jax.extend.random import threefry_2x32
from models import binary, chain, grid, random_data, random_network, shared
from numpy.testing import assert_allclose, assert_array_equal
from sampling import INDEPENDENT, KEY, SAMPLERS, all_pairs, assert_marginals_near, assert_near, each_sampler, name_of

import jbn
from jbn._sampling import bits
from jbn._sampling.discrete import ancestral
from jbn._sampling.discrete.layout import lay_out

N = 40_000
STUDENT = jbn.examples.student()


@pytest.mark.core
@each_sampler(slow=[jbn.gibbs])
@pytest.mark.parametrize(
    "evidence",
    [{}, {"Letter": 0, "SAT": 1}, {"Grade": {"A", "C"}, "SAT": jbn.Likelihood([2e-3, 7e-3]), "Difficulty": 1}],
)
def test_marginals_pairs_and_evidence(sampler, evidence):
    joint = oracle.joint(STUDENT, STUDENT.encode(evidence))
    samples = sampler(KEY, STUDENT, evidence, N)
    assert samples.ok
    assert (samples.data.codes.shape, samples.data.codes.dtype) == ((N, 5), np.int8)
    assert (joint[tuple(np.asarray(samples.data.codes).T)] > 0).all()
    assert_marginals_near(samples.marginals(), jbn.marginals(STUDENT, evidence, method="enumeration"))
    for pair, counted in all_pairs(STUDENT, samples, itertools.combinations(STUDENT.variables[::-1], 2)):
        found = samples.query(pair)
        assert_allclose(found.values, counted, atol=1e-5)
        assert_near(found.values, found.standard_errors.values, oracle.over(STUDENT, joint, pair) / joint.sum())
    if sampler is jbn.gibbs:
        assert np.isnan(samples.log_evidence)
    else:
        assert_near(samples.log_evidence, samples.log_evidence_error, np.log(joint.sum()))


@each_sampler(big=[jbn.rejection_sampling, jbn.gibbs])
def test_a_random_network_in_a_batch(sampler):
    rng = np.random.default_rng(1)
    net = random_network(rng, 6, zeros=0 if sampler is jbn.gibbs else 0.25)
    data = random_data(rng, net, 12)
    exact = jbn.marginals(net, data, method="enumeration")
    rows = np.flatnonzero((exact.log_evidence > -6) | (exact.log_evidence == -np.inf))
    possible = np.isfinite(exact.log_evidence)[rows]
    if sampler is jbn.rejection_sampling:
        with pytest.warns(jbn.AccuracyWarning, match="only 0 of"):
            samples = sampler(KEY, net, data[rows], 5_000, max_proposals=3 * 10**6)
    else:
        samples = sampler(KEY, net, data[rows], N)
    assert 0 < possible.sum() < len(rows)
    assert_array_equal(samples.ok, possible)
    found = samples.marginals()
    assert np.isnan(found._probabilities[~possible]).all()
    pick = lambda tree, rows: jax.tree.map(lambda leaf: np.asarray(leaf)[rows], tree)  # noqa: E731
    assert_marginals_near(pick(found, possible), pick(exact, rows[possible]), 0.03)


@pytest.mark.parametrize(
    ("name", "sampler"),
    [
        *(("alarm", sampler) for sampler in INDEPENDENT[1:]),
        pytest.param("alarm", jbn.rejection_sampling, marks=pytest.mark.big),
        pytest.param("hepar2", jbn.gibbs, marks=pytest.mark.big),
        pytest.param("pathfinder", jbn.importance_sampling, marks=pytest.mark.big),
        pytest.param("andes", jbn.posterior_sampling, marks=pytest.mark.big),
        pytest.param("munin", jbn.posterior_sampling, marks=pytest.mark.big),
        pytest.param("mildew", jbn.likelihood_weighting, marks=pytest.mark.big),
    ],
    ids=name_of,
)
def test_reference_networks(name, sampler):
    net = jbn.read(shared(f"networks/{name}.bif.gz"))
    case = np.asarray(jbn.sample(KEY, net, 1).codes[0])
    step = len(case) // 2 + 1 if sampler in INDEPENDENT[:2] else 5
    evidence = {v: net.states(v)[code] for v, code in list(zip(net.variables, case, strict=True))[::step]}
    # On mildew only one weighted sample in forty counts, and a standard error needs many in each state.
    samples = sampler(KEY, net, evidence, 1_000_000 if name == "mildew" else 100_000)
    assert samples.ok
    assert_marginals_near(samples.marginals(), jbn.marginals(net, evidence))
    for pair in net.dag.edges[:: len(net.dag.edges) // 3]:
        found = samples.query(pair)
        assert_near(found.values, found.standard_errors.values, jbn.query(net, pair, evidence).values)


@pytest.mark.parametrize("name", ["alarm", "pathfinder", pytest.param("munin", marks=pytest.mark.big)])
def test_forward_samples_of_reference_networks(name):
    net, count = jbn.read(shared(f"networks/{name}.bif.gz")), 50_001
    data, exact = jbn.sample(KEY, net, count), jbn.marginals(net)
    for v in net.variables:
        p = np.asarray(exact[v])
        assert_near(np.bincount(data[v], minlength=len(p)) / count, np.sqrt(p * (1 - p) / count) + 1 / count, p)
        assert (np.asarray(net.table(v))[tuple(np.asarray(data[u]) for u in (*net.parents(v), v))] > 0).all()


def test_sprinkler_weight():
    samples = jbn.likelihood_weighting(KEY, jbn.examples.sprinkler(), {"Sprinkler": 1, "Wet": 0}, 100)
    chosen = (samples.data["Cloudy"] == 1) & (samples.data["Rain"] == 1)
    assert chosen.any()
    assert_allclose(np.exp(samples.log_weights[chosen]), 0.001, rtol=1e-5)


def test_t9_each_variable_and_each_tile_has_its_own_random_numbers():
    codes = np.asarray(jbn.sample(KEY, jbn.network([binary("A", 0.3), binary("B", 0.6)]), 2**18).codes)
    assert_near(codes.all(1).mean(), np.sqrt(0.18 * 0.82 / 2**18), 0.18)
    spectrum = np.abs(np.fft.rfft(codes[:, 0] - 0.3)) ** 2
    assert np.abs(np.fft.irfft(spectrum)[1:] / (0.21 * 2**18)).max() < 6 / 2**9  # the correlation at every lag


def test_random_bits_are_those_of_jax():
    seed, counters = np.random.default_rng(0).integers(2**32, size=(2, 2), dtype=np.uint32)
    assert_array_equal(bits.threefry(*map(jnp.asarray, (seed, *counters))), threefry_2x32(tuple(seed), counters))


def test_generators_give_the_numbers_of_the_reference_xoshiro128_plus_plus():
    generators = bits.Generators(*np.array([[1], [2], [3], [4]], np.uint32))
    for expected in 641, 1573767, 3222811527, 3517856514, 836907274, 4247214768, 3867114732, 1355841295:
        generators, numbers = generators.next()
        assert numbers[0] == expected >> 1


def test_a_zero_gets_no_random_number_and_a_tiny_entry_keeps_its_own():
    rows = np.array(
        [[0, 1 / 3, 0, 1 / 3, 1 / 3, 0], [0.1] * 3 + [0.7, 0, 0], [1, 0, 1e-8, 0, 0, 0], [0] * 5 + [1]], "f"
    )
    thresholds = ancestral.thresholds_of(lay_out([(v,) for v in range(4)], [6] * 4, range(4), 4), rows.ravel())
    shares = np.diff(np.asarray(thresholds, np.int64).reshape(4, 6), append=bits.RANGE)
    assert_array_equal(shares == 0, rows == 0)
    assert_allclose(shares / bits.RANGE, rows, rtol=1e-6, atol=2**-31)


@pytest.mark.parametrize(("number", "state"), [(0, 1), (bits.RANGE - 1, 3)])
def test_the_extreme_random_numbers_draw_no_impossible_state(monkeypatch, number, state):
    # The loop is traced afresh, so that no cache keeps the false generator.
    monkeypatch.setattr(ancestral, "_draw_natively", ancestral._draw_variables)
    step = bits.Generators.next
    monkeypatch.setattr(bits.Generators, "next", lambda self: (self, step(self)[1] * 0 + np.uint32(number)))
    layout = lay_out([(0,)], [6], [0], 1)
    proposal = ancestral.TableProposal(
        layout, ancestral.thresholds_of(layout, jnp.array([0, 0.3, 0, 0.7, 0, 0])), None, 0
    )
    assert (proposal.draw(KEY, 8).codes == state).all()


def test_many_states_widen_the_codes():
    p = np.random.default_rng(0).dirichlet(np.ones(300))
    data = jbn.sample(KEY, jbn.network([jbn.Node("X", jbn.Table(p), states=range(300))]), 200_000)
    assert data.codes.dtype == np.int16
    assert_near(np.bincount(data["X"], minlength=300) / 2e5, np.sqrt(p / 2e5) + 1 / 2e5, p)


@each_sampler(SAMPLERS[1:], big=[jbn.gibbs])
def test_t3_evidence_too_unlikely_for_a_float(sampler):
    children = [binary(f"E{i}", [0.01, 0.02] if i < 200 else [0.02, 0.01], "C") for i in range(399)]
    net = jbn.network([binary("C", 0.5), *children])
    found = sampler(KEY, net, {f"E{i}": 1 for i in range(399)}, 10_000).marginals(targets="C")
    assert_near(found["C"], found.standard_errors["C"], [1 / 3, 2 / 3])
    assert sampler is jbn.gibbs or found.log_evidence == pytest.approx(-1699.12115, abs=0.05)


def test_importance_sampling_where_exact_inference_is_intractable():
    net = grid(30)
    evidence = {"0_1": 1, "1_0": 0, "29_29": 1, "15_15": 0}
    with pytest.raises(jbn.IntractableError, match=r"importance_sampling.*jbn\.approximate\.marginals"):
        jbn.posterior_sampling(KEY, net, evidence, 10)
    found = jbn.importance_sampling(KEY, net, evidence, 20_000).query("0_0")
    assert_near(found.values, found.standard_errors.values, jbn.query(net, "0_0", evidence).values)


def test_importance_sampling_is_efficient_on_unlikely_evidence():
    net, evidence = jbn.examples.burglary(), {"JohnCalls": 1, "MaryCalls": 1}
    assert jbn.importance_sampling(KEY, net, evidence, N).ess > 0.8 * N
    assert jbn.likelihood_weighting(KEY, net, evidence, N).ess < 0.02 * N


@each_sampler(slow=[jbn.rejection_sampling, jbn.gibbs])
def test_jit_and_vmap_over_keys_parameters_and_evidence(sampler):
    priors, weights = np.array([0.2, 0.5, 0.7], "f"), np.array([[1, 3], [2, 1], [1, 1]], "f")
    codes = np.array([[-1, -1, -1, 2, -1], [-1, 1, -1, -1, 1], [-1, -1, -1, 3, -1]])

    def setting(prior, codes, weights):
        net = STUDENT.replace({"Intelligence": jbn.Table([1 - prior, prior])})
        return net, net.from_codes(codes).observe({"SAT": jbn.Likelihood(weights)})

    run = jax.jit(jax.vmap(lambda key, *rest: sampler(key, *setting(*rest), N)))
    samples = run(jax.random.split(KEY, 3), priors, codes, weights)
    assert samples.ok.tolist() == [True, True, False]  # the last code is out of range
    found = samples.marginals()
    for row in range(2):
        exact = jbn.marginals(*setting(priors[row], codes[row], weights[row]))
        assert_marginals_near(jax.tree.map(lambda leaf, row=row: leaf[row], found), exact)
    assert np.isnan(found["Letter"][2]).all()


@pytest.mark.parametrize("part", [lambda s: s.data.codes, lambda s: s.log_weights], ids=["codes", "weights"])
@pytest.mark.parametrize("count", [1, 2_000])
def test_a_caller_may_drop_any_part_of_the_draws(part, count):
    """XLA then removes that part of the loop, and aborts if that leaves an argument unread."""
    net = STUDENT if count > 1 else jbn.network([jbn.Node("SAT", jbn.Table([1.0]), states=[1])])
    run = lambda: part(jbn.likelihood_weighting(KEY, net, {"SAT": 1}, count))  # noqa: E731
    assert_allclose(jax.jit(run)(), run(), rtol=1e-6)


def test_a_key_decides_the_draws():
    keys = jax.random.split(KEY, 2)
    both = jax.vmap(lambda key: jbn.sample(key, STUDENT, 50))(keys).codes
    assert_array_equal(both[1], jbn.sample(keys[1], STUDENT, 50).codes)
    assert_array_equal(both[1], jbn.sample(jax.random.key_data(keys[1]), STUDENT, 50.0).codes)
    assert (both[0] != both[1]).any()
    nested = jax.vmap(jax.vmap(lambda key: jbn.sample(key, STUDENT, 3_000).codes))(jnp.stack([keys, keys[::-1]]))
    assert_array_equal(nested[1, 0], jbn.sample(keys[1], STUDENT, 3_000).codes)
    twins = jbn.likelihood_weighting(KEY, STUDENT, {"SAT": [1, 1]}, 50).data.codes
    assert (twins[0] != twins[1]).any()


@pytest.mark.parametrize("sampler", [*INDEPENDENT[:3], jbn.gibbs], ids=name_of)
def test_new_evidence_compiles_nothing(sampler, compilations):
    sampler(KEY, STUDENT, {"SAT": 1}, N)
    compilations.clear()
    sampler(KEY, STUDENT, {"Letter": 0, "Grade": {"A", "B"}}, N)
    assert not compilations


@each_sampler()
def test_the_program_does_not_grow_with_the_network(sampler):
    def length(size):
        net = chain(size, flip=0.3)
        return len(jax.jit(lambda key: sampler(key, net, {f"X{size}": 1}, 100)).lower(KEY).as_text().splitlines())

    assert length(300) < 1.05 * length(10)


@each_sampler()
def test_impossible_evidence(sampler):
    net, evidence = jbn.examples.sprinkler(), {"Sprinkler": 0, "Rain": 0, "Wet": 1}
    error = jbn.ImpossibleEvidenceError if sampler is jbn.posterior_sampling else jbn.SamplingError
    with pytest.raises(error, match=r"probability zero|posterior_sampling"):
        sampler(KEY, net, evidence, 10)
    samples = jax.jit(lambda net: sampler(KEY, net, evidence, 10))(net)
    assert (not samples.ok, samples.ess) == (True, 0)
    assert np.isneginf(samples.log_weights).all()


def test_rejection_stops_at_its_cap():
    with pytest.warns(jbn.AccuracyWarning, match="5,000 proposals"):
        samples = jbn.rejection_sampling(KEY, STUDENT, {"SAT": 1}, 3_000, max_proposals=5_000)
    filled = int(samples.ess)
    assert not samples.ok
    assert samples.acceptance_rate == pytest.approx(filled / 5_000)
    assert_near(filled / 5_000, 0.0064, 0.275)
    assert (samples.data["SAT"][:filled] == 1).all()
    assert (samples.data.codes[filled:] == -1).all()
    assert_array_equal(samples.log_weights, np.where(np.arange(3_000) < filled, 0, -np.inf))
    assert samples.marginals().num_samples == filled


@each_sampler()
def test_an_empty_batch(sampler):
    samples = sampler(KEY, STUDENT, pd.DataFrame({"SAT": []}), 10)
    assert samples.data.codes.shape == (0, 10, 5)
    assert samples.marginals()["Grade"].shape == (0, 3)


def test_results_print_with_their_errors():
    samples = jbn.posterior_sampling(KEY, STUDENT, {"Intelligence": 1}, N)
    assert repr(samples).splitlines()[:4] == [
        "Samples of shape (40000,): effective sample size 40000.0, ok True",
        "variable      state  probability  standard error",
        "Intelligence  0      0            0",
        "Intelligence  1      1            0",
    ]
    assert repr(samples.query(["Intelligence", "SAT"])).splitlines()[-1].endswith("  0.002")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jbn.sample(KEY, STUDENT, 10**10), jbn.IntractableError, "jbn.estimate"),
        (lambda: jbn.gibbs(KEY, STUDENT, {"SAT": [0] * 9}, 10**8), jbn.IntractableError, "jbn.estimate"),
        (lambda: jbn.sample(KEY, STUDENT, 1000, memory_budget=100), jbn.IntractableError, "memory_budget"),
        (lambda: jbn.sample(0, STUDENT, 1), jbn.ArgumentError, "jax.random.key"),
        (lambda: jbn.sample(STUDENT, KEY, 1), jbn.ArgumentError, "must be a key"),
        (lambda: jbn.sample(jax.random.split(KEY), STUDENT, 1), jbn.ArgumentError, "vmap"),
        (lambda: jbn.sample(KEY, STUDENT, 0), jbn.ArgumentError, "at least 1"),
        (lambda: jbn.sample(KEY, STUDENT, 2.5), jbn.ArgumentError, "whole number"),
        (lambda: jax.jit(jbn.sample)(KEY, STUDENT, 5), jbn.ArgumentError, "static"),
        (lambda: jbn.gibbs(KEY, STUDENT, {}, 10, num_chains=1), jbn.ArgumentError, "num_chains"),
        (lambda: jbn.gibbs(KEY, STUDENT, {}, 10, thin=0), jbn.ArgumentError, "thin"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("seed", range(3))
def test_a_mode_that_loopy_propagation_starves_is_within_the_errors(seed):
    net = jbn.read(shared("networks/alarm.bif.gz"))
    labels = "FALSE NORMAL NORMAL LOW LOW HIGH LOW LOW NORMAL ZERO LOW"
    names = "HISTORY CVP PCWP HRBP HREKG HRSAT EXPCO2 MINVOL PAP PRESS BP"
    evidence = dict(zip(names.split(), labels.split(), strict=True))
    found = jbn.estimate(jax.random.key(seed), net, evidence, 100_000, method="importance_sampling")
    assert_marginals_near(found, jbn.marginals(net, evidence))


@pytest.mark.parametrize("sampler", [jbn.rejection_sampling, jbn.likelihood_weighting], ids=name_of)
def test_invalid_traced_tables_are_flagged(sampler):
    def run(row):
        net = jbn.examples.sprinkler().replace({"Cloudy": jbn.Table(row)})
        samples = sampler(KEY, net, {"Wet": 1}, 100)
        return samples.ok, samples.marginals()["Rain"], jbn.sample(KEY, net, 3).codes

    ok, rain, codes = jax.jit(jax.vmap(run))(np.array([[0.5, 0.5], [np.nan, 0.5], [0, 0], [-0.2, 1.2]]))
    assert ok.tolist() == [True, False, False, False]
    assert np.isnan(rain).all(1).tolist() == (codes == -2).all((1, 2)).tolist() == [False, True, True, True]


def test_a_gradient_through_draws_is_refused():
    with pytest.raises(jbn.ArgumentError, match="no derivative"):
        jax.grad(lambda net: jbn.likelihood_weighting(KEY, net, {"Wet": 1}, 10).log_evidence)(jbn.examples.sprinkler())
