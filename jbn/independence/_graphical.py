"""Independences and patterns of reasoning that can be read off a graph."""

from jbn._arguments import graph_of
from jbn._graph import DAG, Names, as_names, disjoint, with_ancestors, with_descendants
from jbn._model import Network
from jbn.independence._statements import Statement


def local_independences(model: DAG | Network) -> dict[str, Statement]:
    """Return the local Markov statements: each variable is independent of its non-descendants given its parents.

    A variable whose only non-descendants are its parents has no statement.

    >>> local_independences(DAG({"B": "A", "C": "B"}))
    {'C': Statement('C', 'A', given='B')}
    """
    dag = graph_of(model)
    others = {v: set(dag.variables) - dag.descendants(v) - {v, *dag.parents(v)} for v in dag.variables}
    return {v: Statement(v, rest, dag.parents(v)) for v, rest in others.items() if rest}


def reasoning(model: DAG | Network, target: str, evidence: Names) -> dict[str, tuple[str, ...]]:
    """Say how each observed variable bears on the target, given the others. `evidence` is names, or a mapping.

    - "causal": an open directed path leads from it to the target.
    - "evidential": one leads from the target to it.
    - "common cause": open directed paths lead to both from a third variable.
    - "explaining away": both are causes of an observed effect, or every active trail passes through a collider.

    A variable that is d-separated from the target has none of these.

    >>> import jbn
    >>> reasoning(jbn.examples.student(), "Intelligence", {"Grade": "C", "Difficulty": 1})
    {'Grade': ('evidential',), 'Difficulty': ('explaining away',)}
    """
    dag = graph_of(model)
    _, observed = disjoint(dag.variables, target=[target], evidence=as_names(evidence))
    return {v: _kinds(dag, v, target, set(observed) - {v}) for v in observed}


def _kinds(dag: DAG, source: str, target: str, given: set[str]) -> tuple[str, ...]:
    if dag.d_separated(source, target, given):
        return ()
    blocked = given | {source, target}
    ancestors = [with_ancestors(dag, [v], blocked) for v in (source, target)]
    descendants = [with_descendants(dag, [v], blocked) for v in (source, target)]
    kinds = {
        "causal": not descendants[0].isdisjoint(dag.parents(target)),
        "evidential": not descendants[1].isdisjoint(dag.parents(source)),
        "common cause": not ancestors[0].isdisjoint(ancestors[1]),
    }
    effects = [{child for v in side for child in dag.children(v)} for side in descendants]
    colliders = (effects[0] & effects[1] & with_ancestors(dag, given, {source, target})) - {source, target}
    kinds["explaining away"] = bool(colliders) or not any(kinds.values())
    return tuple(kind for kind, applies in kinds.items() if applies)
