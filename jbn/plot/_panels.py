"""A picture of charts stacked vertically, with room at the left for the labels of their rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jbn.plot._lettering import SMALL, Lettering, width
from jbn.plot._picture import Picture

MAX_ROWS = 100

_PLOT_WIDTH, _CURVE_HEIGHT, _LINE, _BELOW, _RIGHT = 380.0, 130.0, 12.0, 40.0, 20.0
_SCALE = 65.0
"""The room for the numbers and the name of a vertical axis."""


class Panel(NamedTuple):
    title: str
    draw: Callable[[Axes], None]
    rows: Sequence[str] = ()
    """Labels for the positions 0, 1, 2 and so on, from the top. A chart of curves has none."""
    footer: float = 0
    """Extra room below, in points."""
    height: float = _CURVE_HEIGHT
    """Of a chart of curves."""


def chart(title: str, panels: Sequence[Panel]) -> Picture:
    return Picture(title, lambda lettering: draw_panels(panels, lettering))


def draw_panels(panels: Sequence[Panel], lettering: Lettering) -> Figure:
    """Sizes are worked out here, in points, so that no name is cut off and no name squeezes a chart."""
    labels = [[lettering.lines(row, 48) for row in panel.rows] for panel in panels]
    titles = [lettering.lines(panel.title, 72) for panel in panels]
    left = max([_SCALE, *(width(line, SMALL) for rows in labels for row in rows for line in row)]) + 20
    wide = left + max(_PLOT_WIDTH, *(width(line) for title in titles for line in title)) + _RIGHT
    heights = [
        (len(rows) + 0.2) * (_LINE * max(map(len, rows)) + 6) if rows else panel.height
        for panel, rows in zip(panels, labels, strict=True)
    ]
    aboves = [_LINE * len(title) + 14 for title in titles]
    high = top = sum(heights) + sum(aboves) + sum(_BELOW + panel.footer for panel in panels)
    figure = Figure((wide / 72, high / 72))
    for panel, title, rows, height, above in zip(panels, titles, labels, heights, aboves, strict=True):
        top -= above + height
        axes = figure.add_axes((left / wide, top / high, (wide - left - _RIGHT) / wide, height / high))
        top -= _BELOW + panel.footer
        axes.set_title("\n".join(title))
        axes.grid(axis="x" if rows else "y")
        panel.draw(axes)
        if rows:
            axes.set_yticks(range(len(rows)), ["\n".join(row) for row in rows])
            axes.set_ylim(len(rows) - 0.4, -0.6)
            axes.tick_params(axis="y", length=0)
    return figure
