"""Fitting by gradient."""

from jbn._learning.gradient.fitting import fit_gradient, gradient_step
from jbn._learning.gradient.loop import Descent, descend
from jbn._learning.gradient.objective import make_objective
