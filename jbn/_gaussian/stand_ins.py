"""The members of a group that are not normal, evaluated at their observed parents.

To the Gaussian algebra such a member is a root. A formula is a normal of scale 0 at its value. Any other is observed
wherever its children matter, so a normal of scale 1 stands in for it, and its own density is added afterwards.
"""

from typing import NamedTuple

import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace, stop_gradients
from jbn._cpd import Distribution
from jbn._gaussian.determined import harmless
from jbn._gaussian.groups import Block, Member


class StandIn(NamedTuple):
    """Arrays are `[groups, components or 1, cases]`."""

    member: Member
    distribution: Distribution
    x: AnyArray
    """Its values, with harmless ones for the cases that are not `weighed`."""
    has_inputs: AnyArray
    """Whether its numeric parents are observed."""
    weighed: AnyArray
    """Whether it is observed as well."""
    rows: AnyArray
    inputs: list[AnyArray]

    @property
    def is_unknown(self) -> AnyArray:
        """Where the stand-in says nothing about the member, which must then be barren."""
        return ~(self.has_inputs if self.member.kind.traits.is_formula else self.weighed)

    def log_density(self) -> AnyArray:
        if not self.member.kind.traits.has_density:
            return namespace(self.weighed).where(self.weighed, np.nan, 0)
        logs = self.distribution.log_density(self.x)
        return namespace(logs, self.weighed).where(self.weighed, logs, 0)


def stand_in(block: Block, member: Member, flat: AnyArray, values: AnyArray, seen: AnyArray) -> StandIn:
    """`values` and `seen` are `[columns, cases]`."""
    traits, column = member.kind.traits, block.columns[:, member.place]
    has_inputs = seen[member.inputs].all(1)[:, None]
    weighed, x = has_inputs & seen[column][:, None], values[column][:, None]
    inputs = [values[columns][:, None] for columns in member.inputs.T]
    rows = flat[member.rows_at]
    if traits.is_linear:
        rows = rows[:, :, None]
    else:
        known = has_inputs if traits.is_formula else weighed
        x, *inputs = (harmless(array, known) for array in (x, *inputs))
        if is_traced(rows):
            rows = namespace(rows).where(known.any(), rows, stop_gradients(rows))
    distribution = member.kind.distribution(rows, [states[..., None] for states in member.states], inputs)
    return StandIn(member, distribution, x, has_inputs, weighed, rows, inputs)
