"""A column of numbers in which text marks the gaps is never taken as labels in silence."""

import io

import numpy as np
import pandas as pd
import pytest

import jbn

GRAPH = jbn.DAG({"x": []})


def text(mark, step):
    return "\n".join(["x", mark, *(str(step * i) for i in range(30))])


@pytest.mark.parametrize("fit", [jbn.fit, jbn.fit_em])
@pytest.mark.parametrize(("mark", "step"), [(".", 0.25), ("?", 1), ("NA", 0.25)])
def test_the_warning_names_the_mark_and_both_remedies(fit, mark, step):
    rows = pd.read_csv(io.StringIO(text(mark, step)), keep_default_na=False)
    with pytest.warns(jbn.FitWarning, match="'x' are numbers") as caught:
        fit(GRAPH, rows)
    [message] = (str(warning.message) for warning in caught)
    assert f"na_values=['{mark}']" in message
    assert "states={'x': ...}" in message
    assert len(jbn.fit(GRAPH, rows, states={"x": ...}).states("x")) == 31


def test_reading_the_mark_as_missing_gives_measurements():
    rows = pd.read_csv(io.StringIO(text(".", 0.25)), na_values=["."])
    np.testing.assert_allclose(jbn.fit_em(GRAPH, rows).network["x"].bias, 0.25 * 14.5, rtol=1e-4)


@pytest.mark.parametrize(
    "cells", [["?", "1", "2", "3"], ["?", "many", *map(str, range(30))], pd.Categorical(["?", *map(str, range(30))])]
)
def test_labels_stay_labels(cells):
    assert "?" in jbn.fit(GRAPH, pd.DataFrame({"x": cells})).states("x")


def test_a_mark_among_floats_is_refused_with_the_remedy():
    with pytest.raises(jbn.EvidenceError, match=r"has '\.' in row 1\. .*na_values=\['\.'\]"):
        jbn.fit(GRAPH, {"x": [0.5, ".", 1.5]})
