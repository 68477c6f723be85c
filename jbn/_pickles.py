"""Where the classes in the pickles of release 0.1.0 are now. A pickle names the module that defined each one.

This is loaded with the package, so it imports nothing until a pickle asks.
"""

import importlib
import sys
from types import ModuleType

_MOVED = {
    "_model.hybrid": {"HybridNetwork": "_model.network:with_regressions"},
}
"""For each module that is gone: its names, each with the module that has it now, and any new name."""


class _FormerModule(ModuleType):
    def __getattr__(self, name: str) -> object:
        if not (place := _MOVED[self.__name__.removeprefix("jbn.")].get(name)):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        module, _, new_name = place.partition(":")
        return getattr(importlib.import_module(f"jbn.{module}"), new_name or name)


def register_former_modules() -> None:
    for name in _MOVED:
        sys.modules.setdefault(f"jbn.{name}", _FormerModule(f"jbn.{name}"))
