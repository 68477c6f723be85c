"""Results keep the pandas index of their evidence, and series are aligned by theirs."""

import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jbn
from jbn import Likelihood, Node, Table

KEY = jax.random.key(0)
RAIN = Node("Rain", Table([0.7, 0.3]), states=[0, 1])
WET = Node("Wet", Table([[0.9, 0.1], [0.2, 0.8]]), parents=["Rain"], states=[0, 1])
NET = jbn.network([RAIN, WET])
HYBRID = jbn.network([RAIN, WET, Node("Level", jbn.LinearGaussian([], 0.0, 1.0))])
DBN = jbn.examples.umbrella()
GIVEN_WET, GIVEN_DRY = 0.24 / 0.31, 0.06 / 0.69
POSTERIOR = [GIVEN_WET, GIVEN_DRY, GIVEN_DRY]

INDEXES = {
    "shuffled": pd.Index([2, 0, 1]),
    "strings": pd.Index(["c", "a", "b"], name="patient"),
    "duplicates": pd.Index([7, 7, 1]),
    "levels": pd.MultiIndex.from_tuples([("b", 2), ("a", 1), ("b", 1)], names=["site", "visit"]),
    "dates": pd.date_range("2020-03-01", periods=3, tz="UTC", name="day")[::-1],
    "offset": pd.RangeIndex(10, 13),
    "named range": pd.RangeIndex(3, name="row"),
    "nulls": pd.Index([1.5, np.nan, 0.5]),
    "categories": pd.CategoricalIndex(["y", "x", "z"]),
}
LETTERS = INDEXES["strings"]


def wet(index=LETTERS):
    return pd.DataFrame({"Wet": [1, 0, 0]}, index=index)


def same_index(result, index):
    pd.testing.assert_index_equal(result.to_frame().index, index)


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_a_posterior_is_assigned_to_its_own_row(index):
    frame = wet(index)
    for evidence in (frame, NET.encode(frame), {"Wet": frame["Wet"]}, pickle.loads(pickle.dumps(NET.encode(frame)))):
        found = jbn.marginals(NET, evidence)
        same_index(found, index)
        np.testing.assert_allclose(frame.assign(p=found.to_frame()["Rain=1"])["p"], POSTERIOR, rtol=1e-6)
    assert NET.encode(frame).to_frame()["Wet"].tolist() == ["1", "0", "0"]


def counterfactual(frame):
    rain = jbn.causal.Equation("Rain", lambda u: u, states=[0, 1], noise=[0.5, 0.5])
    ground = jbn.causal.Equation("Wet", lambda x, u: x ^ u, parents=["Rain"], states=[0, 1], noise=[0.75, 0.25])
    return jbn.causal.counterfactual(jbn.causal.structural_model([rain, ground]), "Wet", frame, {"Rain": 0})


def umbrellas(frame):
    return frame.rename(columns={"Wet": "Umbrella"})


def candidates():
    return jbn.model_posterior([NET, NET.replace({"Rain": Table([0.5, 0.5])})], {"Rain": [0], "Wet": [1]})


RESULTS = {
    "query": lambda x: jbn.query(NET, "Rain", x),
    "factor algebra": lambda x: (
        (jbn.Factor({"Z": [0, 1]}, [1, 2]) * jbn.query(NET, ["Rain", "Wet"], x) / 2)
        .conditional("Rain", "Z")
        .condition({"Z": 0})
        .normalize()
    ),
    "most_probable": lambda x: jbn.most_probable(NET, x).data,
    "other network": lambda x: HYBRID.encode(NET.encode(x)),
    "observe": lambda x: NET.encode(x).observe({"Rain": Likelihood([1, 2])}),
    "from_codes": lambda x: NET.from_codes(x.assign(Rain=-1)[["Rain", "Wet"]]),
    "discretize": lambda x: jbn.discretize(x.assign(Level=[0.5, 1.5, 2.5]), 2),
    "hybrid": lambda x: jbn.marginals(HYBRID, x),
    "hybrid query": lambda x: jbn.query(HYBRID, "Rain", x.assign(Level=0.5)),
    "hybrid explanation": lambda x: jbn.most_probable(HYBRID, x).data,
    "naive Bayes": lambda x: jbn.naive_bayes.predict(NET, x.assign(Rain=1)),
    "blanket": lambda x: jbn.blanket_posterior(NET, "Rain", x),
    "loopy": lambda x: jbn.loopy_propagation(NET, x),
    "weighting": lambda x: jbn.likelihood_weighting(KEY, NET, x, 4000).marginals().standard_errors,
    "sampled joint": lambda x: jbn.likelihood_weighting(KEY, NET, x, 4000).query("Rain").standard_errors,
    "hybrid weighting": lambda x: jbn.likelihood_weighting(KEY, HYBRID, x, 4000).marginals(targets="Rain"),
    "estimate": lambda x: jbn.estimate(KEY, NET, x, num_samples=4000, method="likelihood_weighting"),
    "effect": lambda x: jbn.causal.effect(jbn.examples.sprinkler(), "Sprinkler", "Rain", x).table,
    "counterfactual": counterfactual,
    "model average": lambda x: candidates().marginals(x),
    "model average query": lambda x: candidates().query("Rain", x),
    "smooth": lambda x: jbn.dynamic.smooth(DBN, umbrellas(x)),
    "Viterbi": lambda x: jbn.dynamic.most_probable(DBN, DBN.encode(umbrellas(x))).data,
    "filter_step": lambda x: jbn.dynamic.filter_step(DBN, None, umbrellas(x)),
}
COMPILED_SLOWLY = {
    "gibbs": lambda x: jbn.gibbs(KEY, NET, x, 4000).marginals(),
    "hybrid gibbs": lambda x: jbn.gibbs(KEY, HYBRID, x, 4000).marginals(),
    "hybrid estimate": lambda x: jbn.estimate(KEY, HYBRID, x, num_samples=4000, method="likelihood_weighting"),
    "particles": lambda x: jbn.dynamic.particle_filter(KEY, DBN, umbrellas(x), 1000),
}


@pytest.mark.parametrize(
    "call",
    [
        *(pytest.param(call, id=name) for name, call in RESULTS.items()),
        *(pytest.param(call, id=name, marks=pytest.mark.big) for name, call in COMPILED_SLOWLY.items()),
    ],
)
def test_every_result_keeps_the_index(call):
    found = call(wet())
    same_index(found, LETTERS)
    assert all(isinstance(leaf, jax.Array | np.ndarray | np.generic) for leaf in jax.tree.leaves(found))
    plain = call(wet(None))
    same_index(plain, pd.RangeIndex(3))
    assert jax.tree.structure(found) == jax.tree.structure(plain)


def test_each_draw_has_the_label_of_its_case():
    draws = jbn.likelihood_weighting(KEY, NET, wet(), 4000).data
    assert draws.to_frame().groupby("patient")["Wet"].agg(set).to_dict() == {"c": {"1"}, "a": {"0"}, "b": {"0"}}
    assert draws[1][:2].to_frame().index.tolist() == ["a", "a"]
    assert draws[np.arange(12_000).reshape(3, -1) % 6000 == 0].to_frame().index.tolist() == ["c", "a"]
    pd.testing.assert_index_equal(jax.device_get(draws).to_frame(index=LETTERS).index, LETTERS.repeat(4000))


@pytest.mark.parametrize("index", [pd.RangeIndex(3), *INDEXES.values()], ids=["default", *INDEXES])
def test_some_of_the_cases_keep_their_labels(index):
    frame = wet(index)
    data, mask = NET.encode(frame), np.array([True, False, True])
    for key in (slice(1, None), slice(None, None, -1), slice(0), [2, -3, 2], mask, jax.numpy.array([1, 0])):
        rows = key if isinstance(key, slice) else np.asarray(key)
        assert data[key].to_frame().index.equals(frame.iloc[rows].index)
    assert data[-1].to_frame().index.equals(index[-1:])
    assert data[None].to_frame().index.equals(index)
    assert data[np.array([[0, 1], [2, 0]])][1].to_frame().index.equals(index[[2, 0]])
    assert data[frame["Wet"] == 0].to_frame().index.equals(index[1:])


def test_a_mask_is_aligned():
    frame = wet()
    assert NET.encode(frame)[(frame["Wet"] == 1).sort_index()].to_frame().index.tolist() == ["c"]


def test_evidence_that_is_broadcast_repeats_the_labels():
    both = np.array([[0], [1]])
    for data in (NET.encode({"Wet": wet()["Wet"], "Rain": both}), NET.encode(wet()).observe({"Rain": both})):
        assert data.to_frame().index.tolist() == [*"cabcab"]
        same_index(data[1], LETTERS)


def test_a_result_does_not_share_the_name_of_the_index():
    frame = wet(LETTERS.copy())
    NET.encode(frame).to_frame().index.name = "other"
    assert frame.index.name == "patient"


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_stacked_sequences_keep_their_labels_and_padding_has_none(index):
    frame = umbrellas(wet(index))
    found = DBN.encode([frame[:1], frame[1:]], series=[]).data.to_frame()
    assert found["Umbrella"].isna().tolist() == [False, True, False, False]
    assert [*map(str, found.index[[0, 2, 3]])] == [*map(str, index)]
    assert found.index.names == index.names
    assert found.index.to_frame().iloc[1].isna().all()


def test_smoothing_by_group_is_assigned_to_the_rows():
    frame = pd.DataFrame({"Umbrella": [1, 0, 1, 0, 1], "town": [*"xyxyx"]}, index=[9, 3, 5, 1, 0])
    groups = [group for _, group in frame.groupby("town")]
    frame["p"] = jbn.dynamic.smooth(DBN, groups).to_frame()["Rain=1"].dropna()
    for group in groups:
        alone = jbn.dynamic.smooth(DBN, {"Umbrella": group["Umbrella"].tolist()})["Rain"][:, 1]
        np.testing.assert_allclose(frame["p"][group.index], alone, rtol=1e-5)


def test_future_steps_are_not_the_callers_rows():
    same_index(jbn.dynamic.predict(DBN, umbrellas(wet()), 3), pd.RangeIndex(3))


def test_jit_compiles_once_for_all_indexes_and_never_returns_the_wrong_one():
    traces = []

    @jax.jit
    def predict(data):
        traces.append(data)
        return jbn.naive_bayes.predict(NET, data)

    same_index(predict(NET.encode(wet(None))), pd.RangeIndex(3))
    for index in (LETTERS, INDEXES["shuffled"], INDEXES["levels"]):
        found = predict(NET.encode(wet(index)))
        with pytest.warns(UserWarning, match=r"to_frame\(index=frame.index\)"):
            same_index(found, pd.RangeIndex(3))
        pd.testing.assert_index_equal(found.to_frame(index=index).index, index)
    same_index(predict(NET.encode(wet(None))), pd.RangeIndex(3))
    assert len(traces) == 1


@pytest.mark.parametrize("ask", [jbn.marginals, lambda net, data: jbn.query(net, "Rain", data), lambda _, data: data])
@pytest.mark.parametrize("transform", [jax.jit, lambda f: jax.vmap(jax.jit(f), (None, 0))], ids=["jit", "vmap"])
def test_shuffled_cases_do_not_leave_a_transformation_silently(ask, transform):
    data, call = NET.encode(wet(None)), transform(ask)
    same_index(call(NET, data), pd.RangeIndex(3))
    for lost in (call(NET, data[np.array([1, 0, 2])]), call(NET, NET.encode(wet()))):
        with pytest.warns(UserWarning, match="has lost it"):
            pickle.loads(pickle.dumps(lost)).to_frame()
    same_index(call(NET, data), pd.RangeIndex(3))


def by_keyword(call):
    return lambda a, b: call(a=a, b=b)


def scanned(step):
    return lambda a, b: jax.lax.scan(step, b[0], a)[1]


def nested(inner):
    inner(NET.encode(wet(None)), NET.encode(wet(None)))
    return lambda a, b: jax.jit(lambda a: (inner(a, b), NET.encode({"Wet": 1})))(a)[0]


TWO_ARGUMENTS = {
    "jit": lambda: jax.jit(lambda a, b: a),
    "keywords": lambda: by_keyword(jax.jit(lambda a, b: a)),
    "equinox": lambda: pytest.importorskip("equinox").filter_jit(lambda a, b: a),
    "vmap": lambda: jax.vmap(jax.jit(lambda a, b: a)),
    "scan": lambda: scanned(lambda carry, case: (carry, case)),
    "nested": lambda: nested(jax.jit(lambda a, b: a)),
    "stack": lambda: lambda a, b: jax.tree.map(lambda *x: x[1], b, a, b),
}


@pytest.mark.parametrize("make", TWO_ARGUMENTS.values(), ids=TWO_ARGUMENTS)
def test_the_index_of_any_argument_is_warned_of(make):
    call, plain, indexed = make(), NET.encode(wet(None)), NET.encode(wet())
    for _ in range(2):
        same_index(call(NET.encode(wet(None)), plain), pd.RangeIndex(3))
        with pytest.warns(UserWarning, match="has lost it"):
            call(indexed, plain).to_frame()


def test_a_function_that_closes_over_an_index_warns_at_every_call():
    inner, plain, indexed = jax.jit(lambda data: data), NET.encode(wet(None)), NET.encode(wet())
    inner(plain)
    outer = jax.jit(lambda: inner(indexed))
    for _ in range(2):
        with pytest.warns(UserWarning, match="has lost it"):
            outer().to_frame()
        same_index(inner(NET.encode(wet(None))), pd.RangeIndex(3))


def test_the_warning_holds_for_a_function_that_was_traced_with_an_index():
    call, frame = jax.jit(lambda data: data), wet(None)
    call(NET.encode(wet()))
    with pytest.warns(UserWarning, match="that call or an earlier one. If the evidence had an index"):
        call(NET.encode(frame)).to_frame()
    assert call(NET.encode(frame)).to_frame(index=frame.index).index.equals(frame.index)


def test_an_index_in_a_call_that_returned_no_cases_does_not_mark_a_copy_or_a_trace():
    plain, indexed = NET.encode(wet(None)), NET.encode(wet())
    for call in (jax.device_get, jax.jit(lambda data: jbn.query(NET, "Rain", data))):
        jax.block_until_ready(indexed)
        same_index(call(plain), pd.RangeIndex(3))


def test_an_index_that_one_call_lost_does_not_mark_another():
    draw = jax.jit(lambda key: jbn.sample(key, NET, 3))
    for _ in range(2):
        jax.jit(jbn.log_prob)(NET, NET.encode(wet()))
        same_index(draw(KEY), pd.RangeIndex(3))
        same_index(jbn.marginals(NET, {"Wet": [1, 0, 0]}), pd.RangeIndex(3))


def test_batches_of_one_frame_stack_and_suit_one_compiled_function():
    frame = pd.concat([wet(), wet()], ignore_index=True)
    first, second = NET.encode(frame[:3]), NET.encode(frame[3:])
    assert jax.tree.map(lambda *x: np.stack(x), first, second).shape == (2, 3)
    log_prob = jax.jit(lambda data: jbn.log_prob(NET, data))
    for call in (log_prob.lower(first).compile(), jax.export.export(log_prob)(first).call):
        np.testing.assert_allclose(call(second), np.log([0.31, 0.69, 0.69]), rtol=1e-6)


def test_an_index_changes_no_pytree():
    plain = NET.encode({"Wet": [1, 0, 0]})
    for data in (NET.encode(wet(None)), NET.encode(wet()), NET.encode(wet(None))[::-1]):
        assert jax.tree.structure(data) == jax.tree.structure(plain)
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(jbn.marginals(NET, wet()))]
    assert paths == ["._probabilities", ".log_evidence"]


@pytest.mark.parametrize(
    ("evidence", "index", "message"),
    [
        (wet(), [1, 2], "has 2 labels, but the result has 3 rows"),
        (wet(), "abc", "a label for each row"),
        (wet(), wet(), "a label for each row"),
        (pl.DataFrame({"Wet": [1, 0, 0]}), [1, 2, 3], "polars frame, which has no index"),
    ],
)
def test_an_index_that_does_not_fit_is_refused(evidence, index, message):
    with pytest.raises(jbn.ArgumentError, match=message):
        NET.encode(evidence).to_frame(index=index)


@pytest.mark.parametrize("name", [name for name in INDEXES if name != "duplicates"])
def test_series_are_aligned_by_index(name):
    frame = wet(INDEXES[name]).assign(Rain=[0, 0, 1], Level=[0.5, 1.5, 2.5])
    moved, expected = frame.iloc[[1, 2, 0]], HYBRID.encode(frame).to_frame()
    later = {"Rain": moved["Rain"], "Level": moved["Level"][::-1]}
    for data in (HYBRID.encode({"Wet": frame["Wet"], **later}), HYBRID.encode(frame[["Wet"]]).observe(later)):
        pd.testing.assert_frame_equal(data.to_frame(), expected)


def test_equal_indexes_and_lists_pair_by_position():
    frame = wet(INDEXES["duplicates"]).assign(Rain=[0, 1, 0])
    expected = NET.encode(frame).to_frame()
    for rain in (pd.Series([0, 1, 0], [7, 7, 1]), [0, 1, 0], pl.Series([0, 1, 0])):
        pd.testing.assert_frame_equal(NET.encode({"Rain": rain, "Wet": frame["Wet"]}).to_frame(), expected)
    pd.testing.assert_frame_equal(NET.encode({"Rain": [0, 1, 0]}).observe({"Wet": frame["Wet"]}).to_frame(), expected)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([0, 1, 2], [1, 2, 3], "only the first has the labels 3"),
        ([0, 1, 2], [0, 1], "only the second has the labels 2"),
        ([7, 7, 1], [7, 1, 7], "a label is repeated"),
        ([0, 1, 2], INDEXES["levels"], "only the first has the labels"),
        (INDEXES["dates"], ["a", "b", "c"], "only the first has the labels 'a'"),
    ],
)
def test_series_that_cannot_be_aligned_are_refused(first, second, message):
    with pytest.raises(jbn.EvidenceError, match=f"evidence on 'Rain' cannot be aligned .* on 'Wet': .*{message}"):
        NET.encode({"Wet": pd.Series(1, first), "Rain": pd.Series(0, second)})


def test_a_likelihood_is_aligned_by_rows_and_by_states():
    weights = pd.DataFrame([[1, 2], [3, 1], [1, 5]], index=LETTERS)
    odds = np.array(POSTERIOR) / (1 - np.array(POSTERIOR)) * [2, 1 / 3, 5]
    named = weights.set_axis(["Rain=0", "Rain=1"], axis=1)
    for given in (weights.sort_index(), weights.iloc[::-1, ::-1], named.iloc[::-1, ::-1], weights.add_prefix("p")):
        found = jbn.query(NET, "Rain", {"Wet": wet()["Wet"], "Rain": Likelihood(given)})
        np.testing.assert_allclose(found.values[:, 1], odds / (1 + odds), rtol=1e-6)
    same_index(NET.encode({"Rain": Likelihood(weights)}), LETTERS)
    one = jbn.query(NET, "Rain", {"Rain": Likelihood(pd.Series({"1": 7, "0": 3}))})
    np.testing.assert_allclose(one.values, [0.5, 0.5], rtol=1e-6)


def test_factors_of_the_same_rows_in_two_orders_are_aligned():
    first, second = jbn.query(NET, "Rain", wet()), jbn.query(NET, "Rain", wet().sort_index())
    np.testing.assert_allclose((first / second).values, 1, rtol=1e-6)
    same_index(first * second, LETTERS)
    scaled = first * pd.Series({"a": 2.0, "b": 3.0, "c": 1.0})
    np.testing.assert_allclose(scaled.sum_out("Rain").values, [1, 2, 3], rtol=1e-6)


def test_factors_are_aligned_in_a_divergence_and_in_a_likelihood():
    first, second = jbn.query(NET, "Rain", wet()), jbn.query(NET, "Rain", wet().sort_index())
    np.testing.assert_allclose(jbn.information.kl_divergence(first, second), 0, atol=1e-6)
    found, expected = (NET.encode({"Wet": wet()["Wet"], "Rain": Likelihood(x)}) for x in (second, first.values))
    np.testing.assert_allclose(jbn.log_prob(NET, found), jbn.log_prob(NET, expected), rtol=1e-6)


def test_factors_with_several_batch_axes_are_aligned():
    narrow = jbn.query(NET, "Rain", wet())
    wide = jbn.query(NET, "Rain", {"Wet": wet().sort_index()["Wet"], "Rain": [[None], [None]]})
    for ratio, labels in ((narrow / wide, "cabcab"), (wide / narrow, "abcabc")):
        np.testing.assert_allclose(ratio.values, 1, rtol=1e-6)
        assert ratio.to_frame().index.tolist() == [*labels]


def step(belief, frame):
    return jbn.dynamic.filter_step(DBN, belief, umbrellas(frame))


@pytest.mark.parametrize("name", [name for name in INDEXES if name != "duplicates"])
def test_a_belief_is_aligned_with_the_observation(name):
    frame, order = wet(INDEXES[name]), [1, 2, 0]
    belief = step(None, frame)
    found, expected = step(belief, frame.iloc[order]), step(belief, frame)
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame().iloc[order])
    np.testing.assert_allclose(found.log_evidence, np.asarray(expected.log_evidence)[order], rtol=1e-6)
    pd.testing.assert_frame_equal(step(found, frame).to_frame(), step(expected, frame).to_frame())


def test_a_belief_keeps_its_index_through_observations_that_have_none():
    for seen in (None, {"Umbrella": [1, 0, 0]}, DBN.encode(umbrellas(wet()))[0]):
        same_index(jbn.dynamic.filter_step(DBN, step(None, wet()), seen), LETTERS)


def test_a_stream_of_single_rows_is_labelled_by_the_last():
    same_index(step(step(None, wet()[:1]), wet()[1:2]), LETTERS[1:2])


PAIRS = {
    "filter_step": lambda a, b, through: step(through(step(None, a)), b),
    "product": lambda a, b, through: through(jbn.query(NET, "Rain", a)) * jbn.query(NET, "Rain", b),
    "divergence": lambda a, b, through: jbn.information.kl_divergence(
        jbn.query(NET, "Rain", b), through(jbn.query(NET, "Rain", a))
    ),
}


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_batches_that_cannot_be_aligned_are_not_paired_silently(pair):
    for first, second in (([0, 1, 2], [1, 2, 3]), ([7, 7, 1], [7, 1, 7])):
        with pytest.raises(jbn.EvidenceError, match=r"cannot be aligned.*reset_index"):
            pair(wet(first), wet(second), lambda x: x)
    with pytest.warns(UserWarning, match="paired by position: .* no label in common.*reset_index"):
        pair(wet(), wet([3, 4, 5]), lambda x: x)
    with pytest.warns(UserWarning, match="paired by position: .* lost a pandas index.*reset_index"):
        pair(wet(), wet(), jax.device_get)
    pair(wet().reset_index(drop=True), wet([3, 4, 5]).reset_index(drop=True), jax.device_get)


def test_a_compiled_step_warns_of_the_index_of_the_belief():
    call, seen = jax.jit(lambda belief: jbn.dynamic.filter_step(DBN, belief, None)), step(None, wet(None))
    same_index(call(seen), pd.RangeIndex(3))
    with pytest.warns(UserWarning, match="has lost it"):
        call(step(None, wet())).to_frame()


ROWS = pd.DataFrame({"Rain": [1, 0, 0, 1], "Wet": [1, 0, 1, 0], "n": [1.0, 2.0, 6.0, 3.0]}, index=[3, 0, 2, 1])
WET_GIVEN_RAIN = [[0.25, 0.75], [0.75, 0.25]]


@pytest.mark.parametrize("model", [NET, NET.dag], ids=["network", "graph"])
@pytest.mark.parametrize(
    ("data", "weights"),
    [
        (ROWS, ROWS["n"].sort_index()),
        (ROWS.sort_index(), ROWS["n"]),
        (NET.encode(ROWS), ROWS["n"].sort_values()),
        ({"Rain": ROWS["Rain"], "Wet": ROWS["Wet"].sort_index(), "n": ROWS["n"][::-1]}, "n"),
        ({"Rain": ROWS["Rain"], "Wet": ROWS["Wet"].sort_index()}, ROWS["n"][::-1]),
        ([ROWS[:2], ROWS[2:]], ROWS["n"].iloc[[1, 0, 3, 2]]),
        ([ROWS[:2].reset_index(), ROWS[2:].reset_index()], ROWS["n"].reset_index(drop=True)),
        (ROWS.to_dict("list"), "n"),
        (pl.DataFrame(ROWS.to_dict("list")), ROWS["n"]),
    ],
)
def test_fitting_aligns_columns_and_weights(model, data, weights):
    np.testing.assert_allclose(jbn.fit(model, data, weights=weights).table("Wet"), WET_GIVEN_RAIN, rtol=1e-6)


def test_other_learners_align_weights():
    fitted = jbn.naive_bayes.fit(ROWS, "Rain", features="Wet", prior=None, weights=ROWS["n"].sort_index())
    np.testing.assert_allclose(fitted.table("Wet"), WET_GIVEN_RAIN, rtol=1e-6)
    effect = jbn.causal.estimate_effect(NET.dag, ROWS, "Rain", "Wet", weights=ROWS["n"].sort_index())
    np.testing.assert_allclose(effect.table.values, WET_GIVEN_RAIN, rtol=1e-6)
    with pytest.raises(jbn.EvidenceError, match="index of the weights cannot be aligned with that of the data"):
        jbn.fit(NET.dag, ROWS, weights=ROWS["n"].set_axis([4, 5, 6, 7]))


def test_structure_scores_align_weights_and_interventions():
    flags, rows = pd.Series([False, False, True, False], ROWS.index), ROWS[["Rain", "Wet"]]
    columns = {"Rain": ROWS["Rain"], "Wet": ROWS["Wet"].sort_index(), "n": ROWS["n"][::-1]}
    names = flags.map({True: "Wet", False: None})

    def score(data, **options):
        return float(jbn.structure.score(NET.dag, data, **options))

    expected = score(rows, weights=ROWS["n"].to_numpy(), interventions={"Wet": flags.to_numpy()})
    assert expected != pytest.approx(score(rows, weights=ROWS["n"].to_numpy()))
    assert score(rows, weights=ROWS["n"][::-1], interventions={"Wet": flags[::-1]}) == pytest.approx(expected)
    assert score(columns | {"set": names[::-1]}, weights="n", interventions="set") == pytest.approx(expected)
