"""Sufficient statistics: counts for tables, and scatter matrices for regressions."""

from jbn._learning.statistics.counter import Counter
from jbn._learning.statistics.regressions import Choices, Extent, Scatter, Statistics, added, sums_by
