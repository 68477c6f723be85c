"""Checking independence numerically, in the joint table of a distribution."""

import math
from collections.abc import Sequence
from functools import cache

import jax
import numpy as np

from jbn._arguments import tolerance
from jbn._arrays import AnyArray, Host, has_tracers, is_traced, namespace
from jbn._budget import MEMORY_BUDGET
from jbn._errors import ArgumentError, IntractableError, listing
from jbn._exact import joints
from jbn._graph import Names, disjoint
from jbn._model import Model, Network, check_parameters, discrete_domain_of, domain_of, expansion_of
from jbn._model.data import Evidence, encode
from jbn._runtime import to_device
from jbn.independence._statements import check_count, subsets

TOLERANCE = 1e-5
"""The default `tol`, which is well above the rounding error of float32 tables."""

_MAX_SEARCHED = 16
_MAX_ENTRIES = 2**25
"""The most entries that all the marginal tables of a joint may have together."""


def dependence(
    model: Model,
    x: Names,
    y: Names,
    given: Names = (),
    *,
    evidence: Evidence = None,
    memory_budget: float = MEMORY_BUDGET,
) -> jax.Array:
    """Return how far `x` and `y` are from being independent given `given`, from 0 to 1.

    It is the maximum over x, y and z of |a - b| / max(a, b), where a = P(x, y | z) and b = P(x | z) P(y | z), so rare
    events count as much as common ones. Use `evidence` to check for context-specific independence.

    >>> import jbn
    >>> print(f"{dependence(jbn.examples.dentist(), 'Toothache', 'Catch'):.2f}")
    0.45
    """
    domain = discrete_domain_of(model)
    groups = [*map(domain.positions, disjoint(domain.variables, given=given, x=x, y=y, required=("x", "y")))]
    data = encode(domain, evidence)
    if fixed := [domain.variables[v] for v in groups[1] + groups[2] if v in data.maybe_observed]:
        raise ArgumentError(f"The evidence must not overlap x and y, but it fixes {listing(fixed)}.")
    posterior = joints(expansion_of(model), [sum(groups, ())], data, memory_budget)
    shape = [math.prod(domain.sizes[v] for v in group) for group in groups]
    return posterior.result(largest_gap(posterior.flat.reshape(*data.shape, *shape)))


def independent(
    model: Model,
    x: Names,
    y: Names,
    given: Names = (),
    *,
    evidence: Evidence = None,
    tol: float = TOLERANCE,
    memory_budget: float = MEMORY_BUDGET,
) -> bool | jax.Array:
    """Whether `dependence` is at most `tol`. It is an array for a batch of evidence, or under a trace.

    >>> import jbn
    >>> independent(jbn.examples.dentist(), "Toothache", "Catch", given="Cavity")
    True
    """
    gap, tol = dependence(model, x, y, given, evidence=evidence, memory_budget=memory_budget), tolerance(tol)
    return to_device(namespace(gap).asarray(gap) <= tol) if is_traced(gap) or gap.shape else float(gap) <= tol


def directly_dependent(model: Model, x: str, y: str, *, tol: float = TOLERANCE) -> bool:
    """Whether no set of the other variables makes two variables independent.

    >>> import jbn
    >>> directly_dependent(jbn.joint(jbn.examples.dentist()), "Toothache", "Catch")
    False
    """
    domain = discrete_domain_of(model)
    disjoint(domain.variables, x=[x], y=[y])
    if isinstance(model, Network) and x not in model.parents(y) and y not in model.parents(x):
        check_parameters(model)
        return False
    check_count(domain.variables, "Trying every set of other variables", _MAX_SEARCHED)
    tester, a, b = JointTester(model, domain.variables, tol), *(1 << v for v in domain.positions([x, y]))
    return not any(tester.holds(a, b, z) for z in subsets((2 ** len(domain.variables) - 1) ^ a ^ b))


def largest_gap(joint: AnyArray) -> AnyArray:
    """The `dependence` of a joint table `[..., z, x, y]`."""
    xp, totals = namespace(joint), joint.sum((-2, -1), keepdims=True)
    conditional = joint / xp.where(totals == 0, 1, totals)
    product = conditional.sum(-1, keepdims=True) * conditional.sum(-2, keepdims=True)
    larger = xp.maximum(conditional, product)
    return (abs(conditional - product) / xp.where(larger == 0, 1, larger)).max((-3, -2, -1))


def concrete_joint(model: Model, variables: Sequence[str]) -> Host:
    if has_tracers(model):
        raise ArgumentError("The answer is no number, so the model must be concrete. Call this outside jit and grad.")
    scope = domain_of(model).positions(variables)
    table: Host = joints(expansion_of(model), [scope], encode(domain_of(model), None), MEMORY_BUDGET).tables[0]
    return table


class JointTester:
    """Many tests on one joint table. Sets of its variables are bit masks."""

    def __init__(self, model: Model, variables: Sequence[str], tol: float) -> None:
        if (entries := math.prod(len(model.states(v)) + 1 for v in variables)) > _MAX_ENTRIES:
            raise IntractableError(
                f"The tests need marginal tables of {entries:,} entries, and the limit is {_MAX_ENTRIES:,}. "
                "Take a part of the model, such as jbn.query(net, variables)."
            )
        self._joint, self._tol = concrete_joint(model, variables), tolerance(tol)
        self._marginal = cache(self._sum)

    def _sum(self, mask: int) -> Host:
        absent = next((axis for axis in range(self._joint.ndim) if not mask >> axis & 1), None)
        return self._joint if absent is None else self._marginal(mask | 1 << absent).sum(absent, keepdims=True)

    def holds(self, a: int, b: int, given: int) -> bool:
        """Whether two single variables are independent given a set."""
        table = np.moveaxis(self._marginal(a | b | given), [a.bit_length() - 1, b.bit_length() - 1], [-2, -1])
        return bool(largest_gap(table.reshape(-1, *table.shape[-2:])) <= self._tol)
