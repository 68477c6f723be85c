"""Fits in which each of several processes holds a part of the rows. With one process, all of this does nothing."""

from functools import reduce
from typing import TYPE_CHECKING, Protocol, Self, TypeVar

from jbn._learning.data.reading import empty_data
from jbn._learning.data.structure_from_data import StructureFinder
from jbn._progress import progress_bar
from jbn._runtime import processes

if TYPE_CHECKING:
    from rich.progress import Progress


class _Summable(Protocol):
    def plus(self, other: Self, /) -> Self: ...


Summary = TypeVar("Summary", bound=_Summable)


def pooled(topic: str, summary: Summary) -> Summary:
    """The sum of every process's summary of its rows. The parts add up as the batches of a stream do."""
    return reduce(lambda first, second: first.plus(second), processes.gathered(topic, summary))


def pooled_maximum(topic: str, count: int) -> int:
    return int(max(processes.gathered(topic, count)))


def require_same_structure(finder: StructureFinder, rows: int) -> None:
    """The statistics of several processes add up only if each has rows, and they lay out their buffers alike."""
    if not processes.are_several():
        return
    if not rows:
        raise empty_data(rows)
    domain, kinds = finder.domain, [one.kind.name for one in finder.regressions]
    processes.require_same({"the variables": repr(domain.names)})
    processes.require_same(
        {f"the states of {name!r}": repr(domain.states_of(name)) for name in domain.names},
        "Each process sees only its own rows, so give them all the same Network, or list the states in `states`.",
    )
    graph = finder.regressions.families, finder.structure.offsets, kinds, finder.dtype.name
    processes.require_same({"the network": repr(graph)})


def shared_progress(wanted: bool) -> "Progress":
    """A progress bar that only the first process shows."""
    return progress_bar(wanted and processes.is_first(), transient=True)
