"""Point estimates from sufficient statistics."""

from jbn._learning.estimation.coefficients import unconditional
from jbn._learning.estimation.point_estimates import estimate, fit, network_of
from jbn._learning.estimation.trees import fit_tree
