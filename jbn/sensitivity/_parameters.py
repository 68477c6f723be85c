"""The derivative of a posterior with respect to every entry of every table."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, has_tracers, is_traced, namespace
from jbn._budget import MEMORY_BUDGET, budget_bytes
from jbn._cpd import Rows
from jbn._exact import check_proposition, impossible_evidence, log_prob, probability, whole_order
from jbn._model import Network, Proposition, check_parameters, directed_domain_of, dtype_of, tables_of, tabulated
from jbn._model.data import Cases, Evidence, check_range, encode
from jbn._model.layout import Structure
from jbn._model.results import Ranking
from jbn._runtime import cached, cached_jit, to_device
from jbn.sensitivity._batches import map_cases

_SMALL_NETWORK = 10**6
"""Up to this cost of elimination, pruning saves less time than compiling for each set of observed variables takes."""

_ValueAndSlopes = tuple[jax.Array, jax.Array]


class Parameter(NamedTuple):
    """One entry of a table. `given` pairs each parent with its state."""

    variable: str
    state: str
    given: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        condition = ", ".join(map("=".join, self.given))
        return f"P({self.variable}={self.state} | {condition})" if condition else f"P({self.variable}={self.state})"


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Mapping[str, jax.Array]):
    """A mapping from each variable to the derivatives with respect to its table, `[..., *parents, states]`.

    For a compact CPD they are with respect to its own rows, `[..., rows, states]`: one for each leaf of a tree, or for
    each cause and then the leak.
    """

    probability: jax.Array
    """The posterior that was differentiated."""
    _slopes: Network

    __eq__ = object.__eq__  # Mapping's would compare arrays for truth
    __hash__ = object.__hash__

    def __getitem__(self, variable: str) -> jax.Array:
        """The derivatives with respect to one variable's table."""
        slopes = tables_of(self._slopes)
        return to_device(slopes.rows(slopes.domain.position(variable)))

    def __iter__(self) -> Iterator[str]:
        return iter(self._slopes.variables)

    def __len__(self) -> int:
        return len(self._slopes.variables)

    def __repr__(self) -> str:
        return f"Sensitivity of the probability {self.probability}\n{self._ranking()!r}"

    def _ranking(self) -> Ranking:
        slopes = tables_of(self._slopes)
        return Ranking(slopes.parameters, parameters_of(slopes.structure), ("parameter", "derivative"), True)


def derivatives(
    net: Network, proposition: Proposition, evidence: Evidence = None, *, memory_budget: float = MEMORY_BUDGET
) -> Sensitivity:
    """Return the derivative of P(proposition | evidence) with respect to every table entry, from one backward pass.

    The other entries of the row co-vary proportionally, so that it still sums to 1. If they are all zero, they co-vary
    uniformly.

    >>> import jbn
    >>> slopes = derivatives(jbn.examples.dentist(), jbn.Is("Cavity", 1), {"Toothache": 1})
    >>> print(f"{slopes.probability:.2f}", np.array(slopes["Cavity"]).round(2))
    0.60 [-1.5  1.5]
    """
    check_proposition(proposition)
    data, net = encode(directed_domain_of(net), evidence), tabulated(net, keep_compact=True)
    value, slopes = _value_and_slopes(proposition, budget_bytes(memory_budget), net, data)
    if not data.shape and not is_traced(value) and math.isnan(value):
        raise impossible_evidence(data)
    return Sensitivity(value, Network(slopes, tables_of(net).structure))


def rank_parameters(
    net: Network, proposition: Proposition, evidence: Evidence = None, *, memory_budget: float = MEMORY_BUDGET
) -> Ranking:
    """Rank every `Parameter` by the absolute value of its derivative. The scores keep their signs.

    >>> import jbn
    >>> rank_parameters(jbn.examples.burglary(), jbn.Is("Burglary", 1), {"JohnCalls": 1, "MaryCalls": 1}).best.variable
    'Burglary'
    """
    return derivatives(net, proposition, evidence, memory_budget=memory_budget)._ranking()


def evidence_slopes(net: Network, data: Cases, memory_budget: float) -> jax.Array:
    """The derivative of log P(evidence) with respect to each entry, as the rest of its row co-varies."""
    return _value_and_slopes(None, budget_bytes(memory_budget), net, data)[1]


def _value_and_slopes(proposition: Proposition | None, budget: int, net: Network, data: Cases) -> _ValueAndSlopes:
    """P(proposition | evidence), or with no proposition log P(evidence), and its derivatives `[..., entries]`."""
    check_parameters(net)
    check_range(data, dtype_of(net))
    structure = tables_of(net).structure
    if not is_traced(data.codes):
        if not structure.forms and whole_order(structure).cost <= _SMALL_NETWORK:
            data = replace(data, maybe_observed=tuple(range(len(net.variables))), always_observed=())
        else:
            observed = np.asarray(data.codes).reshape(-1, len(net.variables)) >= 0
            data = replace(data, always_observed=tuple(np.flatnonzero(observed.all(0)).tolist()))
    compiled = partial(_compiled_slopes, proposition, budget, net)
    if has_tracers(net, data):
        return compiled(data)
    if not data.shape:
        with jax.core.eval_context():
            return compiled(data)

    def of_case(batch: Cases) -> _ValueAndSlopes:
        """Prune for this case alone: drop the variables that only other cases observe."""
        case = batch.rows(0)
        soft = [v for v, likelihood in case.likelihoods.items() if (likelihood != case.neutral_likelihood(v)).any()]
        hard = tuple(v for v in case.maybe_observed if case.codes[v] >= 0)
        return _value_and_slopes(proposition, budget, net, replace(case.with_likelihoods_of(soft), maybe_observed=hard))

    value, slopes = map_cases(compiled, of_case, data)
    return to_device(value), to_device(slopes)


@partial(cached_jit, static_argnums=(0, 1))
def _compiled_slopes(proposition: Proposition | None, budget: int, net: Network, data: Cases) -> _ValueAndSlopes:
    if data.shape:
        stacked: _ValueAndSlopes = jax.lax.map(partial(_compiled_slopes, proposition, budget, net), data)
        return stacked
    structure, entries = tables_of(net).structure, tables_of(net).entries

    def value_at(entries: jax.Array) -> jax.Array:
        if proposition is None:
            return log_prob(Network(entries, structure), data, memory_budget=budget)
        return probability(Network(entries, structure), proposition, data, memory_budget=budget)

    (value, gradient), rows = jax.value_and_grad(value_at)(entries), structure.rows
    rest, others = sum_of_others(rows, entries, entries), np.repeat(rows.lengths - 1, rows.lengths)
    proportional = sum_of_others(rows, entries, gradient * entries) / jnp.where(rest > 0, rest, 1)
    uniform = sum_of_others(rows, entries, gradient) / np.maximum(others, 1)
    slopes = jnp.where(others > 0, gradient - jnp.where(rest > 0, proportional, uniform), 0)
    return value, jnp.where(jnp.isfinite(value), slopes, jnp.nan)


def sum_of_others(rows: Rows, entries: AnyArray, terms: AnyArray) -> AnyArray:
    """For each entry, the sum of the other terms in its row. Subtracting a dominant term would lose digits."""
    xp, dominant = namespace(entries, terms), entries > 0.75
    return xp.where(dominant, rows.sums(xp.where(dominant, 0, terms)), rows.sums(terms) - terms)


@cached
def parameters_of(structure: Structure) -> tuple[Parameter, ...]:
    """The name of each entry, in the order of the flat buffer of tables."""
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
