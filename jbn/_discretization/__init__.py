"""Cutting numeric variables into cells: once, for `discretize`, or adaptively, for `approximate.marginals`.

All of it runs in NumPy, on one concrete case. `graph.py` rewrites a network as nodes with few numeric parents,
`nodes.py` makes their tables, and `solving.py` gives those to the exact engine.
`adaptive.py` repeats that on the cells that `refinement.py` places.
"""

from jbn._discretization.adaptive import Answer, adaptive_marginals
from jbn._discretization.conditionals import Unsuitable
from jbn._discretization.cutting import discretize
from jbn._discretization.rounding import rounded_edges
from jbn._discretization.summaries import Summary
from jbn._discretization.supervised import supervised_edges
