"""The derivative of a posterior in every entry of every table."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._budget import MEMORY_BUDGET, budget_bytes
from jbn._cpd.table import Rows
from jbn._errors import IntractableError
from jbn._exact.answers import impossible
from jbn._exact.posteriors import log_prob
from jbn._exact.probability import check_proposition, probability
from jbn._exact.single_case import whole_order
from jbn._model.conversion import encode
from jbn._model.data import Data, Evidence
from jbn._model.network import Network
from jbn._model.nodes import tabulated
from jbn._model.propositions import Proposition
from jbn._model.ranking import Ranking
from jbn._model.structure import Structure
from jbn._model.targets import domain_of
from jbn._model.validity import check_parameters, check_range
from jbn._runtime.caches import cached, cached_jit
from jbn._runtime.placement import to_device

_SMALL_NETWORK = 10**6
"""Up to this cost, pruning saves less time than compiling for a new set of observed variables would take."""


class Parameter(NamedTuple):
    """One entry of a table. `given` pairs each parent with its state."""

    variable: str
    state: str
    given: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        condition = ", ".join(map("=".join, self.given))
        return f"P({self.variable}={self.state}{f' | {condition}' * bool(condition)})"


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Mapping[str, jax.Array]):
    """A mapping from each variable to the derivatives in its table, `[..., *parents, states]`.

    For a compact CPD they are in its rows, `[..., leaves or causes and then the leak, states]`.
    """

    probability: jax.Array
    """The posterior that they are derivatives of."""
    _slopes: Network

    __eq__ = object.__eq__  # Mapping's would compare arrays for truth
    __hash__ = object.__hash__

    def __getitem__(self, variable: str) -> jax.Array:
        """The derivatives in one variable's table."""
        return to_device(self._slopes._rows(self._slopes._domain.position(variable)))

    def __iter__(self) -> Iterator[str]:
        return iter(self._slopes.variables)

    def __len__(self) -> int:
        return len(self._slopes.variables)

    def __repr__(self) -> str:
        return f"Sensitivity of the probability {self.probability}\n{self._ranking()!r}"

    def _ranking(self) -> Ranking:
        return Ranking(
            self._slopes._parameters, parameters_of(self._slopes._structure), ("parameter", "derivative"), True
        )


def derivatives(
    net: Network, proposition: Proposition, evidence: Evidence = None, *, memory_budget: float = MEMORY_BUDGET
) -> Sensitivity:
    """Return the derivative of P(proposition | evidence) in every entry of every table, from one backward pass.

    As an entry moves, the rest of its row keeps its proportions. If the rest is all zero, it moves evenly.

    >>> import jbn
    >>> found = derivatives(jbn.examples.dentist(), jbn.Is("Cavity", 1), {"Toothache": 1})
    >>> print(f"{found.probability:.2f}", np.array(found["Cavity"]).round(2))
    0.60 [-1.5  1.5]
    """
    check_proposition(proposition)
    data, net = encode(domain_of(net), evidence), tabulated(net, keep_compact=True)
    value, slopes = _with_slopes(_Posterior(proposition, budget_bytes(memory_budget)), net, data)
    if not data.shape and not is_traced(value) and math.isnan(value):
        raise impossible(data)
    return Sensitivity(value, Network(slopes, net._structure))


def rank_parameters(
    net: Network, proposition: Proposition, evidence: Evidence = None, *, memory_budget: float = MEMORY_BUDGET
) -> Ranking:
    """Rank every `Parameter` by the size of its derivative. The scores keep their signs.

    >>> import jbn
    >>> rank_parameters(jbn.examples.burglary(), jbn.Is("Burglary", 1), {"JohnCalls": 1, "MaryCalls": 1}).best.variable
    'Burglary'
    """
    return derivatives(net, proposition, evidence, memory_budget=memory_budget)._ranking()


def evidence_slopes(net: Network, data: Data, memory_budget: float) -> Any:
    """The derivative of log P(evidence) in each entry, as the rest of its row co-varies."""
    return _with_slopes(_LogEvidence(budget_bytes(memory_budget)), net, data)[1]


@dataclass(frozen=True)
class _Posterior:
    """Equal ones share their compiled code."""

    proposition: Proposition
    budget: int

    def __call__(self, net: Network, data: Data) -> jax.Array:
        return probability(net, self.proposition, data, memory_budget=self.budget)


@dataclass(frozen=True)
class _LogEvidence:
    budget: int

    def __call__(self, net: Network, data: Data) -> jax.Array:
        return log_prob(net, data, memory_budget=self.budget)


def _with_slopes(function: Callable[[Network, Data], jax.Array], net: Network, data: Data) -> tuple[Any, Any]:
    """A function of each case, and its derivative in each entry while the rest of the row co-varies."""
    check_parameters(net)
    check_range(data, net._dtype)
    traced = is_traced(net._single, data.codes, *data._weights.values())
    if not is_traced(data.codes):
        if not net._structure.forms and whole_order(net._structure).cost <= _SMALL_NETWORK:
            data = replace(data, _coded=tuple(range(len(net.variables))), _certain=())
        else:
            seen = np.asarray(data.codes).reshape(-1, len(net.variables)) >= 0
            data = replace(data, _certain=tuple(np.flatnonzero(seen.all(0)).tolist()))
    try:
        with contextlib.nullcontext() if traced else jax.core.eval_context():
            found: tuple[Any, Any] = _compiled_slopes(function, net, data)
    except IntractableError:
        if traced or not data.shape or 0 in data.shape:
            raise
        # No one plan fits all the cases, but each may fit once its own evidence has cut the graph.
        cases = data._flat()
        rows = [_with_slopes(function, net, _alone(cases._rows(row))) for row in range(len(cases))]
        found = jax.tree.map(lambda *x: to_device(np.reshape(x, data.shape + x[0].shape)), *rows)
    return found


def _alone(case: Data) -> Data:
    """A case of a batch, which no longer names what only the others observe."""
    soft = [v for v, weights in case._weights.items() if (weights != case._neutral_weight(v)).any()]
    return replace(case._with_weights_of(soft), _coded=tuple(v for v in case._coded if case.codes[v] >= 0))


@partial(cached_jit, static_argnums=0)
def _compiled_slopes(function: Callable[[Network, Data], jax.Array], net: Network, data: Data) -> Any:
    if data.shape:
        return jax.lax.map(partial(_compiled_slopes, function, net), data)
    rows = net._structure.rows
    entries = net._entries
    value, gradient = jax.value_and_grad(lambda x: function(Network(x, net._structure), data))(entries)
    rest, others = sum_of_others(rows, entries, entries), np.repeat(rows.lengths - 1, rows.lengths)
    in_proportion = sum_of_others(rows, entries, gradient * entries) / jnp.where(rest > 0, rest, 1)
    evenly = sum_of_others(rows, entries, gradient) / np.maximum(others, 1)
    slopes = jnp.where(others > 0, gradient - jnp.where(rest > 0, in_proportion, evenly), 0)
    return value, jnp.where(jnp.isfinite(value), slopes, jnp.nan)


def sum_of_others(rows: Rows, entries: AnyArray, terms: AnyArray) -> AnyArray:
    """For each entry, the sum of the other terms of its row. Subtracting a dominant one would cancel."""
    xp, dominant = namespace(entries, terms), entries > 0.75
    return xp.where(dominant, rows.sums(xp.where(dominant, 0, terms)), rows.sums(terms) - terms)


def with_entry_moved(rows: Rows, entries: AnyArray, rests: AnyArray, entry: AnyArray, step: AnyArray) -> AnyArray:
    """The entries after one takes a step and the rest of its row co-varies. `rests` is their `sum_of_others`."""
    xp = namespace(entries, entry, step)
    entries, rest, row_of = xp.asarray(entries), xp.asarray(rests)[entry], xp.asarray(rows.row_of)
    in_row = row_of == row_of[entry]
    shares = xp.where(rest > 0, entries / xp.where(rest > 0, rest, 1), 1 / xp.maximum(in_row.sum() - 1, 1))
    others = xp.where(in_row, shares * (rest - step), entries)
    return xp.where(np.arange(len(entries)) == entry, entries + step, others)


@cached
def parameters_of(structure: Structure) -> tuple[Parameter, ...]:
    names, states = structure.domain.variables, structure.domain.states
    return tuple(
        Parameter(names[v], state, given)
        for *parents, v in structure.families
        for given in (
            structure.forms[v].contexts(structure.family(v))
            if v in structure.forms
            else itertools.product(*([(names[p], label) for label in states[p]] for p in parents))
        )
        for state in states[v]
    )
