"""Warnings for the numbers of a model, or of its data, that its dtype is too coarse to hold."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jbn._arrays import Host
from jbn._cpd import Kind, Parametric, rounding
from jbn._errors import AccuracyWarning, ModelError, listing, warn
from jbn._model.layout.regressions import Regressions

_TOLERANCE = 1e-3
"""The largest rounding error that passes without a warning, in standard deviations."""

_FEW_STEPS = 64
"""A column that spans fewer ulps of its dtype than this has lost its distribution."""

_IN_OWN_UNITS = Kind.GAUSSIAN, Kind.UNIFORM, Kind.STUDENT_T
"""The kinds whose linear predictor is in the units of the child."""

_USE_X64 = "call jax.config.update('jax_enable_x64', True) before building the model from float64 numbers"


def check_tables(tables: Mapping[str, Host], dtype: np.dtype[Any]) -> None:
    """Warn of the probabilities that underflow when they are cast to `dtype`."""
    tiny = float(np.finfo(dtype).tiny)
    if lost := [name for name, table in tables.items() if ((table > 0) & (table < tiny)).any()]:
        warn(
            f"The table of {listing(lost, 4)} holds probabilities below {tiny:.1e}, which may count as zero in "
            f"{dtype}. To keep them, {_USE_X64}.",
            AccuracyWarning,
        )


def check_means(layout: Regressions, flat: Host, dtype: np.dtype[Any]) -> list[str]:
    """Warn of the variables whose values lie so far from zero that `dtype` cannot resolve their spread, and name them.

    The rounding error of a mean is about eps (|bias| + Σ |weight * parent|), with each parent at its own largest mean.
    The predictor of a logistic or probit CPD matters on a scale of 1, so its parents are too coarse if their terms
    cancel a large bias, or each other.
    """
    means, coarse = np.zeros(len(layout.domain.continuous)), []
    for cpd in (layout.of[v] for v in layout.order if v >= len(layout.domain.variables)):
        if not cpd.kind.traits.distribution:
            continue
        rows, bias = cpd.rows(flat).reshape(-1, cpd.width), len(cpd.inputs)
        terms = rows[:, : bias + 1] * np.append(means[list(cpd.inputs)], [1])
        if cpd.kind.traits.has_bounds:
            terms, scales = rows.mean(1, keepdims=True), (rows[:, 1] - rows[:, 0]) / np.sqrt(12)
        elif cpd.kind in _IN_OWN_UNITS:
            scales = rows[:, bias + 1]
        else:  # its predictor is a logarithm or log-odds, like that of a logistic CPD below
            typical = cpd.kind.distribution(rows, (), list(means[list(cpd.inputs)]))
            assert isinstance(typical, Parametric)
            means[layout.column(cpd)] = np.nan_to_num(typical.moments()[0], posinf=0).max()
            continue
        centers = np.clip(terms.sum(1), -1e250, 1e250)  # means may grow exponentially along a path
        means[layout.column(cpd)] = centers[abs(centers).argmax()]
        if ((scales > 0) & (abs(terms).sum(1) > _largest_value(scales, dtype))).any():
            coarse.append(layout.name(cpd))
    for cpd in (cpd for cpd in layout if cpd.kind.traits.is_linear and cpd.kind not in _IN_OWN_UNITS):
        rows = cpd.rows(flat)[..., : cpd.predictors * (len(cpd.inputs) + 1)].reshape(-1, len(cpd.inputs) + 1)
        terms = rows[:, :-1] * means[list(cpd.inputs)]
        offsets = np.maximum(abs(rows[:, -1]) * rows[:, :-1].any(1), (abs(terms).sum(1) - abs(terms.sum(1))) / 2)
        if (offsets > _largest_value(np.ones(1), dtype)).any():
            coarse += [name for i in cpd.inputs if (name := layout.domain.continuous[i]) not in coarse]
    _warn_of_coarse(coarse, dtype)
    return coarse


def check_cast(layout: Regressions, flat: Host, dtype: np.dtype[Any]) -> None:
    """Warn if the cast to `dtype` makes a scale zero, or merges two point masses. Refuse an emptied uniform."""
    coarse = []
    for cpd in layout:
        if cpd.kind.traits.has_bounds and not np.diff(cpd.rows(flat).astype(dtype)).all():
            name = layout.name(cpd)
            raise ModelError(
                f"The ends of {name!r} are one number in {dtype}. Subtract an offset from them, or {_USE_X64}.",
                variable=name,
            )
        if cpd.kind.traits.has_trials and ((trials := cpd.rows(flat)[..., -1]).astype(dtype) != trials).any():
            coarse.append(layout.name(cpd))
        if cpd.kind.traits.is_normal and (rows := cpd.rows(flat).reshape(-1, cpd.width))[:, -1].min() < 1e-30:
            scales, points = rows[:, -1], np.unique(rows[rows[:, -1] == 0, -2])
            underflows = ((scales > 0) & (scales < np.finfo(dtype).tiny)).any()
            if underflows or (np.diff(points) < 2 * rounding(dtype) * abs(points[1:])).any():
                coarse.append(layout.name(cpd))
    _warn_of_coarse(coarse, dtype)


def value_limits(layout: Regressions, flat: Host, dtype: np.dtype[Any]) -> Host:
    """For each continuous variable, the largest observation that `dtype` resolves.

    One with no continuous parent has no limit: a likely value is near a mean, which `check_means` has seen.
    """
    limits = np.full(len(layout.domain.continuous), np.inf)
    for cpd in layout:
        if cpd.kind.traits.is_normal and cpd.inputs:
            scales = cpd.rows(flat)[..., -1]
            limits[layout.column(cpd)] = _largest_value(np.min(scales, initial=np.inf, where=scales > 0), dtype)
    return limits


def check_values(layout: Regressions, limits: Host, values: Host, dtype: np.dtype[Any]) -> None:
    """Warn of the observations `[..., continuous variables]` that are past their limits."""
    if (beyond := abs(values) > limits).any():
        columns = np.flatnonzero(beyond.reshape(-1, len(limits)).any(0))
        _warn_of_coarse([layout.domain.continuous[column] for column in columns], dtype)


def check_columns(names: Sequence[str], values: Host, dtype: np.dtype[Any]) -> None:
    """Warn of the columns of `[..., variables]` whose values the cast to `dtype` makes nearly all alike.

    Before a fit there is no model to show that. A column that is constant but for its own rounding does not count.
    """
    if values.dtype.itemsize <= dtype.itemsize or not values.size:
        return
    rows = values.reshape(-1, len(names))
    low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
    noise, coarse = (_FEW_STEPS * np.finfo(x).eps * abs(high) for x in (values.dtype, dtype))
    narrow = np.flatnonzero((high - low > noise) & (high - low < coarse)).tolist()
    _warn_of_coarse([names[i] for i in narrow if (abs(rows[:, i].astype(dtype) - rows[:, i]) > 0).any()], dtype)


def _largest_value(scales: Host, dtype: np.dtype[Any]) -> Host:
    return scales * (_TOLERANCE / (float(np.finfo(dtype).eps) / 2))


def _warn_of_coarse(names: list[str], dtype: np.dtype[Any]) -> None:
    if names:
        warn(
            f"The values of {listing(names, 4)} are so large, beside their spread, that rounding to {dtype} can change "
            f"the answers. Subtract an offset from them{f', or {_USE_X64}' if dtype.itemsize < 8 else ''}.",
            AccuracyWarning,
        )
