"""`jbn learn --auto`: what `jbn.learn` makes of a raw table, with cross-validation and edge strengths."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa

import jbn
from jbn._cli.commands.learn import Search
from jbn._cli.learning_report import note_edges, report_decisions, report_scores, report_strengths
from jbn._cli.model_file import check_destination, check_place, has_format, write_model
from jbn._cli.options import Destination, Dialect
from jbn._cli.overrides import Overrides, prepared
from jbn._cli.raw_table import RawFile
from jbn._cli.tables.result_file import result_file, table_format
from jbn._cli.tables.table_file import TableFile
from jbn._cli.terminal import note
from jbn._errors import ArgumentError
from jbn._from_table import among_columns, edge_strengths, learned_network
from jbn._model.data import cases_of
from jbn._model.variables import mixed_domain
from jbn._prediction import CrossValidation, cross_validate


class Checks(NamedTuple):
    """What --bootstrap, --folds, --predictions and --seed ask for."""

    resamples: int | None
    folds: int | None
    predictions: Path | None
    seed: int


def write_automatic(
    cases: Path, dialect: Dialect, to: Destination, asked: Overrides, search: Search, checks: Checks
) -> None:
    _check_outputs(to, checks.predictions, cases)
    raw = RawFile(TableFile(cases, None, dialect))
    asked, key = asked.spelled_as(raw.table), jax.random.key(checks.seed)
    ignored, measured, labelled = asked.roles.ignored, [*asked.roles.continuous, *asked.bins], asked.roles.discrete
    frame = raw.frame(ignored, measured, labelled)
    known = search.knowledge(mixed_domain(dict.fromkeys(frame.column_names, ())))
    knowledge = {**search.settings, **{name: value for name, value in known.items() if value}}

    preparation, constraints = prepared(frame, asked, knowledge, to.path)
    facts = report_decisions(preparation)
    raw.warn_of_cells(preparation, [*ignored, *labelled])
    net = learned_network(preparation, constraints)
    note_edges(net)

    def learner(rows: pa.Table) -> jbn.Network:
        return learned_network(*prepared(rows, asked, knowledge, to.path))

    result = cross_validate(key, learner, frame, asked.target, folds=checks.folds) if checks.folds else None
    if result:
        facts |= report_scores(result)
    if checks.resamples:
        strengths = edge_strengths(key, preparation, constraints, checks.resamples)
        graph = among_columns(net.dag, cases_of(preparation.data).domain)
        facts |= report_strengths(strengths, checks.resamples, graph)
    if result and checks.predictions and asked.target:
        columns = _prediction_columns(result, raw, frame, asked.target)
        with result_file(Destination(checks.predictions, False), [*columns], inputs=[cases]) as append:
            append([*columns.values()])
    write_model(net, to, edges=net.dag.edges, **facts)


def _check_outputs(to: Destination, predictions: Path | None, cases: Path) -> None:
    check_destination(to, [cases])
    if to.path and has_format(to.path, ".uai"):
        note("warning: UAI keeps no names of variables or states, so the network will not take the table's cells.")
    if predictions:
        table_format(Destination(predictions, False))
        check_place(predictions, [cases])
        if to.path and to.path.resolve() == predictions.resolve():
            raise ArgumentError(f"--output and --predictions both name {predictions}. Choose two files.")


def _prediction_columns(result: CrossValidation, raw: RawFile, frame: pa.Table, target: str) -> dict[str, Any]:
    """Rows and folds are counted from 1, as in the command's messages."""
    predicted = {name: result.predictions[name].combine_chunks() for name in result.predictions.column_names}
    return {
        "row": pa.array(np.flatnonzero(raw.is_case) + 1),
        "fold": pa.array(result.folds + 1),
        f"{target}.observed": frame[target].combine_chunks(),
        f"{target}.predicted": predicted.pop(target),
        **predicted,
    }
