"""Naive Bayes. A classifier is an ordinary `Network` in which the class is the only parent of every feature."""

from jbn._learning.priors import EdgePenalty
from jbn.naive_bayes._averaging import average, edge_posteriors
from jbn.naive_bayes._fitting import fit, fit_gradient
from jbn.naive_bayes._prediction import contributions, log_posterior, predict

__all__ = [
    "EdgePenalty",
    "average",
    "contributions",
    "edge_posteriors",
    "fit",
    "fit_gradient",
    "log_posterior",
    "predict",
]
