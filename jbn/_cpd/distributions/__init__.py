"""Distributions of one number, at given parameters. The rest of jbn knows a numeric CPD through these alone."""

from jbn._cpd.distributions.base import MAX_PARAMETERS, Distribution, Parametric
from jbn._cpd.distributions.counts import (
    BinomialDistribution,
    NegativeBinomialDistribution,
    PoissonDistribution,
    is_whole,
)
from jbn._cpd.distributions.reals import (
    BetaDistribution,
    GammaDistribution,
    LogNormalDistribution,
    NormalDistribution,
    StudentTDistribution,
    UniformDistribution,
    normal_log_density,
    uniform_log_density,
)
from jbn._cpd.distributions.sums import SumDistribution
