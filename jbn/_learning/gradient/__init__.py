"""Fitting by gradient."""

from jbn._learning.gradient.fitting import fit_gradient
from jbn._learning.gradient.loop import descend
from jbn._learning.gradient.objective import Objective, gradient_step, prior_and_fixed
