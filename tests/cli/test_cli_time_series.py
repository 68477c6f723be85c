"""The commands on long tables and dynamic networks, and on quantiles."""

import io

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from commands import ESPRESSO, refusal, rows_of, save, save_model, strict_json

import jbn
from jbn import dynamic

KEYS = "--series", "shop", "--time", "month"
DAYS = "town,day,Umbrella,note\n007,4,1,a\n7,1,0,b\n,,,\n007,1,1,c\n007,2,0,d\n"


def shops():
    """Three shops, whose ids differ only as text, in shuffled rows. Visits are whole numbers."""
    rng, months = np.random.default_rng(0), pd.date_range("2015-01-01", periods=100, freq="MS")
    visits = rng.normal(size=(100, 3))
    for t in range(1, 100):
        visits[t] += 0.7 * visits[t - 1]
    sales = np.roll(visits, 2, 0) + 0.5 * rng.normal(size=visits.shape)
    columns = {"visits": (1000 + 100 * visits.ravel()).astype(int), "sales": sales.ravel().round(3)}
    table = pd.DataFrame({"shop": ["007", "07", "7"] * 100, "month": months.repeat(3)} | columns)
    return table.sample(frac=1, random_state=0)


def frame_of(outcome, **options):
    assert outcome[0] == 0, outcome[2]
    return pd.read_csv(io.StringIO(outcome[1]), **options)


@pytest.mark.parametrize("file", ["shops.csv", "european.csv", "shops.xlsx", "shops.parquet"])
def test_learn_gives_what_the_library_does_and_infer_continues_the_times(run, file):
    table = shops()
    table.to_csv("shops.csv", index=False)
    table.to_csv("european.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    table.to_excel("shops.xlsx", index=False)
    table.to_parquet("shops.parquet")
    facts = strict_json(run("learn", file, *KEYS, "--max-lag", 2, "-o", "dbn.json", "--json"))
    assert facts["edges"] == [["visits[t-1]", "visits"], ["visits[t-2]", "sales"]]
    dbn = dynamic.learn(table, series="shop", time="month", max_lag=2)
    np.testing.assert_allclose(jbn.read("dbn.json").unconstrain(), dbn.unconstrain(), rtol=1e-5)
    ours = frame_of(run("infer", "dbn.json", file, *KEYS, "--forecast", 2, "--quantile", 0.9), dtype={"shop": str})
    expected = dynamic.predict(dbn, table, 2, series="shop", time="month").to_frame()
    assert ours["shop"].tolist() == expected["shop"].tolist()
    assert pd.to_datetime(ours["month"], dayfirst=file == "european.csv").tolist() == expected["month"].tolist()
    upper = scipy.stats.norm.ppf(0.9, expected["sales.mean"], expected["sales.variance"] ** 0.5)
    np.testing.assert_allclose(ours["sales.q0.9"], upper, rtol=1e-4)
    assert run("infer", "dbn.json", file, *KEYS, "--forecast", 2, "-o", "ahead.parquet")[0] == 0
    assert (pd.read_parquet("ahead.parquet")["month"].dtype.kind == "M") == (file == "shops.parquet")


@pytest.mark.parametrize("flags", [(), ("--filter",)])
def test_infer_writes_each_row_beside_its_ids(run, flags):
    dbn, keys = jbn.examples.umbrella(), ("--series", "town", "--time", "day")
    rows = rows_of(run("infer", save_model(dbn), save(DAYS), *keys, "--keep", "note", "-t", "Rain", *flags)[1])
    assert [[*row.values()][:3] for row in rows] == [[*x.split()] for x in ("007 4 a", "7 1 b", "007 1 c", "007 2 d")]
    unrolled, seen = dynamic.unroll(dbn, 4), {"Umbrella[0]": 1, "Umbrella[1]": 0, "Umbrella[3]": 1}
    expected = jbn.marginals(unrolled, {"Umbrella[0]": 1} if flags else seen)["Rain[0]"][1]
    assert float(rows[2]["Rain=1"]) == pytest.approx(float(expected), abs=1e-6)
    assert float(rows[0]["Rain=1"]) == pytest.approx(float(jbn.marginals(unrolled, seen)["Rain[3]"][1]), abs=1e-6)


@pytest.mark.filterwarnings("default:This table looks like")
def test_a_table_with_no_keys_is_one_sequence(run):
    model = save_model(jbn.examples.umbrella())
    ahead = frame_of(run("infer", model, save("Umbrella\n1\n1\n"), "--forecast", 2))
    assert ahead["step"].tolist() == [2, 3]
    np.testing.assert_allclose(ahead["Rain=1"], [0.653, 0.561], atol=1e-3)
    panel = save("town,day,Umbrella\na,1,1\na,2,0\nb,1,1\nb,2,1\n")
    assert "pass --series 'town' --time 'day'." in run("infer", model, panel)[2]


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        (DAYS, ["--time", "day"], "Rows 2 and 4 below the header of cases.csv have the same time in 'day'. If the"),
        (DAYS, ["--time", "day"], "pass their column to --series"),
        (DAYS + ",5,1,e\n", ["--series", "town"], "no id in row 6 below"),
        (DAYS + "7,,1,e\n", ["--series", "town", "--time", "day"], "no time in row 6 below"),
        (DAYS, ["--series", "day", "--time", "day"], "both --series and --time"),
        ("day,Umbrella\n45292,1\n45323,0\n45352,1\n", ["--time", "day"], "format them as dates"),
        (DAYS, ["--time", "date"], "no column 'date'"),
        ("day,Umbrella\n", ["--time", "day"], "no rows"),
    ],
)
def test_faults_in_the_keys_are_named_in_the_terms_of_the_file(run, table, flags, message):
    assert message in refusal(run("infer", save_model(jbn.examples.umbrella()), save(table), *flags))
    assert message in refusal(run("learn", "cases.csv", *flags))


def test_ids_that_look_alike_get_a_warning(run):
    cases = save("town,Umbrella\nOslo,1\noslo\u200b,0\n")
    assert "look alike" in run("infer", save_model(jbn.examples.umbrella()), cases, "--series", "town")[2]


def test_flags_for_the_other_kind_are_refused(run):
    assert "--keep" in refusal(run("infer", ESPRESSO, save(DAYS), "--series", "town"))
    assert "dynamic network" in refusal(run("fit", ESPRESSO, "cases.csv", "--series", "town"))
    assert "dynamic network" in refusal(run("sample", ESPRESSO, "--steps", 2))
    assert "--tier" in refusal(run("learn", "cases.csv", "--time", "day", "--tier", "note"), 2)
    assert "numeric" in refusal(run("query", ESPRESSO, "--quantile", 0.5))
    assert "between 0 and 1" in refusal(run("query", ESPRESSO, "--quantile", 95), 2)


def test_learn_takes_knowledge_and_words_its_warnings_as_flags(run):
    shops().assign(open=1).to_csv("shops.csv", index=False)
    outcome = run("learn", "shops.csv", *KEYS, "--require", "sales[t-1]->visits", "-o", "dbn.json", "--json")
    assert ["sales[t-1]", "visits"] in strict_json(outcome)["edges"]
    assert "'open' is constant. To keep one, pass it to --continuous or --discrete." in outcome[2]
    assert "--time" in refusal(run("learn", "shops.csv", "--series", "shop"))
    assert "--max-lag 200 needs" in refusal(run("learn", "shops.csv", *KEYS, "--max-lag", 200))


@pytest.mark.slow
def test_sampled_sequences_can_be_fitted(run):
    model, keys = save_model(jbn.examples.umbrella()), ("--series", "series", "--time", "step")
    assert run("sample", model, "-n", 50, "--steps", 40, "-o", "days.csv")[0] == 0
    days = pd.read_csv("days.csv")
    rain = days.pivot(index="series", columns="step", values="Rain").to_numpy()
    stays = rain[:, 1:][rain[:, :-1] == 1].mean()
    assert (rain.shape, stays) == ((50, 40), pytest.approx(0.7, abs=0.05))
    for start in (model, "Rain[t-1]->Rain->Umbrella"):
        assert run("fit", start, "days.csv", *keys, "-o", "fitted.json")[0] == 0
        assert jbn.read("fitted.json")["Rain"].probs[1, 1] == pytest.approx(stays)
    days.drop(index=5).to_csv("days.csv", index=False)
    assert refusal(run("fit", model, "days.csv", *keys)).endswith("use --em.")
    assert strict_json(run("fit", model, "days.csv", *keys, "--em", "-o", "fitted.json", "--json"))["converged"]


@pytest.mark.slow
def test_the_forecast_of_a_mixed_network_is_sent_to_particles(run):
    level = jbn.LinearGaussian([0.5], [0, 2], 1)
    coin = jbn.Node("Coin", jbn.Table([0.5, 0.5]), states=["a", "b"])
    first = jbn.Node("Level", jbn.LinearGaussian([], 0, 1))
    model = save_model(dynamic.network([first], [coin, jbn.Node("Level", level, parents=["Coin", "Level[t-1]"])]))
    arguments = "infer", model, save("Level\n4\n"), "--forecast", 2
    assert refusal(run(*arguments)).endswith("pass --particles 1000.")
    np.testing.assert_allclose(frame_of(run(*arguments, "--particles", 1000))["Level.mean"], [3, 2.5], atol=0.05)


def test_quantiles_of_numeric_targets(run):
    kind = jbn.Node("Kind", jbn.Table([0.5, 0.5]), states=["a", "b"])
    claims = jbn.Node("Claims", jbn.Poisson([], np.log([2, 20])), parents=["Kind"])
    model = save_model(jbn.network([claims, kind, jbn.Node("Cost", jbn.LogNormal([], 1, 0.5))]))
    flags, cost = ("--quantile", 0.5, "--quantile", 0.99), scipy.stats.lognorm(0.5, scale=np.e).ppf(0.99)
    ours = frame_of(run("infer", model, save("Kind\na\nb\n"), *flags))
    assert ours["Claims.q0.99"].tolist() == scipy.stats.poisson([2, 20]).ppf(0.99).tolist()
    assert ours["Kind=b"].tolist() == [0, 1]
    np.testing.assert_allclose(ours[["Cost.q0.5", "Cost.q0.99"]], [[np.e, cost]] * 2, rtol=1e-5)
    rows = strict_json(run("query", model, "Cost", "Claims", *flags, "--json"))["rows"]
    assert rows[3] == ["Cost", "q0.99", pytest.approx(cost, rel=1e-5)]
