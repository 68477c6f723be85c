"""What the tests of the command share."""

import csv
import io
from pathlib import Path

import jbn

ESPRESSO = Path(__file__).parents[1] / "examples" / "espresso.bif"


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


def refusal(outcome):
    status, _, message = outcome
    assert status == 1
    assert message.splitlines()[-1].startswith("jbn: error: ")
    return message.splitlines()[-1]
