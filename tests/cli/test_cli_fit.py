"""`jbn fit`, against counts made by hand."""

from pathlib import Path

import pytest
from commands import ESPRESSO, refusal, save, save_pair
from numpy.testing import assert_allclose

import jbn
from jbn._cli import case_file
from jbn._cli.commands import fit as command

CLEAN = "id,A,B\n1,2,no\n2,10,yes\n3,2,no\n4,2,yes\n"
GAPS = "A,B\n" + "0,0\n" * 3 + "0,1\n1,0\n" + "1,1\n" * 3 + "?,1\n" * 4


@pytest.fixture
def fitted(run):
    def call(model, text, *options):
        status, output, notes = run("fit", model, save(text), *options)
        assert status == 0, notes
        return jbn.read(save(output, "fitted.bif")), notes

    return call


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffExport\r\n\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace("A,B", " a , b").replace("no", " no ") + ",,\n",
        CLEAN.replace(",2,no", ",2.0,no"),
    ],
)
def test_states_come_from_the_file_in_order(fitted, text):
    net, notes = fitted("A->B", text)
    assert (net.states("A"), net.states("B")) == (("2", "10"), ("no", "yes"))
    assert_allclose(net.table("A"), [0.75, 0.25])
    assert_allclose(net.table("B"), [[2 / 3, 1 / 3], [0, 1]])
    assert "ignored: 'id'" in notes


def test_labels_stay_labels(fitted):
    net, notes = fitted("A->B", 'A,B\n01,None\n1,NA\n"1,000",\'=x\n', "--prior", 1)
    assert (net.states("A"), net.states("B")) == (("1", "01", "1,000"), ("=x", "NA", "None"))
    assert "'NA' is taken as a state of 'B'" in notes


def test_priors_weights_and_declared_states(fitted):
    assert_allclose(fitted("A->B", CLEAN, "--prior", 1)[0].table("B")[0], [0.6, 0.4])
    assert_allclose(fitted("A->B", CLEAN, "--bdeu", 2)[0].table("B")[0], [0.625, 0.375])
    assert_allclose(fitted("A->B", CLEAN, "--weights", "id")[0].table("A"), [0.8, 0.2])
    net, notes = fitted("A->B", CLEAN, "--states", "A=10,2,3")
    assert_allclose(net.table("A"), [0.25, 0.75, 0])
    assert "never shows 'B' given A=3" in notes


def test_a_sample_gives_its_network_back(run, monkeypatch):
    monkeypatch.setattr(case_file, "BATCH_CELLS", 50_000)
    assert run("sample", ESPRESSO, "-n", 200_000, "-o", "cases.csv.gz")[0] == 0
    assert run("fit", ESPRESSO, "cases.csv.gz", "-o", "fitted.bif.gz") == (0, "", "")
    assert_allclose(jbn.read("fitted.bif.gz")._parameters, jbn.read(ESPRESSO)._parameters, atol=0.03)


@pytest.mark.parametrize("kept", [0, 100])
def test_em(fitted, monkeypatch, kept):
    monkeypatch.setattr(command, "_KEPT_CELLS", kept)
    monkeypatch.setattr(case_file, "BATCH_CELLS", 10)
    net, notes = fitted("A->B", GAPS, "--em", "--missing", "?")
    assert_allclose(net.table("B")[:, 1], [0.4, 6 / 7], atol=2e-3)
    assert "converged after" in notes
    assert "Raise --max-steps" in fitted("A->B", GAPS, "--em", "--missing", "?", "--max-steps", 1)[1]


def test_a_hidden_variable(fitted):
    net, _ = fitted("H->A, H->B", "A,B\n" + "x,x\n" * 30 + "y,y\n" * 10, "--em", "--states", "H=u,v")
    assert_allclose(jbn.query(net, ["A", "B"]).values, [[0.75, 0], [0, 0.25]], atol=1e-4)


def test_impossible_rows_are_numbered_from_the_header(fitted):
    net, notes = fitted(save_pair(["a", "b"], ["a", "b"]), "X,Y\nb,a\na,b\nb,b\n", "--em", "--fixed", "x")
    assert "left out: 2." in notes
    assert net.table("X").tolist() == net.table("Y")[1].tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("model", "text", "options", "message"),
    [
        ("A->B", GAPS, ["--missing", "?"], "'A' is missing in row 9 below the header of cases.csv"),
        ("A->B", "A,B\n", [], "no rows"),
        ("A->B", "A,B\n1,\n2,\n", [], "no label for 'B'"),
        ("A->B, C", CLEAN, [], "no column for 'C'"),
        ("C->B", CLEAN, ["--em"], "needs --states"),
        ("A->B", "A,B\n1.5,x\nu,x\nv,x\n", [], "looks like a measurement"),
        ("A->B", "A,B\n" + "".join(f"${i}.5,x\n" for i in range(30)), [], "'A' has 30 different labels"),
        ("A->B", CLEAN * 2, [], "row 5 below the header of cases.csv repeats the header"),
        ("A->B", "A;B;n\n1;1;1,500\n", ["--weights", "n"], "may separate thousands"),
        ("A->B", "A,B,n\n1,1,-1\n", ["--weights", "n"], "not negative"),
        ("A->B", CLEAN, ["--prior", 0], "positive"),
        ("A->B", CLEAN, ["-o", "absent/net.bif"], "does not exist"),
        ("A->B", CLEAN, ["--states", "A=2"], "'10' in row 2 below the header"),
        ("A->B->A", CLEAN, [], "cycle"),
        ("A->", CLEAN, [], "no name at one end"),
        ("A->B", CLEAN, ["-o", "cases.csv"], "names no format"),
    ],
)
def test_refusals(run, model, text, options, message):
    assert message in refusal(run("fit", model, save(text), *options))
    assert Path("cases.csv").read_text() == text


def test_the_start_is_not_overwritten(run):
    model = save_pair(["a", "b"], ["a", "b"])
    assert "also an input" in refusal(run("fit", model, save("X,Y\na,a\n"), "-o", model))
