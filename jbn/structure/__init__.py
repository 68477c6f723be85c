"""Learning the graph from a table.

>>> import jax, jbn
>>> net = jbn.examples.sprinkler()
>>> hamming_distance(hill_climb(jbn.sample(jax.random.key(0), net, 5_000)), net)
0
"""

from jbn._learning.edge_priors import EdgePenalty
from jbn.structure._bootstrap import EdgeStrengths, bootstrap
from jbn.structure._climbing import hill_climb
from jbn.structure._comparison import Comparison, compare, hamming_distance
from jbn.structure._exact import exact_search
from jbn.structure._fitting import fit
from jbn.structure._independence import independence_test
from jbn.structure._missing import structural_em
from jbn.structure._orders import order_search
from jbn.structure._pc import pc
from jbn.structure._problem import score
from jbn.structure._trees import chow_liu, tree_augmented

__all__ = [
    "Comparison",
    "EdgePenalty",
    "EdgeStrengths",
    "bootstrap",
    "chow_liu",
    "compare",
    "exact_search",
    "fit",
    "hamming_distance",
    "hill_climb",
    "independence_test",
    "order_search",
    "pc",
    "score",
    "structural_em",
    "tree_augmented",
]
