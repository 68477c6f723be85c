"""A CPD as a decision tree, or a decision graph, with a distribution at each leaf."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from jbn._arrays import AnyArray, as_array, namespace, real_array
from jbn._cpd.base import CPD, Bound, Context, Family
from jbn._cpd.branching import Branching
from jbn._cpd.captions import captioned
from jbn._errors import ArgumentError, EvidenceError, listing
from jbn._runtime import to_device

Branch = tuple[tuple[object, ...], Any]
"""Labels, and where they lead."""


class _Split(NamedTuple):
    parent: str
    branches: tuple[Branch, ...]


class ContextIndependence(NamedTuple):
    """In this context, the child is independent of these parents."""

    context: dict[str, object]
    parents: tuple[str, ...]


@captioned
@jax.tree_util.register_pytree_node_class
class Tree(CPD):
    """A test of one parent. Each key of `branches` is a label, a tuple of labels, or `...` for all the others.

    A branch leads to another `Tree`, or to the child's probabilities. One `Tree` object that is used twice is shared,
    with its parameters; `Tree.leaf` makes one of a single leaf.

    >>> poor = Tree.leaf([0.9, 0.1])
    >>> job = Tree("Applied", {"no": poor, "yes": Tree("Grade", {"A": [0.1, 0.9], ...: poor})})
    >>> job.leaves.shape
    (2, 2)
    """

    _splits: dict[object, _Split]
    """Each node's key is a unique object, so that a shared subtree is held once. Children come before parents."""
    _leaves: dict[object, Any]
    """Each leaf's probabilities, or None in an unflattened tree, which has them all in `_stacked`."""
    _parents: tuple[str, ...] = ()
    _stacked: Any = None

    def __init__(self, parent: str, branches: Mapping[Any, Any]) -> None:
        if not isinstance(parent, str) or not isinstance(branches, Mapping) or not branches:
            raise ArgumentError(f"Tree takes a parent's name and {{label: branch}}, not {parent!r} and {branches!r}.")
        self._splits, self._leaves, targets = {}, {}, []
        for labels, branch in branches.items():
            below = branch if isinstance(branch, Tree) else Tree.leaf(branch)
            self._splits |= below._splits
            rows = below._leaves.values() if below._stacked is None else as_array(below._stacked)
            self._leaves.update(zip(below._leaves, rows, strict=True))
            targets.append((tuple(labels) if isinstance(labels, tuple | frozenset) else (labels,), below._root))
        self._splits[object()] = _Split(parent, tuple(targets))

    @classmethod
    def leaf(cls, probs: Any) -> "Tree":
        """A tree with no test."""
        if probs is None or isinstance(probs, Mapping):
            raise ArgumentError(f"A branch leads to probabilities or to Tree(parent, branches), not to {probs!r}.")
        tree = object.__new__(cls)
        tree._splits, tree._leaves = {}, {object(): probs}
        return tree

    @property
    def leaves(self) -> jax.Array:
        """The parameters, `[leaves, states]`, in the order in which the leaves first appear."""
        return self._stacked if self._stacked is not None else to_device(self._rows())

    def independences(self) -> Iterator[ContextIndependence]:
        """Yield, for each path to a leaf, its context and the parents that it never tests.

        `...` in a context stands for the labels that no other branch names. The tree of a network lists them instead.

        >>> job = Tree("Applied", {"no": [1, 0], "yes": Tree("Grade", {"A": [0.1, 0.9], "B": [0.5, 0.5]})})
        >>> list(job.independences())
        [ContextIndependence(context={'Applied': 'no'}, parents=('Grade',))]
        """
        parents = self._parents or tuple(dict.fromkeys(split.parent for split in reversed(self._splits.values())))
        stack: list[tuple[object, dict[str, set[object]], set[tuple[str, object]]]] = [(self._root, {}, set())]
        while stack:
            key, context, excluded = stack.pop()
            if key in self._splits:
                parent, branches = self._splits[key]
                named = {label for labels, _ in branches for label in labels} - {...}
                for labels, below in reversed(branches):
                    others = named.difference(labels) if ... in labels else set()
                    before, now = context.get(parent, {...}), excluded | {(parent, label) for label in others}
                    allowed = before if ... in labels else set(labels) if ... in before else before & set(labels)
                    if allowed := {label for label in allowed if (parent, label) not in now}:
                        stack.append((below, {**context, parent: allowed}, now))
            elif untested := tuple(parent for parent in parents if parent not in context):
                yield ContextIndependence(
                    {v: next(iter(s)) if len(s) == 1 else s for v, s in context.items()}, untested
                )

    def tree_flatten(self) -> tuple[tuple[Any], Any]:
        places = self._places()
        splits = [(s.parent, tuple((labels, places[key]) for labels, key in s.branches)) for s in self._splits.values()]
        return (self.leaves,), (tuple(splits), len(self._leaves), self._parents)

    @classmethod
    def tree_unflatten(cls, static: Any, leaves: Sequence[Any]) -> "Tree":
        (splits, num_leaves, parents), tree = static, object.__new__(cls)
        keys = [object() for _ in range(len(splits) + num_leaves)]
        tree._splits = {
            key: _Split(parent, tuple((labels, keys[place]) for labels, place in branches))
            for key, (parent, branches) in zip(keys, splits, strict=False)
        }
        tree._leaves, tree._parents, (tree._stacked,) = dict.fromkeys(keys[len(splits) :][::-1]), parents, leaves
        return tree

    def __repr__(self) -> str:
        lines = [branch if leaf is None else f"{branch}: leaf {leaf}" for branch, leaf in branches_of(self)]
        return "\n".join([*lines, f"leaves {self._stacked if self._stacked is not None else [*self._leaves.values()]}"])

    @property
    def _root(self) -> object:
        return next(reversed(self._splits or self._leaves))

    def _places(self) -> dict[object, int]:
        """Splits count up from 0, and leaves down from -1."""
        return {key: i for i, key in enumerate(self._splits)} | {key: ~i for i, key in enumerate(self._leaves)}

    def _rows(self) -> AnyArray:
        if (rows := real_array([*self._leaves.values()])) is None:
            raise ArgumentError("The leaves of a Tree must be lists of probabilities, all of one length.")
        return rows * 1.0

    def _bind(self, family: Family) -> Bound:
        places, splits = self._places(), []
        for parent, branches in self._splits.values():
            if parent not in family.names[:-1]:
                raise family.fault(f"tests {parent!r}, which is not among its parents {listing(family.names[:-1])}")
            axis = family.names.index(parent)
            splits.append((axis, tuple(places.get(key) for key in _by_state(family, axis, branches))))
        if self._stacked is None:
            leaves = [
                family.array(leaf, family.sizes[-1:], "at each leaf probabilities") for leaf in self._leaves.values()
            ]
            rows = namespace(*leaves).stack(leaves)
        else:
            rows = family.array(self._stacked, (len(self._leaves), family.sizes[-1]), "leaves")
        return Bound(_TreeForm(family.sizes, _complete(family, splits), len(rows)), rows)


def branches_of(tree: Tree) -> Iterator[tuple[str, int | None]]:
    """The root and then each branch, indented by its depth, with the number of its leaf if it ends in one."""
    shown, places, stack = set[object](), tree._places(), [(tree._root, 0, "Tree")]
    while stack:
        key, depth, title = stack.pop()
        if key in shown:
            title += f": as {tree._splits[key].parent} above"
        elif key in tree._splits:
            shown.add(key)
            parent, branches = tree._splits[key]
            for labels, below in reversed(branches):
                stack.append((below, depth + 1, f"{parent}={','.join('...' if x is ... else str(x) for x in labels)}"))
        yield "  " * depth + title, ~places[key] if key in tree._leaves else None


def _by_state(family: Family, axis: int, branches: Sequence[Branch]) -> list[object]:
    by_code: dict[int, object] = {}
    for labels, key in branches:
        for label in (label for label in labels if label is not ...):
            try:
                code = family.code(axis, label)
            except EvidenceError as error:
                raise family.fault(f"has a wrong branch: {str(error).rstrip('.')}") from None
            if code in by_code or code < 0:
                problem = "two branches" if code >= 0 else "a blank label"
                raise family.fault(f"has {problem} for {family.names[axis]}={label}")
            by_code[code] = key
    otherwise = next((key for labels, key in branches if any(label is ... for label in labels)), None)
    return [by_code.get(code, otherwise) for code in range(family.sizes[axis])]


def _complete(
    family: Family, splits: list[tuple[int, tuple[int | None, ...]]]
) -> tuple[tuple[int, tuple[int, ...]], ...]:
    """Refuse a missing branch, unless the tests above it rule that state out."""
    possible: dict[int, dict[int, set[int]]] = {len(splits) - 1: {}}
    for place, (axis, targets) in reversed(list(enumerate(splits))):
        if place not in possible:
            continue
        allowed = possible[place].get(axis, set(range(len(targets))))
        if missed := [family.states[axis][code] for code in sorted(allowed) if targets[code] is None]:
            raise family.fault(f"has no branch for {listing(missed)} where it tests {family.names[axis]!r}")
        for below in {target for code in allowed if (target := targets[code]) is not None and target >= 0}:
            context = {**possible[place], axis: {code for code in allowed if targets[code] == below}}
            other = possible.get(below, context)
            possible[below] = {a: codes | other[a] for a, codes in context.items() if a in other}
    return tuple(
        (axis, tuple(next(t for t in (target, *targets, -1) if t is not None) for target in targets))
        for axis, targets in splits
    )


@dataclass(frozen=True)
class _TreeForm(Branching):
    def cpd(self, rows: AnyArray, family: Family) -> CPD:
        splits = []
        for axis, targets in self.splits:
            labels: dict[int, list[str]] = {}
            for state, target in zip(family.states[axis], targets, strict=True):
                labels.setdefault(target, []).append(state)
            splits.append((family.names[axis], tuple((tuple(states), target) for target, states in labels.items())))
        return Tree.tree_unflatten((splits, self.num_leaves, family.names[:-1]), [to_device(rows)])

    def contexts(self, family: Family) -> list[Context]:
        return [(("leaf", str(leaf)),) for leaf in range(self.num_leaves)]
