"""Importing another library, and turning its node names into strings."""

import importlib
import warnings
from collections.abc import Hashable, Iterable
from typing import Any

from jbn._errors import ArgumentError, MissingPackageError, ModelError, class_text
from jbn._model.variables import spellings


def library(module: str, *lazy: str) -> Any:
    """Import a module, and the attributes that it would load on first use."""
    package = module.partition(".")[0]
    try:
        # Where warnings are errors, those of pyAgrum's SWIG types crash the interpreter.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            loaded = importlib.import_module(module)
            for name in lazy:
                getattr(loaded, name)
            return loaded
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        raise MissingPackageError(f"This conversion needs {package}. Run: pip install {package}") from None


def variable_names(nodes: Iterable[Hashable]) -> dict[Hashable, str]:
    """The string for each node. It is spelled as a state would be, so 2 and 2.0 become "2"."""
    owners: dict[str, Hashable] = {}
    for node in nodes:
        name = spellings(node)[0]
        if owners.setdefault(name, node) != node:
            raise ModelError(
                f"Names are strings in jbn, and {owners[name]!r} and {node!r} would both be {name!r}. Rename one.",
                variable=name,
            )
    return {node: name for name, node in owners.items()}


def not_convertible(function: str, takes: str, given: object) -> ArgumentError:
    """The message names the package of `given`, since several packages have a class called DAG."""
    package = type(given).__module__.partition(".")[0]
    return ArgumentError(f"{function} takes {takes}, not {class_text(given)} from {package}.")
