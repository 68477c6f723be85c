"""`jbn learn`: a graph and its parameters from a file of cases."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

import jbn
from jbn import structure
from jbn._cli import options
from jbn._cli.case_file import check_for_learning
from jbn._cli.long_table import LongTable
from jbn._cli.model_file import check_destination, is_json, write_model
from jbn._cli.tables.table_file import TableFile
from jbn._cli.terminal import note
from jbn._cli.typed_text import parse_edges, variable_names
from jbn._cli.whole_table import Roles, read_whole
from jbn._errors import ArgumentError, listing
from jbn._learning.priors import Prior
from jbn._model.data import Labels
from jbn._model.variables import Domain, mixed_domain
from jbn.dynamic._interface import as_previous, earlier

_METHODS: dict[options.Search, Callable[..., Any]] = {
    "order": structure.order_search,
    "hill-climb": structure.hill_climb,
    "exact": structure.exact_search,
    "tree": structure.chow_liu,
    "pc": structure.pc,
}
_BINS = 5


class Search(NamedTuple):
    method: options.Search
    settings: Mapping[str, object]
    required: Sequence[str]
    forbidden: Sequence[str]
    tiers: Sequence[str]


def write_learned(
    cases: Path,
    dialect: options.Dialect,
    to: options.Destination,
    roles: Roles,
    search: Search,
    *,
    bins: int | None,
    prior: Prior | None,
    em: bool,
    seed: int,
) -> None:
    method, table = _METHODS[search.method], TableFile(cases, None, dialect)
    check_destination(to, [cases])
    if bins is None:
        bins = 0 if is_json(to) else _BINS
    data, weights, interventions = read_whole(table, roles, bins, complete=not em)
    domain = data.domain
    chosen: dict[str, Any] = {
        **search.settings,
        "required": _edges(domain, search.required),
        "forbidden": _edges(domain, search.forbidden),
        "tiers": [variable_names(domain, text.split(",")) for text in search.tiers],
        "weights": weights,
        "interventions": interventions,
    }
    if em:
        net = structure.structural_em(jax.random.key(seed), data, method=method, prior=prior, **chosen).network
    else:
        dag = _directed(method(data, **chosen))
        net = structure.fit(dag, data, prior=prior, weights=weights, interventions=interventions)
    isolated = [v for v in net.variables if not net.parents(v) and not net.dag.children(v)]
    alone = f" No edge has {listing(isolated)}." if isolated else ""
    note(f"Learned {len(net.dag.edges):,} edges among {len(net.variables):,} variables.{alone}")
    write_model(net, to, edges=net.dag.edges)


def write_learned_over_time(
    cases: Path,
    dialect: options.Dialect,
    to: options.Destination,
    roles: Roles,
    search: Search,
    keys: options.PanelColumns,
    *,
    max_lag: int,
    bins: int | None,
    prior: Prior | None,
) -> None:
    table = TableFile(cases, None, dialect)
    check_destination(to, [cases])
    roles = roles._replace(ignored=[*roles.ignored, *keys.series, *keys.time])
    check_for_learning(table, (), ())
    long = LongTable(table, keys)
    data = read_whole(table, roles, bins or 0, complete=False, over_time=True)[0].rows(long.is_step)
    domain, names = data.domain, {column: name for name, column in table.columns.items()}
    labels = {v: list[object](domain.states_of(v)) for v in domain.variables}
    columns = {
        v: Labels(labels[v], data.column(v), categories=labels[v]) if v in labels else data.column(v)
        for v in domain.names
    }
    declared = (names.get(table.column_named(name)) for name in (*roles.continuous, *roles.discrete))
    panel = long.panel
    chosen: dict[str, Any] = {
        **search.settings,
        "series": [*panel.series_columns],
        "time": [*panel.time_columns],
        "states": {v: labels.get(v) for v in declared if v in columns},
        "required": _edges(domain, search.required),
        "forbidden": _edges(domain, search.forbidden),
    }
    dbn = jbn.dynamic.learn(columns | panel.series_columns | panel.time_columns, max_lag=max_lag, prior=prior, **chosen)
    long.check_order(mixed_domain({}))
    edges = [(parent, v) for v in dbn.variables for parent in dbn.parents(v)]
    note(
        f"Learned {len(edges):,} edges among {len(dbn.variables):,} variables, from {len(panel.ids):,} series of up to "
        f"{panel.lengths.max():,} steps."
    )
    write_model(dbn, to, edges=edges)


def _edges(domain: Domain, texts: Sequence[str]) -> list[tuple[str, str]]:
    if bare := [text for text in texts if "->" not in text]:
        raise ArgumentError(f"An edge is written 'A->B', in quotes, and not {bare[0]!r}.")
    edges = itertools.chain.from_iterable(parse_edges(text).edges for text in texts)
    return [(_name(domain, parent), _name(domain, child)) for parent, child in edges]


def _name(domain: Domain, text: str) -> str:
    """A variable as the table spells it, perhaps in an earlier step."""
    if not domain.headers.matches(text) and (previous := as_previous(text)):
        return earlier(_name(domain, previous.variable), previous.lag)
    return variable_names(domain, [text])[0]


def _directed(graph: jbn.DAG | jbn.PDAG) -> jbn.DAG:
    if isinstance(graph, jbn.DAG):
        return graph
    try:
        return graph.to_dag()
    except jbn.ModelError:
        note("warning: The tests contradict each other, so some edges are directed against them.")
        return graph.to_dag(force=True)
