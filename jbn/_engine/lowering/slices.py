"""One slice of a sliced problem, as a problem of its own."""

from dataclasses import replace

from jbn._engine.plan.slicing import with_fixed
from jbn._engine.plan.tree import Tree
from jbn._engine.problem import Leaf, Problem, Source
from jbn._runtime import cached


@cached
def one_slice(problem: Problem) -> Problem:
    """The problem of any one slice, for compiled code. The slice's states are the first columns of its codes.

    A leaf keeps its whole axis, as a variable of its own, and an indicator picks the slice's state from that.
    """
    sizes, tree = with_fixed(problem.sizes, problem.sliced), problem.tree
    scopes, pickers = tree.scopes[: tree.num_leaves], list[tuple[int, Leaf]]()
    for number, scope in enumerate(scopes):
        for column, v in enumerate(problem.sliced):
            if v in scope:
                scopes[number] = tuple(len(sizes) if u == v else u for u in scopes[number])
                pickers.append((number, Leaf((len(sizes), v), column)))
                sizes.append(problem.sizes[v])
    leaves = {
        source: [Leaf(scopes[n], leaf.start) for n, leaf in zip(problem.numbers(source), group, strict=True)]
        for source, group in problem.leaves.items()
    }
    indicators = [Leaf(scope, start + len(problem.sliced) * (start >= 0)) for scope, start in leaves[Source.INDICATORS]]
    leaves[Source.INDICATORS] = [*indicators, *(leaf for _, leaf in pickers)]

    first = 1 + len(indicators)
    scopes[first:first] = [leaf.scope for _, leaf in pickers]
    place = [t + len(pickers) * ((t >= first) + (t >= tree.num_leaves)) for t in range(len(tree.scopes))]
    pairs = []
    for picker, (number, leaf) in enumerate(pickers, first):
        pairs.append((place[number], picker))
        scopes.append(tuple(leaf.scope[1] if u == leaf.scope[0] else u for u in scopes[place[number]]))
        place[number] = len(scopes) - 1
    wider = Tree(scopes + tree.scopes[tree.num_leaves :], pairs + [(place[a], place[b]) for a, b in tree.pairs])
    return replace(problem, sizes=sizes, leaves=leaves, tree=wider, sliced=())
