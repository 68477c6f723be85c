"""The result of `approximate.marginals`."""

from dataclasses import dataclass, field, fields
from typing import Any

from jbn._model.data import register_cases
from jbn._model.results import Marginals
from jbn._sampling import Estimate


@register_cases
@dataclass(frozen=True, eq=False, repr=False)
class ApproximateMarginals(Estimate):
    """An `Estimate` that names its method. `ok` says that the standard errors hold, and that none is over 0.05.

    An exact answer has standard errors of 0. Propagation alone has an unknown error: NaN, and `ok` is false.
    After adaptive discretisation an error is the distance from the answer on cells that are twice as wide.
    """

    method: str = field(kw_only=True, metadata={"static": True})
    """`"exact"`, or the name of the approximation. If the cases of a batch needed several, it lists them."""


def fields_of(result: Marginals) -> dict[str, Any]:
    return {field.name: getattr(result, field.name) for field in fields(result)}
