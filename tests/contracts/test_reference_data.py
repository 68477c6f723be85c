"""Reference data that was asked for and is missing fails the run. It is not skipped."""

import os
import subprocess
import sys

import pytest
from models import shared

from benchmarks.reference_data import reference_files


def test_a_missing_folder_stops_the_run(tmp_path):
    command = [sys.executable, "-m", "pytest", "--collect-only", "-p", "no:cacheprovider", __file__]
    run = subprocess.run(command, env=os.environ | {"JBN_SHARED": str(tmp_path / "no")}, capture_output=True, text=True)
    assert run.returncode == pytest.ExitCode.USAGE_ERROR
    assert f"JBN_SHARED is {tmp_path / 'no'}, which is not a folder" in run.stderr


def test_a_missing_file_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setenv("JBN_SHARED", str(tmp_path))
    (tmp_path / "asia.bif").touch()
    assert shared("asia.bif") == tmp_path / "asia.bif"
    with pytest.raises(FileNotFoundError, match=r"which holds no \*\.uai"):
        reference_files("*.uai")
    # A skip is caught too, so that it fails this test and does not skip it.
    with pytest.raises((FileNotFoundError, pytest.skip.Exception), match=r"which holds no alarm\.bif"):
        shared("alarm.bif")


def test_without_the_variable_a_missing_file_is_skipped(monkeypatch):
    monkeypatch.delenv("JBN_SHARED", raising=False)
    with pytest.raises(pytest.skip.Exception, match="set JBN_SHARED"):
        shared("no-such-network.bif")
