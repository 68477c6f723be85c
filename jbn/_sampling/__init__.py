"""Approximate inference: samplers, loopy propagation, and estimates that say how far to trust them.

- `samplers` and `streaming` are the public functions, and `call` checks their arguments and gives their warnings.
- `independent` and `chains` are the drivers. They know a model only by the protocol in `kernel`.
- `discrete/` and `hybrid/` are the kernels. They see a network as index arrays, so the code is the same for every
  network, and so is the time that it takes to compile.
- `spreading` shares tiles, chains and cases among cores or devices.
- `sums` turns draws into estimates, which `samples` and `estimates` hand to the user.
- `diagnostics` decides whether their standard errors hold, and `accuracy` when a stream may stop.
"""

from jbn._sampling.call import count_that_fits
from jbn._sampling.diagnostics import MAX_R_HAT
from jbn._sampling.discrete.blanket import blanket_posterior
from jbn._sampling.estimates import Estimate, JointEstimate
from jbn._sampling.hybrid.kernel import STEP_WORK, hybrid_case
from jbn._sampling.hybrid.layout import hybrid_layout
from jbn._sampling.hybrid.weighting import WeightedStates, weighted_draws
from jbn._sampling.independent import blanked
from jbn._sampling.kernel import Case, Draws
from jbn._sampling.loopy.beliefs import Beliefs
from jbn._sampling.loopy.propagation import loopy_propagation
from jbn._sampling.samplers import (
    gibbs,
    importance_sampling,
    likelihood_weighting,
    posterior_sampling,
    rejection_sampling,
    sample,
)
from jbn._sampling.samples import Samples, chain_length_of, complete_cases
from jbn._sampling.spreading import Job, over_cases, varying, workers_for
from jbn._sampling.streaming import estimate
from jbn._sampling.sums import Sums, Targets, centred, with_most_masses
