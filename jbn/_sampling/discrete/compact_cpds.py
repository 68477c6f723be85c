"""The probability that a compact CPD gives its child, with the auxiliary variables of its links summed out.

A Gibbs chain that drew those variables would be trapped by their zeros, and a weight that did would be noisy.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._model.layout import Decompositions, Structure
from jbn._runtime import cached, to_device
from jbn._sampling.parallel import varying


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
    before = after[:, None]

    def follow(link: jax.Array, logs: jax.Array) -> jax.Array:
        start, inputs, parent, size, outputs = compact.links[link]
        entries = start + (before * size + jnp.minimum(states(parent), size - 1)) * outputs + after
        steps = jnp.where((before < inputs) & (after < outputs), log_entries.at[entries].get(mode="clip"), -jnp.inf)
        return jax.nn.logsumexp(logs[:, None] + steps, 0)

    start = jnp.broadcast_to(jnp.where(after == 0, 0, -jnp.inf), (len(after), *own.shape)).astype(log_entries.dtype)
    return jnp.take_along_axis(lax.fori_loop(first, last, follow, varying(start)), own[None], 0)[0]
