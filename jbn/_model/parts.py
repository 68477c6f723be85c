"""The working form of a network: its tables and its regressions, checked and ready for inference."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, Host, as_array, float_dtype, has_tracers, is_traced, namespace, nan_if, widened
from jbn._cpd import CPD, Bound, Partitioned, Regressed, Table, cpd_of, tabulate
from jbn._errors import ArgumentError
from jbn._graph import spelled
from jbn._model.data.cases import Cases
from jbn._model.layout import resolution
from jbn._model.layout.decomposition import expand
from jbn._model.layout.expansion import Expansion, Unnormalized
from jbn._model.layout.regressions import Regressions
from jbn._model.layout.structure import Structure, check_rows, splice
from jbn._model.node import Node
from jbn._model.origins import NO_HINT, Origin, ZerosHint
from jbn._model.variables.domain import Domain
from jbn._runtime import to_device

T = TypeVar("T")


class cached_if_concrete(cached_property[T]):
    """A cached array or `Expansion`. A traced one is not kept, since the model may outlive the trace that made it."""

    def __get__(self, model: object, owner: type | None = None) -> T:  # type: ignore[override]
        if model is None:
            return self  # type: ignore[return-value]
        value = self.func(model)
        if not is_traced(value.entries if isinstance(value, Expansion) else value):
            vars(model)[self.func.__name__] = value
        return value


def unstacked(parameters: AnyArray) -> AnyArray:
    """A flat buffer, provided that it is that of one network and not of a stack."""
    if parameters.ndim != 1:
        raise ArgumentError(f"This is a stack of networks of shape {parameters.shape[:-1]}. Map over it with jax.vmap.")
    return parameters


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class NetworkParts:
    """Get it with `parts_of(net)`, or with `tables_of(net)` if regressions are to be refused.

    A regression is the CPD of a variable that is continuous or has a continuous parent. Every discrete variable has a
    place among the tables. One whose CPD is a regression is a root there, and its table is not read.
    """

    parameters: AnyArray
    """The tables, end to end, as `structure` lays them out."""
    structure: Structure = field(metadata={"static": True})
    custom_cpds: dict[int, CPD]
    """By position. Their places in `parameters` are not read."""
    coefficients: AnyArray
    """Those of the regressions, end to end, as `regressions` lays them out."""
    regressions: Regressions = field(metadata={"static": True})
    zeros_hint: ZerosHint = field(default=NO_HINT, metadata={"static": True})

    @cached_property
    def origin(self) -> Origin:
        return Origin()

    def with_origin(self, origin: Origin) -> "NetworkParts":
        parts = replace(self)
        vars(parts)["origin"] = origin
        return parts

    @property
    def domain(self) -> Domain:
        return self.regressions.domain

    @property
    def dtype(self) -> np.dtype[Any]:
        return float_dtype((self.coefficients if self.regressions.of else self.parameters).dtype)

    @property
    def is_traced(self) -> bool:
        return is_traced(self.parameters, self.coefficients) or bool(self.custom_cpds and has_tracers(self.custom_cpds))

    @property
    def is_invalid(self) -> AnyArray:
        """Under a trace, whether some parameter is invalid. A concrete one raises `ModelError` instead."""
        flat, entries = self.checked_coefficients, self.entries
        in_tables = jnp.isnan(entries[0]) if is_traced(entries) and len(entries) else False
        return jnp.isnan(flat).any() | in_tables if is_traced(flat) else in_tables

    @cached_if_concrete
    def entries(self) -> AnyArray:
        """The tables with each row divided by its sum: float64 on the host, unless they are traced.

        If one traced entry is invalid, all are NaN, so that no pruning can hide it.
        """
        structure = self.structure
        flat = structure.completed(widened(unstacked(self.parameters)))
        if tables := {v: tabulate(cpd, structure.shapes[v]) for v, cpd in self.custom_cpds.items()}:
            flat = splice(structure, flat, tables, self.dtype if is_traced(flat, *tables.values()) else flat.dtype)
        if is_traced(flat):
            return structure.rows.distributions(flat)
        check_rows(structure, flat, updated=True)
        return structure.rows.normalize(flat)

    @cached_if_concrete
    def checked_coefficients(self) -> AnyArray:
        """float64 on the host, unless they are traced. If a traced one is invalid, all are NaN."""
        if is_traced(flat := widened(unstacked(self.coefficients))):
            return nan_if(self.regressions.invalid(flat).any(), flat)
        self.regressions.check(flat)
        flat.flags.writeable = False
        return flat

    @cached_if_concrete
    def expansion(self) -> Expansion:
        """The tables as inference sees them. A discrete variable with a continuous parent is uniform there."""
        expansion = self.expanded(self.entries)
        if not is_traced(self.entries):
            return expansion
        structure, origin = self.structure, self.origin
        is_plain = not (structure.forms or self.custom_cpds or self.regressions.logistic_cpds)
        return replace(
            expansion,
            fixed_support=self._expanded_support(origin.support, ()) or expansion.fixed_support,
            likely_support=self._expanded_support(self.zeros_hint.support(len(self.entries)), self.zeros_hint.replaced),
            zeros_are_constant=origin.zeros_are_constant,
            unnormalized=Unnormalized(self.parameters, origin.kept, origin.replaced) if is_plain else None,
        )

    def _expanded_support(self, support: Host | None, unknown: Iterable[int]) -> bytes | None:
        """From the support of the parameters. Only that of plain tables says which entries are zero."""
        if support is None:
            return None
        structure, possible = self.structure, np.array(support, np.float64)
        for v in {*unknown, *structure.forms, *self.custom_cpds, *self.regressions.logistic_cpds}:
            possible[structure.span(v)] = 1
        return expand(structure, possible, self.dtype).support

    def expanded(self, entries: AnyArray) -> Expansion:
        """The expansion of a network of this structure that has other `entries`."""
        if self.regressions.logistic_cpds:
            uniform = np.zeros(len(entries), entries.dtype)
            for v in self.regressions.logistic_cpds:
                uniform[self.structure.span(v)] = 1 / self.domain.sizes[v]
            entries = namespace(entries).where(uniform > 0, uniform, entries)
        return expand(self.structure, entries, self.dtype)

    def rows(self, v: int) -> AnyArray:
        """A discrete variable's parameters as they are stored, with the axes of any stack in front."""
        flat = as_array(self.parameters)
        return flat[..., self.structure.span(v)].reshape(*flat.shape[:-1], *self.structure.shapes[v])

    def dense(self, v: int) -> AnyArray:
        """A discrete variable's table, whatever its CPD."""
        rows = self.entries[self.structure.span(v)].reshape(self.structure.shapes[v])
        if not (form := self.structure.forms.get(v)):
            return rows
        self.structure.family(v).check_table()
        return form.table(rows)

    def cpd(self, variable: str) -> CPD:
        """A variable's CPD as users know it, with the parameters as they are stored."""
        v = self.domain.position(spelled(variable), continuous=True)
        if regression := self.regressions.of.get(v):
            size = len(self.domain.states_of(variable))
            return cpd_of(regression.kind, regression.rows(as_array(self.coefficients)), size)
        if form := self.structure.forms.get(v):
            return form.cpd(self.rows(v), self.structure.family(v))
        if (custom := self.custom_cpds.get(v)) is None:
            return Table(to_device(self.rows(v)))
        return custom.whole if isinstance(custom, Partitioned) else custom

    def bound(self, variable: str) -> CPD:
        """A variable's CPD with no names or labels in it, so that it also fits a node whose parents are renamed."""
        v = self.domain.position(spelled(variable), continuous=True)
        if regression := self.regressions.of.get(v):
            return Regressed(regression.kind, regression.rows(self.checked_coefficients).astype(self.dtype))
        rows = self.entries[self.structure.span(v)].reshape(self.structure.shapes[v]).astype(self.dtype)
        return Bound(self.structure.forms.get(v), rows, self.custom_cpds.get(v))

    def nodes(self) -> list[Node]:
        states, parents = self.domain.states_of, self.regressions.dag.parents
        return [Node(v, self.bound(v), parents=parents(v), states=states(v) or None) for v in self.domain.names]

    def check_resolution(self, data: Cases | None = None) -> None:
        """Warn if the dtype is too coarse for the regressions (once for each network), or for concrete values."""
        if not self.regressions.of or is_traced(self.coefficients) or self.coefficients.ndim != 1:
            return
        limits = self.value_limits
        if data is not None and data.maybe_measured and not is_traced(data.values):
            resolution.check_values(self.regressions, limits, np.asarray(data.values), self.dtype)

    @cached_property
    def value_limits(self) -> Host:
        """For each continuous variable, the magnitude beyond which the dtype no longer resolves its noise."""
        flat = np.asarray(self.coefficients, np.float64)
        if self.regressions.invalid(flat).any() or resolution.check_means(self.regressions, flat, self.dtype):
            return np.full(len(self.domain.continuous), np.inf)
        return resolution.value_limits(self.regressions, flat, self.dtype)
