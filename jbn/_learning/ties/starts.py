"""The start of an iterative fit with tied variables."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from jbn._arrays import AnyArray, as_array, is_traced, namespace, nan_if
from jbn._learning.statistics import sums_by
from jbn._learning.ties.sharing import Ties
from jbn._model import Network, NetworkParts, as_network, parts_of
from jbn._runtime import to_device

_ROUNDING = 1e-5


def tied_start(network: Network, ties: Ties, fixed: Collection[int]) -> Network:
    """A group starts from the mean of its members' parameters, and keeps the zeros of each.

    A group with a `fixed` member has that member's CPD, and one of custom CPDs its first member's.
    """
    if not ties:
        return network
    net = parts_of(network)
    averaged = [v for group in ties.groups if group[0] not in fixed for v in group]
    parameters = ties.shared_entries(_mean_tables(net, ties, averaged))
    coefficients = ties.shared_coefficients(_mean_coefficients(net, ties, averaged)) if net.regressions.of else None
    start = replace(
        net,
        parameters=to_device(nan_if(_fixed_cpds_differ(net, ties, fixed), parameters).astype(net.parameters.dtype)),
        custom_cpds=ties.shared_cpds(net.custom_cpds),
        coefficients=net.coefficients if coefficients is None else to_device(coefficients.astype(net.dtype)),
    )
    return as_network(start)


def _mean_tables(net: NetworkParts, ties: Ties, averaged: Collection[int]) -> AnyArray:
    structure, entries, stored = net.structure, net.entries, as_array(net.parameters)
    leaders = [v for v in averaged if not (v in ties.leaders or v in net.custom_cpds or v in net.regressions.of)]
    if not leaders:
        return stored
    xp, is_mean = namespace(entries), np.isin(np.arange(len(structure.shapes)), leaders)
    is_mean = is_mean.repeat(np.diff(structure.offsets))
    sums = xp.where(ties.pooled_counts((entries == 0).astype(entries.dtype)) > 0, 0, ties.pooled_counts(entries))
    sums = xp.where(is_mean, sums, 1)
    if not is_traced(sums) and (empty := structure.rows.sums(sums) == 0).any():
        cause = "zeros stay zero, and between them the tables of the group rule out every state in some row"
        raise ties.refusal(structure.locate(int(empty.argmax()))[0], cause)
    return xp.where(is_mean, structure.rows.normalize(sums), stored)


def _mean_coefficients(net: NetworkParts, ties: Ties, averaged: Collection[int]) -> AnyArray:
    regressions, given = net.regressions, net.checked_coefficients
    is_member = regressions.entries_of(averaged)
    is_point = regressions.is_scale & ((given == 0) | (ties.shared_coefficients(given) == 0))
    given = ties.check_held(given, is_member & (regressions.is_held | is_point))
    sizes = np.maximum(np.bincount(ties.coefficient_sources, minlength=len(given)), 1)
    means = sums_by(ties.coefficient_sources, given * ties.signs, len(given)) / sizes
    is_linear = regressions.entries_of(one.child for one in regressions if one.kind.traits.is_linear)
    return namespace(given).where(is_member & is_linear & ~regressions.is_held, means, given)


def _fixed_cpds_differ(net: NetworkParts, ties: Ties, fixed: Collection[int]) -> AnyArray:
    """Refuse concrete CPDs that are to be both kept and shared, and differ. For traced ones, say whether they do."""
    differ: AnyArray = False
    entries, coefficients = net.entries, net.checked_coefficients
    in_tables = abs(ties.shared_entries(entries) - entries) > _ROUNDING * entries
    in_regressions = abs(ties.shared_coefficients(coefficients) - coefficients) > _ROUNDING * abs(coefficients)
    for v in sorted(ties.leaders.keys() & set(fixed)):
        one = net.regressions.of.get(v)
        differ = differ | (in_regressions[one.span] if one else in_tables[net.structure.span(v)]).any()
        if not is_traced(differ) and differ:
            raise ties.refusal(v, "both are fixed, and their CPDs differ. Fix only the one that the group is to have")
    return differ
