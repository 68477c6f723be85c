"""Pruning: which tables a question needs."""

from collections.abc import Callable, Container, Iterable

from jbn._exact.question import Need
from jbn._graph import ancestral_set, requisite
from jbn._model.layout import Regressions, Structure


def prune(
    graph: Structure | Regressions,
    need: Need,
    targets: Iterable[int],
    evidence: Iterable[int],
    always_observed: Container[int] = (),
    to_check: Callable[[set[int]], Iterable[int]] = lambda _: (),
) -> set[int]:
    """The variables whose CPDs take part. `evidence` are the variables that have evidence of any kind.

    Barren variables, which are no ancestor of a target or of evidence, are dropped. Unless the probability of the
    evidence is needed, so are those that `always_observed` d-separates from the targets. If its possibility is,
    `to_check` is given the ancestors, and names those whose zeros could rule the evidence out.
    """
    if need is Need.EVERY_TABLE:
        return set(range(len(graph.families)))
    seeds = list(targets)
    ancestors = ancestral_set(graph.families, [*seeds, *evidence])
    if need is Need.PROBABILITY:
        return ancestors
    checked = list(to_check(ancestors)) if need is Need.POSSIBILITY else []
    seeds += [u for v in checked for u in graph.families[v] if u not in always_observed]
    return requisite(graph.families, graph.children, ancestors, seeds, always_observed).union(checked)
