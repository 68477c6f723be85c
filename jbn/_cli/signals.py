"""How the command stops on Ctrl-C or SIGTERM: at once, and leaving nothing behind.

An exception cannot do that. Python runs a signal's handler only when the main thread is back from native code, such as
XLA's compiler; a callback of the garbage collector swallows the exception; and the interpreter then waits for every
thread. So a thread of its own hears of the signal, cleans up, and ends the process.
"""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from jbn._atomic import handling_signals, remove_scratch_files

_SHOW_CURSOR = "\x1b[?25h"


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """A signal that is ignored, as Ctrl-C is in a background job, stays ignored."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    watcher = threading.Thread(target=_watch, args=[receiver], name="jbn-signals", daemon=True)
    watcher.start()
    with receiver, ExitStack() as stack:
        stack.callback(watcher.join)
        stack.enter_context(sender)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(sender.fileno()))
        with handling_signals(_wait_for_the_end, instead_of=[signal.SIG_DFL, signal.default_int_handler]):
            yield


def default_signals() -> AbstractContextManager[None]:
    """Let the system end the process, during long native calls that hold the GIL and so would block the watcher."""
    return handling_signals(signal.SIG_DFL, instead_of=[_wait_for_the_end])


def _wait_for_the_end(*_: object) -> None:
    """Hold the main thread, so that it makes no more files while the watcher cleans up."""
    threading.Event().wait()


def _watch(receiver: socket.socket) -> None:
    """Python sends the number of each signal as one byte, whatever the main thread is doing."""
    while received := receiver.recv(1):
        if signal.getsignal(number := received[0]) is _wait_for_the_end:
            try:
                remove_scratch_files()
                # A progress bar hides the cursor and leaves its line open. The main thread may hold sys.stderr's lock.
                new_line = f"{_SHOW_CURSOR}\n" if os.isatty(2) else ""
                cause = "Interrupted" if number == signal.SIGINT else "Terminated"
                os.write(2, f"{new_line}jbn: error: {cause}.\n".encode())
            finally:
                os._exit(128 + number)
