"""Samplers, loopy propagation, and estimates that say how far to trust them. docs/architecture.md has a map."""

from jbn._sampling.call import count_that_fits
from jbn._sampling.diagnostics import MAX_R_HAT
from jbn._sampling.discrete.blanket import blanket_posterior
from jbn._sampling.estimates import Estimate, JointEstimate
from jbn._sampling.grid import num_bins
from jbn._sampling.hybrid.kernel import STEP_WORK, hybrid_case
from jbn._sampling.hybrid.layout import hybrid_layout
from jbn._sampling.hybrid.weighting import WeightedStates, choose, weighted_draws
from jbn._sampling.independent import blanked
from jbn._sampling.kernel import Case, Draws, log_likelihoods
from jbn._sampling.loopy.beliefs import Beliefs
from jbn._sampling.loopy.families import family_beliefs
from jbn._sampling.loopy.messages import segment_log_sums
from jbn._sampling.loopy.propagation import loopy_propagation
from jbn._sampling.non_finite import non_finite_error
from jbn._sampling.parallel import Job, awaited, for_each_case, over_cases, placed, varying, workers_for
from jbn._sampling.samplers import (
    gibbs,
    importance_sampling,
    likelihood_weighting,
    posterior_sampling,
    rejection_sampling,
    sample,
)
from jbn._sampling.samples import Samples, chain_length_of, complete_cases
from jbn._sampling.streaming import estimate
from jbn._sampling.sums import Sums, Targets, centred, histogram_of, with_most_masses
