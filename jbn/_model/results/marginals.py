"""The posterior of each of several variables."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, as_array
from jbn._display import MAX_ROWS, cases_text, is_printable, table_text
from jbn._graph import spelled
from jbn._model.data import frames
from jbn._model.data.index_marks import library_of, register_cases
from jbn._model.data.row_index import FrameKind, with_index
from jbn._model.results.densities import Mixtures, Moments
from jbn._model.results.factor import Factor
from jbn._model.variables.domain import Domain
from jbn._runtime import eager_jit, is_on_accelerator, to_device

M = TypeVar("M", bound="Marginals")


@register_cases
@dataclass(frozen=True, eq=False, repr=False)
class Marginals(Mapping[str, Any]):
    """A mapping from each variable to its posterior, `[..., states]`. The leading axes are those of the evidence.

    That of a continuous variable has a `mean` and a `variance`. `log_evidence` is log P(evidence) for each case.
    """

    _probabilities: jax.Array
    """`[..., states of all variables]`."""
    log_evidence: jax.Array
    """log P(evidence) for each case."""
    _domain: Domain = field(metadata={"static": True})
    _frame_kind: FrameKind = field(metadata={"static": True})
    _continuous: Mixtures | Moments | None = field(default=None, kw_only=True)

    __eq__ = object.__eq__  # Mapping's would compare arrays for truth
    __hash__ = object.__hash__

    @property
    def variables(self) -> tuple[str, ...]:
        """The names, in the order asked for."""
        return self._domain.names

    def states(self, variable: str) -> tuple[str, ...]:
        """The labels along the last axis of a variable's posterior."""
        return self._domain.states_of(variable)

    def __getitem__(self, variable: str) -> Any:
        """A variable's posterior: `[..., states]`, or for a continuous one an object with `mean` and `variance`."""
        variable = spelled(variable)
        if self._continuous is not None and (column := self._domain.column(variable)) is not None:
            return self._continuous._column(column)
        position, offsets = self._domain.position(variable), self._domain.offsets
        if self._probabilities.ndim > 1 and is_on_accelerator(self._probabilities):
            return _columns(self._probabilities, offsets[position], self._domain.sizes[position])
        stacked = as_array(self._probabilities)
        return to_device(stacked[..., offsets[position] : offsets[position + 1]])

    def __iter__(self) -> Iterator[str]:
        return iter(self.variables)

    def __len__(self) -> int:
        return len(self.variables)

    def __contains__(self, variable: object) -> bool:
        return spelled(variable) in self._domain

    def to_frame(self, *, index: Any = None) -> Any:
        """Return a row for each case and a column such as `Rain=yes` for each state.

        A continuous variable has `Cost.mean` and `Cost.variance`. The frame is of the kind that came in, and pandas
        when none did. It has the pandas index of the evidence, or `index`, which a result of `jit` needs.
        """
        frame = frames.numeric_frame(self._headers(), self._by_case(), library_of(self._frame_kind))
        return with_index(frame, self._frame_kind, self._probabilities.shape[:-1], index)

    def __repr__(self) -> str:
        if not is_printable(self._probabilities):
            return f"Marginals({self.variables!r}, {self._probabilities!r})"
        table = self._by_case()
        if self._probabilities.ndim > 1:
            return cases_text(self._headers(), table[:MAX_ROWS].tolist(), len(table))
        rows = ((*label, p) for label, p in zip(self._labels(), table[0].tolist(), strict=True))
        return table_text(("variable", "state", self._title), rows, table.size)

    @property
    def _title(self) -> str:
        return "value" if self._domain.continuous else "probability"

    def _by_case(self) -> Host:
        cases = math.prod(self._probabilities.shape[:-1])
        if not self._domain.continuous:
            return np.asarray(self._probabilities).reshape(cases, self._domain.offsets[-1])
        parts = (x if self.states(v) else np.stack([x.mean, x.variance], -1) for v, x in self.items())
        return np.concatenate([np.asarray(part).reshape(cases, part.shape[-1]) for part in parts], 1)

    def _labels(self) -> list[tuple[str, str]]:
        return [(v, label) for v in self.variables for label in self.states(v) or ("mean", "variance")]

    def _headers(self) -> list[str]:
        return [f"{v}{'=' if self.states(v) else '.'}{label}" for v, label in self._labels()]


@partial(eager_jit, static_argnums=2)
def _columns(array: jax.Array, start: jax.Array, count: int) -> jax.Array:
    """The start is data, so that variables of one size share a program."""
    return jax.lax.dynamic_slice_in_dim(array, start, count, axis=-1)


def by_case(result: Marginals | Factor) -> Host:
    """`[cases, columns]`: the numbers of `result.to_frame()`."""
    return result._by_case()


def batch_shape_of(result: Marginals | Factor) -> tuple[int, ...]:
    return result._batch_shape if isinstance(result, Factor) else result._probabilities.shape[:-1]


def frame_kind_of(result: Marginals | Factor) -> FrameKind:
    return result._frame_kind


def probabilities_of(result: Marginals | Factor) -> AnyArray:
    """The discrete posteriors, `[..., states of all variables]`, or the normalised values of a factor."""
    return result._probabilities


def map_posteriors(function: Callable[[Any], Any], result: M) -> M:
    """Apply a function to the arrays of the posteriors, but not to `log_evidence`."""
    probabilities, continuous = jax.tree.map(function, (result._probabilities, result._continuous))
    return replace(result, _probabilities=probabilities, _continuous=continuous)
