"""The memory budget of exact inference, and the wording of a refusal."""

import math
import numbers
from typing import NamedTuple

from jbn._errors import ArgumentError, IntractableError


class _DefaultBudget(int):
    """It equals only itself, so that no cache takes it for the same number given by a user."""

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __reduce__(self) -> str:
        return "MEMORY_BUDGET"

    __hash__ = int.__hash__


MEMORY_BUDGET: int = _DefaultBudget(4 * 2**30)
"""The bytes that an exact function may use, unless its `memory_budget` says otherwise. Plans are made to fit it. The
tiles of an accelerator may take more, if the device has more."""


def budget_bytes(memory_budget: float) -> int:
    if memory_budget is MEMORY_BUDGET:
        return MEMORY_BUDGET
    if not isinstance(memory_budget, numbers.Real) or not memory_budget > 0:
        raise ArgumentError(f"memory_budget must be a positive number of bytes, not {memory_budget!r}.")
    return int(min(memory_budget, 2**62))


def bytes_text(count: float) -> str:
    for power, unit in enumerate(("bytes", "KiB", "MiB", "GiB", "TiB")):
        if count < 1000 * 1024**power:
            return f"{count / 1024**power:.3g} {unit}"
    return f"10^{math.log10(count):.0f} bytes"


class Shortfall(NamedTuple):
    """Why a plan does not fit its budget."""

    needs: str
    more_memory_helps: bool = False

    def refusal(self, budget: int) -> IntractableError:
        remedy = " If the machine has the memory, raise memory_budget." if self.more_memory_helps else ""
        return IntractableError(f"An exact answer needs {self.needs}, and the budget is {bytes_text(budget)}.{remedy}")
