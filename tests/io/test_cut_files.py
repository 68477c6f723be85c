"""A file that is cut short or corrupt is an error that says so, and never a smaller model."""

import gzip
import re

import pytest
from test_forgetting import HUGIN, SAVED

import jbn
from jbn import Node, Table
from jbn.decision import Decision, Utility, influence_diagram

TWO = ["a", "b"]


def network():
    return jbn.network(
        [
            Node("A", Table([0.25, 0.75]), states=TWO),
            Node("é", Table([[1, 0], [0.125, 0.875]]), parents="A", states=TWO),
        ]
    )


def diagram():
    """The decision comes last, and a file without its parents would still hold a diagram."""
    pay = Utility("Pay", [[1, 0], [0, 1]], parents=["A", "Go"])
    return influence_diagram([Node("A", Table([0.25, 0.75]), states=TWO), pay, Decision("Go", TWO, parents=["A"])])


def assert_refused(path, content, message="cut short"):
    path.write_bytes(content)
    with pytest.raises(jbn.FormatError, match=message):
        jbn.read(path)


@pytest.mark.parametrize(
    ("model", "suffix"),
    [
        *((network, suffix) for suffix in (".bif", ".xml", ".net", ".xdsl", ".uai", ".json")),
        *((diagram, suffix) for suffix in (".xml", ".net", ".xdsl", ".json")),
    ],
)
def test_a_cut_at_any_line_or_inside_one_is_refused(model, suffix, tmp_path):
    jbn.write(model(), path := tmp_path / f"model{suffix}")
    whole = path.read_bytes().rstrip()
    for end in range(len(whole)):
        if whole[end - 1] == ord("\n"):
            assert_refused(path, whole[:end])
        elif end % 23 == 0 or len(whole) - end < 30:
            assert_refused(path, whole[:end], path.name)


def test_a_markov_network_that_is_cut_before_its_last_number_is_refused(tmp_path):
    jbn.write(jbn.markov_network(network()), path := tmp_path / "model.uai")
    whole = path.read_bytes()
    for end in range(len("MARKOV"), whole.rindex(b" ") + 2):
        assert_refused(path, whole[:end])


def test_a_bayes_file_that_is_cut_in_its_last_number_is_not_taken_for_factors(tmp_path):
    assert_refused(tmp_path / "model.uai", b"BAYES 1 2 1 1 0 2 0.125 0.8", "cut short inside its last number")


def test_a_lost_potential_of_a_decision_is_noticed(tmp_path):
    path, without = tmp_path / "model.net", HUGIN.replace("potential (D1 | X) { }\n", "")
    assert_refused(path, without.encode(), "line 3: the decision 'D1' has no potential")
    assert_refused(path, re.sub(r"potential \(D1.*\n{\n}", "", (SAVED / "guessing.net").read_text()).encode())
    path.write_text(without.replace('HR_Desc = "";', ""))
    with pytest.warns(jbn.FormatWarning, match="'D1' has no potential.*cut short"):
        assert jbn.read(path).dag.parents("D1") == ()


@pytest.mark.parametrize("suffix", [".bif", ".xml", ".net", ".xdsl", ".uai", ".json"])
def test_gzip_that_is_cut_or_fails_its_checksum_is_refused(suffix, tmp_path):
    jbn.write(network(), path := tmp_path / f"model{suffix}.gz")
    whole = path.read_bytes()
    for end in (*range(12), len(whole) // 2, *range(len(whole) - 10, len(whole))):
        assert_refused(path, whole[:end], "not a whole gzip file")
    stored = gzip.compress(gzip.decompress(whole), compresslevel=0)
    assert_refused(path, stored.replace(b"0.125", b"0.124"), "CRC check failed")


def test_evidence_that_is_cut_is_not_read_as_one_case(tmp_path):
    net, path = jbn.examples.sprinkler(), tmp_path / "cases.evid"
    jbn.write_evidence(net.from_codes([[-1, 1, -1, -1], [1, -1, -1, -1], [0, 0, 0, 0]]), path)
    lines = path.read_text().splitlines(keepends=True)
    for end in range(1, len(lines)):
        path.write_text("".join(lines[:end]))
        with pytest.raises(jbn.FormatError, match=r"cut short|number of cases"):
            jbn.read_evidence(path, net)
    (path := tmp_path / "cases.evid.gz").write_bytes(b"")
    with pytest.raises(jbn.FormatError, match="not a whole gzip file"):
        jbn.read_evidence(path, net)


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("2\n1 0 1\n0\n", [[1, -1], [-1, -1]]),
        ("2\n1 0\n0 1\n", [1, 0]),
        ("2\n1 0 0 1\n", [1, 0]),
        ("1\n0\n0\n", [0, -1]),
    ],
)
def test_lines_tell_several_cases_from_one(text, codes, tmp_path):
    (path := tmp_path / "cases.evid").write_text(text)
    assert jbn.read_evidence(path, network()).codes.tolist() == codes
