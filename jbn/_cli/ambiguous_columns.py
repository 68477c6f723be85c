"""The warning for columns that may hold either measurements or labels, with the flags that settle it."""

from collections.abc import Collection, Iterable

from jbn._cli.advice import flags
from jbn._cli.case_file import CaseFile
from jbn._cli.tables.table_file import Rows
from jbn._errors import ArgumentError, FitWarning, warn
from jbn._learning.data import AmbiguousColumns, FewValues


def refuse_both(continuous: Collection[str], discrete: Collection[str]) -> None:
    if both := [name for name in continuous if name in discrete]:
        raise ArgumentError(f"{both[0]!r} is named in both --continuous and --discrete. Choose one.")


def warn_of_guesses(source: CaseFile, batches: Iterable[Rows], measured: Collection[str]) -> None:
    """`source` has found its states. `measured` are the variables that are continuous only by a guess."""
    few = {name: FewValues() for name in measured}
    for rows in batches if few else ():
        weights = source.weights(rows)
        for name, values in few.items():
            numbers = source.numbers(rows, name)
            values.add(name, numbers, numbers, weights)
        if not (few := {name: values for name, values in few.items() if values.are_few}):
            break
    as_measurements = {name: values.states() for name, values in few.items() if values.states()}
    if doubtful := AmbiguousColumns(source.many_whole_numbers, as_measurements):
        warn(
            f"{doubtful.describe()} For measurements, pass {flags('--continuous', doubtful.names)}. For labels, pass "
            f"{flags('--discrete', doubtful.names)}.",
            FitWarning,
        )
