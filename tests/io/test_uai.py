import contextlib

import numpy as np
import pytest
from models import random_codes, random_network, shared
from numpy.testing import assert_allclose, assert_array_equal

import jbn

PAIR = "MARKOV\n2\n2 3\n1\n2 1 0\n\n6\n1 2\n3 4\n5 6\n"


def read_text(folder, text):
    (folder / "model.uai").write_text(text)
    return jbn.read(folder / "model.uai")


def test_the_last_variable_of_a_scope_is_fastest(tmp_path):
    assert_allclose(jbn.joint(read_text(tmp_path, PAIR)), np.array([[1, 3, 5], [2, 4, 6]]) / 21, rtol=1e-6)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("convert", [lambda net: net, jbn.markov_network])
def test_round_trips(seed, convert, tmp_path):
    rng = np.random.default_rng(seed)
    model = convert(random_network(rng))
    jbn.write(model, tmp_path / "model.uai.gz")
    copy = jbn.read(tmp_path / "model.uai.gz")
    assert type(copy) is type(model)
    assert_array_equal(copy._parameters, model._parameters)
    for codes in (random_codes(rng, model, 1)[0], random_codes(rng, model, 3), np.full(7, -1)):
        jbn.write_evidence(model.from_codes(codes), tmp_path / "cases.evid")
        assert_array_equal(jbn.read_evidence(tmp_path / "cases.evid", copy).codes, codes)


@pytest.mark.parametrize("text", ["1 1 2", "1\n1 2\n", "1\n1 1 2\n"])
def test_both_forms_of_evidence(text, tmp_path):
    (tmp_path / "case.evid").write_text(text)
    assert jbn.read_evidence(tmp_path / "case.evid", read_text(tmp_path, PAIR)).codes.tolist() == [-1, 2]


def test_cases_that_would_read_as_one_are_refused(tmp_path):
    with pytest.raises(jbn.FormatError, match="would read as one case"):
        jbn.write_evidence(read_text(tmp_path, PAIR).from_codes([[1, -1], [-1, -1]]), tmp_path / "cases.evid")


def test_other_tools_files():
    clinic = jbn.read(shared("files/uai/merlin_ChestClinic.uai"))
    assert isinstance(clinic, jbn.Network)
    assert len(clinic.dag.edges) == 8
    pedigree = jbn.read(shared("files/uai/merlin_pedigree1.uai"))
    assert isinstance(pedigree, jbn.MarkovNetwork)
    assert jbn.log_partition(pedigree) < -1
    with pytest.raises(jbn.FormatError, match="first parent fastest"):
        jbn.read(shared("files/uai/agrum_first_parent_fastest.uai"))


def test_the_command_line(run, tmp_path):
    read_text(tmp_path, PAIR)
    status, output, _ = run("query", "model.uai", "0", "--given", "1=2")
    assert status == 0
    assert "0.545455" in output


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("MARKOV", "MRF", "line 1: .*MARKOV or BAYES"),
        ("2 3\n", "2 0\n", "line 3: .*states of variable 1"),
        ("2 3\n", "2 99999999999\n", "states of variable 1"),
        ("2 1 0", "2 1 2", "line 5: a variable of factor 0"),
        ("2 1 0", "2 1 1", "names a variable twice"),
        ("\n6\n", "\n5\n", "line 7: the number of entries of factor 0 must be 6"),
        ("3 4", "3 -4", "line 9: factor 0 holds '-4'"),
        ("3 4", "3 x", "line 9: factor 0 holds 'x'"),
        ("3 4", "3 1e300", "finite in float32"),
        ("5 6\n", "5", "ends before"),
        ("5 6\n", "5 6\n7", "line 11: '7' comes after the end"),
    ],
)
def test_faults(old, new, message, tmp_path):
    with pytest.raises(jbn.FormatError, match=message):
        read_text(tmp_path, PAIR.replace(old, new))


def test_damaged_files_give_only_our_errors(tmp_path):
    rng, words, read = np.random.default_rng(0), PAIR.split(), 0
    for _ in range(300):
        damaged = [*words[: rng.integers(8, 20)]]
        damaged[rng.integers(len(damaged))] = rng.choice(["0", "1", "2", "", "-1", "nan", "BAYES", "9" * 30, "é"])
        with contextlib.suppress(jbn.FormatError):
            read += len(read_text(tmp_path, " ".join(damaged)).variables) > 0
    assert 0 < read < 300


def test_evidence_on_a_continuous_variable_is_not_dropped(tmp_path):
    with pytest.raises(jbn.FormatError, match="cannot hold the continuous 'Harvest'"):
        jbn.write_evidence(jbn.examples.harvest().encode({"Harvest": 5.0}), tmp_path / "case.evid")
    assert not list(tmp_path.iterdir())
