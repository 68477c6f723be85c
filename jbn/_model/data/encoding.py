"""Turning evidence of any form into `Cases` over a network's variables."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, as_array, broadcast_to, filled, float_dtype, is_traced, namespace, real_array
from jbn._errors import ArgumentError, EvidenceError, class_text, listing
from jbn._model.data import frames
from jbn._model.data.alignment import aligned
from jbn._model.data.cases import Cases, assemble, with_values
from jbn._model.data.data import Encoded, Evidence, cases_of
from jbn._model.data.mappings import binned, frame_columns, mapping_columns
from jbn._model.data.numeric_cells import plain_numbers
from jbn._model.data.row_index import broadcast, index_of
from jbn._model.data.validity import check_codes, invalid_codes
from jbn._model.variables.domain import Domain
from jbn._model.variables.labels import MISSING
from jbn._runtime import eager_jit, follows_device, is_on_accelerator


def encode(domain: Domain, evidence: Evidence, lenient: Container[int] = ()) -> Cases:
    """Turn evidence of any form into checked `Cases` over `domain`.

    For the variables in `lenient`, a label that names no state is unobserved.
    """
    if isinstance(evidence, Encoded):
        check_codes(data := cases_of(evidence))
        return data if data.domain is domain else _align(data, domain)
    if evidence is None or isinstance(evidence, Mapping):
        return assemble(domain, mapping_columns(domain, evidence or {}, lenient))
    if library := frames.frame_kind(evidence):
        data = assemble(domain, frame_columns(domain, evidence, lenient))
        return replace(data, frame_kind=index_of(evidence) or library)
    advice = " For an array of positions, use net.from_codes(codes)."
    raise ArgumentError(
        f"Evidence must be a mapping, a data frame (pandas, Polars or Arrow) or Data, "
        f"not {class_text(evidence)}.{frames.advice_on_series(evidence) or advice}"
    )


def from_codes(domain: Domain, codes: object, values: object, observed: str | Iterable[str] | None) -> Cases:
    """Check an array of positions and one of values, and wrap them."""
    index, value_index = (index_of(x) if frames.frame_kind(x) else None for x in (codes, values))
    if index and value_index:
        values = aligned(values, index.labels, "the values", "the codes")
    if isinstance(codes, np.ma.MaskedArray):
        codes = np.where(codes.mask, np.int8(MISSING), codes.data)
    array: AnyArray = codes
    if not is_on_accelerator(array) or array.ndim < 2 or array.dtype.kind not in "iu" or domain.continuous:
        array = np.full(len(domain.variables), MISSING) if codes is None else real_array(codes)
    if array is None:
        raise EvidenceError("Codes must be a rectangular array of integers. For labels, use net.encode.")
    if array.dtype.kind not in "iu" and array.size != 0:
        raise EvidenceError(f"Codes must be integers, not {array.dtype}. For labels, use net.encode.")
    if array.shape[-1:] != (len(domain.variables),):
        raise EvidenceError(
            f"Codes of shape {array.shape} need a last axis of {len(domain.variables)}: one for each discrete variable."
        )
    numbers = np.full(len(domain.continuous), np.nan) if values is None else plain_numbers(values)
    if numbers is None or numbers.shape[-1:] != (len(domain.continuous),):
        raise EvidenceError(
            f"`values` must be numbers with a last axis for the continuous variables, {listing(domain.continuous)}."
            if domain.continuous
            else "`values` holds continuous variables, and this network has none."
        )
    if observed is None:
        observed = (() if codes is None else domain.variables) + (() if values is None else domain.continuous)
    maybe_observed, maybe_measured = domain.split(sorted(domain.positions(observed, continuous=True)))
    data = Cases(array, {}, domain, maybe_observed)
    if domain.continuous:
        try:
            shape = jnp.broadcast_shapes(array.shape[:-1], numbers.shape[:-1])
        except ValueError:
            raise EvidenceError(f"Codes of shape {array.shape} and values of {numbers.shape} differ in rows.") from None
        numbers = numbers.astype(float_dtype(numbers.dtype) if is_traced(numbers) else np.float64)
        array, numbers = (broadcast_to(x, (*shape, x.shape[-1])) for x in (array, numbers))
        data = replace(data, codes=array, values=numbers, maybe_measured=maybe_measured)
    check_codes(data)
    if index := index or value_index:
        data = replace(data, frame_kind=broadcast(index, index.shape, data.shape))
    return data if is_traced(array) and array.size != 0 else replace(data, codes=_cast(array, domain.code_dtype))


@partial(follows_device, static_argnums=1)
def _cast(array: AnyArray, dtype: np.dtype[Any]) -> AnyArray:
    return array.astype(dtype)


def _align(data: Cases, domain: Domain) -> Cases:
    """Re-express data that was encoded for another network, by name and label."""
    if strange := [name for name in data.observed if name not in domain]:
        raise EvidenceError(f"The data observes {strange[0]!r}, which is not a variable of this network.")
    if data.is_on_accelerator and not domain.continuous:
        return replace(_align_codes_on_accelerator(data.without_index(), domain), frame_kind=data.frame_kind)
    recoded, values = _align_codes(data, domain), {}
    for source in data.maybe_measured:
        name, numbers = data.domain.continuous[source], as_array(data.values)[..., source]
        if (column := domain.column(name)) is not None:
            values[column] = numbers
        elif domain.matcher(position := domain.position(name)).bins:
            bins, is_position = binned(domain, position, numbers), np.arange(len(domain.sizes)) == position
            codes = namespace(bins, recoded.codes).where(is_position, bins[..., None], recoded.codes)
            recoded = replace(recoded, codes=codes, maybe_observed=tuple(sorted({*recoded.maybe_observed, position})))
        else:
            raise EvidenceError(f"{name!r} is continuous in the data, and discrete in this network.")
    return with_values(recoded, values)


def _align_codes(data: Cases, domain: Domain) -> Cases:
    """The discrete part of `_align`."""
    if not data.maybe_observed and not data.likelihoods:
        blank: AnyArray = filled((*data.shape, len(domain.variables)), MISSING, domain.code_dtype)
        return Cases(blank, {}, domain, (), data.frame_kind)
    # The new code of variable v is recode[v, old code of sources[v]]. The last column keeps -1 as it is.
    width = max(data.domain.sizes)
    sources = np.zeros(len(domain.variables), np.int32)
    recode = np.full((len(domain.variables), width + 1), MISSING, np.int32)
    maybe_observed, weights = [], {}
    for source in sorted({*data.maybe_observed, *data.likelihoods}):
        name, labels = data.domain.variables[source], data.domain.states[source]
        if domain.column(name) is not None:
            raise EvidenceError(f"{name!r} is discrete in the data, and continuous in this network.")
        position = domain.position(name)
        states = domain.states[position]
        if not set(labels) <= set(states) or (source in data.likelihoods and len(labels) < len(states)):
            raise EvidenceError(
                f"{name!r} has the states {listing(labels)} in the data but {listing(states)} in this network. "
                "Encode the labels with this network."
            )
        if source in data.maybe_observed:
            maybe_observed.append(position)
            sources[position] = source
            recode[position, : len(labels)] = [states.index(label) for label in labels]
        if source in data.likelihoods:
            weights[position] = as_array(data.likelihoods[source])[..., np.array([*map(labels.index, states)])]
    xp = namespace(data.codes)
    codes = xp.asarray(recode)[np.arange(len(sources)), xp.asarray(data.codes)[..., sources]]
    if is_traced(codes):  # an invalid code must stay invalid
        codes = xp.where(invalid_codes(data).any(-1, keepdims=True), MISSING - 1, codes)
    logged = tuple(sorted(domain.position(data.domain.variables[source]) for source in data.in_log_space))
    return Cases(
        codes,
        dict(sorted(weights.items())),
        domain,
        tuple(sorted(maybe_observed)),
        data.frame_kind,
        in_log_space=logged,
    )


_align_codes_on_accelerator = eager_jit(_align_codes, static_argnums=1)
