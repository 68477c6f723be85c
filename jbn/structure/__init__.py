"""Structure learning: finding the graph of a Bayesian network from a table of data.

>>> import jax, jbn
>>> net = jbn.examples.sprinkler()
>>> hamming_distance(hill_climb(jbn.sample(jax.random.key(0), net, 5_000)), net)
0

With `logistic=True`, a search lets a label depend on a measurement, by logistic regression:

>>> import numpy as np
>>> age, dose, luck = np.random.default_rng(0).normal(size=(3, 1_000))
>>> order_search({"Age": age, "Dose": dose, "Cured": dose - age + luck > 0}, logistic=True).edges
(('Age', 'Cured'), ('Dose', 'Cured'))

Every method takes missing cells. All but `structural_em` and `fit` assume that they are missing completely at random.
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
