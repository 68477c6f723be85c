"""From nodes to a dynamic network, and from that to an ordinary one."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jbn._arguments import whole_number
from jbn._arrays import is_traced, nan_if, real_array
from jbn._cpd import CPD, LinearGaussian, Table
from jbn._errors import ArgumentError, ModelError, listing
from jbn._graph import DAG, as_names
from jbn._model import Network, Node, dtype_of, is_continuous, parts_of
from jbn._model import network as static_network
from jbn._model.variables import state_names
from jbn.dynamic._lags import Previous, Template, as_previous, earlier
from jbn.dynamic._network import DynamicNetwork, require_dynamic


def network(initial: Iterable[Node], transition: Iterable[Node]) -> DynamicNetwork:
    """Build a dynamic network from the nodes of the first step, and those of each later one.

    A parent `Previous(v, lag)` is `v` that many steps earlier, and a variable keeps its CPD of the first step until all
    its parents exist. A variable with no such parent may be listed once, and then has that CPD in every step. So does
    one with the same parents and numbers in both lists.

    >>> from jbn import Node, Table
    >>> first = Node("Rain", Table([0.5, 0.5]), states=["no", "yes"])
    >>> later = Node("Rain", Table([[0.7, 0.3], [0.3, 0.7]]), parents=[Previous("Rain")], states=["no", "yes"])
    >>> network([first], [later])
    DynamicNetwork: 1 variables, 3 parameters
    variable  states   parents
    Rain      no, yes  Rain[t-1]
    """
    return tied_network(initial, transition)


def tied_network(initial: Iterable[Node], transition: Iterable[Node], apart: Container[str] = ()) -> DynamicNetwork:
    """The variables in `apart` keep a CPD of their own for the first step, even if it equals the later one."""
    first, later = _by_name(initial, "initial"), _by_name(transition, "transition")
    names = tuple(first | later)
    lagged = _lagged_parents([*first.values(), *later.values()], names)
    for name in names:
        _check_listing(name, first.get(name), later.get(name), lagged)
    first, later = ({name: (other | own)[name] for name in names} for own, other in ((first, later), (later, first)))
    used = {v: tuple(sorted(x.lag for x in lagged.values() if x.variable == v)) for v in names}
    carried = tuple(name for name in names if used[name])
    lags = tuple(used[name] for name in carried) if any(x.lag > 1 for x in lagged.values()) else ()
    template = Template(names, carried, (), (), lags)
    start = static_network(first.values())
    roots = [previous_root(start, parent.variable, name) for name, parent in template.previous.items()]
    step = static_network([*later.values(), *roots])
    for name in names:
        if start.states(name) != step.states(name):
            shown = (listing(net.states(name)) or "none" for net in (start, step))
            raise ModelError(
                "{!r} has the states {} in the first step, but {} later.".format(name, *shown), variable=name
            )
    tied = {name for name in names if name not in apart and _same(first[name], later[name], start, step)}
    stored = {name: name if name in tied else f"{name}[0]" for name in names}
    reserved = {*map(earlier, names), *template.incoming}
    if taken := [name for name in names if name in reserved or (name.endswith("[0]") and name[:-3] in stored)]:
        raise ModelError(
            f"{taken[0]!r} is also the name of another variable at some step. Rename it.", variable=taken[0]
        )
    own = [_renamed(node, stored) for node in parts_of(start).nodes() if stored[node.name] != node.name]
    template = template._replace(first_names=tuple(stored.values()), first_parents=tuple(map(start.parents, names)))
    dbn = DynamicNetwork(static_network([*parts_of(step).nodes(), *own]), template)
    _check_early_steps(dbn)
    return dbn


def _lagged_parents(nodes: Iterable[Node], names: Sequence[str]) -> dict[str, Previous]:
    """A plain string that is the name of a variable stands for that variable, whatever it looks like."""
    lagged = {}
    for name in (name for node in nodes for name in as_names(node.parents)):
        if (parent := as_previous(name)) and parent.variable in names:
            if name not in names:
                lagged[str(name)] = parent
            elif isinstance(name, Previous):
                raise ModelError(
                    f"{name!r} is also the name of another variable at some step. Rename it.", variable=name
                )
    return lagged


def _check_early_steps(dbn: DynamicNetwork) -> None:
    """Until the longest lag, some variables have their parents of the first step and others those of the transition."""
    first, starts = dict(zip(dbn.variables, dbn._template.first_parents, strict=True)), dbn._starts
    for step in sorted({1, *starts.values()})[:-1]:
        try:
            DAG({v: first[v] if step < starts[v] else dbn._store.parents(v) for v in first})
        except ModelError as error:
            waiting = listing([v for v in first if step < starts[v]])
            raise ModelError(
                f"In step {step} the parents of {waiting} are still those of the first step. {error}"
            ) from None


def _by_name(given: Iterable[Node], which: str) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    for node in given if isinstance(given, Iterable) else [None]:
        if not isinstance(node, Node) or not isinstance(node.name, str):
            raise ArgumentError(f"`{which}` must be a list of Node objects with names, not {given!r}.")
        if node.name in nodes:
            raise ModelError(f"Two nodes of `{which}` are named {node.name!r}.", variable=node.name)
        nodes[node.name] = node
    return nodes


def _check_listing(name: str, first: Node | None, later: Node | None, lagged: Container[str]) -> None:
    def looks_back(node: Node) -> bool:
        return any(isinstance(parent, Previous) or parent in lagged for parent in as_names(node.parents))

    problem = None
    if first and looks_back(first):
        problem = "has a Previous parent in the first step, which has no step before it"
    elif later and not first and looks_back(later):
        problem = "depends on the step before, so `initial` needs a node for it too"
    elif first and not later and not as_names(first.parents):
        problem = (
            "is only in `initial`. List it in `transition` too: as it is to draw it anew, or with a Previous parent"
        )
    if problem:
        raise ModelError(f"{name!r} {problem}.", variable=name)


def previous_root(model: Network | DynamicNetwork, variable: str, name: str) -> Node:
    """A root that stands for a variable at some step. Its CPD is never used."""
    zero, states = np.zeros((), dtype_of(model)), model.states(variable)
    if states:
        return Node(name, Table(np.full(len(states), 1 / len(states), zero.dtype)), states=states)
    return Node(name, LinearGaussian(np.zeros(0, zero.dtype), zero, zero + 1))


def _same(first: Node, later: Node, start: Network, step: Network) -> bool:
    if start.parents(first.name) != step.parents(first.name):
        return False
    if first.cpd is later.cpd:
        return True
    flattened: Any = [jax.tree.flatten(net[first.name]) for net in (start, step)]
    (a, shape), (b, other) = flattened
    return bool(shape == other) and not is_traced(*a, *b) and all(map(np.array_equal, a, b))


def _renamed(node: Node, names: Mapping[str, str]) -> Node:
    return replace(node, name=names[node.name], parents=[names[parent] for parent in node.parents])


def hidden_markov(
    initial: ArrayLike | CPD,
    transition: ArrayLike | CPD,
    emission: ArrayLike | CPD | Mapping[str, ArrayLike | CPD],
    *,
    states: Sequence[object] | None = None,
    symbols: Sequence[object] | None = None,
) -> DynamicNetwork:
    """Build a hidden Markov model, with the variables "State" and "Observation".

    `initial` is `[states]`, and `transition` is `[from, to]`. `emission` is `[states, symbols]`, or a continuous CPD
    such as `LinearGaussian([], means, scales)`, or a mapping from names to several of those, which are then independent
    given the state. Labels count from 0 unless they are given.

    >>> hidden_markov([1, 0], [[0.9, 0.1], [0, 1]], LinearGaussian([], [0, 5], 1), states=["sound", "broken"])
    DynamicNetwork: 2 variables, 7 parameters
    variable     states         parents
    State        sound, broken  State[t-1]
    Observation  (continuous)   State
    """

    def labels(name: str, cpd: CPD, given: Sequence[object] | None) -> Sequence[object] | None:
        if is_continuous(Node(name, cpd)):
            return None
        shape = getattr(real_array(getattr(cpd, "probs", None)), "shape", ())
        return state_names(name, range(shape[-1]) if given is None and shape else given)

    def as_cpd(value: ArrayLike | CPD) -> CPD:
        return value if isinstance(value, CPD) else Table(value)

    states = labels("State", as_cpd(initial), states)
    emissions = emission if isinstance(emission, Mapping) else {"Observation": emission}
    seen = [Node(v, as_cpd(x), parents=["State"], states=labels(v, as_cpd(x), symbols)) for v, x in emissions.items()]
    later = Node("State", as_cpd(transition), parents=[Previous("State")], states=states)
    return network([Node("State", as_cpd(initial), states=states)], [later, *seen])


def unroll(dbn: DynamicNetwork, num_steps: int) -> Network:
    """Return the ordinary network of so many steps, in which "Rain" is "Rain[0]", "Rain[1]" and so on.

    >>> import jbn
    >>> unroll(jbn.examples.umbrella(), 2).dag.parents("Rain[1]")
    ('Rain[0]',)
    """
    variables = require_dynamic(dbn).names
    first, later = parts_of(dbn.initial).nodes(), parts_of(dbn.transition).nodes()[: len(variables)]
    previous, starts, unrolled = dbn._template.previous, dbn._starts, list[Node]()
    for t in range(whole_number("num_steps", num_steps)):
        names = {v: f"{v}[{t}]" for v in variables} | {u: f"{x.variable}[{t - x.lag}]" for u, x in previous.items()}
        unrolled += [_renamed(a if t < starts[a.name] else b, names) for a, b in zip(first, later, strict=True)]
    net: Network = jax.tree.map(partial(nan_if, dbn._is_invalid), static_network(unrolled))
    return net
