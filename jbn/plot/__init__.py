"""Pictures of graphs, posteriors, sensitivity and diagnostics, as SVG and PNG. They need no system package."""

from jbn.plot._diagnostics import diagnostics
from jbn.plot._graphs import comparison, graph
from jbn.plot._picture import Picture
from jbn.plot._posteriors import posteriors
from jbn.plot._tornado import tornado

__all__ = ["Picture", "comparison", "diagnostics", "graph", "posteriors", "tornado"]
