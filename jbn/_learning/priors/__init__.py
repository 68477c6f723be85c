"""Priors on tables, regressions and edges, and their arithmetic."""

from jbn._learning.priors import dirichlet
from jbn._learning.priors.discrete import BDeu, Beta, Dirichlet, checked_counts, counts_of
from jbn._learning.priors.edges import EdgePenalty, EdgePrior, edge_log_odds
from jbn._learning.priors.for_model import (
    Prior,
    Single,
    check_prior,
    covers_gaussians,
    gaussian_priors,
    only_for,
    prior_counts,
)
from jbn._learning.priors.gaussian import (
    Belief,
    ColumnSizes,
    NormalInverseGamma,
    column_sizes,
    least_squares,
    log_penalty,
    standard_deviations,
)
