"""A move of the whole core at once, which can cross between islands that no block spans.

Mini-bucket elimination gives a proposal for the core. Each chain draws a few states from it, and picks among those
and its own by their importance weights. That leaves the posterior invariant however poor the proposal is (iterated
sampling importance resampling: Andrieu, Lee and Vihola, 2018).
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, Host, gather
from jbn._engine import Factor, strides_of
from jbn._engine.plan import Partition, Scope, partition, search_order
from jbn._runtime import check_cancelled, to_device
from jbn._sampling.bits import random_bits
from jbn._sampling.discrete.blocks.collapse import aligned, finite
from jbn._sampling.discrete.blocks.sweep import over_states
from jbn._sampling.discrete.colours import choose_state
from jbn._sampling.discrete.packing import padded
from jbn._sampling.parallel import varying

_PROPOSALS = 3
_MOST_VARIABLES = 512
"""Proposals for a larger core would hardly ever be taken."""


class Jumps(NamedTuple):
    """The buckets of the core, last first. A bucket's operands are factors and messages, padded with a constant."""

    logs: jax.Array
    """The constant 0, and then the operands."""
    variables: jax.Array
    """`[buckets, 2]`: the variable and its size."""
    operands: jax.Array
    """`[buckets, operands, 3]`: the first entry, the variable's stride, and whether it is a message."""
    given: jax.Array
    """`[buckets, operands, members, 2]`: a variable of an earlier bucket, and its stride."""

    @property
    def work(self) -> int:
        return (1 + _PROPOSALS) * self.given.size // 8


def plan_jumps(log_factors: Sequence[Factor], sizes: Sequence[int], budget: int, dtype: np.dtype[Any]) -> Jumps | None:
    """None if the core is too large, or no mini-buckets have at most `budget` entries in all."""
    scopes = [scope for scope, _ in log_factors]
    if len(set().union(*scopes)) > _MOST_VARIABLES:
        return None
    orders = [search_order(scopes, sizes, variant=variant).variables for variant in (1, 2, 3)]
    limits = (budget >> shift for shift in range(budget.bit_length()))
    tried = (partition(scopes, sizes, order, limit, np.inf) for limit in limits for order in orders)
    parts = min((parts for parts in tried if parts.entries <= budget), key=lambda parts: parts.num_splits, default=None)
    if parts is None:
        return None
    tensors = _with_messages(log_factors, sizes, parts)
    first_entries = np.cumsum([1, *(logs.size for _, logs in tensors)])
    variables, operands, given = [], [], []
    for v, bucket in reversed(parts.buckets.items()):
        members = [member for part in bucket for member in part.members]
        strides = [strides_of(tensors[i][0], sizes) for i in members]
        variables.append((v, sizes[v]))
        operands.append(
            [(first_entries[i], own.pop(v), i >= len(scopes)) for i, own in zip(members, strides, strict=True)]
        )
        given.append([list(own.items()) for own in strides])
    most, width = max(map(len, operands)), max(len(others) for bucket in given for others in bucket)
    return Jumps(
        to_device(np.concatenate([[0], *(logs.ravel() for _, logs in tensors)], dtype=dtype)),
        to_device(np.array(variables, np.int32)),
        to_device(padded(operands, most, (0, 0, 0))),
        to_device(padded([list(padded(bucket, width, (0, 0))) for bucket in given], most, np.zeros((width, 2)))),
    )


def _with_messages(log_factors: Sequence[Factor], sizes: Sequence[int], parts: Partition) -> list[Factor]:
    """The factors and then the messages of weighted mini-buckets with matched marginals (Liu and Ihler, 2011)."""
    tensors = list(log_factors)
    for v, bucket in parts.buckets.items():
        check_cancelled()
        shared = (v, *sorted(set.intersection(*(part.cluster for part in bucket)) - {v}))
        scopes: list[Scope] = [(*shared, *sorted(part.cluster.difference(shared))) for part in bucket]
        powers = [
            len(bucket) * reduce(np.add, (aligned(*tensors[member], scope) for member in part.members))
            for part, scope in zip(bucket, scopes, strict=True)
        ]
        if len(bucket) > 1:
            powers = [logs.reshape(*(sizes[u] for u in shared), -1) for logs in powers]
            marginals = [_log_sum(logs, -1)[..., None] for logs in powers]
            mean = sum(marginals) / len(bucket)
            powers = [logs + (mean - finite(own)) for logs, own in zip(powers, marginals, strict=True)]
        for logs, scope in zip(powers, scopes, strict=True):
            message = _log_sum(logs, 0).reshape([sizes[u] for u in scope[1:]]) / len(bucket)
            tensors.append((scope[1:], message - finite(message.max())))
    return tensors


def _log_sum(logs: Host, axis: int) -> Host:
    peaks = finite(logs.max(axis, keepdims=True))
    with np.errstate(divide="ignore"):
        sums: Host = peaks.squeeze(axis) + np.log(np.exp(logs - peaks).sum(axis))
    return sums


def jump(
    jumps: Jumps, most_states: int, seed: jax.Array, places: jax.Array, states: jax.Array, *, is_wide: bool
) -> jax.Array:
    """Move `states[variables, chains]`. `places` has each chain's index among all chains."""
    candidates = jnp.arange(1 + _PROPOSALS, dtype=np.int32)[:, None]

    def one_bucket(number: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        """Candidate 0 is the chain's own state, which is weighed like the others but not drawn."""
        states, log_weights = carry
        (variable, size), operands, given = gather((jumps.variables, jumps.operands, jumps.given), number)
        first, stride, is_message = operands.T[..., None, None]

        def drawn(options: AnyArray) -> tuple[jax.Array, jax.Array]:
            rows = first + (gather(states, given[..., 0]) * given[..., 1, None, None]).sum(1)
            terms = gather(jumps.logs, rows + jnp.minimum(options, size - 1)[:, None] * stride)
            logs = jnp.where(options < size, terms.sum(1), -jnp.inf)
            numbers = random_bits(seed, (1 + number) * len(candidates) + candidates, places)
            new = jnp.where(candidates == 0, states[variable], choose_state(logs, numbers))
            # The factors are in both the target and the proposal, so they cancel.
            messages = jnp.where((is_message > 0) & (options == new)[:, None], terms, 0).sum((0, 1))
            total = jax.nn.logsumexp(logs, 0)
            return new, jnp.where(total > -jnp.inf, total - messages, total)

        new, log_ratios = over_states(drawn, size, most_states, is_wide=is_wide)
        return lax.dynamic_update_index_in_dim(states, new, variable, 0), log_weights + log_ratios

    copies = jnp.repeat(states[:, None], len(candidates), 1)
    start = varying((copies, jnp.zeros(copies.shape[1:], jumps.logs.dtype)))
    proposed, log_weights = lax.fori_loop(0, len(jumps.variables), one_bucket, start)
    chosen = choose_state(log_weights, random_bits(seed, 0, places))
    return jnp.take_along_axis(proposed, chosen[None, None], 1)[:, 0]
