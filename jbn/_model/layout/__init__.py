"""How a model's numbers lie in flat buffers, and the tables that inference sees of them."""

from jbn._model.layout.decomposition import decompositions_of, expand, pull_back
from jbn._model.layout.expansion import Decompositions, Expansion, Potential
from jbn._model.layout.regressions import Regression, Regressions, discrete_part, intern_regressions
from jbn._model.layout.resolution import check_values
from jbn._model.layout.structure import Structure, intern_structure
