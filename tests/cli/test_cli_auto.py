"""`jbn learn --auto`: the network of `jbn.learn`, from a file as people save it, and its use on that file."""

import re
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from commands import refusal, rows_of, save, strict_json
from models import shared
from numpy.testing import assert_allclose

import jbn

COUNT = 120
_RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "Id": range(COUNT),
        "Country": ["Chad"] * 60 + ["Viet Nam"] * 55 + ["Laos", "Peru", 'the "Isles", north', "?", None],
        "Age": _RNG.integers(18, 80, COUNT),
        "Income": _RNG.normal(5000, 900, COUNT).round(1),
        "Price": _RNG.choice([2.5, 3.25], COUNT),
        "Smoker": _RNG.random(COUNT) < 0.4,
    }
)
ROWS["Ill"] = np.where((ROWS.Age - 50) / 15 + ROWS.Smoker + _RNG.normal(size=COUNT) > 0, "yes", "no")
ROWS.loc[[3, 40], "Income"] = np.nan
CLEAN = ROWS.to_csv(index=False)
LEARN = partial(jbn.learn, verbose=False)
PYTHON = re.compile(r"jbn\.\w|`|[a-z]=[\[{A-Z]|min_count|max_parents|None")


def text_of(net):
    jbn.write(net, "expected.json")
    return Path("expected.json").read_text()


def learned(run, *arguments):
    report = strict_json(run("learn", *arguments, "-o", "net.json", "--json"))
    return Path("net.json").read_text(), report


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--target ill", {"target": "Ill"}),
        pytest.param("--auto", {}, marks=pytest.mark.big),
        pytest.param("-t Income", {"target": "Income"}, marks=pytest.mark.big),
        (
            "-t Ill --ignore smoker --discrete Price --bins Age=30,60 --bins Income=3 --min-count 1",
            {
                "target": "Ill",
                "ignore": "Smoker",
                "states": {"Price": ...},
                "bins": {"Age": [30, 60], "Income": 3},
                "min_count": 1,
            },
        ),
        ("-t Ill --bins 4 --bins Age=0", {"target": "Ill", "bins": {"Income": 4}, "states": {"Age": None}}),
        pytest.param(
            "--auto --require age->ill --tier Smoker --tier Ill --max-parents 2",
            {"required": [("Age", "Ill")], "tiers": ["Smoker", "Ill"], "max_parents": 2},
            marks=pytest.mark.big,
        ),
    ],
)
def test_it_is_the_network_of_python(run, flags, options):
    text, _ = learned(run, save(CLEAN), *flags.split())
    assert text == text_of(LEARN(pd.read_csv("cases.csv"), **options))


@pytest.mark.big
@pytest.mark.parametrize(
    ("name", "target"), [("files/data/titanic_train.csv", "Survived"), ("corpus/data/penguins.csv", "species")]
)
def test_on_real_tables(run, name, target):
    path = shared(name).resolve()
    assert learned(run, path, "-t", target)[0] == text_of(LEARN(pd.read_csv(path), target=target))


def test_the_decisions_are_reported(run):
    columns = learned(run, save(CLEAN), "-t", "Ill")[1]["columns"]
    assert [columns[name]["kind"] for name in ("Id", "Age", "Price")] == ["ignored", "continuous", "labels"]
    assert (columns["Country"]["num_gaps"], len(columns["Country"]["states"])) == (2, 3)
    _, output, messages = run("learn", "cases.csv", "-t", "Ill")
    assert output == Path("net.json").read_text()
    assert re.search(r"\n +Id +ignored .* identifier", messages)


def with_thousands(number):
    return f"{number:_.2f}".replace(".", ",").replace("_", ".")


@pytest.mark.parametrize(
    ("write", "flags"),
    [
        (lambda: save(ROWS.to_csv(sep=";", decimal=",", na_rep="NA"), encoding="utf-16"), ["--encoding", "utf-16"]),
        (lambda: save(ROWS.to_csv(sep="\t", index=False, float_format=with_thousands, na_rep="?")), []),
        (lambda: save("Survey,,\n\n" + CLEAN.replace("True", " TRUE").replace("False", "FALSE") + ",,,,,,\n"), []),
        (lambda: save(ROWS.to_csv(index=False, na_rep="-999")), ["--missing", "-999"]),
        (lambda: save(ROWS.to_csv(index=False, header=False)), ["--columns", ",".join(ROWS)]),
        (lambda: ROWS.to_parquet("cases.parquet") or "cases.parquet", []),
        (lambda: ROWS.to_excel("cases.xlsx", index=False) or "cases.xlsx", []),
    ],
    ids=["decimal commas", "thousands", "a title", "a mark", "no header", "parquet", "workbook"],
)
def test_files_as_people_save_them(run, write, flags):
    assert learned(run, write(), "-t", "Ill", *flags)[0] == text_of(LEARN(ROWS, target="Ill"))


def test_what_pandas_would_lose_stays_a_label(run):
    cells = {"Pain": ["None", "Mild"] * 20, "Zone": ["NA", "EU", "EU", "AS"] * 10, "Code": ["01", "1"] * 20}
    save(pd.DataFrame(cells).to_csv(index=False))
    message = run("learn", "cases.csv", "-t", "Pain")[2]
    assert "'Zone', 'NA' is taken for a gap" in message
    columns = learned(run, "cases.csv", "-t", "Pain", "--discrete", "Zone")[1]["columns"]
    assert {name: {*x["states"]} for name, x in columns.items()} == {name: {*x} for name, x in cells.items()}


@pytest.mark.parametrize(
    "spell", [lambda i, x: f"({x})" if i == 5 else x, lambda i, x: f"({x})" if i % 2 else x, lambda _, x: f"${x}"]
)
def test_numbers_that_are_not_read_get_a_warning(run, spell):
    cells = [spell(i, x) for i, x in enumerate(ROWS.Income.fillna(1.5))]
    status, _, messages = run("learn", save(ROWS.assign(Income=cells).to_csv(index=False)), "-t", "Ill")
    assert (status, bool(re.search("warning: 'Income' .* plain numbers", messages))) == (0, True)


@pytest.mark.parametrize("suffix", ["bif", *(pytest.param(x, marks=pytest.mark.big) for x in ("xml", "net", "xdsl"))])
def test_the_model_takes_raw_cells_in_each_format(run, suffix):
    name, is_cut = f"net.{suffix}", suffix in ("bif", "xml")
    status, _, messages = run("learn", save(CLEAN), "-t", "Ill", "-o", name)
    assert (status, "cannot hold a continuous variable" in messages) == (0, is_cut)
    net, read = LEARN(ROWS, target="Ill", bins={"Age": 8, "Income": 8} if is_cut else None), jbn.read(name)
    assert [*map(read.states, net.variables)] == [*map(net.states, net.variables)]
    answer = strict_json(run("query", name, "Ill", "-g", "Age=30", "-g", "Country=Laos", "--json"))["rows"]
    assert_allclose([row[1] for row in answer], jbn.query(net, "Ill", {"Age": 30, "Country": "Peru"}).values, 1e-4)

    new = ROWS.replace({"Chad": "Mali"})
    arguments = "infer", name, save(new.to_csv(index=False, float_format="%.2f", na_rep="?")), "-t", "Ill"
    assert "pass --unseen missing" in refusal(run(*arguments))
    assert "pass --ignore Ill" in run(*arguments, "--unseen", "missing")[2]
    _, output, messages = run(*arguments, "--unseen", "missing", "--ignore", "Ill")
    assert "'Mali', '?' in 'Country'" in messages
    expected = jbn.predict(net, new, "Ill", unseen="missing")["Ill=yes"]
    assert_allclose([float(row["Ill=yes"]) for row in rows_of(output)], expected, atol=1e-4)


def test_a_word_among_the_numbers_of_a_continuous_variable(run):
    jbn.write(jbn.network([jbn.Node("X", jbn.LinearGaussian([], 3.0, 1.0))]), "net.json")
    arguments = "infer", "net.json", save("X\n1.5\nunknown\n")
    assert "'unknown' in row 2" in refusal(run(*arguments))
    assert [row["X.mean"] for row in rows_of(run(*arguments, "--unseen", "missing")[1])] == ["1.5", "3"]


def test_cross_validation_is_that_of_python(run):
    rows = ROWS[["Smoker", "Price", "Ill"]]
    save(rows.to_csv(index=False).replace("\n", "\n,,\n", 1))
    report = learned(run, "cases.csv", "-t", "Ill", "--folds", 2, "--seed", 7, "--predictions", "out.csv")[1]
    expected = jbn.cross_validate(jax.random.key(7), partial(LEARN, target="Ill"), rows, "Ill", folds=2)
    assert report["cross_validation"]["scores"] == pytest.approx(expected.scores)
    assert report["cross_validation"]["standard_errors"] == pytest.approx(expected.standard_errors)
    held_out = pd.read_csv("out.csv")
    assert (held_out.row.tolist(), held_out["Ill.observed"].tolist()) == ([*range(2, COUNT + 2)], rows.Ill.tolist())
    assert (held_out["Ill.predicted"] == rows.Ill).mean() == pytest.approx(expected.scores["accuracy"])
    assert_allclose(held_out["Ill=yes"], expected.predictions["Ill=yes"])


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("--auto --method order --bdeu 1", 2, "Leave out --method and --bdeu"),
        ("-t Ill --weights Age", 2, "Leave out --weights"),
        ("--auto --time Id", 2, "Leave out --time"),
        ("-t Ill --max-parents 2", 2, "Leave out --max-parents"),
        ("--auto --folds 3", 2, "needs a --target"),
        ("-t Ill --predictions out.csv", 2, "need --folds"),
        ("--min-count 5", 2, "Leave out --min-count"),
        ("--bins Age=3", 2, "pass --auto"),
        ("--auto --bins Age=young", 2, "COLUMN=N"),
        ("--auto --bins 0 -o net.bif", 1, "Write a .json file"),
        ("--auto --bins Age=3 --discrete age", 1, "Choose one"),
        ("--auto --continuous Country", 1, "has 'Chad' in row 1"),
        ("-t Id", 1, "pass it to --discrete"),
        ("-t Ill --ignore Ill", 1, "cannot be in --ignore"),
        ("-t Illness", 1, "no column 'Illness'"),
        ("-t Ill --folds 999", 1, "--folds can be at most"),
        ("-t Ill --folds 2 --predictions cases.csv", 1, "also an input"),
        ("-t Ill --folds 2 --predictions a.json -o a.json", 1, "Choose two files"),
    ],
)
def test_refusals_speak_of_flags(run, flags, status, cause):
    outcome = run("learn", save(CLEAN), *flags.split())
    message = outcome[2].splitlines()[-1]
    assert (outcome[:2], cause in message, PYTHON.search(message)) == ((status, ""), True, None)
    assert [path.name for path in Path().iterdir()] == ["cases.csv"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A;B\n1,500;x\n900;y\n", "may separate thousands"),
        ("A,B\n1.5,x\ninf,y\n2.5,x\n", "has 'inf' in row 2"),
        (CLEAN + CLEAN, "row 121 below the header of cases.csv repeats the header"),
        ("A,B\n,\n", "is blank"),
    ],
    ids=["thousands", "infinity", "two headers", "blank"],
)
def test_doubtful_files_are_refused(run, text, cause):
    assert cause in refusal(run("learn", save(text), "--auto"))


def test_strengths_see_through_a_chain_of_sums(run):
    flags = np.random.default_rng(0).integers(0, 2, (200, 10))
    pd.DataFrame(flags).add_prefix("x").assign(y=flags.sum(1) + np.arange(200) / 999).to_csv("sums.csv", index=False)
    run("learn", "sums.csv", "--target", "y", "--bootstrap", "2", "--output", "sums.json")
    assert "y score 1" in jbn.read("sums.json")
