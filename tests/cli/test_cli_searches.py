"""`jbn learn` with --bootstrap, --logistic and missing cells."""

import jax
import numpy as np
import pandas as pd
import pytest
from commands import refusal, save, strict_json
from numpy.testing import assert_allclose

import jbn
from jbn import structure

_RNG = np.random.default_rng(0)
A, NOISE = _RNG.integers(2, size=(2, 200))
LABELS = pd.DataFrame({"A": A, "B": A ^ (_RNG.random(200) < 0.1), "C": A ^ (_RNG.random(200) < 0.41), "D": NOISE})
X, Y, LUCK = _RNG.normal(size=(3, 500))
MIXED = pd.DataFrame({"X": X, "Y": Y, "Cured": np.where(X - Y + LUCK / 2 > 0, "yes", "no")})


def report_of(run, rows, *flags):
    return strict_json(run("learn", save(rows.to_csv(index=False)), *flags, "-o", "net.json", "--json"))


def test_the_consensus_is_written(run):
    report = report_of(run, LABELS, "--method", "hill-climb", "--bootstrap", 10, "--seed", 3)
    expected = structure.bootstrap(jax.random.key(3), LABELS, 10)
    rows = report["bootstrap"]["strengths"]
    assert report["bootstrap"]["threshold"] == expected.threshold
    assert [x["strength"] for x in rows] == expected.to_frame().strength.tolist()
    assert [x["direction"] for x in rows] == [expected.direction(x["parent"], x["child"]) for x in rows]
    kept = {(x["parent"], x["child"]) for x in rows if x["in_network"]}
    assert kept == {*jbn.read("net.json").dag.edges} == {*expected.consensus(expected.threshold).edges}
    assert 0 < len(kept) < len(rows)


def test_with_auto_the_network_stays(run):
    plain, resampled = (run("learn", save(LABELS.to_csv(index=False)), "--auto", *x) for x in ([], ["--bootstrap", 4]))
    assert resampled[:2] == (0, plain[1])
    assert [{*line.split()[:3]} for line in resampled[2].splitlines()].count({"A", "B", "1"}) == 1


@pytest.mark.big
def test_the_consensus_gives_a_label_no_continuous_parent(run):
    for name in "A", "Z":
        rows = pd.DataFrame({name: X[:200] + 3 * A, "M": A})
        assert report_of(run, rows, "--bootstrap", 3)["edges"] == [["M", name]]


def test_gaps_need_no_flag(run):
    """With gaps in B alone, which depend on A, the likelihood's maximum has a closed form that complete rows miss."""
    rows = LABELS[["A", "B"]].assign(B=LABELS.B.mask((A == 1) & (NOISE == 1)))
    assert report_of(run, rows, "--require", "B->A", "--bdeu", 1e-6)["edges"] == [["B", "A"]]
    assert_allclose(jbn.read("net.json").table("B")[1], rows.groupby("A").B.mean()[A].mean(), atol=2e-3)


@pytest.mark.big
def test_a_label_gets_continuous_parents(run):
    assert report_of(run, MIXED, "--logistic")["edges"] == [["X", "Cured"], ["Y", "Cured"]]
    arguments = "learn", save(MIXED.assign(X=MIXED.X.mask(MIXED.index % 9 == 0)).to_csv(index=False))
    assert "Pass --em, or else --bins 5" in refusal(run(*arguments, "--logistic"))
    assert run(*arguments, "--bins", 5)[0] == 0


def test_a_format_without_regressions_gets_none(run):
    arguments = "learn", save(MIXED.to_csv(index=False)), "-o", "net.net"
    assert "write a .json file" in refusal(run(*arguments, "--logistic"))
    status, _, messages = run(*arguments, "--bins", 0, "--tier", "X", "--tier", "Cured")
    assert (status, "cannot be found: 'X' -> 'Cured'" in messages) == (0, True)
