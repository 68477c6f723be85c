"""The bar that appears by itself on a long job."""

import threading
import time
from functools import partial

import jax
import numpy as np
import pytest
from models import chain, grid, random_codes
from numpy.testing import assert_array_equal

import jbn
from jbn import _progress
from jbn._engine.executors import native
from jbn._exact import k_best
from jbn._progress import phases, progress, progress_bar


@pytest.fixture
def terminal(monkeypatch, capsys):
    """Every job is long, and standard error is a terminal. The value reads what was written there."""
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(_progress, "_DELAY", 0)
    return lambda: capsys.readouterr().err


def work(description):
    with progress(description, 2) as advance:
        advance(1)
        advance(1)


def test_only_a_long_job_on_a_terminal_shows_a_bar(terminal, monkeypatch):
    work("Long")
    assert "Long" in terminal()
    monkeypatch.setattr(_progress, "_DELAY", 1e6)
    work("Short")
    monkeypatch.setattr(_progress, "_DELAY", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    work("Piped")
    assert not terminal()


def test_a_part_of_a_job_shows_the_bar_of_the_whole(terminal):
    with progress("Whole", 1):
        work("Part")
    assert "Whole" in (text := terminal())
    assert "Part" not in text


@pytest.mark.parametrize("wanted", [True, False])
def test_a_job_with_its_own_bar_or_with_none_gets_no_other(terminal, wanted):
    with progress_bar(wanted):
        work("Part")
    assert "Part" not in terminal()


def test_an_error_ends_the_job(terminal):
    with pytest.raises(ZeroDivisionError), progress("Failing", 1) as advance:
        advance(1 / 0)
    work("Next")
    assert "Next" in terminal()


def test_a_timer_shows_the_bar_of_a_job_that_cannot_report(terminal):
    threads = set(threading.enumerate())
    with progress("Silent", None, timer=True):
        wait_for("Silent", terminal)
    assert set(threading.enumerate()) <= threads


def test_ranking_one_case_shows_a_bar_before_it_is_done(terminal, monkeypatch):
    rank = k_best._by_backtracking
    monkeypatch.setattr(k_best, "_by_backtracking", lambda *given: wait_for("Ranking", terminal) or rank(*given))
    assert np.isfinite(jbn.most_probable(chain(12, 0.3), k=200).log_prob).all()


def wait_for(label, terminal):
    assert any(label in terminal() or time.sleep(0.01) for _ in range(6_000))


def test_the_phases_of_a_call_share_its_delay_and_its_bar(terminal, monkeypatch):
    monkeypatch.setattr(_progress, "_DELAY", 1e6)
    with (call := phases("Call")):
        work("Early")
        call._began -= 1e6
        work("Second")
        work("Third")
    work("Next call")
    text = terminal()
    assert [label in text for label in ("Early", "Second", "Third", "Next call")] == [False, True, True, False]
    assert text.count("\x1b[?25l") == 1  # each bar hides the cursor


def test_the_timer_of_one_phase_serves_the_later_ones(terminal):
    with phases("Call"):
        with progress("First", None, timer=True):
            pass
        with progress("Silent", None):
            wait_for("Silent", terminal)


def test_a_short_call_starts_no_thread(monkeypatch):
    monkeypatch.setattr(_progress, "_DELAY", 1e6)
    monkeypatch.setattr(_progress._Job, "_start_thread", lambda _: pytest.fail("A thread was started."))
    assert jbn.log_prob(chain(5), {"X1": 0}) < 0
    assert jbn.sample(jax.random.key(0), chain(5), 10).codes.shape == (10, 5)


@pytest.mark.parametrize(
    ("label", "sampler", "evidence", "count"),
    [
        ("Sweeps", jbn.gibbs, None, 640),
        pytest.param("Cases", partial(jbn.gibbs, block_budget=8), {"X1": [0, 1]}, 640, marks=pytest.mark.big),
        pytest.param("Sampling", jbn.likelihood_weighting, None, 10**7, marks=pytest.mark.big),
        pytest.param("Sampling", jbn.rejection_sampling, {"X1": 0}, 100, marks=pytest.mark.big),
    ],
)
def test_samplers_show_one_bar(terminal, label, sampler, evidence, count):
    sampler(jax.random.key(0), chain(5), evidence, count)
    assert label in (text := terminal())
    assert text.count("\x1b[?25l") == 1


@pytest.mark.parametrize(
    ("label", "call"),
    [
        ("Inference", lambda: jbn.marginals(grid(16))),
        (
            "Slices",
            lambda: jbn.marginals(
                grid(10), memory_budget=jbn.plan(grid(10), evidence={}, elimination_order=[]).peak_bytes - 1
            ),
        ),
        ("Cases", lambda: jbn.marginals(grid(5), {"0_0": [0, 1]}, elimination_order=[])),
        ("Cases", lambda: jbn.marginals(chain(5), {"X1": [0] * 2_000})),
    ],
)
def test_exact_calls_show_progress(terminal, label, call):
    call()
    assert label in terminal()


def test_a_batch_in_pieces_has_the_same_bits(monkeypatch):
    net = grid(4)
    data = net.from_codes(random_codes(np.random.default_rng(0), net, 20_011))
    calls = jbn.marginals, jbn.log_prob, jbn.most_probable
    whole = [call(net, data) for call in calls]
    monkeypatch.setattr(native, "_WORK_PER_PIECE", 1)
    monkeypatch.setattr(native, "num_threads", lambda compiled: 1)
    jax.tree.map(assert_array_equal, whole, [call(net, data) for call in calls])
