"""Fitting Markov networks by pseudo-likelihood (Besag, 1975), which needs no partition function."""

from jbn._learning.undirected.conditionals import check_conditionals, log_pseudo_likelihoods, require_labels
from jbn._learning.undirected.fitting import fit_pseudo_likelihood
from jbn._learning.undirected.options import Criterion, Ridge, check_objective, ridge_of
