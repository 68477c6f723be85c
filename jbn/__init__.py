"""Bayesian networks on JAX: exact, batched and differentiable."""

from jbn import examples
from jbn._cpd.table import Table
from jbn._errors import (
    AccuracyWarning,
    ArgumentError,
    Error,
    EvidenceError,
    FormatError,
    ImpossibleEvidenceError,
    IntractableError,
    ModelError,
    SamplingError,
    UnknownVariableError,
)
from jbn._exact.most_probable import Explanation, most_probable
from jbn._exact.plan import Plan, plan
from jbn._exact.posteriors import log_prob, marginals, query
from jbn._graph.dag import DAG
from jbn._io.files import read, write
from jbn._model.building import Node
from jbn._model.data import Data
from jbn._model.encoding import Likelihood
from jbn._model.factor import Factor
from jbn._model.marginals import Marginals
from jbn._model.network import Network, network
from jbn._sampling.blanket import blanket_posterior
from jbn._sampling.estimates import Estimate, JointEstimate
from jbn._sampling.gibbs import gibbs
from jbn._sampling.loopy import Beliefs, loopy_propagation
from jbn._sampling.samplers import (
    importance_sampling,
    likelihood_weighting,
    posterior_sampling,
    rejection_sampling,
    sample,
)
from jbn._sampling.samples import Samples
from jbn._sampling.streaming import estimate

__all__ = [
    "DAG",
    "AccuracyWarning",
    "ArgumentError",
    "Beliefs",
    "Data",
    "Error",
    "Estimate",
    "EvidenceError",
    "Explanation",
    "Factor",
    "FormatError",
    "ImpossibleEvidenceError",
    "IntractableError",
    "JointEstimate",
    "Likelihood",
    "Marginals",
    "ModelError",
    "Network",
    "Node",
    "Plan",
    "Samples",
    "SamplingError",
    "Table",
    "UnknownVariableError",
    "blanket_posterior",
    "estimate",
    "examples",
    "gibbs",
    "importance_sampling",
    "likelihood_weighting",
    "log_prob",
    "loopy_propagation",
    "marginals",
    "most_probable",
    "network",
    "plan",
    "posterior_sampling",
    "query",
    "read",
    "rejection_sampling",
    "sample",
    "write",
]
