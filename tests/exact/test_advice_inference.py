"""What the errors of models, exact inference and gradient fitting advise succeeds on the same model."""

import re
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hybrids import normal
from models import binary, chain, grid, shared

import jbn
from jbn import Node, Table

pytestmark = pytest.mark.filterwarnings("ignore::jbn.AccuracyWarning")

KEY, SGD, QUIET = jax.random.key(0), optax.sgd(0.1), {"progress": False}
SPRINKLER, HARVEST = jbn.examples.sprinkler(), jbn.examples.harvest()
CLOUDY = jbn.network([binary("Cloudy", 0.5)])
SMALL = {"memory_budget": 100}

APPROXIMATIONS = {
    "importance_sampling": lambda net, evidence: jbn.importance_sampling(KEY, net, evidence, 64),
    "likelihood_weighting": lambda net, evidence: jbn.likelihood_weighting(KEY, net, evidence, 64),
    "gibbs": lambda net, evidence: jbn.gibbs(KEY, net, evidence, 64, num_chains=2, warmup=2),
    "approximate.marginals": partial(jbn.approximate.marginals, KEY, **SMALL),
    "approximate.log_partition": partial(jbn.approximate.log_partition, **SMALL),
    "approximate.most_probable": partial(jbn.approximate.most_probable, KEY, **SMALL),
    "discretize": lambda net, evidence: jbn.marginals(jbn.discretize(net, 3, key=KEY, num_samples=64), evidence),
    "plan": lambda net, _: jbn.plan(net),
}
MODELS = {
    "Bayesian": (lambda: grid(3), {"2_2": 1}, SMALL),
    "Markov": (lambda: jbn.markov_network(grid(3)), {"2_2": 1}, SMALL),
    "Markov with zeros": (lambda: jbn.markov_network(grid(3, zeros=True)), {"2_2": 1}, SMALL),
    "hybrid": (lambda: HARVEST, {"Cost": 5.0}, SMALL),
    "no closed form": (lambda: HARVEST, {"Buys": 1}, {}),
}


def advised(call, *arguments, **options):
    """The functions that a refusal names."""
    with pytest.raises(jbn.IntractableError) as caught:
        call(*arguments, **options)
    return set(re.findall(r"jbn\.((?:approximate\.)?\w+)", str(caught.value)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "for_posteriors", "for_evidence"),
    [
        ("Bayesian", {"approximate.marginals"}, {"approximate.log_partition"}),
        ("Markov", {"approximate.marginals"}, {"approximate.log_partition"}),
        ("Markov with zeros", {"approximate.marginals"}, {"approximate.log_partition"}),
        (
            "hybrid",
            {"approximate.marginals", "gibbs", "likelihood_weighting"},
            {"approximate.marginals", "likelihood_weighting"},
        ),
        (
            "no closed form",
            {"approximate.marginals", "discretize", "gibbs", "likelihood_weighting"},
            {"approximate.marginals", "discretize", "likelihood_weighting"},
        ),
    ],
)
def test_a_refusal_names_only_methods_that_take_the_model(kind, for_posteriors, for_evidence):
    build, evidence, budget = MODELS[kind]
    net = build()
    assert advised(jbn.marginals, net, evidence, **budget) == for_posteriors
    assert advised(jbn.log_prob, net, evidence, **budget) == for_evidence
    assert advised(jbn.log_partition, net, evidence, **budget) == for_evidence
    for_states = advised(jbn.most_probable, net, evidence, **budget)
    assert for_states - {"discretize"} == {"approximate.most_probable"}
    for name in for_posteriors | for_evidence | (set() if "discretize" in for_states else for_states):
        assert APPROXIMATIONS[name](net, evidence) is not None


@pytest.mark.big
@pytest.mark.parametrize("convert", [lambda net: net, jbn.markov_network], ids=["Bayesian", "Markov"])
def test_a_refused_joint_gets_a_sampler(convert):
    net, corners, evidence = convert(grid(12, zeros=True)), ["0_0", "0_2"], {"11_11": 1}
    (name,) = advised(jbn.query, net, corners, evidence, **SMALL) - {"approximate.marginals", "plan"}
    assert np.asarray(APPROXIMATIONS[name](net, evidence).query(corners)).sum() == pytest.approx(1)


@pytest.mark.big
def test_a_linkage_problem_gets_advice_that_works():
    model, budget = jbn.read(shared("corpus/uai/linkage_12.uai")), {"memory_budget": 2**20}
    assert advised(jbn.marginals, model, **budget) == {"approximate.marginals"}
    assert advised(jbn.most_probable, model, **budget) == {"approximate.most_probable"}
    assert np.isfinite(jbn.approximate.most_probable(KEY, model, **budget).log_prob)


def test_a_larger_budget_is_advised_only_where_one_would_do():
    with pytest.raises(jbn.IntractableError, match=r"Fewer `targets`") as caught:
        jbn.marginals(net := grid(34))
    assert "memory_budget" not in str(caught.value)
    assert jbn.marginals(net, targets="2_2")["2_2"].sum() == pytest.approx(1)


@dataclass
class Coin(jbn.CPD):
    logit: float

    def log_probs(self, parents):
        return jnp.stack([0.0, self.logit])


@jax.tree_util.register_dataclass
@dataclass
class RegisteredCoin(Coin):
    pass


def alone(cpd, **options):
    return jbn.network([Node("Y", cpd, **options)])


def below(parent, cpd, states=2):
    return jbn.network([parent, Node("Y", cpd, parents=[parent.name], states=range(states))])


def under_three(cpd):
    return jbn.network([binary("A", 0.5), X, normal("Z", [], 0, 1), Node("Y", cpd, parents=[*"AXZ"], states=(0, 1))])


def fit(net=CLOUDY, rows=None, optimizer=SGD, **options):
    return jbn.fit_gradient(net, rows or {"Cloudy": [0, 1, 1]}, optimizer, num_steps=3, **options, **QUIET)


X, THREE = normal("X", [], 0, 1), Node("T", Table([0.2, 0.3, 0.5]), states=range(3))
PAIR = jbn.markov_network([jbn.Factor({"Cloudy": [0, 1], "B": [0, 1]}, [[2, 1], [1, 2]])])
NOISY = below(binary("A", 0.5), jbn.NoisyOr([0.5], 0.1))
STACK = jax.tree.map(lambda x: jnp.stack([x, x]), HARVEST)
CORNERS = {"0_0": [0, None], "3_3": [None, 1], "0_3": [1, None], "3_0": 1}

ADVICE = {
    "raise memory_budget": (
        lambda: jbn.marginals(grid(3), **SMALL),
        lambda: jbn.marginals(grid(3), memory_budget=10**6),
    ),
    "or raise memory_budget": (
        lambda: jbn.fit_em(grid(4), CORNERS, prior=jbn.Dirichlet(1.0), max_steps=1, **SMALL, **QUIET),
        lambda: jbn.fit_em(grid(4), CORNERS, prior=jbn.Dirichlet(1.0), max_steps=1, memory_budget=10**7, **QUIET),
    ),
    "Use method='elimination'": (
        lambda: jbn.marginals(chain(40), method="enumeration"),
        lambda: jbn.marginals(chain(40), method="elimination"),
    ),
    "use marginals": (lambda: jbn.joint(chain(40)), lambda: jbn.marginals(chain(40))),
    "query needs targets.*use marginals": (lambda: jbn.query(SPRINKLER, None), lambda: jbn.marginals(SPRINKLER)),
    "their means in marginals": (
        lambda: jbn.most_probable(jbn.network([X])),
        lambda: jbn.marginals(jbn.network([X]))["X"].mean,
    ),
    "the continuous ones given each state": (
        lambda: jbn.query(HARVEST, ["Subsidy", "Cost"]),
        lambda: jbn.query(HARVEST, "Cost", {"Subsidy": [0, 1]}),
    ),
    "Observe it": (lambda: jbn.log_prob(HARVEST, {"Buys": 1}), lambda: jbn.log_prob(HARVEST, {"Buys": 1, "Cost": 5})),
    "jbn.discretize makes one": (
        lambda: jbn.information.entropy(HARVEST),
        lambda: jbn.information.entropy(jbn.discretize(HARVEST, 3, key=KEY, num_samples=64)),
    ),
    "exact inference, posterior_sampling and fit_gradient": (
        lambda: jbn.sample(KEY, PAIR, 4),
        lambda: (jbn.marginals(PAIR), jbn.posterior_sampling(KEY, PAIR, None, 4), fit(PAIR)),
    ),
    r"gradient\['Y'\]": (
        lambda: jax.tree.map(jnp.negative, NOISY).table("Y"),
        lambda: jax.tree.map(jnp.negative, NOISY)["Y"],
    ),
    "Map over it with jax.vmap": (
        lambda: jbn.log_prob(STACK, None),
        lambda: jax.vmap(jbn.log_prob, (0, None))(STACK, None),
    ),
    r"`unconstrain\(\)`": (
        lambda: SPRINKLER.constrain(np.zeros(3)),
        lambda: SPRINKLER.constrain(SPRINKLER.unconstrain()),
    ),
    r"jbn.Table\(probs\)": (
        lambda: alone([0.5, 0.5], states=["a", "b"]),
        lambda: alone(Table([0.5, 0.5]), states=["a", "b"]),
    ),
    "register_dataclass": (lambda: alone(Coin(0.5), states=(0, 1)), lambda: alone(RegisteredCoin(0.5), states=(0, 1))),
    "Leave `states` out": (lambda: alone(jbn.Uniform(0, 1), states=(0, 1)), lambda: alone(jbn.Uniform(0, 1))),
    "With none, use a Table": (
        lambda: alone(jbn.Probit([], 0), states=(0, 1)),
        lambda: alone(Table([0.5, 0.5]), states=(0, 1)),
    ),
    "must be a Probit or a Softmax": (lambda: below(X, Table([0.5, 0.5])), lambda: below(X, jbn.Probit([1], 0))),
    "For more, use Softmax": (
        lambda: below(X, jbn.Probit([1], 0), 3),
        lambda: below(X, jbn.Softmax([[0, 1, 2]], [0, 0, 0]), 3),
    ),
    r"weights of shape \(2, 2, 2\)": (
        lambda: under_three(jbn.Softmax(np.ones((2, 2)), np.ones(2))),
        lambda: under_three(jbn.Softmax(np.ones((2, 2, 2)), np.ones((2, 2)))),
    ),
    "For more, use NoisyMax": (
        lambda: below(THREE, jbn.NoisyOr([0.5], 0.1)),
        lambda: below(THREE, jbn.NoisyMax([[[0.5, 0.5], [0.2, 0.8]]], [0.9, 0.1])),
    ),
    "such as a LinearGaussian or a Poisson": (
        lambda: HARVEST.replace({"Harvest": Table([1.0])}),
        lambda: HARVEST.replace({"Harvest": jbn.Poisson([], 1)}),
    ),
    "use NaN or None": (
        lambda: HARVEST.encode({"Cost": [np.inf]}),
        lambda: jbn.log_prob(HARVEST, {"Cost": [np.nan, None]}),
    ),
    "they need a key": (lambda: fit(batch_size=2), lambda: fit(batch_size=2, key=KEY)),
    r"such as optax.adam": (lambda: fit(optimizer="adam"), lambda: fit(optimizer=optax.adam(0.1))),
    "call jbn.gradient_step on each batch": (
        lambda: fit(rows=iter([{"Cloudy": [0, 1]}])),
        lambda: jbn.gradient_step(SPRINKLER, SGD, (p := SPRINKLER.unconstrain()), SGD.init(p), {"Cloudy": [0, 1]}),
    ),
    "Put a penalty in `loss`": (
        lambda: fit(PAIR, prior=jbn.Dirichlet(1.0)),
        lambda: fit(PAIR, loss=lambda net, data: (net.unconstrain() ** 2).sum() - jbn.log_prob(net, data)),
    ),
    "Use a smaller learning rate": (
        lambda: fit(jbn.network([X]), {"X": [5.0, 9.0]}, optax.sgd(1e30)),
        lambda: fit(jbn.network([X]), {"X": [5.0, 9.0]}, optax.sgd(1e-3)),
    ),
}


@pytest.mark.filterwarnings("ignore::jbn.FitWarning")
@pytest.mark.parametrize("advice", ADVICE)
def test_following_the_advice(advice):
    refused, remedied = ADVICE[advice]
    with pytest.raises(jbn.Error, match=advice):
        refused()
    leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(remedied())]
    assert leaves
    assert not any(np.isnan(leaf).any() for leaf in leaves if leaf.dtype.kind == "f")
