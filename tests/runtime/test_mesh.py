"""Several devices and several processes against one. Each needs a JAX of its own."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from fits import cases

import jbn

SUPPORT = Path(__file__).parents[1] / "support"


def start(*arguments, devices):
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count={devices}"
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=environment | {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(*processes):
    try:
        outputs = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes), "\n".join(outputs)


@pytest.mark.parametrize("marks", ["not big", pytest.param("big", marks=pytest.mark.big)])
def test_four_devices(marks):
    finish(start("-m", "pytest", "-q", "-m", marks, "-p", "no:cacheprovider", SUPPORT / "four_devices.py", devices=4))


@pytest.mark.parametrize("marks", ["not big", pytest.param("big", marks=pytest.mark.big)])
def test_data_on_an_accelerator(marks):
    finish(start("-m", "pytest", "-q", "-m", marks, "-p", "no:cacheprovider", SUPPORT / "as_accelerator.py", devices=2))


@pytest.mark.slow
def test_two_processes(tmp_path):
    rows = cases(jbn.examples.sprinkler(), 71).to_frame()
    for name, part in {"0": rows[:40], "1": rows[40:], "all": rows}.items():
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    finish(*(start(SUPPORT / "one_of_two.py", rank, port, tmp_path, devices=2) for rank in range(2)))
