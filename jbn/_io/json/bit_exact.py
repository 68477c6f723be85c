"""Making a loaded model equal to the saved one bit for bit, and not only as a distribution."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jbn._arrays import Host
from jbn._cpd import Bound
from jbn._io.json.values import Value
from jbn._model import Network, Node, check_rows, dtype_of, parts_of, with_regressions
from jbn._runtime import to_device
from jbn.causal import StructuralModel
from jbn.decision import InfluenceDiagram
from jbn.dynamic import DynamicNetwork
from jbn.dynamic._interface import template_of

_NETWORK_FIELD = {DynamicNetwork: "_store", InfluenceDiagram: "network", StructuralModel: "with_noise"}


class _Buffers:
    """A writable copy of a network's tables and regression coefficients."""

    def __init__(self, net: Network, dtype: np.dtype[Any] | None = None) -> None:
        parts = parts_of(net)
        self.structure, self.regressions = parts.structure, parts.regressions
        self.custom_cpds = parts.custom_cpds
        self.tables = np.array(parts.parameters, dtype)
        self.coefficients = np.array(parts.coefficients, dtype)

    def __getitem__(self, name: str) -> Host:
        """A view of a discrete variable's rows, or of a continuous one's coefficients."""
        v = self.regressions.domain.position(name, continuous=True)
        is_discrete = v < len(self.structure.families)
        return self.tables[self.structure.span(v)] if is_discrete else self.coefficients[self.regressions.of[v].span]

    def network(self) -> Network:
        tables = Network(to_device(self.tables), self.structure, self.custom_cpds)
        return with_regressions(tables, self.coefficients, self.regressions)

    def unused(self, placeholders: Iterable[str]) -> dict[str, Host]:
        """Views of the parameters that no result depends on: stored complements, placeholders and unread tables."""
        names = self.structure.domain.variables
        complements = {names[v]: self[names[v]][::2] for v, form in self.structure.forms.items() if form.complemented}
        unread = (names[v] for v in (*self.regressions.logistic_cpds, *self.custom_cpds))
        return complements | {name: self[name] for name in (*placeholders, *unread)}


def with_saved_rows(net: Network, nodes: Mapping[str, Node], dtype: np.dtype[Any]) -> Network:
    """`net`, which was built from `nodes`, with their rows in place of the renormalized ones."""
    buffers = _Buffers(net, dtype)
    for name, node in nodes.items():
        if isinstance(node.cpd, Bound) and node.cpd.custom_cpd is None:
            buffers[name][:] = node.cpd.rows.ravel()
    return buffers.network()


def unused_numbers(model: object) -> dict[str, Host]:
    """The parameters that no result depends on. They are saved too, since fitting and rounding can change them."""
    net = network_of(model)
    return {} if net is None else _Buffers(net).unused(_placeholders(model))


def with_unused(model: Any, unused: Value) -> Any:
    """The model with a file's values for its `unused_numbers`."""
    if (net := network_of(model)) is None:
        raise unused.fault("has no place in this kind of model")
    buffers = _Buffers(net)
    places = buffers.unused(_placeholders(model))
    for name, value in unused.fields(optional=places).items():
        places[name][:] = value.numbers(places[name].shape, dtype_of(net))
    check_rows(buffers.structure, buffers.structure.completed(buffers.tables.astype(np.float64)))
    if (buffers.coefficients[buffers.regressions.is_scale] < 0).any():
        raise unused.fault("holds a negative scale")
    return buffers.network() if net is model else replace(model, **{_NETWORK_FIELD[type(model)]: buffers.network()})


def network_of(model: object) -> Network | None:
    """The network that holds a model's parameters, if one does."""
    return model if isinstance(model, Network) else getattr(model, _NETWORK_FIELD.get(type(model), ""), None)


def _placeholders(model: object) -> Iterable[str]:
    if isinstance(model, DynamicNetwork):
        return template_of(model).previous
    return model.decisions if isinstance(model, InfluenceDiagram) else ()
