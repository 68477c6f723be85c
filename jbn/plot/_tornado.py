"""Tornado diagrams: how far a change in each parameter can move a posterior probability."""

import itertools
import numbers
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jbn._arguments import whole_number
from jbn._budget import MEMORY_BUDGET
from jbn._errors import ArgumentError
from jbn._graph import Names
from jbn._io import check_exportable
from jbn._model import Is, Junction, Network, Not, Proposition, directed_domain_of, terms_of
from jbn._model.data import Evidence, encode
from jbn._model.variables import scalar
from jbn.plot._panels import MAX_ROWS, Panel, chart
from jbn.plot._picture import BLUE, INK, ORANGE, Picture
from jbn.plot._posteriors import one_case
from jbn.sensitivity._interface import NEGLIGIBLE, Swing, swings

_MAX_WORDS = 40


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
    domain = directed_domain_of(net)
    check_exportable(net)
    data = encode(domain, evidence)
    data = one_case(data, data.shape, "evidence", net)
    posterior, widest = swings(net, proposition, data, float(amount), count, variables, memory_budget)
    words = list(itertools.islice(_words(proposition), _MAX_WORDS + 1))
    event = "".join(words if len(words) <= _MAX_WORDS else [*words[:_MAX_WORDS], "…"])
    title = f"P({event}{' | evidence' if data.observed else ''}) = {posterior:.4g}"
    labels = [f"{swing.parameter} = {swing.value:.3g}" for swing in widest]
    panel = Panel(title, partial(_draw, posterior, widest, float(amount)), labels or ["No parameter moves it"], 18)
    return chart(f"Sensitivity of the probability {posterior:.4g}", [panel])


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
            text = f"{0 if end < NEGLIGIBLE * posterior else end:.{digits}g}"
            axes.annotate(text, (end, y), (gap, 0), textcoords="offset points", ha=align, va="center", size=7.5)
    low, high = ends.min() - 0.18 * np.ptp(ends), ends.max() + 0.18 * np.ptp(ends)
    axes.set_xlim(low, high)
    axes.set_xticks([x for x in axes.get_xticks() if max(low, -1e-15) <= x <= min(high, 1 + 1e-15)])
    axes.figure.legend(loc="lower right", ncols=2)
