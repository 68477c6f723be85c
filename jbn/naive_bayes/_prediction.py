"""Prediction as a sum of logarithms, with no plan and no compilation. It is in float64, unless something is traced."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, Host, as_array, is_traced, log_of, may_be_set, namespace, stop_gradients
from jbn._budget import MEMORY_BUDGET
from jbn._errors import ArgumentError, ModelError, listing
from jbn._exact import case_chunks, impossible_evidence
from jbn._gaussian import Block, Selection, blocks_of, condition_groups, prefer_point_masses
from jbn._model import Network, NetworkParts, directed_domain_of, domain_of, dtype_of, parts_of
from jbn._model.data import Cases, Evidence, encode, invalid_cases
from jbn._model.layout import Regressions, Structure
from jbn._model.results import Marginals
from jbn._runtime import cached, to_device

Unseen: TypeAlias = Literal["error", "missing"]

_CHUNK_CELLS = 2**17
"""Rows times features in one chunk, so that its terms stay in the processor's cache."""

_GRID = 16
"""Multiples of its inverse add up without rounding in float32, as far as 2^20."""


def predict(net: Network, data: Evidence, *, unseen: Unseen = "error") -> Marginals:
    """Return the posterior of the class, given whichever features each row has. A column of the class is ignored.

    A label that the network does not have is an error, or with `unseen="missing"` is treated as unobserved.

    >>> import jbn
    >>> predict(jbn.examples.flu(), {"Fever": [0, 1, None], "Cough": 1})
    case  Flu=0     Flu=1
    0     0.99397   0.00603009
    1     0.526066  0.473934
    2     0.985207  0.0147929
    """
    encoded = features_of(net, data, unseen)
    logs, log_evidence = normalized(net, encoded)
    if is_traced(logs):  # XLA on a CPU can compile exp(where(flag, nan, x)) to garbage, so NaN goes in afterwards
        answered = jnp.isfinite(log_evidence)[..., None]
        posterior = jnp.where(answered, jnp.exp(jnp.where(answered, logs, 0)), np.nan)
    else:
        posterior = np.exp(logs)
    classes = encoded.domain.select([class_position(net)])
    return Marginals(_result(net, posterior), _result(net, log_evidence), classes, encoded.frame_kind)


def log_posterior(net: Network, data: Evidence, *, unseen: Unseen = "error") -> jax.Array:
    """Return log P(class | features), `[..., classes]`. It is finite even where `predict` underflows to 0.

    >>> import jbn
    >>> print(np.array(log_posterior(jbn.examples.flu(), {"Fever": 0, "Cough": 1})).round(3))
    [-0.006 -5.111]
    """
    return _result(net, normalized(net, features_of(net, data, unseen))[0])


def contributions(net: Network, data: Evidence, *, unseen: Unseen = "error") -> dict[str, jax.Array]:
    """Return what each variable adds to the log odds of each class against the first, as `[..., classes]`.

    A feature adds its log-likelihood ratio, or 0 if it is missing. The entry of the class holds the prior log odds.
    Together they sum to the posterior log odds.

    >>> import jbn
    >>> parts = contributions(jbn.examples.flu(), {"Fever": 0, "Cough": 1})
    >>> {name: round(float(part[1]), 2) for name, part in parts.items()}
    {'Flu': -6.91, 'Fever': -0.91, 'Cough': 2.71}
    """
    encoded = features_of(net, data, unseen)
    parts = parts_of(net)
    table, starts = _log_table(parts)
    xp = namespace(table, *jax.tree.leaves((net, encoded)))
    terms = xp.asarray(table)[xp.asarray(_hard_codes(encoded)) + starts]
    soft = dict(_virtual_terms(parts, encoded)) | dict(_continuous_terms(parts, encoded))
    positions = parts.domain.positions(net.variables, continuous=True)
    by_variable = [soft[v] if v in soft else terms[..., v, :] for v in positions]
    invalid = invalid_cases(encoded)[..., None] | parts.is_invalid
    with np.errstate(invalid="ignore"):
        odds = [xp.where(invalid, np.nan, xp.where(np.arange(t.shape[-1]), t - t[..., :1], 0)) for t in by_variable]
    return {name: _result(net, part) for name, part in zip(net.variables, odds, strict=True)}


def class_position(net: Network) -> int:
    directed_domain_of(net, continuous=True)
    if (parts := parts_of(net)).structure.forms:
        raise ModelError("The fast path is for tables. For a network with compact CPDs, use jbn.marginals.")
    return _class_position(parts.regressions)


@cached
def _class_position(structure: Structure | Regressions) -> int:
    names, root = structure.domain.by_position, structure.domain.position(structure.dag.order[0])
    for v, family in enumerate(structure.families):
        if v != root and family != (root, v):
            parents = listing([names[parent] for parent in family[:-1]]) or "none"
            raise ModelError(
                f"In naive Bayes the class is the only parent of every feature, but {names[root]!r} is a root and the "
                f"parents of {names[v]!r} are {parents}. For any other network, use jbn.marginals.",
                variable=names[v],
            )
    return root


def features_of(net: Network, data: Evidence, unseen: Unseen) -> Cases:
    """Encode the data, without any evidence on the class."""
    if unseen not in ("error", "missing"):
        raise ArgumentError(f"unseen must be 'error' or 'missing', not {unseen!r}.")
    label = class_position(net)
    encoded = encode(domain_of(net), data, range(len(net.variables)) if unseen == "missing" else [label])
    return encoded.without((label,)) if label in encoded.maybe_observed or label in encoded.likelihoods else encoded


def normalized(net: Network, data: Cases) -> tuple[AnyArray, AnyArray]:
    """Return log P(class | features) and log P(features). An impossible row has NaN and -inf, and no gradient."""
    logs, offset = log_joint(net, data)
    xp = namespace(logs)
    peak = xp.moveaxis(logs, -1, 0).max(0, keepdims=False)[..., None]
    ruled_out = peak == -np.inf
    if not data.shape and not is_traced(logs) and ruled_out.all():
        raise impossible_evidence(data)
    logs = xp.where(ruled_out, 0, logs - xp.where(ruled_out, 0, peak))
    total = xp.log(xp.exp(logs).sum(-1, keepdims=True))
    return xp.where(ruled_out, np.nan, logs - total), xp.where(ruled_out, -np.inf, offset + peak + total)[..., 0]


def log_joint(net: Network, data: Cases) -> tuple[AnyArray, AnyArray]:
    """log P(class, features) as the sum of `[..., classes]` and a constant offset for each row.

    Evidence on the class is ignored.
    """
    if not (parts := parts_of(net)).regressions.of:
        return _log_joint_of_tables(parts, data)
    measured, invalid = _log_densities(parts, data.flat()), invalid_cases(data)[..., None] | parts.is_invalid
    logs, offset = _log_joint_of_tables(parts, data.discrete())
    total = logs + measured.reshape(*data.shape, measured.shape[1])
    return namespace(total, invalid).where(invalid, np.nan, total), offset


def _log_joint_of_tables(parts: NetworkParts, data: Cases) -> tuple[AnyArray, AnyArray]:
    table, starts = _log_table(parts)
    codes = _hard_codes(data).reshape(-1, len(starts)).T
    starts = starts[:, None]
    logs: AnyArray
    offset: AnyArray = np.zeros(1, table.dtype)
    if is_traced(table, codes):
        logs, offset = _relative_sums(jnp.asarray(table)[codes + starts])
        offset = offset.reshape(*data.shape, 1)
    else:
        logs, size = np.empty((codes.shape[1], table.shape[1])), max(_CHUNK_CELLS // len(starts), 1)
        for rows in (slice(start, start + size) for start in range(0, len(logs), size)):
            table.take(codes[:, rows] + starts, 0).sum(0, out=logs[rows])
    logs = logs.reshape(*data.shape, table.shape[1])
    for v, term in _virtual_terms(parts, data):
        if v != _class_position(parts.structure):
            logs = namespace(logs, term).add(logs, term)
    invalid = invalid_cases(data)
    return jnp.where(invalid[..., None], np.nan, logs) if may_be_set(invalid) else logs, offset


def _relative_sums(terms: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Sum `[features, rows, classes]` over the features. Return each row's sums less an offset, and that offset.

    Thousands of logarithms add up to a float32 with no digits left for the odds. So each is split into a coarse part,
    whose sum is exact, and a remainder, whose sum is small.
    """
    coarse = jax.lax.stop_gradient(jnp.where(jnp.isfinite(terms), jnp.round(terms * _GRID) / _GRID, 0))
    exact, rest = coarse.sum(0), (terms - coarse).sum(0)
    offset = jnp.where(jnp.isfinite(rest), exact, exact.min(-1, keepdims=True)).max(-1, keepdims=True)
    return exact - offset + rest, offset


def _blocks(parts: NetworkParts) -> list[Block]:
    return blocks_of(parts.regressions, Selection(frozenset(parts.regressions.of), frozenset()), MEMORY_BUDGET)


def _log_densities(parts: NetworkParts, cases: Cases) -> AnyArray:
    """log p(continuous features | class), `[cases, classes]`."""
    label, flat, pieces = _class_position(parts.regressions), parts.checked_coefficients, []
    traced = parts.is_traced or cases.is_traced
    for rows in [slice(None)] if traced else case_chunks(_blocks(parts), len(cases), "nothing"):
        chunk = cases.rows(rows).without((label,))
        logs = condition_groups(parts.expansion, _blocks(parts), (), flat, chunk, "nothing", parts.dtype).logs
        pieces.append(logs.get((label,), np.zeros((parts.domain.sizes[label], len(chunk)), parts.dtype)).T)
    return namespace(*pieces).concatenate(pieces)


def _continuous_terms(parts: NetworkParts, data: Cases) -> Iterator[tuple[int, AnyArray]]:
    """Each continuous feature's position, with its log density `[..., classes]`."""
    if not parts.regressions.of:
        return
    cases, scope = data.flat(), (_class_position(parts.regressions),)
    flat = parts.checked_coefficients
    for part in condition_groups(parts.expansion, _blocks(parts), (), flat, cases, "nothing", parts.dtype).parts:
        for g, column in enumerate(part.block.columns[:, 0].tolist()):
            masses = None if part.masses is None else part.masses[g]
            logs = prefer_point_masses(part.logs[g], masses, scope, parts.expansion, cases)
            yield len(parts.domain.variables) + column, logs.T.reshape(*data.shape, len(logs))


@cached
def _log_table_index(structure: Structure) -> tuple[Host, Host]:
    """The index of `_log_table` into the network's entries, which are followed by a 1, and its `starts`."""
    label, total = _class_position(structure), structure.offsets[-1]
    classes, blocks = structure.domain.sizes[label], list[Host]()
    for v, size in enumerate(structure.domain.sizes):
        places = np.arange(structure.offsets[v], structure.offsets[v + 1]).reshape(classes, -1).T
        blocks += [places.repeat(size + 1, 0)] if v == label else [np.full((1, classes), total), places]
    return np.concatenate(blocks), np.array(structure.domain.offsets[:-1]) + np.arange(1, len(structure.families) + 1)


def _log_table(parts: NetworkParts) -> tuple[AnyArray, Host]:
    """Return `table[rows, classes]` and `starts`. Row `starts[v] + code` is log P(v = code | class).

    The row for a feature's code -1, which means missing, holds zeros. Every row of the class holds its log prior.
    """
    entries, (index, starts) = parts.entries, _log_table_index(parts.structure)
    return log_of(namespace(entries).append(entries, 1))[index], starts


def _hard_codes(data: Cases) -> AnyArray:
    """The codes, with -1 for each variable that has virtual evidence."""
    return as_array(data.without(tuple(data.likelihoods)).codes if data.likelihoods else data.codes)


def _virtual_terms(parts: NetworkParts, data: Cases) -> Iterator[tuple[int, AnyArray]]:
    """Each variable v with a likelihood L, and log sum_x L(x) P(v = x | class), `[..., classes]`."""
    structure = parts.structure
    for v, likelihood in data.likelihoods.items():
        table = parts.entries[structure.span(v)].reshape(-1, structure.domain.sizes[v])
        xp = namespace(table, likelihood, data.codes)
        codes = xp.asarray(data.codes)[..., v, None]
        allowed = (codes < 0) | (codes == np.arange(table.shape[1]))
        if v in data.in_log_space:
            logs = xp.where(allowed, likelihood, -np.inf)[..., None, :] + log_of(table)
            peak = stop_gradients(logs).max(-1, keepdims=True)
            shift = xp.where(peak == -np.inf, 0, peak)
            yield v, log_of(xp.exp(logs - shift).sum(-1)) + shift[..., 0]
        else:
            likelihood = xp.where(allowed, likelihood, 0)
            peak = stop_gradients(likelihood).max(-1, keepdims=True)
            unit = xp.where(peak == 0, 1, peak)
            yield v, log_of(((likelihood / unit)[..., None, :] * table).sum(-1)) + xp.log(unit)


def _result(net: Network, array: AnyArray) -> jax.Array:
    return to_device(array.astype(dtype_of(net)))
