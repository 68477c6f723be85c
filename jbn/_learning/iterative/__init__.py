"""What EM and gradient fitting share."""

from jbn._learning.iterative.checkpoints import Checkpoint, Location, checked_path, refuse_tracing
from jbn._learning.iterative.diagnostics import (
    Fit,
    FitOptions,
    check_informed,
    check_resolution,
    fixed_positions,
    options_of,
    remembering,
    require_possible_row,
    warn_of_impossible_rows,
    warn_of_symmetry,
    with_ties,
)
from jbn._learning.iterative.fingerprints import Facts, agreed_facts, columns_in
from jbn._learning.iterative.methods import FitMethod, advising_approximation, is_approximate, warn_of_unsettled_rows
from jbn._learning.iterative.priors import LogPrior, log_prior
from jbn._learning.iterative.starts import starting_coefficients, starts
from jbn._learning.iterative.survey import (
    DataSummary,
    Survey,
    column_scatter,
    complete_columns,
    survey_data,
    survey_undirected,
)
from jbn._learning.priors import column_sizes
