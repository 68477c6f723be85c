"""What the soak test calls: each public function that computes, on random models and with changing sizes."""

import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

import jbn
from jbn import causal, decision, dynamic, independence, information, naive_bayes, sensitivity, structure

NAMES = "A", "B", "C", "D", "E", "F"
SGD, PRIOR, QUIET = optax.sgd(0.01), jbn.Dirichlet(1.0), {"progress": False}


class Workload:
    """Models that no earlier round has seen. Each call draws its own sizes, target and evidence from `rng`."""

    def __init__(self, number: int) -> None:
        self.rng, self.key = np.random.default_rng(number), jax.random.key(number)
        self.states = {v: [f"{number}.{i}" for i in range(self.rng.integers(2, 5))] for v in NAMES}
        self.least = int(self.rng.integers(20, 200))

    def size(self) -> int:
        return int(self.rng.integers(self.least, 3 * self.least // 2))

    def target(self) -> str:
        return str(self.rng.choice(["A", "B"]))

    def event(self) -> jbn.Proposition:
        return jbn.Is(target := self.target(), self.states[target][0])

    def case(self) -> dict[str, Any]:
        return {"F": self.rng.choice(self.states["F"])}

    def rows(self, names: str = "EF", gaps: float = 0.3, shape: int | tuple[int, int] | None = None) -> dict[str, Any]:
        shape = shape or self.size()
        labels = {v: self.rng.choice(self.states[v], shape).astype(object) for v in names}
        return {v: np.where(self.rng.random(shape) < gaps, None, x) for v, x in labels.items()}

    def table(self) -> dict[str, Any]:
        return self.rows("".join(NAMES), gaps=0)

    def measured(self) -> dict[str, Any]:
        return {"Y": self.rng.normal(size=self.size())}

    def sequences(self) -> dict[str, Any]:
        return self.rows("F", shape=(int(self.rng.integers(3, 5)), self.size()))

    def node(self, name: str, *parents: str) -> jbn.Node:
        sizes = [len(self.states[getattr(parent, "variable", parent)]) for parent in parents]
        table = jbn.Table(self.rng.dirichlet(np.full(len(self.states[name]), 5), sizes))
        return jbn.Node(name, table, parents=parents, states=self.states[name])

    @cached_property
    def nodes(self) -> list[jbn.Node]:
        extra = [self.rng.choice(NAMES[: i - 1], int(i > 1)).tolist() if i > 1 else [] for i in range(len(NAMES))]
        return [self.node(v, *extra[i], *NAMES[max(i - 1, 0) : i]) for i, v in enumerate(NAMES)]

    @cached_property
    def net(self) -> jbn.Network:
        return jbn.network(self.nodes)

    @cached_property
    def star(self) -> jbn.Network:
        return jbn.network([self.node("A"), *(self.node(v, "A") for v in NAMES[1:])])

    @cached_property
    def hybrid(self) -> jbn.Network:
        means = self.rng.normal(size=len(self.states["F"]))
        x, y = jbn.LinearGaussian([], means, 1), jbn.LinearGaussian([0.5], 0, 1)
        return jbn.network([*self.nodes, jbn.Node("X", x, parents=["F"]), jbn.Node("Y", y, parents=["X"])])

    @cached_property
    def dbn(self) -> dynamic.DynamicNetwork:
        return dynamic.network([self.node("A")], [self.node("A", dynamic.Previous("A")), self.node("F", "A")])

    @cached_property
    def utility(self) -> decision.Utility:
        return decision.Utility("U", self.rng.random([len(self.states[v]) for v in "AB"]), parents=["A", "B"])

    @cached_property
    def diagram(self) -> decision.InfluenceDiagram:
        choice = decision.Decision("B", self.states["B"])
        return decision.influence_diagram([self.node("A"), choice, self.node("F", "A"), self.utility])

    @cached_property
    def equations(self) -> causal.StructuralModel:
        noise = self.rng.dirichlet([5, 5])
        coin = causal.Equation("A", lambda u: u, states=[0, 1], noise=noise)
        flip = causal.Equation("B", lambda a, u: a ^ u, parents=["A"], states=[0, 1], noise=noise)
        return causal.structural_model([coin, flip])


def _saved(w: Workload) -> object:
    with tempfile.TemporaryDirectory() as folder:
        jbn.write(w.net, path := Path(folder, f"model.{w.rng.choice(['bif', 'json', 'net', 'xdsl', 'xml', 'uai'])}"))
        return jbn.read(path)


def _step(w: Workload) -> object:
    params = w.net.unconstrain()
    return jbn.gradient_step(w.net, SGD, params, SGD.init(params), w.rows())


def _sampler(sampler: Callable[..., jbn.Samples], **options: Any) -> Callable[[Workload], object]:
    return lambda w: sampler(w.key, w.net, w.case(), 10 * w.size(), **options).marginals(targets=w.target())


def _smallest_change(w: Workload) -> object:
    """The goal is near the present probability, since a far one may take more than one entry and be refused."""
    event, case = w.event(), w.case()
    return sensitivity.smallest_change(w.net, event, 0.9 * float(jbn.probability(w.net, event, case)), case)


def _roles(w: Workload) -> decision.Roles:
    return decision.Roles(evidence=w.case(), testable=["C", "D"], operable="B")


CALLS: dict[str, Callable[[Workload], object]] = {
    "marginals": lambda w: jbn.marginals(w.net, w.rows(), targets=w.target()),
    "marginals, one case": lambda w: jbn.marginals(w.net, w.case(), targets=w.target()),
    "marginals, hybrid": lambda w: jbn.marginals(w.hybrid, w.measured(), targets=[w.target(), "X"])["X"].mean,
    "marginals, enumeration": lambda w: jbn.marginals(w.net, w.rows(), method="enumeration"),
    "query": lambda w: jbn.query(w.net, [w.target(), "C"], w.rows()).sum_out("C").normalize(),
    "joint": lambda w: jbn.joint(w.net),
    "log_prob": lambda w: jbn.log_prob(w.net, w.rows()),
    "log_partition, markov_network": lambda w: jbn.log_partition(jbn.markov_network(w.net), w.rows()),
    "most_probable": lambda w: jbn.most_probable(w.net, w.rows()),
    "probability": lambda w: jbn.probability(w.net, w.event(), w.rows()),
    "plan": lambda w: jbn.plan(w.net, w.target(), evidence=w.rows()),
    "blanket_posterior": lambda w: jbn.blanket_posterior(w.net, w.target(), w.table()),
    "loopy_propagation": lambda w: jbn.loopy_propagation(w.net, w.rows(), targets=w.target()),
    "sample": lambda w: jbn.sample(w.key, w.net, w.size()),
    "rejection_sampling": _sampler(jbn.rejection_sampling),
    "likelihood_weighting": _sampler(jbn.likelihood_weighting),
    "likelihood_weighting, hybrid": lambda w: jbn.likelihood_weighting(w.key, w.hybrid, w.measured(), 50),
    "importance_sampling": _sampler(jbn.importance_sampling),
    "posterior_sampling": _sampler(jbn.posterior_sampling),
    "gibbs": _sampler(jbn.gibbs, num_chains=8, warmup=10),
    "estimate": lambda w: jbn.estimate(w.key, w.net, w.case(), 10 * w.size(), method="likelihood_weighting", **QUIET),
    "fit": lambda w: jbn.fit(w.net, w.table(), prior=PRIOR, **QUIET),
    "posterior": lambda w: jbn.posterior(w.net, w.table(), prior=PRIOR, **QUIET).sample(w.key),
    "model_posterior": lambda w: jbn.model_posterior([w.net, w.star], w.table()),
    "fit_tree": lambda w: jbn.fit_tree(w.table(), w.target(), ["C", "D"]),
    "fit_em": lambda w: jbn.fit_em(w.net, w.rows(), prior=PRIOR, max_steps=2, **QUIET),
    "fit_gradient": lambda w: jbn.fit_gradient(w.net, w.rows(), SGD, num_steps=2, **QUIET),
    "gradient_step": _step,
    "standard_errors": lambda w: jbn.standard_errors(jbn.fit(w.star, t := w.table(), prior=PRIOR), t, prior=PRIOR),
    "learn": lambda w: jbn.learn(w.rows("ABC"), target=w.target(), verbose=False),
    "learn, with no target": lambda w: jbn.learn(w.rows("ABC"), verbose=False),
    "predict": lambda w: jbn.predict(w.net, w.rows("CDEF"), w.target()),
    "impute": lambda w: jbn.impute(w.net, w.rows("CDEF"), key=w.key),
    "anomaly_score": lambda w: jbn.anomaly_score(w.net, w.rows("CDEF")),
    "discretize": lambda w: jbn.discretize(w.hybrid, 3, key=w.key, num_samples=w.size()),
    "network, write, read": _saved,
    "causal.effect, do": lambda w: causal.effect(causal.do(w.net, w.case()), w.target(), "D", w.rows("E")),
    "causal.estimate_effect": lambda w: causal.estimate_effect(w.net, w.table(), w.target(), "D", prior=PRIOR),
    "causal.counterfactual": lambda w: causal.counterfactual(w.equations, "B", {"B": [1] * w.size()}, {"A": 1}),
    "decision.solve": lambda w: decision.solve(w.diagram, w.rows("F")),
    "decision.expected_utility": lambda w: decision.expected_utility(w.diagram, {"B": w.states["B"][0]}, w.rows("F")),
    "decision.value_of_information": lambda w: decision.value_of_information(w.diagram, "A", w.rows("F")),
    "decision.rank_tests": lambda w: decision.rank_tests(w.net, _roles(w), w.target()),
    "decision.rank_actions": lambda w: decision.rank_actions(w.net, _roles(w), w.utility),
    "dynamic.filter": lambda w: dynamic.filter(w.dbn, w.sequences()),
    "dynamic.filter_step": lambda w: dynamic.filter_step(w.dbn, None, w.rows("F")),
    "dynamic.smooth": lambda w: dynamic.smooth(w.dbn, w.sequences()),
    "dynamic.predict": lambda w: dynamic.predict(w.dbn, w.sequences(), w.size() // 10),
    "dynamic.log_prob": lambda w: dynamic.log_prob(w.dbn, w.sequences()),
    "dynamic.most_probable": lambda w: dynamic.most_probable(w.dbn, w.sequences()),
    "dynamic.sample": lambda w: dynamic.sample(w.key, w.dbn, w.size()),
    "dynamic.particle_filter": lambda w: dynamic.particle_filter(w.key, w.dbn, w.rows("F"), 100),
    "dynamic.unroll": lambda w: dynamic.unroll(w.dbn, w.size() // 10),
    "dynamic.fit_em": lambda w: dynamic.fit_em(w.dbn, w.sequences(), prior=PRIOR, max_steps=2, **QUIET),
    "dynamic.fit_gradient": lambda w: dynamic.fit_gradient(w.dbn, w.rows("F"), SGD, num_steps=2, **QUIET),
    "independence.dependence": lambda w: independence.dependence(w.net, w.target(), "C", evidence=w.rows()),
    "independence.minimal_i_map": lambda w: independence.minimal_i_map(w.net, w.rng.permutation(NAMES).tolist()),
    "information.entropy": lambda w: information.entropy(w.net, w.target(), evidence=w.rows()),
    "information.mutual_information": lambda w: information.mutual_information(w.net, "A", "C", evidence=w.rows()),
    "information.kl_divergence": lambda w: information.kl_divergence(w.net, w.star),
    "naive_bayes.fit": lambda w: naive_bayes.fit(w.table(), w.target(), prior=PRIOR, **QUIET),
    "naive_bayes.average": lambda w: naive_bayes.average(w.table(), w.target(), prior=PRIOR, **QUIET),
    "naive_bayes.predict": lambda w: naive_bayes.predict(w.star, w.rows()),
    "naive_bayes.contributions": lambda w: naive_bayes.contributions(w.star, w.rows()),
    "sensitivity.derivatives": lambda w: sensitivity.derivatives(w.net, w.event(), w.rows()),
    "sensitivity.rank_observations": lambda w: sensitivity.rank_observations(w.net, w.event(), w.case()),
    "sensitivity.smallest_change": _smallest_change,
    "structure.hill_climb": lambda w: structure.hill_climb(w.table()),
    "structure.order_search": lambda w: structure.order_search(w.table()),
    "structure.pc": lambda w: structure.pc(w.table()),
    "structure.structural_em": lambda w: structure.structural_em(w.key, w.rows("ABC"), max_steps=1),
    "plot.posteriors": lambda w: jbn.plot.posteriors(w.net, w.case(), targets=w.target()).svg(),
}
