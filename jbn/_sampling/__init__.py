"""Approximate inference: samplers, loopy propagation, and estimates that say how far to trust them.

The kernels see a network only as the index arrays of `layout` and `blankets`. Those are data, so the code is the
same for every network, and so is the time that it takes to compile.

- `ancestral` draws a tile of weighted samples from a proposal. `proposals` and `posterior` make the proposals, and
  `independent` and `rejection` keep the draws.
- `messages` is loopy propagation, and `starts` and `chains` are Gibbs sampling.
- `walk` and `weighting` are the general loop for continuous variables, which the `hybrid` modules run.
- `spreading` shares tiles, chains and cases among cores or devices.
- `tally` turns draws into estimates, which `samples` and `estimates` hand to the user.
- `reliability` decides whether their standard errors hold, and `advice` says what to do if not.
- `samplers`, `gibbs`, `loopy` and `streaming` are the public functions, and `request` is what they share.
"""

from jbn._sampling.blanket import blanket_posterior
from jbn._sampling.estimates import Estimate, JointEstimate
from jbn._sampling.gibbs_sampling import gibbs
from jbn._sampling.hybrid import as_cases
from jbn._sampling.loopy import Beliefs, loopy_propagation
from jbn._sampling.moments import centred
from jbn._sampling.request import case_keys, count_that_fits, for_each_case
from jbn._sampling.samplers import (
    importance_sampling,
    likelihood_weighting,
    posterior_sampling,
    rejection_sampling,
    sample,
)
from jbn._sampling.samples import Samples, chain_length_of
from jbn._sampling.streaming import estimate
from jbn._sampling.tally import MAX_R_HAT, Weights
from jbn._sampling.walk import walk_of
from jbn._sampling.weighting import Seen, Weighed, ranked, run, seen_of
