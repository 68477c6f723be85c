"""Changing one parameter so that a posterior takes a wanted value."""

import numbers
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np

from jbn._arrays import is_traced, namespace
from jbn._budget import MEMORY_BUDGET
from jbn._display import is_printable
from jbn._errors import ArgumentError
from jbn._graph import Names
from jbn._model import Network, Proposition, directed_domain_of, dtype_of, tables_of, tabulated, target_positions
from jbn._model.data import Evidence, encode
from jbn._model.variables import scalar
from jbn._runtime import to_device
from jbn.sensitivity._parameters import (
    Parameter,
    derivatives,
    evidence_slopes,
    parameters_of,
    sum_of_others,
    with_entry_moved,
)

_SLACK = 1e-5
"""A change that overshoots 0 or 1 by no more than this share is put down to rounding, and is clipped."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Change:
    """What `smallest_change` returns. Under a trace, `new` is NaN if no parameter will do."""

    old: jax.Array
    """The entry before the change."""
    new: jax.Array
    """The entry after it."""
    network: Network
    """The network after the change."""
    _entry: jax.Array

    @property
    def parameter(self) -> Parameter:
        """The entry that is changed."""
        return parameters_of(tables_of(self.network).structure)[int(self._entry)]

    def __repr__(self) -> str:
        if not is_printable(self.new) or self.new.shape:
            return f"Change(old={self.old!r}, new={self.new!r})"
        return f"Change {self.parameter} from {self.old:.4g} to {self.new:.4g}"


def smallest_change(
    net: Network,
    proposition: Proposition,
    wanted: float,
    evidence: Evidence = None,
    *,
    variables: Names | None = None,
    measure: Literal["absolute", "log_odds"] = "absolute",
    memory_budget: float = MEMORY_BUDGET,
) -> Change:
    """Find the smallest change to one entry, in the tables of `variables`, that brings a posterior to `wanted`.

    The rest of the row co-varies as in `derivatives`. With `measure="log_odds"` a change is measured in the entry's log
    odds, so one from 0.001 to 0.01 is larger than one from 0.5 to 0.6, and zeros stay zero. If no single entry can
    reach `wanted`, `ArgumentError` is raised.

    >>> import jbn
    >>> smallest_change(jbn.examples.student(), jbn.Is("Grade", "A"), 0.4, {"Intelligence": 0, "Difficulty": 0})
    Change P(Grade=A | Intelligence=0, Difficulty=0) from 0.3 to 0.4
    """
    domain = directed_domain_of(net)
    data, allowed = encode(domain, evidence), target_positions(domain, variables)
    if data.shape:
        raise ArgumentError("smallest_change takes one case. For a batch, map over it with jax.vmap.")
    if measure not in ("absolute", "log_odds"):
        raise ArgumentError(f"measure must be 'absolute' or 'log_odds', not {measure!r}.")
    plain: Any = wanted if is_traced(wanted) else scalar(wanted)
    if not is_traced(plain) and not (isinstance(plain, numbers.Real) and 0 <= float(plain) <= 1):
        raise ArgumentError(f"wanted must be a probability, not {wanted!r}.")
    net = tabulated(net, keep_compact=True)
    sensitivity = derivatives(net, proposition, data, memory_budget=memory_budget)
    structure, old = tables_of(net).structure, tables_of(net).entries
    xp, rows = namespace(sensitivity.probability, plain), structure.rows
    gap = plain - xp.asarray(sensitivity.probability)
    slopes = xp.asarray(tables_of(sensitivity._slopes).parameters)
    growth = xp.asarray(evidence_slopes(net, data, memory_budget))
    rest = sum_of_others(rows, old, old)

    # Both P(proposition, evidence) and P(evidence) are linear in an entry, so a step t moves the posterior by
    # slope * t / (1 + growth * t), where the divisor is the factor by which P(evidence) changes.
    with np.errstate(all="ignore"):
        steps = xp.where(gap == 0, 0, gap / (slopes - gap * growth))
        feasible = (steps >= -old * (1 + _SLACK)) & (steps <= rest * (1 + _SLACK)) & (1 + growth * steps > _SLACK)
        steps = xp.clip(steps, -old, rest)
        sizes = abs(steps) if measure == "absolute" else abs(xp.log1p(steps / old) - xp.log1p(-steps / rest))
    feasible &= np.repeat(np.isin(range(len(domain.variables)), allowed), np.diff(structure.offsets))
    feasible &= xp.isfinite(sizes)
    # In a row of two, either entry describes the same change. The smaller one has more significant digits.
    feasible &= (np.repeat(rows.lengths, rows.lengths) != 2) | (old <= rest)
    if not is_traced(sizes) and not feasible.any():
        raise ArgumentError(
            f"No change of one entry takes the probability from {sensitivity.probability:.6g} to {plain:.6g}. "
            "Ask for a nearer value, or change several entries."
        )
    entry = xp.where(feasible, sizes, np.inf).argmin()
    # The chosen step is computed again by itself, since the infinite steps of other entries would make a gradient NaN.
    old, divisor = xp.asarray(old), slopes[entry] - gap * growth[entry]
    step = xp.clip(gap / xp.where(divisor == 0, 1, divisor), -old[entry], xp.asarray(rest)[entry])
    step = xp.where(feasible.any(), step, np.nan)
    moved = with_entry_moved(rows, old, rest, entry, step)
    before, after, entries = (to_device(xp.asarray(x, dtype_of(net))) for x in (old[entry], moved[entry], moved))
    return Change(before, after, Network(entries, structure), to_device(xp.asarray(entry, np.int32)))
