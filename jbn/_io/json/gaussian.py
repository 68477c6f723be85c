"""The Gaussian and conditional Gaussian networks that pgmpy exports from bnlearn's objects.

The files say most things twice, as in `arcs` and `parents`. A file that contradicts itself is refused.
"""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from jbn._arrays import Host
from jbn._cpd import LinearGaussian, Table
from jbn._errors import listing
from jbn._io.json.values import Value
from jbn._model import Network, Node, network
from jbn._model.variables import state_names

_INTERCEPT = "(Intercept)"
_KEYS = {
    "gaussian": ("coefficients", "variance"),
    "cgnode": ("coefficients", "sd", "dparents", "gparents", "dlevels"),
    "discrete": ("levels", "cpt"),
}

_Levels = Mapping[str, tuple[str, ...]]


def read_gaussian(document: Value) -> Network:
    fields = document.fields("nodes", "arcs", "cpds", optional=["name", "type"])
    for label in fields.keys() & {"name", "type"}:
        fields[label].text()
    names = _vector(fields["nodes"]).names()
    cpds = fields["cpds"].fields(*names)
    levels = {
        name: state_names(name, _vector(cpd.member("levels")).names()) if _type(cpd) == "discrete" else ()
        for name, cpd in cpds.items()
    }
    net = network([_node(name, cpds[name], levels) for name in names])
    if odd := sorted({_arc(arc) for arc in fields["arcs"].items()} ^ set(net.dag.edges)):
        raise fields["arcs"].fault("and the nodes' parents disagree on the arc from {!r} to {!r}".format(*odd[0]))
    for name, cpd in cpds.items():
        if (children := cpd.members().get("children")) and {*_vector(children).names()} != {*net.dag.children(name)}:
            raise children.fault("and the nodes' parents disagree")
    return net


def _vector(value: Value) -> Value:
    """R writes a vector of one item either as a list or as that item."""
    return value if isinstance(value.raw, list) else Value([value.raw], value.path)


def _number(value: Value) -> float:
    is_boxed = isinstance(value.raw, list) and len(value.raw) == 1
    return float(value.numbers((1,) if is_boxed else ()).item())


def _type(cpd: Value) -> str:
    return cpd.member("type").choice(_KEYS) if "type" in cpd.members() else "gaussian"


def _arc(arc: Value) -> tuple[str, str]:
    if isinstance(arc.raw, list):
        parent, child = (Value(end, arc.path).text() for end in arc.cells((2,)))
        return parent, child
    ends = arc.fields("from", "to")
    return ends["from"].text(), ends["to"].text()


def _node(name: str, cpd: Value, levels: _Levels) -> Node:
    fields = cpd.fields("parents", *_KEYS[kind := _type(cpd)], optional=["type", "children"])
    parents = _vector(fields["parents"]).names(levels)
    given, inputs = ([p for p in parents if bool(levels[p]) == side] for side in (True, False))
    if wrong := {"discrete": inputs, "gaussian": given}.get(kind):
        raise cpd.fault(f"is of the type {kind!r}, which cannot have the parent {wrong[0]!r}")
    if _INTERCEPT in inputs:
        raise cpd.fault(f"has a parent named {_INTERCEPT!r}, whose coefficient is not told from the intercept")
    shape = cpd.axes(levels[parent] for parent in given)
    if kind == "discrete":
        rows = [row.fields(*levels[name]) for row in _rows(fields["cpt"], given, levels)]
        table = np.reshape([[_number(row[state]) for state in levels[name]] for row in rows], (*shape, -1))
        return Node(name, Table(table), parents=parents, states=levels[name])
    terms = fields["coefficients"].fields(*inputs, _INTERCEPT)
    columns = [terms[term] for term in (*inputs, _INTERCEPT)]
    if kind == "gaussian":
        *weights, bias, variance = map(_number, [*columns, fields["variance"]])
        if variance < 0:
            raise fields["variance"].fault("must not be negative")
        return Node(name, LinearGaussian(weights, bias, math.sqrt(variance)), parents=parents)
    _check_parent_order(fields, parents, levels)
    numbers = np.stack([_by_configuration(column, shape) for column in (*columns, fields["sd"])], -1)
    return Node(name, LinearGaussian(numbers[..., :-2], numbers[..., -2], numbers[..., -1]), parents=parents)


def _rows(cpt: Value, parents: Sequence[str], levels: _Levels) -> list[Value]:
    """A row's key is `A=young`, or several of those with commas between them."""

    def parts(key: str) -> frozenset[str]:
        return frozenset([key] if len(parents) == 1 else map(str.strip, key.split(",")))

    if not parents:
        return [cpt]
    rows = {parts(key): row for key, row in cpt.members().items()}
    if not len(rows) == len(cpt.raw) == math.prod(len(levels[parent]) for parent in parents):
        raise cpt.fault(f"must have one row for each configuration of {listing(parents)}")
    keys = [", ".join(key) for key in itertools.product(*([f"{p}={state}" for state in levels[p]] for p in parents))]
    ordered = [rows.pop(parts(key), None) for key in keys]
    if None in ordered:
        raise cpt.fault(f"lacks the row {keys[ordered.index(None)]!r}")
    return [row for row in ordered if row]


def _by_configuration(value: Value, shape: tuple[int, ...]) -> Host:
    """The keys count from "0", with the first discrete parent fastest."""
    if len(value.members()) != math.prod(shape):
        raise value.fault(f"must have one number for each configuration of discrete parents of shape {shape}")
    members = value.fields(*(keys := list(map(str, range(math.prod(shape))))))
    return np.reshape([_number(members[key]) for key in keys], shape, order="F")


def _check_parent_order(fields: Mapping[str, Value], parents: Sequence[str], levels: _Levels) -> None:
    """Another order of the parents or of their levels would give the configurations another meaning."""
    for key, discrete in (("dparents", True), ("gparents", False)):
        positions = [i for i, parent in enumerate(parents, 1) if bool(levels[parent]) == discrete]
        if _vector(fields[key]).raw != positions:
            raise fields[key].fault(f"must be {positions}, to agree with the parents")
    for parent, listed in fields["dlevels"].fields(*(parent for parent in parents if levels[parent])).items():
        if _vector(listed).names() != levels[parent]:
            raise listed.fault(f"must be the levels of {parent!r}, in their order")
