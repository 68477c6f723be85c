"""Writing Hugin's NET language."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from jbn._cpd import LinearGaussian
from jbn._errors import FormatError
from jbn._io.aliases import Spelling
from jbn._io.equations import weighted_terms
from jbn._io.forgetting import to_limid
from jbn._io.nodes import nodes_of, numbers_of, positions_of, rows_text, states_of
from jbn._model import Node
from jbn.decision import Decision

# Tools disagree on escapes, so a label that would need one gets an alias.
_LABEL = re.compile(r'[^"\\\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffd]+')


def format_net(model: object, portable: bool = False) -> Iterator[str]:
    listed = nodes_of(model, "NET", [Decision, LinearGaussian])
    nodes, notes = to_limid(model, listed, Spelling() if portable else Spelling(state=_LABEL))
    places, sizes = positions_of(nodes), {node.name: len(states_of(node)) for node in nodes}
    bottom = max(y for _, y in places.values()) + 40  # Hugin's y axis points up
    yield 'net\n{\n  node_size = (100 40);\n  software = "jbn";\n}\n'
    for node in nodes:
        chance = "node" if sizes[node.name] else "continuous node"
        yield f"\n{chance if isinstance(node, Node) else type(node).__name__.lower()} {node.name}\n{{\n"
        if sizes[node.name]:
            yield "  states = (" + " ".join(f'"{state}"' for state in states_of(node)) + ");\n"
        yield f"  position = ({places[node.name][0]} {bottom - places[node.name][1]});\n"
        yield from (f'  {key} = "{note}";\n' for key, note in notes[node.name].items())
        yield "}\n"
    for node in nodes:
        yield f"\npotential ({node.name}{' | ' if node.parents else ''}{' '.join(node.parents)})\n{{\n"
        shape = [sizes[parent] for parent in node.parents if sizes[parent]]
        if isinstance(node, Node) and isinstance(node.cpd, LinearGaussian):
            inputs = [parent for parent in node.parents if not sizes[parent]]
            yield from _data(_normals(node.name, node.cpd, inputs), shape)
        elif isinstance(node, Node):
            yield from _data((f"({row})" for row in rows_text(numbers_of(node))), shape)
        elif not isinstance(node, Decision):
            yield from _data(rows_text(numbers_of(node)[..., None]), shape)
        yield "}\n"


def _normals(name: str, cpd: LinearGaussian, inputs: Sequence[str]) -> Iterator[str]:
    if ((cpd.scale > 1e150) | ((cpd.scale > 0) & (cpd.scale < 1e-150))).any():
        raise FormatError(f"NET gives variances, and that of {name!r} is beyond the range of a float.")
    for at in np.ndindex(cpd.bias.shape):
        mean = str(cpd.bias[at]) + "".join(weighted_terms(cpd.weights[at], inputs))
        yield f"normal ({mean}, {float(cpd.scale[at]) ** 2!r})"


def _data(rows: Iterable[str], shape: Sequence[int]) -> Iterator[str]:
    """Put each row on a line, inside a pair of brackets for each axis."""
    blocks = np.cumprod(shape[::-1]).tolist()
    yield "  data ="
    for i, row in enumerate(rows):
        opened, closed = (sum(at % block == 0 for block in blocks) for at in (i, i + 1))
        yield f"\n    {'(' * opened:>{len(shape)}}{row}{')' * closed}"
    yield ";\n"
