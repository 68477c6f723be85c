"""What every kind of network offers about its variables."""

from collections.abc import Iterable
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jbn._arrays import AnyArray, float_dtype, has_tracers, may_be_set, nan_if
from jbn._graph import spelled
from jbn._model.data.cases import Cases
from jbn._model.data.data import Data, Evidence, cases_of, data_on_device
from jbn._model.data.encoding import encode, from_codes
from jbn._model.parts import unstacked
from jbn._model.variables.domain import Domain

Derived = TypeVar("Derived")


class BaseModel:
    """A model whose numbers lie in one flat array."""

    _parameters: jax.Array

    @property
    def _domain(self) -> Domain:
        raise NotImplementedError

    @property
    def variables(self) -> tuple[str, ...]:
        """The names, in declared or file order."""
        return self._domain.names

    def states(self, variable: str) -> tuple[str, ...]:
        """The labels of a variable's states, in the order of its axis. A continuous variable has none."""
        return self._domain.states_of(variable)

    def __contains__(self, variable: object) -> bool:
        return spelled(variable) in self._domain

    def encode(self, labels: Evidence) -> Data:
        """Turn a mapping or a data frame of labels into `Data`, which can cross `jit`.

        >>> import jbn
        >>> jbn.examples.sprinkler().encode({"Rain": ["1", None, "0"]}).codes.tolist()
        [[-1, -1, 1, -1], [-1, -1, -1, -1], [-1, -1, 0, -1]]
        """
        return self._checked(data_on_device(encode(self._domain, labels)))

    def from_codes(
        self, codes: ArrayLike | None, values: ArrayLike | None = None, *, observed: str | Iterable[str] | None = None
    ) -> Data:
        """Make `Data` from positions: `codes` is `int[..., discrete variables]`, with -1 for unobserved.

        `values` is `float[..., continuous variables]`, with NaN. Either may be None, for nothing observed.
        `observed` promises that only these variables are, which lets traced inference prune.
        """
        return self._checked(data_on_device(from_codes(self._domain, codes, values, observed)))

    def _checked(self, data: Data) -> Data:
        self._check_data(cases_of(data))
        return data

    def _check_data(self, data: Cases) -> None:
        """Warn of evidence that this model's dtype cannot resolve."""

    @property
    def _single(self) -> AnyArray:
        """The flat array. A stack of models is refused."""
        return unstacked(self._parameters)

    @property
    def _dtype(self) -> np.dtype[Any]:
        return float_dtype(self._parameters.dtype)


class _HasDomain(Protocol):
    @property
    def _domain(self) -> Domain: ...


class _HasDtype(Protocol):
    @property
    def _dtype(self) -> np.dtype[Any]: ...


class _HasParameters(Protocol):
    @property
    def _is_invalid(self) -> AnyArray: ...


def domain_of(holder: _HasDomain) -> Domain:
    """The variables and states of a model, of data or of a result."""
    return holder._domain


def dtype_of(model: _HasDtype) -> np.dtype[Any]:
    """The float type of a model's results."""
    return model._dtype


def is_invalid(model: _HasParameters) -> AnyArray:
    """Under a trace, whether some parameter is invalid. A concrete one raises `ModelError` instead."""
    return model._is_invalid


def invalid_with(source: _HasParameters, derived: Derived) -> Derived:
    """Return `derived`, filled with NaN if `source` is traced and invalid. A concrete one raises `ModelError`."""
    invalid = is_invalid(source)
    if not may_be_set(invalid):
        return derived
    marked: Derived = jax.tree.map(lambda x: nan_if(invalid, x) if jnp.issubdtype(x.dtype, np.floating) else x, derived)
    return marked


def check_parameters(model: _HasParameters) -> None:
    """Refuse a concrete model whose parameters are invalid, before a compiled function can turn that into NaN."""
    if not has_tracers(model):
        is_invalid(model)
