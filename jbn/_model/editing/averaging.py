"""The CPD of a child without one parent that is nearest to the old one in KL divergence.

It is what maximum likelihood would give from endless draws of the network: P(child | other parents) for a table, and
the least-squares regression on the other parents for a linear Gaussian.
"""

import math
from collections.abc import Sequence

from jbn._arrays import namespace
from jbn._cpd import CPD, Kind, Regressed
from jbn._errors import ArgumentError, class_text
from jbn._graph import ancestral_set, requisite, with_ancestors
from jbn._model.editing.normals import check_size, mixed_normal, normals, regressions_in_turn
from jbn._model.editing.pieces import causes_of, regression_of
from jbn._model.editing.summation import Summation, table_cpd
from jbn._model.parts import NetworkParts


def averaged(parts: NetworkParts, parent: str, child: str) -> CPD:
    dag, domain = parts.regressions.dag, parts.domain
    others = [name for name in dag.parents(child) if name != parent]
    if regression_of(parts, child):
        return _least_squares(parts, parent, child, others)
    if (causes := causes_of(parts, child)) and (not others or dag.d_separated(parent, others)):
        prior = _weights(parts, (parent, child), [parent], []).table()
        return causes.without(parent, (prior[:, None] * causes.effects[parent]).sum(0)).cpd(parts.dtype)
    table = parts.dense(domain.position(child))
    weights = _weights(parts, (parent, child), [parent], others).table()
    by_parent = namespace(table).moveaxis(table, dag.parents(child).index(parent), -2)
    return table_cpd(parts, child, (weights[..., None] * by_parent).sum(-2))


def _least_squares(parts: NetworkParts, parent: str, child: str, others: Sequence[str]) -> CPD:
    dag, domain = parts.regressions.dag, parts.domain
    members = [*filter(with_ancestors(dag, [child], barred=set(domain.variables)).__contains__, dag.order)]
    for name in reversed(members):
        if getattr(regression_of(parts, name), "kind", None) is not Kind.GAUSSIAN:
            raise _refusal(parts, (parent, child), name)
    given, inputs = [v for v in others if domain.states_of(v)], [v for v in others if not domain.states_of(v)]
    mixed = [*dict.fromkeys(p for v in members for p in dag.parents(v) if domain.states_of(p) and p not in given)]
    check_size(parts, members, inputs, [*given, *mixed])
    summation = _weights(parts, (parent, child), mixed, given, members)
    shape = summation.shape[: len(given)]
    weights, joint = summation.table().reshape(math.prod(shape), -1), normals(parts, members, [], [*given, *mixed])
    xp, family = namespace(weights, joint[child].mean), {}
    for name in (*inputs, child):
        normal = mixed_normal(joint[name], weights)
        family[name] = normal._replace(mean=xp.pad(normal.mean, ((0, 0), (len(inputs), 0))))
    *_, (mean, scale) = regressions_in_turn(family, inputs)
    return Regressed(Kind.GAUSSIAN, xp.concatenate([mean, scale[:, None]], 1).reshape(*shape, -1).astype(parts.dtype))


def _weights(
    parts: NetworkParts,
    edge: tuple[str, str],
    targets: Sequence[str],
    given: Sequence[str],
    numeric: Sequence[str] = (),
) -> Summation:
    """P(targets | given) from tables alone. The `given` must say nothing of the noises of the `numeric` variables."""
    layout, domain = parts.regressions, parts.domain
    unknown, observed = domain.positions([*targets, *numeric], continuous=True), domain.positions(given)
    among = ancestral_set(layout.families, [*unknown, *observed])
    needed = requisite(layout.families, layout.children, among, unknown, set(observed))
    sources = sorted(needed.difference(unknown[len(targets) :]))
    if odd := [v for v in sources if v in layout.of]:
        raise _refusal(parts, edge, domain.by_position[odd[0]])
    return Summation(parts, unknown[: len(targets)], observed, sources)


def _refusal(parts: NetworkParts, edge: tuple[str, str], obstacle: str) -> ArgumentError:
    parent, child = edge
    return ArgumentError(
        f"The average of {child!r} over {parent!r} has no closed form, since {obstacle!r} is "
        f"{class_text(parts.cpd(obstacle))}. Hold {parent!r} at one value with at=. A fit of that network to data "
        "then gives the best CPD of the same kind."
    )
