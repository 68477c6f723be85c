"""The priors of the regressions in a fit that takes steps."""

from collections.abc import Container, Mapping
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from jbn._arrays import AnyArray, has_tracers
from jbn._learning.iterative.checkpoints import Checkpoint
from jbn._learning.priors.for_model import Prior, Single, gaussian_priors
from jbn._learning.priors.gaussian import ColumnSizes, NormalInverseGamma
from jbn._model import NetworkParts


def iterative_prior(
    net: NetworkParts,
    prior: Prior | None,
    alpha: AnyArray,
    held: Container[int],
    sizes: ColumnSizes,
    path: Path | None,
) -> dict[int, NormalInverseGamma]:
    """The Gaussian priors of a fit that takes steps. Those that follow the data get the `sizes` of its columns.

    In jbn 0.1.0 no prior followed the data. A checkpoint of that version is finished with the prior that it began with.
    """
    layout = net.regressions

    def laid_out(prior: Prior | None) -> dict[int, NormalInverseGamma]:
        return {v: one for v, one in gaussian_priors(layout, prior).items() if v not in held}

    def in_own_units(one: Single) -> Single:
        return replace(one, mean=0.0) if isinstance(one, NormalInverseGamma) and one._follows_data else one

    priors = laid_out(prior)
    if path and any(one._follows_data for one in priors.values()) and not has_tracers(alpha, priors):
        given = dict(prior) if isinstance(prior, Mapping) else prior
        earlier = laid_out(jax.tree.map(in_own_units, given, is_leaf=lambda x: isinstance(x, Single)))
        if Checkpoint(path, {"the prior": (alpha, earlier)}).agrees():
            return earlier
    columns = {v: np.array([*layout.of[v].inputs, layout.column(layout.of[v])]) for v in priors}
    return {v: one._scaled((sizes[0][columns[v]], sizes[1][columns[v]])) for v, one in priors.items()}
