"""`jbn fit`: a network's tables from a file of cases."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

import jbn
from jbn._cli import options
from jbn._cli.case_file import BATCH_CELLS, CaseFile, read_weights
from jbn._cli.result_file import protect_inputs
from jbn._cli.table_file import TableFile
from jbn._cli.terminal import note
from jbn._errors import ArgumentError, EvidenceError, listing
from jbn._io.bif_writer import format_bif
from jbn._io.files import model_path
from jbn._learning.em import RESTARTS
from jbn._model.columns import Labels
from jbn._model.domain import Domain, domain
from jbn._model.labels import MISSING, state_names

_KEPT_CELLS = 2**28
"""EM keeps this many cells in memory. A larger file is read again for each step."""
_WEIGHTS = "\0weights"  # a header that no variable has


def fit(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A network's file, or edges such as 'A->B, C->B'.")],
    cases: Annotated[Path, typer.Argument(metavar="CASES", help="A table with a column for each variable.")],
    output: options.ModelOutput = None,
    prior: Annotated[float | None, typer.Option(metavar="COUNT", help="A prior count for every cell.")] = None,
    bdeu: Annotated[float | None, typer.Option(metavar="SIZE", help="A BDeu prior worth this many rows.")] = None,
    weights: options.WeightColumn = None,
    states: Annotated[
        list[str] | None, typer.Option(metavar="X=a,b", help="With edges, a variable's states. Repeat for more.")
    ] = None,
    em: Annotated[bool, typer.Option("--em", help="Allow missing cells and hidden variables.")] = False,
    fixed: Annotated[
        list[str] | None, typer.Option(metavar="VARIABLE", help="For EM, a table to keep. Repeat for more.")
    ] = None,
    max_steps: Annotated[int, typer.Option(min=1, help="For EM, the most steps of a run.")] = 100,
    restarts: Annotated[
        int | None, typer.Option(min=0, help=f"For EM, random starts. [default: {RESTARTS} if a variable is hidden]")
    ] = None,
    seed: options.Seed = 0,
    missing: options.Missing = None,
    encoding: options.TableEncoding = "utf-8",
    delimiter: options.Delimiter = None,
    memory_budget: options.Budget = options.DEFAULT_BUDGET,
) -> None:
    """Estimate every table, by maximum likelihood or as the posterior mean, and write the network.

    Example: jbn fit 'Rain->Wet, Sprinkler->Wet' days.csv --prior 1 --output lawn.bif
    """
    if prior is not None and bdeu is not None:
        raise ArgumentError("Choose one of --prior and --bdeu.")
    if not em and (fixed or restarts):
        raise ArgumentError("--fixed and --restarts are for --em.")
    belief = jbn.Dirichlet(prior) if prior is not None else None if bdeu is None else jbn.BDeu(bdeu)
    start = parse_edges(model) if "->" in model else jbn.read(model)
    if isinstance(start, jbn.MarkovNetwork):
        raise ArgumentError(f"{model} is a Markov network. Fit it in Python, with jbn.fit_gradient.")
    if isinstance(start, jbn.Network) and states:
        raise ArgumentError(f"{model} has its states. --states is for edges.")
    known = start._structure.domain if isinstance(start, jbn.Network) else _declared(start, states or ())
    table = TableFile(cases, known, encoding=encoding, delimiter=delimiter)
    protect_inputs(output and model_path(output), [cases, *[Path(model)] * isinstance(start, jbn.Network)])
    column = None if weights is None else table.column_named(weights)
    source = CaseFile(table, missing, [] if column is None else [column])
    hidden = [name for v, name in enumerate(known.variables) if v not in table.columns]
    if hidden and not em:
        raise EvidenceError(f"{cases} has no column for {listing(hidden)}. For hidden variables, pass --em.")
    if not table.num_rows:
        raise EvidenceError(f"{cases} has no rows below its header, so there is nothing to learn from.")
    known = domain(known.variables, tuple(source.find_states(known)))
    if stateless := [name for name, size in zip(known.variables, known.sizes, strict=True) if not size]:
        raise EvidenceError(f"{cases} has no label for {listing(stateless)}. A hidden variable needs --states.")

    stream = partial(_stream, source, known, column, complete=not em)
    declared = dict(zip(known.variables, known.states, strict=True)) if isinstance(start, jbn.DAG) else None
    if em:
        found = jbn.fit_em(
            start,
            list(stream()) if table.num_rows * len(table.columns) <= _KEPT_CELLS else stream,
            prior=belief,
            max_steps=max_steps,
            key=jax.random.key(seed),
            restarts=RESTARTS * bool(hidden) if restarts is None else restarts,
            fixed=options.variable_names(known, fixed or ()),
            weights=_WEIGHTS,
            states=declared,
            memory_budget=memory_budget * options.GIB,
        )
        note(f"{found}." if found.converged else f"warning: {found}. Raise --max-steps.")
        net = found.network
    else:
        net = jbn.fit(start, stream, prior=belief, weights=_WEIGHTS, states=declared)
    write_model(net, output)


def write_model(net: jbn.Network, output: Path | None) -> None:
    if output:
        jbn.write(net, output)
    else:
        sys.stdout.buffer.write("".join(format_bif(net)).encode())
        sys.stdout.buffer.flush()


def parse_edges(text: str) -> jbn.DAG:
    """Commas or lines separate chains such as A->B->C. A chain may be one name."""
    parents: dict[str, dict[str, None]] = {}
    for chain in filter(str.strip, text.replace("\n", ",").split(",")):
        names = [name.strip() for name in chain.split("->")]
        if not all(names):
            raise ArgumentError(f"An arrow in {chain.strip()!r} has no name at one end. Write 'A->B, C->B'.")
        for name in names:
            parents.setdefault(name, {})
        for parent, child in itertools.pairwise(names):
            parents[child][parent] = None
    return jbn.DAG({child: tuple(found) for child, found in parents.items()})


def _declared(dag: jbn.DAG, assignments: Sequence[str]) -> Domain:
    """The variables of a graph, with no states but those of --states."""
    bare, given = domain(dag.variables, ((),) * len(dag.variables)), {}
    for text in assignments:
        name, equals, labels = text.partition("=")
        if not equals:
            raise ArgumentError(f"--states takes VARIABLE=a,b, not {text!r}.")
        [name] = options.variable_names(bare, [name])
        given[name] = state_names(name, [label.strip() for label in labels.split(",")])
    return domain(dag.variables, tuple(given.get(name, ()) for name in dag.variables))


def _stream(source: CaseFile, known: Domain, column: int | None, *, complete: bool) -> Iterator[dict[str, Any]]:
    table = source.table
    for number, rows in enumerate(table.batches(max(BATCH_CELLS // len(table.header), 1))):
        codes = source.codes(known, rows)
        weights = ~rows.blank * 1.0 if column is None else read_weights(rows, column)
        if complete and (gaps := (codes == MISSING) & (weights > 0)[:, None]).any():
            name = known.variables[gaps[gaps.any(1).argmax()].argmax()]
            raise EvidenceError(f"{name!r} is missing in {rows.first(gaps.any(1))}. For missing cells, pass --em.")
        if not number:  # a weightless row in the header's place makes the fit number the rows as this command does
            codes, weights = np.insert(codes, 0, MISSING, 0), np.insert(weights, 0, 0)
        labels = {known.variables[v]: Labels(list(known.states[v]), codes[:, v]) for v in table.columns}
        yield {**labels, _WEIGHTS: weights}
