import itertools

import jax
import numpy as np
import oracle
import pytest
from models import binary, random_dag, random_network, random_tables
from numpy.testing import assert_allclose

import jbn
from jbn import causal
from jbn.causal import Equation, do

SPRINKLER = jbn.examples.sprinkler()
T14 = jbn.network(
    [
        binary("U", 0.4),
        binary("X", [0.2, 0.9], "U"),
        binary("M", [0.3, 0.6], "U"),
        binary("Y", [0.1, 0.5, 0.4, 0.95], "X", "M"),
        binary("K", [0.1, 0.6, 0.5, 0.9], "U", "Y"),
    ]
)
SMOKING = jbn.DAG({"X": "U", "M": "X", "Y": ["U", "M"]})


def chance(net, variable, evidence=None):
    return jbn.query(net, variable, evidence).values[1]


def whole_population(net, variables):
    """Each combination of some variables as a row, weighted by its probability."""
    rows = np.array(list(itertools.product([0, 1], repeat=len(variables))))
    return {**dict(zip(variables, rows.T, strict=True)), "weight": np.ravel(jbn.query(net, variables))}


def test_sprinkler():
    on = do(SPRINKLER, {"Sprinkler": 1})
    assert_allclose([chance(SPRINKLER, v, {"Sprinkler": 1}) for v in ("Wet", "Cloudy")], [0.927, 1 / 6], rtol=1e-5)
    assert_allclose([chance(on, v) for v in ("Wet", "Cloudy")], [0.945, 0.5], rtol=1e-5)
    assert on.parents("Sprinkler") == ()


def test_do_with_evidence():
    net = do(T14, {"X": 1})
    assert_allclose([chance(net, "Y"), chance(net, "Y", {"K": 1}), chance(net, "U")], [0.631, 0.853377, 0.4], rtol=1e-5)
    assert_allclose(chance(do(T14, {"X": jbn.Table([0.7, 0.3])}), "Y"), 0.3769, rtol=1e-5)
    assert_allclose(causal.effect(T14, "X", "Y", {"K": 1}).table.values[1, 1], 0.853377, rtol=1e-5)
    with pytest.raises(jbn.ImpossibleEvidenceError):
        chance(net, "Y", {"X": 0})


@pytest.mark.slow
@pytest.mark.parametrize(
    "sampler",
    [jbn.rejection_sampling, jbn.likelihood_weighting, jbn.importance_sampling, jbn.gibbs, jbn.posterior_sampling],
)
def test_do_in_the_samplers(sampler):
    samples = sampler(jax.random.key(0), do(T14, {"X": 1}), {"K": 1}, 20_000)
    assert_allclose(samples.marginals()["Y"][1], 0.853377, atol=0.02)
    assert samples.ok


def test_soft_interventions_that_keep_or_change_the_parents():
    assert_allclose(chance(do(T14, {"X": jbn.Table(np.eye(2))}), "X"), 0.4, rtol=1e-6)
    follows = jbn.Node("X", jbn.Table(np.eye(2)), parents=["M"])
    assert_allclose(chance(do(T14, {"X": follows}), "Y"), 0.58 * 0.1 + 0.42 * 0.95, rtol=1e-6)


@pytest.mark.parametrize("seed", range(15))
def test_do_is_the_truncated_product(seed):
    rng = np.random.default_rng(seed)
    net = random_network(rng, 6)
    hard, soft = rng.choice(net.variables, 2, replace=False).tolist()
    chances, operands = rng.dirichlet(np.ones(len(net.states(soft)))), []
    for i, v in enumerate(net.variables):
        cut = {hard: np.eye(len(net.states(hard)))[-1], soft: chances}
        family = [*map(net.variables.index, net.parents(v)), i]
        operands += [cut[v], [i]] if v in cut else [np.asarray(net.table(v), float), family]
    changed = do(net, {hard: net.states(hard)[-1], soft: jbn.Table(chances)})
    assert_allclose(jbn.joint(changed), np.einsum(*operands, list(range(6))), atol=1e-6)


@pytest.mark.slow
def test_a_batch_of_interventions_and_their_gradient():
    plans = T14.encode({"X": [1, 0, None], "M": [None, 1, None]})
    found = jax.vmap(lambda plan: chance(do(T14, plan), "Y"))(plans)
    assert_allclose(found, [0.631, 0.5, chance(T14, "Y")], rtol=1e-5)
    assert_allclose(chance(do(T14, plans[0]), "Y"), 0.631, rtol=1e-5)
    slope = jax.grad(lambda p: chance(do(T14, {"X": jbn.Table([1 - p, p])}), "Y"))(0.3)
    assert_allclose(slope, causal.effect(T14, "X", "Y").average(1, 0, {0: 0, 1: 1}), rtol=1e-5)
    assert_allclose(slope, 0.631 - 0.268, rtol=1e-5)


@pytest.mark.parametrize("seed", range(60))
def test_adjustment_sets_against_all_subsets_and_the_true_effect(seed):
    rng = np.random.default_rng(seed)
    dag = random_dag(rng, 7, 0.45)
    hidden, x, y = dag.variables[: rng.integers(3)], dag.variables[2], dag.variables[-1]
    others = [v for v in dag.variables if v not in (*hidden, x, y)]
    subsets = [frozenset(c) for size in range(6) for c in itertools.combinations(others, size)]
    identified = y not in dag.descendants(x)
    for find, check in (
        (causal.back_door_set, causal.is_back_door_set),
        (causal.front_door_set, causal.is_front_door_set),
    ):
        if valid := [subset for subset in subsets if check(dag, x, y, subset)]:
            found, identified = find(dag, x, y, hidden=hidden), True
            assert found in valid
            assert not any(subset < found for subset in valid)
        else:
            with pytest.raises(jbn.IdentificationError):
                find(dag, x, y, hidden=hidden)
    net = random_tables(rng, dag)
    rows = whole_population(net, [x, y, *others])
    if identified:
        truth = [oracle.over(net, oracle.joint(do(net, {x: s}), net.encode({})), [y]) for s in (0, 1)]
        assert_allclose(causal.estimate_effect(dag, rows, x, y, weights="weight").table, truth, atol=1e-5)
    else:
        with pytest.raises(jbn.IdentificationError, match=r"no back-door set.*no front-door set"):
            causal.estimate_effect(dag, rows, x, y, weights="weight")


@pytest.mark.parametrize("dag", [SMOKING, jbn.DAG({"X": "U", "M": "X", "N": ["X", "M"], "Y": ["U", "M", "N"]})])
def test_the_front_door(dag):
    net = random_tables(np.random.default_rng(0), dag)
    found = causal.estimate_effect(dag, whole_population(net, dag.variables[:-1]), "X", "Y", weights="weight")
    assert (found.method, found.adjusted) == ("front door", dag.variables[1:-2])
    assert_allclose(found.table, causal.effect(net, "X", "Y").table, atol=1e-5)


def test_kidney_stones():
    """Simpson's paradox in the counts of Charig and others, 1986."""
    rows = list(itertools.product(["small", "large"], ["open", "keyhole"], ["yes", "no"]))
    table = dict(zip(["Size", "Surgery", "Cured"], map(list, zip(*rows, strict=True)), strict=True))
    dag = jbn.DAG({"Surgery": "Size", "Cured": ["Size", "Surgery"]})
    found = causal.estimate_effect(dag, table, "Surgery", "Cured", weights=[81, 6, 234, 36, 192, 71, 55, 25])
    right = (81 / 87 - 234 / 270) * 357 / 700 + (192 / 263 - 55 / 80) * 343 / 700
    assert_allclose(found.average("open", "keyhole", {"yes": 1, "no": 0}), right, rtol=1e-5)


def test_a_stratum_without_a_treatment():
    rows = {"U": [0, 0, 1], "X": [0, 1, 1], "Y": [0, 1, 1]}
    with pytest.raises(jbn.IdentificationError, match="No row has U=1, X=0"):
        causal.estimate_effect(T14, rows, "X", "Y")
    with pytest.warns(jbn.FitWarning, match="82% of the estimate for X=0 comes from the prior"):
        found = causal.estimate_effect(T14, rows, "X", "Y", prior=jbn.Dirichlet(1.0))
    assert_allclose(found.table.values[0, 1], 6 / 11 / 3 + 5 / 11 / 2, rtol=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_counterfactuals_against_enumerated_noise(seed):
    rng = np.random.default_rng(seed)
    dag = random_dag(rng, 4, 0.6)
    outputs = {v: rng.integers(2, size=(2,) * len(dag.parents(v)) + (3,)) for v in dag.variables}
    noise = {v: rng.dirichlet(np.ones(3)) for v in dag.variables}
    model = causal.structural_model(
        Equation(v, lambda *x, v=v: outputs[v][x], parents=dag.parents(v), states=[0, 1], noise=noise[v])
        for v in outputs
    )

    def world(draws, forced):
        values = {}
        for v, draw in zip(dag.variables, draws, strict=True):
            values[v] = forced.get(v, outputs[v][(*(values[p] for p in dag.parents(v)), draw)])
        return values

    forced = {dag.variables[rng.integers(3)]: 1}
    seen = {v: x for v, x in world([0] * 4, {}).items() if rng.random() < 0.6}
    actual, imagined = np.zeros((2, 2, 2, 2, 2))
    for draws in itertools.product(range(3), repeat=4):
        weight, real = np.prod([noise[v][d] for v, d in zip(dag.variables, draws, strict=True)]), world(draws, {})
        actual[*real.values()] += weight
        imagined[*world(draws, forced).values()] += weight * (seen.items() <= real.items())
    assert_allclose(jbn.joint(model.network), actual, atol=1e-6)
    assert_allclose(causal.counterfactual(model, dag.variables, seen, forced), imagined / imagined.sum(), atol=1e-6)


@pytest.mark.slow
def test_a_counterfactual_is_differentiable_in_the_noise():
    def necessity(p):
        cause = Equation("X", lambda u: u, states=["no", "yes"], noise={"no": 0.5, "yes": 0.5})
        result = Equation("Y", lambda x, u: x == "yes" or u == 1, parents=["X"], states=[0, 1], noise=[1 - p, p])
        model = causal.structural_model([result, cause])
        return causal.counterfactual(model, "Y", {"X": "yes", "Y": 1}, {"X": "no"}).values[0]

    assert_allclose(jax.value_and_grad(necessity)(0.2), [0.8, -1], rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: causal.counterfactual(T14, "Y", {"X": 0}, {"X": 1}), "does not determine counterfactuals"),
        (lambda: do(T14, {"Z": 1}), "Unknown variable 'Z'"),
        (lambda: do(T14, {"X": 2}), "not a state of 'X'"),
        (lambda: do(T14, {"X": [0.5, 0.5]}), "jbn.Table"),
        (lambda: do(T14, {"X": jbn.Table([0.5, 0.6])}), "sums to 1.1"),
        (lambda: do(T14, {"X": jbn.Node("X", jbn.Table(np.eye(2)), parents=["Y"])}), "cycle"),
        (lambda: do(T14, T14.encode({"X": [0, 1]})), "jax.vmap"),
        (lambda: jax.jit(lambda x: do(T14, {"X": x}))(1), "from_codes"),
        (lambda: causal.effect(T14, "X", "X"), "must not overlap"),
        (lambda: causal.effect(T14, "X", "Y", {"X": 1}), "must not overlap"),
        (lambda: causal.effect(T14, "X", "Y").average(1, 0, {1: 1}), "a number for each"),
        (lambda: causal.back_door_set(SMOKING, "X", "Y", hidden="U"), "X - U - Y"),
        (lambda: causal.estimate_effect(SMOKING, {"X": [0]}, "X", "Y"), "no column for 'Y'"),
        (
            lambda: causal.structural_model([Equation("X", lambda u: u, states=[0], noise=[0.5, 0.5])]),
            r"fails for \(1,\)",
        ),
        (lambda: causal.structural_model([Equation("X", lambda: None, states=[0])]), "returns no label"),
    ],
)
def test_errors(call, message):
    with pytest.raises(jbn.Error, match=message):
        call()
