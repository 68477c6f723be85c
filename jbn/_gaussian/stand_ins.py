"""The members of a group that are not normal, evaluated at their observed parents.

To the Gaussian algebra such a member is a root. A formula is a normal of scale 0 at its value. Any other is observed
wherever its children matter, so a normal of scale 1 stands in for it, and its own density is added afterwards.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jbn._arrays import AnyArray, as_array, is_traced, namespace, stop_gradients
from jbn._cpd import Distribution, Parametric, PointMass
from jbn._errors import EvidenceError
from jbn._gaussian.determined import harmless
from jbn._gaussian.groups import Block, Member
from jbn._model.layout import Regressions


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

    @property
    def is_undefined(self) -> AnyArray:
        """Where a formula has no finite value, or a distribution makes no sense at its parents."""
        own, xp = self.distribution, namespace(self.x, self.rows, self.has_inputs)
        if isinstance(own, PointMass):
            return self.has_inputs & ~namespace(own.value).isfinite(own.value)
        if isinstance(own, Parametric):
            return self.has_inputs & (xp.isnan(own.parameters[0]) | xp.isnan(own.ends[1]))
        return xp.isnan(self.log_density())

    def log_density(self) -> AnyArray:
        if not self.member.kind.traits.has_density:
            return namespace(self.weighed).where(self.weighed, np.nan, 0)
        logs = self.distribution.log_density(self.x)
        return namespace(logs, self.weighed).where(self.weighed, logs, 0)


def stand_in(
    block: Block, member: Member, flat: AnyArray, values: AnyArray, seen: AnyArray, codes: AnyArray
) -> StandIn:
    """`values` and `seen` are `[columns, cases]`, and `codes` is `[cases, discrete variables]`."""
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
    # A user's function is not run at states that the evidence rules out, where it may be undefined.
    pairs = zip((as_array(codes)[:, v].astype(np.int32) for v in member.given), member.states[..., None], strict=True)
    states = [namespace(code).where(code < 0, own, code) for code, own in pairs]
    distribution = member.kind.distribution(rows, states, inputs)
    return StandIn(member, distribution, x, has_inputs, weighed, rows, inputs)


def refuse_undefined(regressions: Regressions, block: Block, others: Sequence[StandIn]) -> None:
    """Name the member that has made the answer for one concrete case NaN, if there is one."""
    for other in others:
        if (undefined := other.is_undefined).any():
            name = regressions.domain.continuous[block.columns[undefined.any((1, 2)).argmax(), other.member.place]]
            raise EvidenceError(
                f"The CPD of {name!r} is undefined here, for some state that its parents may have: it gives no finite "
                "number. Check its formula or parameters, and the values of its parents."
            )
