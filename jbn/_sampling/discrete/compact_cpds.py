"""The probability that a compact CPD gives its child, with the auxiliary variables of its links summed out.

A Gibbs chain that drew those variables would be trapped by their zeros, and a weight that did would be noisy.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray
from jbn._model.layout import Decompositions, Structure
from jbn._runtime import barrier, cached, to_device
from jbn._sampling.discrete.packing import Table
from jbn._sampling.parallel import varying

_PAIRED_STATES, _PAIRED_ENTRIES = 4, 2**24
"""A sweep multiplies links in pairs if they have so few states, and so few entries for all chains together. That takes
more memory and arithmetic than following them in turn, and far fewer launches."""


class Links(NamedTuple):
    """The links of all compact CPDs. Each is a table P(output | output of the link before, one parent)."""

    links: jax.Array
    """`[links, 5]`: the first entry, the size of the input, the parent, its size, and the size of the output."""
    spans: jax.Array
    """`[CPDs, 3]`: the first and last link, and the child."""
    cpd_of: jax.Array
    """For each variable, the CPD that its table is a link of, or -1."""
    levels: jax.Array
    """The numbers up to the most states of any link."""


@cached
def links_of(structure: Structure, decompositions: Decompositions) -> Links | None:
    sizes, links, spans = structure.domain.sizes, list[tuple[int, ...]](), []
    cpd_of = np.full(len(sizes), -1)
    for number, outputs in enumerate(decompositions):
        spans.append((len(links), len(links) + len(outputs), outputs[-1]))
        cpd_of[list(outputs)] = number
        for i, v in enumerate(outputs):
            parent = structure.families[v][bool(i) : -1]
            before = sizes[outputs[i - 1]] if i else 1
            links.append((structure.offsets[v], before, *((*parent, sizes[parent[0]]) if parent else (0, 1)), sizes[v]))
    if not links:
        return None
    arrays = links, spans, cpd_of, range(max(link[-1] for link in links))
    return Links(*(to_device(np.array(array, np.int32)) for array in arrays))


def child_log_prob(
    compact: Links, log_entries: jax.Array, cpd: jax.Array, states: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    """log P(child | parents), for the states of any shape that `states(variable)` gives."""
    first, last, child = compact.spans[cpd]
    own = states(child)
    after = compact.levels.reshape(-1, *[1] * own.ndim)

    def follow(link: jax.Array, logs: jax.Array) -> jax.Array:
        start, inputs, parent, size, outputs = compact.links[link]
        steps = _transitions(log_entries, (start, inputs, size, outputs), states(parent), after)
        return jax.nn.logsumexp(logs[:, None] + steps, 0)

    logs = lax.fori_loop(first, last, follow, _before_any_link(after, own, log_entries.dtype))
    return jnp.take_along_axis(logs, own[None], 0)[0]


def link_shapes(links: Table, spans: Table) -> Table:
    """For each CPD, the number of its links and the most states of any."""
    return tuple((last - first, max(link[-1] for link in links[first:last])) for first, last, _ in spans)


def children_log_probs(
    compact: Links,
    log_entries: jax.Array,
    cpds: AnyArray,
    states: Callable[[jax.Array], jax.Array],
    length: int,
    most_states: int,
    *,
    may_pair: bool = False,
) -> jax.Array:
    """`child_log_prob` for an array of CPDs with at most `length` links, in a fixed number of steps.

    `states(variables)` adds an axis of samples to the shape of `cpds`, and so does the result. A CPD of -1 gives 0.
    """
    first, last, child = jnp.moveaxis(jnp.asarray(compact.spans)[cpds], -1, 0)
    own = states(child)
    after = jnp.arange(most_states, dtype=np.int32).reshape(-1, *[1] * own.ndim)

    def transitions(place: jax.Array) -> jax.Array:
        """Past a CPD's last link, the identity."""
        link = jnp.asarray(compact.links)[jnp.minimum(first + place, last - 1)]
        start, inputs, parent, size, outputs = jnp.moveaxis(link, -1, 0)[..., None]
        steps = _transitions(log_entries, (start, inputs, size, outputs), states(parent[..., 0]), after)
        return jnp.where((first + place < last)[..., None], steps, jnp.where(after[:, None] == after, 0, -jnp.inf))

    def follow(place: jax.Array, logs: jax.Array) -> jax.Array:
        return jax.nn.logsumexp(logs[:, None] + transitions(place), 0)

    if may_pair and most_states <= _PAIRED_STATES and length * most_states**2 * own.size <= _PAIRED_ENTRIES:
        products = jax.vmap(transitions)(jnp.arange(1 << (length - 1).bit_length(), dtype=np.int32))
        while len(products) > 1:
            left, right = barrier(products).reshape(-1, 2, *products.shape[1:]).swapaxes(0, 1)
            products = reduce(jnp.logaddexp, (left[:, :, k, None] + right[:, None, k] for k in range(most_states)))
        logs = products[0, 0]
    else:
        logs = lax.fori_loop(0, length, follow, _before_any_link(after, own, log_entries.dtype))
    return jnp.where((cpds >= 0)[..., None], jnp.take_along_axis(logs, own[None], 0, mode="clip")[0], 0)


def _transitions(log_entries: jax.Array, link: tuple[jax.Array, ...], parent: jax.Array, after: jax.Array) -> jax.Array:
    """`[inputs, outputs, ...]`: a link's log-probabilities at these states of its parent, padded with -inf."""
    (start, inputs, size, outputs), before = link, after[:, None]
    entries = start + (before * size + jnp.minimum(parent, size - 1)) * outputs + after
    return jnp.where((before < inputs) & (after < outputs), log_entries.at[entries].get(mode="clip"), -jnp.inf)


def _before_any_link(after: jax.Array, own: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    return varying(jnp.broadcast_to(jnp.where(after == 0, 0, -jnp.inf), (len(after), *own.shape)).astype(dtype))
