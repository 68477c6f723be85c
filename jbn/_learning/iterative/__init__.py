"""What EM and gradient fitting share."""

from jbn._learning.iterative.checkpoints import Location
from jbn._learning.iterative.starts import column_scatter, column_sizes
from jbn._learning.iterative.survey import (
    Fit,
    Survey,
    check_informed,
    fixed_positions,
    observed_in,
    pooled_survey,
    survey_data,
)
