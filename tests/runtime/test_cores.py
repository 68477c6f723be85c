"""Work that is cut up for threads gives what it gives whole."""

import jax
import numpy as np
import optax
import pytest
from fits import ADAM, assert_close, assert_identical, cases, descent

import jbn
from jbn._learning.gradient import on_cores as threads
from jbn._learning.statistics import tables as tallies

NET = jbn.examples.student()


def test_threads_get_float64_tables_after_a_trace_has_seen_them():
    data = cases(NET, 9)
    expected = jbn.log_prob(NET, data)
    traced = jax.jit(lambda rows: jbn.fit_em(NET, rows, max_steps=1)).trace(data)
    assert_identical(jbn.log_prob(NET, data), expected)
    del traced  # until here it has held on to the tables


def test_counting(monkeypatch):
    data, prior = cases(NET, 101, missing=0), jbn.Dirichlet(1.0)
    expected = jbn.posterior(NET, data, prior=prior)
    monkeypatch.setattr(tallies, "_CHUNK", 16)
    monkeypatch.setattr("jbn._runtime.threads.num_cores", lambda: 3)
    assert_identical(jbn.posterior(NET, data, prior=prior), expected)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="one thread feeds an accelerator")
@pytest.mark.parametrize(
    "options",
    [{"optimizer": ADAM}, pytest.param({"optimizer": optax.lbfgs(), "batch_size": None}, marks=pytest.mark.big)],
)
def test_gradient_steps(options, monkeypatch, tmp_path):
    data, weights = cases(NET, 50), np.random.default_rng(0).random(50)
    options = options | {"weights": weights, "prior": jbn.Dirichlet(1.0), "num_steps": 5}
    expected, moves, move = descent(NET, data, **options), [], threads._move
    monkeypatch.setattr(threads, "_CELLS_PER_THREAD", 1)
    monkeypatch.setattr(threads, "has_kernel", lambda: False)
    monkeypatch.setattr("jbn._runtime.threads.num_cores", lambda: 3)
    monkeypatch.setattr(threads, "_move", lambda *given: moves.append(len(given[-1])) or move(*given))
    assert_close(found := descent(NET, data, **options), expected)
    assert moves == [3] * 5
    for _ in ("saving", "loading"):
        assert_identical(descent(NET, data, **options, checkpoint=tmp_path / "fit"), found)
