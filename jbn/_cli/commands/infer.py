"""`jbn infer`: posteriors for a file of cases."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

import jbn
from jbn._arrays import Host
from jbn._atomic import is_replaced
from jbn._cli.advice import flags
from jbn._cli.case_file import BATCH_CELLS, CaseFile
from jbn._cli.commands.infer_over_time import OverTime, write_steps
from jbn._cli.model_file import read_model, require_static
from jbn._cli.options import Destination, Dialect, Unseen
from jbn._cli.posterior_table import Reported, headers_of, values_of
from jbn._cli.tables.result_file import result_file, table_format
from jbn._cli.tables.table_file import TableFile
from jbn._cli.tables.table_source import TOP_ROWS
from jbn._cli.terminal import note, report, shows_progress
from jbn._cli.typed_text import variable_names
from jbn._errors import ArgumentError, listing
from jbn._model import domain_of
from jbn._model.data import from_codes
from jbn._model.variables import MISSING
from jbn._progress import Pace, progress_bar


def write_posteriors(
    network: Path,
    cases: Path,
    dialect: Dialect,
    reported: Reported,
    over_time: OverTime,
    to: Destination,
    check_evidence: bool,
    budget: float,
    *,
    ignore: Sequence[str],
    unseen: Unseen,
) -> None:
    if isinstance(model := read_model(network), jbn.dynamic.DynamicNetwork):
        table = TableFile(cases, domain_of(model), dialect)
        write_steps(model, table, reported, over_time, to, budget, ignore, unseen, inputs=(network, cases))
        return
    net, (targets, quantiles, keep) = require_static(model, network), reported
    if over_time.keys or over_time.filtered or over_time.forecast or over_time.particles:
        raise ArgumentError(
            f"--series, --time, --filter, --forecast and --particles are for a dynamic network, and {network} is none. "
            "To copy a column, pass it to --keep."
        )
    domain = domain_of(net)
    targets = variable_names(domain, targets or net.variables)
    table = TableFile(cases, domain, dialect)
    keep_columns, ignored = [*map(table.column_named, keep)], table.ignore(ignore)
    source = CaseFile(table, domain, others=[*keep_columns, *ignored], unseen=unseen)
    results = headers_of(domain, targets, quantiles)
    headers = [*(table.header[i].strip() for i in keep_columns), *results, "log_evidence"]
    size = max(1, BATCH_CELLS // max(len(headers), len(net.variables), len(table.header)))
    if table.num_rows >= size - TOP_ROWS and not (to.path and is_replaced(to.path)):
        source.check_cells(size)  # rows that went to a pipe cannot be taken back when a later cell is refused
    written = impossible = empty = 0
    given = [name for name in targets if reported.targets and name in table.columns]
    with result_file(to, headers, inputs=(network, cases)) as append, progress_bar(shows_progress(to)) as bar:
        task = bar.add_task("Cases", total=table.num_rows)
        for codes, values, kept in _paced(source, size, keep_columns, typed=table_format(to) == ".parquet"):
            data = from_codes(domain, codes, values, list(table.columns))
            marginals = jbn.marginals(net, data, targets=targets, check_evidence=check_evidence, memory_budget=budget)
            posteriors = values_of(marginals, quantiles)
            append([*kept, *map(pa.array, posteriors.T), pa.array(np.asarray(marginals.log_evidence))])
            written += len(codes)
            seen = np.hstack([codes != MISSING, ~np.isnan(values)])
            given = [name for name in given if seen[seen.any(1), domain.position(name, continuous=True)].all()]
            impossible += int(np.isnan(posteriors[:, 0]).sum())
            empty += int((~seen.any(1)).sum())
            bar.update(task, completed=written)
        bar.update(task, total=written)
    source.report_unobserved()
    if given and written > empty:
        note(
            f"Every case observes {listing(given)}, so the posterior only repeats it. To predict it from the other "
            f"columns, pass {flags('--ignore', given)}."
        )
    if impossible:
        note(f"Cases with probability zero, whose posteriors are nan: {impossible:,} of {written:,}.")
    if empty:
        note(f"Blank rows or cases that observe nothing, which get the prior: {empty:,} of {written:,}.")
    report(to, num_rows=written, num_impossible=impossible, num_empty=empty)


def _paced(source: CaseFile, size: int, keep: list[int], *, typed: bool) -> Iterator[tuple[Host, Host, list[pa.Array]]]:
    """Yield codes, values and kept columns in pieces of a few seconds at most, so that the bar moves on any network."""
    pace = Pace(BATCH_CELLS, first=256)
    for rows in source.table.batches(size, stored=keep if typed else ()):
        # With no kept column to identify the cases, blank rows must stay, so that the results line up with the input.
        stay = ~rows.blank | (not keep)
        codes, values = source.codes(rows)[stay], source.values(rows)[stay]
        kept = [column.filter(stay) for column in rows.stored or map(rows.cells.column, keep)]
        start = 0
        while start < len(codes):
            piece = slice(start, start + pace.next())
            yield codes[piece], values[piece], [column[piece] for column in kept]
            start = piece.stop
