"""Random numbers for the inner loops of the samplers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray
from jbn._runtime import barrier, rotate_left, threefry

RANGE = 2**31
"""Random numbers are integers below this."""


def seed_of(key: jax.Array) -> jax.Array:
    return jax.random.bits(key, (2,), np.uint32)


def random_bits(seed: jax.Array, stream: AnyArray, places: jax.Array) -> jax.Array:
    """The numbers below `RANGE` at these places of a stream. Each pair of a seed and a stream has its own."""
    x, y = threefry(seed, places.astype(np.uint32), jnp.asarray(stream).astype(np.uint32))
    return (x ^ y) >> 1


class Generators(NamedTuple):
    """A xoshiro128++ generator (Blackman and Vigna, 2021) for each sample of a tile.

    A number takes 10 operations, and one from Threefry over 100.
    """

    a: jax.Array
    b: jax.Array
    c: jax.Array
    d: jax.Array

    @staticmethod
    def seeded(seed: jax.Array, places: jax.Array) -> "Generators":
        """Threefry starts them at unrelated points of their period, which is 2^128 - 1."""
        x, y = threefry(seed, places.astype(np.uint32), jnp.arange(4, dtype=np.uint32)[:, None])
        # The barrier keeps one copy of the rounds, and not one for each word, which would be slow to compile.
        return Generators(*barrier(x ^ y))

    def next(self) -> tuple["Generators", jax.Array]:
        """Step, and give each sample a number below `RANGE`."""
        a, b, c, d = self
        c, d = c ^ a, d ^ b
        return Generators(a ^ d, b ^ c, c ^ (b << 9), rotate_left(d, 11)), (rotate_left(a + self.d, 7) + a) >> 1
