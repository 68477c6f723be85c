"""The flags that override the decisions of `jbn learn --auto`, as arguments of `jbn.learn`."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import pyarrow as pa

from jbn._cli.commands.learn import BINS
from jbn._cli.model_file import has_format
from jbn._cli.tables.table_file import TableFile
from jbn._cli.whole_table import Roles
from jbn._errors import ArgumentError
from jbn._from_table import ASKED, Preparation, prepared_for_learning

_WITH_GAUSSIANS = ".json", ".net", ".oobn", ".xdsl"


class Overrides(NamedTuple):
    target: str | None
    roles: Roles
    num_bins: int | None
    """The number of bins of every measurement that has none of its own. 0 keeps them continuous."""
    bins: Mapping[str, int | Sequence[float]]
    min_count: int

    def spelled_as(self, table: TableFile) -> Self:
        """With the names of the table's columns. Flags that contradict each other are refused."""
        names = {column: name for name, column in table.columns.items()}

        def spelled(typed: str) -> str:
            if (column := table.column_named(typed)) not in names:
                raise ArgumentError(f"A column of {table.file} that has no name is ignored, and cannot be {typed!r}.")
            return names[column]

        ignored, continuous, discrete = ([*dict.fromkeys(map(spelled, x))] for x in self.roles[:3])
        bins = {spelled(name): wanted for name, wanted in self.bins.items()}
        if both := [name for name in discrete if name in continuous or name in bins]:
            raise ArgumentError(f"{both[0]!r} is named in --discrete, and in --continuous or --bins. Choose one.")
        # As without --auto, a column that is ignored needs no other role.
        continuous, discrete = ([name for name in x if name not in ignored] for x in (continuous, discrete))
        return self._replace(
            target=None if self.target is None else spelled(self.target),
            roles=Roles(ignored, continuous, discrete, None, None),
            bins={name: wanted for name, wanted in bins.items() if name not in ignored},
        )


def holds_only_tables(output: Path | None) -> bool:
    return output is not None and not has_format(output, *_WITH_GAUSSIANS)


def prepared(
    frame: pa.Table, asked: Overrides, knowledge: Mapping[str, Any], output: Path | None
) -> tuple[Preparation, Any]:
    """The arguments of `learned_network`. If the output holds only tables, no measurement stays continuous."""
    is_discrete = holds_only_tables(output)
    if is_discrete and (asked.num_bins == 0 or 0 in asked.bins.values()):
        raise ArgumentError(f"{output} cannot hold continuous variables. Write a .json file, or pass --bins 2 or more.")
    # Sturges's rule. A regression shares its strength among bins, so it can afford more of them than a table can.
    needed = BINS if asked.target is None else max(math.ceil(math.log2(len(frame))) + 1, 2)
    default = needed if is_discrete and asked.num_bins is None else asked.num_bins or 0
    wanted = {**dict.fromkeys(asked.roles.continuous, default), **asked.bins}
    kinds = ("bins", "continuous") if asked.num_bins is not None else ("continuous",) if is_discrete else ()
    while True:  # the bins of one column can change what is decided for another
        states = {**dict.fromkeys(asked.roles.discrete, ...), **{name: None for name, x in wanted.items() if not x}}
        bins = {name: x for name, x in wanted.items() if x}
        preparation, constraints = prepared_for_learning(
            frame, asked.target, asked.roles.ignored, states, bins, asked.min_count, knowledge
        )
        if not (more := [name for name, x in preparation.items() if x.kind in kinds and name not in wanted]):
            break
        wanted |= dict.fromkeys(more, default)
    if output and is_discrete and asked.num_bins is None:
        reason, decisions = f"{output.name} cannot hold a continuous variable", dict(preparation)
        for name in wanted.keys() - asked.bins.keys():
            decisions[name] = decisions[name]._replace(reason=decisions[name].reason.replace(ASKED, reason))
        preparation = Preparation(decisions, preparation.data, preparation.target)
    return preparation, constraints
