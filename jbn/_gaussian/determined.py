"""The cells that a network fixes where the evidence has none: constants, and formulas of observed parents."""

from dataclasses import replace

import numpy as np

from jbn._arrays import AnyArray, namespace
from jbn._cpd import Kind, PointMass
from jbn._model import NetworkParts
from jbn._model.data import Cases
from jbn._model.layout import Regressions


def observe_determined(net: NetworkParts, cases: Cases) -> Cases:
    """Fill in such cells of cases along one axis. That matters to the CPDs that are exact only at observed parents."""
    return observe_formulas(net.regressions, _observe_constants(net, cases))


def _observe_constants(net: NetworkParts, cases: Cases) -> Cases:
    """A constant is a root of scale 0, as `do` makes it."""
    regressions, first, flat = net.regressions, len(net.domain.variables), net.checked_coefficients
    parents = {regressions.of[first + p] for one in regressions if one.kind is not Kind.GAUSSIAN for p in one.inputs}
    roots = [one for one in parents if one.kind is Kind.GAUSSIAN and not one.given and not one.inputs]
    if not (roots := [one for one in roots if net.is_traced or flat[one.start + 1] == 0]):
        return cases
    places = np.full(len(net.domain.continuous), -1)
    places[[*map(regressions.column, roots)]] = [one.start for one in roots]
    xp = namespace(flat, cases.values)
    values = xp.where(xp.isnan(cases.values) & (places >= 0) & (flat[places + 1] == 0), flat[places], cases.values)
    measured = tuple(sorted({*cases.maybe_measured, *map(regressions.column, roots)}))
    return replace(cases, values=values.astype(cases.values.dtype if xp is np else net.dtype), maybe_measured=measured)


def observe_formulas(regressions: Regressions, cases: Cases) -> Cases:
    """A formula whose value is not finite stays empty, so that what depends on it has no answer."""
    for one in regressions.formulas:
        if not (set(one.given) <= set(cases.maybe_observed) and set(one.inputs) <= set(cases.maybe_measured)):
            continue
        xp, column = namespace(cases.codes, cases.values), regressions.column(one)
        codes, values = xp.asarray(cases.codes), xp.asarray(cases.values)
        known = (codes[:, np.array(one.given, int)] >= 0).all(1) & ~xp.isnan(values[:, np.array(one.inputs, int)]).any(
            1
        )
        states = [xp.maximum(codes[:, v], 0) for v in one.given]
        mass = one.distribution(np.zeros(0, values.dtype), states, [harmless(values[:, p], known) for p in one.inputs])
        assert isinstance(mass, PointMass)
        new = xp.where(xp.isnan(values[:, column]) & known & xp.isfinite(mass.value), mass.value, values[:, column])
        values = xp.where(np.arange(values.shape[1]) == column, new[:, None].astype(values.dtype), values)
        cases = replace(cases, values=values, maybe_measured=tuple(sorted({*cases.maybe_measured, column})))
    return cases


def harmless(values: AnyArray, known: AnyArray) -> AnyArray:
    """Replace the values that are not `known` along the last axis with the first that is.

    A user's function may have no derivative at any number that jbn could choose, and NaN would reach the gradient.
    """
    xp = namespace(values, known)
    if not values.shape[-1]:
        return values
    values, known = xp.broadcast_arrays(values, known)
    first = xp.take_along_axis(xp.where(known, values, 1), known.argmax(-1)[..., None], -1)
    return xp.where(known, values, first)
