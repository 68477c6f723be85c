"""The functions that are not about numeric nodes give SciPy's answer on a network that has them, or refuse it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numeric
import numpy as np
import pytest
from numeric import FAMILIES, PRIOR, coin
from numpy.testing import assert_allclose
from scipy import special, stats
from test_exported_programs import export

import jbn
from jbn import Formula, Node, causal, convert, naive_bayes
from jbn._sampling import platforms

KEY, MEANS = jax.random.key(0), np.array([2.0, 9.0])
COUNT = Node("N", jbn.Poisson([], np.log(MEANS)), parents=["Z"])
CLAIMS = jbn.network([coin(), COUNT, Node("Paid", jbn.Binomial([], 0.5, None), parents=["N"])])
NET, ROWS = numeric.regressions(), numeric.reference_rows(7)
READINGS = {name: column for name, column in ROWS.items() if name != "Z"}


def log_joints():
    """`[rows, states of Z]` for `READINGS`."""
    terms = [[numeric.log_density(numeric.reference(v, ROWS["X"], z), ROWS[v]) for z in (0, 1)] for v in FAMILIES]
    return np.sum(terms, 0).T + np.log(PRIOR) + stats.norm.logpdf(ROWS["X"])[:, None]


def test_do_with_a_number_cuts_a_count_from_its_cause():
    done = causal.do(CLAIMS, {"N": 7})
    assert_allclose(jbn.marginals(done, {"N": 7, "Paid": 3})["Z"], PRIOR, rtol=1e-6)
    right = stats.binom(7, special.expit(0.5))
    assert_allclose(jbn.log_prob(done, {"Paid": 3}), right.logpmf(3), rtol=1e-5)
    assert_allclose(jbn.marginals(done)["Paid"].cdf(3), right.cdf(3), rtol=1e-5)


@jax.tree_util.register_dataclass
@dataclass
class Shifted(jbn.CPD):
    """Its one field is a scalar, and it has a parent all the same."""

    step: float

    def draw(self, key, state):
        return self.step * state + jax.random.uniform(key)


@jax.tree_util.register_dataclass
@dataclass
class Alone(jbn.CPD):
    sides: jax.Array

    def draw(self, key):
        return jax.random.choice(key, self.sides)


@pytest.mark.parametrize(
    ("name", "cpd", "parents"),
    [
        ("N", jbn.Poisson([], 1), ()),
        ("N", jbn.NegativeBinomial([], [1, 2], 3), ("Z",)),
        ("N", Shifted(2.0), ("Z",)),
        ("N", Alone(np.arange(6.0)), ()),
        ("Paid", jbn.Binomial([], 0, 10), ()),
        ("Paid", jbn.Binomial([], 0, None), ("N",)),
        ("Paid", jbn.RandomSum(jbn.Poisson([], 0)), ("N",)),
        ("Paid", Formula(lambda n: n / 2), ("N",)),
        ("Paid", Formula(lambda: 4), ()),
    ],
)
def test_do_with_a_cpd_keeps_the_parents_that_it_takes(name, cpd, parents):
    done = causal.do(CLAIMS, {name: cpd})
    assert (type(done[name]), done.parents(name)) == (type(cpd), parents)


def test_do_with_a_formula_that_fits_neither_way():
    with pytest.raises(jbn.ModelError, match="fails on the values of its 1 parents"):
        causal.do(CLAIMS, {"Paid": Formula(lambda a, b: a + b)})


def test_the_count_of_parameters():
    # Z has 1 and X 2. For each state of Z, the seven have a weight and a bias each, and 6 more between them.
    assert NET.num_parameters == 1 + 2 + 2 * (7 * 2 + 6)
    total = Node("Total", jbn.RandomSum(jbn.Gamma([], 0, 2)), parents=["N"])
    wait = Node("Wait", numeric.Exponential(np.ones(2)), parents=["Z"])
    net = jbn.network([coin(), COUNT, total, wait, Node("Half", Formula(lambda n: n / 2), parents=["N"])])
    assert (CLAIMS.num_parameters, net.num_parameters) == (1 + 2 + 1, 1 + 2 + 2 + 2)


def test_most_probable():
    best = jbn.most_probable(NET, READINGS)
    assert_allclose(best.log_prob, log_joints().max(1), rtol=1e-5)
    assert best.data.codes[:, 0].tolist() == log_joints().argmax(1).tolist()


def test_naive_bayes():
    net = jbn.network([coin(), COUNT, Node("Wait", numeric.Exponential(np.array([1.0, 3.0])), parents=["Z"])])
    counts, waits = np.array([0, 6, 4]), np.array([0.1, 2, np.nan])
    logs = stats.poisson.logpmf(counts[:, None], MEANS) + np.nan_to_num(
        stats.expon.logpdf(waits[:, None], 0, [1, 1 / 3])
    )
    right = special.log_softmax(logs + np.log(PRIOR), 1)
    assert_allclose(naive_bayes.log_posterior(net, {"N": counts, "Wait": waits}), right, rtol=1e-5, atol=1e-6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_other_libraries_get_no_gaussian_in_its_place():
    pytest.importorskip("pgmpy")
    for cpd in (jbn.LogNormal([1], 0, 1), jbn.StudentT([1], 0, 1, 4), Formula(lambda x: x)):
        net = jbn.network([Node("X", jbn.LinearGaussian([], 0, 1)), Node("Y", cpd, parents=["X"])])
        with pytest.raises(jbn.ArgumentError, match=f"'Y' is a {type(cpd).__name__}"):
            convert.to_pgmpy(net)


def test_float64():
    with jax.enable_x64(True):
        found = jbn.marginals(numeric.regressions(), READINGS, targets="Z")
        assert_allclose(found.log_evidence, special.logsumexp(log_joints(), 1), rtol=1e-12)


def test_a_stack_of_networks_in_which_one_is_invalid():
    other = CLAIMS.replace({"N": jbn.Poisson([], np.log(2 * MEANS))})
    stack = jax.tree.map(lambda a, b: jnp.stack([a, b, b * np.nan]), CLAIMS, other)
    right = [np.log(stats.poisson.pmf(5, means) @ PRIOR) for means in (MEANS, 2 * MEANS)]
    assert_allclose(jax.jit(jax.vmap(lambda net: jbn.log_prob(net, {"N": 5})))(stack), [*right, np.nan], rtol=1e-5)


@pytest.mark.big
def test_an_exported_program():
    cases = NET.encode(READINGS)
    exported = export(lambda net, data: jbn.marginals(net, data, targets="Z")["Z"], NET, cases)
    assert_allclose(exported.call(NET, cases[:3]), special.softmax(log_joints(), 1)[:3], atol=1e-5)


@pytest.mark.big
@pytest.mark.draws
@pytest.mark.parametrize("sampler", [jbn.likelihood_weighting, jbn.gibbs])
def test_an_accelerators_schedule(sampler, monkeypatch):
    """Given 3 paid, the count is 3 more than the unpaid, which are Poisson too."""
    monkeypatch.setattr(platforms, "backend_is_cpu", lambda: False)
    paid = Node("Paid", jbn.Binomial([], 0.0, None), parents=["N"])
    net = jbn.network([coin(), COUNT, paid, Node("Twice", Formula(lambda n: 2 * n), parents=["N"])])
    shares = PRIOR * stats.poisson.pmf(3, MEANS / 2)
    found = sampler(KEY, net, {"Paid": 3}, 40_000).marginals()
    error = 4 * found.standard_errors["Twice"].mean
    assert error < 0.5
    assert_allclose(found["Twice"].mean, 6 + shares @ MEANS / shares.sum(), atol=error)
