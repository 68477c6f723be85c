"""What `standard_errors` returns."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from jbn._arguments import checked_level
from jbn._arrays import Host
from jbn._cpd import cpd_of
from jbn._display import MAX_ROWS, table_text
from jbn._errors import ArgumentError, IntractableError
from jbn._graph import spelled_names
from jbn._learning.uncertainty.blocks import has_parameters
from jbn._learning.uncertainty.covariance import Note, Uncertainty, span_of
from jbn._learning.uncertainty.labels import labels, listed_places
from jbn._model import Network, parts_of
from jbn._model.data import frames

MAX_COVARIANCE = 10_000
"""The most rows of a covariance matrix."""

_COLUMNS = "variable", "given", "parameter", "estimate", "standard_error", "lower", "upper", "note"
_NOTES = np.array(["", "fixed", "reference", "boundary", "not identified"], object)


@dataclass(frozen=True, eq=False, repr=False)
class ParameterErrors:
    """The standard errors of a fitted network's parameters, from `standard_errors`. It prints as a table.

    A parameter that the data does not identify has the error inf, one on the boundary NaN, and one that is fixed 0.

    >>> import jbn
    >>> tosses = {"Toss": ["heads"] * 20 + ["tails"] * 80}
    >>> errors = jbn.standard_errors(jbn.fit(jbn.DAG({"Toss": []}), tosses), tosses)
    >>> print(errors["Toss"].round(3), errors.covariance().round(4).tolist())
    [0.04 0.04] [[0.0016, -0.0016], [-0.0016, 0.0016]]
    """

    network: Network
    """The fitted network."""
    at_maximum: bool
    """Whether the network is at a maximum for the data. If it is not, the errors and intervals do not hold."""
    _found: Uncertainty

    def __getitem__(self, variable: str) -> Any:
        """The errors in the shape of the parameters: an array like `net.table(v)`, or else a CPD like `net[v]`."""
        net, [v] = parts_of(self.network), self._positions([variable])
        errors = self._found.errors[span_of(net, v)].copy()
        if one := net.regressions.of.get(v):
            return cpd_of(one.kind, errors.reshape(*one.shape, one.width), one.predictors)
        errors, form = errors.reshape(net.structure.shapes[v]), net.structure.forms.get(v)
        return form.cpd(errors, net.structure.family(v)) if form else errors

    __iter__ = None  # `__getitem__` takes names, so Python must not try it with 0, 1, 2

    def to_frame(self, variables: str | Iterable[str] | None = None, *, level: float = 0.95) -> Any:
        """A pandas frame with a row for each parameter, of all variables or of some.

        Its columns are `variable`, `given`, `parameter`, `estimate`, `standard_error`, `lower`, `upper` and `note`. The
        Wald interval is taken on the logit scale for a probability, and on the log scale for a scale or a shape.
        """
        checked_level(level)
        columns = self._columns(self._positions(variables), level, None)
        return frames.label_frame(dict(zip(_COLUMNS, columns, strict=True)), "pandas")

    def covariance(self, variables: str | Iterable[str] | None = None) -> Host:
        """The covariance of the rows of `to_frame(variables)`. It is NaN for parameters that have no finite error."""
        places, found = self._places(self._positions(variables)), self._found
        if len(places) > MAX_COVARIANCE:
            raise IntractableError(
                f"The covariance of {len(places):,} parameters is over the limit of {MAX_COVARIANCE:,}. Name fewer "
                "variables."
            )
        plus, minus = found.plus[places], found.minus[places]
        covariance: Host = (plus @ plus.T - minus @ minus.T).toarray()
        unknown = ~np.isfinite(found.errors[places])
        covariance[unknown], covariance[:, unknown] = np.nan, np.nan
        return covariance

    def __repr__(self) -> str:
        positions = self._positions(None)
        count, rows = len(self._places(positions)), zip(*self._columns(positions, 0.95, MAX_ROWS), strict=True)
        doubt = "" if self.at_maximum else ", not at a maximum"
        return f"ParameterErrors: 95% intervals{doubt}\n" + table_text(_COLUMNS, rows, count)

    def _positions(self, variables: str | Iterable[str] | None) -> list[int]:
        net = parts_of(self.network)
        names = net.domain.names if variables is None else spelled_names(variables)
        positions = net.domain.positions(names, continuous=True)
        if variables is not None and (without := [v for v in positions if not has_parameters(net, v)]):
            raise ArgumentError(
                f"{net.domain.by_position[without[0]]!r} has no standard errors, since its CPD is custom or has no "
                "parameters that a fit estimates."
            )
        return [v for v in positions if has_parameters(net, v)]

    def _places(self, positions: list[int]) -> Host:
        return np.concatenate([np.zeros(0, int), *(listed_places(parts_of(self.network), v) for v in positions)])

    def _columns(self, positions: list[int], level: float, limit: int | None) -> list[Host]:
        net, places, found = parts_of(self.network), self._places(positions)[:limit], self._found
        names = itertools.islice(itertools.chain.from_iterable(labels(net, v) for v in positions), limit)
        estimates, errors, notes = found.estimates[places], found.errors[places], found.notes[places]
        is_probability = places < len(net.entries)
        is_scale = np.append(np.zeros(len(net.entries), bool), net.regressions.is_scale)[places]
        ends = []
        with np.errstate(all="ignore"):
            for reach in np.outer([-1, 1], special.ndtri((1 + level) / 2) * errors):
                share = special.expit(special.logit(estimates) + reach / (estimates * (1 - estimates)))
                scale = estimates * np.exp(reach / estimates)
                choices = [notes == Note.FIXED, is_probability, is_scale]
                ends.append(np.select(choices, [estimates, share, scale], estimates + reach))
        return [*np.array([*names], object).reshape(-1, 3).T, estimates, errors, *ends, _NOTES[notes]]
