"""Expected utilities and optimal policies, by backward induction on the exact engine."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arguments import require_mapping
from jbn._arrays import AnyArray, has_tracers, may_be_set, namespace, nan_if, real_array, stop_gradients
from jbn._budget import MEMORY_BUDGET
from jbn._cpd import Table
from jbn._engine.plan import Scope
from jbn._errors import ArgumentError, EvidenceError, IntractableError, ModelError, listing, wrong_kind
from jbn._exact import Joints, joints
from jbn._graph import DAG, Names, ancestral_set, disjoint, known, requisite, with_descendants
from jbn._model import Network, Node, domain_of, dtype_of, expansion_of, is_invalid, tables_of, tabulated, with_nodes
from jbn._model.data import Cases, Evidence, encode
from jbn._runtime import in_float64, to_device
from jbn.causal import do
from jbn.decision._diagram import InfluenceDiagram, known_at
from jbn.decision._policies import Policy, Solution

Payoff = tuple[Scope, AnyArray]
"""A utility's parents and values."""

_TIE = 1e-12
"""Expected utilities are equal if they differ by this share of the expected absolute utility, as rounding may do."""


def expected_utility(
    diagram: InfluenceDiagram,
    policies: Mapping[str, object],
    evidence: Evidence = None,
    *,
    memory_budget: float = MEMORY_BUDGET,
) -> jax.Array:
    """Return the expected total utility, given evidence that is known before any decision.

    Each decision needs a policy: a label, a `Policy`, a `Table` of chances over its states or over its parents and
    its states, or a `Node` whose parents are known by then.

    >>> import jbn
    >>> print(f"{expected_utility(jbn.examples.oil(), {'Test': 'no', 'Drill': 'yes'}):.1f}")
    20.0
    """
    data, net = _evidence(diagram, evidence), _following(diagram, policies)
    if free := _free(diagram, policies):
        raise ArgumentError(f"There is no policy for {listing(free)}. To choose it optimally, use solve with `fixed`.")

    def worth(diagram: InfluenceDiagram, data: Cases) -> AnyArray:
        found, [value] = expectations(diagram.network, [()], _payoffs(diagram), data, memory_budget)
        return found.marked(value)

    value: jax.Array = in_float64(worth, (_with_network(diagram, net), data), dtype_of(net))
    return to_device(nan_if(diagram._is_invalid, value))


def solve(
    diagram: InfluenceDiagram,
    evidence: Evidence = None,
    *,
    fixed: Mapping[str, object] | None = None,
    memory_budget: float = MEMORY_BUDGET,
) -> Solution:
    """Return the policies of the highest expected utility. `fixed` holds policies, as for `expected_utility`, to keep.

    The expected utility is differentiable in the tables and the utilities.

    >>> import jbn
    >>> best = solve(jbn.examples.oil())
    >>> print(f"{best.expected_utility:.1f}", best.policies["Test"]())
    22.5 yes
    >>> best.policies["Drill"]({"Test": "yes", "Reading": "diffuse"})
    'no'
    """
    data, fixed = _evidence(diagram, evidence), {} if fixed is None else fixed
    net = _following(diagram, fixed)
    induction = partial(_solve, free=_free(diagram, fixed), budget=memory_budget)
    value, policies = in_float64(induction, (_with_network(diagram, net), data), dtype_of(net))
    invalid = diagram._is_invalid | is_invalid(net)

    def solution(value: jax.Array, policies: list[Policy]) -> Solution:
        if value.shape:
            solutions: Solution = jax.vmap(solution)(value, policies)
            return solutions
        following = with_nodes(net, [policy._node for policy in policies]) if policies else net
        if may_be_set(invalid):
            value, following = jax.tree.map(partial(nan_if, invalid), (value, following))
            policies = jax.tree.map(lambda choices: jnp.where(invalid, -1, choices), policies)
        return Solution(value, OrderedDict((policy.decision, policy) for policy in policies), following)

    return solution(value, policies)


def value_of_information(
    diagram: InfluenceDiagram,
    observation: Names | Node,
    evidence: Evidence = None,
    *,
    before: str | None = None,
    fixed: Mapping[str, object] | None = None,
    memory_budget: float = MEMORY_BUDGET,
) -> jax.Array:
    """Return how much the best expected utility rises if something is seen `before` a decision, by default the first.

    `observation` names chance variables, for perfect information, or is a new `Node`, for a test that can err.

    >>> import jbn
    >>> print(f"{value_of_information(jbn.examples.oil(), 'Oil', fixed={'Test': 'no'}):.1f}")
    35.0
    """
    data, fixed = _evidence(diagram, evidence), {} if fixed is None else fixed
    if not diagram.decisions:
        raise ArgumentError("Information has a value only for a decision, and this diagram has none.")
    decision = diagram.decisions[0] if before is None else known(diagram.decisions, before)
    net, parents = diagram.network, {v: diagram.dag.parents(v) for v in diagram.dag.variables}
    # A fixed table is over the parents that its decision had before.
    held = _policy_nodes(diagram, fixed)
    if isinstance(observation, Node):
        if observation.name in parents:
            raise ArgumentError(f"The diagram already has a node {observation.name!r}. Give the test a new name.")
        net, observation = with_nodes(net, [observation]), observation.name
        parents[observation] = net.parents(observation)
    seen, _ = disjoint(net.variables, observation=observation, decisions=diagram.decisions, required="observation")
    if late := sorted(DAG(parents).descendants(decision).intersection(seen)):
        raise ArgumentError(f"{listing(late)} depends on {decision!r}, so it cannot be seen before that is decided.")
    parents[decision] = tuple(dict.fromkeys((*parents[decision], *seen)))
    informed = replace(diagram, network=net, dag=DAG(parents))
    free = _free(diagram, held)

    def gain(diagrams: list[InfluenceDiagram], data: list[Cases]) -> AnyArray:
        better, plain = (_solve(*pair, free, memory_budget)[0] for pair in zip(diagrams, data, strict=True))
        return namespace(better, plain).where(better < plain, 0, better - plain)

    both = [_with_network(d, _following(d, held)) for d in (informed, diagram)]
    value: jax.Array = in_float64(gain, (both, [encode(domain_of(d.network), data) for d in both]), dtype_of(net))
    return to_device(nan_if(diagram._is_invalid, value))


def expectations(
    net: Network, groups: Sequence[Scope], payoffs: Sequence[Payoff], data: Cases, budget: float
) -> tuple[Joints, list[AnyArray]]:
    """For each group of variables, the table of P(group) times the expected utility given it. It takes one pass."""
    scopes = [tuple(dict.fromkeys((*group, *parents))) for group in groups for parents, _ in payoffs]
    # With no variable among the targets, impossible evidence would not be refused.
    found = joints(expansion_of(net), scopes if any(scopes) else [*scopes, (0,)], data, budget)
    return found, _weighted_sums(found, groups, payoffs)


def _weighted_sums(found: Joints, groups: Sequence[Scope], payoffs: Sequence[Payoff]) -> list[AnyArray]:
    tables, totals = iter(found.tables), []
    for group in groups:
        total: Any = 0
        for (parents, values), table in zip(payoffs, tables, strict=False):
            scope = tuple(dict.fromkeys((*group, *parents)))
            places, sizes = [scope.index(v) for v in parents], table.shape[found.answered.ndim :]
            spread = namespace(values).asarray(values).transpose(np.argsort(places).tolist())
            spread = spread.reshape([size if i in places else 1 for i, size in enumerate(sizes)])
            total = total + (table * spread).sum(tuple(range(len(group) - len(scope), 0)))
        totals.append(total)
    return totals


def _solve(diagram: InfluenceDiagram, data: Cases, free: Sequence[str], budget: float) -> tuple[AnyArray, list[Policy]]:
    """The best expected utility, and the policies of the `free` decisions. The others follow the diagram's network."""
    one_case = partial(_backward_induction, diagram, free=free, budget=budget)
    mapped: Callable[[Cases], tuple[AnyArray, list[Policy]]] = one_case
    for _ in data.shape:
        mapped = jax.vmap(mapped)
    try:
        return mapped(data)
    except IntractableError:
        if not data.shape or 0 in data.shape or has_tracers(diagram, data):
            raise
    # No one plan fits all the cases, but each may fit once its own evidence has cut the graph.
    cases = data.flat()
    rows = [one_case(cases.rows(np.s_[row : row + 1])) for row in range(len(cases))]
    stacked: tuple[AnyArray, list[Policy]] = jax.tree.map(lambda *x: np.reshape(x, data.shape + x[0].shape), *rows)
    return stacked


def _backward_induction(
    diagram: InfluenceDiagram, data: Cases, free: Sequence[str], budget: float
) -> tuple[AnyArray, list[Policy]]:
    """`data` is one case, or a batch of one, for which impossible evidence gives NaN and no error."""
    net, payoffs, policies = diagram.network, _payoffs(diagram), []
    # Earlier decisions are still made at random, which does not matter: a later one knows all that they knew.
    for decision in reversed(free):
        affected = set(domain_of(net).positions(with_descendants(net.dag, [decision])))
        relevant = [payoff for payoff in payoffs if not affected.isdisjoint(payoff[0])]
        family = _requisite_family(net, known_at(diagram, decision), decision, relevant, data)
        choices: AnyArray = np.zeros((), np.int32)
        if relevant:
            choices = _best_choices(net, family, relevant, data, budget)
        policies.append(Policy(choices, domain_of(net).select(family)))
        net = with_nodes(net, [policies[-1]._node])
    found, [value] = expectations(net, [()], payoffs, data, budget)
    return found.marked(value).reshape(()), policies[::-1]


def _best_choices(net: Network, family: Scope, payoffs: Sequence[Payoff], data: Cases, budget: float) -> AnyArray:
    """For each combination of the decision's parents, the first of its best states."""
    net, data = stop_gradients((net, data))
    payoffs = [(parents, stop_gradients(values)) for parents, values in payoffs]
    found, [worth] = expectations(net, [family], payoffs, data, budget)
    [magnitude] = _weighted_sums(found, [family], [(parents, abs(values)) for parents, values in payoffs])
    # An action is judged by its own rounding, so that a huge penalty on another hides no difference.
    is_best = worth + _TIE * magnitude >= (worth - _TIE * magnitude).max(-1, keepdims=True)
    return is_best.argmax(-1).astype(np.int32).reshape(worth.shape[len(data.shape) : -1])


def _free(diagram: InfluenceDiagram, fixed: Mapping[str, object]) -> list[str]:
    return [decision for decision in diagram.decisions if decision not in fixed]


def _with_network(diagram: InfluenceDiagram, net: Network) -> InfluenceDiagram:
    """A custom CPD becomes its table, since its code need not work in float64."""
    return replace(diagram, network=tabulated(net, keep_compact=True))


def _requisite_family(
    net: Network, seen: Iterable[str], decision: str, payoffs: Sequence[Payoff], data: Cases
) -> Scope:
    """The observations that are d-connected to the payoffs given the others, and then the decision."""
    structure, family = tables_of(net).structure, domain_of(net).positions([*seen, decision])
    parents = {v for scope, _ in payoffs for v in scope}
    among = ancestral_set(structure.families, [*parents, *family, *data.maybe_observed, *data.likelihoods])
    tables = requisite(structure.families, structure.children, among, parents.difference(family), family)
    needed = parents.union(*(structure.families[v] for v in tables))
    return (*(v for v in family[:-1] if v in needed), family[-1])


def _payoffs(diagram: InfluenceDiagram) -> list[Payoff]:
    positions = domain_of(diagram.network).positions
    return [(positions(diagram.dag.parents(name)), values) for name, values in diagram.utilities.items()]


def _evidence(diagram: InfluenceDiagram, evidence: Evidence) -> Cases:
    if not isinstance(diagram, InfluenceDiagram):
        raise wrong_kind("The first argument must be an InfluenceDiagram", diagram)
    _ = diagram._is_invalid  # it raises for concrete numbers
    data = encode(domain_of(diagram.network), evidence)
    if late := sorted(with_descendants(diagram.dag, diagram.decisions).intersection(data.observed)):
        raise EvidenceError(
            f"Evidence is what is known before any decision, but {listing(late)} is a decision or depends on one. "
            "Fix a decision by its policy, and read later observations off the policies."
        )
    return data


def _following(diagram: InfluenceDiagram, policies: Mapping[str, object]) -> Network:
    return do(diagram.network, _policy_nodes(diagram, policies))


def _policy_nodes(diagram: InfluenceDiagram, policies: Mapping[str, object]) -> dict[str, object]:
    require_mapping(policies, "A set of policies", "{decision: policy}")
    return {v: _policy_node(diagram, v, policy) for v, policy in policies.items()}


def _policy_node(diagram: InfluenceDiagram, decision: str, policy: object) -> object:
    known(diagram.decisions, decision)
    if isinstance(policy, Policy):
        policy = policy._node
    elif isinstance(policy, Table) and getattr(real_array(policy.probs), "ndim", 1) > 1:
        policy = Node(decision, policy, parents=diagram.dag.parents(decision))
    elif policy is None:
        raise ArgumentError(f"The policy for {decision!r} is None.")
    if isinstance(policy, Node) and (unknown := set(policy.parents) - set(known_at(diagram, decision))):
        raise ModelError(
            f"The policy for {decision!r} uses {listing(sorted(unknown))}, which is not known by then.",
            variable=decision,
        )
    return policy
