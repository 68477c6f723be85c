"""Answers for models that are too wide for exact inference, each with its bounds or errors.

All are exact where an exact plan fits `memory_budget` without slicing. Otherwise the budget sets how hard they try.
"""

from jbn.approximate._explanations import BoundedExplanation, most_probable
from jbn.approximate._marginals import marginals
from jbn.approximate._partition import LogPartition, log_partition
from jbn.approximate._result import ApproximateMarginals

__all__ = ["ApproximateMarginals", "BoundedExplanation", "LogPartition", "log_partition", "marginals", "most_probable"]
