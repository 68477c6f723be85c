"""Steering exact inference to one route or executor."""

from contextlib import contextmanager

import jax
import pytest

import jbn
from jbn._engine.executors import native
from jbn._exact import dispatch
from jbn._exact.routes import whole_network


def uses_kernel():
    return jax.default_backend() == "cpu" and native.has_kernel()


@contextmanager
def batches_on(executor):
    """Every batch gets a plan of its own, which runs on "kernel" or "jax". No program may cross the change."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(whole_network, "_MAX_CASES", 1)
        patch.setattr(dispatch.FewCases, "suits", lambda *_: False)
        if executor == "jax":
            patch.setattr(native, "kernel", lambda: None)
        jax.clear_caches()
        jbn.clear_caches()
        yield executor
    jax.clear_caches()
    jbn.clear_caches()
