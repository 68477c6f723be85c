"""A twin network, which holds the world before an action and the world after it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._cpd import Table
from jbn._errors import IntractableError
from jbn._graph import with_ancestors
from jbn._model import Network, Node, fresh_name, parts_of
from jbn.causal._interface import uniform_root

_MAX_ENTRIES = 2**24


def twin_network(
    net: Network, operated: str, outcomes: Iterable[str], observed: Iterable[str]
) -> tuple[Network, dict[str, str]]:
    """Add a later copy of each variable that the action can change and that is an outcome or an ancestor of one.

    Return that network, and the name of each copy. The copy of `operated` is uniform. A variable that is `observed`, or
    is an ancestor of one that is, is coupled to its copy. Nothing is known of the earlier state of any other, so its
    copy is drawn independently from the same CPD.
    """
    dag, nodes, later = net.dag, dict[str, Node](), dict[str, str]()
    affected = dag.descendants(operated) & with_ancestors(dag, outcomes)
    coupled = with_ancestors(dag, observed)
    for v in [operated, *filter(affected.__contains__, dag.order)]:
        parents, states = net.parents(v), net.states(v)
        if v == operated:
            node = uniform_root(v, states)
        elif v in coupled:
            moved = [axis for axis, parent in enumerate(parents) if parent in later]
            table = Table(_maximal_coupling(net, v, moved))
            node = Node(v, table, parents=[*parents, *(later[parents[axis]] for axis in moved), v], states=states)
        else:
            node = Node(v, parts_of(net).bound(v), parents=[later.get(p, p) for p in parents], states=states)
        later[v] = fresh_name(v, net, nodes)
        nodes[later[v]] = replace(node, name=later[v])
    return net.with_nodes(nodes.values()), later


def _maximal_coupling(net: Network, variable: str, moved: Sequence[int]) -> AnyArray:
    """P(later state | parents, later copies of the parents on the axes `moved`, earlier state).

    It is the maximal coupling of the old row p and the new row q. State x is kept with probability min(1, q(x) / p(x)).
    Otherwise the later state is drawn in proportion to max(q - p, 0).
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
