"""Ising grids, and samples from them that owe nothing to jbn."""

import numpy as np

import jbn

_SPINS = np.array([-1, 1])


def ising_grid(across: np.ndarray, down: np.ndarray, field: np.ndarray) -> jbn.MarkovNetwork:
    """P(s) is in proportion to exp(sum of J s s' + sum of h s). The pairs come first, across and then down."""

    def factor(values: np.ndarray, *sites: tuple[int, int]) -> jbn.Factor:
        return jbn.Factor({f"{i}_{j}": [-1, 1] for i, j in sites}, np.exp(values))

    signs = np.outer(_SPINS, _SPINS)
    factors = [factor(x * signs, (i, j), (i, j + 1)) for (i, j), x in np.ndenumerate(across)]
    factors += [factor(x * signs, (i, j), (i + 1, j)) for (i, j), x in np.ndenumerate(down)]
    return jbn.markov_network(factors + [factor(x * _SPINS, (i, j)) for (i, j), x in np.ndenumerate(field)])


def couplings_of(net: jbn.MarkovNetwork) -> np.ndarray:
    """J for each pair: a quarter of the log odds ratio of its factor."""
    logs = np.log([np.asarray(factor.values, float) for factor in net.factors if len(factor.variables) == 2])
    return np.asarray((logs * np.outer(_SPINS, _SPINS)).sum((1, 2)) / 4)


def draw_spins(
    rng: np.random.Generator, across: np.ndarray, down: np.ndarray, field: np.ndarray, count: int, sweeps: int
) -> np.ndarray:
    """The last states of `count` Gibbs chains, which update the two colours of a checkerboard in turn."""
    spins, colours = rng.choice(np.float32([-1, 1]), (*field.shape, count)), np.indices(field.shape).sum(0) % 2
    across, down, field = (x[..., None].astype(np.float32) for x in (across, down, field))
    for turn in range(2 * sweeps):
        local = field.repeat(count, -1)
        local[:, :-1] += across * spins[:, 1:]
        local[:, 1:] += across * spins[:, :-1]
        local[:-1] += down * spins[1:]
        local[1:] += down * spins[:-1]
        means = np.tanh(local[sites := colours == turn % 2])
        spins[sites] = np.where(2 * rng.random(means.shape, np.float32) - 1 < means, 1, -1)
    return np.moveaxis(spins, -1, 0).astype(np.int8)
