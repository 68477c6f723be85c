"""A network with continuous variables: a discrete network, and regressions on it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jbn._arrays import AnyArray, Host, float_dtype, is_traced, namespace, nan_if, safe_log
from jbn._cpd.base import CPD, Family
from jbn._cpd.continuous import Coefficients, Kind, Regressed, Regressive, cpd_of
from jbn._cpd.table import Table
from jbn._errors import ArgumentError, ModelError, listing
from jbn._graph.dag import DAG
from jbn._graph.names import spelled
from jbn._model import resolution
from jbn._model.arguments import require_mapping
from jbn._model.building import Node, assemble, graph_of_nodes
from jbn._model.data import Data, Evidence
from jbn._model.decomposition import expand
from jbn._model.domain import Domain, mixed_domain
from jbn._model.expansion import Expansion
from jbn._model.labels import state_names
from jbn._model.network import MISFIT, Network
from jbn._model.regressions import Regressions, discrete_part, regressions
from jbn._model.structure import structure
from jbn._runtime.placement import to_device


def hybrid_network(nodes: Sequence[Node]) -> "HybridNetwork":
    dag = graph_of_nodes(nodes)
    known = mixed_domain(
        {node.name: None if is_continuous(node) else state_names(node.name, node.states) for node in nodes}
    )
    found: dict[int, Coefficients] = {}
    tables: dict[int, CPD] = {}
    for node in nodes:
        v = known.position(node.name, continuous=True)
        given, inputs = ([p for p in dag.parents(node.name) if bool(known.states_of(p)) == side] for side in (1, 0))
        family = Family((*given, node.name), tuple(map(known.states_of, (*given, node.name))), known.code)
        if not inputs and not is_continuous(node):
            tables[v] = node.cpd
            continue
        if not isinstance(node.cpd, Regressive):
            raise family.fault(f"has the continuous parent {inputs[0]!r}, so it must be a Probit or a Softmax")
        if is_continuous(node) != _has_continuous_child(node.cpd):
            node.cpd._bind(family)
        found[v] = node.cpd._regress(family, tuple(inputs))
    layout = regressions(known, dag, tuple((v, found[v].kind) for v in sorted(found)))
    rows = [found[one.child].rows.ravel() for one in layout]
    discrete = Network(*assemble(structure(known.discrete, discrete_part(known, dag)), tables | _stand_ins(layout)))
    dtype = float_dtype(*(row.dtype for row in rows), *[discrete._dtype] * bool(tables))
    for one, row in zip(layout, rows, strict=True):
        if not is_traced(row) and abs(row).max() > np.finfo(dtype).max:
            name = layout.name(one)
            raise ModelError(f"The CPD of {name!r} holds {abs(row).max():g}, which is beyond {dtype}.", variable=name)
    flat = namespace(*rows).concatenate(rows)
    net = as_hybrid(with_regressions(discrete, flat.astype(dtype), layout))
    if not is_traced(flat):
        resolution.check_cast(layout, flat, dtype)
        net._check_resolution()
    return net


def is_continuous(node: Node) -> bool:
    return node.states is None and _has_continuous_child(node.cpd)


def _has_continuous_child(cpd: object) -> bool:
    if isinstance(cpd, Regressed):
        return not cpd.coefficients.kind.is_threshold
    return isinstance(cpd, Regressive) and cpd._continuous


def _stand_ins(layout: Regressions) -> dict[int, CPD]:
    return {v: Table(np.full(size := layout.domain.sizes[v], 1 / size, np.float32)) for v in layout.thresholds}


def with_regressions(discrete: Network, coefficients: AnyArray, layout: Regressions) -> Network:
    """The network of these parts, which is the discrete one itself if there are no regressions."""
    if not layout.of:
        return discrete
    if discrete._dtype != coefficients.dtype:
        discrete = jax.tree.map(lambda x: to_device(namespace(x).asarray(x).astype(coefficients.dtype)), discrete)
    return HybridNetwork(discrete, to_device(coefficients), layout)


def as_hybrid(net: Network) -> "HybridNetwork":
    """Any network in the hybrid form, for code that serves both."""
    if isinstance(net, HybridNetwork):
        return net
    return HybridNetwork(net, to_device(np.zeros(0, net._dtype)), regressions(net._domain, net.dag, ()))


def discrete_tables(net: Network) -> Network:
    """The discrete part of any network, in which a variable with a continuous parent is a root."""
    return net._discrete if isinstance(net, HybridNetwork) else net


@jax.tree_util.register_pytree_node_class
class HybridNetwork(Network):
    """A `Network` with continuous variables.

    In `_discrete`, a variable with a continuous parent is a root whose table is not read. What only a discrete network
    has raises an error here, so no function can take the discrete part for the whole.
    """

    def __init__(self, discrete: Network, coefficients: jax.Array, layout: Regressions) -> None:
        self._discrete, self._coefficients, self._layout = discrete, coefficients, layout

    def tree_flatten(self) -> tuple[tuple[Network, jax.Array], Regressions]:
        return (self._discrete, self._coefficients), self._layout

    @classmethod
    def tree_unflatten(cls, layout: Regressions, leaves: Sequence[Any]) -> "HybridNetwork":
        return cls(leaves[0], leaves[1], layout)

    @property
    def dag(self) -> DAG:
        return self._layout.dag

    @property
    def num_parameters(self) -> int:
        spare = [len(one.inputs) + 1 if one.kind is Kind.SOFTMAX else 0 for one in self._layout]
        own = sum(math.prod(one.shape) * (one.width - less) for one, less in zip(self._layout, spare, strict=True))
        return self._discrete.num_parameters + own - sum(self._domain.sizes[v] - 1 for v in self._layout.thresholds)

    def table(self, variable: str) -> jax.Array:
        if self._domain.position(spelled(variable), continuous=True) in self._layout.of:
            raise ArgumentError(f"{variable!r} is continuous or has a continuous parent, so it has no table.")
        return self._discrete.table(variable)

    def __getitem__(self, variable: str) -> CPD:
        if not (one := self._layout.of.get(self._domain.position(spelled(variable), continuous=True))):
            return self._discrete[variable]
        flat = namespace(self._coefficients).asarray(self._coefficients)
        return cpd_of(one.kind, one.rows(flat), len(self.states(variable)))

    def replace(self, cpds: Mapping[str, CPD]) -> Network:
        require_mapping(cpds, "replace", "{variable: cpd}")
        self._domain.positions(cpds, continuous=True)
        for name, cpd in cpds.items():
            if not self.states(name) and not _has_continuous_child(cpd):
                raise ModelError(
                    f"{name!r} is continuous, so its CPD must be a LinearGaussian or a Uniform.", variable=name
                )
        return hybrid_network([replace(node, cpd=cpds.get(node.name, node.cpd)) for node in self._nodes()])

    def encode(self, labels: Evidence) -> Data:
        self._check_resolution(data := super().encode(labels))
        return data

    def from_codes(
        self, codes: ArrayLike | None, values: ArrayLike | None = None, *, observed: str | Iterable[str] | None = None
    ) -> Data:
        self._check_resolution(data := super().from_codes(codes, values, observed=observed))
        return data

    def unconstrain(self) -> jax.Array:
        flat, tables = self._flat, self._discrete.unconstrain()
        xp, is_scale = namespace(flat, tables), self._layout.is_scale
        free = xp.where(is_scale, safe_log(xp.where(is_scale, flat, 1)), flat)
        return to_device(xp.concatenate([tables, free]).astype(self._dtype))

    def constrain(self, params: jax.Array) -> Network:
        count, is_scale = self._layout.length, self._layout.is_scale
        if getattr(params, "ndim", None) != 1 or len(params) < count:
            raise ArgumentError(MISFIT)
        tables, free = jnp.split(jnp.asarray(params), [len(params) - count])
        moved = jnp.where(is_scale, jnp.exp(jnp.where(is_scale, free, 0)), free)
        held = self._layout.is_bound | (is_scale & (self._coefficients == 0))
        coefficients = nan_if(self._is_invalid, jnp.where(held, self._coefficients, moved))
        return HybridNetwork(self._discrete.constrain(tables), coefficients, self._layout)

    @property
    def _domain(self) -> Domain:
        return self._layout.domain

    @property
    def _dtype(self) -> np.dtype[Any]:
        return float_dtype(self._coefficients.dtype)

    @property
    def _is_traced(self) -> bool:
        return is_traced(self._coefficients) or self._discrete._is_traced

    @property
    def _is_invalid(self) -> AnyArray:
        in_coefficients = jnp.isnan(flat).any() if is_traced(flat := self._flat) else False
        return in_coefficients | self._discrete._is_invalid

    @property
    def _flat(self) -> AnyArray:
        """The coefficients: float64 on the host, unless they are traced. If one is then invalid, all are NaN."""
        if (flat := self._coefficients).ndim != 1:
            raise ArgumentError(f"This is a stack of networks of shape {flat.shape[:-1]}. Map over it with jax.vmap.")
        return nan_if(self._layout.invalid(flat).any(), flat) if is_traced(flat) else self._host_flat

    @cached_property
    def _host_flat(self) -> AnyArray:
        self._layout.check(flat := np.asarray(self._coefficients, np.float64))
        flat.flags.writeable = False
        return flat

    def _check_resolution(self, data: Data | None = None) -> None:
        """Warn if the dtype is too coarse for this network, which is said once, or for some concrete observations."""
        if is_traced(self._coefficients) or self._coefficients.ndim != 1:
            return
        limits = self._value_limits
        if data is not None and data._measured and not is_traced(data._values):
            resolution.check_values(self._layout, limits, np.asarray(data._values), self._dtype)

    @cached_property
    def _value_limits(self) -> Host:
        flat = np.asarray(self._coefficients, np.float64)
        if self._layout.invalid(flat).any() or resolution.check_means(self._layout, flat, self._dtype):
            return np.full(len(self._domain.continuous), np.inf)
        return resolution.value_limits(self._layout, flat, self._dtype)

    @property
    def _tables(self) -> Expansion:
        """The discrete part, in which a variable with a continuous parent is uniform."""
        if not self._layout.thresholds:
            return self._discrete._expansion
        return self._expanded(self._discrete._entries) if self._discrete._is_traced else self._host_tables

    @cached_property
    def _host_tables(self) -> Expansion:
        return self._expanded(self._discrete._entries)

    def _expanded(self, entries: AnyArray) -> Expansion:
        layout, uniform = self._discrete._structure, np.zeros(len(entries), entries.dtype)
        for v in self._layout.thresholds:
            uniform[layout.span(v)] = 1 / self._domain.sizes[v]
        return expand(layout, namespace(entries).where(uniform > 0, uniform, entries), self._dtype)

    def _bound(self, variable: str) -> CPD:
        if not (one := self._layout.of.get(self._domain.position(spelled(variable), continuous=True))):
            return self._discrete._bound(variable)
        return Regressed(Coefficients(one.kind, one.rows(self._flat).astype(self._dtype)))

    def _refuse(self) -> NoReturn:
        raise ArgumentError(
            f"This needs a network of discrete variables, and this one has the continuous "
            f"{listing(self._domain.continuous, 4)}. jbn.discretize makes one."
        )

    _structure = _parameters = _own_kinds = _expansion = property(_refuse)

    def __reduce__(self) -> tuple[object, ...]:
        return HybridNetwork, (self._discrete, self._coefficients, self._layout)
