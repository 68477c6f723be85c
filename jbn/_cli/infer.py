"""`jbn infer`: posteriors for a file of cases."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
import typer

import jbn
from jbn._arrays import Host
from jbn._cli import options
from jbn._cli.case_file import BATCH_CELLS, CaseFile
from jbn._cli.result_file import result_file
from jbn._cli.table_file import Rows, TableFile
from jbn._cli.terminal import note, shows_progress
from jbn._model.domain import Domain
from jbn._model.labels import MISSING
from jbn._progress import Pace, progress_bar


def infer(
    network: options.NetworkFile,
    cases: Annotated[Path, typer.Argument(metavar="CASES", help="A table with a column for each observed variable.")],
    output: options.Output = None,
    target: Annotated[
        list[str] | None, typer.Option("--target", "-t", metavar="VARIABLE", help="Report only this. Repeat for more.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column to copy to the output, such as an identifier.")
    ] = None,
    missing: options.Missing = None,
    encoding: options.TableEncoding = "utf-8",
    delimiter: options.Delimiter = None,
    check_evidence: options.CheckEvidence = True,
    memory_budget: options.Budget = options.DEFAULT_BUDGET,
) -> None:
    """Write the exact posteriors and the log-probability of each case, in the order of the cases.

    Example: jbn infer alarm.bif patients.csv --keep patient --output posteriors.csv
    """
    net = jbn.read(network)
    domain = net._domain
    targets = options.variable_names(domain, target or net.variables)
    table = TableFile(cases, domain, encoding=encoding, delimiter=delimiter)
    keep_columns, observed = (
        [table.column_named(name) for name in keep or ()],
        [net.variables[v] for v in table.columns],
    )
    source = CaseFile(table, missing, keep_columns)
    states = (f"{v}={state}" for v in targets for state in net.states(v))
    headers = [*(table.header[i].strip() for i in keep_columns), *states, "log_evidence"]
    size = max(1, BATCH_CELLS // max(len(headers), len(net.variables)))
    written = impossible = empty = 0
    with result_file(output, headers, inputs=(network, cases)) as append, progress_bar(shows_progress(output)) as bar:
        task = bar.add_task("Cases", total=table.num_rows)
        for codes, kept in _paced(source, domain, table.batches(size), keep_columns):
            data = net.from_codes(codes, observed=observed)
            found = jbn.marginals(
                net, data, targets=targets, check_evidence=check_evidence, memory_budget=memory_budget * options.GIB
            )
            log_evidence = np.asarray(found.log_evidence)
            append([*kept, *map(pa.array, found._by_case().T), pa.array(log_evidence)])
            written += len(codes)
            impossible += int(np.isnan(found._by_case()[:, 0]).sum())
            empty += int((codes == MISSING).all(1).sum())
            bar.update(task, completed=written)
        bar.update(task, total=written)
    if impossible:
        note(f"Cases with probability zero, whose posteriors are nan: {impossible:,} of {written:,}.")
    if empty:
        note(f"Blank rows or cases that observe nothing, which get the prior: {empty:,} of {written:,}.")


def _paced(
    source: CaseFile, domain: Domain, batches: Iterable[Rows], keep: list[int]
) -> Iterator[tuple[Host, list[pa.Array]]]:
    """Yield codes and kept columns in pieces that take a few seconds at most, so that the bar moves on any network."""
    pace = Pace(BATCH_CELLS, first=256)
    for rows in batches:
        # With nothing to tell them by, blank rows must stay, or the results would not line up with the cases.
        stay = ~rows.blank | (not keep)
        codes, kept = source.codes(domain, rows)[stay], [rows.cells.column(i).filter(stay) for i in keep]
        start = 0
        while start < len(codes):
            piece = slice(start, start + pace.next())
            yield codes[piece], [column[piece] for column in kept]
            start = piece.stop
