"""A model's numbers as the other libraries hold them: dense, concrete and in float64."""

import jax
import numpy as np

from jbn._arrays import Host, is_traced
from jbn._errors import ArgumentError
from jbn._model import MarkovNetwork, Network, domain_of, tables_of, unstacked


def on_host(array: object) -> Host:
    if is_traced(array):
        raise ArgumentError("A traced model has no numbers to convert. Convert it outside jit, vmap and grad.")
    return np.asarray(array, np.float64)


def dense_table(net: Network, variable: str) -> Host:
    """`[*parents, states]`. Rows are divided by their sums in float64, since the others would keep float32's error."""
    return on_host(tables_of(net).dense(domain_of(net).position(variable)))


def potentials(model: MarkovNetwork) -> dict[tuple[str, ...], Host]:
    """The same product, with one factor for each set of variables, none over no variable, and every variable in one.

    pyAgrum refuses a second factor over the same variables, and pgmpy counts two equal ones as one.
    """
    on_host(unstacked(jax.tree.leaves(model)[0]))
    scopes: dict[frozenset[str], tuple[str, ...]] = {}
    found: dict[tuple[str, ...], Host] = {}
    for factor in model.factors:
        scope = scopes.setdefault(frozenset(factor.variables), factor.variables)
        values = on_host(factor.values).transpose([factor.variables.index(v) for v in scope])
        found[scope] = found.get(scope, 1) * values
    covered = set().union(*scopes)
    found |= {(v,): np.ones(len(model.states(v))) for v in model.variables if v not in covered}
    constant = found.pop((), 1)
    first = next(iter(found))
    return found | {first: found[first] * constant}
