"""Plain calls on `Data` that lies on an accelerator. `tests/runtime/test_mesh.py` runs this file with two CPU devices.

An array with a copy on both devices stands for one on an accelerator. NumPy cannot view it in place, as it can an array
on one CPU device, so each way to the host passes through a method that is watched here.
"""

import re
import warnings
from functools import partial

import jax
import numpy as np
import oracle
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from models import binary, grid, random_codes, random_data, random_network
from numpy.testing import assert_allclose, assert_array_equal

import jbn
from jbn._runtime import accelerators

big = partial(pytest.param, marks=pytest.mark.big)

ROWS = 203
"""Only an axis of cases has this size, or that of its bucket, 256, or of its factor 29."""
BOTH = NamedSharding(jax.make_mesh((2,), ("copies",), (jax.sharding.AxisType.Auto,)), P())

rng = np.random.default_rng(0)
NET = jbn.network([binary("A", 0.3), binary("B", [0, 0.6], "A"), binary("C", [0.1, 0.5, 0.7, 1], "A", "B")])
CODES = random_codes(rng, NET, ROWS, 0.5)
"""Those with A=0 and B=1 are impossible."""
COMPLETE, WEIGHTS = random_codes(rng, NET, ROWS, 1), rng.random(ROWS, np.float32)
CASES, TABLE = NET.from_codes(CODES), NET.from_codes(COMPLETE)
LOGS = CASES.observe({"C": jbn.Likelihood(log_weights=np.float32(rng.normal(200, 1, (ROWS, 2))))})
PAIR = jbn.markov_network([jbn.Factor({"A": [0, 1], "B": [0, 1], "C": [0, 1]}, rng.uniform(1, 9, (2, 2, 2)))])
GATE = NET.replace({"C": jbn.NoisyOr([0.3, 0.6], leak=0.1)})
WIDE = random_network(rng, 8)
REVERSED = jbn.network([binary("C", 0.5), binary("B", [0.2, 0.6], "C"), binary("A", [0.1, 0.7], "B")])


def placed(tree):
    return jax.device_put(tree, BOTH)


@pytest.fixture(autouse=True)
def fetched(monkeypatch):
    """The shapes of the arrays that have come to the host from both devices."""
    monkeypatch.setattr(accelerators, "_is_one_accelerator", lambda sharding: len(sharding.device_set) == 2)
    kind, shapes = type(CASES.codes), []
    value = kind._value

    def watched(array):
        if len(array.sharding.device_set) == 2:
            shapes.append(array.shape)
        return value.fget(array)

    monkeypatch.setattr(kind, "_value", property(watched))
    return shapes


def by_case(shapes):
    return [shape for shape in shapes if {ROWS, 256, 29}.intersection(shape)]


def outcome(call, *arguments):
    """The result, and the text of the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return call(*arguments), [str(one.message) for one in caught]


@pytest.mark.parametrize("fetch", [np.asarray, np.isnan, lambda x: x.tolist(), lambda x: np.concatenate([x, x])])
def test_a_transfer_is_seen(fetch, fetched):
    fetch(placed(CASES).codes)
    assert by_case(fetched)


def test_marginals_against_the_joint_with_one_program_for_similar_calls(fetched, compilations):
    found = jbn.marginals(NET, NET.from_codes(placed(CODES)))
    posteriors = dict(found)
    assert not by_case(fetched)
    assert all(len(x.sharding.device_set) == 2 for x in (found.log_evidence, *posteriors.values()))
    joints = [oracle.joint(NET, NET.from_codes(codes)) for codes in CODES]
    assert_allclose(np.exp(found.log_evidence), [x.sum() for x in joints], rtol=1e-5)
    with np.errstate(invalid="ignore"):
        for v, posterior in posteriors.items():
            assert_allclose(posterior, [oracle.over(NET, x, [v]) / x.sum() for x in joints], atol=1e-6)

    same_zeros, data = NET.replace({"A": jbn.Table([0.5, 0.5])}), NET.from_codes(placed(CODES[::-1]))
    right = jbn.log_prob(same_zeros, NET.from_codes(CODES[::-1]))
    compilations.clear()
    assert_allclose(jbn.marginals(same_zeros, data).log_evidence, right, atol=1e-6)
    assert not compilations

    fewer = placed(CASES[:190])
    compilations.clear()
    jbn.marginals(NET, fewer)
    assert len(compilations) == 3  # the range of the codes, the padding and the marking


def em(net, data, weights=None, **options):
    return jbn.fit_em(net, data, weights=weights, max_steps=3, progress=False, **options)


CALLS = {
    "weighted fit": (lambda data, weights: jbn.fit(NET, data, weights=weights), TABLE, WEIGHTS),
    "fit_em": (partial(em, NET), CASES),
    "most_probable": (partial(jbn.most_probable, NET), CASES),
    "a column": (lambda data: data["B"], CASES),
    "marginal MAP": (partial(jbn.most_probable, NET, targets="B"), LOGS),
    "query": (partial(jbn.query, NET, ["C", "A"]), CASES),
    "log_prob": (partial(jbn.log_prob, NET), LOGS),
    "log weights": (partial(jbn.marginals, NET), LOGS),
    "likelihoods": (partial(jbn.most_probable, WIDE), random_data(rng, WIDE, ROWS)),
    "invalid likelihoods": (
        partial(jbn.marginals, NET),
        jax.jit(lambda x: CASES.observe({"C": jbn.Likelihood(x)}))(rng.normal(1, 1, (ROWS, 2))),
    ),
    "unchecked": (partial(jbn.marginals, NET, targets="A", check_evidence=False), CASES),
    "two batch axes": (partial(jbn.marginals, NET), NET.from_codes(CODES.reshape(7, 29, 3))),
    "probability": (partial(jbn.probability, NET, jbn.Is("A", 1) | jbn.Is("C", 0)), CASES),
    "Markov marginals": (partial(jbn.marginals, PAIR), CASES),
    "Markov explanation": (partial(jbn.most_probable, PAIR), CASES),
    "log_partition": (partial(jbn.log_partition, PAIR), CASES),
    "noisy-OR": (partial(jbn.marginals, GATE), CASES),
    "another network's data": (partial(jbn.marginals, REVERSED), CASES),
    "sliced": (partial(jbn.log_prob, grid(5), memory_budget=2**15), grid(5).from_codes(np.full((ROWS, 25), -1))),
    "fit": (partial(jbn.fit, NET), TABLE),
    "fit of a graph": (partial(jbn.fit, jbn.DAG({"C": "A"})), TABLE),
    "fit with weights on the host": (partial(jbn.fit, NET, weights=np.float64(WEIGHTS)), TABLE),
    "fit of a stream": (lambda data: jbn.fit(NET, [data, data], progress=False), TABLE),
    "fit with unseen rows": (partial(jbn.fit, NET), NET.from_codes(COMPLETE * [0, 1, 1])),
    "fit with gaps of no weight": (partial(jbn.fit, NET, weights=(CODES >= 0).all(1)), CASES),
    "posterior": (partial(jbn.posterior, NET, prior=jbn.Dirichlet(1.0)), TABLE),
    "weighted fit_em": (partial(em, NET, prior=jbn.Dirichlet(1.0)), LOGS, WEIGHTS),
    "fit_em of a noisy-OR": (partial(em, GATE), CASES),
    "fit_em of a stream": (lambda data: em(NET, lambda: [data, data]), CASES),
}


@pytest.mark.parametrize("name", [*list(CALLS)[:2], *map(big, list(CALLS)[2:])])
def test_a_call_leaves_the_cases_there_and_agrees_with_the_host(name, fetched):
    call, *arguments = CALLS[name]
    found, warned = outcome(call, *placed(arguments))
    assert not by_case(fetched)
    right, expected = outcome(call, *arguments)
    assert warned == expected
    assert jax.tree.structure(found) == jax.tree.structure(right)
    for mine, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(right), strict=True):
        assert np.asarray(mine).dtype == np.asarray(theirs).dtype
        assert_allclose(mine, theirs, rtol=1e-5, atol=1e-6)


ON_THE_HOST = {
    "case by case": (
        partial(jbn.log_prob, grid(9), memory_budget=2**16),
        grid(9).from_codes(random_codes(rng, grid(9), 3, 0.8)),
    ),
    "enumeration": (partial(jbn.marginals, NET, method="enumeration"), LOGS),
    "one case": (partial(jbn.marginals, NET), NET.encode({"C": 1})),
    "no case": (partial(jbn.marginals, NET), CASES[:0]),
    "entropy": (lambda data: jbn.information.entropy(NET, "A", evidence=data), CASES),
    "fit of a noisy-OR": (partial(jbn.fit, GATE, prior=jbn.Dirichlet(1.0)), TABLE),
    "traced network": (lambda data: jax.jit(lambda net: jbn.marginals(net, data))(NET), LOGS),
    "traced fit_em": (lambda data: jax.jit(lambda net: em(net, data, WEIGHTS))(NET), CASES),
    "inside a trace": (lambda data: jax.jit(lambda x: x + jbn.log_prob(NET, data))(0.0), CASES),
}


@pytest.mark.big
@pytest.mark.parametrize("name", ON_THE_HOST)
def test_other_calls_agree_with_the_host(name):
    call, data = ON_THE_HOST[name]
    for mine, theirs in zip(jax.tree.leaves(call(placed(data))), jax.tree.leaves(call(data)), strict=True):
        assert_allclose(mine, theirs, rtol=1e-5, atol=1e-6)


REFUSED = {
    "a code out of range": (NET.from_codes, np.where(np.arange(ROWS)[:, None] == 7, 2, CODES)),
    "a gap": (partial(jbn.fit, NET), CASES),
    "an empty column": (partial(jbn.fit, NET), NET.from_codes(np.where([True, False, False], -1, COMPLETE))),
    "a negative weight": (lambda data, weights: jbn.fit(NET, data, weights=weights), TABLE, WEIGHTS - 0.1),
    "too few weights": (lambda data, weights: jbn.fit(NET, data, weights=weights), TABLE, WEIGHTS[1:]),
    "no weight": (lambda data, weights: jbn.fit(NET, data, weights=weights), TABLE, 0 * WEIGHTS),
    "a barren variable": (partial(em, NET), NET.from_codes(np.where([False, False, True], -1, CODES))),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_error_is_that_of_the_host(name):
    call, *arguments = REFUSED[name]
    with pytest.raises(jbn.Error) as refusal:
        call(*arguments)
    with pytest.raises(refusal.type, match=re.escape(str(refusal.value))):
        call(*placed(arguments))


@pytest.mark.big
def test_a_pandas_index_is_kept(monkeypatch):
    frame = CASES.to_frame().set_axis(np.arange(ROWS)[::-1])
    monkeypatch.setattr(accelerators, "_is_one_accelerator", lambda _: True)
    data = NET.encode(frame)
    assert_array_equal(jbn.marginals(REVERSED, data).to_frame().index, frame.index)
    assert_array_equal(jbn.most_probable(NET, data).data.to_frame().index, frame.index)
