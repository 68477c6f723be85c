"""What an exact function asks of the engine, with variables as positions."""

import enum
import math
from collections.abc import Iterable
from typing import NamedTuple

from jbn._budget import budget_bytes, bytes_text
from jbn._engine.plan import Scope, size_of
from jbn._errors import IntractableError
from jbn._model.variables import Domain

_MAX_AXES = 32


class Need(enum.Enum):
    """How much must be known about the evidence. The less that is, the more can be pruned."""

    NOTHING = enum.auto()
    """Evidence that is d-separated from the targets is ignored."""
    POSSIBILITY = enum.auto()
    """Whether P(evidence) is zero."""
    PROBABILITY = enum.auto()
    """P(evidence) itself."""
    EVERY_TABLE = enum.auto()
    """P(evidence) as a function of every table, for a gradient. Not even barren variables are pruned."""


class Question(NamedTuple):
    """A request for log P(evidence), and for either posteriors or a MAP assignment."""

    targets: tuple[Scope, ...]
    """The sets of discrete variables whose joint posteriors are wanted."""
    maximized: Scope
    """The MAP variables."""
    need: Need
    order: Scope | None
    """The start of the elimination order, if the caller gave one."""
    budget: int
    may_slice: bool = True
    """Whether a plan past the budget is worth the time that slicing it takes."""
    continuous_targets: Scope = ()
    """As columns of the values."""
    joint: bool = False
    """Whether the joint posterior of the continuous targets is wanted, and not each one's own."""

    @property
    def no_answer(self) -> float:
        """What the result holds for an impossible or invalid case."""
        return -1 if self.maximized else math.nan

    @property
    def variables(self) -> list[int]:
        return [*(v for scope in self.targets for v in scope), *self.maximized]


def make_question(
    domain: Domain,
    need: Need,
    elimination_order: Iterable[str] | None,
    memory_budget: float,
    *,
    targets: tuple[Scope, ...] = (),
    maximized: Scope = (),
    continuous_targets: Scope = (),
    joint: bool = False,
) -> Question:
    """Check the arguments that all exact functions share."""
    order, budget = order_of(domain, elimination_order), budget_bytes(memory_budget)
    for scope in targets:
        if len(scope) > 1 and (8 * size_of(scope, domain.sizes) > budget or len(scope) > _MAX_AXES):
            or_raise = ", or raise memory_budget" if len(scope) <= _MAX_AXES else ""
            raise IntractableError(
                f"The joint posterior of {len(scope)} variables takes {bytes_text(8 * size_of(scope, domain.sizes))}, "
                f"and the limits are {bytes_text(budget)} (memory_budget) and {_MAX_AXES} variables. "
                f"Ask about fewer variables at once{or_raise}. For each variable's own posterior, use marginals."
            )
    return Question(targets, maximized, need, order, budget, continuous_targets=continuous_targets, joint=joint)


def order_of(domain: Domain, elimination_order: Iterable[str] | None) -> Scope | None:
    """The discrete variables of a caller's elimination order."""
    return None if elimination_order is None else domain.split(domain.positions(elimination_order, continuous=True))[0]
