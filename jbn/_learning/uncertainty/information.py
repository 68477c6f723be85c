"""From the information of a block to its covariance, and to the directions that the data does not identify.

Along such a direction the likelihood is flat only at its maximum. Where EM has stopped a little short of it, the
direction has a small curvature, which would pass for a standard error. Likewise a probability that EM is slowly taking
to 0 would pass for an interior estimate. So an eigenvalue counts only if it is far larger than the distance to the
maximum, and where one is not, the search for the maximum goes on in float64.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jbn._arrays import Host
from jbn._errors import FitError
from jbn._learning.uncertainty.blocks import Block, Coordinates
from jbn._learning.uncertainty.likelihood import Likelihood
from jbn._progress import progress

_FLAT = 1e-9
"""An eigenvalue below this is 0, in an information matrix that is scaled to a unit diagonal."""
_MARGIN = 100
"""How many times larger than the relative step to the maximum an eigenvalue must be."""
_LEAST_DIAGONAL = 1e-6
"""For each row of the data, in a coordinate's own unit. A smaller diagonal may be rounding, and is not scaled up."""
_UNSEEN = 1e-5
"""A coordinate whose scaled slope and curvature are below this does not matter, as a `df` near infinity does not."""
_NEGLIGIBLE = 1e-6
"""In standard errors: a probability that is as good as 0, and a slope that is."""
_VANISHED = 1e-13
"""In standard errors: how near to 0 a search takes a probability. At 0 itself some row might become impossible."""
_NEWTON_REACH = 1e-2
"""The longest relative step for which Newton's method needs no line search."""
_ROUNDS = 8
_CLIMB_STEPS = 1_000


class Curvature(NamedTuple):
    """That of one block at one point. Matrices have a row for each of its parameters."""

    places: Host
    root: Host
    """The covariance is `root @ root.T`."""
    flat: Host
    """The directions that are not identified."""
    free: sparse.csc_array
    """All the directions that the boundary does not block, scaled as `flat` is."""
    scores: Host
    """By how many standard errors each parameter is off its best value, given the others."""
    is_saddle: bool


class _Local(NamedTuple):
    curvature: Curvature
    coordinates: Coordinates
    errors: Host
    """Of each coordinate, given the others."""
    step: Host | None
    """Newton's, if it can be trusted."""
    is_settled: bool


def curvatures(likelihood: Likelihood, point: Host, blocks: Sequence[Block]) -> tuple[Host, list[Curvature]]:
    """The maximum next to `point`, and each block's curvature. The scores are those at `point`."""
    point, results, unsettled = point.copy(), dict[int, Curvature](), list(range(len(blocks)))
    for remaining in reversed(range(_ROUNDS)):
        gradient, frames = likelihood(point)[1], [blocks[i].coordinates(point) for i in unsettled]
        matrices = likelihood.information(point, frames)
        if not all(np.isfinite(x).all() for x in matrices):
            raise FitError("The log-likelihood has no finite second derivative here, so there are no standard errors.")
        found = [_examine(point, gradient, likelihood.total_weight, *x) for x in zip(frames, matrices, strict=True)]
        for i, local in zip(unsettled, found, strict=True):
            results[i] = local.curvature._replace(scores=results.get(i, local.curvature).scores)
            if local.step is not None:
                point[local.curvature.places] += local.step
        unsettled = [i for i, local in zip(unsettled, found, strict=True) if not local.is_settled]
        if not (unsettled and remaining):
            break
        if far := [local for local in found if local.step is None and not local.is_settled]:
            point = _climb(likelihood, point, far)
    return point, [*results.values()]


def _examine(point: Host, gradient: Host, total_weight: float, coordinates: Coordinates, information: Host) -> _Local:
    places, own, basis, units, is_probability, is_positive = coordinates
    errors = np.maximum(abs(information.diagonal()), _LEAST_DIAGONAL * total_weight / units**2) ** -0.5
    # From here on, each coordinate is measured in its standard error.
    values, directions = point[places][own], sparse.csc_array(basis * errors)
    slopes, scaled = gradient[places] @ directions, information * errors * errors[:, None]
    room = np.where(is_positive, values / errors, np.inf)
    is_held = is_probability & (room < _NEGLIGIBLE) & (slopes < -_NEGLIGIBLE)
    is_unseen = ~is_held & (np.max([abs(scaled.diagonal()), (scaled**2).max(1), abs(slopes)], 0) < _UNSEEN)
    moves = ~is_held & ~is_unseen
    eigenvalues, axes = np.linalg.eigh(scaled[np.ix_(moves, moves)])
    # The curvature in a probability changes over its own size, or near 0 over its standard error.
    reach = (np.where(is_probability, np.clip(values, errors, 1), units) / errors)[moves]

    def newton(kept: Host) -> Host:
        step: Host = axes[:, kept] @ (slopes[moves] @ axes[:, kept] / abs(eigenvalues[kept]))
        return step

    def length(step: Host) -> float:
        return float((abs(step) / reach).max(initial=0))

    steepness = length(slopes[moves])
    distance = max(steepness, length(newton(abs(eigenvalues) > _FLAT)))
    least, step = max(_FLAT, _MARGIN * distance), newton(eigenvalues > max(_FLAT, _MARGIN * steepness))
    kept, is_inside = eigenvalues > least, bool((step + room[moves] >= 0).all())
    is_settled = bool(kept.all() and is_inside) or distance < _FLAT
    is_near = is_inside and (is_settled or max(length(step), _MARGIN * steepness) < _NEWTON_REACH)
    # A slope towards 0 can gain no more than there is room for.
    scores = np.zeros(len(places))
    scores[own] = np.where(slopes < 0, np.minimum(-slopes, np.sqrt(2 * room * (abs(slopes) + _FLAT))), slopes)
    curvature = Curvature(
        places,
        root=directions[:, moves] @ (axes[:, kept] / np.sqrt(eigenvalues[kept])),
        flat=np.hstack([directions[:, moves] @ axes[:, ~kept], directions[:, is_unseen].toarray()]),
        free=directions[:, ~is_held],
        scores=scores,
        is_saddle=bool((eigenvalues < -max(least, _NEGLIGIBLE)).any()),
    )
    return _Local(curvature, coordinates, errors, directions[:, moves] @ step if is_near else None, is_settled)


def _climb(likelihood: Likelihood, point: Host, blocks: Sequence[_Local]) -> Host:
    """Maximise by L-BFGS-B, in standard errors. The largest entry of each row stays, and the row is rescaled after."""
    from scipy.optimize import Bounds, minimize

    places, least = np.concatenate([x.curvature.places for x in blocks]), np.full(len(point), -np.inf)
    bases, lowest = [], []
    for _, (own_places, own, basis, _, is_probability, is_positive), errors, *_ in blocks:
        only_own = sparse.csc_array((np.ones(len(own)), (own, np.arange(len(own)))), basis.shape)
        bases.append(basis * (errors * ~is_probability) + only_own * (errors * is_probability))
        # If some row of the data needs an entry, the curvature says so, and the likelihood falls steeply towards 0.
        values = point[own_places[own]]
        may_vanish = is_probability & ((values / errors) ** 2 < likelihood.least_weight / 4)
        floors = np.where(may_vanish, np.minimum(values, _VANISHED * errors), values / 1000)
        least[own_places[own]] = np.where(is_positive, floors, -np.inf)
        lowest.append((least[own_places[own]] - values) / errors)
    directions, start = sparse.block_diag(bases, "csr"), likelihood(point)[0]

    def moved(steps: Host) -> Host:
        new = point.copy()
        new[places] += directions @ steps
        return np.asarray(np.maximum(new, least))

    def loss(steps: Host) -> tuple[float, Host]:
        value, gradient = likelihood(moved(steps))
        advance(1)
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return 1 + steps @ steps, 2 * steps  # worse than the start, so that the line search turns back
        return start - value, -gradient[places] @ directions

    options = {"maxfun": _CLIMB_STEPS, "ftol": 0, "gtol": _FLAT, "maxcor": 30}
    bounds = Bounds(np.concatenate(lowest), np.inf)
    with progress("Maximum", None) as advance:
        best = minimize(loss, np.zeros(len(bounds.lb)), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return likelihood.normalized(moved(best.x))
