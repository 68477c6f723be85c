"""Random numbers for the inner loops of the samplers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._runtime import barrier

RANGE = 2**31
"""Random numbers are integers below this."""

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)


def threefry(seed: jax.Array, x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Threefry-2x32 with 20 rounds (Salmon and others, 2011), which is also the generator of `jax.random`.

    On a CPU, JAX runs the rounds as a loop over whole arrays. Written out, they fuse into one pass, which makes
    sampling several times faster.
    """
    words = seed[0], seed[1], seed[0] ^ seed[1] ^ _PARITY
    x, y = x + words[0], y + words[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            x += y
            y = x ^ _rotate(y, bits)
        x, y = x + words[group % 3], y + words[(group + 1) % 3] + group
    return x, y


def seed_of(key: jax.Array) -> jax.Array:
    return jax.random.bits(key, (2,), np.uint32)


def random_bits(seed: jax.Array, stream: jax.Array, places: jax.Array) -> jax.Array:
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
    def seeded(seed: jax.Array, size: int) -> "Generators":
        """Threefry starts them at unrelated points of their period, which is 2^128 - 1."""
        x, y = threefry(seed, jnp.arange(size, dtype=np.uint32), jnp.arange(4, dtype=np.uint32)[:, None])
        # The barrier keeps one copy of the rounds, and not one for each word, which would be slow to compile.
        return Generators(*barrier(x ^ y))

    def next(self) -> tuple["Generators", jax.Array]:
        """Step, and give each sample a number below `RANGE`."""
        a, b, c, d = self
        c, d = c ^ a, d ^ b
        return Generators(a ^ d, b ^ c, c ^ (b << 9), _rotate(d, 11)), (_rotate(a + self.d, 7) + a) >> 1


def _rotate(x: jax.Array, bits: int) -> jax.Array:
    return (x << bits) | (x >> (32 - bits))
