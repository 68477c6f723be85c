"""What EM and gradient fitting share."""

from jbn._learning.iterative.checkpoints import Checkpoint, Location, checked_path, refuse_tracing
from jbn._learning.iterative.diagnostics import (
    Fit,
    check_informed,
    check_resolution,
    fixed_positions,
    require_possible_row,
    warn_of_impossible_rows,
    warn_of_symmetry,
)
from jbn._learning.iterative.fingerprints import Facts, agreed_facts, columns_in
from jbn._learning.iterative.methods import FitMethod, advising_approximation, is_approximate, warn_of_unsettled_rows
from jbn._learning.iterative.priors import LogPrior, log_prior
from jbn._learning.iterative.starts import starting_coefficients, starts
from jbn._learning.iterative.survey import (
    DataSummary,
    Survey,
    column_scatter,
    column_sizes,
    complete_columns,
    survey_data,
    survey_undirected,
)
