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
from jbn._cpd import Rows
from jbn._errors import IntractableError
from jbn._exact import check_proposition, impossible_evidence, log_prob, probability, whole_order
from jbn._model import (
    Network,
    Proposition,
    check_parameters,
    directed_domain_of,
    domain_of,
    dtype_of,
    tables_of,
    tabulated,
)
from jbn._model.data import Cases, Evidence, check_range, encode
from jbn._model.layout import Structure
from jbn._model.results import Ranking
from jbn._runtime import cached, cached_jit, to_device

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
        return to_device(tables_of(self._slopes).rows(domain_of(self._slopes).position(variable)))

    def __iter__(self) -> Iterator[str]:
        return iter(self._slopes.variables)

    def __len__(self) -> int:
        return len(self._slopes.variables)

    def __repr__(self) -> str:
        return f"Sensitivity of the probability {self.probability}\n{self._ranking()!r}"

    def _ranking(self) -> Ranking:
        return Ranking(
            tables_of(self._slopes).parameters,
            parameters_of(tables_of(self._slopes).structure),
            ("parameter", "derivative"),
            True,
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
    data, net = encode(directed_domain_of(net), evidence), tabulated(net, keep_compact=True)
    value, slopes = _with_slopes(_Posterior(proposition, budget_bytes(memory_budget)), net, data)
    if not data.shape and not is_traced(value) and math.isnan(value):
        raise impossible_evidence(data)
    return Sensitivity(value, Network(slopes, tables_of(net).structure))


def rank_parameters(
    net: Network, proposition: Proposition, evidence: Evidence = None, *, memory_budget: float = MEMORY_BUDGET
) -> Ranking:
    """Rank every `Parameter` by the size of its derivative. The scores keep their signs.

    >>> import jbn
    >>> rank_parameters(jbn.examples.burglary(), jbn.Is("Burglary", 1), {"JohnCalls": 1, "MaryCalls": 1}).best.variable
    'Burglary'
    """
    return derivatives(net, proposition, evidence, memory_budget=memory_budget)._ranking()


def evidence_slopes(net: Network, data: Cases, memory_budget: float) -> Any:
    """The derivative of log P(evidence) in each entry, as the rest of its row co-varies."""
    return _with_slopes(_LogEvidence(budget_bytes(memory_budget)), net, data)[1]


@dataclass(frozen=True)
class _Posterior:
    """Equal ones share their compiled code."""

    proposition: Proposition
    budget: int

    def __call__(self, net: Network, data: Cases) -> jax.Array:
        return probability(net, self.proposition, data, memory_budget=self.budget)


@dataclass(frozen=True)
class _LogEvidence:
    budget: int

    def __call__(self, net: Network, data: Cases) -> jax.Array:
        return log_prob(net, data, memory_budget=self.budget)


def _with_slopes(function: Callable[[Network, Cases], jax.Array], net: Network, data: Cases) -> tuple[Any, Any]:
    """A function of each case, and its derivative in each entry while the rest of the row co-varies."""
    check_parameters(net)
    check_range(data, dtype_of(net))
    traced = is_traced(tables_of(net).tables.parameters, data.codes, *data.likelihoods.values())
    if not is_traced(data.codes):
        if not tables_of(net).structure.forms and whole_order(tables_of(net).structure).cost <= _SMALL_NETWORK:
            data = replace(data, maybe_observed=tuple(range(len(net.variables))), always_observed=())
        else:
            seen = np.asarray(data.codes).reshape(-1, len(net.variables)) >= 0
            data = replace(data, always_observed=tuple(np.flatnonzero(seen.all(0)).tolist()))
    try:
        with contextlib.nullcontext() if traced else jax.core.eval_context():
            found: tuple[Any, Any] = _compiled_slopes(function, net, data)
    except IntractableError:
        if traced or not data.shape or 0 in data.shape:
            raise
        # No one plan fits all the cases, but each may fit once its own evidence has cut the graph.
        cases = data.flat()
        rows = [_with_slopes(function, net, _alone(cases.rows(row))) for row in range(len(cases))]
        found = jax.tree.map(lambda *x: to_device(np.reshape(x, data.shape + x[0].shape)), *rows)
    return found


def _alone(case: Cases) -> Cases:
    """A case of a batch, which no longer names what only the others observe."""
    soft = [v for v, weights in case.likelihoods.items() if (weights != case.neutral_likelihood(v)).any()]
    return replace(
        case.with_likelihoods_of(soft), maybe_observed=tuple(v for v in case.maybe_observed if case.codes[v] >= 0)
    )


@partial(cached_jit, static_argnums=0)
def _compiled_slopes(function: Callable[[Network, Cases], jax.Array], net: Network, data: Cases) -> Any:
    if data.shape:
        return jax.lax.map(partial(_compiled_slopes, function, net), data)
    rows = tables_of(net).structure.rows
    entries = tables_of(net).entries
    value, gradient = jax.value_and_grad(lambda x: function(Network(x, tables_of(net).structure), data))(entries)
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


def slopes_of(sensitivity: Sensitivity) -> Network:
    """The derivatives, in the form of a network."""
    return sensitivity._slopes
