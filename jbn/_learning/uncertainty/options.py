"""The options of the fit whose standard errors are wanted: those that a `Fit` remembers, or else the caller's."""

import math
from collections.abc import Iterable, Mapping

import jax
import numpy as np

from jbn._errors import ArgumentError, FitWarning, warn, wrong_kind
from jbn._learning.iterative import Fit, FitOptions, fixed_positions, options_of
from jbn._learning.priors import Prior, check_prior
from jbn._learning.ties import Tied, named_groups
from jbn._model import Network, domain_of
from jbn._runtime import digest


def fitted_with(
    model: Network | Fit, prior: Prior | None, tied: Tied, fixed: str | Iterable[str] | None
) -> tuple[Network, FitOptions]:
    """The total weight is NaN if it is unknown."""
    network, known = (model.network, options_of(model)) if isinstance(model, Fit) else (model, None)
    if not isinstance(network, Network):
        raise wrong_kind("standard_errors takes a fitted Network, or the Fit of one", network)
    check_prior(prior)
    groups = named_groups(tied, network)
    names = tuple(domain_of(network).by_position[v] for v in fixed_positions(network, () if fixed is None else fixed))
    if known is None:
        return network, FitOptions(prior, groups, names, math.nan)
    if not known.is_likelihood:
        raise ArgumentError(
            "This Fit maximised `targets`, a `loss` or a pseudo-likelihood, and standard errors from the observed "
            "information hold only for the likelihood of whole rows."
        )
    with_groups = set(names).union(*(group for group in known.tied if not set(names).isdisjoint(group)))
    for name, differs in {
        "prior": prior is not None and _identity(prior) != _identity(known.prior),
        "tied": tied is not None and groups != known.tied,
        "fixed": fixed is not None and with_groups != set(known.fixed),
    }.items():
        if differs:
            raise ArgumentError(
                f"This Fit was made with {name}={getattr(known, name) or None!r}, which it remembers. Leave `{name}` "
                "out, or to use another, pass the fit's network."
            )
    return network, known


def _identity(prior: Prior | None) -> object:
    plain = dict(prior) if isinstance(prior, Mapping) else tuple(prior) if isinstance(prior, list) else prior
    return jax.tree.structure(plain), digest(jax.tree.map(lambda x: np.asarray(x, np.float64), plain))


def warn_of_other_weight(options: FitOptions, total: float) -> None:
    """Rows that are all weighted alike have the same maximum whatever the weight, but not the same errors."""
    if abs(total - options.total_weight) > 1e-6 * total:
        warn(
            f"The Fit was made from rows of total weight {options.total_weight:,.10g}, and these have {total:,.10g}. "
            "Pass the data and the `weights` that the fit had.",
            FitWarning,
        )
