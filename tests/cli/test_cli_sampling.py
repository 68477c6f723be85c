"""`jbn sample`, and the approximate methods of `jbn query`."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import ESPRESSO, refusal, rows_of, save_pair
from models import shared
from numpy.testing import assert_allclose
from sampling import assert_near

import jbn
from jbn._cli.commands import sample

NET = jbn.read(ESPRESSO)
GIVEN, EVIDENCE = ["-g", "Flow=slow", "-g", "Taste=sour,bitter"], {"Flow": "slow", "Taste": {"sour", "bitter"}}


@pytest.mark.parametrize("method", ["posterior_sampling", "likelihood_weighting"])
def test_samples_are_written_in_batches_that_differ(run, monkeypatch, method):
    monkeypatch.setattr(sample, "BATCH_CELLS", 8_000 * len(NET.variables))
    assert run("sample", ESPRESSO, "-n", 20_001, *GIVEN, "--method", method, "-o", "drawn.csv") == (0, "", "")
    frame = pd.read_csv("drawn.csv", keep_default_na=False)
    assert list(frame) == [*NET.variables, *["log_weight"] * (method == "likelihood_weighting")]
    assert (len(frame), set(frame["Flow"])) == (20_001, {"slow"})
    assert (frame[:100].to_numpy() != frame[8_000:8_100].to_numpy()).any()
    share = np.average(frame["Pump"] == "worn", weights=np.exp(frame.get("log_weight", np.zeros(len(frame)))))
    assert_near(share, 0.004, jbn.query(NET, "Pump", EVIDENCE).values[1])


def test_the_seed_decides_the_rows(run):
    first, again, other = (run("sample", ESPRESSO, "-n", 50, "--seed", seed)[1] for seed in (1, 1, 2))
    assert first == again != other


def test_awkward_labels_stay_text_and_read_back(run):
    model = save_pair(["=1+1", "NA"], ["01", "-x"])
    assert run("sample", model, "-n", 50, "-o", "drawn.csv")[0] == 0
    assert set(pd.read_csv("drawn.csv", keep_default_na=False)["X"]) == {"'=1+1", "NA"}
    rows = rows_of(run("infer", model, "drawn.csv")[1])
    assert_allclose(np.unique(np.exp([float(row["log_evidence"]) for row in rows])), [0.125, 0.375, 0.5], rtol=1e-5)


def test_impossible_evidence_leaves_no_file(run, tmp_path):
    model = save_pair(["a", "b"], ["a", "b"])
    assert "probability zero" in refusal(run("sample", model, "-g", "X=a", "-g", "Y=b", "-o", "drawn.csv"))
    assert [path.name for path in tmp_path.iterdir()] == [model]


@pytest.mark.parametrize("targets", [["Pump"], ["Pump", "Scale"]])
def test_query_by_sampling(run, targets):
    found = json.loads(run("query", ESPRESSO, *targets, *GIVEN, "--method", "likelihood_weighting", "--json")[1])
    assert (found["columns"], found["ok"]) == ([*targets, "probability", "standard_error"], True)
    *_, p, errors = zip(*found["rows"], strict=True)
    assert_near(p, errors, np.ravel(jbn.query(NET, targets, EVIDENCE).values), 0.001)


def test_query_by_loopy_propagation(run):
    model = save_pair(["a", "b"], ["a", "b"])
    found = json.loads(run("query", model, "X", "-g", "Y=a", "--method", "loopy_propagation", "--json")[1])
    assert found["converged"]
    assert_allclose([p for _, p in found["rows"]], [0.8, 0.2], atol=1e-4)
    assert "no joint" in refusal(run("query", model, "X", "Y", "--method", "loopy_propagation"))


def test_trapped_chains_are_a_warning(run, monkeypatch):
    monkeypatch.setattr("jbn._sampling.discrete.kernel.block_kernel", lambda *_: None)
    status, _, message = run("query", shared("networks/asia.bif.gz"), "either", "--method", "gibbs", "-n", 8_000)
    assert status == 0
    assert message.startswith("jbn: warning: The Gibbs chains have not mixed")
