"""Priors on tables, regressions and edges, and their arithmetic."""

from jbn._learning.priors import dirichlet
from jbn._learning.priors.discrete import BDeu, Beta, Dirichlet, counts_of
from jbn._learning.priors.edges import EdgePenalty, EdgePrior, edge_log_odds
from jbn._learning.priors.for_model import Prior, check_prior, only_for, prior_counts
from jbn._learning.priors.gaussian import Belief, NormalInverseGamma
