"""`jbn query` for explanations and log Z, and by the approximate methods."""

import json

import numpy as np
import pytest
import wide

import jbn

GRID = wide.ising(3)
WEIGHTS = wide.weights(GRID, {"0": [0, 1]})
APPROXIMATE = "--method approximate --memory-budget 1e-8"


@pytest.fixture
def query(run):
    jbn.write(GRID, "grid.json")

    def call(flags):
        status, output, notes = run("query", "grid.json", "--given", "0=1", "--json", *flags.split())
        return notes if status else json.loads(output)

    return call


def test_log_partition(query):
    assert query("--log-partition")["rows"] == [[pytest.approx(np.log(WEIGHTS.sum()))]]
    ((lower, estimate, upper),) = query(f"--log-partition {APPROXIMATE}")["rows"]
    assert lower < np.log(WEIGHTS.sum()) < upper
    assert estimate == pytest.approx(np.log(WEIGHTS.sum()), abs=0.05)


def test_the_best_states_leave_out_the_impossible(query):
    table = wide.summed_to(GRID, WEIGHTS, ["4"]) / wide.weights(GRID).sum()
    logs = [(str(state), pytest.approx(np.log(table[state]), 1e-5)) for state in np.argsort(-table)]
    expected = [[rank, "4", *row] for rank, row in enumerate(logs, 1)]
    assert query("4 --best 3")["rows"] == expected
    assert query("4 --most-probable")["rows"] == expected[:1]
    found = query(f"4 --most-probable {APPROXIMATE}")
    assert found["rows"] == expected[:1]
    assert found["upper"] >= np.log(table.max()) - 1e-6


def test_marginals(query):
    found = query(APPROXIMATE)
    assert found["method"].startswith("sequential Monte Carlo")
    assert found["rows"][8][2] == pytest.approx(wide.summed_to(GRID, WEIGHTS, ["4"])[0] / WEIGHTS.sum(), abs=0.02)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--log-partition --best 2", "not both"),
        ("4 --log-partition", "takes no targets"),
        ("--most-probable --method gibbs", "not gibbs"),
        ("--best 2 --method approximate", "needs an exact method"),
        ("4 5 --method approximate", "no joint posteriors"),
        ("--most-probable --memory-budget 1e-8", "--method approximate finds one good state"),
        ("--log-partition --memory-budget 1e-8", "--method approximate gives bounds"),
    ],
)
def test_a_refusal_names_its_cause(query, flags, cause):
    assert cause in query(flags)
