"""Long tables, bare graphs and single series."""

import datetime
import pickle

import jax
import numpy as np
import optax
import pandas as pd
import pyarrow as pa
import pytest
from models import polars_frame, shared
from numpy.testing import assert_allclose

import jbn
from jbn import LinearGaussian, Node, dynamic
from jbn.dynamic import Previous
from jbn.dynamic._interface import read_panel

UMBRELLA = jbn.examples.umbrella()
LONG = {"town": ["Oslo", "Lima", "Oslo", "Lima", "Oslo"], "day": [4, 8, 1, 7, 2], "Umbrella": [1, 0, 1, 1, 0]}
LISTED = [{"Umbrella": [1, 0]}, {"Umbrella": [1, 0, None, 1]}]
KEYS = {"series": "town", "time": "day"}
MAKERS = {"dict": dict, "pandas": pd.DataFrame, "polars": polars_frame, "arrow": pa.table}


def columns(frame):
    if isinstance(frame, pd.DataFrame):
        return frame.to_dict("list")
    return frame.to_pydict() if isinstance(frame, pa.Table) else frame.to_dict(as_series=False)


@pytest.mark.parametrize("kind", MAKERS)
def test_a_long_table_is_its_list_of_series(kind):
    table, listed = MAKERS[kind](LONG), dynamic.smooth(UMBRELLA, LISTED)
    smoothed = dynamic.smooth(UMBRELLA, table, **KEYS)
    assert_allclose(smoothed["Rain"], listed["Rain"])
    assert_allclose(smoothed.log_evidence, listed.log_evidence)
    frame = columns(pickle.loads(pickle.dumps(smoothed)).to_frame())
    assert (frame["town"], frame["day"]) == (LONG["town"], LONG["day"])
    assert_allclose(frame["Rain=1"], np.asarray(listed["Rain"])[[1, 0, 1, 0, 1], [3, 1, 0, 0, 1], 1])
    assert columns(smoothed.to_frame(gaps=True))["day"] == [7, 8, 1, 2, 3, 4]
    ahead = columns(dynamic.predict(UMBRELLA, table, 2, **KEYS).to_frame())
    assert (ahead["town"], ahead["day"]) == (["Lima", "Lima", "Oslo", "Oslo"], [9, 10, 5, 6])
    assert_allclose(ahead["Rain=1"], np.ravel(dynamic.predict(UMBRELLA, LISTED, 2)["Rain"][..., 1]))


def test_results_align_with_a_pandas_index():
    frame = pd.DataFrame(LONG, index=list("vwxyz"))
    best = dynamic.most_probable(UMBRELLA, frame, **KEYS).data.to_frame()
    assert best.index.equals(frame.index)
    assert best["Umbrella"].tolist() == [*map(str, LONG["Umbrella"])]
    indexed = frame.set_index(["town", "day"])
    assert dynamic.smooth(UMBRELLA, indexed, **KEYS).to_frame().index.equals(indexed.index)
    assert dynamic.predict(UMBRELLA, indexed, 1, **KEYS).to_frame().index.tolist() == [("Lima", 9), ("Oslo", 5)]
    one = dynamic.smooth(UMBRELLA, frame[frame.town == "Oslo"], time="day")
    assert one["Rain"].shape == (4, 2)
    assert one.to_frame().index.tolist() == ["v", "x", "z"]


@pytest.mark.slow
def test_a_panel_crosses_jit_and_has_particles():
    encoded = UMBRELLA.encode(pd.DataFrame(LONG), **KEYS)
    assert encoded.series == ["Lima", "Oslo"]
    expected, traced = dynamic.filter(UMBRELLA, encoded).to_frame(), jax.jit(dynamic.filter)(UMBRELLA, encoded)
    pd.testing.assert_frame_equal(traced.to_frame(index=encoded), expected)
    with pytest.warns(UserWarning, match="dropped its series and times"):
        traced.to_frame()
    estimate = dynamic.particle_filter(jax.random.key(0), UMBRELLA, LONG, 20_000, **KEYS)
    pd.testing.assert_frame_equal(estimate.to_frame(), expected, atol=0.02)


def dates(start, frequency, **options):
    return pd.date_range(start, periods=14, freq=frequency, **options)


BERLIN = {"tz": "Europe/Berlin"}
GRIDS = {
    "fives": 1990 + 5 * np.arange(14),
    "floats": 0.1 * np.arange(14),
    "daily across a change of clocks": dates("2024-03-25", "D", **BERLIN),
    "hourly across a change of clocks": dates("2024-10-26 22:00", "h", **BERLIN),
    "six-hourly by the clock": dates("2024-03-29", "6h").tz_localize("Europe/Berlin"),
    "weekly": dates("2024-01-03", "7D"),
    "four-weekly": dates("2024-01-03", "28D"),
    **{name: dates("2023-11-01", name) for name in ("B", "MS", "ME", "BME", "BMS", "QS", "QE", "YE", "15min")},
    "the 30th": pd.DatetimeIndex([pd.Timestamp("2023-12-30") + pd.DateOffset(months=i) for i in range(14)]),
    "periods": pd.period_range("2020Q3", periods=14, freq="Q"),
    "durations": pd.timedelta_range("0s", periods=14, freq="30s"),
    "dates": dates("2024-01-01", "B").date,
    "ISO dates": dates("2024-01-01", "MS").strftime("%Y-%m-%d"),
    "ISO months": dates("2024-01-01", "MS").strftime("%Y-%m"),
    "ISO times": [x.isoformat() for x in dates("2024-01-01", "h", tz="UTC")],
    "quarters": pd.period_range("2020Q3", periods=14, freq="Q").astype(str),
    "packed months": dates("2023-08-01", "MS").strftime("%Y%m").astype(int),
    "packed weeks": dates("2020-11-26", "7D").strftime("%G%V").astype(int),
    "packed dates": dates("2023-12-25", "D").strftime("%Y%m%d").astype(int),
}


@pytest.mark.parametrize("name", GRIDS)
def test_grids_of_time(name):
    times, kept = pd.Series(GRIDS[name]), [11, 0, 1, 2, 5, 6, 7, 3, 9, 10]
    frame = pd.DataFrame({"when": times[kept], "Umbrella": 1})
    tables = [frame] if name == "periods" else [frame, pa.Table.from_pandas(frame, preserve_index=False)]
    if name in ("daily across a change of clocks", "dates", "ISO dates", "ME"):
        tables += [frame.to_dict("list"), polars_frame(tables[1])]
    for table in tables:
        assert read_panel(table, None, "when").steps.tolist() == kept
        every = columns(dynamic.filter(UMBRELLA, table, time="when").to_frame(gaps=True))["when"]
        every += columns(dynamic.predict(UMBRELLA, table, 2, time="when").to_frame())["when"]
        assert every == (pytest.approx(times.tolist()) if name == "floats" else times.tolist())


def test_other_forms_of_series_and_time():
    def steps(times):
        return read_panel({"t": times}, None, "t").steps.tolist()

    assert steps(dates("2024-03-25", "D", **BERLIN).tz_convert("UTC").tz_localize(None)) == [*range(14)]
    assert steps(np.round(1959 + np.arange(30) / 12, 3)) == [*range(30)]
    assert steps([datetime.date(2024, 1, 1), datetime.date(2024, 1, 4), datetime.date(2024, 1, 6)]) == [0, 3, 5]
    table = {"a": [2, 1, 2, 1], "b": ["x", "y", "x", "x"]}
    panel = read_panel(table, ["a", "b"], None)
    assert (panel.ids, panel.steps.tolist()) == ([(1, "x"), (1, "y"), (2, "x")], [0, 0, 1, 0])
    table = {"year": [2001, 2000, 2001], "quarter": [3, 4, 1], "Umbrella": [1, 1, 0]}
    assert read_panel(table, None, ["year", "quarter"]).steps.tolist() == [3, 0, 1]
    ahead = dynamic.predict(UMBRELLA, table, 2, time=["year", "quarter"]).to_frame()
    assert ahead[["year", "quarter"]].to_numpy().tolist() == [[2001, 4], [2002, 1]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"day": [1, 8, 1, 7, 2]}, "Rows 0 and 2 have the same time.*'Oslo'"),
        ({"day": [4, 8, None, 7, 2]}, "no time in row 2"),
        ({"town": ["Oslo", "", "Oslo", "Lima", "Oslo"]}, "no id in row 1"),
        ({"day": [3.7, 8, 1, 7, 2.3]}, "no regular grid"),
        ({"day": ["2024-01-16", "2024-01-08", "2024-01-01", "2024-01-01", "2024-01-08"]}, "no regular grid"),
        ({"day": [10**9, 8, 1, 7, 2]}, "steps for only 5 rows"),
        ({"day": list("abcde")}, "must be of one kind"),
        ({"day": [1, 2]}, "differ in length"),
        ({"Umbrella": [1, 0]}, "has 5 rows"),
    ],
)
def test_faults_in_a_table(change, message):
    with pytest.raises(jbn.EvidenceError, match=message):
        dynamic.log_prob(UMBRELLA, LONG | change, **KEYS)


def test_a_panel_is_not_silently_one_sequence():
    panel = pd.DataFrame({"firm": np.repeat([7, 9], 4), "year": [*range(2000, 2004)] * 2, "Umbrella": 1})
    for table in (panel, panel.set_index(["firm", "year"]), pa.Table.from_pandas(panel)):
        with pytest.warns(UserWarning, match="series='firm', time='year'"):
            dynamic.log_prob(UMBRELLA, table)
    with pytest.warns(UserWarning, match="rename_axis"):
        UMBRELLA.encode(pd.concat({name: panel[["Umbrella"]] for name in "ab"}))
    single = pd.DataFrame({"year": np.repeat([2000, 2001], 4), "quarter": [1, 2, 3, 4] * 2, "Umbrella": 1})
    expected = dynamic.log_prob(UMBRELLA, panel, series=[])
    for table in (single, single.set_index(["year", "quarter"]), single.assign(note=[[1]] * 8, mood=list("aabbabab"))):
        assert dynamic.log_prob(UMBRELLA, table) == expected


@pytest.mark.parametrize(
    ("times", "guess", "between"),
    [
        ([1, 3], "2", 2),
        ([1, 8, 15], "7", 2),
        (["2024-01-01", "2024-01-03"], "2 days", "2024-01-02"),
        (["2024-01-06", "2024-02-06"], "a month", "2024-01-07"),
        (["2024-01", "2024-04"], "3 months", "2024-02"),
        (["2024-01-04", "2024-01-05", "2024-01-08"], "a business day", "2024-01-06"),
        (["2024-01-01 10:00", "2024-01-01 12:00", "2024-01-01 14:00"], "2 hours", "2024-01-01 11:00"),
    ],
)
def test_a_step_that_may_be_a_coincidence(times, guess, between):
    with pytest.warns(UserWarning, match=f"taken to be {guess},"):
        guessed = read_panel({"t": times}, None, "t")
    assert read_panel({"t": [*times, between]}, None, "t").lengths > guessed.lengths


def test_steps_that_are_no_coincidence():
    for times in ([1990, 1995, 2000], *(dates("2024-01-01", x)[:4] for x in ("7D", "MS", "QS", "YS"))):
        panel = read_panel({"s": np.repeat(range(4), len(times)), "t": [*times] * 4}, "s", "t")
        assert panel.lengths.tolist() == [len(times)] * 4
    assert read_panel({"t": [202451, 202452, 202501]}, None, "t").steps.tolist() == [0, 1, 2]
    with pytest.raises(jbn.EvidenceError, match="201453 is no ISO week"):
        read_panel({"t": [201452, 201453, 201501]}, None, "t")


def test_one_spare_column_shows_a_panel_or_disorder():
    years, days = [*range(2000, 2004)], pd.date_range("2024-01-01", periods=9)
    frame = pd.DataFrame({"Umbrella": [1] * 8})
    for table, message in [
        (frame.assign(firm=list("aabababb")), r"2 series.*series='firm'\."),
        (frame.assign(plot=list("aaaabbbb")), r"2 series.*series='plot'\."),
        (frame.assign(year=years * 2), "'year' repeat.*time='year'"),
        (pa.table({"Umbrella": [1] * 8, "year": sorted(years * 2)}), "'year' repeat"),
        (frame.assign(year=range(2008, 2000, -1)), "not in order.*time='year'"),
        (frame.set_axis(days[:0:-1]), "not in order.*rename_axis"),
        (frame.set_axis(days.delete(2)), "not evenly spaced.*rename_axis"),
        ([frame.set_axis(days[:0:-1])], "not in order.*join the list into one table.*rename_axis"),
        (dict(frame.set_axis(days[:0:-1])), "not in order.*rename_axis"),
        (frame.set_axis(days[:0:-1].astype(str)), "not in order"),
        (frame.set_axis(days[:0:-1].date), "not in order"),
        (frame.assign(user_id=[1, 2, 2, 1, 3, 1, 3, 2], timestamp=days[1:]), r"3 series.*series='user_id'\."),
    ]:
        with pytest.warns(UserWarning, match=message):
            UMBRELLA.encode(table)
        UMBRELLA.encode(table, series=[])
    UMBRELLA.encode(frame.set_axis(days[1:]))
    UMBRELLA.encode(frame.assign(response_time=[3, 1, 4, 1, 5, 9, 2, 6], after=[0] * 5 + [1] * 3))
    UMBRELLA.encode(frame.assign(date=pd.date_range("2024-01-28", periods=8).strftime("%d/%m/%Y")))
    with pytest.warns(UserWarning, match="do not increase within each series.*time='day'"):
        UMBRELLA.encode(pd.DataFrame(LONG), series="town")
    UMBRELLA.encode(pd.DataFrame(LONG).sort_values("day"), series="town")
    with pytest.raises(jbn.ArgumentError, match="rename_axis"):
        UMBRELLA.encode(frame.set_axis(days[1:]), time="index")


def test_other_spare_columns_are_no_cause_for_a_warning():
    rng, count = np.random.default_rng(0), 60
    frame = pd.DataFrame({"Umbrella": [1] * count})
    spare = {name: rng.normal(size=count) for name in ("T", "wave_height", "period")}
    spare |= {"user_count": rng.poisson(20, count), "unit_price": rng.integers(3, 6, count)}
    spare |= {"hour": np.arange(count) % 24, "month": np.arange(count) % 12 + 1}
    tables = [frame.assign(**{name: x}) for name, x in spare.items()]
    for table in (*tables, frame.set_axis(pd.date_range("2024-01-01", periods=count, freq="SMS"))):
        assert UMBRELLA.encode(table).shape == (count,)


@pytest.mark.parametrize(
    "times",
    [[1959.3, 1959.4, 1960.1, 1960.2], [2023.11, 2023.12, 2024.01], [2311, 2312, 2401], [2023364, 2023365, 2024001]],
)
def test_numbers_that_spell_another_calendar(times):
    with pytest.warns(UserWarning, match=f"leap from {times[1]} to {times[2]}"):
        read_panel({"t": times}, None, "t")


@pytest.mark.parametrize(
    ("times", "after"), [([202411, 202412], 202501), ([20243, 20244], 20251), ([202451, 202452], 202501)]
)
def test_packed_times_of_one_year_go_on_into_the_next(times, after):
    assert read_panel({"t": times}, None, "t").grid.at(np.array([0]), np.array([2])) == [[after]]


def test_a_first_step_that_no_series_observes():
    values = np.random.default_rng(0).normal(1000, 50, (5, 60))
    values[:, 0] = np.nan
    dbn = autoregression(LinearGaussian([], 0, 1), LinearGaussian([0.5], 0, 1))
    first = dynamic.fit_em(dbn, {"y": values}, max_steps=1).network.initial["y"]
    assert_allclose([first.bias, first.scale], [np.nanmean(values), np.nanstd(values)], rtol=1e-4)


@pytest.mark.filterwarnings("error")  # which also stops it before it compiles
def test_em_says_when_no_sequence_reaches_the_transition():
    later = Node("y", LinearGaussian([0.5], 0, 1), parents=[Previous("y", 12)])
    with pytest.raises(jbn.FitWarning, match="over 12 steps, and the longest has 12"):
        dynamic.fit_em(dynamic.network([Node("y", LinearGaussian([], 0, 1))], [later]), {"y": np.ones((4, 12))})


def test_a_repeated_year_points_to_its_quarters():
    with pytest.raises(jbn.EvidenceError, match=r"pass time=\['year', 'Quarter'\]"):
        read_panel({"year": [2000, 2000], "Quarter": [1, 2]}, None, "year")
    newest_first = pd.DataFrame({"year": [2001, 2001, 2000, 2000], "quarter": [2, 1, 4, 3], "Umbrella": 1})
    with pytest.warns(UserWarning, match=r"not in order.*time=\['year', 'quarter'\]"):
        UMBRELLA.encode(newest_first)


@pytest.mark.filterwarnings("error")  # which also stops it before it compiles
def test_a_forecast_from_a_history_shorter_than_the_lag():
    later = Node("y", LinearGaussian([1], 0, 1), parents=[Previous("y", 2)])
    dbn = dynamic.network([Node("y", LinearGaussian([], 0, 1))], [later])
    with pytest.raises(UserWarning, match="The series 'b' has fewer than 2 steps"):
        dynamic.predict(dbn, {"s": list("aab"), "y": [1.0, 2.0, 3.0]}, 1, series="s")


def autoregression(first, later):
    return dynamic.network([Node("y", first)], [Node("y", later, parents=[Previous("y")])])


def test_errors_name_the_rows_of_the_table():
    counts = autoregression(jbn.Poisson([], 0), jbn.Poisson([0], 0))
    with pytest.raises(jbn.EvidenceError, match=r"'y' is -3 in row 2 \(s=1\)"):
        dynamic.fit(counts, {"s": [1] * 3 + [0] * 3, "y": [1, 2, -3, 4, 5, 6]}, series="s")
    gap = {"s": list("bbbaa"), "t": [5, 6, 8, 1, 2], "y": [1, 2, 3, 4, 5]}
    for call in (dynamic.fit, dynamic.log_prob):
        with pytest.raises(jbn.Error, match=r"in a step with no row \(s='b', t=7\)"):
            call(counts, gap, series="s", time="t")


def test_one_series_fits_a_first_step_that_is_not_normal():
    y = np.exp(10 + np.random.default_rng(0).normal(size=50))
    dbn = dynamic.fit(autoregression(jbn.LogNormal([], 0, 1), jbn.LogNormal([0], 0, 1)), {"y": y})
    assert_allclose(coefficients(dbn.initial["y"]), [np.log(y).mean(), np.log(y).std()], rtol=1e-5)
    later = LinearGaussian([0], 0, 1)
    counts = dynamic.fit(autoregression(jbn.Poisson([], 0), later), {"y": y.round()}).initial["y"]
    assert_allclose(np.exp(counts.bias), y.mean(), rtol=1e-4)
    ends = dynamic.fit(autoregression(jbn.Uniform(0, 1), later), {"y": y}).initial["y"]
    assert_allclose([ends.low, ends.high], [y.min(), y.max()], rtol=1e-6)
    with pytest.warns(jbn.FitWarning, match=r"'y\[0\]'.*stays as given"):
        dynamic.fit(autoregression(jbn.LogNormal([], 0, 1), later), {"y": -y})


@pytest.mark.big
def test_one_series_fits_first_steps_with_parents():
    rng = np.random.default_rng(0)
    data = {"x": rng.integers(5, 20, 200) * 1.0, "y": rng.binomial(5, 0.8, 200), "A": rng.random(200) < 0.2}
    x = Node("x", LinearGaussian([], 0, 1))

    def first_step(name, first, later, **options):
        initial = [x, Node(name, first, parents=["x"], **options)]
        dbn = dynamic.network(initial, [x, Node(name, later, parents=[Previous(name)], **options)])
        fitted = dynamic.fit(dbn, {"x": data["x"], name: data[name] * 1})
        return jbn.marginals(fitted.initial, {"x": 10.0})[name]

    for cpd in (jbn.Probit([1], 0), jbn.Softmax([[0, 1]], [0, 0])):
        assert_allclose(first_step("A", cpd, jbn.Table(np.eye(2)), states=[0, 1])[1], data["A"].mean(), rtol=1e-4)
    later, total = LinearGaussian([0], 0, 1), data["y"].sum()
    assert_allclose(first_step("y", jbn.Gamma([1], 0, 1), later).mean, total / 200, rtol=1e-4)
    assert_allclose(first_step("y", jbn.Binomial([], 0, None), later).mean, 10 * total / data["x"].sum(), rtol=1e-4)


def least_squares(y, *inputs):
    design = np.column_stack([*inputs, np.ones(len(y))])
    solution = np.linalg.lstsq(design, y)[0]
    return [*solution, np.std(y - design @ solution)]


def coefficients(cpd):
    return np.r_[cpd.weights, cpd.bias, cpd.scale]


def walk(seed, steps=60):
    return np.random.default_rng(seed).normal(size=(2, steps)).cumsum(1)


def test_a_vector_autoregression_is_least_squares():
    x, y = walk(0)
    lags = [Previous(v, lag) for lag in (1, 2) for v in "xy"]
    graph, inputs = jbn.DAG({"x": lags, "y": lags}), (x[1:-1], y[1:-1], x[:-2], y[:-2])
    for dbn in (dynamic.fit(graph, {"x": x, "y": y}), dynamic.fit_em(graph, {"x": x, "y": y}).network):
        assert dbn.variables == ("x", "y")
        assert_allclose(coefficients(dbn["x"]), least_squares(x[2:], *inputs), atol=1e-5)
        assert_allclose(coefficients(dbn["y"]), least_squares(y[2:], *inputs), atol=1e-5)


@pytest.mark.parametrize("count", [1, pytest.param(2, marks=pytest.mark.big), pytest.param(3, marks=pytest.mark.big)])
def test_few_series_fit(count):
    x, y = np.stack([walk(seed) for seed in range(count)], 1)
    first = [Node("x", LinearGaussian([], 0, 1)), Node("y", LinearGaussian([1], 0, 1), parents=["x"])]
    start = dynamic.network(first, [first[0], Node("y", LinearGaussian([0, 0], 0, 1), parents=[Previous("y"), "x"])])
    expected = least_squares(y[:, 1:].ravel(), y[:, :-1].ravel(), x[:, 1:].ravel())
    at_first = [0, y.mean(), y.std()] if count < 3 else least_squares(y[:, 0], x[:, 0])
    data = [{"x": a, "y": b} for a, b in zip(x, y, strict=True)]
    for dbn in (dynamic.fit_em(start, data).network, dynamic.fit(start, data)):
        assert_allclose(coefficients(dbn["y"]), expected, atol=1e-5)
        assert_allclose(coefficients(dbn.initial["y"]), at_first, atol=1e-5)


@pytest.mark.big
def test_one_series_by_gradient_and_under_jit():
    y = walk(1)[0]
    later = Node("y", LinearGaussian([0], 0, 1), parents=[Previous("y")])
    start = dynamic.network([Node("y", LinearGaussian([], 0, 1))], [later])
    by_gradient = dynamic.fit_gradient(start, {"y": y}, optax.adam(0.02), num_steps=2000, tol=0).network
    traced = jax.jit(lambda data: dynamic.fit_em(start, data, max_steps=2).network)(start.encode({"y": y}))
    for dbn in (by_gradient, traced):
        assert_allclose(coefficients(dbn["y"]), least_squares(y[1:], y[:-1]), atol=0.02)
        assert_allclose(coefficients(dbn.initial["y"]), [y.mean(), y.std()], rtol=1e-5)


@pytest.mark.big
@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_switching_autoregression_from_few_series(count):
    rng, y = np.random.default_rng(0), np.zeros((count, 300))
    for t in range(2, 300):
        y[:, t] = 0.5 * y[:, t - 1] - 0.3 * y[:, t - 2] + 4 * (t // 30 % 2) + rng.normal(size=count)
    graph = jbn.DAG({"S": [Previous("S")], "y": ["S", Previous("y"), Previous("y", 2)]})
    data, options = [{"y": x} for x in y[:, 2:]], {"states": {"S": [0, 1]}, "key": jax.random.key(0)}
    fitted = dynamic.fit_em(graph, data, **options).network["y"]
    assert_allclose(fitted.weights, [[0.5, -0.3]] * 2, atol=0.15)
    assert_allclose(np.sort(fitted.bias), [0, 4], atol=0.6)


def test_a_mixed_graph_is_what_the_static_fit_gives():
    rng = np.random.default_rng(0)
    x, a = rng.normal(size=200), rng.choice(["down", "up"], 200)
    graph = jbn.DAG({"A": [Previous("x", 2)], "x": ["A", Previous("A"), Previous("x")]})
    dbn = dynamic.fit(graph, {"A": a, "x": x})
    logistic = jbn.fit(jbn.DAG({"A": ["old"]}), {"A": a[2:], "old": x[:-2]})
    linear = jbn.fit(jbn.DAG({"x": ["A", "B", "old"]}), {"x": x[1:], "A": a[1:], "B": a[:-1], "old": x[:-1]})
    jax.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-4), (dbn["A"], dbn["x"]), (logistic["A"], linear["x"]))


def test_a_compact_cpd_is_fitted_to_its_own_steps():
    a, binary = np.random.default_rng(0).integers(0, 2, 200), {"states": [0, 1]}
    later = Node("A", jbn.NoisyOr([0.5, 0.5], 0.1), parents=[Previous("A"), Previous("A", 2)], **binary)
    dbn = dynamic.network([Node("A", jbn.Table([0.5, 0.5]), **binary)], [later])
    expected = jbn.fit(dbn.transition, {"A": a[2:], "A[t-1]": a[1:-1], "A[t-2]": a[:-2]})
    assert_allclose(dynamic.fit(dbn, {"A": a}).transition.table("A"), expected.table("A"), atol=1e-5)
    with pytest.raises(jbn.EvidenceError, match="over 2 steps, and the longest has 2"):
        dynamic.fit(dbn, {"A": a[:2]})


def test_a_discrete_graph_is_counted():
    x = np.random.default_rng(0).integers(0, 2, 80)
    graph, counts = jbn.DAG({"A": [Previous("A", 2)]}), np.zeros((2, 2))
    np.add.at(counts, (x[:-2], x[2:]), 1)
    dbn = dynamic.fit(graph, {"A": np.array(["no", "yes"])[x]}, prior={"A": jbn.Dirichlet(1.0)})
    assert dbn.states("A") == ("no", "yes")
    assert_allclose(dbn["A"].probs, (counts + 1) / (counts + 1).sum(1, keepdims=True), rtol=1e-6)
    once = dynamic.fit(jbn.DAG({"A": [Previous("A")]}), {"A": x})
    assert_allclose(once.initial.table("A"), [1 - x.mean(), x.mean()], rtol=1e-6)


@pytest.mark.slow
def test_a_graph_with_gaps_reaches_the_maximum():
    x, y = walk(2)
    table = pd.DataFrame({"t": range(60), "x": x, "y": y}).drop([7, 30])
    table.loc[[0, 12], "y"] = np.nan
    graph = jbn.DAG({"y": [Previous("y"), "x"]})
    with pytest.raises(jbn.EvidenceError, match=r"'y' is missing in row 0 \(t=0\).*fit_em"):
        dynamic.fit(graph, table, time="t")
    dbn = dynamic.fit_em(graph, table, time="t", tol=1e-10).network
    slopes = jax.grad(lambda cpd: dynamic.log_prob(dbn.replace({"y": cpd}), table, time="t"))(dbn["y"])
    assert_allclose(coefficients(slopes), 0, atol=0.02)


def test_grunfeld():
    table = pd.read_csv(shared("corpus/data/grunfeld.csv"))
    graph = jbn.DAG({"invest": [Previous("invest"), "value"], "value": [Previous("value")]})
    by_firm = [rows.sort_values("year") for _, rows in table.groupby("firm")]
    long = dynamic.fit(graph, table.sample(frac=1, random_state=0), series="firm", time="year")
    assert_allclose(long.unconstrain(), dynamic.fit(graph, by_firm).unconstrain(), rtol=1e-6)
    rows = table.assign(before=table.groupby("firm").invest.shift()).dropna()
    assert_allclose(coefficients(long["invest"]), least_squares(rows.invest, rows.before, rows.value), rtol=1e-5)
    by_em = dynamic.fit_em(long, table.sample(frac=1, random_state=1), series="firm", time="year").network
    assert_allclose(by_em.unconstrain(), long.unconstrain(), rtol=1e-4)
