"""Policies, and the solution of an influence diagram."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field

import jax
import numpy as np

from jbn._arguments import require_mapping
from jbn._arrays import namespace
from jbn._cpd import Table
from jbn._display import is_printable, table_text
from jbn._errors import ArgumentError, EvidenceError, ModelError, listing
from jbn._model import Network, Node
from jbn._model.data import match_headers
from jbn._model.variables import MISSING, Domain


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """A decision rule: a choice for each configuration of its `parents`. Call it with their labels to get a label."""

    choices: jax.Array
    """The codes of the chosen states, `[..., *parents]`. For an impossible configuration it is the first state.

    All are -1 if a traced diagram had invalid parameters.
    """
    _domain: Domain = field(metadata={"static": True})

    @property
    def decision(self) -> str:
        """The name of the decision."""
        return self._domain.variables[-1]

    @property
    def parents(self) -> tuple[str, ...]:
        """The requisite observations. Whatever else is known at the time does not affect the choice."""
        return self._domain.variables[:-1]

    def __call__(self, observations: Mapping[str, object] | None = None) -> str:
        """Return the label to choose, given those of `parents`."""
        require_mapping(observations := observations or {}, "A policy", "{variable: label}")
        if not self._is_single:
            raise ArgumentError("This policy is traced or a batch, so it has no one label. Index `choices`.")
        if not self._is_valid:
            raise ModelError(f"There is no policy for {self.decision!r}: it was solved for with invalid parameters.")
        labels = match_headers(self._domain, observations.items(), strict=False)
        codes = tuple(self._domain.code(v, labels.get(v)) for v in range(len(self.parents)))
        if absent := [name for name, code in zip(self.parents, codes, strict=True) if code == MISSING]:
            raise EvidenceError(
                f"The choice of {self.decision!r} depends on {listing(absent)}, so give a label for it."
            )
        return self._domain.states[-1][int(np.asarray(self.choices)[codes])]

    def __repr__(self) -> str:
        if not (self._is_single and self._is_valid):
            return f"Policy({self.decision!r}, {self.choices!r})"
        *given, options = self._domain.states
        choices = (options[code] for code in np.ravel(self.choices))
        rows = ((*labels, choice) for labels, choice in zip(itertools.product(*given), choices, strict=True))
        return table_text(self._domain.variables, rows, self.choices.size)

    @property
    def _is_single(self) -> bool:
        return is_printable(self.choices) and self.choices.ndim == len(self.parents)

    @property
    def _is_valid(self) -> bool:
        return bool(np.min(np.asarray(self.choices)) >= 0)

    @property
    def _node(self) -> Node:
        table = namespace(self.choices).asarray(self.choices)[..., None] == np.arange(self._domain.sizes[-1])
        return Node(self.decision, Table(table), parents=self.parents, states=self._domain.states[-1])


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """What `solve` returns."""

    expected_utility: jax.Array
    """The expected utility of following the policies."""
    policies: Mapping[str, Policy]
    """One for each decision that was not fixed, in order."""
    network: Network
    """The network in which every decision follows its policy, for queries about the consequences."""

    def __repr__(self) -> str:
        value = self.expected_utility
        shown = f"{value:.6g}" if is_printable(value) and not value.shape else repr(value)
        return "\n\n".join([f"Expected utility {shown}", *map(repr, self.policies.values())])
