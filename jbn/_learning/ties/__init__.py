"""Variables that share one CPD."""

from jbn._learning.ties.groups import Groups, Tied, named_groups
from jbn._learning.ties.sharing import NO_TIES, Ties, ties_of
from jbn._learning.ties.starts import tied_start

__all__ = ["NO_TIES", "Groups", "Tied", "Ties", "named_groups", "tied_start", "ties_of"]
