"""The public names of `jbn`."""

import jbn.causal as causal
import jbn.convert as convert
import jbn.decision as decision
import jbn.dynamic as dynamic
import jbn.examples as examples
import jbn.independence as independence
import jbn.information as information
import jbn.naive_bayes as naive_bayes
import jbn.sensitivity as sensitivity
import jbn.structure as structure
from jbn._cpd.base import CPD
from jbn._cpd.continuous import LinearGaussian, Probit, Softmax, Uniform
from jbn._cpd.deterministic import Deterministic
from jbn._cpd.noisy import NoisyMax, NoisyOr
from jbn._cpd.table import Table
from jbn._cpd.tree import Tree
from jbn._discretization import discretize
from jbn._errors import (
    AccuracyWarning,
    ArgumentError,
    Error,
    EvidenceError,
    FitError,
    FitWarning,
    ForkError,
    FormatError,
    FormatWarning,
    IdentificationError,
    ImpossibleEvidenceError,
    IntractableError,
    MissingPackageError,
    ModelError,
    SamplingError,
    UnknownVariableError,
)
from jbn._exact.most_probable import Explanation, most_probable
from jbn._exact.plan import Plan, plan
from jbn._exact.posteriors import joint, log_partition, log_prob, marginals, query
from jbn._exact.probability import probability
from jbn._graph.dag import DAG
from jbn._graph.pdag import PDAG
from jbn._graph.undirected import Graph
from jbn._io.files import read, read_evidence, write, write_evidence
from jbn._learning.comparison import ModelPosterior, model_posterior
from jbn._learning.conjugate import Posterior, posterior
from jbn._learning.em import fit_em
from jbn._learning.estimates import fit
from jbn._learning.gaussian import NormalInverseGamma
from jbn._learning.gradient import fit_gradient
from jbn._learning.iterative import Fit
from jbn._learning.objective import gradient_step
from jbn._learning.priors import BDeu, Beta, Dirichlet
from jbn._learning.trees import fit_tree
from jbn._model.building import Node
from jbn._model.data import Data
from jbn._model.densities import JointMixture, JointMoments, Mixture, Moments
from jbn._model.encoding import Likelihood
from jbn._model.factor import Factor
from jbn._model.marginals import Marginals
from jbn._model.markov import MarkovNetwork, markov_network
from jbn._model.network import Network
from jbn._model.nodes import network
from jbn._model.propositions import Is, Proposition
from jbn._model.ranking import Ranking
from jbn._runtime.caches import clear_caches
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
    "CPD",
    "DAG",
    "PDAG",
    "AccuracyWarning",
    "ArgumentError",
    "BDeu",
    "Beliefs",
    "Beta",
    "Data",
    "Deterministic",
    "Dirichlet",
    "Error",
    "Estimate",
    "EvidenceError",
    "Explanation",
    "Factor",
    "Fit",
    "FitError",
    "FitWarning",
    "ForkError",
    "FormatError",
    "FormatWarning",
    "Graph",
    "IdentificationError",
    "ImpossibleEvidenceError",
    "IntractableError",
    "Is",
    "JointEstimate",
    "JointMixture",
    "JointMoments",
    "Likelihood",
    "LinearGaussian",
    "Marginals",
    "MarkovNetwork",
    "MissingPackageError",
    "Mixture",
    "ModelError",
    "ModelPosterior",
    "Moments",
    "Network",
    "Node",
    "NoisyMax",
    "NoisyOr",
    "NormalInverseGamma",
    "Plan",
    "Posterior",
    "Probit",
    "Proposition",
    "Ranking",
    "Samples",
    "SamplingError",
    "Softmax",
    "Table",
    "Tree",
    "Uniform",
    "UnknownVariableError",
    "blanket_posterior",
    "causal",
    "clear_caches",
    "convert",
    "decision",
    "discretize",
    "dynamic",
    "estimate",
    "examples",
    "fit",
    "fit_em",
    "fit_gradient",
    "fit_tree",
    "gibbs",
    "gradient_step",
    "importance_sampling",
    "independence",
    "information",
    "joint",
    "likelihood_weighting",
    "log_partition",
    "log_prob",
    "loopy_propagation",
    "marginals",
    "markov_network",
    "model_posterior",
    "most_probable",
    "naive_bayes",
    "network",
    "plan",
    "posterior",
    "posterior_sampling",
    "probability",
    "query",
    "read",
    "read_evidence",
    "rejection_sampling",
    "sample",
    "sensitivity",
    "structure",
    "write",
    "write_evidence",
]
