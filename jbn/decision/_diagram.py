"""Influence diagrams: networks with decisions and utilities."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace, nan_if, real_array
from jbn._display import table_text
from jbn._errors import ArgumentError, ModelError, listing, wrong_kind
from jbn._graph import DAG, as_names
from jbn._model import Network, Node, domain_of, dtype_of, is_invalid, network
from jbn._model.variables import state_names
from jbn._runtime import to_device
from jbn.causal._interface import uniform_root

_STATIC = {"static": True}


@dataclass(frozen=True, eq=False)
class Decision:
    """A choice among `states`. Its `parents` are known by then, as is all that earlier decisions knew and chose.

    >>> drill = Decision("Drill", ["no", "yes"], parents=["Reading"])
    """

    name: str
    states: Sequence[object]
    _: KW_ONLY
    parents: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Utility:
    """The utility of each outcome. `values` has an axis for each parent. Several utilities add up.

    >>> payoff = Utility("Payoff", [[0, 0, 0], [-70, 50, 200]], parents=["Drill", "Oil"])
    """

    name: str
    values: AnyArray
    _: KW_ONLY
    parents: Sequence[str] = ()


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class InfluenceDiagram:
    """What `influence_diagram` builds. It is a pytree of the tables and the utilities."""

    network: Network
    """The chance variables, with each decision as a uniform root. Use it to encode evidence for the diagram."""
    utilities: dict[str, jax.Array]
    """The values of each utility."""
    dag: DAG = field(metadata=_STATIC)
    """The graph of all nodes."""
    decisions: tuple[str, ...] = field(metadata=_STATIC)
    """The decisions, in the order in which they are made."""

    _advice = "Use the functions of jbn.decision, or take its `network`."

    @property
    def _is_invalid(self) -> AnyArray:
        """Under a trace, whether some table or utility is invalid. A concrete one raises `ModelError` instead."""
        invalid = is_invalid(self.network)
        for name, values in self.utilities.items():
            xp = namespace(values)
            wrong = ~xp.isfinite(xp.asarray(values)).all()
            if is_traced(values):
                invalid = invalid | wrong
            elif wrong:
                raise ModelError(f"The values of {name!r} must be finite.", variable=name)
        return invalid

    def __repr__(self) -> str:
        kinds = dict.fromkeys(self.decisions, "decision") | dict.fromkeys(self.utilities, "utility")
        rows = ((v, kinds.get(v, "chance"), ", ".join(self.dag.parents(v))) for v in self.dag.variables)
        return "InfluenceDiagram\n" + table_text(("node", "kind", "parents"), rows, len(self.dag.variables))


def influence_diagram(nodes: Iterable[Node | Decision | Utility]) -> InfluenceDiagram:
    """Validate nodes, given in any order. A directed path must lead from each decision to the next.

    >>> import jbn
    >>> oil = jbn.Node("Oil", jbn.Table([0.5, 0.3, 0.2]), states=["dry", "wet", "soaking"])
    >>> payoff = Utility("Payoff", [[0, 0, 0], [-70, 50, 200]], parents=["Drill", "Oil"])
    >>> influence_diagram([oil, Decision("Drill", ["no", "yes"]), payoff]).decisions
    ('Drill',)
    """
    if not isinstance(nodes, Iterable):
        raise wrong_kind("influence_diagram takes a list of nodes", nodes)
    named: dict[str, Node | Decision | Utility] = {}
    for node in nodes:
        if not isinstance(node, Node | Decision | Utility):
            raise ArgumentError(f"A diagram is built from Node, Decision and Utility objects, not from {node!r}.")
        if node.name in named:
            raise ModelError(f"Two nodes are named {node.name!r}. Names must differ.", variable=node.name)
        named[node.name] = node
    dag = DAG({name: node.parents for name, node in named.items()})
    for parent, child in dag.edges:
        if parent not in named or isinstance(named[parent], Utility):
            problem = "a utility cannot be a parent" if parent in named else "no node has that name"
            raise ModelError(f"{child!r} has the parent {parent!r}, but {problem}.", variable=child)
    if not (utilities := [node for node in named.values() if isinstance(node, Utility)]):
        raise ModelError("An influence diagram needs at least one Utility.")
    net = network(_as_chance(node) for node in named.values() if not isinstance(node, Utility))
    values = {utility.name: to_device(values_of(utility, net).astype(dtype_of(net))) for utility in utilities}
    return InfluenceDiagram(net, values, dag, _in_order(dag, [v for v in named if isinstance(named[v], Decision)]))


def _in_order(dag: DAG, decisions: Sequence[str]) -> tuple[str, ...]:
    ordered = tuple(v for v in dag.order if v in decisions)
    for first, second in itertools.pairwise(ordered):
        if first not in dag.ancestors(second):
            raise ModelError(
                f"Nothing says whether {first!r} or {second!r} is decided first, and so what each knows. "
                "Make the earlier one a parent of the later.",
                variable=second,
            )
    return ordered


def values_of(utility: Utility, net: Network) -> AnyArray:
    """A utility's checked values: float64, unless they are traced."""
    name, parents = utility.name, as_names(utility.parents)
    if isinstance(utility.parents, set | frozenset):
        raise ModelError(f"The parents of {name!r} are the axes of its values, so give them as a list.", variable=name)
    domain, dtype = domain_of(net), dtype_of(net)
    shape = tuple(domain.sizes[v] for v in domain.positions(parents))
    if (values := real_array(utility.values)) is None or values.shape != shape:
        problem = f"must be numbers of shape {shape}, over {listing(parents)}"
        raise ModelError(f"The values of {name!r} {problem}.", variable=name)
    if is_traced(values):
        return nan_if(~jnp.isfinite(values).all(), values.astype(dtype))
    if not (abs(values.astype(np.float64)) <= np.finfo(dtype).max).all():
        raise ModelError(f"The values of {name!r} must be finite.", variable=name)
    return np.asarray(values, np.float64)


def _as_chance(node: Node | Decision) -> Node:
    return node if isinstance(node, Node) else uniform_root(node.name, state_names(node.name, node.states))


def known_at(diagram: InfluenceDiagram, decision: str) -> tuple[str, ...]:
    """What is known when a decision is made, under no-forgetting."""
    so_far = diagram.decisions[: diagram.decisions.index(decision) + 1]
    return tuple(dict.fromkeys(v for d in so_far for v in (*diagram.dag.parents(d), d)))[:-1]
