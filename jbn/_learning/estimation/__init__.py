"""Point estimates from sufficient statistics."""

from jbn._learning.estimation.coefficients import estimated, improved, unconditional, warn_of_rounding
from jbn._learning.estimation.lbfgs import fit_custom_cpd
from jbn._learning.estimation.point_estimates import estimate, fit_directed, free_entries, network_of
from jbn._learning.estimation.trees import fit_tree
