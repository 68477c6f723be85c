"""The Markov network: a distribution in proportion to a product of factors."""

import bisect
import graphlib
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, as_array, float_dtype, is_traced, namespace, nan_if, safe_log, widened
from jbn._cpd import Rows
from jbn._display import table_text
from jbn._errors import TRAINING_ADVICE, AccuracyWarning, ArgumentError, ModelError, listing, warn, wrong_kind
from jbn._graph import Graph
from jbn._model.base import BaseModel, is_invalid
from jbn._model.bayesian import Network, tables_of
from jbn._model.layout.expansion import Expansion, with_auxiliaries
from jbn._model.layout.structure import Structure
from jbn._model.origins import NO_HINT, ZerosHint
from jbn._model.parts import cached_if_concrete
from jbn._model.results.factor import Factor, joint_domain
from jbn._model.variables.domain import Domain
from jbn._runtime import cached, to_device

Scopes = tuple[tuple[int, ...], ...]


def markov_network(factors: Iterable[Factor] | Network) -> "MarkovNetwork":
    """Build the undirected model of some factors, whose states are matched by label, or of a Bayesian network.

    >>> agree = [[2, 1], [1, 2]]
    >>> markov_network([Factor({"A": [0, 1], "B": [0, 1]}, agree), Factor({"B": [0, 1], "C": [0, 1]}, agree)])
    MarkovNetwork: 3 variables, 2 factors
    factor  variables
    0       A, B
    1       B, C
    """
    if isinstance(factors, Network):
        families, invalid = tables_of(factors).structure.families, is_invalid(factors)
        return from_tables(factors._domain, families, [nan_if(invalid, factors.table(v)) for v in factors.variables])
    listed = list(factors) if isinstance(factors, Iterable) else [factors]
    for factor in listed:
        if not isinstance(factor, Factor):
            raise wrong_kind("A Markov network is built from Factor objects or from a Network", factor)
        if factor._batch_shape:
            raise ArgumentError(f"A Markov network is built from Factor objects with no batch axes, not {factor!r}.")
    domain = joint_domain(listed)
    scopes = tuple(domain.positions(factor.variables) for factor in listed)
    return from_tables(domain, scopes, [f._spread(domain.select(s)) for f, s in zip(listed, scopes, strict=True)])


def from_tables(domain: Domain, scopes: Scopes, tables: list[AnyArray]) -> "MarkovNetwork":
    if not domain.variables or not scopes:
        raise ModelError("A Markov network needs at least one variable and one factor.")
    dtype = float_dtype(*(table.dtype for table in tables))
    tables = [*map(as_array, tables)]
    narrow = []
    for number, (scope, table) in enumerate(zip(scopes, tables, strict=True)):
        if not is_traced(table) and (bad := _invalid(table, dtype)).any():
            raise _fault(domain, number, scope, table.flat[bad.argmax()], dtype)
        if not is_traced(table) and table.any():
            least, most = float(table[table > 0].min()), float(table.max())
            if least < float(np.finfo(dtype).tiny) * max(most, 1):
                narrow.append(f"factor {number} runs from {least:g} to {most:g}")
    if narrow:
        warn(
            f"The potentials exceed the range of {dtype}, so the smallest may count as zero: {narrow[0]}. "
            "Turn on JAX's x64 setting.",
            AccuracyWarning,
        )
    flat = namespace(*tables).concatenate([table.ravel() for table in tables]).astype(dtype)
    if is_traced(flat):  # concrete tables were checked above
        flat = nan_if(_invalid(flat, dtype).any(), flat)
    return MarkovNetwork(to_device(flat), domain, scopes)


def potentials_of(net: "MarkovNetwork") -> tuple[Scopes, AnyArray]:
    """The factors' scopes, and their entries end to end, in the layout of `unconstrain`."""
    return net._scopes, nan_if(net._is_invalid, widened(net._single))


def _invalid(potentials: AnyArray, dtype: np.dtype[Any]) -> AnyArray:
    return ~((potentials >= 0) & (potentials <= np.finfo(dtype).max))


def _fault(
    domain: Domain, number: int, scope: tuple[int, ...], value: float, dtype: np.dtype[Any], advice: str = ""
) -> ModelError:
    names = [domain.variables[v] for v in scope]
    return ModelError(
        f"Factor {number}, over {listing(names)}, holds {value:g}. Potentials must not be negative, and must be "
        f"finite in {dtype}. {advice}".rstrip(),
        variable=names[-1] if names else None,
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class MarkovNetwork(BaseModel):
    """An immutable undirected model, and a pytree. Build one with `markov_network` or `read`."""

    _parameters: jax.Array
    _variables: Domain = field(metadata={"static": True})
    _scopes: Scopes = field(metadata={"static": True})
    _zeros_hint: ZerosHint = field(default=NO_HINT, metadata={"static": True})

    def __post_init__(self) -> None:
        vars(self)["_zeros_hint"] = self._zeros_hint.updated(self._parameters)

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The potentials. Of a gradient, they hold the derivatives."""
        flat, factors = as_array(self._parameters), []
        for scope, (start, end) in zip(self._scopes, itertools.pairwise(self._layout.offsets), strict=True):
            over = self._domain.select(scope)
            values = flat[..., start:end].reshape((*flat.shape[:-1], *over.sizes))
            factors.append(Factor.tree_unflatten((over, "pandas"), [to_device(values)]))
        return tuple(factors)

    @cached_property
    def graph(self) -> Graph:
        """The graph that joins the variables of each factor, for separation and Markov blankets."""
        names = ([self.variables[v] for v in scope] for scope in self._scopes)
        return Graph([pair for scope in names for pair in itertools.combinations(scope, 2)], variables=self.variables)

    @property
    def num_parameters(self) -> int:
        """The number of entries of the factors. Not all of them change the distribution."""
        return self._layout.offsets[-1]

    def unconstrain(self) -> jax.Array:
        """Return finite free parameters for an optimiser. Their layout is private; `constrain` reads them."""
        return to_device(nan_if(self._is_invalid, safe_log(self._parameters)))

    def constrain(self, params: jax.Array) -> "MarkovNetwork":
        """Return the model that free parameters stand for. Entries that are zero in this one stay zero."""
        if getattr(params, "shape", None) != self._single.shape:
            raise ArgumentError(
                "These parameters do not fit the model. Pass its `unconstrain()`, or an update of that."
            )
        xp = namespace(params, self._parameters)
        with np.errstate(over="ignore"):
            potentials = nan_if(self._is_invalid, xp.where(as_array(self._parameters) > 0, xp.exp(params), 0))
            return MarkovNetwork(to_device(potentials), self._variables, self._scopes, self._zeros_hint)

    @property
    def _domain(self) -> Domain:
        return self._variables

    @property
    def _layout(self) -> "_Layout":
        return _lay_out(self._variables, self._scopes)

    @property
    def _is_invalid(self) -> AnyArray:
        """Under a trace, whether some potential is invalid. A concrete one raises `ModelError` instead."""
        flat = as_array(self._parameters)
        bad = _invalid(flat, self._dtype)
        if is_traced(flat):
            return bad.any(-1, keepdims=bad.ndim > 1)
        if bad.any():
            number = bisect.bisect(self._layout.offsets, bad.argmax() % bad.shape[-1]) - 1
            value = flat.flat[bad.argmax()]
            raise _fault(self._domain, number, self._scopes[number], value, self._dtype, TRAINING_ADVICE)
        return False

    @cached_if_concrete
    def _expansion(self) -> Expansion:
        """Each factor is divided by its largest entry, since the engine guards against underflow only."""
        layout, flat = self._layout, nan_if(self._is_invalid, widened(self._single))
        xp, peaks = namespace(flat), layout.factors.maxima(flat)
        peaks = xp.where(peaks > 0, peaks, 1)
        entries = xp.append(flat / peaks[layout.factors.row_of], 1)[layout.sources]
        everything = tuple(range(len(layout.structure.families)))
        support = self._zeros_hint.support(len(flat)) if is_traced(flat) else None
        return Expansion(
            layout.structure,
            entries,
            self._dtype,
            len(self.variables),
            everything,
            log_scale=xp.log(peaks).sum(),
            likely_support=None if support is None else bytes(np.append(support, True)[layout.sources]),
        )

    def __reduce__(self) -> tuple[object, ...]:
        return MarkovNetwork, (self._parameters, self._variables, self._scopes)

    def __repr__(self) -> str:
        rows = ((i, ", ".join(self.variables[v] for v in scope)) for i, scope in enumerate(self._scopes))
        title = f"MarkovNetwork: {len(self.variables)} variables, {len(self._scopes)} factors\n"
        return title + table_text(("factor", "variables"), rows, len(self._scopes))


class _Layout(NamedTuple):
    offsets: list[int]
    factors: Rows
    """Each factor as one row of the flat buffer."""
    structure: Structure
    sources: Host
    """For each entry of the structure's tables, its index among the parameters, or -1 for a constant 1."""


@cached
def _lay_out(domain: Domain, scopes: Scopes) -> _Layout:
    """Make each factor the table of its last variable if the graph stays acyclic, or else of an auxiliary child.

    Many Markov networks are Bayesian ones in disguise. Ancestral sampling then gives Gibbs chains a feasible start.
    """
    lengths = [math.prod(domain.sizes[v] for v in scope) for scope in scopes]
    offsets = [0, *itertools.accumulate(lengths)]
    owned = {scopes[i][-1]: i for i in sorted(range(len(scopes)), key=lengths.__getitem__) if scopes[i]}
    try:
        graphlib.TopologicalSorter({v: scopes[i][:-1] for v, i in owned.items()}).prepare()
    except graphlib.CycleError:
        owned = {v: i for v, i in owned.items() if v == max(scopes[i])}
    loose = sorted(set(range(len(scopes))).difference(owned.values()))
    parents = [scopes[owned[v]][:-1] if v in owned else () for v in range(len(domain.variables))]
    structure = with_auxiliaries(domain, [1] * len(loose), [*parents, *(scopes[i] for i in loose)])
    sources = np.full(structure.offsets[-1], -1, np.int32)
    for v, i in (*owned.items(), *enumerate(loose, len(domain.variables))):
        sources[structure.span(v)] = np.arange(offsets[i], offsets[i + 1])
    return _Layout(offsets, Rows([(length,) for length in lengths]), structure, sources)
