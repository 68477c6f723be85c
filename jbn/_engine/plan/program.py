"""Both passes over a contraction tree, as one straight line of steps.

The upward pass gives the total. The downward pass gives the derivative of the total in chosen leaves, by
contractions alone: it never divides, so it is right at zero entries. This is the junction-tree algorithm.
"""

import enum
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from jbn._engine.plan.ordering import Scope
from jbn._engine.plan.tree import Tree, size_of, summed_variables

ONE = 0
"""The leaf that holds the constant 1."""

# A product of many probabilities drifts towards underflow, so now and then a tensor is divided by its sum. That
# costs three passes over it, so a small tensor is rescaled after fewer leaves than a large one.
_SMALL_TENSOR = 256
_LEAVES_BEFORE_RESCALING_SMALL = 64
_LEAVES_BEFORE_RESCALING_ANY = 192


class Op(enum.IntEnum):
    SUM = 0
    """Multiply, and sum over the variables that the result lacks."""
    MAX = 1
    """Multiply, and maximise over them."""
    RESCALER = 2
    """A constant by which a tensor that sums to the scalar `a` can be multiplied to bring it near 1."""


class Step(NamedTuple):
    op: Op
    a: int
    b: int


class Program(NamedTuple):
    """Tensors are numbered leaves first, and step `i` makes tensor `num_leaves + i`.

    The total is `root` divided by every one of `rescalers`. The derivative of its logarithm in wanted leaf `j` is
    `adjoints[j]` divided by `root`. An adjoint lacks the axes along which it is constant.
    """

    scopes: list[Scope]
    steps: list[Step]
    root: int
    rescalers: list[int]
    adjoints: list[int]

    @property
    def num_leaves(self) -> int:
        return len(self.scopes) - len(self.steps)


def build_program(
    tree: Tree,
    sizes: Sequence[int],
    wanted: Sequence[int] = (),
    maximized: Collection[int] = (),
    *,
    rescale: bool = True,
) -> Program:
    """Write out the upward pass, and as much of the downward pass as leads to the `wanted` leaves."""
    num_leaves = tree.num_leaves
    scopes, steps = tree.scopes[:num_leaves], []

    def emit(op: Op, a: int, b: int, scope: Scope) -> int:
        steps.append(Step(op, a, b))
        scopes.append(scope)
        return len(scopes) - 1

    value = list(range(num_leaves))
    unscaled = [1] * num_leaves
    rescalers: dict[int, int] = {}
    for node, (a, b) in enumerate(tree.pairs, num_leaves):
        maximizes = maximized and any(v in maximized for v in summed_variables(tree, node - num_leaves))
        scope, count = tree.scopes[node], unscaled[a] + unscaled[b]
        tensor = emit(Op.MAX if maximizes else Op.SUM, value[a], value[b], scope)
        is_due = rescale and count >= _LEAVES_BEFORE_RESCALING_SMALL
        if is_due and (count >= _LEAVES_BEFORE_RESCALING_ANY or size_of(scope, sizes) <= _SMALL_TENSOR):
            rescalers[node] = emit(Op.RESCALER, emit(Op.SUM, tensor, ONE, ()), ONE, ())
            tensor, count = emit(Op.SUM, tensor, rescalers[node], scope), 0
        value.append(tensor)
        unscaled.append(count)

    def pass_down(above: int, sibling: int, scope: Scope) -> int:
        present = {*scopes[above], *scopes[sibling]}
        kept = tuple([v for v in scope if v in present])
        if ONE in (above, sibling) and len(kept) == len(present):
            return max(above, sibling)
        return emit(Op.SUM, above, sibling, kept)

    on_path = set(wanted)
    for node, (a, b) in enumerate(tree.pairs, num_leaves):
        if a in on_path or b in on_path:
            on_path.add(node)
    adjoint = {len(tree.scopes) - 1: ONE}
    for node in sorted(on_path, reverse=True):
        if node < num_leaves:
            break
        above = adjoint[node]
        if node in rescalers:
            above = pass_down(above, rescalers[node], scopes[above])
        a, b = tree.pairs[node - num_leaves]
        for child, sibling in ((a, b), (b, a)):
            if child in on_path:
                adjoint[child] = pass_down(above, value[sibling], tree.scopes[child])
    return Program(scopes, steps, value[-1], list(rescalers.values()), [adjoint[leaf] for leaf in wanted])


def maximizing_steps(program: Program) -> Iterator[tuple[int, int, int]]:
    """Yield each maximised variable with the two tensors it was maximised out of, last first."""
    for out, (op, a, b) in reversed(list(enumerate(program.steps, program.num_leaves))):
        if op is Op.MAX:
            (variable,) = {*program.scopes[a], *program.scopes[b]}.difference(program.scopes[out])
            yield variable, a, b


class Axes(NamedTuple):
    """A step as matrix products: `out[stack, rows, columns] = a[stack, rows, inner] @ b[stack, inner, columns]`."""

    stack: Scope
    rows: Scope
    inner: Scope
    columns: Scope


def matrix_axes(a: Scope, b: Scope, out: Scope) -> Axes:
    """Group a step's variables. An operand may lack some of `inner`, and is then constant along them."""
    return Axes(
        tuple([v for v in out if v in a and v in b]),
        tuple([v for v in out if v not in b]),
        tuple([v for v in dict.fromkeys((*a, *b)) if v not in out]),
        tuple([v for v in out if v not in a]),
    )
