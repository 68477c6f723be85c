"""Conditional Gaussian inference: what is left of continuous variables once the discrete ones are given."""

from jbn._gaussian.closed_form import inexact_cases, observed_cells, undefined_cases
from jbn._gaussian.components import (
    BlockPosterior,
    GroupPosteriors,
    centered_logs,
    condition_groups,
    log_density,
    prefer_point_masses,
    total_effects,
)
from jbn._gaussian.conditioning import Spread, covariance_of, floors_of, sweep
from jbn._gaussian.determined import contradictions, harmless, observe_determined, observe_formulas
from jbn._gaussian.groups import Block, Group, Selection, blocks_of, check_size, groups_of, peak_bytes
from jbn._gaussian.mixtures import (
    check_output,
    joint_mixture_of,
    mixtures_of,
    output_limit,
    scopes_of,
    with_equal_components,
)
from jbn._gaussian.stand_ins import StandIn, refuse_undefined
