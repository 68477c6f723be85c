"""Encoded cases: the form of evidence that crosses `jit`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, float_dtype, is_traced, namespace, to_device
from jbn._errors import ArgumentError, EvidenceError, listing
from jbn._model import frames
from jbn._model.arguments import require_mapping
from jbn._model.display import MAX_ROWS, cases_text, is_printable
from jbn._model.domain import Domain
from jbn._model.encoding import Columns, mapping_columns
from jbn._model.labels import MISSING

Evidence: TypeAlias = Any
"""A mapping from variables to labels, a data frame (pandas, Polars or Arrow), a `Data`, or None."""

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """Cases, as positions. Make it with `net.encode(labels)` or `net.from_codes(codes)`.

    `codes` is `int[..., variables]` with -1 for unobserved. The leading axes are batch axes. Set-valued and
    virtual evidence is carried beside the codes.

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
    _weights: dict[int, jax.Array]
    _domain: Domain = field(metadata=_STATIC)
    _coded: tuple[int, ...] = field(metadata=_STATIC)
    """The positions of the variables whose codes may be other than -1."""
    _frame_kind: frames.FrameKind = field(default="pandas", metadata=_STATIC)
    _certain: tuple[int, ...] = field(default=(), metadata=_STATIC)
    """The positions of variables that are known to have a code in every case, which a traced plan can exploit."""

    @property
    def values(self) -> jax.Array:
        """`float[..., continuous variables]`, which for discrete data has no columns."""
        return to_device(np.zeros((*self.shape, 0), float_dtype()))

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axes: `()` for one case."""
        return self.codes.shape[:-1]

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the columns of `codes`."""
        return self._domain.variables

    @property
    def observed(self) -> tuple[str, ...]:
        """The variables that may carry evidence of any kind. It is static under `jit`."""
        return tuple(self.variables[position] for position in sorted({*self._coded, *self._weights}))

    def states(self, variable: str) -> tuple[str, ...]:
        """The labels that a variable's codes stand for."""
        return self._domain.states[self._domain.position(variable)]

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentError("This Data is a single case, so it has no length.")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, key: Any) -> Any:
        """Given a name, that variable's codes. Given anything else, the cases at that index of the first axis."""
        if isinstance(key, str):
            return to_device(namespace(self.codes).asarray(self.codes)[..., self._domain.position(key)])
        if not self.shape or isinstance(key, tuple) or key is Ellipsis:
            raise ArgumentError("Index Data with a variable's name, or along its first batch axis.")
        return jax.tree.map(lambda leaf: to_device(namespace(leaf, key).asarray(leaf)[key]), self)

    def observe(self, evidence: Mapping[str, object]) -> "Data":
        """Return these cases with more evidence, of any kind. A case that contradicts it becomes impossible."""
        require_mapping(evidence, "observe", "{variable: evidence}")
        return place(_merge(self, mapping_columns(self._domain, evidence)))

    def to_frame(self) -> Any:
        """Return the labels, a row for each case, as the kind of frame that came in (pandas when none did).

        Unobserved cells are null. Set-valued and virtual evidence has no label, and is left out.
        """
        check_codes(self)
        labels = {name: self._labels(position) for position, name in enumerate(self.variables)}
        return frames.label_frame(labels, self._frame_kind)

    def _only(self, variables: Domain) -> "Data":
        """These cases, without the variables that are not among the given ones."""
        kept = [position for position, name in enumerate(self.variables) if name in variables]
        if len(kept) == len(self.variables):
            return self
        if not kept:
            raise EvidenceError(f"The data has none of the model's variables. It has {listing(self.variables)}.")
        places = {old: new for new, old in enumerate(kept)}
        weights = {places[v]: w for v, w in self._weights.items() if v in places}
        codes = namespace(self.codes).asarray(self.codes)[..., np.array(kept)]
        coded = tuple(places[v] for v in self._coded if v in places)
        return Data(codes, weights, self._domain.select(kept), coded, self._frame_kind)

    def _without(self, positions: tuple[int, ...]) -> "Data":
        """These cases, with nothing observed about some variables."""
        hidden = np.isin(np.arange(len(self.variables)), positions)
        codes = namespace(self.codes).where(hidden, np.int8(MISSING), self.codes)
        coded, certain = (tuple(v for v in group if not hidden[v]) for group in (self._coded, self._certain))
        weights = {v: w for v, w in self._weights.items() if not hidden[v]}
        return replace(self, codes=codes, _weights=weights, _coded=coded, _certain=certain)

    def _labels(self, position: int, limit: int | None = None) -> Host:
        codes = np.asarray(self.codes).reshape(-1, len(self.variables))[:limit, position]
        labels: Host = np.array([*self._domain.states[position], None], object)[codes]
        return labels

    def __repr__(self) -> str:
        if not is_printable(self.codes) or invalid_codes(self).any():
            return f"Data({self.codes!r})"
        columns = [[label or "" for label in self._labels(position, MAX_ROWS)] for position in self._coded]
        header = [self.variables[position] for position in self._coded]
        soft = f", with likelihoods on {listing([self.variables[v] for v in self._weights])}"
        table = cases_text(header, zip(*columns, strict=True), math.prod(self.shape))
        return f"Data of shape {self.shape}{soft if self._weights else ''}\n{table}"


def place(data: Data) -> Data:
    """Turn the NumPy leaves that `encode` and `from_codes` return into JAX arrays, for handing to a user."""
    check_range(data, float_dtype())
    placed: Data = jax.tree.map(to_device, data)
    return placed


def check_range(data: Data, dtype: np.dtype[Any]) -> None:
    """Refuse concrete likelihoods that JAX, computing in `dtype`, would turn into zeros or infinities."""
    limits = np.finfo(dtype)
    for position, weights in data._weights.items():
        if not is_traced(weights):
            peaks = np.asarray(weights, np.float64).max(-1)
            if ((peaks > limits.max) | ((peaks > 0) & (peaks < limits.tiny))).any():
                raise EvidenceError(
                    f"The likelihood of {data.variables[position]!r} is beyond the range of {limits.dtype}. "
                    "Divide each case's weights by their largest, which leaves the posteriors as they are."
                )


def invalid_codes(data: Data) -> AnyArray:
    """Mark the codes that name no state, or that break the promise made by `observed`."""
    limits = np.zeros(len(data.variables), np.int32)
    limits[list(data._coded)] = [data._domain.sizes[position] for position in data._coded]
    xp = namespace(data.codes)
    codes = xp.asarray(data.codes)
    too_large = codes >= limits.astype(np.min_scalar_type(-1 - int(limits.max())))
    return too_large | (codes < MISSING) if codes.dtype.kind == "i" else too_large


def invalid_cases(data: Data) -> AnyArray:
    """Mark the cases whose traced codes or weights would be refused if they were concrete."""
    invalid = invalid_codes(data).any(-1) if is_traced(data.codes) else np.zeros(data.shape, bool)
    for weights in data._weights.values():
        if is_traced(weights):
            invalid = ~((weights >= 0) & (weights < np.inf)).all(-1) | invalid
    return invalid


def check_codes(data: Data) -> None:
    """Refuse concrete codes that are invalid. Traced ones give NaN results instead."""
    if is_traced(data.codes) or not (invalid := invalid_codes(data)).any():
        return
    *row, position = (int(i) for i in np.unravel_index(invalid.argmax(), invalid.shape))
    where = f" in row {', '.join(map(str, row))}" if row else ""
    code = f"The code {np.asarray(data.codes)[*row, position]} for {data.variables[position]!r}{where}"
    if position not in data._coded:
        raise EvidenceError(f"{code} must be -1, since that variable is not among `observed`.")
    raise EvidenceError(f"{code} is out of range: use 0 to {data._domain.sizes[position] - 1}, or -1.")


def _batch_shape(domain: Domain, columns: Columns, base: tuple[int, ...] = ()) -> tuple[int, ...]:
    shapes = {v: codes.shape for v, codes in columns.codes.items() if not isinstance(codes, int)}
    shapes |= {v: weights.shape[:-1] for v, weights in columns.weights.items()}
    for position, shape in shapes.items():
        try:
            base = base if shape == base else np.broadcast_shapes(base, shape)
        except ValueError:
            raise EvidenceError(
                f"The evidence on {domain.variables[position]!r} has batch shape {shape}, "
                f"which does not fit the {base} of the rest."
            ) from None
    return base


def _spread(weights: Mapping[int, AnyArray], shape: tuple[int, ...]) -> dict[int, AnyArray]:
    """Give every leaf the whole batch shape, so that `vmap` can map over all of them."""
    return {v: namespace(w).broadcast_to(w, (*shape, w.shape[-1])) for v, w in sorted(weights.items())}


def assemble(domain: Domain, columns: Columns) -> Data:
    shape = _batch_shape(domain, columns)
    # Each variable's codes lie together in memory, which is several times faster to fill, and to count.
    codes: AnyArray = np.full((len(domain.variables), *shape), MISSING, domain.code_dtype)
    for position, column in columns.codes.items():
        codes[position] = column
    if shape:
        codes = np.moveaxis(codes, 0, -1)
    return Data(codes, _spread(columns.weights, shape), domain, tuple(sorted(columns.codes)))


def _merge(data: Data, columns: Columns) -> Data:
    domain, xp = data._domain, namespace(data.codes)
    shape = _batch_shape(domain, columns, data.shape)
    old, new = xp.asarray(data.codes), assemble(domain, Columns(columns.codes)).codes
    factors = list(columns.weights.items())
    for position in set(columns.codes) & set(data._coded):
        before, after = old[..., position], new[..., position]
        agree = (before == MISSING) | (after == MISSING) | (before == after)
        if is_traced(agree) or not agree.all():
            factors.append((position, agree[..., None] * np.ones(domain.sizes[position], float_dtype())))
    weights = dict(data._weights)
    for position, factor in factors:
        held = weights.get(position, 1)
        weights[position] = namespace(held, factor).multiply(held, factor)
    codes = xp.broadcast_to(xp.where(old == MISSING, new, old), (*shape, len(domain.variables)))
    coded = tuple(sorted({*data._coded, *columns.codes}))
    return Data(codes, _spread(weights, shape), domain, coded, data._frame_kind)
