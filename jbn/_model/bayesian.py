"""The Bayesian network."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arguments import require_mapping
from jbn._arrays import AnyArray, as_array, float_dtype, is_traced, namespace, nan_if, safe_log
from jbn._cpd import CPD, Bound
from jbn._display import table_text
from jbn._errors import ArgumentError, listing
from jbn._graph import DAG, spelled
from jbn._model.base import BaseModel
from jbn._model.building import build
from jbn._model.data.cases import Cases
from jbn._model.data.frames import Library
from jbn._model.editing.methods import Editing
from jbn._model.editing.nodes import from_nodes, listed
from jbn._model.layout.expansion import Expansion
from jbn._model.layout.regressions import Regressions
from jbn._model.layout.structure import Structure
from jbn._model.node import Node
from jbn._model.origins import NO_HINT, Origin, ZerosHint
from jbn._model.parts import NetworkParts
from jbn._model.reading.frame import cpd_frame
from jbn._model.reading.nodes import Nodes, with_caption
from jbn._model.variables.domain import Domain
from jbn._runtime import to_device

_WIDEST_STATES = 64
_MISFIT = (
    "These parameters do not fit the network. Pass what `unconstrain()` of the same network returned, "
    "or an update of it."
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Network(BaseModel, Editing):
    """An immutable Bayesian network. Build one with `network` or `read`.

    It is a pytree whose tables are stacked in one array, so it passes through `jit`, `vmap` and `grad`,
    and the gradient of a function of a network is a `Network` too. To train one, use `unconstrain` and `constrain`.
    If an update leaves an entry negative or NaN, every function raises `ModelError`, or under a trace returns NaN.
    """

    _parameters: jax.Array
    _structure: Structure = field(metadata={"static": True})
    _custom_cpds: dict[int, CPD] = field(default_factory=dict)
    _coefficients: jax.Array | None = None
    _regressions: Regressions | None = field(default=None, metadata={"static": True})
    """The fields are those of `NetworkParts`, but these two are None if there are no regressions."""
    _zeros_hint: ZerosHint = field(default=NO_HINT, metadata={"static": True})

    def __post_init__(self) -> None:
        vars(self)["_zeros_hint"] = self._zeros_hint.updated(self._parameters)

    @property
    def dag(self) -> DAG:
        """The graph."""
        return (self._regressions or self._structure).dag

    @property
    def num_parameters(self) -> int:
        """The number of free parameters: one fewer than the states, for each row of a table, leaf or cause."""
        others = self._custom_cpds | (self._regressions.of if self._regressions else {})
        tables = (shape for v, shape in enumerate(self._structure.shapes) if v not in others)
        in_tables = sum(math.prod(shape[:-1]) * (shape[-1] - 1) for shape in tables)
        return in_tables + sum(cpd.num_parameters for cpd in others.values())

    @property
    def nodes(self) -> Nodes:
        """The `Node`s, from which `network` builds this network again. A name or a position picks one."""
        return Nodes(self._parts)

    def parents(self, variable: str) -> tuple[str, ...]:
        """A variable's parents, in the order of its table's axes."""
        return self.dag.parents(variable)

    def table(self, variable: str) -> jax.Array:
        """A variable's dense table, `[*parents, states]`. One of over 2^26 entries is not made from a compact CPD."""
        parts, structure, v = self._parts, self._structure, self._domain.position(spelled(variable), continuous=True)
        if v in parts.regressions.of:
            raise ArgumentError(f"{variable!r} is continuous or has a continuous parent, so it has no table.")
        if v not in structure.forms and v not in self._custom_cpds:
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

    def to_frame(self, variable: str, *, library: Library = "pandas") -> Any:
        """Return a variable's CPD as a frame, with a row for each configuration of its discrete parents.

        A table has a column for each state. A regression has one for each numeric parent, and then its `bias` and other
        parameters. The discrete parents are the index in pandas, and the first columns in "polars" or "pyarrow".
        """
        return cpd_frame(self._parts, variable, library, self.table)

    def __getitem__(self, variable: str) -> CPD:
        """A variable's CPD, which prints with its labels."""
        return with_caption(self._parts.cpd(variable), self._parts, variable)

    __iter__ = None  # `__getitem__` takes names, so Python must not try it with 0, 1, 2

    def replace(self, cpds: Mapping[str, CPD]) -> "Network":
        """Return a copy in which some variables have new CPDs, of any kind, over the same parents."""
        require_mapping(cpds, "replace", "{variable: cpd}")
        return as_network(build(self._domain, self.dag, cpds, self._parts))

    def unconstrain(self) -> jax.Array:
        """Return finite free parameters for an optimiser. Their layout is private; `constrain` reads them."""
        if self._parameters.ndim > 1:
            return jax.vmap(Network.unconstrain)(self)
        pieces = [nan_if(self._is_invalid, safe_log(self._structure.completed(self._parameters)))]
        pieces += [leaf.ravel() for leaf in self._custom_parameters()[0]]
        if self._regressions:
            pieces.append(self._regressions.unconstrain(self._parts.checked_coefficients).astype(self._dtype))
        return to_device(namespace(*pieces).concatenate(pieces))

    def constrain(self, params: jax.Array) -> "Network":
        """Return the network that free parameters stand for. Entries and scales that are zero here stay zero."""
        parts, regressions, coefficients = self._parts, self._regressions, None
        leaves, tree = self._custom_parameters()
        ends = [*itertools.accumulate([len(self._single), *(leaf.size for leaf in leaves), parts.regressions.num_free])]
        if getattr(params, "shape", None) != (ends[-1],):
            raise ArgumentError(_MISFIT)
        flat, invalid = as_array(params), parts.is_invalid
        logits, *pieces, free = (flat[start:end] for start, end in itertools.pairwise([0, *ends]))
        leaves = [to_device(x.reshape(leaf.shape).astype(leaf.dtype)) for x, leaf in zip(pieces, leaves, strict=True)]
        custom_cpds = {v: self._custom_cpds[v].constrain(x) for v, x in tree.unflatten(leaves).items()}
        if regressions:
            coefficients = to_device(nan_if(invalid, regressions.constrain(as_array(parts.coefficients), free)))
        support = self._structure.completed(self._parameters) > 0
        entries = nan_if(invalid, self._structure.rows.softmax(logits, support))
        net = Network(entries, self._structure, custom_cpds, coefficients, regressions, self._zeros_hint)
        origin = Origin(None if is_traced(support) else support, zeros_are_constant=True)
        return as_network(net._parts.with_origin(origin)) if is_traced(entries) else net

    def _custom_parameters(self) -> tuple[list[AnyArray], jax.tree_util.PyTreeDef]:
        """The free parameters of the custom CPDs, as the leaves and the structure of a dict by position."""
        leaves, tree = jax.tree.flatten({v: cpd.unconstrain() for v, cpd in self._custom_cpds.items()})
        return [*map(as_array, leaves)], tree

    @cached_property
    def _parts(self) -> NetworkParts:
        coefficients = self._coefficients if self._regressions else np.zeros(0, self._parameters.dtype)
        regressions = self._regressions or self._structure.no_regressions
        tables = self._parameters, self._structure, self._custom_cpds
        return NetworkParts(*tables, coefficients, regressions, self._zeros_hint)

    @property
    def _domain(self) -> Domain:
        return (self._regressions or self._structure).domain

    @property
    def _dtype(self) -> np.dtype[Any]:
        return self._parts.dtype

    @classmethod
    def _of(cls, parts: NetworkParts) -> "Network":
        return as_network(parts)

    @property
    def _expansion(self) -> Expansion:
        return tables_of(self).expansion

    def _check_data(self, data: Cases) -> None:
        self._parts.check_resolution(data)

    def __reduce__(self) -> tuple[object, ...]:
        return Network, (self._parameters, self._structure, self._custom_cpds, self._coefficients, self._regressions)

    def __repr__(self) -> str:
        counts = f"{len(self.variables)} variables, {len(self.dag.edges)} edges, {self.num_parameters} parameters"
        rows = ((v, _states_text(self.states(v)), ", ".join(self.parents(v))) for v in self.variables)
        return f"Network: {counts}\n" + table_text(("variable", "states", "parents"), rows, len(self.variables))


def _states_text(states: tuple[str, ...]) -> str:
    if len(text := ", ".join(states)) <= _WIDEST_STATES:
        return text or "(continuous)"
    return f"{text[: _WIDEST_STATES - 20]}... ({len(states):,} states)"


def network(nodes: Iterable[Node]) -> Network:
    """Validate nodes, given in any order, and build their network.

    Rows that sum to within 0.01 of 1 are renormalised. Of traced tables only the shape is checked.

    >>> from jbn import Table
    >>> rain = Node("Rain", Table([0.8, 0.2]), states=["no", "yes"])
    >>> wet = Node("Wet", Table([[0.9, 0.1], [0.2, 0.8]]), parents=["Rain"], states=["no", "yes"])
    >>> network([rain, wet])
    Network: 2 variables, 1 edges, 3 parameters
    variable  states   parents
    Rain      no, yes
    Wet       no, yes  Rain
    """
    return as_network(from_nodes(listed(nodes, "network")))


def tabulated(net: Network, *, keep_compact: bool = False) -> Network:
    """The same distribution with tables in place of custom CPDs, and of compact ones unless they are to be kept."""
    parts = tables_of(net)
    others = [*parts.custom_cpds, *(() if keep_compact else parts.structure.forms)]
    return net.replace({net.variables[v]: Bound(None, parts.dense(v)) for v in others}) if others else net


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
    coefficients, regressions = (parts.coefficients, parts.regressions) if parts.regressions.of else (None, None)
    net = Network(parts.parameters, parts.structure, parts.custom_cpds, coefficients, regressions, parts.zeros_hint)
    vars(net)["_parts"] = parts  # with what it has cached, and has warned of
    return net


def with_regressions(discrete: Network, coefficients: AnyArray, regressions: Regressions) -> Network:
    """The tables of one network with other regressions, whose dtype they take. With none, it is that network."""
    if not regressions.of:
        return discrete
    if float_dtype(discrete._parameters.dtype) != coefficients.dtype:
        discrete = jax.tree.map(lambda leaf: to_device(as_array(leaf).astype(coefficients.dtype)), discrete)
    return replace(discrete, _coefficients=to_device(coefficients), _regressions=regressions)
