"""Interventions, as the mutilated network."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from jbn._arguments import require_mapping
from jbn._arrays import is_traced, namespace, real_array
from jbn._cpd import CPD, Formula, LinearGaussian, Ranked, Regressive, Table
from jbn._errors import ArgumentError, ModelError, listing
from jbn._model import Network, Node, directed_domain_of, domain_of, invalid_with, is_continuous, network
from jbn._model.data import Cases, Data, Encoded, encode, invalid_cases, match_headers, measurements
from jbn._model.variables import MISSING, scalar, state_names

Interventions = Mapping[str, object] | Data

_BATCHES = "For a batch of interventions, map over net.encode(labels) or net.from_codes(codes) with jax.vmap."


def do(net: Network, interventions: Interventions) -> Network:
    """Return the network in which some variables are set from outside. It works in every function, with evidence too.

    A variable's value in `interventions` is one of:

    - a label, a number, or a CPD with no parents, which removes its incoming edges;
    - a CPD over its present parents, which replaces its mechanism;
    - a `Node`, which gives it other parents.

    `interventions` may also be one case of `Data`, which can be traced. Its unobserved variables are left alone, but a
    traced continuous value always sets its variable.

    >>> import jbn
    >>> print(f"{jbn.query(do(jbn.examples.sprinkler(), {'Sprinkler': 1}), 'Wet').values[1]:.3f}")
    0.945
    """
    domain = directed_domain_of(net, continuous=True)
    if isinstance(interventions, Encoded):
        return intervened(net, _from_codes(net, encode(domain, interventions)))
    require_mapping(interventions, "do", "{variable: label or cpd}")
    nodes = (_node(net, v, value) for v, value in match_headers(domain, interventions.items(), strict=True).items())
    return intervened(net, [node for node in nodes if node is not None])


def intervened(net: Network, nodes: Iterable[Node]) -> Network:
    """The network with some nodes replaced. It stays invalid even if the invalid parameter was in one of those."""
    return invalid_with(net, net.with_nodes(nodes))


def uniform_root(name: str, states: Sequence[str]) -> Node:
    """A variable with no parents and a uniform distribution, as in a randomised trial."""
    return Node(name, Table(np.full(len(states), 1 / len(states))), states=states)


def _node(net: Network, position: int, value: object) -> Node | None:
    name = domain_of(net).by_position[position]
    if not (states := net.states(name)):
        return _continuous_node(net, name, value)
    if isinstance(value, Node):
        if value.name != name or (value.states is not None and state_names(name, value.states) != states):
            raise ArgumentError(f"The Node for {name!r} must have that name, and the states {listing(states)}.")
        return replace(value, states=states)
    if isinstance(value, CPD):
        is_root = isinstance(value, Table) and getattr(real_array(value.probs), "ndim", None) == 1
        is_root |= isinstance(value, Ranked) and value.mean is not None
        return Node(name, value, parents=() if is_root else net.parents(name), states=states)
    if is_traced(value):
        raise ArgumentError(f"The label for {name!r} is traced, but labels must be concrete. {_BATCHES}")
    if isinstance(value := scalar(value), list | tuple | set | frozenset) or np.ndim(value):  # type: ignore[arg-type]
        raise ArgumentError(f"do takes one label for {name!r}, or probabilities as jbn.Table(probs). {_BATCHES}")
    code = domain_of(net).code(position, value)
    return None if code == MISSING else Node(name, Table(np.arange(len(states)) == code), states=states)


def _continuous_node(net: Network, name: str, value: object) -> Node | None:
    if isinstance(value, CPD):
        value = Node(name, value, parents=() if _is_root(net, name, value) else net.parents(name))
    if isinstance(value, Node):
        if value.name != name or not is_continuous(value):
            raise ArgumentError(f"{name!r} is continuous, so it takes a number, or a numeric CPD such as a LogNormal.")
        return value
    if (number := measurements(name, value)).ndim:
        raise ArgumentError(f"do takes one number for {name!r}. For a batch, map over the numbers with jax.vmap.")
    return None if not is_traced(number) and np.isnan(number) else Node(name, LinearGaussian([], number, 0))


def _is_root(net: Network, name: str, cpd: CPD) -> bool:
    """Whether a numeric CPD takes no parents. A built-in one then has no weights, and its other fields are scalars."""
    if isinstance(cpd, Regressive) and not isinstance(cpd, Formula):
        fields = vars(cpd).items()
        return all(getattr(real_array(x), "shape", None) == ((0,) if key == "weights" else ()) for key, x in fields)
    # Code shows its parents only by running. If it can take the present ones, it keeps them.
    try:
        net.replace({name: cpd})
    except ModelError:
        with suppress(ModelError):
            network([Node(name, cpd)])
            return True
    return False


def _from_codes(net: Network, data: Cases) -> Iterator[Node]:
    if data.shape or data.likelihoods:
        raise ArgumentError(f"The Data for do must be one case, of plain labels. {_BATCHES}")
    codes, invalid = namespace(data.codes).asarray(data.codes), invalid_cases(data)
    for name in (data.domain.continuous[column] for column in data.maybe_measured):
        if node := _continuous_node(net, name, data.column(name)):
            yield node
    for v in data.maybe_observed:
        name, xp = data.domain.variables[v], namespace(codes)
        chosen = np.arange(len(net.states(name))) == codes[v]
        if is_traced(codes):  # it may or may not be set, so it keeps its parents
            table = xp.where(invalid, np.nan, xp.where(codes[v] == MISSING, net.table(name), chosen))
            yield Node(name, Table(table), parents=net.parents(name), states=net.states(name))
        elif codes[v] != MISSING:
            yield Node(name, Table(chosen), states=net.states(name))
