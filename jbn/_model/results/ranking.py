"""Candidates in order of a score."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jbn._arrays import Host, as_array, is_traced
from jbn._display import MAX_ROWS, cases_text, is_printable, table_text
from jbn._errors import ArgumentError
from jbn._runtime import to_device

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Mapping[Any, jax.Array]):
    """A mapping from candidates to scores. For one concrete case it iterates from the best, and else as `candidates`.

    >>> import jbn
    >>> tests = jbn.decision.rank_tests(jbn.examples.dentist(), jbn.decision.Roles(), "Cavity")
    >>> tests.best, list(tests), f"{tests['Toothache']:.4f}"
    ('Catch', ['Catch', 'Toothache'], '0.1525')
    """

    scores: jax.Array
    """`[..., candidates]`."""
    candidates: tuple[Hashable, ...] = field(metadata=_STATIC)
    """What was ranked, in the order of the last axis of `scores`."""
    _header: tuple[str, str] = field(metadata=_STATIC)
    _by_magnitude: bool = field(default=False, metadata=_STATIC)

    __eq__ = object.__eq__  # Mapping's would compare arrays for truth
    __hash__ = object.__hash__

    @property
    def best(self) -> Any:
        """The first candidate. For a batch it is an array of them, with None for a case that has no answer."""
        if is_traced(self.scores):
            spelled = "abs(scores)" if self._by_magnitude else "scores"
            raise ArgumentError(f"A candidate has a name, which cannot be traced. Use {spelled}.argmax(-1).")
        merits = self._merits()
        places = np.where(np.isnan(merits).all(-1), -1, np.nan_to_num(merits, nan=-np.inf).argmax(-1))
        return np.fromiter([*self.candidates, None], object)[places]

    def __getitem__(self, candidate: Any) -> jax.Array:
        """A candidate's score for each case."""
        if candidate not in self.candidates:
            raise KeyError(candidate)
        return to_device(as_array(self.scores)[..., self.candidates.index(candidate)])

    def __iter__(self) -> Iterator[Any]:
        return map(self.candidates.__getitem__, self._order())

    def __len__(self) -> int:
        return len(self.candidates)

    def __repr__(self) -> str:
        if not is_printable(self.scores):
            return f"Ranking({len(self)} candidates, {self.scores!r})"
        table = np.asarray(self.scores).reshape(-1, len(self))
        if self.scores.ndim > 1:
            return cases_text([*map(str, self.candidates)], table[:MAX_ROWS].tolist(), len(table))
        return table_text(self._header, ((self.candidates[i], table[0, i].item()) for i in self._order()), len(self))

    def _merits(self) -> Host:
        return np.abs(np.asarray(self.scores)) if self._by_magnitude else np.asarray(self.scores)

    def _order(self) -> list[int]:
        if not is_printable(self.scores) or self.scores.ndim > 1:
            return list(range(len(self)))
        order: list[int] = np.argsort(-self._merits(), kind="stable").tolist()
        return order
