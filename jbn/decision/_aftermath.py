"""One network for the world before an action and after it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._cpd import Table
from jbn._errors import IntractableError
from jbn._graph import with_ancestors
from jbn._model import Network, Node, fresh_name, parts_of, with_nodes
from jbn.causal._interface import at_random

_MAX_ENTRIES = 2**24


def aftermath(
    net: Network, operated: str, outcomes: Iterable[str], seen: Iterable[str]
) -> tuple[Network, dict[str, str]]:
    """Return the network with later copies of what can change on the way to the outcomes, and the copies' names.

    The copy of `operated` is set at random. If nothing at or below another variable is `seen`, its old state tells
    nothing, so its copy can simply be drawn anew.
    """
    dag, nodes, later = net.dag, dict[str, Node](), dict[str, str]()
    affected = dag.descendants(operated) & with_ancestors(dag, outcomes)
    remembered = with_ancestors(dag, seen)
    for v in [operated, *filter(affected.__contains__, dag.order)]:
        parents, states = net.parents(v), net.states(v)
        if v == operated:
            node = at_random(net, v)
        elif v in remembered:
            moved = [axis for axis, parent in enumerate(parents) if parent in later]
            table = Table(_least_change(net, v, moved))
            node = Node(v, table, parents=[*parents, *(later[parents[axis]] for axis in moved), v], states=states)
        else:
            node = Node(
                v, parts_of(net).bound(v), parents=[later.get(parent, parent) for parent in parents], states=states
            )
        later[v] = fresh_name(v, net, nodes)
        nodes[later[v]] = replace(node, name=later[v])
    return with_nodes(net, nodes.values()), later


def _least_change(net: Network, variable: str, moved: Sequence[int]) -> AnyArray:
    """P(later state | parents, the later states of those that moved, earlier state), as the maximal coupling.

    A state is kept as far as the new row allows. What is left goes to the states that have become more likely.
    """
    sizes = [len(net.states(v)) for v in (*net.parents(variable), variable)]
    if (entries := math.prod(sizes) * math.prod(sizes[axis] for axis in [*moved, -1])) > _MAX_ENTRIES:
        raise IntractableError(
            f"Linking {variable!r} before and after the action takes {entries:,} entries, and the limit is "
            f"{_MAX_ENTRIES:,}. To judge an action with no regard for earlier symptoms, use jbn.causal.do."
        )
    table: AnyArray = net.table(variable)
    xp = namespace(table)
    table = table if is_traced(table) else np.asarray(table, np.float64)
    table = table / table.sum(-1, keepdims=True)
    old = table.reshape(*sizes[:-1], *[1] * len(moved), -1)
    new = xp.moveaxis(table, moved, list(range(-1 - len(moved), -1)))
    new = new.reshape(*(1 if axis in moved else n for axis, n in enumerate(sizes[:-1])), *(sizes[a] for a in moved), -1)
    kept = xp.where(new >= old, 1, new / xp.where(old == 0, 1, old))[..., None]
    gains = xp.maximum(new - old, 0)
    total = gains.sum(-1, keepdims=True)
    return kept * np.eye(sizes[-1]) + (1 - kept) * (gains / xp.where(total == 0, 1, total))[..., None, :]
