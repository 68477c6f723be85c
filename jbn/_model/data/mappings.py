"""From the labels in mappings and frames to codes and likelihood weights."""

import itertools
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, real_array
from jbn._errors import EvidenceError, listing, unknown_variable, warn
from jbn._model.data import frames
from jbn._model.data.alignment import aligned_columns
from jbn._model.data.columns import labels_of, labels_of_each
from jbn._model.data.numeric_cells import first_row, measurements, plain_numbers
from jbn._model.data.row_index import FrameKind, RowIndex, is_pandas
from jbn._model.data.validity import valid_weights
from jbn._model.variables.domain import Domain
from jbn._model.variables.labels import MISSING, is_missing

_READ_AS_NULL = frozenset({"None", "NA", "N/A", "n/a", "NULL", "null", "NaN", "nan", "<NA>", "#N/A", "#NA"})
_INVALID = -2
_WITHOUT_INDEX = frozenset({str, int, float, bool, list, np.ndarray, type(None)})


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Likelihood:
    """Virtual evidence: `weights[..., s]` is proportional to P(what was seen | the variable is in state s).

    The weights may be traced and differentiated, and need not sum to 1. Give logits and log-densities as
    `log_weights` instead, which have no limit of range. There, -inf rules a state out.

    >>> import jbn
    >>> jbn.query(jbn.examples.sprinkler(), "Rain", {"Rain": Likelihood([1, 3])})
    Rain  value
    0     0.25
    1     0.75
    >>> jbn.log_prob(jbn.examples.sprinkler(), {"Rain": Likelihood(log_weights=[-5000, -5000])}).item()
    -5000.0
    """

    weights: Any = None
    log_weights: Any = field(default=None, kw_only=True)


@dataclass
class Columns:
    """Each variable's evidence, with its own batch shape. `values` are by column, and the others by position."""

    codes: dict[int, int | Host] = field(default_factory=dict)
    weights: dict[int, AnyArray] = field(default_factory=dict)
    """Likelihoods, `[..., states]`."""
    values: dict[int, AnyArray] = field(default_factory=dict)
    index: RowIndex | None = None
    logged: set[int] = field(default_factory=set)
    """The positions whose weights are logarithms."""


def mapping_columns(
    domain: Domain, mapping: Mapping[Any, object], lenient: Container[int] = (), beside: FrameKind = "pandas"
) -> Columns:
    """Encode a mapping, every key of which must name a variable. `beside` is the kind of the cases that it adds to."""
    if codes := domain.exact_codes(mapping):
        return Columns({**codes})
    encoded = Columns()
    if not _WITHOUT_INDEX.issuperset(map(type, mapping.values())):
        mapping, encoded.index = aligned_columns(mapping, beside)
    for position, value in match_headers(domain, mapping.items(), strict=True).items():
        if position >= len(domain.variables):
            encoded.values[position - len(domain.variables)] = _values(domain.by_position[position], value)
        elif isinstance(value, (str, int, float)) and position not in lenient:
            encoded.codes[position] = domain.code(position, value)
        elif isinstance(value, Likelihood):
            encoded.weights[position] = _likelihood(domain, position, value)
            if value.log_weights is not None:
                encoded.logged.add(position)
        elif isinstance(value, set | frozenset):
            encoded.weights[position] = _one_of(domain, position, value)
        else:
            encoded.codes[position] = _column(domain, position, value, position in lenient)
    return encoded


def frame_columns(domain: Domain, frame: Any, lenient: Container[int] = ()) -> Columns:
    """Encode the columns of a frame that name variables, and ignore the others."""
    matched = match_columns(domain, frame)
    count = len(domain.variables)
    values = {v - count: _values(domain.by_position[v], column) for v, column in matched.items() if v >= count}
    by_number = {v: column for v, column in matched.items() if v < count and domain.matcher(v).bins}
    labelled = [v for v in matched if v < count and v not in by_number]
    labels = zip(labelled, labels_of_each([(domain.variables[v], matched[v]) for v in labelled]), strict=True)
    cells = itertools.chain(by_number.items(), labels)
    return Columns({v: _column(domain, v, column, v in lenient) for v, column in cells}, {}, values)


def match_columns(domain: Domain, frame: Any, ignored: Container[object] = ()) -> dict[int, Any]:
    named = list(frames.columns(frame))
    matched = match_headers(domain, (item for item in named if item[0] not in ignored), strict=False)
    if not matched:
        raise EvidenceError(
            f"No column names a variable. The columns are {listing([header for header, _ in named])}; "
            f"the variables are {listing(domain.names)}."
        )
    return matched


def match_headers(domain: Domain, items: Iterable[tuple[object, Any]], *, strict: bool) -> dict[int, Any]:
    matched: dict[int, Any] = {}
    headers: dict[int, object] = {}
    for header, value in items:
        positions = domain.headers.matches(header)
        if len(positions) > 1:
            names = listing([domain.by_position[position] for position in positions])
            raise EvidenceError(f"{header!r} could name any of the variables {names}. Spell it exactly.")
        if not positions and strict:
            raise unknown_variable(header, domain.names)
        for position in positions:
            if position in matched:
                raise EvidenceError(
                    f"Both {headers[position]!r} and {header!r} name the variable "
                    f"{domain.by_position[position]!r}. Keep one."
                )
            matched[position], headers[position] = value, header
    return matched


def _values(variable: str, column: object) -> AnyArray:
    if isinstance(column, Likelihood | set | frozenset):
        raise EvidenceError(f"{variable!r} is continuous, so it takes numbers, and no set or Likelihood.")
    return measurements(variable, column)


def binned(domain: Domain, position: int, numbers: AnyArray, lenient: bool = False) -> AnyArray:
    """The codes of numbers, for a variable whose states are intervals."""
    bins = domain.matcher(position).bins
    assert bins is not None
    codes = bins.codes(numbers, MISSING if lenient else _INVALID).astype(domain.code_dtype)
    if not is_traced(codes) and (invalid := codes == _INVALID).any():
        domain.code(position, numbers.flat[invalid.argmax()], first_row(invalid))
    return codes


def _column(domain: Domain, position: int, column: object, lenient: bool) -> Host:
    if domain.matcher(position).bins and isinstance(numbers := plain_numbers(column), np.ndarray):
        return np.asarray(binned(domain, position, numbers, lenient))
    labels = labels_of(domain.variables[position], column)
    distinct, places, from_frame = labels.distinct, labels.places, labels.from_frame
    lookup = np.full(len(distinct) + 1, MISSING, domain.code_dtype)
    for place, label in enumerate(distinct):
        try:
            lookup[place] = domain.code(position, label)
        except EvidenceError:  # a fault only if a row uses it, and a masked cell or a spare category has no row
            lookup[place] = MISSING if lenient else _INVALID
    codes = np.asarray(lookup.take(places))
    if _INVALID in lookup and (invalid := codes == _INVALID).any():
        domain.code(position, distinct[places.flat[invalid.argmax()]], first_row(invalid))
    if codes.ndim and not _READ_AS_NULL.isdisjoint(domain.states[position]):
        # A None in a list is deliberate. A NaN there may be a label that pandas read as a null.
        nulls = [
            place
            for place, label in enumerate(distinct)
            if is_missing(label) and not isinstance(label, str) and (from_frame or label is not None)
        ]
        if np.isin(places, [*nulls, -1] if from_frame else nulls).any():
            _warn_of_lost_state(domain, position, codes)
    return codes


def _warn_of_lost_state(domain: Domain, position: int, codes: Host) -> None:
    states = domain.states[position]
    if lost := [state for code, state in enumerate(states) if state in _READ_AS_NULL and code not in codes]:
        warn(
            f"{domain.variables[position]!r} has the state {lost[0]!r}, and its column has nulls but never that "
            "label. Nulls count as unobserved. If pandas read the file, read it with keep_default_na=False."
        )


def _one_of(domain: Domain, position: int, labels: Iterable[object]) -> Host:
    codes = [domain.code(position, label) for label in labels]
    if MISSING in codes:
        raise EvidenceError(f"The set of labels for {domain.variables[position]!r} holds a null or empty one.")
    weights = np.zeros(domain.sizes[position])
    weights[codes] = 1
    return weights


def _in_state_order(domain: Domain, position: int, weights: Any) -> Any:
    """Reorder a series whose index, or a frame whose columns, name each state once. Other labels mean nothing."""
    if not is_pandas(weights) or RowIndex.of(labels := weights.axes[-1]).is_default:
        return weights
    prefix = f"{domain.variables[position]}="  # as in the headers of `to_frame`
    try:
        codes = [domain.code(position, x.removeprefix(prefix) if isinstance(x, str) else x) for x in labels]
    except EvidenceError:
        return weights
    return weights.take(np.argsort(codes), axis=weights.ndim - 1) if sorted(codes) == [*range(len(codes))] else weights


def _likelihood(domain: Domain, position: int, likelihood: Likelihood) -> AnyArray:
    name, size = domain.variables[position], domain.sizes[position]
    is_log = likelihood.log_weights is not None
    if is_log and likelihood.weights is not None:
        raise EvidenceError(f"The likelihood of {name!r} has both weights and log_weights. Give one of them.")
    given = likelihood.log_weights if is_log else likelihood.weights
    if (weights := real_array(_in_state_order(domain, position, given))) is None:
        raise EvidenceError(f"The likelihood of {name!r} must be a rectangular array of real numbers.")
    weights = weights.astype(jnp.result_type(weights, float) if is_traced(weights) else np.float64)
    if weights.shape[-1:] != (size,):
        raise EvidenceError(
            f"The likelihood of {name!r} has shape {weights.shape}, but needs a last axis of {size}: "
            f"one weight for each of {listing(domain.states[position])}."
        )
    if not is_traced(weights) and not valid_weights(weights, is_log).all():
        raise EvidenceError(
            f"The log_weights of {name!r} must be finite or -inf."
            if is_log
            else f"The likelihood of {name!r} must be finite and not negative. For logits, use log_weights."
        )
    return weights
