"""The Bayesian network."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jbn._arrays import AnyArray, is_traced, namespace, nan_if, safe_log
from jbn._cpd.base import CPD, Bound, tabulate
from jbn._cpd.table import Table
from jbn._errors import ArgumentError
from jbn._graph.dag import DAG
from jbn._graph.names import spelled
from jbn._model.arguments import require_mapping
from jbn._model.building import Node, Parts, assemble, check_rows, splice
from jbn._model.decomposition import expand
from jbn._model.display import table_text
from jbn._model.domain import Domain
from jbn._model.expansion import Expansion
from jbn._model.structure import Structure
from jbn._model.variables import OverVariables
from jbn._runtime.placement import to_device

MISFIT = (
    "These parameters do not fit the network. Pass what `unconstrain()` of the same network returned, "
    "or an update of it."
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Network(OverVariables):
    """An immutable Bayesian network. Build one with `network` or `read`.

    It is a pytree whose tables are stacked in one array, so it passes through `jit`, `vmap` and `grad`,
    and the gradient of a function of a network is a `Network` too. To train one, use `unconstrain` and `constrain`.
    If an update leaves an entry negative or NaN, every function raises `ModelError`, or under a trace returns NaN.
    """

    _parameters: jax.Array
    _structure: Structure = field(metadata={"static": True})
    _own_kinds: dict[int, CPD] = field(default_factory=dict)
    """The CPDs of users' own kinds. Their places in `_parameters` are not read."""

    @property
    def dag(self) -> DAG:
        """The graph."""
        return self._structure.dag

    @property
    def num_parameters(self) -> int:
        """The number of free parameters: one fewer than the states, for each row of a table, leaf or cause."""
        shapes = (shape for v, shape in enumerate(self._structure.shapes) if v not in self._own_kinds)
        own = sum(cpd.num_parameters for cpd in self._own_kinds.values())
        return own + sum(math.prod(shape[:-1]) * (shape[-1] - 1) for shape in shapes)

    def parents(self, variable: str) -> tuple[str, ...]:
        """A variable's parents, in the order of its table's axes."""
        return self.dag.parents(variable)

    def table(self, variable: str) -> jax.Array:
        """A variable's dense table, `[*parents, states]`. One of over 2^26 entries is not made from a compact CPD."""
        v = self._domain.position(spelled(variable))
        if v not in self._structure.forms and v not in self._own_kinds:
            return to_device(self._rows(v))
        # Scaling a row changes no result, so each row of a gradient has a negative entry or is all zero.
        flat = self._structure.completed(self._single)
        is_gradient = (flat < 0).any() | ~self._structure.rows.totals(flat).astype(bool).all()
        if is_traced(flat):
            return jnp.where(is_gradient, np.nan, self._dense(v)).astype(self._dtype)
        if is_gradient:
            raise ArgumentError(
                f"This is a gradient, and {variable!r} has a compact CPD with no table of derivatives. "
                f"Those in its parameters are gradient[{variable!r}]."
            )
        return to_device(self._dense(v).astype(self._dtype))

    def __getitem__(self, variable: str) -> CPD:
        """A variable's CPD."""
        v = self._domain.position(spelled(variable))
        if form := self._structure.forms.get(v):
            return form.cpd(self._rows(v), self._structure.family(v))
        return self._own_kinds[v] if v in self._own_kinds else Table(self.table(variable))

    __iter__ = None  # `__getitem__` takes names, so Python must not try it with 0, 1, 2

    def replace(self, cpds: Mapping[str, CPD]) -> "Network":
        """Return a copy in which some variables have new CPDs, of any kind, over the same parents."""
        require_mapping(cpds, "replace", "{variable: cpd}")
        changes = {self._domain.position(variable): cpd for variable, cpd in cpds.items()}
        return Network(*assemble(self._structure, changes, self._parts))

    def unconstrain(self) -> jax.Array:
        """Return finite free parameters for an optimiser. Their layout is private; `constrain` reads them."""
        if self._parameters.ndim > 1:
            return jax.vmap(Network.unconstrain)(self)
        invalid = self._is_invalid
        logits = to_device(nan_if(invalid, safe_log(self._structure.completed(self._parameters))))
        if not self._own_kinds:
            return logits
        return ravel_pytree([logits, {v: cpd.unconstrain() for v, cpd in self._own_kinds.items()}])[0]

    def constrain(self, params: jax.Array) -> "Network":
        """Return the network that free parameters stand for. Entries and scales that are zero here stay zero."""
        count, own = len(self._single), {}
        if self._own_kinds:
            flat, unravel = ravel_pytree({v: cpd.unconstrain() for v, cpd in self._own_kinds.items()})
        if getattr(params, "shape", None) != (count + (len(flat) if self._own_kinds else 0),):
            raise ArgumentError(MISFIT)
        if self._own_kinds:
            free = unravel(params[count:].astype(flat.dtype))
            params, own = params[:count], {v: cpd.constrain(free[v]) for v, cpd in self._own_kinds.items()}
        support = self._structure.completed(self._parameters) > 0
        entries = nan_if(self._is_invalid, self._structure.rows.softmax(jnp.asarray(params), support))
        return Network(entries, self._structure, own)

    @property
    def _domain(self) -> Domain:
        return self._structure.domain

    @property
    def _parts(self) -> Parts:
        return Parts(self._single, self._structure, self._own_kinds)

    @property
    def _is_traced(self) -> bool:
        return is_traced(self._parameters, *(jax.tree.leaves(self._own_kinds) if self._own_kinds else ()))

    @property
    def _is_invalid(self) -> AnyArray:
        """Under a trace, whether some parameter is invalid. A concrete one raises `ModelError` instead."""
        return jnp.isnan(entries[0]) if is_traced(entries := self._entries) and len(entries) else False

    @property
    def _entries(self) -> AnyArray:
        """The flat buffer with each row divided by its sum: float64 on the host, unless it is traced.

        If one traced entry is invalid, all are NaN, so that no pruning can hide it.
        """
        # A traced result is never cached: it may belong to an inner trace that this network outlives.
        return self._normalized() if self._is_traced else self._host_entries

    @property
    def _expansion(self) -> Expansion:
        return expand(self._structure, self._entries, self._dtype) if self._is_traced else self._host_expansion

    @cached_property
    def _host_entries(self) -> AnyArray:
        return self._normalized()

    @cached_property
    def _host_expansion(self) -> Expansion:
        return expand(self._structure, self._entries, self._dtype)

    def _normalized(self) -> AnyArray:
        structure = self._structure
        flat = structure.completed(self._single if is_traced(self._single) else np.asarray(self._single, np.float64))
        if tables := {v: tabulate(cpd, structure.shapes[v]) for v, cpd in self._own_kinds.items()}:
            flat = splice(structure, flat, tables, self._dtype if self._is_traced else flat.dtype)
        if is_traced(flat):
            return nan_if(structure.rows.has_fault(flat), structure.rows.normalize(flat))
        check_rows(structure, flat, updated=True)
        return structure.rows.normalize(flat)

    def _rows(self, v: int) -> AnyArray:
        flat = namespace(self._parameters).asarray(self._parameters)
        return flat[..., self._structure.span(v)].reshape(*flat.shape[:-1], *self._structure.shapes[v])

    def _dense(self, v: int) -> AnyArray:
        rows = self._entries[self._structure.span(v)].reshape(self._structure.shapes[v])
        if not (form := self._structure.forms.get(v)):
            return rows
        self._structure.family(v).check_table()
        return form.table(rows)

    def _bound(self, variable: str) -> CPD:
        """A variable's CPD in a form that fits renamed parents too."""
        v = self._domain.position(variable)
        rows = self._entries[self._structure.span(v)].reshape(self._structure.shapes[v]).astype(self._dtype)
        return Bound(self._structure.forms.get(v), rows, self._own_kinds.get(v))

    def _nodes(self) -> list[Node]:
        return [Node(v, self._bound(v), parents=self.parents(v), states=self.states(v) or None) for v in self.variables]

    def __reduce__(self) -> tuple[object, ...]:
        return Network, (self._parameters, self._structure, self._own_kinds)

    def __repr__(self) -> str:
        counts = f"{len(self.variables)} variables, {len(self.dag.edges)} edges, {self.num_parameters} parameters"
        rows = ((v, ", ".join(self.states(v)) or "(continuous)", ", ".join(self.parents(v))) for v in self.variables)
        return f"Network: {counts}\n" + table_text(("variable", "states", "parents"), rows, len(self.variables))
