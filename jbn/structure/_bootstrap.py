"""Edge strengths by the nonparametric bootstrap."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from jbn._arguments import check_key, whole_number
from jbn._arrays import Host
from jbn._display import table_text
from jbn._errors import ArgumentError, wrong_kind
from jbn._graph import DAG, PDAG, known, spelled
from jbn._learning.iterative import Fit
from jbn._model.data import Evidence, frames
from jbn._progress import progress_bar
from jbn.structure._comparison import partly_directed
from jbn.structure._independence_tests.choice import DISCRETE_TESTS
from jbn.structure._knowledge import EDGE_OPTIONS, TABLE_OPTIONS, edge_matrix, with_listed_knowledge
from jbn.structure._scores.search_problem import is_discrete_score
from jbn.structure._search.hill_climbing import generator, hill_climb
from jbn.structure._table import CaseTable, read_table
from jbn.structure._warnings import repeated_searches

Method = Callable[..., DAG | PDAG | Fit]
"""A structure search. If its first parameter is called `key`, it is passed a random key before the data."""


@dataclass(frozen=True, eq=False, repr=False)
class EdgeStrengths:
    """`shares[a, b]` is the share of the graphs with the edge a -> b. An undirected edge counts half each way."""

    variables: tuple[str, ...]
    """The names along each axis of `shares`."""
    shares: Host
    """`[parents, children]`."""
    _max_parents: int | None = None

    def strength(self, x: str, y: str) -> float:
        """The share of the graphs in which two variables are adjacent."""
        return self._share(x, y) + self._share(y, x)

    def direction(self, parent: str, child: str) -> float:
        """Among the graphs in which they are adjacent, the share with this direction. NaN if there is none."""
        return self._share(parent, child) / (self.strength(parent, child) or np.nan)

    @property
    def threshold(self) -> float:
        """The least strength of a significant edge by the rule of Scutari and Nagarajan (2013), or 1 if none is.

        `consensus(strengths.threshold)` keeps just those edges. The rule finds the share t of absent edges for which
        ideal strengths, all 0 or 1, are nearest in L1 distance to the empirical CDF F of the strengths of all pairs.
        Edges stronger than the t quantile are significant. The minimum is at t = F(1/2), so they are above 1/2.

        >>> EdgeStrengths(("A", "B", "C"), np.array([[0, 0.5, 0.25], [0.25, 0, 1], [0, 0, 0]])).threshold
        0.75
        """
        strengths = self.shares + self.shares.T
        return float(strengths.min(initial=1, where=strengths > 0.5 + 1e-12))

    def consensus(self, threshold: float = 0.5) -> DAG:
        """Return the DAG of the edges whose strength is at least `threshold`, each in its more frequent direction.

        Pass `strengths.threshold` for a threshold that comes from the data.

        An edge that would close a cycle is reversed if some graph has it reversed, and is otherwise left out. A
        variable with more than `max_parents` parents keeps the strongest.
        """
        if not 0 < threshold <= 1:
            raise ArgumentError(f"threshold must be above 0 and at most 1, not {threshold!r}.")
        import networkx as nx

        arrows, undirected = nx.DiGraph(), []
        arrows.add_nodes_from(self.variables)
        strong = [row for row in self._rows() if row[2] >= threshold - 1e-12]
        for a, b, _, direction in sorted(strong, key=lambda row: (-row[3], -row[2])):
            if direction > 0.5 and not nx.has_path(arrows, b, a):
                arrows.add_edge(a, b)
            elif direction < 1:
                undirected.append((a, b))
        dag = PDAG(arrows.edges, undirected, variables=self.variables).to_dag(force=True)

        def strongest(v: str) -> list[str]:
            kept = sorted(dag.parents(v), key=lambda u: (-self._share(u, v), u))[: self._max_parents]
            return [u for u in dag.parents(v) if u in kept]

        return DAG({v: strongest(v) for v in self.variables})

    def to_frame(self) -> Any:
        """A pandas frame with a row for each pair that is adjacent in some graph, strongest first."""
        columns = [*zip(*self._rows(), strict=True)] or [()] * 4
        named = zip(("parent", "child", "strength", "direction"), columns, (object, object, float, float), strict=True)
        return frames.label_frame({name: np.array(column, dtype) for name, column, dtype in named}, "pandas")

    def _share(self, a: str, b: str) -> float:
        u, v = (self.variables.index(known(self.variables, name)) for name in (a, b))
        return float(self.shares[u, v])

    def _rows(self) -> list[tuple[str, str, float, float]]:
        majority = (self.shares >= self.shares.T) & (self.shares > 0)
        pairs = [(self.variables[u], self.variables[v]) for u, v in np.argwhere(majority)]
        rows = [(a, b, self.strength(a, b), self.direction(a, b)) for a, b in sorted(pairs)]
        return sorted((row for row in rows if row[3] > 0.5 or row[0] < row[1]), key=lambda row: -row[2])

    def __repr__(self) -> str:
        return table_text(("parent", "child", "strength", "direction"), rows := self._rows(), len(rows))


def bootstrap(
    key: jax.Array, data: Evidence, num_samples: int = 100, *, method: Method = hill_climb, **options: Any
) -> EdgeStrengths:
    """Learn a graph from each of `num_samples` bootstrap resamples of the rows, and count how often each edge occurs.

    The options go to `method`. A row of weight w counts as w rows. Each graph is replaced by its CPDAG, in which an
    undirected edge counts half in each direction, unless interventions or the options constrain directions. Cells
    may be missing, and `logistic=True` lets a score-based method give a discrete variable continuous parents.

    >>> rows = {"Rain": [0, 0, 1, 1] * 9, "Wet": [0, 0, 1, 2] * 9}
    >>> bootstrap(jax.random.key(0), rows, 10)
    parent  child  strength  direction
    Rain    Wet    1         0.5
    """
    check_key(key)
    table, count, rng = read_table_for(data, method, options), whole_number("num_samples", num_samples), generator(key)
    names, total = table.data.variables, table.weights.sum()
    constraints = (options.get(name, ()) for name in (*EDGE_OPTIONS, "target", "root"))
    directions_known = bool(table.intervened) or any(map(len, constraints))
    halves = np.zeros((len(names),) * 2, int)
    with progress_bar(options.pop("progress", True), transient=True) as bar, repeated_searches(table, options):
        for number in bar.track(range(count), description="Resamplings"):
            weights = rng.multinomial(max(round(total), 1), table.weights / total)
            resampled = CaseTable(table.data, weights, table.intervened)
            graph = partly_directed(run_search(method, key, number, resampled, options), not directions_known)
            undirected = edge_matrix(names, graph.undirected)
            halves += 2 * edge_matrix(names, graph.directed) + undirected + undirected.T
    return EdgeStrengths(names, halves / (2 * count), options.get("max_parents"))


def read_table_for(data: Evidence, method: Method, options: dict[str, Any]) -> CaseTable:
    """Read the table as `method` would, and remove the options about it from `options`."""
    if not callable(method):
        raise wrong_kind("method must be a function, such as jbn.structure.hill_climb", method)
    for name in [name for name, value in options.items() if value is None]:
        del options[name]
    options |= with_listed_knowledge(options)
    options |= {role: spelled(options[role]) for role in ("root", "target") if role in options}
    settings = settings_of(method, options)
    return read_table(
        data,
        **{name: options.pop(name, None) for name in TABLE_OPTIONS},
        discrete_only=is_discrete_score(settings.get("score")) or settings.get("test") in DISCRETE_TESTS,
        discrete=[settings.get("target", "")],
    )


def settings_of(method: Method, options: dict[str, Any]) -> dict[str, Any]:
    """The options, with those that are bound to `method`."""
    return {**(method.keywords if isinstance(method, partial) else {}), **options}


def run_search(method: Method, key: jax.Array, number: int, table: CaseTable, options: dict[str, Any]) -> DAG | PDAG:
    """Run `method` on the table. If it takes a key, it gets one that is derived from `key` and `number`."""
    states = {name: table.data.states(name) or None for name in table.names}
    arguments = (jax.random.fold_in(key, number), table.data) if _takes_key(method) else (table.data,)
    result = method(
        *arguments, weights=table.weights, interventions=table.intervened, states=states, progress=False, **options
    )
    return result.network.dag if isinstance(result, Fit) else result


def _takes_key(method: Method) -> bool:
    return next(iter(inspect.signature(method).parameters), None) == "key"
