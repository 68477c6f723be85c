"""How a network's CPD is printed."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jbn._arrays import is_traced, real_array
from jbn._cpd import Deterministic, Formula, NoisyMax, NoisyOr, RandomSum, Ranked, Table, Tree, branches_of
from jbn._display import MAX_ROWS, table_text
from jbn._model.reading.grids import Grid, Labels, counting_role, function_text, regression_grid, table_grid

_MAX_COLUMNS = 12
"""Of labels, and again of numbers."""
_MAX_WIDTH = 60


class Caption(NamedTuple):
    labels: Labels
    stack: tuple[int, ...]
    """The shape of the stack of networks that the CPD is from."""

    def text(self, cpd: Any) -> str:
        name, _, parents, _ = self.labels
        kind = f"RandomSum of {type(cpd.term).__name__}" if isinstance(cpd, RandomSum) else type(cpd).__name__
        title = f"{kind} for {name}" + (f" given {', '.join(_cut(parents))}" if parents else "")
        if (leaves := jax.tree.leaves(cpd)) and self.stack:
            return f"{title}, in a stack of shape {self.stack}"
        if is_traced(*leaves) or any(real_array(leaf) is None for leaf in leaves):
            return f"{title}, traced"
        return f"{title}\n{_body(cpd, self.labels)}"

    def fits(self, name: object, parents: object, states: object) -> bool:
        """Whether a `Node` with these fields has the same names. They are not yet checked, so they may be anything."""
        own, fields = self.labels, ([name], parents, () if states is None else states)
        texts = [tuple(map(str, x)) if isinstance(x, list | tuple | range) else None for x in fields]
        return texts == [(own.name,), own.parents, own.states]


def _body(cpd: Any, labels: Labels) -> str:
    match cpd:
        case Table():
            return _grid_text(table_grid(cpd.probs, labels))
        case NoisyOr():
            causes = [*(f"{name}={states[1]}" for name, states in labels.discrete), "(leak)"]
            strengths = np.append(np.asarray(cpd.strengths), np.asarray(cpd.leak))
            return _grid_text(Grid([("cause", causes)], {f"P({labels.name}={labels.states[1]})": strengths}))
        case NoisyMax():
            pairs = zip(labels.discrete, cpd.off or itertools.repeat(0), strict=False)
            causes = [f"{name}={state}" for (name, states), off in pairs for state in states if state != states[off]]
            effects = np.concatenate([*map(np.asarray, cpd.effects), np.asarray(cpd.leak)[None]])
            return _grid_text(table_grid(effects, labels)._replace(axes=[("cause", [*causes, "(leak)"])]))
        case Tree():
            return _tree_text(cpd, labels)
        case Deterministic() if isinstance(cpd.function, str):
            return f"{labels.name} = {cpd.function}({', '.join(_cut(labels.parents))}), by the positions of the states"
        case Deterministic():
            outcomes = np.array(labels.states, object).take(np.ravel(np.asarray(cpd.function)))
            return _grid_text(Grid(labels.discrete, {labels.name: outcomes}))
        case Ranked():
            return _ranked_text(cpd, labels)
        case Formula():
            return f"{labels.name} = {function_text(cpd, labels)}"
    grid = regression_grid(cpd, labels)
    lines = [_grid_text(grid)]
    if role := counting_role(cpd):
        lines.append(f"{labels.numeric[0]} is the {role}.")
    if labels.states and len(grid.axes) == len(labels.discrete):
        lines.append(f"The coefficients are those of {labels.name}={labels.states[1]}.")
    return "\n".join(lines)


def _tree_text(tree: Tree, labels: Labels) -> str:
    root, *branches = branches_of(tree)
    leaves, lines = np.asarray(tree.leaves), [(title[2:], leaf) for title, leaf in branches] or [("(all)", root[1])]
    blank = [""] * len(labels.states)
    rows = (((title, ""), blank) if leaf is None else ((title, leaf), leaves[leaf].tolist()) for title, leaf in lines)
    return _rows_text(("branch", "leaf"), labels.states, rows, len(lines))


def _ranked_text(cpd: Ranked, labels: Labels) -> str:
    scale = f"scale {float(np.asarray(cpd.scale)):.6g}"
    if cpd.mean is not None:
        return f"mean {float(np.asarray(cpd.mean)):.6g}, {scale}"
    flipped = list(itertools.compress(labels.parents, cpd.reverse or ()))
    axis = ("term", ("min", "max")) if cpd.function == "mix" else ("parent", labels.parents)
    weights = _grid_text(Grid([axis], {"weight": np.asarray(cpd.weights)}))
    return f"{weights}\nfunction {cpd.function}, {scale}" + (f", reversed {', '.join(flipped)}" if flipped else "")


def _grid_text(grid: Grid) -> str:
    keys = itertools.product(*(labels for _, labels in grid.axes))
    cells = zip(*(column.reshape(-1)[:MAX_ROWS].tolist() for column in grid.columns.values()), strict=True)
    return _rows_text([name for name, _ in grid.axes], [*grid.columns], zip(keys, cells, strict=False), grid.num_rows)


def _rows_text(
    keys: Sequence[str], headers: Sequence[str], rows: Iterable[tuple[Sequence[Any], Sequence[Any]]], num_rows: int
) -> str:
    lines = ([*_cut(labels, "..."), *_cut(cells, "...")] for labels, cells in rows)
    return table_text([*_cut(keys), *_cut(headers)], lines, num_rows)


def _cut(cells: Sequence[Any], gap: str | None = None) -> list[Any]:
    """Both ends are kept, since the last parents vary fastest, and the bias comes after the weights."""
    if len(cells) > _MAX_COLUMNS + 1:
        half = _MAX_COLUMNS // 2
        cells = [*cells[:half], gap or f"({len(cells) - _MAX_COLUMNS:,} more)", *cells[-half:]]
    return [f"{x[: _MAX_WIDTH - 3]}..." if isinstance(x, str) and len(x) > _MAX_WIDTH else x for x in cells]
