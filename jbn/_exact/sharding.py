"""Answering about cases that lie on a mesh. The engine shares out its own work; this covers what surrounds it."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import jax

from jbn._arrays import is_traced
from jbn._model.data import Cases
from jbn._runtime import explicit_spec, from_host, is_alone, mesh_for, without_explicit_axes

F = TypeVar("F", bound=Callable[..., Any])


def following_cases(function: F) -> F:
    """Decorate `function(model, data, ...)`, whose results have the batch axes of the data in front."""

    @wraps(function)
    def call(model: Any, data: Cases, *arguments: Any) -> Any:
        if is_alone() or not data.shape:
            return function(model, data, *arguments)
        cases = jax.tree.leaves(data)
        if spec := explicit_spec(*cases):
            return without_explicit_axes(lambda *both: function(*both, *arguments), (model, data), *spec[:-1])
        if is_traced(*cases) or (mesh := mesh_for(*cases)) is None:
            return function(model, data, *arguments)
        with from_host(mesh):
            return function(model, data, *arguments)

    return cast(F, call)
