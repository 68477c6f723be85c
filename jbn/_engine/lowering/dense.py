"""Dense steps: the few large contractions, each run as products of matrices."""

from typing import NamedTuple

from jbn._arrays import Host
from jbn._engine.plan.cost import MAX_TERMS

# Costs, in units of one term of a term table. They are rough figures for a CPU.
_MULTIPLY_COST = 0.2
_MOVE_COST = 2.5
"""Gathering or storing an entry."""
_MIN_SAVING = 30_000
"""What a dense step must save to be worth compiling."""

_PANEL_ENTRIES = 2**15
"""A step is cut into panels of about this many entries, so that its temporaries stay in cache."""


class Shape(NamedTuple):
    """`out[s, r, c] = sum of a[s, r, :] * b[s, c, :]`. With `shared`, `a` is a table, the same for all cases."""

    stack: int
    rows: int
    columns: int
    inner: int
    shared: bool
    maximize: bool

    def suits_einsum(self, tile: int) -> bool:
        """Whether a CPU should use its matrix routine, for which the case axis has to move to the front and back.

        Thin matrices don't repay that move. Products of whole rows of cases are up to three times faster there.
        """
        return self.shared or tile < 16 or min(self.rows, self.columns, self.inner) >= 32


class Dense(NamedTuple):
    """Panels of one shape, which share their code. The first axis runs over the panels."""

    a: Host
    """Slots, or for a shared operand places among the tables' entries."""
    b: Host
    first_slot: Host


def pays(num_terms: int, a: Host, b: Host, out: Host, shared: bool) -> bool:
    """Whether an einsum beats a table of the step's `num_terms` live terms."""
    moved = b.size + out.size + (a.size / 16 if shared else a.size)
    cost = _MULTIPLY_COST * out.size * a.shape[-1] + _MOVE_COST * moved
    return num_terms > MAX_TERMS or num_terms - cost > _MIN_SAVING


def panels(a: Host, b: Host, out: Host) -> tuple[Host, Host, Host]:
    """Cut a step along its stack, which gives each of the three a new first axis."""
    stack = len(a)
    limit = max(1, _PANEL_ENTRIES * stack // (a.size + b.size + out.size))
    depth = next(d for d in range(min(limit, stack), 0, -1) if stack % d == 0)
    return (
        a.reshape(-1, depth, *a.shape[1:]),
        b.reshape(-1, depth, *b.shape[1:]),
        out.reshape(-1, depth, *out.shape[1:]),
    )
