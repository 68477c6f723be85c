"""Ctrl-C and SIGTERM stop the command wherever it is, and it leaves nothing behind."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
from commands import ESPRESSO

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")

ENDINGS = {signal.SIGINT: (130, "jbn: error: Interrupted.\n"), signal.SIGTERM: (143, "jbn: error: Terminated.\n")}
PATIENCE = 120
"""Seconds. It only keeps a failure from hanging the suite."""

# A test runner in the background ignores Ctrl-C, and its children would too.
START = """
import signal, sys
from jbn._cli.app import main
signal.signal(signal.SIGINT, signal.default_int_handler)
"""
# In place of the work of `jbn info`, and without JAX: `busy()` runs while the file "out" is being replaced.
WHILE_WRITING = """
import hashlib, pathlib, threading, time, types
from jbn._atomic import replacing

def describe(*_):
    with replacing(pathlib.Path("out")):
        busy()

def wait():
    print(flush=True)
    time.sleep(10**6)

sys.modules["jbn._cli.commands.info"] = types.SimpleNamespace(describe=describe)
"""
OBSTACLES = {
    "native code": """
def busy():
    sys.setswitchinterval(10**3)  # so the other thread prints only once this one is inside the call
    go = threading.Event()
    threading.Thread(target=lambda: go.wait() and print(flush=True)).start()
    go.set()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1, 2**10)
""",
    "a thread that goes on": """
def busy():
    threading.Thread(target=time.sleep, args=[10**6]).start()
    wait()
""",
    "a callback that swallows exceptions": """
def busy():
    type("Finalized", (), {"__del__": lambda _: wait()})()
    wait()
""",
    "a library that wraps exceptions": """
def busy():
    try:
        wait()
    except BaseException:
        raise RuntimeError("Query interrupted")
""",
}


@contextmanager
def started(folder, *arguments, setup="", stderr=subprocess.PIPE):
    """The command, with `folder` as its working and temporary folder. At the end it holds only the old file "out"."""
    (folder / "out").write_text("old")
    command = [sys.executable, "-c", f"{START}{setup}\nmain()", *map(str, arguments)]
    environment = {**os.environ, "TMPDIR": str(folder), "TERM": "xterm"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
    with subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("out", "old")]


def stopped(process, number):
    process.send_signal(number)
    return process.wait(PATIENCE), process.stderr and process.stderr.read()


@pytest.mark.parametrize("number", ENDINGS)
@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_nothing_holds_up_a_signal(tmp_path, obstacle, number):
    with started(tmp_path, "info", "a.bif", setup=WHILE_WRITING + OBSTACLES[obstacle]) as process:
        process.stdout.readline()
        assert len(list(tmp_path.glob(".jbn-*"))) == 1
        assert stopped(process, number) == ENDINGS[number]


def test_an_ignored_signal_stays_ignored(tmp_path):
    setup = f"{WHILE_WRITING}busy = wait\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
    with started(tmp_path, "info", "a.bif", setup=setup) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert stopped(process, signal.SIGTERM) == ENDINGS[signal.SIGTERM]


def test_the_system_ends_a_layout_that_holds_the_gil(tmp_path):
    import pygraphviz  # noqa: F401 (its absence would not show through the other process)

    setup = """
import itertools, pygraphviz
pygraphviz.AGraph.layout = lambda *_: print(flush=True) or sum(itertools.repeat(0))
"""
    with started(tmp_path, "plot", ESPRESSO, "-o", "out.svg", setup=setup) as process:
        process.stdout.readline()
        assert stopped(process, signal.SIGINT) == (-signal.SIGINT, "")


def test_the_copy_of_a_pipe_is_removed(tmp_path):
    with started(tmp_path, "infer", ESPRESSO, "-", "-o", "out") as process:
        process.stdin.write("Flow\n" * 2**18)  # more than a pipe holds, so this waits until the copying has begun
        process.stdin.flush()
        assert len(list(tmp_path.glob("jbn-*"))) == 1
        assert stopped(process, signal.SIGTERM) == ENDINGS[signal.SIGTERM]


def test_the_cursor_is_shown_again(tmp_path):
    screen, terminal = os.openpty()
    with started(tmp_path, "sample", ESPRESSO, "-n", 10**12, "-o", "out", stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while b"Samples" not in shown:
            shown += os.read(screen, 2**16)
        process.send_signal(signal.SIGINT)
        while b"Interrupted." not in shown:
            shown += os.read(screen, 2**16)
        assert process.wait(PATIENCE) == 130
    os.close(screen)
    assert 0 <= shown.rfind(b"\x1b[?25l") < shown.rfind(b"\x1b[?25h")


def test_a_run_restores_the_handling_of_signals(run):
    def state():
        signal.set_wakeup_fd(descriptor := signal.set_wakeup_fd(-1))
        watchers = [thread for thread in threading.enumerate() if thread.name == "jbn-signals"]
        return descriptor, watchers, [signal.getsignal(number) for number in ENDINGS]

    before = state()
    assert [run("info", name)[0] for name in (ESPRESSO, "absent.bif")] == [0, 1]
    assert state() == before
