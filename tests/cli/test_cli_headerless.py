"""Tables with no header."""

import pandas as pd
import pytest
from commands import ESPRESSO, refusal, save, strict_json

import jbn

ROWS = pd.DataFrame({"Scale": ["none", "none", "heavy"] * 10, "Flow": ["fast", "slow"] * 15, "Shots": range(30)})
BARE = ROWS.to_csv(index=False, header=False)
NAMED = "--columns", "Scale, Flow,Shots"


@pytest.mark.parametrize(
    "command", [["infer", ESPRESSO], ["fit", "Scale->Flow"], ["learn", "--ignore", "Shots"]], ids=lambda x: x[0]
)
@pytest.mark.parametrize("text", [BARE, BARE.replace(",", ", ").replace("\n", ",\n"), f"sep=,\n{BARE}"], ids=range(3))
def test_named_columns_are_as_a_header(run, command, text):
    expected = run(*command, save(ROWS.to_csv(index=False), "headed.csv"))
    assert run(*command, save(text), *NAMED)[:2] == (0, expected[1])


def test_a_workbook(run):
    ROWS.to_excel("cases.xlsx", index=False, header=False, startrow=2)
    assert run("infer", ESPRESSO, "cases.xlsx", *NAMED)[:2] == (0, run("infer", ESPRESSO, save(BARE), *NAMED)[1])


def test_the_columns_are_numbered(run):
    assert run("fit", "V1->V2", save(BARE), "--no-header", "-o", "net.bif")[0] == 0
    assert jbn.read("net.bif").table("V1").tolist() == pytest.approx([1 / 3, 2 / 3])
    assert len(strict_json(run("infer", "net.bif", "cases.csv", "--no-header", "--json"))["rows"]) == len(ROWS)
    assert "so none is 'V2'" in run("infer", "net.bif", save("none\nheavy\n"), "--no-header")[2]


@pytest.mark.parametrize(
    "text", [BARE, "y,y,n\nn,y,n\n", "1.5,2\n2.5,3\n3.5,1\n", "a,x\nb,y\na,y\nb,x\n" * 9], ids=range(4)
)
def test_a_first_row_of_data_is_not_taken_for_a_header(run, text):
    assert "pass --no-header" in refusal(run("learn", save(text), "--auto"))


def test_a_header_of_numbers_can_be_confirmed(run):
    save(pd.DataFrame({2023: [1, 2] * 15, 2024: [1, 1, 2] * 10}).to_csv(index=False))
    assert "pass --header" in refusal(run("learn", "cases.csv", "-t", 2024))
    report = strict_json(run("learn", "cases.csv", "-t", 2024, "--header", "-o", "net.bif", "--json"))
    assert ([*report["columns"]], report["num_rows"]) == (["2023", "2024"], 30)


def test_a_header_that_counts_as_a_case_gets_a_warning(run):
    assert "looks like a header" in run("fit", "V1->V2", save(ROWS.to_csv(index=False)), "--no-header", "--prior", 1)[2]


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (BARE, [], "pass --no-header"),
        (BARE, ["--no-header"], "Pass their names to --columns"),
        (BARE, ["--columns", "Scale,Flow"], "gives 2 names, but cases.csv has 3 columns"),
        (BARE, ["--columns", "Scale,Scale,Flow"], "a different name"),
        (BARE, [*NAMED, "--header"], "Leave out --header"),
        (BARE + "none,fast\n", NAMED, "row 31 of cases.csv has fewer cells than the others"),
        ("some,fast,1\n" + BARE, NAMED, "'some' in row 1 of cases.csv"),
    ],
    ids=range(7),
)
def test_faults(run, text, flags, cause):
    assert cause in refusal(run("infer", ESPRESSO, save(text), *flags))


def test_parquet_has_its_names(run):
    ROWS.to_parquet("cases.parquet")
    assert "Leave out --no-header" in refusal(run("learn", "cases.parquet", "--no-header"))
