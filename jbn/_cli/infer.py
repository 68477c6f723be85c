"""`jbn infer`: posteriors for a file of cases."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
import typer

import jbn
from jbn._cli.case_file import Batch, CaseFile, Encoding
from jbn._cli.options import DEFAULT_BUDGET, GIB, Budget, CheckEvidence, NetworkFile, Output, variable_names
from jbn._cli.result_file import result_file
from jbn._cli.terminal import note, shows_progress
from jbn._errors import listing
from jbn._model.labels import MISSING
from jbn._progress import Pace, progress_bar

_BATCH_CELLS = 2**22
"""The most probabilities that are held at once."""


def infer(
    network: NetworkFile,
    cases: Annotated[Path, typer.Argument(metavar="CASES", help="A table with a column for each observed variable.")],
    output: Output = None,
    target: Annotated[
        list[str] | None, typer.Option("--target", "-t", metavar="VARIABLE", help="Report only this. Repeat for more.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column to copy to the output, such as an identifier.")
    ] = None,
    missing: Annotated[
        list[str] | None, typer.Option(metavar="MARK", help="A mark for an unobserved cell, such as ? or NA.")
    ] = None,
    encoding: Annotated[Encoding, typer.Option(help="The encoding of CASES.")] = "utf-8",
    delimiter: Annotated[
        str | None, typer.Option(metavar="MARK", help=r"What separates cells, such as ';' or '\t'. [default: detect]")
    ] = None,
    check_evidence: CheckEvidence = True,
    memory_budget: Budget = DEFAULT_BUDGET,
) -> None:
    """Write the exact posteriors and the log-probability of each case, in the order of the cases.

    Example: jbn infer alarm.bif patients.csv --keep patient --output posteriors.csv
    """
    net = jbn.read(network)
    domain = net._structure.domain
    targets = variable_names(domain, target or net.variables)
    source = CaseFile(cases, domain, encoding=encoding, delimiter=delimiter, missing=missing or (), keep=keep or ())
    if source.ignored:
        note(f"These columns name no variable, and are ignored: {listing(source.ignored)}.")
    headers = [*source.kept, *(f"{v}={state}" for v in targets for state in net.states(v)), "log_evidence"]
    size = max(1, _BATCH_CELLS // max(len(headers), len(net.variables)))
    written = impossible = empty = 0
    with result_file(output, headers, inputs=(network, cases)) as append, progress_bar(shows_progress(output)) as bar:
        task = bar.add_task("Cases", total=source.num_cases)
        for codes, kept in _paced(source.batches(size)):
            data = net.from_codes(codes, observed=source.observed)
            found = jbn.marginals(
                net, data, targets=targets, check_evidence=check_evidence, memory_budget=memory_budget * GIB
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


def _paced(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Cut batches into pieces that take the caller a few seconds at most, so that the bar moves on any network."""
    pace = Pace(_BATCH_CELLS, first=256)
    for codes, kept in batches:
        start = 0
        while start < len(codes):
            rows = slice(start, start + pace.next())
            yield Batch(codes[rows], [column[rows] for column in kept])
            start = rows.stop
