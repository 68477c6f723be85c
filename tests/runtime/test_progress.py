"""The bar that appears by itself on a long job."""

import pytest

from jbn import _progress
from jbn._progress import progress, progress_bar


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
