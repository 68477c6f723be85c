"""The Bayesian network."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jbn._arguments import require_mapping
from jbn._arrays import AnyArray, is_traced, namespace, nan_if, safe_log
from jbn._cpd import CPD, Table, cpd_of, has_continuous_child
from jbn._display import table_text
from jbn._errors import ArgumentError, ModelError, listing
from jbn._graph import DAG, spelled
from jbn._model.base import BaseModel
from jbn._model.building import Tables, assemble
from jbn._model.data.cases import Cases
from jbn._model.hybrid_building import hybrid_parts
from jbn._model.layout.expansion import Expansion
from jbn._model.layout.regressions import Regressions
from jbn._model.layout.structure import Structure
from jbn._model.parts import NetworkParts, parts_from
from jbn._model.variables.domain import Domain
from jbn._runtime import to_device

_MISFIT = (
    "These parameters do not fit the network. Pass what `unconstrain()` of the same network returned, "
    "or an update of it."
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Network(BaseModel):
    """An immutable Bayesian network. Build one with `network` or `read`.

    It is a pytree whose tables are stacked in one array, so it passes through `jit`, `vmap` and `grad`,
    and the gradient of a function of a network is a `Network` too. To train one, use `unconstrain` and `constrain`.
    If an update leaves an entry negative or NaN, every function raises `ModelError`, or under a trace returns NaN.
    """

    _parameters: jax.Array
    _structure: Structure = field(metadata={"static": True})
    _own_kinds: dict[int, CPD] = field(default_factory=dict)
    _coefficients: jax.Array | None = None
    _regressions: Regressions | None = field(default=None, metadata={"static": True})
    """The fields are those of `NetworkParts`, but the last two are None if there are no regressions."""

    @property
    def dag(self) -> DAG:
        """The graph."""
        return (self._regressions or self._structure).dag

    @property
    def num_parameters(self) -> int:
        """The number of free parameters: one fewer than the states, for each row of a table, leaf or cause."""
        regressions, shapes = self._regressions or self._structure.no_regressions, enumerate(self._structure.shapes)
        tables = (shape for v, shape in shapes if v not in self._own_kinds and v not in regressions.of)
        others = sum(cpd.num_parameters for cpd in (*self._own_kinds.values(), *regressions))
        return others + sum(math.prod(shape[:-1]) * (shape[-1] - 1) for shape in tables)

    def parents(self, variable: str) -> tuple[str, ...]:
        """A variable's parents, in the order of its table's axes."""
        return self.dag.parents(variable)

    def table(self, variable: str) -> jax.Array:
        """A variable's dense table, `[*parents, states]`. One of over 2^26 entries is not made from a compact CPD."""
        parts, structure, v = self._parts, self._structure, self._domain.position(spelled(variable), continuous=True)
        if v in parts.regressions.of:
            raise ArgumentError(f"{variable!r} is continuous or has a continuous parent, so it has no table.")
        if v not in structure.forms and v not in self._own_kinds:
            return to_device(parts.rows(v))
        # Scaling a row changes no result, so each row of a gradient has a negative entry or is all zero.
        flat = structure.completed(self._single)
        is_gradient = (flat < 0).any() | ~structure.rows.totals(flat).astype(bool).all()
        if is_traced(flat):
            return jnp.where(is_gradient, np.nan, parts.dense(v)).astype(self._dtype)
        if is_gradient:
            raise ArgumentError(
                f"This is a gradient, and {variable!r} has a compact CPD with no table of derivatives. "
                f"Those in its parameters are gradient[{variable!r}]."
            )
        return to_device(parts.dense(v).astype(self._dtype))

    def __getitem__(self, variable: str) -> CPD:
        """A variable's CPD."""
        parts, v = self._parts, self._domain.position(spelled(variable), continuous=True)
        if one := parts.regressions.of.get(v):
            flat = namespace(parts.coefficients).asarray(parts.coefficients)
            return cpd_of(one.kind, one.rows(flat), len(self.states(variable)))
        if form := self._structure.forms.get(v):
            return form.cpd(parts.rows(v), self._structure.family(v))
        return self._own_kinds[v] if v in self._own_kinds else Table(self.table(variable))

    __iter__ = None  # `__getitem__` takes names, so Python must not try it with 0, 1, 2

    def replace(self, cpds: Mapping[str, CPD]) -> "Network":
        """Return a copy in which some variables have new CPDs, of any kind, over the same parents."""
        require_mapping(cpds, "replace", "{variable: cpd}")
        changes = {self._domain.position(variable, continuous=True): cpd for variable, cpd in cpds.items()}
        if not self._regressions:
            return Network(*assemble(self._structure, changes, self._parts.tables))
        for name, cpd in cpds.items():
            if not self.states(name) and not has_continuous_child(cpd):
                problem = f"{name!r} is continuous, so its CPD must be a LinearGaussian or a Uniform."
                raise ModelError(problem, variable=name)
        nodes = [replace(node, cpd=cpds.get(node.name, node.cpd)) for node in self._parts.nodes()]
        return as_network(hybrid_parts(nodes))

    def unconstrain(self) -> jax.Array:
        """Return finite free parameters for an optimiser. Their layout is private; `constrain` reads them."""
        if self._parameters.ndim > 1:
            return jax.vmap(Network.unconstrain)(self)
        parts = self._parts
        free = to_device(nan_if(parts.is_invalid, safe_log(self._structure.completed(self._parameters))))
        if self._own_kinds:
            free = ravel_pytree([free, {v: cpd.unconstrain() for v, cpd in self._own_kinds.items()}])[0]
        if not self._regressions:
            return free
        flat, is_scale = parts.checked_coefficients, self._regressions.is_scale
        xp = namespace(flat, free)
        coefficients = xp.where(is_scale, safe_log(xp.where(is_scale, flat, 1)), flat)
        return to_device(xp.concatenate([free, coefficients]).astype(self._dtype))

    def constrain(self, params: jax.Array) -> "Network":
        """Return the network that free parameters stand for. Entries and scales that are zero here stay zero."""
        parts, regressions, custom, coefficients = self._parts, self._regressions, {}, None
        num_entries = num_in_tables = len(self._single)
        if self._own_kinds:
            flat, unravel = ravel_pytree({v: cpd.unconstrain() for v, cpd in self._own_kinds.items()})
            num_in_tables += len(flat)
        if getattr(params, "shape", None) != (num_in_tables + parts.regressions.length,):
            raise ArgumentError(_MISFIT)
        params, invalid = jnp.asarray(params), parts.is_invalid
        if self._own_kinds:
            free = unravel(params[num_entries:num_in_tables].astype(flat.dtype))
            custom = {v: cpd.constrain(free[v]) for v, cpd in self._own_kinds.items()}
        if regressions:
            free, is_scale = params[num_in_tables:], regressions.is_scale
            moved = jnp.where(is_scale, jnp.exp(jnp.where(is_scale, free, 0)), free)
            held = regressions.is_bound | (is_scale & (parts.coefficients == 0))
            coefficients = nan_if(invalid, jnp.where(held, parts.coefficients, moved))
        support = self._structure.completed(self._parameters) > 0
        logits = params if len(params) == num_entries else params[:num_entries]
        entries = nan_if(invalid, self._structure.rows.softmax(logits, support))
        return Network(entries, self._structure, custom, coefficients, regressions)

    @cached_property
    def _parts(self) -> NetworkParts:
        coefficients = self._coefficients if self._regressions else np.zeros(0, self._parameters.dtype)
        regressions = self._regressions or self._structure.no_regressions
        return NetworkParts(self._parameters, self._structure, self._own_kinds, coefficients, regressions)

    @property
    def _domain(self) -> Domain:
        return (self._regressions or self._structure).domain

    @property
    def _dtype(self) -> np.dtype[Any]:
        return self._parts.dtype

    @property
    def _is_invalid(self) -> AnyArray:
        return self._parts.is_invalid

    @property
    def _expansion(self) -> Expansion:
        return tables_of(self).expansion

    def _check_data(self, data: Cases) -> None:
        self._parts.check_resolution(data)

    def __reduce__(self) -> tuple[object, ...]:
        return Network, (self._parameters, self._structure, self._own_kinds, self._coefficients, self._regressions)

    def __repr__(self) -> str:
        counts = f"{len(self.variables)} variables, {len(self.dag.edges)} edges, {self.num_parameters} parameters"
        rows = ((v, ", ".join(self.states(v)) or "(continuous)", ", ".join(self.parents(v))) for v in self.variables)
        return f"Network: {counts}\n" + table_text(("variable", "states", "parents"), rows, len(self.variables))


def is_hybrid(model: object) -> TypeGuard[Network]:
    """Whether this is a network with continuous variables."""
    return isinstance(model, Network) and model._regressions is not None


def parts_of(net: Network) -> NetworkParts:
    return net._parts


def tables_of(net: Network) -> NetworkParts:
    """For code that reads only the tables, and would mistake them for the whole of a hybrid network."""
    if net._regressions:
        raise ArgumentError(
            f"This needs a network of discrete variables, and this one has the continuous "
            f"{listing(net._domain.continuous, 4)}. jbn.discretize makes one."
        )
    return net._parts


def as_network(parts: NetworkParts) -> Network:
    regressions = (parts.coefficients, parts.regressions) if parts.regressions.of else (None, None)
    net = Network(parts.parameters, parts.structure, parts.custom_cpds, *regressions)
    vars(net)["_parts"] = parts  # with what it has cached, and has warned of
    return net


def with_regressions(discrete: Network, coefficients: AnyArray, regressions: Regressions) -> Network:
    """The tables of one network, with other regressions or none."""
    tables = Tables(discrete._parameters, discrete._structure, discrete._own_kinds)
    return as_network(parts_from(tables, coefficients, regressions))
