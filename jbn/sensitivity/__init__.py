"""Sensitivity analysis: how a posterior depends on each parameter and each observation."""

from jbn.sensitivity._observations import rank_observations
from jbn.sensitivity._parameters import Parameter, Sensitivity, derivatives, rank_parameters
from jbn.sensitivity._tuning import Change, smallest_change

__all__ = [
    "Change",
    "Parameter",
    "Sensitivity",
    "derivatives",
    "rank_observations",
    "rank_parameters",
    "smallest_change",
]
