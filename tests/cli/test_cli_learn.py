"""`jbn learn`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jbn

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"Rain": RNG.choice(["no", "yes"], 600), "Hose": RNG.choice(["off", "on"], 600)})
ROWS["Wet"] = (((ROWS.Rain == "yes") | (ROWS.Hose == "on")) ^ (RNG.random(600) < 0.05)) * 1
ROWS["Damp"] = (3 * ROWS.Wet + RNG.normal(size=600)).round(2)
TRUTH = jbn.DAG({"Wet": ["Rain", "Hose"], "Damp": "Wet"})


@pytest.mark.parametrize("method", ["order", "hill-climb", "exact", "pc"])
def test_it_writes_a_fitted_network(run, method):
    ROWS.assign(id=range(600)).to_csv("rows.csv", index=False)
    status, _, messages = run(
        "learn",
        "rows.csv",
        "--ignore",
        "id",
        "--method",
        method,
        "--tier",
        "rain,hose",
        "--tier",
        "Wet",
        "-o",
        "net.bif",
    )
    assert (status, "cut into 5 bins: 'Damp'" in messages) == (0, True)
    net = jbn.read("net.bif")
    assert jbn.structure.hamming_distance(net, TRUTH) == 0
    assert_allclose(net.table("Damp"), jbn.fit(net, ROWS, prior=jbn.BDeu(1)).table("Damp"), rtol=1e-6)
    assert jbn.query(net, "Wet", {"Damp": 4.2}).values[1] > 0.95


def test_a_spreadsheets_export_gives_the_same_network(run):
    ROWS.to_csv("clean.csv", index=False)
    text = ROWS.to_csv(sep=";", decimal=",", lineterminator="\r\n")
    Path("export.csv").write_bytes(
        f"Lawn survey;;;;\r\n;;;;\r\n;Causes;;Effects;\r\n{text};;;;\r\n".encode("utf-8-sig")
    )
    assert run("learn", "export.csv")[:2] == run("learn", "clean.csv")[:2]


@pytest.mark.parametrize("options", [[], ["--em"]])
def test_json_keeps_measurements_continuous(run, options):
    ROWS[["Wet", "Damp"]].to_parquet("rows.parquet")
    status, output, messages = run("learn", "rows.parquet", *options, "-o", "net.json", "--json")
    assert (status, "stay continuous: 'Damp'" in messages) == (0, True)
    assert json.loads(output)["edges"] == [["Wet", "Damp"]]
    damp, groups = jbn.read("net.json")["Damp"], ROWS.groupby("Wet").Damp
    assert_allclose([damp.bias, damp.scale], [groups.mean(), groups.std(ddof=0)], atol=1e-5)
    assert run("learn", "rows.parquet", "--bins", 3, "-o", "net.json")[0] == 0
    assert len(jbn.read("net.json").states("Damp")) == 3


def test_interventions_and_required_edges(run):
    ROWS[["Rain", "Wet"]].assign(Set=["Rain"] * 100 + [""] * 500).to_csv("rows.csv", index=False)
    assert run("learn", "rows.csv", "--interventions", "Set", "--require", "rain->wet", "-o", "net.bif")[0] == 0
    net = jbn.read("net.bif")
    assert net.dag.edges == (("Rain", "Wet"),)
    assert net.table("Rain")[1] == pytest.approx(((ROWS.Rain[100:] == "yes").sum() + 0.5) / 501)


def test_missing_cells(run):
    ROWS[["Rain", "Hose", "Wet"]].mask(RNG.random((600, 3)) < 0.1).to_csv("rows.csv", index=False, na_rep="?")
    assert "pass --em" in run("learn", "rows.csv", "--missing", "?")[2]
    assert run("learn", "rows.csv", "--missing", "?", "--em", "-o", "net.bif")[0] == 0
    assert jbn.read("net.bif").dag.v_structures() == (("Hose", "Wet", "Rain"),)


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("id,A\n" + "".join(f"p{i},x\n" for i in range(30)), [], "'id' has 30 different labels"),
        ("A,B\n1.5,x\n2.5,y\nNA,x\n", [], "'A' holds numbers, but has 'NA' in row 3"),
        ("A;B\n1,500;x\n900;y\n", [], "may separate thousands"),
        ("x,y,x\nx,y,y\n", [], "a different name for each column"),
        ("1,2\n3,4\n", [], "needs a header"),
        ("A,B\n", [], "no rows"),
        ("", [], "is empty"),
        ("A,B\nx,\ny,\n", [], "empty in the column of 'B'"),
        ("A,B\nx,u\ny,v\n", ["--require", "A->B", "--forbid", "A->B"], "is also forbidden"),
        ("A,B\nx,u\ny,v\n", ["--require", "A-"], "in quotes"),
        ("A,B\nx,u\ny,v\n", ["--interventions", "B"], "'u' in row 1"),
    ],
)
def test_faults(run, text, arguments, message):
    Path("rows.csv").write_text(text)
    status, output, messages = run("learn", "rows.csv", *arguments)
    assert (status, output) == (1, "")
    assert message in messages
