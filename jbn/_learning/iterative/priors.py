"""The prior of an iterative fit, as a term of its objective."""

from collections.abc import Container, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, has_tracers, namespace
from jbn._learning.iterative.checkpoints import Checkpoint
from jbn._learning.priors import ColumnSizes, NormalInverseGamma, Prior, Single, gaussian_priors, log_penalty
from jbn._learning.statistics import Scatter
from jbn._learning.ties import NO_TIES, Ties
from jbn._model import NetworkParts
from jbn._model.layout import Regressions


class LogPrior(NamedTuple):
    alpha: AnyArray
    """The Dirichlet count of each table entry."""
    gaussians: dict[int, NormalInverseGamma]

    def at(self, regressions: Regressions, entries: AnyArray, coefficients: AnyArray) -> AnyArray:
        """The sum of alpha * log(theta) over the table entries, plus the terms of the Gaussian priors."""
        xp = namespace(self.alpha, entries)
        with np.errstate(divide="ignore"):
            tables = (self.alpha * xp.log(xp.where(self.alpha > 0, entries, 1))).sum()
        return tables + sum(log_penalty(x, coefficients[regressions.of[v].span]) for v, x in self.gaussians.items())


def log_prior(
    net: NetworkParts,
    prior: Prior | None,
    alpha: AnyArray,
    fixed: Container[int],
    sizes: ColumnSizes,
    path: Path | None,
    ties: Ties = NO_TIES,
    scatter: Scatter | None = None,
) -> LogPrior:
    """Gaussian priors that follow the data are scaled to the `sizes` of its columns.

    A group of `ties` has one prior, in its leader's place. That is scaled to the `scatter` of all the group's columns.
    In jbn 0.1.0 no prior followed the data. A checkpoint of that version is finished with the prior that it began with.
    """

    def by_variable(prior: Prior | None) -> dict[int, NormalInverseGamma]:
        given = gaussian_priors(net.regressions, prior)
        return ties.pooled_gaussian_priors({v: one for v, one in given.items() if v not in fixed})

    def in_own_units(one: Single) -> Single:
        return replace(one, mean=0.0) if isinstance(one, NormalInverseGamma) and one._follows_data else one

    def scaled(v: int) -> NormalInverseGamma:
        if scatter is not None and v in ties.leaders.values():
            return gaussians[v]._scaled(ties.pooled_sizes(net.regressions, v, scatter))
        columns = np.array([*net.regressions.of[v].inputs, net.regressions.column(net.regressions.of[v])])
        return gaussians[v]._scaled((sizes[0][columns], sizes[1][columns]))

    alpha, gaussians = ties.pooled_prior(alpha), by_variable(prior)
    if path and any(one._follows_data for one in gaussians.values()) and not has_tracers(alpha, gaussians):
        given = dict(prior) if isinstance(prior, Mapping) else prior
        earlier = LogPrior(
            alpha, by_variable(jax.tree.map(in_own_units, given, is_leaf=lambda x: isinstance(x, Single)))
        )
        if Checkpoint(path, {"the prior": earlier}).agrees():
            return earlier
    return LogPrior(alpha, {v: scaled(v) for v in gaussians})
