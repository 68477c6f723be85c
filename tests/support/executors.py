"""Steering exact inference to one route or executor."""

from contextlib import contextmanager

import jax
import pytest

import jbn
from jbn._engine.executors import native, sizing
from jbn._engine.lowering import operations, patterns, schedule
from jbn._exact import dispatch
from jbn._exact.routes import whole_network

ACCELERATOR = sizing.Platform(is_cpu=False)


def make_steps_dense(monkeypatch, max_terms):
    """In the kernel those with more terms, and in JAX the eight largest. Small networks never earn one."""
    monkeypatch.setattr(patterns, "MAX_TERMS", max_terms)
    monkeypatch.setattr(operations, "_MOVE_COST", 0)
    monkeypatch.setattr(operations, "_MIN_SAVING", 0)
    monkeypatch.setattr(schedule, "_MAX_DENSE", {False: 8, True: 8})
    jbn.clear_caches()


def uses_kernel():
    return jax.default_backend() == "cpu" and native.has_kernel()


@contextmanager
def batches_on(executor):
    """Every batch gets a plan of its own, which runs on "kernel" or "jax". No program may cross the change.

    "accelerator" is the JAX executor with the schedule and the arithmetics that it would choose for one.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(whole_network, "_MAX_CASES", 1)
        patch.setattr(dispatch.FewCases, "suits", lambda *_: False)
        if executor != "kernel":
            patch.setattr(native, "kernel", lambda: None)
        if executor == "accelerator":
            choose = sizing.Sizing.__init__
            patch.setattr(sizing.Platform, "default", lambda: ACCELERATOR)
            patch.setattr(sizing.Sizing, "__init__", lambda *x: choose(*x[:-1], x[-1]._replace(is_cpu=False)))
        jax.clear_caches()
        jbn.clear_caches()
        yield executor
    jax.clear_caches()
    jbn.clear_caches()
