"""A table is read whole, or refused: quotes, damage, encodings and headers."""

import csv
import gzip
import io
import random
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from commands import ESPRESSO, refusal, rows_of, save, save_pair
from pyarrow import parquet

import jbn
from jbn._cli.commands import infer
from jbn._cli.options import Dialect
from jbn._cli.tables import quoting, table_file, text_blocks
from jbn._cli.tables.delimited_source import DelimitedSource
from jbn._cli.tables.input_file import InputFile

LINES = ["X,Y,note", *["a,u,"] * 2_100, *["b,v,"] * 2_100]
TEXT = "\n".join(LINES) + "\n"


@pytest.fixture
def refused(run, monkeypatch):
    """The message of all three commands, none of which may write anything."""
    monkeypatch.setattr(text_blocks, "BLOCK", 4_000)
    monkeypatch.setattr(table_file, "_SURVEY_CELLS", 3_000)
    monkeypatch.setattr(infer, "BATCH_CELLS", 3_000)
    model = save_pair(["a", "b"], ["u", "v"])

    def call(cases, *options):
        messages = set()
        for command, output in [(["infer", model], "out.csv"), (["fit", "X->Y"], "out.bif"), (["learn"], "out.bif")]:
            save("old", output)
            before = set(Path().iterdir())
            messages.add(refusal(run(*command, cases, *options, "-o", output)))
            assert (Path(output).read_text(), set(Path().iterdir())) == ("old", before)
            assert run(*command, cases, *options)[:2] == (1, "")
        [message] = messages
        return message

    return call


def with_lines(changes):
    return "".join(f"{changes.get(number, line)}\n" for number, line in enumerate(LINES, 1))


@pytest.mark.parametrize("line", [1, 2, 2_102, 4_201])
@pytest.mark.parametrize("row", ['"a,u,', 'a,u, "say ""x""'])
def test_an_unclosed_quote(refused, line, row):
    assert f"line {line:,} of cases.csv is never closed" in refused(save(with_lines({line: row})))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({9: '"a,u,', 3_000: '"b",v,'}, "line 9 of cases.csv does not close at the end of a cell"),
        ({9: '"a"x,u,'}, "the next quote, on line 9, has text after it"),
        ({9: '"a,u,', 3_000: 'b",v,'}, "line 9 of cases.csv is not closed on its line, and joins 2,992 lines"),
        ({9: '"a,u,', 10: 'a",u,'}, "line 9 of cases.csv is not closed on its line, and joins 2 lines"),
        ({9: 'a,u,"big', 10: 'a,u,5"'}, "joins 2 lines"),
        ({9: 'a,u,"', 3_000: 'b,v,"'}, "line 9 of cases.csv is not closed"),
        ({1: 'X,Y,"note', 9: 'a,u,5"'}, "line 1 of cases.csv is not closed"),
        ({9: '"a,u,', 3_000: 'b,v,5"'}, "line 9 of cases.csv is not closed"),
        ({9: 'a,u,"big, red', 20: 'a,u"'}, "joins 12 lines"),
        ({2_101: 'a,u,"big', 4_201: 'b,v,5"'}, "line 2,101 of cases.csv is not closed"),
        ({9: '"a,u,', 10: 'a,u,""', 11: 'a",u,'}, "joins 3 lines"),
        ({9: 'a,u,"', 10: 'c,w,"'}, "joins 2 lines"),
        ({3: "", 4: 'a,u,"two\nlines"', 4_000: "b,v"}, "fewer cells than the header, on line 4,001"),
        ({4_201: "b,v,,x"}, "more cells than the header, on line 4,201"),
        ({3: "a,u,1,2,3,4,5,6"}, "more cells than the header, on line 3"),
    ],
)
def test_rows_are_never_merged_or_cut(refused, changes, cause):
    assert cause in refused(save(with_lines(changes)))


def test_an_open_quote_does_not_fill_the_memory(refused, monkeypatch):
    monkeypatch.setattr(quoting, "LONGEST_ROW", 5_000)
    assert "line 2 of cases.csv is never closed" in refused(save(with_lines({2: '"a,u,', 4_000: 'b",v,'})))


def test_text_that_only_has_the_shape_of_rows_is_read_with_a_warning(run):
    status, output, notes = run("fit", "X->Y", save('X,Y,note\na,u,"1 High St\nLeeds, Yorkshire, UK"\nb,v,\n'))
    assert (status, output) == run("fit", "X->Y", save("X,Y\na,u\nb,v\n"))[:2]
    assert "warning: A quote in the row on line 2" in notes


def test_rows_with_spaces_after_their_commas_are_not_prose(refused):
    assert "joins 2 lines" in refused(save(with_lines({9: 'a,u,"big', 10: 'a,u,5"'}).replace(",", ", ")))


@pytest.mark.parametrize("note", ["[[1,2,3],\n[4,5,6]]", "[[1, 2, 3],\n [4, 5, 6]]", "one\n\ntwo\n", "a,u\nb,v"])
def test_cells_of_several_lines_are_read(run, note):
    assert run("fit", "X->Y", save(f'X,Y,note\na,u,"{note}"\nb,v,\n')) == run(
        "fit", "X->Y", save("X,Y,note\na,u,\nb,v,\n")
    )


def test_a_list_of_numbers_is_not_taken_for_rows_of_numbers(run):
    text = "id,note,X,Y\n1,,1,0\n2,,0,1\n3,{},1,1\n"
    expected = run("fit", "X->Y", save(text.format("")))[1]
    assert run("fit", "X->Y", save(text.format('"visits: 1, 2, 3\nmissed: 4, 5"')))[:2] == (0, expected)


@pytest.mark.parametrize("note", ["first\nb,v,second", "1 High St\nLeeds, Yorkshire, UK"])
def test_the_flag_reads_lines_that_look_like_rows_as_one_cell(run, note):
    model, text = save_pair(["a", "b"], ["u", "v"]), 'X,Y,note\na,u,"{}"\nb,v,\n'
    for command in (["infer", model], ["fit", "X->Y"], ["learn", "--ignore", "note"]):
        expected = run(*command, save(text.format("")))
        assert "pass --multiline-cells" in run(*command, save(text.format(note)))[2]
        assert run(*command, save(text.format(note)), "--multiline-cells") == (0, *expected[1:])


PAIRS = "X,Y\n" + "a,u\nb,v\n" * 20
FOURS = "id,X,Y,Z\n" + "".join(f"{'pq'[i % 2]},a,u,{i % 3}\nr,b,v,1\n" for i in range(20))


@pytest.mark.parametrize(
    ("title", "text"),
    [
        ("Site:,North,Year:,2024", FOURS),
        ("Site,North,Year,2024", FOURS),
        ("Exported,2024-01-01", PAIRS),
        ("Exported,1/2/2024 10:30\n,", PAIRS),
        ("Site:,North\nRows,40", PAIRS),
    ],
)
def test_learn_passes_over_a_title_as_wide_as_the_table(run, title, text):
    status, output, notes = run("learn", save(f"{title}\n{text}"))
    assert (status, output) == (0, run("learn", save(text))[1])
    assert "above it to be a title" in notes


@pytest.mark.parametrize("title", ["Filter,Water", "Exported,2024-01-01\nRows,40"])
def test_learn_names_a_case_that_may_be_the_header(run, title):
    assert "The row 'X', 'Y' counts as a case" in run("learn", save(f"{title}\n{PAIRS}"))[2]
    assert "header" not in run("learn", save(PAIRS))[2]


def test_learn_keeps_a_header_of_years(run):
    assert run("learn", save(PAIRS.replace("Y", "2024")), "-o", "out.json")[0] == 0
    assert jbn.read("out.json").variables == ("X", "2024")


def test_a_late_bad_cell_leaves_standard_output_empty(run, monkeypatch):
    monkeypatch.setattr(infer, "BATCH_CELLS", 3_000)
    outcome = run("infer", save_pair(["a", "b"], ["u", "v"]), save(TEXT + "c,u,\n"))
    assert ("'c' in row 4,201" in refusal(outcome), outcome[1]) == (True, "")


def test_cells_are_those_of_the_strict_csv_module(tmp_path, monkeypatch):
    rng, path = random.Random(0), tmp_path / "cases.csv"
    for _ in range(400):
        monkeypatch.setattr(text_blocks, "BLOCK", rng.choice([1, 7, 1_000]))
        pieces = ["a", "é", "\ufeff", "a b", ",", ",", '"', '""', '"a"', '"a,\n""b"', "\n", "\r\n", "\r", "a,b\n"]
        text = "A,B\n" + "".join(rng.choices(pieces, k=rng.randrange(12)))
        save(text, path)
        try:
            expected = [row for row in csv.reader(io.StringIO(text, newline=""), strict=True) if row not in ([], [""])]
        except csv.Error:
            expected = None
        try:
            source = DelimitedSource(InputFile(path), Dialect(None, "utf-8", ",", None), None)
            rows = [row.values() for cells, _ in source.batches(3) for row in cells.to_pylist()]
            found = [[cell for cell in row if cell is not None] for row in rows]
        except jbn.FormatError:
            found = None
        assert found == expected, text


def test_spaces_around_quotes_and_quotes_inside_cells(run):
    cases = save('Water, id\n"hard" , "a, "" b" \n soft,5" disk\nsoft, x\n')
    assert [row["id"] for row in rows_of(run("infer", ESPRESSO, cases, "--keep", "id")[1])] == [
        'a, " b',
        '5" disk',
        " x",
    ]


def packed(suffix):
    if suffix == "csv.gz":
        return gzip.compress(TEXT.encode(), compresslevel=0)
    if suffix == "csv.zst":
        return pa.compress(TEXT.encode(), "zstd", asbytes=True)
    sink, table = io.BytesIO(), pa.Table.from_pylist(rows_of(TEXT)).drop_columns("note")
    parquet.write_table(table, sink, compression=None, use_dictionary=False, write_page_checksum=True)
    return sink.getvalue()


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.zst", "parquet"])
def test_a_cut_file(run, refused, suffix):
    path, data = Path(f"cases.{suffix}"), packed(suffix)
    path.write_bytes(data)
    assert run("fit", "X->Y", path)[:2] == run("fit", "X->Y", save(TEXT))[:2]
    for end in (-1, -8, len(data) // 2):
        path.write_bytes(data[:end])
        assert "damaged or cut short" in refused(path)


@pytest.mark.parametrize(
    ("suffix", "old", "new"),
    [
        ("csv.gz", b"b,v", b"c,v"),
        ("csv.gz", b"b,v", b"b-v"),
        ("csv.gz", b"b,v", b"\xe2,v"),
        ("parquet", b"b\1\0\0\0b", b"c\1\0\0\0b"),
    ],
)
def test_a_flipped_bit(refused, suffix, old, new):
    Path(f"cases.{suffix}").write_bytes(packed(suffix).replace(old, new, 1))
    assert "CRC" in refused(f"cases.{suffix}")


def test_standard_input(run, monkeypatch):
    expected = run("fit", "X->Y", save(TEXT))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    assert run("fit", "X->Y", "-") == expected
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f'{TEXT}"a'.encode())))
    assert "line 4,202 of standard input" in refusal(run("fit", "X->Y", "-", "-o", save("old", "out.bif")))


@pytest.mark.parametrize(
    ("mark", "saved", "typed"),
    [
        ("", "cp1252", "Windows-1252"),
        ("\ufeff", "utf-8", "UTF8"),
        ("\ufeff", "utf-8", "utf-8-sig"),
        ("", "utf-16-le", "utf-16"),
        ("", "utf-16-be", "UTF-16BE"),
        ("", "utf-32", "utf-32"),
        ("", "gb18030", "gb18030"),
        *(("\ufeff", saved, typed) for saved in ("utf-16-le", "utf-16-be") for typed in (saved, "utf-16")),
    ],
)
def test_encodings(run, mark, saved, typed):
    text = '"X",Y\r\n5 €,1\N{EN DASH}2\r\nfree,é\r\n'
    clean = run("fit", "X->Y", save(text), "--json")
    Path("cases.csv.gz").write_bytes(gzip.compress((mark + text).encode(saved)))
    assert run("fit", "X->Y", "cases.csv.gz", "--json", "--encoding", typed) == clean
    if saved != "utf-8":
        assert "--encoding" in refusal(run("fit", "X->Y", "cases.csv.gz"))


@pytest.mark.parametrize(
    ("data", "encoding", "line"),
    [
        (with_lines({5: "a,u,\ufffd", 3_000: "b,v,@"}).encode().replace(b"@", b"\x80"), "utf-8", 3_000),
        (with_lines({3_000: "b,v,€"}).encode("cp1252"), "latin-1", 3_000),
        (TEXT.encode("utf-16")[:-3], "utf-16", 4_201),
        (TEXT.encode("utf-8-sig"), "cp1252", 1),
        (TEXT.encode("utf-16"), "cp1252", 1),
    ],
    ids=range(5),
)
def test_the_wrong_encoding_is_named_with_its_line(refused, data, encoding, line):
    Path("cases.csv").write_bytes(data)
    message = refused("cases.csv", "--encoding", encoding)
    assert (f"line {line:,} of cases.csv" in message, "--encoding" in message) == (True, True)


@pytest.mark.parametrize("name", ["utf-9", "base64", ""])
def test_what_is_no_encoding(run, name):
    assert "no text encoding" in refusal(run("learn", "cases.csv", "--encoding", name), 2)


@pytest.mark.parametrize("command", [["infer", "pair.bif"], ["fit", "Tap water->Y", "--json"], ["learn", "--json"]])
@pytest.mark.parametrize(
    "header",
    [
        '"Tap\nwater",Y',
        '"Tap \r\nwater","Y\n"',
        "Filter:,Y\r\nTap water,Y",
        "Filter:,Y\r\nValue:,u\r\n\r\nTap water,Y",
        "Y\r\nTap water,Y",
    ],
)
def test_headers(run, command, header):
    save_pair(["a", "b"], ["u", "v"], name="Tap water")
    clean = run(*command, save("Tap water,Y\na,u\nb,v\nb,u\n"))
    assert clean[0] == 0
    assert run(*command, save(f"{header}\r\na,u\r\nb,v\r\nb,u\r\n"))[:2] == clean[:2]


@pytest.mark.parametrize("title", ["Filter:,Water", "Filter,Water,", "Filter,Flow\nDate,May"])
@pytest.mark.parametrize("text", ["id,Flow,Taste\n1,slow,sour\n", "id,x,Water\n1,,hard\n"])
def test_a_title_may_name_a_variable(run, title, text):
    assert run("infer", ESPRESSO, save(f"{title}\n{text}"))[:2] == run("infer", ESPRESSO, save(text))[:2]


@pytest.mark.parametrize(
    "text", ["id,Water\n1,hard\nFlow,Taste\n", "Water\nhard\nFlow,Taste\n", "Water\nWater\nhard\n"]
)
def test_cases_are_never_dropped_as_titles(run, text):
    assert "below the header" in refusal(run("infer", ESPRESSO, save(text)))


def test_decimal_commas_do_not_hide_the_delimiter(run):
    assert run("learn", save("A;B\n1,5;2,5\n2,5;4,1\n0,5;3,2\n"), "--json") == run(
        "learn", save("A,B\n1.5,2.5\n2.5,4.1\n0.5,3.2\n"), "--json"
    )


@pytest.mark.parametrize("groups", ["Inputs,,Results", ",Inputs,Results"])
def test_a_row_of_group_names_is_not_the_header(run, groups):
    text = "A,B,C\n" + "x,u,1\ny,v,2\n" * 5
    assert run("learn", save(f"{groups}\n{text}"))[:2] == run("learn", save(text))[:2]


def test_a_case_under_an_unnamed_column_is_not_the_header(run):
    rows = [f"{a},{b}" for a, b in ["xu", "yv"] * 5]
    indexed = ",A,B\n" + "".join(f"r{i},{row}\n" for i, row in enumerate(rows))
    assert run("learn", save(indexed)) == run("learn", save("\n".join(["A,B", *rows])))


def test_a_line_of_spaces_is_no_case(run):
    assert run("infer", ESPRESSO, save("id,Water\n  \n1,hard\n \n")) == run("infer", ESPRESSO, save("id,Water\n1,hard"))


def test_whole_numbers_in_scientific_notation(run):
    assert run("fit", "A->B", save("A,B\n0.00e+00,1E+01\n1.00e+00,2E+00\n")) == run(
        "fit", "A->B", save("A,B\n0,10\n1,2\n")
    )
