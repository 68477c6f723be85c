"""Loopy belief propagation. Pickles name `Beliefs` and `loopy_propagation` by this module."""

import importlib


def __getattr__(name: str) -> object:
    """Importing them here would be circular, since the samplers use `messages`."""
    if name in ("Beliefs", "loopy_propagation"):
        return getattr(importlib.import_module("jbn._sampling"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
