"""Switching linear systems: networks whose continuous variables are jointly normal given the discrete ones."""

from jbn.dynamic._switching.estimates import (
    effective_size,
    estimated_marginals,
    estimated_paths,
    particles_that_fit,
    too_few,
)
from jbn.dynamic._switching.passes import Estimated
from jbn.dynamic._switching.statistics import expectations
from jbn.dynamic._switching.suitability import (
    bytes_per_particle,
    complete_variables,
    is_switching,
    particles_needed,
    require_switching,
)

__all__ = [
    "Estimated",
    "bytes_per_particle",
    "complete_variables",
    "effective_size",
    "estimated_marginals",
    "estimated_paths",
    "expectations",
    "is_switching",
    "particles_needed",
    "particles_that_fit",
    "require_switching",
    "too_few",
]
