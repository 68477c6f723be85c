"""The cells that a network fixes where the evidence has none: constants, and formulas of observed parents."""

from dataclasses import replace
from typing import Any

import numpy as np

from jbn._arrays import AnyArray, Host, namespace
from jbn._cpd import Kind, PointMass, rounding
from jbn._model import NetworkParts
from jbn._model.data import Cases
from jbn._model.layout import Regression, Regressions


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
        (mass, known), column = _evaluated(one, cases), regressions.column(one)
        xp = namespace(cases.codes, cases.values)
        values = xp.asarray(cases.values)
        new = xp.where(xp.isnan(values[:, column]) & known & xp.isfinite(mass.value), mass.value, values[:, column])
        values = xp.where(np.arange(values.shape[1]) == column, new[:, None].astype(values.dtype), values)
        cases = replace(cases, values=values, maybe_measured=tuple(sorted({*cases.maybe_measured, column})))
    return cases


def contradictions(regressions: Regressions, formula: Regression, cases: Cases, dtype: np.dtype[Any]) -> Host:
    """Mark the concrete cases whose value of a formula is not what their parents give, to within `dtype`."""
    (mass, known), given = _evaluated(formula, cases), np.asarray(cases.values)[:, regressions.column(formula)]
    is_close = abs(given - mass.value) <= rounding(dtype) * (abs(given) + mass.terms)
    return np.asarray(known & ~np.isnan(given) & ~is_close)


def _evaluated(formula: Regression, cases: Cases) -> tuple[PointMass, AnyArray]:
    """A formula in each case, and whether the case observes all its parents."""
    xp = namespace(cases.codes, cases.values)
    codes = xp.asarray(cases.codes)[:, np.array(formula.given, int)]
    inputs = xp.asarray(cases.values)[:, np.array(formula.inputs, int)]
    known = (codes >= 0).all(1) & ~xp.isnan(inputs).any(1)
    parents = list(xp.maximum(codes, 0).T), [harmless(x, known) for x in inputs.T]
    mass = formula.distribution(np.zeros(0, inputs.dtype), *parents)
    assert isinstance(mass, PointMass)
    return mass, known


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
