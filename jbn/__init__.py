"""Bayesian networks on JAX: exact, batched and differentiable."""

from jbn import examples
from jbn._cpd.table import Table
from jbn._errors import (
    ArgumentError,
    Error,
    EvidenceError,
    FormatError,
    ImpossibleEvidenceError,
    IntractableError,
    ModelError,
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

__all__ = [
    "DAG",
    "ArgumentError",
    "Data",
    "Error",
    "EvidenceError",
    "Explanation",
    "Factor",
    "FormatError",
    "ImpossibleEvidenceError",
    "IntractableError",
    "Likelihood",
    "Marginals",
    "ModelError",
    "Network",
    "Node",
    "Plan",
    "Table",
    "UnknownVariableError",
    "examples",
    "log_prob",
    "marginals",
    "most_probable",
    "network",
    "plan",
    "query",
    "read",
    "write",
]
