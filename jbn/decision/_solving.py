"""Expected utilities and optimal policies, by backward induction on the exact engine."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arguments import require_mapping
from jbn._arrays import AnyArray, has_tracers, may_be_set, namespace, nan_if, real_array, stop_gradients
from jbn._budget import MEMORY_BUDGET, budget_bytes
from jbn._cpd import Table
from jbn._engine.plan import Scope
from jbn._errors import ArgumentError, EvidenceError, ModelError, listing, wrong_kind
from jbn._exact import Joints, joints
from jbn._graph import DAG, Names, ancestral_set, disjoint, known, requisite, with_descendants
from jbn._model import Network, Node, domain_of, dtype_of, expansion_of, is_invalid, tables_of, tabulated
from jbn._model.data import Cases, Evidence, encode
from jbn._runtime import cached_jit, in_float64, to_device
from jbn.causal import do
from jbn.decision._diagram import InfluenceDiagram, known_at
from jbn.decision._policies import Policy, Solution
from jbn.sensitivity._interface import call_padded, map_cases

Payoff = tuple[Scope, AnyArray]
"""A utility's parents and values."""
_Optimum = tuple[AnyArray, list[Policy]]
"""The maximum expected utility, and the policies that reach it."""

_TIE = 1e-12
"""Expected utilities are tied if they differ by less than this share of the expected absolute utility."""


def expected_utility(
    diagram: InfluenceDiagram,
    policies: Mapping[str, object],
    evidence: Evidence = None,
    *,
    memory_budget: float = MEMORY_BUDGET,
) -> jax.Array:
    """Return the expected total utility, given evidence that is known before any decision.

    Each decision needs a policy: a label, a `Policy`, a `Table` over its states or over its parents and its
    states, or a `Node` whose parents are known by then.

    >>> import jbn
    >>> print(f"{expected_utility(jbn.examples.oil(), {'Test': 'no', 'Drill': 'yes'}):.1f}")
    20.0
    """
    data, net = _evidence(diagram, evidence), _following(diagram, policies)
    if free := _free(diagram, policies):
        raise ArgumentError(f"There is no policy for {listing(free)}. To choose it optimally, use solve with `fixed`.")

    def value_of(diagram: InfluenceDiagram, data: Cases) -> AnyArray:
        posteriors, [value] = expectations(diagram.network, [()], _payoffs(diagram), data, memory_budget)
        return posteriors.marked(value)

    value: jax.Array = in_float64(value_of, (_with_network(diagram, net), data), dtype_of(net))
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
    induction = partial(_solve, _free(diagram, fixed), budget_bytes(memory_budget))
    value, policies = in_float64(induction, (_with_network(diagram, net), data), dtype_of(net))
    invalid = diagram._is_invalid | is_invalid(net)
    if not data.shape or may_be_set(invalid) or has_tracers(net, value, policies):
        return _solution(net, invalid, value, policies)
    stacked = call_padded(lambda batch: _compiled_solution(net, False, *batch), (value, policies), data.shape)
    solutions: Solution = jax.tree.map(to_device, stacked)
    return solutions


def value_of_information(
    diagram: InfluenceDiagram,
    observation: Names | Node,
    evidence: Evidence = None,
    *,
    before: str | None = None,
    fixed: Mapping[str, object] | None = None,
    memory_budget: float = MEMORY_BUDGET,
) -> jax.Array:
    """Return the gain in the maximum expected utility from an observation `before` a decision, by default the first.

    `observation` names chance variables, for the value of perfect information, or is a new `Node`, for an imperfect
    test.

    >>> import jbn
    >>> print(f"{value_of_information(jbn.examples.oil(), 'Oil', fixed={'Test': 'no'}):.1f}")
    35.0
    """
    data, fixed = _evidence(diagram, evidence), {} if fixed is None else fixed
    if not diagram.decisions:
        raise ArgumentError("Information has a value only for a decision, and this diagram has none.")
    decision = diagram.decisions[0] if before is None else known(diagram.decisions, before)
    net, parents = diagram.network, {v: diagram.dag.parents(v) for v in diagram.dag.variables}
    # Convert these now, since the axes of a fixed table are its decision's original parents.
    fixed_nodes = _policy_nodes(diagram, fixed)
    if isinstance(observation, Node):
        if observation.name in parents:
            raise ArgumentError(f"The diagram already has a node {observation.name!r}. Give the test a new name.")
        net, observation = net.with_nodes([observation]), observation.name
        parents[observation] = net.parents(observation)
    observed, _ = disjoint(net.variables, observation=observation, decisions=diagram.decisions, required="observation")
    if late := sorted(DAG(parents).descendants(decision).intersection(observed)):
        raise ArgumentError(f"{listing(late)} depends on {decision!r}, so it cannot be seen before that is decided.")
    parents[decision] = tuple(dict.fromkeys((*parents[decision], *observed)))
    informed = replace(diagram, network=net, dag=DAG(parents))
    induction = partial(_solve, _free(diagram, fixed_nodes), budget_bytes(memory_budget))

    def gain(diagrams: list[InfluenceDiagram], data: list[Cases]) -> AnyArray:
        better, plain = (value for value, _ in map(induction, diagrams, data))
        return namespace(better, plain).where(better < plain, 0, better - plain)

    both = [_with_network(d, _following(d, fixed_nodes)) for d in (informed, diagram)]
    value: jax.Array = in_float64(gain, (both, [encode(domain_of(d.network), data) for d in both]), dtype_of(net))
    return to_device(nan_if(diagram._is_invalid, value))


def expectations(
    net: Network, groups: Sequence[Scope], payoffs: Sequence[Payoff], data: Cases, budget: float
) -> tuple[Joints, list[AnyArray]]:
    """Return the posteriors, and for each group of variables the table P(group) E[U | group], from one pass."""
    scopes = [tuple(dict.fromkeys((*group, *parents))) for group in groups for parents, _ in payoffs]
    # With no variable among the targets, impossible evidence would not be refused.
    posteriors = joints(expansion_of(net), scopes if any(scopes) else [*scopes, (0,)], data, budget)
    return posteriors, _weighted_sums(posteriors, groups, payoffs)


def _weighted_sums(posteriors: Joints, groups: Sequence[Scope], payoffs: Sequence[Payoff]) -> list[AnyArray]:
    tables, totals = iter(posteriors.tables), []
    for group in groups:
        total: AnyArray = 0
        for (parents, values), table in zip(payoffs, tables, strict=False):
            scope = tuple(dict.fromkeys((*group, *parents)))
            places, sizes = [scope.index(v) for v in parents], table.shape[posteriors.answered.ndim :]
            spread = namespace(values).asarray(values).transpose(np.argsort(places).tolist())
            spread = spread.reshape([size if i in places else 1 for i, size in enumerate(sizes)])
            total = total + (table * spread).sum(tuple(range(len(group) - len(scope), 0)))
        totals.append(total)
    return totals


def _solve(free: tuple[str, ...], budget: int, diagram: InfluenceDiagram, data: Cases) -> _Optimum:
    """Optimise the `free` decisions for each case. The other decisions follow their CPDs in the diagram's network."""
    if not data.shape:
        return _backward_induction(free, budget, diagram, data)
    if has_tracers(diagram, data):
        optima: _Optimum = jax.vmap(partial(_solve, free, budget, diagram))(data)
        return optima
    arguments = free, budget, diagram
    return map_cases(partial(_compiled_solve, *arguments), partial(_backward_induction, *arguments), data)


def _solution(net: Network, invalid: AnyArray, value: jax.Array, policies: list[Policy]) -> Solution:
    if value.shape:
        solutions: Solution = jax.vmap(partial(_solution, net, invalid))(value, policies)
        return solutions
    following = net.with_nodes([policy._node for policy in policies]) if policies else net
    if may_be_set(invalid):
        value, following = jax.tree.map(partial(nan_if, invalid), (value, following))
        policies = jax.tree.map(lambda choices: jnp.where(invalid, -1, choices), policies)
    return Solution(value, OrderedDict((policy.decision, policy) for policy in policies), following)


_compiled_solve = cached_jit(_solve, static_argnums=(0, 1))
_compiled_solution = cached_jit(_solution, static_argnums=1)


def _backward_induction(free: Sequence[str], budget: int, diagram: InfluenceDiagram, data: Cases) -> _Optimum:
    """`data` is one case, or a batch of one, for which impossible evidence gives NaN and no error."""
    net, payoffs, policies = diagram.network, _payoffs(diagram), []
    # The earlier decisions are still uniform. Under no-forgetting that does not affect a later one's best policy.
    for decision in reversed(free):
        affected = set(domain_of(net).positions(with_descendants(net.dag, [decision])))
        relevant = [payoff for payoff in payoffs if not affected.isdisjoint(payoff[0])]
        family = _requisite_family(net, known_at(diagram, decision), decision, relevant, data)
        choices: AnyArray = _best_choices(net, family, relevant, data, budget) if relevant else np.zeros((), np.int32)
        policies.append(Policy(choices, domain_of(net).select(family)))
        net = net.with_nodes([policies[-1]._node])
    posteriors, [value] = expectations(net, [()], payoffs, data, budget)
    return posteriors.marked(value).reshape(()), policies[::-1]


def _best_choices(net: Network, family: Scope, payoffs: Sequence[Payoff], data: Cases, budget: float) -> AnyArray:
    """For each combination of the decision's parents, the first of its best states."""
    net, data = stop_gradients((net, data))
    payoffs = [(parents, stop_gradients(values)) for parents, values in payoffs]
    posteriors, [utility] = expectations(net, [family], payoffs, data, budget)
    [magnitude] = _weighted_sums(posteriors, [family], [(parents, abs(values)) for parents, values in payoffs])
    # Each action has its own tolerance, so that a huge penalty on one does not hide a difference between others.
    is_best = utility + _TIE * magnitude >= (utility - _TIE * magnitude).max(-1, keepdims=True)
    return is_best.argmax(-1).astype(np.int32).reshape(utility.shape[len(data.shape) : -1])


def _free(diagram: InfluenceDiagram, fixed: Mapping[str, object]) -> tuple[str, ...]:
    return tuple(decision for decision in diagram.decisions if decision not in fixed)


def _with_network(diagram: InfluenceDiagram, net: Network) -> InfluenceDiagram:
    """The diagram with this network. A custom CPD becomes a table, since its code need not work in float64."""
    return replace(diagram, network=tabulated(net, keep_compact=True))


def _requisite_family(
    net: Network, observed: Iterable[str], decision: str, payoffs: Sequence[Payoff], data: Cases
) -> Scope:
    """The requisite observations, which are d-connected to the payoffs given the others, and then the decision."""
    structure, family = tables_of(net).structure, domain_of(net).positions([*observed, decision])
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
