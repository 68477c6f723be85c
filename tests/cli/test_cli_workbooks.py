"""Excel workbooks and typed Parquet cells give the result of their CSV."""

import datetime
import decimal
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
from commands import ESPRESSO, refusal, rows_of, save, strict_json
from pyarrow import parquet

DAY, NOON = datetime.datetime(2024, 1, 31), datetime.datetime(2024, 1, 31, 12)
ROWS = [
    ["Whole", "Flag", "Day", "When", "Error", "Text", 2024],
    [1, True, DAY, DAY, "#N/A", "01", 0.25],
    [2.0, False, DAY.date(), NOON, "ok", None, 1e-7],
    [],
    [10**12, None, None, None, "#DIV/0!", "a,b"],
]
CSV = """Whole,Flag,Day,When,Error,Text,2024
1,True,2024-01-31,2024-01-31 00:00:00,#N/A,01,0.25
2,False,2024-01-31,2024-01-31 12:00:00,ok,,1e-07
,,,,,,
1000000000000,,,,#DIV/0!,"a,b",
"""


def save_book(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        sheet["K30"].number_format = "0.00"
    book.save("cases.xlsx")
    return "cases.xlsx"


def edit_sheet(old=b"", new=b""):
    """Rewrite the workbook with no compression, and with a change to its XML."""
    with zipfile.ZipFile("cases.xlsx") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts["xl/worksheets/sheet2.xml"]
    parts["xl/worksheets/sheet2.xml"] = parts["xl/worksheets/sheet2.xml"].replace(old, new)
    with zipfile.ZipFile("cases.xlsx", "w") as archive:
        for name, data in parts.items():
            archive.writestr(name, data)


def test_cells_have_the_text_of_the_csv(run):
    keep = [word for name in ROWS[0] for word in ("--keep", name)]
    book = save_book(data=[["Title"], [], ["Water", *ROWS[0]], *(["hard", *row] for row in ROWS[1:])])
    text = "".join(f"{'hard' if i else 'Water'},{line}\n" for i, line in enumerate(CSV.splitlines()))
    expected = strict_json(run("infer", ESPRESSO, save(text), *keep, "--json"))
    assert strict_json(run("infer", ESPRESSO, book, *keep, "--json")) == expected


@pytest.mark.parametrize("command", [["fit", "Whole->Error", "--prior", 1], ["learn", "--ignore", "B"]])
def test_a_workbook_gives_the_network_of_its_csv(run, command):
    rows = [["Whole", "Error", "B"], [1, "#N/A", None], [], [2.0, "ok", True], [2, "ok"]]
    assert run(*command, save_book(data=rows)) == run(*command, save("Whole,Error,B\n1,#N/A,\n2,ok,True\n2,ok,\n"))


def test_an_error_among_numbers_is_not_an_empty_cell(run):
    book = save_book(data=[["A", "B"], [1.5, "x"], [2.5, "y"], [0.5, "y"], ["#DIV/0!", "x"]])
    assert "'#DIV/0!' in row 4" in refusal(run("fit", "B->A", book, "--em"))


def test_the_sheet_is_never_guessed(run):
    book = save_book(May=[["Water"], ["hard"]], June=[["Water"], ["soft"], [], ["soft"]])
    assert "'May', 'June'. Pass one of them to --sheet" in refusal(run("infer", ESPRESSO, book))
    assert "no sheet 'July'" in refusal(run("infer", ESPRESSO, book, "--sheet", "July"))
    assert "is empty" in refusal(run("infer", ESPRESSO, book, "--sheet", "Sheet"))
    assert run("infer", ESPRESSO, book, "--sheet", "june") == run("infer", ESPRESSO, save("Water\nsoft\n\nsoft\n"))


@pytest.mark.parametrize("command", [["fit", "A->B"], ["learn"]])
def test_a_sheet_of_notes_is_passed_over(run, command):
    status, output, notes = run(*command, save_book(notes=[["Read me"]], data=[["A", "B"], ["x", "u"]]))
    assert (status, output) == run(*command, save("A,B\nx,u\n"))[:2]
    assert "The sheet 'data' is read" in notes


def test_a_formula_is_its_saved_result(run):
    arguments = "infer", ESPRESSO, save_book(data=[["Water", "id"], ["hard", "=1+1"]]), "--keep", "id"
    assert "cell B2 of cases.xlsx has no saved result" in refusal(run(*arguments))
    with zipfile.ZipFile("cases.xlsx") as archive:
        unsaved = b"<v />" if b"<v />" in archive.read("xl/worksheets/sheet2.xml") else b"<v></v>"
    edit_sheet(unsaved, b"<v>2</v>")
    assert rows_of(run(*arguments)[1])[0]["id"] == "2"
    edit_sheet(b'r="B2"><f>1+1</f><v>2</v>', b'r="B2" t="str"><f>""</f><v></v>')
    assert rows_of(run(*arguments)[1])[0]["id"] == ""


def test_a_wrong_stated_size_drops_no_rows(run):
    expected = run("infer", ESPRESSO, save_book(data=[["id", "Water"], [1, "hard"], [2, "soft"]]))
    edit_sheet(b'ref="A1:K30"', b'ref="A1:A2"')
    assert (run("infer", ESPRESSO, "cases.xlsx"), expected[1].count("\n")) == (expected, 3)


def test_a_damaged_workbook(run):
    path = Path(save_book(data=[["Water", "id"], ["hard", 77]]))
    edit_sheet()
    data = path.read_bytes()
    for damaged in (data[:-9], data[: len(data) // 2], data.replace(b">77<", b">76<")):
        path.write_bytes(damaged)
        assert "damaged or cut short" in refusal(run("infer", ESPRESSO, path))
    path.write_bytes(data)
    edit_sheet(b"</sheetData>", b"")
    assert "damaged or cut short" in refusal(run("infer", ESPRESSO, path))


def test_a_cell_beyond_the_header(run):
    book = save_book(data=[["Title"], ["A", "B"], ["x", "u"], ["y", "v", "w"]])
    assert "more cells than the header, on row 4 of the sheet" in refusal(run("learn", book))


@pytest.mark.parametrize(
    ("column", "texts"),
    [
        (pa.array([1.0, -0.0, 0.1, 1e-5, 1e15, 1e20, 12345678901.5]), None),
        (pa.array([0.7, 16777216, float("inf")], pa.float32()), ["0.7", "16777216.0", "inf"]),
        (pa.array([DAY, NOON.replace(microsecond=600_000)]), ["2024-01-31 00:00:00", "2024-01-31 12:00:00.6"]),
        (pa.array([NOON.replace(tzinfo=datetime.UTC)]), ["2024-01-31 12:00:00+00"]),
        (pa.array([DAY.date()]), None),
        (pa.array([NOON.time()]), None),
        (pa.array([decimal.Decimal("1.50")]), None),
        (pa.array([{"a": ["x", None]}]), ["{'a': [x, NULL]}"]),
    ],
)
def test_the_text_of_parquet_cells(run, column, texts):
    parquet.write_table(pa.table({"Water": ["hard"] * len(column), "id": column}), "cases.parquet")
    rows = strict_json(run("infer", ESPRESSO, "cases.parquet", "--keep", "id", "-t", "Water", "--json"))["rows"]
    assert [row[0] for row in rows] == (texts or [str(cell) for cell in column.to_pylist()])


def test_a_table_far_down_its_sheet_is_not_called_empty(run):
    rows = [["A", "B"], ["x", "u"], ["y", "v"]]
    for command in (["fit", "A->B"], ["learn"]):
        assert "Delete the blank rows above it" in refusal(run(*command, save_book(data=[[]] * 59 + rows)))
        assert run(*command, save_book(data=rows))[0] == 0
    assert "first 50 rows" in refusal(run("fit", "A->B", save_book(data=[["Title"]] + [[]] * 58 + rows)))
