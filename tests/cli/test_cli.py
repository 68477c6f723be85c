"""The `jbn` command, on files as people save them."""

import gzip
import json
from pathlib import Path

import numpy as np
import oracle
import pytest
from commands import ESPRESSO, refusal, rows_of, save, save_pair
from numpy.testing import assert_allclose

import jbn
from jbn._cli.commands import infer

CLEAN = "id,Scale,Flow,Taste\n01,none,,sour\n02,,fast,\n03,heavy,slow,bitter\n"


def test_query_prints_a_table(run):
    jbn.write(jbn.examples.burglary(), "burglary.bif.gz")
    outcome = run("query", "burglary.bif.gz", "burglary", "--given", "JohnCalls=1", "-g", "MaryCalls = 1")
    assert outcome == (0, "Burglary  probability\n0         0.715828\n1         0.284172\n", "")


def test_query_gives_a_joint_or_every_marginal(run):
    net = jbn.read(ESPRESSO)
    joint = oracle.joint(net, net.encode({"Taste": {"sour", "bitter"}}))
    joint /= joint.sum()
    found = json.loads(run("query", ESPRESSO, "Pump", "Grind", "-g", "Taste=sour,bitter", "--json")[1])
    assert found["columns"] == ["Pump", "Grind", "probability"]
    assert found["rows"][1][:2] == ["good", "right"]
    assert_allclose([row[2] for row in found["rows"]], oracle.over(net, joint, ["Pump", "Grind"]).ravel(), atol=1e-6)
    found = json.loads(run("query", ESPRESSO, "-g", "Taste=sour,bitter", "--json")[1])
    expected = np.concatenate([oracle.over(net, joint, [v]) for v in net.variables])
    assert_allclose([row[2] for row in found["rows"]], expected, atol=1e-6)


def test_query_takes_labels_that_hold_its_own_punctuation(run):
    model = save_pair(["a", "b"], [">=1,5", "[red]"], name="x=y")
    assert run("query", model, "x=y", "-g", "Y=>=1,5")[1].split()[-1] == "0.2"
    assert run("query", model, "Y", "-g", "x=y=b")[1].split()[-2:] == ["[red]", "0.75"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["query", "absent.bif"], "absent.bif: No such file"),
        (["query", ESPRESSO, "Scael"], "Did you mean 'Scale'"),
        (["query", ESPRESSO, "-g", "Scale"], "VARIABLE=state"),
        (["query", ESPRESSO, "-g", "Scale="], "VARIABLE=state"),
        (["query", ESPRESSO, "-g", "Scale=lots"], "'lots' is not a state of 'Scale'"),
        (["query", ESPRESSO, "-g", "Scale=none", "-g", "scale=heavy"], "Keep one"),
        (["query", ESPRESSO, "-g", "Grind=fine", "-g", "Pump=worn", "-g", "Flow=fast"], "probability zero"),
        (["query", ESPRESSO, "--memory-budget", "1e-9"], "budget"),
        (["infer", ESPRESSO, "absent.csv"], "absent.csv: No such file"),
        (["infer", ESPRESSO, "cases.csv", "--keep", "ticket"], "no column 'ticket'"),
        (["infer", ESPRESSO, "cases.csv", "-o", "cases.csv"], "also an input"),
        (["infer", ESPRESSO, "cases.csv", "-o", "out.xlsx"], "Use .csv or .tsv"),
        (["infer", ESPRESSO, "cases.csv", "-o", "absent/out.csv"], "does not exist"),
    ],
)
def test_bad_arguments_get_one_line(run, arguments, cause):
    save(CLEAN)
    assert cause in refusal(run(*arguments))
    assert Path("cases.csv").read_text() == CLEAN


def test_infer_streams_every_case_in_order(run, monkeypatch):
    monkeypatch.setattr(infer, "BATCH_CELLS", 26 * 300)
    net, rng = jbn.read(ESPRESSO), np.random.default_rng(0)
    columns = {v: rng.choice(["", *net.states(v)], 700) for v in ("Taste", "Water", "Noise")}
    lines = (f"{i},{','.join(cells)}\n" for i, cells in enumerate(zip(*columns.values(), strict=True)))
    save("id,Taste,Water,Noise\n" + "".join(lines))
    assert run("infer", ESPRESSO, "cases.csv", "--keep", "id", "-o", "out.csv.gz")[:2] == (0, "")
    rows = rows_of(gzip.decompress(Path("out.csv.gz").read_bytes()).decode())
    assert [row["id"] for row in rows] == [str(i) for i in range(700)]
    for i in range(0, 700, 33):
        joint = oracle.joint(net, net.encode({v: column[i] for v, column in columns.items()}))
        assert float(rows[i]["log_evidence"]) == pytest.approx(np.log(joint.sum()), abs=1e-5)
        for v in net.variables:
            found = [float(rows[i][f"{v}={state}"]) for state in net.states(v)]
            assert_allclose(found, oracle.over(net, joint, [v]) / joint.sum(), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN.replace(",", ";"), []),
        (CLEAN.replace(",", "\t"), []),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), []),
        (CLEAN.replace("\n", "\r\n", 1).replace("fast,\n", "fast,\r"), []),
        ("Repairs in May\n\n" + CLEAN, []),
        ("Taste,,,\n,,,\n" + CLEAN, []),
        (CLEAN.replace("\n02", "\n\n,,,\n  \n02") + "\n\n", []),
        (CLEAN.replace("Scale", " SCALE ").replace("sour", "Sour "), []),
        (CLEAN.replace("\n", ",\n"), []),
        (CLEAN.replace("none,,", '"none",?,').replace("fast,", "fast,NA"), ["--missing", "?", "--missing", "NA"]),
    ],
)
def test_files_as_people_save_them(run, text, options):
    clean = run("infer", ESPRESSO, save(CLEAN, "cases1.csv"), "--keep", "id")
    assert [row["id"] for row in rows_of(clean[1])] == ["01", "02", "03"]
    assert run("infer", ESPRESSO, save(text, "cases[2].csv"), "--keep", "id", *options) == clean


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_other_encodings_are_asked_for(run, encoding):
    arguments = "infer", save_pair(["thé", "café"], ["a", "b"]), save("X\ncafé\n", encoding=encoding)
    assert "--encoding" in refusal(run(*arguments))
    assert rows_of(run(*arguments, "--encoding", encoding)[1])[0]["Y=b"] == "0.75"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n", "no header that names a variable"),
        ("Scale,scale\nnone,none\n", "Keep one"),
        ("Scale,Scale\nnone,heavy\n", "Keep one"),
        (CLEAN + "04,none\n", "row 4 below the header of cases.csv has fewer cells"),
        (CLEAN + "04,none,,,sour\n", "row 4 below the header of cases.csv has more cells"),
        (CLEAN + "04,?,,\n", "'?' in row 4 below the header of cases.csv is not a state of 'Scale'"),
        (CLEAN + "04,\x1b[2J,,\n", r"'\x1b[2J'"),
    ],
)
def test_bad_files_name_the_cause_and_leave_the_old_output(run, monkeypatch, text, cause):
    monkeypatch.setattr(infer, "BATCH_CELLS", 60)
    save("old", "out.csv")
    assert cause in refusal(run("infer", ESPRESSO, save(text), "-o", "out.csv"))
    assert sorted(path.name for path in Path().iterdir()) == ["cases.csv", "out.csv"]
    assert Path("out.csv").read_text() == "old"


@pytest.mark.parametrize(
    ("states", "cell"),
    [(["a", "None"], "None"), (["a", "NA"], "NA"), (["1", "01"], "01"), (["0", "1"], "1.0"), (["1", "1.0"], "1.0")],
)
def test_a_state_is_always_itself(run, states, cell):
    output = run("infer", save_pair(states, ["a", "b"]), save(f"X,Y\n{cell},\n"), "--missing", "NA")[1]
    assert rows_of(output)[0]["Y=b"] == "0.75"


def test_infer_reports_what_it_could_not_use(run):
    status, output, notes = run("infer", save_pair(["a", "b"], ["a", "b"]), save("X,Y,Z\na,b,\n,,\n"), "-t", "X")
    assert status == 0
    assert output.splitlines()[1:] == ["nan,nan,-inf", "0.5,0.5,0"]
    assert "ignored: 'Z'" in notes
    assert "nan: 1 of 2" in notes
    assert "prior: 1 of 2" in notes


def test_an_empty_line_of_a_single_column_is_a_case(run):
    output = run("infer", save_pair(["a", "b"], ["a", "b"]), save("X\na\n\nb\n"))[1]
    assert [row["X=b"] for row in rows_of(output)] == ["0", "0.5", "1"]


def test_a_case_is_never_taken_for_the_header(run):
    output = run("infer", ESPRESSO, save("id,Water,a,b\n1,hard,x,y\n2,soft,Flow,Taste\n"), "-t", "Water")[1]
    assert [row["Water=hard"] for row in rows_of(output)] == ["1", "0"]


@pytest.mark.parametrize(("delimiter", "typed"), [(";", ";"), ("\t", r"\t"), (" ", " "), ("::", "::"), ("§", "§")])
def test_the_delimiter_can_be_given(run, delimiter, typed):
    arguments = "infer", ESPRESSO, save("Water|note\nhard|a,b,c,d\nsoft|e,f,g,h\n".replace("|", delimiter))
    if delimiter in ";\t":
        assert run(*arguments) == run(*arguments, "--delimiter", typed)
    else:
        assert "--delimiter" in refusal(run(*arguments))
    assert [row["Water=hard"] for row in rows_of(run(*arguments, "--delimiter", typed)[1])] == ["1", "0"]


def test_a_file_without_cases_gives_a_header(run):
    outcome = run("infer", ESPRESSO, save("Scale,Flow\n"), "-t", "Pump")
    assert outcome == (0, '"Pump=good","Pump=worn","log_evidence"\n', "")


def test_text_cannot_become_a_formula(run):
    model = save_pair(["a", "b"], ["a", "b"], name="@X")
    rows = rows_of(run("infer", model, save('id,Y\n=1+1,a\n-5,a\n"a,""b""\nc",a\n'), "--keep", "id")[1])
    assert [row["id"] for row in rows] == ["'=1+1", "-5", 'a,"b"\nc']
    assert "'@X=a" in rows[0]
