"""Encoded evidence as users hold it: the form that crosses `jit`."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeAlias, overload

import jax
import narwhals as nw
import numpy as np

from jbn._arguments import require_mapping
from jbn._arrays import AnyArray, filled, float_dtype, namespace
from jbn._display import MAX_ROWS, cases_text, is_printable
from jbn._errors import ArgumentError, listing
from jbn._model.data import frames, row_index
from jbn._model.data.alignment import aligned_with_cases
from jbn._model.data.cases import Cases, merged
from jbn._model.data.index_marks import library_of, register_cases
from jbn._model.data.mappings import mapping_columns
from jbn._model.data.row_index import FrameKind
from jbn._model.data.validity import check_codes, check_range, invalid_codes
from jbn._model.layout import resolution
from jbn._model.variables.domain import Domain
from jbn._model.variables.labels import is_missing
from jbn._runtime import to_device

Evidence: TypeAlias = Any
"""A mapping from variables to labels, a data frame (pandas, Polars or Arrow), a `Data`, or None."""

_STATIC = {"static": True}


@register_cases
@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """Cases, as positions. Make it with `net.encode(labels)` or `net.from_codes(codes)`.

    `codes` is `int[..., discrete variables]` with -1 for unobserved, and `values` is `float[..., continuous variables]`
    with NaN. The leading axes are batch axes. Set-valued and virtual evidence is carried beside the codes.

    >>> import jbn
    >>> data = jbn.examples.sprinkler().encode({"Rain": [1, None], "Wet": 1})
    >>> data
    Data of shape (2,)
    case  Rain  Wet
    0     1     1
    1           1
    >>> data["Rain"].tolist()
    [1, -1]
    """

    codes: jax.Array
    """`int[..., discrete variables]`: each one's position among its states, or -1 for unobserved."""

    # The other fields of `Cases`, in its order. Pickles hold these names.
    _weights: dict[int, jax.Array]
    _domain: Domain = field(metadata=_STATIC)
    _coded: tuple[int, ...] = field(metadata=_STATIC)
    _frame_kind: FrameKind = field(default="pandas", metadata=_STATIC)
    _certain: tuple[int, ...] = field(default=(), metadata=_STATIC)
    _values: AnyArray = None
    _measured: tuple[int, ...] = field(default=(), metadata=_STATIC)
    _logs: dict[tuple[int, ...], AnyArray] = field(default_factory=dict)
    _logged: tuple[int, ...] = field(default=(), metadata=_STATIC)

    @property
    def values(self) -> jax.Array:
        """`float[..., continuous variables]`, which for discrete data has no columns."""
        return to_device(filled((*self.shape, 0), 0, float_dtype()) if self._values is None else self._values)

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axes: `()` for one case."""
        return self.codes.shape[:-1]

    @property
    def variables(self) -> tuple[str, ...]:
        """The names. The discrete ones are the columns of `codes`, in this order, and the others those of `values`."""
        return self._domain.names

    @property
    def observed(self) -> tuple[str, ...]:
        """The variables that may carry evidence of any kind. It is static under `jit`."""
        return cases_of(self).observed

    def states(self, variable: str) -> tuple[str, ...]:
        """The labels that a variable's codes stand for."""
        return self._domain.states_of(variable)

    def __len__(self) -> int:
        return len(cases_of(self))

    def __bool__(self) -> bool:
        return True

    @overload
    def __getitem__(self, key: str) -> jax.Array: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, key: object) -> "Data": ...
    def __getitem__(self, key: Any) -> "jax.Array | Data":
        """Given a name, that variable's codes or values. Given anything else, those cases along the first axis."""
        if isinstance(key, str):
            return to_device(cases_of(self).column(key))
        if not self.shape or isinstance(key, tuple) or key is Ellipsis:
            raise ArgumentError("Index Data with a variable's name, or along its first batch axis.")
        if nw.dependencies.is_pandas_series(key) and key.dtype.kind == "b":
            key = aligned_with_cases(key, self._frame_kind, "the mask", axis=0)
        chosen: Data = jax.tree.map(lambda leaf: to_device(namespace(leaf, key).asarray(leaf)[key]), self)
        return replace(chosen, _frame_kind=row_index.selected(self._frame_kind, self.shape, key))

    def observe(self, evidence: Mapping[str, object]) -> "Data":
        """Return these cases with more evidence, of any kind. A case that contradicts it becomes impossible.

        Two different values of a continuous variable are an error. A pandas series is aligned by its index.
        """
        require_mapping(evidence, "observe", "{variable: evidence}")
        return data_on_device(merged(cases_of(self), mapping_columns(self._domain, evidence, beside=self._frame_kind)))

    def to_frame(self, *, index: Any = None) -> Any:
        """Return the labels, a row for each case, as the kind of frame that came in (pandas when none did).

        Unobserved cells are null. Set-valued and virtual evidence has no label, and is left out. The frame has the
        pandas index that came in, or `index`, which a result of `jit` needs.
        """
        check_codes(cases := cases_of(self))
        frame = frames.label_frame({name: cases.labels(name) for name in self.variables}, library_of(self._frame_kind))
        return row_index.with_index(frame, self._frame_kind, self.shape, index)

    def __repr__(self) -> str:
        if not is_printable(self.codes) or invalid_codes(cases := cases_of(self)).any():
            return f"Data({self.codes!r}{'' if self._values is None else f', {self._values!r}'})"
        soft = [self._domain.variables[v] for v in cases.likelihoods]
        header = [v for v in self.observed if v not in soft or self._domain.position(v) in cases.maybe_observed]
        columns = [["" if is_missing(x) else x for x in cases.labels(v, MAX_ROWS).tolist()] for v in header]
        table = cases_text(header, zip(*columns, strict=True), math.prod(self.shape))
        return f"Data of shape {self.shape}{f', with likelihoods on {listing(soft)}' if soft else ''}\n{table}"


Encoded: TypeAlias = Data | Cases

_fields_of = {kind: operator.attrgetter(*(one.name for one in fields(kind))) for kind in (Data, Cases)}


def cases_of(data: Encoded) -> Cases:
    return data if isinstance(data, Cases) else Cases(*_fields_of[Data](data))


def as_data(cases: Cases) -> Data:
    """For cases whose arrays are JAX's already. For others, use `data_on_device`."""
    return Data(*_fields_of[Cases](cases))


def data_on_device(cases: Cases) -> Data:
    """Turn the NumPy leaves that `encode` and `from_codes` return into JAX arrays, for handing to a user."""
    check_range(cases, float_dtype())
    if isinstance(cases.values, np.ndarray):
        resolution.check_columns(cases.domain.continuous, cases.values, float_dtype())
    placed = jax.tree.map(to_device, cases)
    return as_data(placed if placed.frame_kind is cases.frame_kind else replace(placed, frame_kind=cases.frame_kind))
