"""`jbn.learn`: from a raw table to a fitted network."""

from jbn._from_table.learning import edge_strengths, learn, learned_network, prepared_for_learning
from jbn._from_table.preparation import ASKED, BinsOf, Preparation, prepare
from jbn._from_table.sums import among_columns
