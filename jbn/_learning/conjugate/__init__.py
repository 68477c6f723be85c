"""Bayesian learning from complete rows: posteriors over parameters and over models."""

from jbn._learning.conjugate.models import ModelPosterior, model_posterior
from jbn._learning.conjugate.parameters import Posterior, contents_of, posterior
