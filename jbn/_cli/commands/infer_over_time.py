"""`jbn infer` with a dynamic network: smoothed or filtered posteriors for a long table, or a forecast."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa

import jbn
from jbn import dynamic
from jbn._arrays import Host
from jbn._cli.case_file import CaseFile
from jbn._cli.long_table import LongTable
from jbn._cli.options import Destination, PanelColumns, Unseen
from jbn._cli.posterior_table import Reported, headers_of, values_of
from jbn._cli.tables.result_file import result_file, table_format
from jbn._cli.tables.table_file import TableFile
from jbn._cli.terminal import note, report
from jbn._cli.typed_text import variable_names
from jbn._model import domain_of
from jbn.dynamic._interface import warn_of_short_histories


class OverTime(NamedTuple):
    keys: PanelColumns
    filtered: bool
    forecast: int
    particles: int
    seed: int


def write_steps(
    dbn: dynamic.DynamicNetwork,
    table: TableFile,
    reported: Reported,
    how: OverTime,
    to: Destination,
    budget: float,
    ignore: Sequence[str],
    unseen: Unseen,
    *,
    inputs: Sequence[Path],
) -> None:
    domain, long, typed = domain_of(dbn), LongTable(table, how.keys), table_format(to) == ".parquet"
    targets, panel = variable_names(domain, reported.targets or dbn.variables), long.panel
    copied = [*dict.fromkeys([*long.series, *long.time, *map(table.column_named, reported.keep)])]
    source = CaseFile(table, domain, others=[*copied, *table.ignore(ignore)], unseen=unseen)
    sequences = long.sequences(source, how.forecast)
    source.report_unobserved()
    headers, columns = [*map(long.name, copied)], long.cells(copied, typed=typed)
    series, steps = panel.series, panel.steps
    if how.forecast:
        warn_of_short_histories(dbn, panel.lengths, panel)
        series, ahead = np.indices((len(panel.ids), how.forecast)).reshape(2, -1)
        steps = panel.lengths[series] + ahead
        columns = _future_keys(long, columns, series, steps)
        headers += [] if long.time else ["step"]
    headers += headers_of(domain, targets, reported.quantiles)
    with result_file(to, headers, inputs=inputs) as append:
        marginals = _marginals(dbn, sequences, targets, how, budget)
        posteriors = values_of(marginals, reported.quantiles)[series * sequences.data.shape[-1] + steps]
        append([*columns, *map(pa.array, posteriors.T)])
    if impossible := int((np.asarray(marginals.log_evidence) == -np.inf).sum()):
        note(f"Series with probability zero, whose posteriors are nan: {impossible:,} of {len(panel.ids):,}.")
    report(to, num_rows=len(steps), num_series=len(panel.ids), num_impossible=impossible)


def _marginals(
    dbn: dynamic.DynamicNetwork, sequences: dynamic.Sequences, targets: list[str], how: OverTime, budget: float
) -> jbn.Marginals:
    """A forecast is the filter's posterior in steps that observe nothing."""
    options: dict[str, Any] = {"targets": targets, "memory_budget": budget}
    forward = how.filtered or how.forecast
    if not how.particles:
        return (dynamic.filter if forward else dynamic.smooth)(dbn, sequences, **options)
    method = dynamic.particle_filter if forward else dynamic.particle_smoother
    return method(jax.random.key(how.seed), dbn, sequences, how.particles, **options)


def _future_keys(long: LongTable, columns: list[pa.Array], series: Host, steps: Host) -> list[pa.Array]:
    """The ids and the times of some steps, given those columns of the table. With no times, the steps count from 0."""
    ids = [column.take(long.panel.rows[series, 0]) for column in columns[: len(long.series)]]
    if not long.time:
        return [*ids, pa.array(steps)]
    times = []
    for cells, like in zip(long.panel.grid.at(series, steps), columns[len(ids) :], strict=True):
        times.append(pa.array([f"{x:.15g}" if isinstance(x, float) else str(x) for x in cells]))
        with contextlib.suppress(pa.ArrowException):  # a narrow type may not hold the later times
            times[-1] = times[-1].cast(like.type)
    return [*ids, *times]
