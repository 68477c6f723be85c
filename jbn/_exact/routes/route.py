"""What every route to an exact answer offers. `dispatch.choose_route` picks one."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from jbn._arrays import AnyArray
from jbn._budget import Shortfall
from jbn._engine.plan import ContractionPlan, Cost, Scope


class Outline(NamedTuple):
    """What `jbn.plan` reports of a route. Observed variables are left out."""

    scopes: Sequence[Scope]
    order: Sequence[int]
    plan: ContractionPlan | None
    """It eliminates the last variables of `order`. Any before those are folded, one einsum each."""
    unplanned: tuple[Cost, Shortfall | None] | None = None
    """For a route that has no plan and folds nothing: its cost, and why it does not fit."""

    @property
    def cost(self) -> Cost:
        """Without the folding."""
        return self.plan.cost if self.plan else self.unplanned[0] if self.unplanned else Cost(0, 0, 0)

    @property
    def fits(self) -> bool:
        return not (self.plan.shortfall if self.plan else self.unplanned and self.unplanned[1])


class Route(Protocol):
    @property
    def shortfall(self) -> Shortfall | None:
        """Why the route does not fit the budget, or None if it does."""

    def outline(self) -> Outline: ...

    def run(self) -> tuple[AnyArray, AnyArray]:
        """The log-probability of the evidence, `[cases]`, and the posteriors or the best states, `[cases, entries]`."""
