"""What the tests of the command share."""

import csv
import io
import json
from pathlib import Path

import pytest

import jbn

ESPRESSO = Path(__file__).parents[2] / "examples" / "espresso.bif"


def save(text, name="cases.csv", encoding="utf-8"):
    Path(name).write_text(text, encoding, newline="")
    return name


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def save_pair(first, second, name="X"):
    """Two variables with awkward states, of which Y is mostly a copy of the first."""
    nodes = [
        jbn.Node(name, jbn.Table([0.5, 0.5]), states=first),
        jbn.Node("Y", jbn.Table([[1, 0], [0.25, 0.75]]), parents=[name], states=second),
    ]
    jbn.write(jbn.network(nodes), "pair.bif")
    return "pair.bif"


def save_model(model, name="model.json"):
    jbn.write(model, name)
    return name


def strict_json(outcome):
    """Python's parser takes NaN and Infinity, which are not JSON."""
    status, output, notes = outcome
    assert status == 0, notes
    return json.loads(output, parse_constant=pytest.fail)


def refusal(outcome, status=1):
    assert outcome[0] == status
    *notes, last = outcome[2].splitlines()
    assert last.startswith("jbn: error: ")
    assert all(note.startswith("jbn: ") for note in notes)
    return last
