"""Bayesian networks on JAX: exact, batched and differentiable."""

import importlib
import os
import sys
import typing

from jbn._pickles import register_former_modules as _register_former_modules


def _tell_runtime(event: str) -> None:
    """A fork matters only once JAX is loaded, and importing jbn does not load it."""
    if "jax" in sys.modules:
        getattr(importlib.import_module("jbn._runtime.forks"), event)()


_register_former_modules()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lambda: _tell_runtime("before_fork"), after_in_child=lambda: _tell_runtime("after_fork"))

# The public names load on first use, so that `jbn --help` does not wait for JAX. These namespaces load apart from the
# rest, since what they import is slow or optional.
_APART = ("plot", "sklearn")

if typing.TYPE_CHECKING:
    from jbn import plot as plot
    from jbn import sklearn as sklearn
    from jbn._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name in _APART:
            return importlib.import_module(f"jbn.{name}")
        if name == "__all__" or not name.startswith("_"):
            api = importlib.import_module("jbn._api")
            globals().update({public: getattr(api, public) for public in api.__all__}, __all__=api.__all__)
        if name not in globals():
            raise AttributeError(f"module 'jbn' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted([*__getattr__("__all__"), *_APART])
