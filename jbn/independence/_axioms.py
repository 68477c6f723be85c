"""The graphoid axioms."""

from collections.abc import Iterable, Iterator

from jbn._graph import DAG
from jbn._model import Model
from jbn.independence._maps import Source, independences
from jbn.independence._numerical import TOLERANCE
from jbn.independence._statements import Statement, Triple, as_statements, as_triples, from_elementary, singles, subsets


def closure(statements: Iterable[Statement], *, intersection: bool = False) -> frozenset[Statement]:
    """Return every statement that follows from these by symmetry, decomposition, weak union and contraction.

    `intersection` adds that axiom, which holds for strictly positive distributions.

    >>> Statement("C", "A") in closure([Statement("A", "B"), Statement("A", "C", given="B")])
    True
    """
    variables, triples = as_triples(statements, "A closure")
    # A semi-graphoid is determined by its elementary statements, and on those the axioms reduce to one rule.
    elementary: set[Triple] = set()
    for x, y, z in triples:
        elementary.update((a, b, z | more) for a in singles(x) for b in singles(y) for more in subsets((x | y) ^ a ^ b))
    queue = list(elementary)
    for triple in queue:
        for derived in _consequences(elementary, triple, 2 ** len(variables) - 1, intersection):
            if derived not in elementary:
                elementary.add(derived)
                queue.append(derived)
    return as_statements(variables, from_elementary(len(variables), elementary))


def _consequences(elementary: set[Triple], triple: Triple, everything: int, intersection: bool) -> Iterator[Triple]:
    """Symmetry, and the rule that (a, b | Z) and (a, c | Z + b) are equivalent to (a, c | Z) and (a, b | Z + c)."""
    a, b, z = triple
    yield b, a, z
    for c in singles(everything ^ a ^ b):
        if c & z:
            applies = (a, c, z ^ c) in elementary or (intersection and (a, c, z ^ c | b) in elementary)
        else:
            applies = (a, c, z | b) in elementary
        if applies:
            rest = z & ~c
            yield from ((a, b, rest), (a, c, rest), (a, b, rest | c), (a, c, rest | b))


def axioms(model: Source | Iterable[Statement], *, tol: float = TOLERANCE) -> dict[str, bool]:
    """Return which graphoid axioms hold for some statements, or for the independences of a graph or a distribution.

    >>> import jbn
    >>> copies = jbn.Factor({"A": [0, 1], "B": [0, 1], "C": [0, 1]}, [[[1, 0], [0, 0]], [[0, 0], [0, 1]]])
    >>> [name for name, holds in axioms(copies).items() if not holds]
    ['intersection']
    """
    statements = independences(model, tol=tol) if isinstance(model, DAG | Model) else model
    held = as_triples(statements, "Checking the axioms")[1]
    shrunk = [(x, y ^ w, z, w) for x, y, z in held for w in singles(y) if w != y]

    def joins(condition_on_other: bool) -> bool:
        """Whether (x, y | Z + w) and (x, w | Z), or else (x, w | Z + y), always imply (x, y + w | Z)."""
        splits = ((x, y, z ^ w, w) for x, y, z in held for w in subsets(z))
        return all((x, y | w, z) in held for x, y, z, w in splits if (x, w, z | y if condition_on_other else z) in held)

    return {
        "symmetry": all((y, x, z) in held for x, y, z in held),
        "decomposition": all((x, y, z) in held for x, y, z, _ in shrunk),
        "weak union": all((x, y, z | w) in held for x, y, z, w in shrunk),
        "contraction": joins(False),
        "intersection": joins(True),
    }
