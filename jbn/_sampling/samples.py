"""Draws given evidence, and the estimates that they give."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._cpd import strides_of
from jbn._display import is_printable
from jbn._engine.plan import Scope
from jbn._errors import IntractableError
from jbn._model import domain_of, joint_positions, target_positions
from jbn._model.data import Cases, Data, FrameKind, as_data, cases_of
from jbn._model.results import JointMoments
from jbn._model.variables import Domain
from jbn._runtime import cached_jit, to_device
from jbn._sampling import tally
from jbn._sampling.estimates import Estimate, JointEstimate
from jbn._sampling.moments import joint_moments, moments_of
from jbn._sampling.request import for_each_case
from jbn._sampling.spreading import varying

MAX_JOINT_CELLS = 2**20

_TILE = 4096


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """Draws from a posterior. Every field starts with the batch axes of the evidence.

    >>> import jbn
    >>> samples = jbn.likelihood_weighting(jax.random.key(0), jbn.examples.sprinkler(), {"Wet": 1}, 100_000)
    >>> samples.data.codes.shape
    (100000, 4)
    >>> found = samples.marginals()
    >>> print(f"{found['Rain'][1]:.2f} +- {found.standard_errors['Rain'][1]:.3f}")
    0.71 +- 0.002
    """

    data: Data
    """Its codes are `[..., num_samples, variables]`, and -1 in a slot that could not be filled."""
    log_weights: jax.Array
    """`[..., num_samples]`. It is -inf in a slot that could not be filled."""
    ess: jax.Array
    """The effective sample size: how many independent draws would be as informative."""
    ok: jax.Array
    """False if the draws cannot support their standard errors, a slot is unfilled, or chains disagree."""
    log_evidence: jax.Array
    """An estimate of log P(evidence). Gibbs sampling has none, and gives NaN."""
    log_evidence_error: jax.Array
    """The standard error of `log_evidence`."""
    _allowed: jax.Array
    """For each state of each variable, whether the evidence allows it."""
    acceptance_rate: jax.Array | None = None
    """For rejection sampling, the share of the proposals that were accepted."""
    r_hat: jax.Array | None = None
    """For Gibbs sampling, `[..., variables]`: the largest split R-hat of any of each variable's states."""
    _chain_length: int = field(default=0, metadata={"static": True})

    def marginals(self, *, targets: str | Iterable[str] | None = None) -> Estimate:
        """Estimate the posterior of each target, or of every variable, with standard errors."""
        domain = domain_of(self.data)
        chosen = target_positions(domain, targets, continuous=True)
        positions, columns = domain.split(chosen)
        nothing = to_device(np.zeros((*self.ok.shape, 0), self.log_weights.dtype))
        probabilities, errors = _estimate(self, positions, False) if positions else (nothing, nothing)
        moments = spread = None
        if columns:
            moments, spread = moments_of(self.data.values[..., np.array(columns)], self.log_weights, self._chain_length)
        count = to_device(np.full(self.ok.shape, self.log_weights.shape[-1], np.int32))
        if self.acceptance_rate is not None:
            count = (self.log_weights == 0).sum(-1)
        asked, places = domain.select(chosen), {name: i for i, name in enumerate(domain.names)}
        r_hat = None if self.r_hat is None else self.r_hat[..., np.array([places[name] for name in asked.names])]
        diagnostics = self.log_evidence_error, self.ess, self.ok, count, self.acceptance_rate, r_hat, spread
        kind = cases_of(self.data).frame_kind
        return Estimate(probabilities, self.log_evidence, asked, kind, errors, *diagnostics, _continuous=moments)

    def query(self, targets: str | Iterable[str]) -> Any:
        """Estimate a joint posterior: a table with standard errors, or for continuous targets a mean and covariance."""
        positions, columns = joint_positions(domain_of(self.data), targets)
        if columns:
            names = tuple(domain_of(self.data).continuous[column] for column in columns)
            return JointMoments(
                *joint_moments(self.data.values[..., np.array(columns)], self.log_weights), variables=names
            )
        asked = domain_of(self.data).select(positions)
        if math.prod(asked.sizes) > MAX_JOINT_CELLS or len(positions) > 32:
            raise IntractableError(
                f"The joint of these {len(positions)} variables has {math.prod(asked.sizes):,} entries, and the limits "
                f"are {MAX_JOINT_CELLS:,} entries and 32 variables. For each variable's own posterior, use marginals."
            )
        leaves = [x.reshape(self.ok.shape + asked.sizes) for x in _estimate(self, positions, True)]
        return JointEstimate.tree_unflatten((asked, cases_of(self.data).frame_kind), leaves)

    def __repr__(self) -> str:
        if not is_printable(self.data.codes, self.ok):
            return f"Samples({self.data!r})"
        with np.printoptions(precision=1, suppress=True, threshold=8):
            summary = f"effective sample size {np.asarray(self.ess).round(1)}, ok {np.asarray(self.ok)}"
        return f"Samples of shape {self.data.shape}: {summary}\n{self.marginals()!r}"


@partial(cached_jit, static_argnums=(1, 2))
def _estimate(samples: Samples, positions: Scope, joint: bool) -> tuple[jax.Array, jax.Array]:
    one_case = partial(_estimate_case, domain_of(samples.data), positions, joint, samples._chain_length)
    by_case = samples.data.codes, samples.log_weights, samples.ess, samples._allowed
    found: tuple[jax.Array, jax.Array] = for_each_case(one_case, samples.ok.shape, *by_case)
    return found


def _estimate_case(
    domain: Domain, positions: Scope, joint: bool, chain_length: int, *arrays: jax.Array
) -> tuple[jax.Array, jax.Array]:
    codes, log_weights, ess, allowed = arrays
    sizes = tuple(domain.sizes[v] for v in positions)
    spans = [np.arange(domain.offsets[v], domain.offsets[v + 1]) for v in positions]
    if joint:
        allowed = reduce(lambda a, b: (a[:, None] & b).ravel(), (allowed[span] for span in spans))
    else:
        allowed = allowed[np.concatenate(spans)]
    count, size = len(codes), min(_TILE, len(codes))

    def tile(index: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The cells of some draws, their places, and their log weights. The last tile overlaps the one before."""
        start = jnp.minimum(index * size, count - size)
        states = jnp.maximum(lax.dynamic_slice_in_dim(codes, start, size)[:, np.array(positions)].T, 0).astype(np.int32)
        if joint:
            cells = (states * np.array(strides_of(sizes), np.int32)[:, None]).sum(0, keepdims=True)
        else:
            cells = states + (np.cumsum(sizes) - sizes).astype(np.int32)[:, None]
        places = start + jnp.arange(size)
        return cells, places, jnp.where(places < index * size, -jnp.inf, log_weights[places])

    def add_weights(index: jax.Array, sums: tally.Weights) -> tally.Weights:
        cells, _, logs = tile(index)
        return sums.plus(tally.Weights.of(cells, logs, len(allowed)))

    def add_visits(index: jax.Array, visits: jax.Array) -> jax.Array:
        cells, places, logs = tile(index)
        return visits + tally.count_visits(cells, places // chain_length, logs == 0, (len(visits), len(allowed)))

    tiles, dtype = -(-count // size), log_weights.dtype
    if chain_length:
        lengths = np.diff([*range(0, count, chain_length), count]).astype(dtype)
        visits = lax.fori_loop(0, tiles, add_visits, varying(jnp.zeros((len(lengths), len(allowed)), np.int32)))
        p, variances = tally.chain_estimate(jnp.where(visits.any(), visits.astype(dtype), jnp.nan), lengths)
        variances *= tally.student_factor(len(lengths)) ** 2
    else:
        p, variances = lax.fori_loop(0, tiles, add_weights, varying(tally.Weights.none(len(allowed), dtype))).estimate()
    uncertain = tally.uncertain_cells(allowed, (len(allowed),) if joint else sizes)
    return p.astype(dtype), tally.standard_errors(variances, ess, uncertain).astype(dtype)


def with_rows_of(evidence: Cases, samples: Samples) -> Samples:
    """Give samples from compiled code the kind of frame, and the index, of their evidence."""
    return replace(samples, data=as_data(replace(cases_of(samples.data), frame_kind=evidence.frame_kind)))


def complete_cases(domain: Domain, codes: jax.Array, frame_kind: FrameKind = "pandas") -> Cases:
    narrow = codes if codes.dtype == domain.code_dtype else codes.astype(domain.code_dtype)
    return Cases(narrow, {}, domain, tuple(range(len(domain.variables))), frame_kind)


def chain_length_of(samples: Samples) -> int:
    """The draws of each Gibbs chain, or 0 for independent draws."""
    return samples._chain_length
