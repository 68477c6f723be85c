"""The scores of all of a continuous child's moves at once, against least squares for each family."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jbn.structure._scores.search_problem import SearchProblem, bits_of

pytestmark = pytest.mark.filterwarnings("ignore::jbn.FitWarning")

ROWS = 300


def bic(table, child, parents):
    weights, y = table.weights_for(child), table.columns[child]
    discrete, inputs = [u for u in parents if table.sizes[u]], [u for u in parents if not table.sizes[u]]
    design = np.column_stack([np.ones(ROWS), *(table.columns[u] - table.columns[u].mean() for u in inputs)])
    cells = np.unique([np.zeros(ROWS), *(table.columns[u] for u in discrete)], axis=1, return_inverse=True)[1].ravel()
    overall, total = np.cov(y, aweights=table.weights, ddof=0), 0.0
    for cell in set(cells[weights > 0]):
        roots = np.sqrt(own := weights * (cells == cell))
        errors = roots * (y - design @ np.linalg.lstsq(design * roots[:, None], y * roots, rcond=1e-9)[0])
        variance = overall if own.sum() <= design.shape[1] else max(errors @ errors / own.sum(), 1e-12 * overall)
        total -= own.sum() * (np.log(2 * np.pi * variance) + 1) / 2
    return total - np.log(weights.sum()) / 2 * np.prod(table.sizes[discrete]) * (len(inputs) + 2)


@pytest.mark.parametrize("is_cached", [True, False])
@pytest.mark.parametrize("how", ["plain", "weights", "interventions"])
def test_each_gain_is_that_of_two_regressions(monkeypatch, how, is_cached):
    monkeypatch.setattr("jbn.structure._scores.gaussian._MAX_CACHED_ENTRIES", 2**19 * is_cached)
    rng = np.random.default_rng(0)
    data = {f"d{i}": rng.choice(size := 2 + i % 3, ROWS, p=rng.dirichlet([3] * size)) for i in range(11)}
    data |= {f"x{i}": 1000.0 * i + 3.0 ** (i - 4) * (rng.normal(size=ROWS) + data["d1"]) for i in range(9)}
    data["rare"], data["sum"] = np.arange(ROWS) < 2, data["x3"] + data["x4"]
    data["flat"] = np.where(data["d0"], 0.5, rng.normal(size=ROWS))
    data["y"] = data["x4"] - data["x5"] + data["d2"] + rng.normal(size=ROWS)
    options = {"weights": rng.uniform(0.3, 2, ROWS), "interventions": {"y": rng.random(ROWS) < 0.3}}
    problem = SearchProblem(data, "bic", None, {name: x for name, x in options.items() if name == how})
    place = problem.table.names.index
    for child, names in [
        ("y", ""),
        ("y", "x0 x4 x5 x8"),
        ("y", "d0 d1 x3 x4 x5"),
        ("y", "x3 x4 sum x5"),
        ("y", "flat x4 x5"),
        ("y", "rare x4 x5"),
        ("flat", "x4 x5"),
        ("sum", "x3 x4 x5"),
    ]:
        v, parents = place(child), {*map(place, names.split())}
        others = [u for u in range(problem.size) if u != v]
        expected = [bic(problem.table, v, parents ^ {u}) - bic(problem.table, v, parents) for u in others]
        assert_allclose(problem.gains(v, bits_of(parents))[others], expected, atol=1e-6, err_msg=names)


def test_bge_and_edge_priors_without_each_parent():
    rng = np.random.default_rng(0)
    data = {f"x{i}": x for i, x in enumerate(rng.normal(size=(6, 6)) @ rng.normal(size=(6, ROWS)))}
    together, apart = (SearchProblem(data, "bge", {("x1", "x0"): 0.1, ("x3", "x0"): 0.7}, {}) for _ in range(2))
    expected = [apart.family(0, 0b11110 ^ 1 << u) - apart.family(0, 0b11110) for u in range(1, 6)]
    assert_allclose(together.gains(0, 0b11110)[1:], expected, atol=1e-9)
