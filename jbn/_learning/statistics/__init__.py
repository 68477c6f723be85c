"""Sufficient statistics: counts for tables, and scatter matrices for regressions."""

from jbn._learning.statistics.counter import Counter
from jbn._learning.statistics.regressions import Choices, Extent, Outcomes, Scatter, Statistics, Totals, added, sums_by
from jbn._learning.statistics.rows import is_fitted, summarize
from jbn._learning.statistics.tables import count_tables
