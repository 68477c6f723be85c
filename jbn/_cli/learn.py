"""`jbn learn`: a graph and its tables from a file of cases."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import jax
import numpy as np
import typer

import jbn
from jbn import structure
from jbn._cli import options
from jbn._cli.fit import parse_edges, write_model
from jbn._cli.result_file import protect_inputs
from jbn._cli.table_file import TableFile
from jbn._cli.terminal import note
from jbn._cli.whole_table import read_whole
from jbn._errors import ArgumentError, EvidenceError, listing
from jbn._io.files import model_path
from jbn._model.domain import Domain

_METHODS: dict[str, Any] = {
    "order": structure.order_search,
    "hill-climb": structure.hill_climb,
    "exact": structure.exact_search,
    "tree": structure.chow_liu,
    "pc": structure.pc,
}

Edges = Annotated[list[str] | None, typer.Option(metavar="A->B", help="Edges. Repeat for more.")]


def learn(
    cases: Annotated[Path, typer.Argument(metavar="CASES", help="A table with a header.")],
    output: options.ModelOutput = None,
    method: Annotated[
        Literal["order", "hill-climb", "exact", "tree", "pc"], typer.Option(help="The search.")
    ] = "order",
    score: Annotated[Literal["bic", "aic", "k2", "bdeu"] | None, typer.Option(help="[default: bic]")] = None,
    edge_prior: Annotated[float | None, typer.Option(metavar="P", help="The prior probability of each edge.")] = None,
    alpha: Annotated[float | None, typer.Option(help="For pc, the level of the tests. [default: 0.01]")] = None,
    require: Edges = None,
    forbid: Edges = None,
    tier: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="No edge leads to an earlier tier. Repeat, in order.")
    ] = None,
    max_parents: Annotated[
        int | None, typer.Option(min=0, help="The most parents, or for pc the most variables that a test is given.")
    ] = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Leave it out. Repeat for more.")] = None,
    continuous: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Cut it into bins, though its numbers are whole.")
    ] = None,
    bins: Annotated[int, typer.Option(min=2, help="The bins of each column of measurements.")] = 5,
    weights: options.WeightColumn = None,
    interventions: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that names the variable set in each row.")
    ] = None,
    bdeu: Annotated[float, typer.Option(metavar="SIZE", help="The tables' prior is worth this many rows.")] = 1.0,
    em: Annotated[bool, typer.Option("--em", help="Allow missing cells, by structural EM.")] = False,
    seed: options.Seed = 0,
    missing: options.Missing = None,
    encoding: options.TableEncoding = "utf-8",
    delimiter: options.Delimiter = None,
) -> None:
    """Learn the graph, fit its tables, and write the network. Measurements are cut into bins.

    Example: jbn learn patients.csv --ignore id --tier Age,Sex --tier Diagnosis --output patients.bif
    """
    settings = {"score": score, "edge_prior": edge_prior, "alpha": alpha}
    if any(value is not None and (name == "alpha") != (method == "pc") for name, value in settings.items()):
        raise ArgumentError("--alpha is for --method pc, and --score and --edge-prior are for the other methods.")
    prior, table = jbn.BDeu(bdeu), TableFile(cases, None, encoding=encoding, delimiter=delimiter)
    protect_inputs(output and model_path(output), [cases])
    data, amounts, flags = read_whole(table, missing, ignore or (), continuous or (), bins, weights, interventions)
    known = data._domain
    if not em and (gaps := (np.asarray(data.codes) < 0) & (amounts > 0)[:, None]).any():
        row, v = np.unravel_index(gaps.argmax(), gaps.shape)
        raise EvidenceError(f"{known.variables[v]!r} is missing in row {row + 1:,} below the header. Pass --em.")
    chosen: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
    chosen |= {"required": _edges(known, require), "forbidden": _edges(known, forbid), "max_parents": max_parents}
    chosen |= {"tiers": [options.variable_names(known, text.split(",")) for text in tier or ()]}
    chosen |= {"weights": amounts, "interventions": flags}
    if em:
        net = structure.structural_em(
            jax.random.key(seed), data, method=_METHODS[method], prior=prior, **chosen
        ).network
    else:
        net = structure.fit(
            _directed(_METHODS[method](data, **chosen)), data, prior=prior, weights=amounts, interventions=flags
        )
    lone = [v for v in net.variables if not net.parents(v) and not net.dag.children(v)]
    alone = f" No edge has {listing(lone)}." * bool(lone)
    note(f"Learned {len(net.dag.edges):,} edges among {len(net.variables):,} variables.{alone}")
    write_model(net, output)


def _edges(known: Domain, texts: Sequence[str] | None) -> list[tuple[str, str]]:
    if bare := [text for text in texts or () if "->" not in text]:
        raise ArgumentError(f"An edge is written 'A->B', in quotes, and not {bare[0]!r}.")
    edges = itertools.chain.from_iterable(parse_edges(text).edges for text in texts or ())
    return [(a, b) for a, b in (options.variable_names(known, edge) for edge in edges)]


def _directed(graph: jbn.DAG | jbn.PDAG) -> jbn.DAG:
    if isinstance(graph, jbn.DAG):
        return graph
    try:
        return graph.to_dag()
    except jbn.ModelError:
        note("warning: The tests contradict each other, so some edges are directed against them.")
        return graph.to_dag(force=True)
