"""When a stream of samples may stop: at a count, or at an accuracy."""

import math
import numbers
from typing import Any, NamedTuple, cast

from jbn._arguments import whole_number
from jbn._arrays import AnyArray, is_traced, namespace
from jbn._errors import ArgumentError
from jbn._model.variables import scalar
from jbn._sampling.sums import Averages

DEFAULT_CAP = 10**9


class Goal(NamedTuple):
    """Samples are drawn in rounds that double their total, from `first` up to `cap`, until the goal is met."""

    first: int
    cap: int
    absolute: float | None = None
    relative: float | None = None
    failure: float = 0.0

    @property
    def is_count(self) -> bool:
        return self.absolute is None and self.relative is None

    def is_met(self, rounds: AnyArray, ess: AnyArray, averages: Averages, uncertain: AnyArray) -> AnyArray:
        """Whether the estimates are accurate enough, if the draws were `ess` independent ones.

        For a relative error, Chernoff's bound holds for any cell with enough hits. The error of a mean is taken to be
        normal. Round j is allowed the share 1 / (j (j + 1)) of the failure probability. Those shares sum to 1, so it
        is safe to look after each round.
        """
        xp, (p, _, moments, errors) = namespace(rounds, ess, uncertain), averages
        log_odds = xp.log(2 * rounds * (rounds + 1) / self.failure)
        if self.relative is not None:
            met = (ess > 0) & (~uncertain | (p * ess >= 3 * (1 + self.relative) * log_odds / self.relative**2)).all()
        elif self.absolute is not None:
            met = ess >= hoeffding_count(self.absolute, self.failure)
        if moments is None or errors is None:
            return met
        allowed = self.absolute or self.relative * xp.maximum(abs(moments.mean), xp.sqrt(moments.variance))
        return met & (xp.sqrt(2 * log_odds) * errors.mean <= allowed).all()


def hoeffding_count(error: float, failure: float) -> int:
    """The independent draws after which an estimate is within `error`, but for a chance of `failure`."""
    return math.ceil(math.log(2 / failure) / (2 * error**2))


def goal_of(num_samples: int | None, absolute: float | None, relative: float | None, failure: float, most: int) -> Goal:
    """Check what was asked for."""
    absolute, relative, failure = cast(Any, (x if is_traced(x) else scalar(x) for x in (absolute, relative, failure)))
    for name, value in (("absolute_error", absolute), ("relative_error", relative), ("failure_probability", failure)):
        if (value is not None or name == "failure_probability") and not (
            isinstance(value, numbers.Real) and 1e-100 < float(value) < 1
        ):
            raise ArgumentError(f"{name} must lie between 0 and 1, not {value!r}.")
    if absolute is not None and relative is not None:
        raise ArgumentError("Give absolute_error or relative_error, not both.")
    if absolute is None and relative is None:
        if num_samples is None:
            raise ArgumentError("Say when to stop: give num_samples, absolute_error or relative_error.")
        count = whole_number("num_samples", num_samples, most=most)
        return Goal(count, count)
    cap = DEFAULT_CAP if num_samples is None else whole_number("num_samples", num_samples, most=most)
    first = (
        hoeffding_count(absolute, failure) if absolute else math.ceil(3 * math.log(4 / failure) / (relative or 1) ** 2)
    )
    if num_samples is None and first > cap:
        raise ArgumentError(f"That accuracy needs at least {first:.3g} samples. To allow so many, pass num_samples.")
    return Goal(min(first, cap), cap, absolute, relative, failure)
