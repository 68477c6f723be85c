"""Structure learning: finding the graph of a Bayesian network from a table of data.

>>> import jax, jbn
>>> net = jbn.examples.sprinkler()
>>> hamming_distance(hill_climb(jbn.sample(jax.random.key(0), net, 5_000)), net)
0

With `logistic=True`, a search lets a label depend on a measurement, by logistic regression:

>>> rows = {"Dose": [0.1 * i for i in range(60)], "Cured": ["no"] * 25 + ["no", "yes"] * 5 + ["yes"] * 25}
>>> hill_climb(rows, logistic=True).edges
(('Dose', 'Cured'),)
"""

from jbn._learning.priors import EdgePenalty
from jbn.structure._bootstrap import EdgeStrengths, bootstrap
from jbn.structure._comparison import Comparison, compare, hamming_distance
from jbn.structure._fitting import fit
from jbn.structure._independence_tests.choice import independence_test
from jbn.structure._scores.graph_score import score
from jbn.structure._search.exact import exact_search
from jbn.structure._search.hill_climbing import hill_climb
from jbn.structure._search.orders import order_search
from jbn.structure._search.pc import pc
from jbn.structure._search.structural_em import structural_em
from jbn.structure._search.trees import chow_liu, tree_augmented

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
