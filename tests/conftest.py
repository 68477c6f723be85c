import gc
import os
import sys

import jax
import pytest
from executors import batches_on, uses_kernel

from benchmarks.reference_data import reference_files
from jbn._cli.app import main
from jbn._engine.executors import native

# Shared models and oracles, and scripts that tests run in processes of their own.
collect_ignore = ["support"]

# JAX's caches grow to millions of objects, which the default threshold has the collector walk again and again.
gc.set_threshold(50_000)


def pytest_addoption(parser):
    parser.addoption("--optimize", action="store_true", help="let XLA optimise, which pays for tests marked `draws`")


def pytest_sessionstart():
    try:
        reference_files("networks")
    except FileNotFoundError as error:
        raise pytest.UsageError(error) from None


def pytest_configure(config):
    """The suite's time is nearly all compiling, which these flags cut. A given XLA_FLAGS, even empty, replaces them."""
    flags = [] if config.getoption("--optimize") else ["--xla_backend_optimization_level=0"]
    if jax.__version__.startswith("0.10."):
        flags += "--xla_cpu_use_fusion_emitters=false", "--xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", " ".join(flags))


@pytest.fixture
def compilations():
    """A list that gains an item whenever XLA compiles something."""
    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def run(monkeypatch, capsys, tmp_path, request):
    """Run the command in an empty folder, and return its exit status, output and messages."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["jbn", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        output, messages = capsys.readouterr()
        request.node.add_report_section("call", "stderr", messages)  # so that a failure shows them
        return end.value.code, output, messages

    return call


@pytest.fixture(scope="module", params=["kernel", "jax", pytest.param("accelerator", marks=pytest.mark.big)])
def executor(request):
    """Run a file's tests on each executor in turn."""
    if request.param == "kernel" and not uses_kernel():
        pytest.skip("the CPU kernel is not in use")
    with batches_on(request.param) as name:
        yield name


@pytest.fixture
def jax_executor():
    with batches_on("jax"):
        yield


@pytest.fixture(scope="module")
def kernel():
    """The kernel's module, which every batch of a file's tests then goes to."""
    if not uses_kernel():
        pytest.skip("the CPU kernel is not in use")
    with batches_on("kernel"):
        yield native.kernel()
