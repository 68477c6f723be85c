"""Tornado diagrams: how far a change in each parameter can move a posterior probability."""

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
from jbn._io import check_exportable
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
"""If a step leaves less than this share of P(evidence), cancellation spoils the closed form, and inference is rerun."""
_ROUNDING = 1e-12
_MAX_WORDS = 40


class Swing(NamedTuple):
    """A parameter's value, the two `ends` of the interval that it moves over, and the posterior at each end."""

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
    amount: Any = scalar(spread)
    if not isinstance(amount, numbers.Real) or not 0 < float(amount) <= 1:
        raise ArgumentError(f"spread must be above 0 and at most 1, not {spread!r}.")
    count = whole_number("top", top, most=MAX_ROWS)
    posterior, widest = swings(net, proposition, evidence, float(amount), count, variables, memory_budget)
    words = list(itertools.islice(_words(proposition), _MAX_WORDS + 1))
    event = "".join(words if len(words) <= _MAX_WORDS else [*words[:_MAX_WORDS], "…"])
    title = f"P({event}{' | evidence' if encode(domain_of(net), evidence).observed else ''}) = {posterior:.4g}"
    labels = [f"{swing.parameter} = {swing.value:.3g}" for swing in widest]
    panel = Panel(title, partial(_draw, posterior, widest, float(amount)), labels or ["No parameter moves it"], 18)
    return chart(f"Sensitivity of the probability {posterior:.4g}", [panel])


def swings(
    net: Network,
    proposition: Proposition,
    evidence: Evidence,
    spread: float,
    count: int,
    variables: Names | None,
    memory_budget: float,
) -> tuple[float, list[Swing]]:
    """The posterior probability, and the `count` parameters that move it over the widest ranges."""
    domain = directed_domain_of(net)
    check_exportable(net)
    data, allowed = encode(domain, evidence), target_positions(domain, variables)
    data, net = one_case(data, data.shape, "evidence", net), tabulated(net, keep_compact=True)
    tables = tables_of(net)
    structure, old = tables.structure, tables.entries
    rest, lengths = sum_of_others(structure.rows, old, old), np.repeat(structure.rows.lengths, structure.rows.lengths)
    # In a row of two entries, moving either has the same effect, so only the smaller is shown.
    first = np.diff(structure.rows.row_of, prepend=-1) > 0
    shown = (lengths > 2) | ((lengths == 2) & ((old < rest) | ((old == rest) & first)))
    shown &= np.repeat(np.isin(range(len(domain.variables)), allowed), np.diff(structure.offsets))
    steps = np.stack([-np.minimum(old, spread), np.minimum(rest, spread)])
    with jax.enable_x64(True):  # a long step magnifies the rounding of a derivative
        net = Network(to_device(old), structure)
        gradient = derivatives(net, proposition, data, memory_budget=memory_budget)
        posterior, slopes = float(gradient.probability), np.asarray(tables_of(slopes_of(gradient)).parameters)
        # P(proposition, evidence) and P(evidence) are both linear in an entry, so their ratio is monotonic in it.
        kept = 1 + np.asarray(evidence_slopes(net, data, memory_budget)) * steps
        ends = np.clip(posterior + slopes * steps / np.maximum(kept, _CANCELLED), 0, 1)
        for side, entry in np.argwhere((kept < _CANCELLED) & shown):
            entries = with_entry_moved(structure.rows, old, rest, entry, steps[side, entry])
            moved = Network(to_device(entries.astype(dtype_of(net))), structure)
            ends[side, entry] = _recomputed(moved, proposition, data, posterior, memory_budget)
    ranges = np.where(shown, abs(ends[1] - ends[0]), 0)
    widest = [i for i in np.argsort(-ranges, kind="stable")[:count] if ranges[i] > _ROUNDING * posterior]
    parameters = parameters_of(structure)
    return posterior, [Swing(parameters[i], old[i], old[i] + steps[:, i], ends[:, i]) for i in widest]


def _recomputed(net: Network, proposition: Proposition, data: Cases, posterior: float, memory_budget: float) -> float:
    try:
        return float(probability(net, proposition, data, memory_budget=memory_budget))
    except ImpossibleEvidenceError:  # both linear terms vanish here, so their ratio is the same all the way
        return posterior


def _words(proposition: Proposition, nested: bool = False) -> Iterator[str]:
    """Yield a proposition's text lazily, since one that reuses its parts can be exponentially long."""
    if isinstance(proposition, Is):
        variable, labels = terms_of(proposition)
        shown = ", ".join(map(str, labels))
        yield variable + (f"={shown}" if len(labels) == 1 else f" in {{{shown}}}")
    elif isinstance(proposition, Not):
        yield "not "
        yield from _words(proposition.operand, True)
    elif isinstance(proposition, Junction):
        opening, closing = ("(", ")") if nested else ("", "")
        for i, operand in enumerate(proposition.operands):
            yield (" and " if proposition.needs_all else " or ") if i else opening
            yield from _words(operand, True)
        yield closing


def _draw(posterior: float, widest: list[Swing], spread: float, axes: Axes) -> None:
    axes.axvline(posterior, color=INK, lw=1)
    axes.set_xlabel("the posterior")
    axes.ticklabel_format(axis="x", useOffset=False)
    if not widest:
        axes.set_xlim(0, 1)
        return
    ends = np.array([swing.posteriors for swing in widest])
    for side, (colour, way) in enumerate([(ORANGE, "lowered"), (BLUE, "raised")]):
        label = f"parameter {way} by up to {spread:g}"
        axes.barh(range(len(widest)), ends[:, side] - posterior, 0.7, posterior, color=colour, label=label)
    for y, pair in enumerate(ends):
        # A small change to a large posterior needs more digits to show.
        digits = int(np.clip(2 + np.ceil(np.log10(pair.max() / np.ptp(pair))), 3, 7))
        for end, gap, align in ((pair.min(), -3, "right"), (pair.max(), 3, "left")):
            text = f"{0 if end < _ROUNDING * posterior else end:.{digits}g}"
            axes.annotate(text, (end, y), (gap, 0), textcoords="offset points", ha=align, va="center", size=7.5)
    low, high = ends.min() - 0.18 * np.ptp(ends), ends.max() + 0.18 * np.ptp(ends)
    axes.set_xlim(low, high)
    axes.set_xticks([x for x in axes.get_xticks() if max(low, -1e-15) <= x <= min(high, 1 + 1e-15)])
    axes.figure.legend(loc="lower right", ncols=2)
