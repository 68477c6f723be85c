"""The graphoid axioms."""

from collections.abc import Iterable, Iterator

from jbn._graph import DAG
from jbn._model import Model
from jbn.independence._maps import Source, independences
from jbn.independence._numerical import TOLERANCE
from jbn.independence._statements import Statement, Triple, as_statements, as_triples, from_elementary, singles, subsets


def closure(statements: Iterable[Statement], *, intersection: bool = False) -> frozenset[Statement]:
    """Return all that symmetry, decomposition, weak union and contraction derive from some statements.

    `intersection` adds that axiom, which holds for distributions without zeros.

    >>> Statement("C", "A") in closure([Statement("A", "B"), Statement("A", "C", given="B")])
    True
    """
    variables, triples = as_triples(statements, "A closure")
    # A semi-graphoid is fixed by its elementary statements, and on those the axioms come to one rule.
    queue = list(
        {
            (a, b, z | more)
            for x, y, z in triples
            for a in singles(x)
            for b in singles(y)
            for more in subsets((x | y) ^ a ^ b)
        }
    )
    found = set(queue)
    for triple in queue:
        for derived in _consequences(found, triple, 2 ** len(variables) - 1, intersection):
            if derived not in found:
                found.add(derived)
                queue.append(derived)
    return as_statements(variables, from_elementary(len(variables), found))


def _consequences(found: set[Triple], triple: Triple, everything: int, intersection: bool) -> Iterator[Triple]:
    a, b, z = triple
    yield b, a, z
    for c in singles(everything ^ a ^ b):
        if c & z:
            swaps = (a, c, z ^ c) in found or (intersection and (a, c, z ^ c | b) in found)
        else:
            swaps = (a, c, z | b) in found
        if swaps:
            rest = z & ~c
            yield from ((a, b, rest), (a, c, rest), (a, b, rest | c), (a, c, rest | b))


def axioms(model: Source | Iterable[Statement], *, tol: float = TOLERANCE) -> dict[str, bool]:
    """Say which axioms some statements obey, or the independences of a graph or a distribution.

    >>> import jbn
    >>> copies = jbn.Factor({"A": [0, 1], "B": [0, 1], "C": [0, 1]}, [[[1, 0], [0, 0]], [[0, 0], [0, 1]]])
    >>> [name for name, holds in axioms(copies).items() if not holds]
    ['intersection']
    """
    statements = independences(model, tol=tol) if isinstance(model, DAG | Model) else model
    held = as_triples(statements, "Checking the axioms")[1]
    shrunk = [(x, y ^ w, z, w) for x, y, z in held for w in singles(y) if w != y]

    def joins(condition_on_other: bool) -> bool:
        return all(
            (x, y | w, z ^ w) in held
            for x, y, z in held
            for w in subsets(z)
            if (x, w, z ^ w | y * condition_on_other) in held
        )

    return {
        "symmetry": all((y, x, z) in held for x, y, z in held),
        "decomposition": all((x, y, z) in held for x, y, z, _ in shrunk),
        "weak union": all((x, y, z | w) in held for x, y, z, w in shrunk),
        "contraction": joins(False),
        "intersection": joins(True),
    }
