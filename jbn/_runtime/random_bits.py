"""The block cipher from which random bits are made."""

import jax
import numpy as np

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
            y = x ^ rotate_left(y, bits)
        x, y = x + words[group % 3], y + words[(group + 1) % 3] + group
    return x, y


def rotate_left(x: jax.Array, bits: int) -> jax.Array:
    return (x << bits) | (x >> (32 - bits))
