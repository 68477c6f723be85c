"""The Bayesian network."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jbn._arrays import AnyArray, float_dtype, is_traced, namespace, to_device
from jbn._cpd.table import Table
from jbn._errors import ArgumentError
from jbn._graph.dag import DAG
from jbn._model.arguments import require_mapping
from jbn._model.building import Node, parameters_of, structure_of
from jbn._model.conversion import encode, from_codes
from jbn._model.data import Data, Evidence, place
from jbn._model.display import table_text
from jbn._model.domain import Domain
from jbn._model.expansion import Expansion
from jbn._model.structure import Structure


def network(nodes: Iterable[Node]) -> "Network":
    """Validate nodes, given in any order, and build their network.

    Rows that sum to within 0.01 of 1 are renormalised. Of traced tables only the shape is checked.

    >>> rain = Node("Rain", Table([0.8, 0.2]), states=["no", "yes"])
    >>> wet = Node("Wet", Table([[0.9, 0.1], [0.2, 0.8]]), parents=["Rain"], states=["no", "yes"])
    >>> network([rain, wet])
    Network: 2 variables, 1 edges, 3 parameters
    variable  states   parents
    Rain      no, yes
    Wet       no, yes  Rain
    """
    if not isinstance(nodes, Iterable):
        raise ArgumentError(f"network takes a list of Node objects, not a {type(nodes).__name__}.")
    listed = list(nodes)
    structure = structure_of(listed)
    return Network(parameters_of(structure, {i: node.cpd for i, node in enumerate(listed)}), structure)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """An immutable Bayesian network. Build one with `network` or `read`.

    It is a pytree whose tables are stacked in one array, so it passes through `jit`, `vmap` and `grad`,
    and the gradient of a function of a network is a `Network` too.
    """

    _parameters: jax.Array
    _structure: Structure = field(metadata={"static": True})

    @property
    def variables(self) -> tuple[str, ...]:
        """The names, in declared or file order."""
        return self._structure.domain.variables

    @property
    def dag(self) -> DAG:
        """The graph."""
        return self._structure.dag

    @property
    def num_parameters(self) -> int:
        """The number of free parameters: one fewer than the states, for each row of each table."""
        return sum(math.prod(shape[:-1]) * (shape[-1] - 1) for shape in self._structure.shapes)

    def states(self, variable: str) -> tuple[str, ...]:
        """The labels of a variable's states, in the order of its axis."""
        domain = self._structure.domain
        return domain.states[domain.position(variable)]

    def parents(self, variable: str) -> tuple[str, ...]:
        """A variable's parents, in the order of its table's axes."""
        return self.dag.parents(variable)

    def table(self, variable: str) -> jax.Array:
        """A variable's dense table, `[*parents, states]`."""
        position = self._structure.domain.position(variable)
        flat = namespace(self._parameters).asarray(self._parameters)
        shape = (*flat.shape[:-1], *self._structure.shapes[position])
        return to_device(flat[..., self._structure.span(position)].reshape(shape))

    def __getitem__(self, variable: str) -> Table:
        """A variable's CPD."""
        return Table(self.table(variable))

    def __contains__(self, variable: object) -> bool:
        return variable in self._structure.domain

    __iter__ = None  # `__getitem__` takes names, so Python must not try it with 0, 1, 2

    def replace(self, cpds: Mapping[str, Table]) -> "Network":
        """Return a copy in which some variables have new CPDs, of the same shapes as before."""
        require_mapping(cpds, "replace", "{variable: cpd}")
        changes = {self._structure.domain.position(variable): cpd for variable, cpd in cpds.items()}
        return Network(parameters_of(self._structure, changes, self._single), self._structure)

    def unconstrain(self) -> jax.Array:
        """Return finite free parameters for an optimiser. Their layout is private; `constrain` reads them."""
        xp = namespace(self._parameters)
        flat = xp.asarray(self._parameters)
        return to_device(xp.log(xp.where(flat > 0, flat, 1)))

    def constrain(self, params: jax.Array) -> "Network":
        """Return the network that free parameters stand for. Entries that are zero in this one stay zero."""
        if getattr(params, "shape", None) != self._single.shape:
            raise ArgumentError(
                "These parameters do not fit the network. Pass what `unconstrain()` of the same network returned, "
                "or an update of it."
            )
        support = namespace(self._parameters).asarray(self._parameters) > 0
        return Network(self._structure.rows.softmax(jnp.asarray(params), support), self._structure)

    def encode(self, labels: Evidence) -> Data:
        """Turn a mapping or a data frame of labels into `Data`, which can cross `jit`.

        >>> import jbn
        >>> jbn.examples.sprinkler().encode({"Rain": ["1", None, "0"]}).codes.tolist()
        [[-1, -1, 1, -1], [-1, -1, -1, -1], [-1, -1, 0, -1]]
        """
        return place(encode(self._structure.domain, labels))

    def from_codes(
        self, codes: ArrayLike, values: ArrayLike | None = None, *, observed: str | Iterable[str] | None = None
    ) -> Data:
        """Make `Data` from positions: `codes` is `int[..., variables]`, with -1 for unobserved.

        `observed` promises that only these variables hold codes, which lets traced inference prune.
        `values` is for continuous variables, so for a discrete network it has no columns.
        """
        return place(from_codes(self._structure.domain, codes, values, observed))

    @property
    def _single(self) -> jax.Array:
        """The parameters, provided that they are those of one network and not of a stack."""
        if self._parameters.ndim != 1:
            raise ArgumentError(
                f"This is a stack of networks of shape {self._parameters.shape[:-1]}. Map over it with jax.vmap."
            )
        return self._parameters

    @property
    def _domain(self) -> Domain:
        return self._structure.domain

    @property
    def _entries(self) -> AnyArray:
        """The flat buffer with each row divided by its sum: float64 on the host, unless it is traced."""
        return self._expansion.entries

    @property
    def _expansion(self) -> Expansion:
        # A traced result is never cached: it may belong to an inner trace that this network outlives.
        return self._expand(self._single) if is_traced(self._parameters) else self._host_expansion

    @cached_property
    def _host_expansion(self) -> Expansion:
        return self._expand(np.asarray(self._single, np.float64))

    def _expand(self, parameters: AnyArray) -> Expansion:
        return Expansion(self._structure, self._structure.rows.normalize(parameters), self._dtype, len(self.variables))

    @property
    def _dtype(self) -> np.dtype[Any]:
        return float_dtype(self._parameters.dtype)

    def __reduce__(self) -> tuple[object, ...]:
        return Network, (self._parameters, self._structure)

    def __repr__(self) -> str:
        counts = f"{len(self.variables)} variables, {len(self.dag.edges)} edges, {self.num_parameters} parameters"
        rows = ((v, ", ".join(self.states(v)), ", ".join(self.parents(v))) for v in self.variables)
        return f"Network: {counts}\n" + table_text(("variable", "states", "parents"), rows, len(self.variables))
