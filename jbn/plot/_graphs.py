"""Pictures of a model's graph, and of how a learned graph differs from another."""

from collections.abc import Iterable
from dataclasses import replace

from jbn._errors import ArgumentError, listing, wrong_kind
from jbn._graph import DAG, PDAG, Edge, Graph
from jbn._model import MarkovNetwork, Network
from jbn.decision import InfluenceDiagram
from jbn.dynamic import DynamicNetwork
from jbn.dynamic._interface import template_of
from jbn.plot._diagram import Box, Diagram, Direction, Link, Stroke
from jbn.plot._drawing import picture
from jbn.plot._layout import check_size
from jbn.plot._picture import BLUE, GREEN, GREY, INK, ORANGE, RED, Picture
from jbn.structure import EdgeStrengths, compare
from jbn.structure._interface import AnyGraph, partly_directed

Drawable = Network | MarkovNetwork | DynamicNetwork | InfluenceDiagram | DAG | PDAG | Graph

_VERDICTS = {
    "right": Stroke(INK),
    "misdirected": Stroke(ORANGE, width=2.6),
    "extra": Stroke(RED, "dashed", 1.6),
    "missing": Stroke(BLUE, "dotted", 1.6),
}


def graph(model: Drawable, *, strengths: EdgeStrengths | None = None, direction: Direction = "auto") -> Picture:
    """Draw the graph of any model, or a bare graph. `direction` is the way that arrows run: `"down"` or `"right"`.

    `strengths`, from `jbn.structure.bootstrap`, sets the width of each edge and is written beside it.

    >>> import jbn
    >>> graph(jbn.examples.oil())
    Picture: A graph of 6 nodes and 6 edges
    """
    diagram = _with_strengths(diagram_of(model), strengths)
    return picture(f"A graph of {len(diagram.boxes):,} nodes and {len(diagram.links):,} edges", diagram, direction)


def comparison(
    graph: AnyGraph,
    reference: AnyGraph,
    *,
    strengths: EdgeStrengths | None = None,
    equivalence: bool = True,
    direction: Direction = "auto",
) -> Picture:
    """Draw the edges of both graphs as right, misdirected, extra or missing, as `jbn.structure.compare` finds them.

    An edge has the marks that `graph` gives it, unless it is missing. A DAG stands for its equivalence class, so an
    edge whose direction data cannot show has no arrowhead. With `equivalence=False` every direction counts.

    >>> comparison(DAG({"B": "A", "C": "B"}), DAG({"B": "A", "C": "A"}))
    Picture: A comparison of graphs: 1 right, 0 misdirected, 1 extra, 1 missing
    """
    for one in (graph, reference):
        if not isinstance(one, AnyGraph):
            raise wrong_kind("comparison takes a DAG, a PDAG or a Network", one)
        plain = diagram_of(one)
        check_size(len(plain.boxes), len(plain.links))
    ours, theirs = (partly_directed(one, equivalence) for one in (graph, reference))
    differences = compare(ours, theirs)
    faults = {pair: kind for kind in ("misdirected", "extra", "missing") for pair in getattr(differences, kind)}

    def verdict_on(link: Link) -> str:
        return faults.get((min(link.tail, link.head), max(link.tail, link.head)), "right")

    links = [*diagram_of(ours).links, *(link for link in diagram_of(theirs).links if verdict_on(link) == "missing")]
    verdicts = list(map(verdict_on, links))
    legend = tuple((f"{verdicts.count(verdict):,} {verdict}", stroke) for verdict, stroke in _VERDICTS.items())
    notes = () if all(link.directed for link in links) else ("An edge with no arrowhead may point either way.",)
    marked = tuple(link._replace(stroke=_VERDICTS[verdict]) for link, verdict in zip(links, verdicts, strict=True))
    diagram = _with_strengths(Diagram(plain.boxes, marked, legend, notes), strengths)
    return picture(f"A comparison of graphs: {', '.join(text for text, _ in legend)}", diagram, direction)


def diagram_of(model: Drawable) -> Diagram:
    if isinstance(model, DAG):
        return _plain(model.variables, model.edges)
    if isinstance(model, PDAG):
        return _plain(model.variables, model.directed, model.undirected)
    if isinstance(model, Graph):
        return _plain(model.variables, (), model.edges)
    if isinstance(model, MarkovNetwork):
        check_size(len(model.variables))
        return diagram_of(model.graph)
    if isinstance(model, Network):
        boxes = tuple(Box(v, double=not model.states(v)) for v in model.variables)
        return replace(diagram_of(model.dag), boxes=boxes)
    if isinstance(model, DynamicNetwork):
        return _transition(model)
    if isinstance(model, InfluenceDiagram):
        return _influences(model)
    raise wrong_kind("This draws a network, an influence diagram or a graph", model)


def _plain(variables: Iterable[str], directed: Iterable[Edge], undirected: Iterable[Edge] = ()) -> Diagram:
    links = (*(Link(a, b) for a, b in directed), *(Link(a, b, False) for a, b in undirected))
    return Diagram(tuple(map(Box, variables)), links)


def _transition(model: DynamicNetwork) -> Diagram:
    past = {name: parent.variable for name, parent in template_of(model).previous.items()}
    before = (Box(u, fill="white", colour=GREY, dashes="dashed", double=not model.states(v)) for u, v in past.items())
    now = (Box(v, double=not model.states(v)) for v in model.variables)
    through_time = Stroke(BLUE, "dashed", 1.3)
    links = tuple(
        Link(parent, v, stroke=through_time if parent in past else Stroke())
        for v in model.variables
        for parent in model.parents(v)
    )
    source = "from an earlier step" if template_of(model).max_lag > 1 else "from the step before"
    return Diagram((*before, *now), links, (("within a step", Stroke()), (source, through_time)))


def _influences(model: InfluenceDiagram) -> Diagram:
    def box(name: str) -> Box:
        if name in model.decisions:
            return Box(name, "box", "#dcf3eb", GREEN)
        return Box(name, "hexagon", "#fdf0d5", ORANGE) if name in model.utilities else Box(name, "ellipse")

    known = Stroke(GREEN, "dashed", 1.3)
    links = tuple(Link(a, b, stroke=known if b in model.decisions else Stroke()) for a, b in model.dag.edges)
    legend = (("known when deciding", known),) if any(link.stroke == known for link in links) else ()
    return Diagram(tuple(map(box, model.dag.variables)), links, legend)


def _with_strengths(diagram: Diagram, strengths: EdgeStrengths | None) -> Diagram:
    if strengths is None:
        return diagram
    if not isinstance(strengths, EdgeStrengths):
        raise wrong_kind("strengths takes what jbn.structure.bootstrap returns", strengths)
    check_size(len(diagram.boxes), len(diagram.links))
    if absent := sorted({box.name for box in diagram.boxes}.difference(strengths.variables)):
        raise ArgumentError(f"The strengths are of other variables: they lack {listing(absent)}.")

    def weighted(link: Link) -> Link:
        strength = strengths.strength(link.tail, link.head)
        return link._replace(stroke=link.stroke._replace(width=1.1 + 1.5 * strength), label=f"{strength:.2f}")

    note = "Numbers and widths: the share of resamplings with the edge."
    return replace(diagram, links=tuple(map(weighted, diagram.links)), notes=(*diagram.notes, note))
