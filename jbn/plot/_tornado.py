"""How far each parameter can move a posterior."""

import itertools
import numbers
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.axes import Axes

from jbn._arguments import whole_number
from jbn._arrays import Host
from jbn._budget import MEMORY_BUDGET
from jbn._errors import ArgumentError, ImpossibleEvidenceError
from jbn._exact import probability
from jbn._graph import Names
from jbn._io import check_parameters
from jbn._model import (
    Is,
    Junction,
    Network,
    Not,
    Proposition,
    directed_domain_of,
    domain_of,
    dtype_of,
    tables_of,
    tabulated,
    target_positions,
    terms_of,
)
from jbn._model.data import Cases, Evidence, encode
from jbn._model.variables import scalar
from jbn._runtime import to_device
from jbn.plot._panels import MAX_ROWS, Panel, chart
from jbn.plot._picture import BLUE, INK, ORANGE, Picture
from jbn.plot._posteriors import one_case
from jbn.sensitivity import Parameter, derivatives
from jbn.sensitivity._interface import evidence_slopes, parameters_of, slopes_of, sum_of_others, with_entry_moved

_CANCELLED = 1e-6
"""A step that leaves less than this share of P(evidence) has lost too many digits for the formula."""
_ROUNDING = 1e-12
_MAX_WORDS = 40


class Swing(NamedTuple):
    """A parameter's value, its least and greatest, and the posterior at those two."""

    parameter: Parameter
    value: float
    ends: Host
    posteriors: Host


def tornado(
    net: Network,
    proposition: Proposition,
    evidence: Evidence = None,
    *,
    spread: float = 0.1,
    top: int = 10,
    variables: Names | None = None,
    memory_budget: float = MEMORY_BUDGET,
) -> Picture:
    """Draw the exact range of P(proposition | evidence) as each entry of a table moves by up to `spread` either way.

    An entry stays between 0 and 1, and the rest of its row keeps its proportions. The `top` widest ranges are shown,
    among the tables of `variables`.

    >>> import jbn
    >>> tornado(jbn.examples.dentist(), jbn.Is("Cavity", 1), {"Toothache": 1})
    Picture: Sensitivity of the probability 0.6
    """
    reach: Any = scalar(spread)
    if not isinstance(reach, numbers.Real) or not 0 < float(reach) <= 1:
        raise ArgumentError(f"spread must be above 0 and at most 1, not {spread!r}.")
    count = whole_number("top", top, most=MAX_ROWS)
    now, found = swings(net, proposition, evidence, float(reach), count, variables, memory_budget)
    words = list(itertools.islice(_words(proposition), _MAX_WORDS + 1))
    event = "".join(words[:_MAX_WORDS]) + "…" * (len(words) > _MAX_WORDS)
    title = f"P({event}{' | evidence' * bool(encode(domain_of(net), evidence).observed)}) = {now:.4g}"
    labels = [f"{swing.parameter} = {swing.value:.3g}" for swing in found]
    panel = Panel(title, partial(_draw, now, found, float(reach)), labels or ["No parameter moves it"], 18)
    return chart(f"Sensitivity of the probability {now:.4g}", [panel])


def swings(
    net: Network,
    proposition: Proposition,
    evidence: Evidence,
    spread: float,
    count: int,
    variables: Names | None,
    memory_budget: float,
) -> tuple[float, list[Swing]]:
    """The posterior, and the widest swings of it."""
    domain = directed_domain_of(net)
    check_parameters(net)
    data, allowed = encode(domain, evidence), target_positions(domain, variables)
    data, net = one_case(data, data.shape, "evidence", net), tabulated(net, keep_compact=True)
    structure, old = tables_of(net).structure, tables_of(net).entries
    rest, lengths = sum_of_others(structure.rows, old, old), np.repeat(structure.rows.lengths, structure.rows.lengths)
    # The entries of a pair make the same change, so only the smaller is shown.
    first = np.diff(structure.rows.row_of, prepend=-1) > 0
    shown = (lengths > 2) | ((lengths == 2) & ((old < rest) | ((old == rest) & first)))
    shown &= np.repeat(np.isin(range(len(domain.variables)), allowed), np.diff(structure.offsets))
    steps = np.stack([-np.minimum(old, spread), np.minimum(rest, spread)])
    with jax.enable_x64(True):  # a long step magnifies the rounding of a derivative
        net = Network(to_device(old), structure)
        found = derivatives(net, proposition, data, memory_budget=memory_budget)
        now, slopes = float(found.probability), np.asarray(tables_of(slopes_of(found)).parameters)
        # P(proposition, evidence) and P(evidence) are both linear in an entry, so their ratio is monotonic in it.
        kept = 1 + np.asarray(evidence_slopes(net, data, memory_budget)) * steps
        ends = np.clip(now + slopes * steps / np.maximum(kept, _CANCELLED), 0, 1)
        for side, entry in np.argwhere((kept < _CANCELLED) & shown):
            entries = with_entry_moved(structure.rows, old, rest, entry, steps[side, entry])
            moved = Network(to_device(entries.astype(dtype_of(net))), structure)
            ends[side, entry] = _afresh(moved, proposition, data, now, memory_budget)
    ranges = np.where(shown, abs(ends[1] - ends[0]), 0)
    widest = [i for i in np.argsort(-ranges, kind="stable")[:count] if ranges[i] > _ROUNDING * now]
    parameters = parameters_of(structure)
    return now, [Swing(parameters[i], old[i], old[i] + steps[:, i], ends[:, i]) for i in widest]


def _afresh(net: Network, proposition: Proposition, data: Cases, now: float, memory_budget: float) -> float:
    try:
        return float(probability(net, proposition, data, memory_budget=memory_budget))
    except ImpossibleEvidenceError:  # both linear terms vanish here, so their ratio is the same all the way
        return now


def _words(proposition: Proposition, nested: bool = False) -> Iterator[str]:
    """One at a time, since a formula that reuses its parts can be exponentially long."""
    if isinstance(proposition, Is):
        variable, labels = terms_of(proposition)
        shown = ", ".join(map(str, labels))
        yield variable + (f"={shown}" if len(labels) == 1 else f" in {{{shown}}}")
    elif isinstance(proposition, Not):
        yield "not "
        yield from _words(proposition.operand, True)
    elif isinstance(proposition, Junction):
        for i, operand in enumerate(proposition.operands):
            yield (" and " if proposition.needs_all else " or ") if i else "(" * nested
            yield from _words(operand, True)
        yield ")" * nested


def _draw(now: float, found: list[Swing], spread: float, axes: Axes) -> None:
    axes.axvline(now, color=INK, lw=1)
    axes.set_xlabel("the posterior")
    axes.ticklabel_format(axis="x", useOffset=False)
    if not found:
        axes.set_xlim(0, 1)
        return
    ends = np.array([swing.posteriors for swing in found])
    for side, (colour, way) in enumerate([(ORANGE, "lowered"), (BLUE, "raised")]):
        label = f"parameter {way} by up to {spread:g}"
        axes.barh(range(len(found)), ends[:, side] - now, 0.7, now, color=colour, label=label)
    for y, pair in enumerate(ends):
        # A small change to a large posterior needs more digits to show.
        digits = int(np.clip(2 + np.ceil(np.log10(pair.max() / np.ptp(pair))), 3, 7))
        for end, gap, align in ((pair.min(), -3, "right"), (pair.max(), 3, "left")):
            text = f"{0 if end < _ROUNDING * now else end:.{digits}g}"
            axes.annotate(text, (end, y), (gap, 0), textcoords="offset points", ha=align, va="center", size=7.5)
    room = 0.18 * np.ptp(ends)
    axes.set_xlim(ends.min() - room, ends.max() + room)
    axes.set_xticks(
        [x for x in axes.get_xticks() if max(ends.min() - room, -1e-15) <= x <= min(ends.max() + room, 1 + 1e-15)]
    )
    axes.figure.legend(loc="lower right", ncols=2)
