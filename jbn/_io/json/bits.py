"""What makes a loaded model equal the saved one bit for bit, and not only as a distribution."""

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
from jbn.dynamic._interface import earlier, template_of

_NETWORK_FIELD = {DynamicNetwork: "_store", InfluenceDiagram: "network", StructuralModel: "with_noise"}


class _Buffers:
    """A copy of a network's numbers to change."""

    def __init__(self, net: Network, dtype: np.dtype[Any] | None = None) -> None:
        whole = parts_of(net)
        self.structure, self.layout = whole.structure, whole.regressions
        self.tables = np.array(whole.parameters, dtype)
        self.coefficients = np.array(whole.coefficients, dtype)

    def __getitem__(self, name: str) -> Host:
        """A view of a discrete variable's rows, or of a continuous one's coefficients."""
        v = self.layout.domain.position(name, continuous=True)
        is_discrete = v < len(self.structure.families)
        return self.tables[self.structure.span(v)] if is_discrete else self.coefficients[self.layout.of[v].span]

    def network(self) -> Network:
        return with_regressions(Network(to_device(self.tables), self.structure), self.coefficients, self.layout)

    def unused(self, placeholders: Iterable[str]) -> dict[str, Host]:
        """Views of the numbers that no answer depends on."""
        names = self.structure.domain.variables
        found = {names[v]: self[names[v]][::2] for v, form in self.structure.forms.items() if form.complemented}
        return found | {name: self[name] for name in (*placeholders, *(names[v] for v in self.layout.logistic_cpds))}


def as_written(net: Network, nodes: Mapping[str, Node], dtype: np.dtype[Any]) -> Network:
    """The network of these nodes, with the rows that building it renormalised put back."""
    buffers = _Buffers(net, dtype)
    for name, node in nodes.items():
        if isinstance(node.cpd, Bound):
            buffers[name][:] = node.cpd.rows.ravel()
    return buffers.network()


def unused_numbers(model: Any) -> dict[str, Host]:
    """The numbers of a model that hold a place and have no effect. Fitting and rounding move them all the same."""
    net = _network_of(model)
    return {} if net is None else _Buffers(net).unused(_placeholders(model))


def with_unused(model: Any, unused: Value) -> Any:
    if (net := _network_of(model)) is None:
        raise unused.fault("has no place in this kind of model")
    buffers = _Buffers(net)
    places = buffers.unused(_placeholders(model))
    for name, value in unused.fields(optional=places).items():
        places[name][:] = value.numbers(places[name].shape, dtype_of(net))
    check_rows(buffers.structure, buffers.structure.completed(buffers.tables.astype(np.float64)))
    if (buffers.coefficients[buffers.layout.is_scale] < 0).any():
        raise unused.fault("holds a negative scale")
    return buffers.network() if net is model else replace(model, **{_NETWORK_FIELD[type(model)]: buffers.network()})


def _network_of(model: Any) -> Network | None:
    return model if isinstance(model, Network) else getattr(model, _NETWORK_FIELD.get(type(model), ""), None)


def _placeholders(model: Any) -> Iterable[str]:
    if isinstance(model, DynamicNetwork):
        return map(earlier, template_of(model).carried)
    return model.decisions if isinstance(model, InfluenceDiagram) else ()
