"""The posterior of each of several variables."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jbn._arrays import Host, namespace, to_device
from jbn._model import frames
from jbn._model.display import MAX_ROWS, cases_text, is_printable, table_text
from jbn._model.domain import Domain


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Marginals(Mapping[str, jax.Array]):
    """A mapping from each variable to its posterior, `[..., states]`. The leading axes are those of the evidence.

    `log_evidence` is log P(evidence) for each case.
    """

    _probabilities: jax.Array
    """`[..., states of all variables]`."""
    log_evidence: jax.Array
    _domain: Domain = field(metadata={"static": True})
    _frame_kind: frames.FrameKind = field(metadata={"static": True})

    __eq__ = object.__eq__  # Mapping's would compare arrays for truth
    __hash__ = object.__hash__

    @property
    def variables(self) -> tuple[str, ...]:
        """The names, in the order asked for."""
        return self._domain.variables

    def states(self, variable: str) -> tuple[str, ...]:
        """The labels along the last axis of a variable's posterior."""
        return self._domain.states[self._domain.position(variable)]

    def __getitem__(self, variable: str) -> jax.Array:
        position, offsets = self._domain.position(variable), self._domain.offsets
        stacked = namespace(self._probabilities).asarray(self._probabilities)
        return to_device(stacked[..., offsets[position] : offsets[position + 1]])

    def __iter__(self) -> Iterator[str]:
        return iter(self.variables)

    def __len__(self) -> int:
        return len(self.variables)

    def __contains__(self, variable: object) -> bool:
        return variable in self._domain

    def to_frame(self) -> Any:
        """Return a row for each case and a column such as `Rain=yes` for each state.

        The frame is of the kind that came in, and pandas when none did.
        """
        return frames.numeric_frame(self._headers(), self._by_case(), self._frame_kind)

    def __repr__(self) -> str:
        if not is_printable(self._probabilities):
            return f"Marginals({self.variables!r}, {self._probabilities!r})"
        table = self._by_case()
        if self._probabilities.ndim > 1:
            return cases_text(self._headers(), table[:MAX_ROWS].tolist(), len(table))
        labels = ((v, state) for v in self.variables for state in self.states(v))
        rows = ((*label, p) for label, p in zip(labels, table[0].tolist(), strict=True))
        return table_text(("variable", "state", "probability"), rows, table.size)

    def _by_case(self) -> Host:
        return np.asarray(self._probabilities).reshape(self.log_evidence.size, self._domain.offsets[-1])

    def _headers(self) -> list[str]:
        return [f"{v}={state}" for v in self.variables for state in self.states(v)]
