"""The names of a CPD's parameters."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from jbn._arrays import Host
from jbn._cpd import Kind
from jbn._learning.uncertainty.covariance import span_of
from jbn._model import NetworkParts
from jbn._model.layout import Regression


def listed_places(net: NetworkParts, v: int) -> Host:
    """Those of a variable's parameters that a table of results lists: all but the ones that only fill the layout."""
    places = np.r_[span_of(net, v)]
    listed: Host = places.reshape(-1, len(names := _names(net, v)))[:, [name is not None for name in names]]
    return listed.ravel()


def labels(net: NetworkParts, v: int) -> Iterator[tuple[str, str, str]]:
    """For each listed parameter: the variable, its parents' states, and the parameter's name."""
    domain, one, names = net.domain, net.regressions.of.get(v), [*filter(None, _names(net, v))]
    contexts: Iterable[Iterable[tuple[str, str]]]
    if form := net.structure.forms.get(v):
        contexts = form.contexts(net.structure.family(v))
    else:
        parents = one.given if one else net.structure.families[v][:-1]
        contexts = itertools.product(*([(domain.variables[u], x) for x in domain.states[u]] for u in parents))
    for context in contexts:
        given = ", ".join(map("=".join, context))
        yield from ((domain.by_position[v], given, name) for name in names)


def _names(net: NetworkParts, v: int) -> list[str | None]:
    """Of the parameters in one row."""
    if one := net.regressions.of.get(v):
        return _coefficient_names(net, one)
    names, form = [f"P({state})" for state in net.domain.states[v]], net.structure.forms.get(v)
    return [None, names[1]] if form and form.complemented else [*names]


def _coefficient_names(net: NetworkParts, one: Regression) -> list[str | None]:
    traits = one.kind.traits
    if traits.has_bounds:
        return ["low", "high"]
    line = [*(f"weight of {net.domain.continuous[column]}" for column in one.inputs), "bias"]
    if traits.has_discrete_child:
        first, *others = net.domain.states[one.child]
        contrasts = [f"{name} ({state} against {first})" for state in others for name in line]
        return [*[None] * len(line) * (one.kind is Kind.SOFTMAX), *contrasts]
    counts = traits.has_counting_parent
    return [*[None] * counts, *line[counts:], *traits.positive, *[None] * traits.has_trials]
