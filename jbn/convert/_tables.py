"""A model's numbers as the other libraries hold them: dense, concrete and in float64."""

import numpy as np

from jbn._arrays import Host, is_traced
from jbn._errors import ArgumentError
from jbn._model import MarkovNetwork, Network, tables_of


def on_host(array: object) -> Host:
    if is_traced(array):
        raise ArgumentError("A traced model has no numbers to convert. Convert it outside jit, vmap and grad.")
    return np.asarray(array, np.float64)


def dense_tables(net: Network) -> dict[str, Host]:
    """Each CPD as `[*parents, states]`. Rows are renormalized in float64, or they would keep float32's rounding."""
    parts = tables_of(net)
    return {name: on_host(parts.dense(v)) for v, name in enumerate(parts.domain.variables)}


def potentials(model: MarkovNetwork) -> dict[tuple[str, ...], Host]:
    """Equivalent factors whose scopes are distinct, are not empty, and together cover every variable.

    pyAgrum refuses a second factor over the same variables, and pgmpy counts two equal ones as one.
    """
    scopes: dict[frozenset[str], tuple[str, ...]] = {}
    merged: dict[tuple[str, ...], Host] = {}
    for factor in model.factors:
        scope = scopes.setdefault(frozenset(factor.variables), factor.variables)
        values = on_host(factor.values).transpose([factor.variables.index(v) for v in scope])
        merged[scope] = merged.get(scope, 1) * values
    covered = set().union(*scopes)
    merged |= {(v,): np.ones(len(model.states(v))) for v in model.variables if v not in covered}
    constant = merged.pop((), 1)
    first = next(iter(merged))
    return merged | {first: merged[first] * constant}
