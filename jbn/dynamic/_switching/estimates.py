"""Running the passes on a batch: the checks before, and the errors and warnings after."""

import jax
import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._errors import AccuracyWarning, SamplingError, warn
from jbn.dynamic._each_sequence import check_memory, each_sequence
from jbn.dynamic._network import DynamicNetwork
from jbn.dynamic._sequences import SequenceBatch
from jbn.dynamic._slices import Request
from jbn.dynamic._switching.mixtures import MOST_COMPONENTS
from jbn.dynamic._switching.passes import FEWEST_PATHS, Estimated, filter_pass, paths_pass, smoother_pass
from jbn.dynamic._switching.suitability import bytes_per_particle, particles_needed

_FEW_PARTICLES = 10
_MANY_PARTICLES = 1000


def estimated_marginals(
    key: jax.Array, dbn: DynamicNetwork, given: SequenceBatch, request: Request, count: int
) -> Estimated:
    """The filter's or the smoother's, by the request's task. The result has the probabilities and the mixtures."""
    slots, run = particles_needed(dbn, given._steps, count), smoother_pass if request.task == "smooth" else filter_pass
    check_memory(f"{count:,} particles", *_bytes(dbn, request, slots), given, request)
    return _checked(each_sequence(run, request, (slots,), key, dbn, given), request, count)


def particles_that_fit(dbn: DynamicNetwork, given: SequenceBatch, request: Request, count: int) -> int:
    """Halve a count that is over the budget. Such counts suit a bootstrap filter, whose particles are far smaller."""
    while count >= 2 * _MANY_PARTICLES:
        working, each_step, returned = _bytes(dbn, request, particles_needed(dbn, given._steps, count))
        if working + (each_step + returned) * given._steps <= request.budget:
            break
        count //= 2
    return count


def _bytes(dbn: DynamicNetwork, request: Request, slots: int) -> tuple[int, int, int]:
    """The figures of `check_memory`, for the marginals."""
    size = bytes_per_particle(dbn)
    cells = sum(len(dbn.states(v)) or 3 * min(slots, MOST_COMPONENTS) for v in request.targets)
    kept = slots * (size.filtered + size.smoothed) if request.task == "smooth" else 0
    return slots * size.working, 8 * cells + kept, cells * dbn._dtype.itemsize


def estimated_paths(
    key: jax.Array, dbn: DynamicNetwork, given: SequenceBatch, request: Request, count: int, num_paths: int
) -> Estimated:
    slots, size = particles_needed(dbn, given._steps, count), bytes_per_particle(dbn)
    working, each_step = (
        max(slots, num_paths) * size.working,
        slots * size.filtered + max(num_paths, FEWEST_PATHS) * size.smoothed,
    )
    returned = num_paths * len(dbn.variables) * dbn._dtype.itemsize
    check_memory(f"{count:,} particles and {num_paths:,} paths", working, each_step, returned, given, request)
    return _checked(each_sequence(paths_pass, request, (slots, num_paths), key, dbn, given), request, count)


def _checked(estimated: Estimated, request: Request, count: int) -> Estimated:
    increments, variances, _ = estimated
    if is_traced(increments):
        return estimated
    if increments.ndim == 1 and (lost := increments == -np.inf).any():
        raise SamplingError(
            f"No particle agrees with the evidence of step {lost.argmax()}. It may be impossible, or need more "
            "particles."
        )
    if (few := too_few(variances, count)).any():
        step = np.argwhere(few)[0, -1]
        doubt = "the estimates from there on" if request.task == "filter" else "the results"
        warn(
            f"Only {1 / variances[..., step][few[..., step]].max():.3g} of {count:,} particles are effective at step "
            f"{step}, so do not trust {doubt}. Raise num_particles.",
            AccuracyWarning,
        )
    return estimated


def effective_size(variances: AnyArray, most: int) -> AnyArray:
    xp = namespace(variances)
    return xp.minimum(1 / xp.maximum(variances, 0.5 / most), most)


def too_few(variances: AnyArray, count: int) -> AnyArray:
    """Where the effective number of particles is too small."""
    return variances * min(_FEW_PARTICLES, count / 20) > 1
