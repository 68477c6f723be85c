"""The dynamic network. One ordinary network, the store, holds each CPD once. The two time slices are views of it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, as_array, has_tracers, is_traced
from jbn._cpd import CPD
from jbn._display import table_text
from jbn._errors import ArgumentError, wrong_kind
from jbn._graph import DAG
from jbn._model import BaseModel, Network, NetworkParts, as_network, check_parameters, dtype_of, is_invalid, parts_of
from jbn._model.data import Cases, check_range, data_on_device
from jbn._model.layout import Regressions, Structure, check_values, discrete_part, intern_regressions, intern_structure
from jbn._model.variables import Domain, mixed_domain
from jbn._runtime import cached, to_device
from jbn.dynamic._sequences import Sequences, encode_sequences


class Previous(str):
    """A variable one step earlier, as a parent in the transition. It is the name `"Rain[t-1]"`.

    >>> Previous("Rain").variable
    'Rain'
    """

    variable: str

    def __new__(cls, variable: str) -> Self:
        if not isinstance(variable, str) or isinstance(variable, Previous):
            raise ArgumentError(
                f"Previous takes the name of a variable, not {variable!r}. To look back further, copy the earlier "
                "value into a variable of its own."
            )
        name = super().__new__(cls, f"{variable}[t-1]")
        name.variable = variable
        return name

    def __getnewargs__(self) -> tuple[str]:
        return (self.variable,)


def earlier(variable: str) -> str:
    return str(Previous(variable))


class Template(NamedTuple):
    variables: tuple[str, ...]
    carried: tuple[str, ...]
    """The interface variables: those that the next step depends on."""
    first_names: tuple[str, ...]
    """For each variable, the name in the store of its CPD for the first step."""
    first_parents: tuple[tuple[str, ...], ...]


class View(NamedTuple):
    """A time slice. The step's own variables come first, among the discrete ones and among the continuous."""

    structure: Structure
    regressions: Regressions
    stored: tuple[int, ...]
    """Each variable's position in the store."""
    entries: Host
    coefficients: Host
    """Where its parameters are in the store's buffers."""

    def of(self, entries: AnyArray, flat: AnyArray, custom_cpds: dict[int, CPD] | None = None) -> NetworkParts:
        own = {v: custom_cpds[u] for v, u in enumerate(self.stored) if custom_cpds and u in custom_cpds}
        tables, rows = as_array(entries)[..., self.entries], as_array(flat)[..., self.coefficients]
        return NetworkParts(to_device(tables), self.structure, own, to_device(rows), self.regressions)


@cached
def views(template: Template, tables: Structure, regressions: Regressions) -> tuple[View, View]:
    def view(names: tuple[str, ...], stored_as: tuple[str, ...], parents: tuple[tuple[str, ...], ...]) -> View:
        source, dag = dict(zip(names, stored_as, strict=True)), DAG(dict(zip(names, parents, strict=True)))
        domain = mixed_domain({name: regressions.domain.states_of(source[name]) or None for name in names})
        stored = regressions.domain.positions([source[name] for name in domain.by_position], continuous=True)
        forms = tuple((v, tables.forms[u]) for v, u in enumerate(stored) if u in tables.forms)
        kinds = tuple((v, regressions.of[u].kind) for v, u in enumerate(stored) if u in regressions.of)
        spans = (
            [*map(tables.span, stored[: len(domain.variables)])],
            [regressions.of[u].span for u in stored if u in regressions.of],
        )
        entries, coefficients = (np.r_[0:0, *group].astype(np.int32) for group in spans)
        discrete = intern_structure(domain.discrete, discrete_part(domain, dag), forms)
        return View(discrete, intern_regressions(domain, dag, kinds), stored, entries, coefficients)

    later = (*template.variables, *map(earlier, template.carried))
    first = view(template.variables, template.first_names, template.first_parents)
    return first, view(later, later, tuple(map(regressions.dag.parents, later)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class DynamicNetwork(BaseModel):
    """An immutable dynamic Bayesian network, and a pytree. Build one with `network` or `hidden_markov`."""

    _store: Network
    _template: Template = field(metadata={"static": True})

    _advice = "For sequences, use the functions of jbn.dynamic, or unroll it."

    @property
    def initial(self) -> Network:
        """The first step."""
        return as_network(self._slices[0])

    @property
    def transition(self) -> Network:
        """A later step. In it each `Previous` is a root, with a distribution that means nothing."""
        return as_network(self._slices[1])

    @property
    def num_parameters(self) -> int:
        """The number of free parameters. A CPD that both time slices share counts once."""
        return self._store.num_parameters - sum(
            len(states) - 1 if states else 2 for states in map(self.states, self._template.carried)
        )

    def parents(self, variable: str) -> tuple[str, ...]:
        """A variable's parents in the transition."""
        self._domain.position(variable, continuous=True)
        lagged = {earlier(v): Previous(v) for v in self._template.carried}
        return tuple(lagged.get(parent, parent) for parent in self._store.parents(variable))

    def __getitem__(self, variable: str) -> CPD:
        """A variable's CPD in the transition."""
        self._domain.position(variable, continuous=True)
        return self._store[variable]

    __iter__ = None  # `__getitem__` takes names, so Python must not try it with 0, 1, 2

    def encode(self, labels: Any) -> Any:
        """Turn a sequence into `Data`, or a list of sequences of any lengths into `Sequences`. Both can cross `jit`."""
        if not isinstance(labels, list | tuple):
            return super().encode(labels)
        batch = encode_sequences(self._domain, labels)
        self._check_data(batch.data)
        return Sequences(data_on_device(batch.data), to_device(batch.lengths))

    def unconstrain(self) -> jax.Array:
        """Return finite free parameters for an optimiser. Their layout is private; `constrain` reads them."""
        return self._store.unconstrain()

    def constrain(self, params: jax.Array) -> "DynamicNetwork":
        """Return the network that free parameters stand for. Entries and scales that are zero here stay zero."""
        return DynamicNetwork(self._store.constrain(params), self._template)

    @cached_property
    def _views(self) -> tuple[View, View]:
        store = parts_of(self._store)
        return views(self._template, store.structure, store.regressions)

    @property
    def _slices(self) -> list[NetworkParts]:
        store = parts_of(self._store)
        return [view.of(store.parameters, store.coefficients, store.custom_cpds) for view in self._views]

    @property
    def _domain(self) -> Domain:
        return self._views[0].regressions.domain

    @property
    def _dtype(self) -> np.dtype[Any]:
        return dtype_of(self._store)

    @property
    def _is_traced(self) -> bool:
        return has_tracers(self._store)

    @property
    def _is_invalid(self) -> AnyArray:
        return is_invalid(self._store)

    def _check_data(self, data: Cases) -> None:
        """Refuse concrete evidence that the dtype cannot hold, and warn of measurements that it cannot resolve."""
        check_range(data, self._dtype)
        if data.maybe_measured and not is_traced(data.values) and not self._is_traced:
            store = parts_of(self._store)
            limits = store.value_limits[[*map(store.domain.continuous.index, self._domain.continuous)]]
            check_values(self._views[0].regressions, limits, np.asarray(data.values), self._dtype)

    def _tabulated(self) -> "DynamicNetwork":
        """This network with a table for each custom CPD, whose code need not work in another dtype."""
        store = parts_of(self._store)
        if not store.custom_cpds:
            return self
        tables = replace(store, parameters=to_device(store.entries.astype(self._dtype)), custom_cpds={})
        return DynamicNetwork(as_network(tables), self._template)

    def __reduce__(self) -> tuple[object, ...]:
        return DynamicNetwork, (self._store, self._template)

    def __repr__(self) -> str:
        rows = ((v, ", ".join(self.states(v)) or "(continuous)", ", ".join(self.parents(v))) for v in self.variables)
        title = f"DynamicNetwork: {len(self.variables)} variables, {self.num_parameters} parameters\n"
        return title + table_text(("variable", "states", "parents"), rows, len(self.variables))


def require_dynamic(dbn: object) -> Domain:
    if not isinstance(dbn, DynamicNetwork):
        raise wrong_kind("This needs a DynamicNetwork, from jbn.dynamic.network", dbn)
    check_parameters(dbn)
    return dbn._domain


def template_of(dbn: DynamicNetwork) -> Template:
    return dbn._template


def store_of(dbn: DynamicNetwork) -> Network:
    """The ordinary network that holds each CPD once."""
    return dbn._store
