"""What draws tell of a custom CPD: its atoms, and its whole table if it has no density and no CDF."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jbn._arrays import Host
from jbn._discretization.cells import Binned
from jbn._discretization.conditionals import Random, Unsuitable
from jbn._model.layout import Regression
from jbn._runtime import cached_jit, map_chunks, num_threads

MOST_CELLS = 128
"""With so many, a table has all the draws that it gets."""
REPEATS = 5
"""A value that comes up so often among 2^15 draws is an atom."""
_CHUNK, _MOST_DRAWS, _LEAST_PER_ROW = 2**15, 2**22, 16


def draws(
    regression: Regression,
    flat: Host,
    key: jax.Array,
    stream: int,
    shape: tuple[int, ...],
    parents: tuple[Sequence[Host], Sequence[Host]],
) -> Host:
    """Draws in the dtype of `flat`. `parents` are the discrete ones' positions and the numeric ones' values."""
    count, (states, inputs) = math.prod(shape), ([np.broadcast_to(x, shape).ravel() for x in xs] for xs in parents)
    # Equal CPDs share one program, wherever they are in the network.
    own, flat = regression._replace(child=0, given=(), inputs=(0,) * len(inputs), start=0), flat[regression.span]

    def chunk(start: int) -> Host:
        def cut(arrays: Sequence[Host], dtype: Any) -> list[Host]:
            return [np.resize(x[start : start + _CHUNK], _CHUNK).astype(dtype) for x in arrays]

        with jax.core.eval_context(), jax.enable_x64(flat.dtype == np.float64), np.errstate(over="ignore"):
            place = np.array([stream, start // _CHUNK], np.int32)
            return np.asarray(_draws(own, flat, key, place, cut(states, np.int32), cut(inputs, flat.dtype)))

    chunks = [chunk(0), *map_chunks(chunk, range(_CHUNK, count, _CHUNK), num_threads())]
    return np.concatenate(chunks)[:count].astype(np.float64).reshape(shape)


def _draw(regression: Regression, flat: Any, key: jax.Array, place: Any, states: Any, inputs: Any) -> jax.Array:
    key = jax.random.fold_in(jax.random.fold_in(key, place[0]), place[1])
    return regression.distribution(flat, states, inputs).draw(key, (_CHUNK,))


_draws = cached_jit(_draw, static_argnums=0)


def num_draws(count: int) -> int:
    """For a table on `count` cells. Half the cells get a quarter, so the two tables differ by their noise too."""
    return int(_MOST_DRAWS * min(count / MOST_CELLS, 1) ** 2)


def pilot_draws(node: Random, parents: Mapping[int, Binned]) -> Host:
    """At independent draws of the parents."""
    generator = np.random.default_rng(0)
    cells = [generator.choice(len(parents[v].cells), _CHUNK, p=parents[v].masses) for v in node.parents]
    if not np.isfinite(values := _drawn_in(node, parents, cells, _CHUNK)).all():
        raise Unsuitable
    return values


class Drawn:
    """Draws in each configuration of the parents' cells. The likelier a configuration, the more it gets."""

    def __init__(self, node: Random, parents: Mapping[int, Binned], expected: Sequence[Host], count: int) -> None:
        self._shape = tuple(len(parents[v].cells) for v in node.parents)
        shares = np.ravel(math.prod(np.ix_(*expected))) ** 0.8
        self._counts = np.maximum(num_draws(count) * shares / shares.sum(), _LEAST_PER_ROW).astype(int)
        self._rows = np.repeat(np.arange(len(shares)), self._counts)
        cells = np.unravel_index(self._rows, self._shape) if self._shape else ()
        self._values = _drawn_in(node, parents, cells, len(self._rows))

    def table(self, cuts: Host) -> Host:
        """`[*parents' cells, intervals between the cuts]`. NaN lies beyond all cuts, and 0 just above a cut at 0."""
        places = self._rows * (len(cuts) + 1) + np.searchsorted(cuts, self._values + 5e-301)
        counts = np.bincount(places, minlength=len(self._counts) * (len(cuts) + 1)).reshape(len(self._counts), -1)
        return np.asarray(counts[:, 1:-1] / self._counts[:, None]).reshape(*self._shape, -1)

    def likelihood(self, x: float, tolerance: float, is_atom: bool) -> Host:
        """The probability of an atom, or else the density in a window that holds enough draws and fits the support."""
        if is_atom:
            return self.table(np.array([x - tolerance, x + tolerance]))[..., 0]
        count = int(min(len(self._values) ** 0.7, (self._values < x).sum() / 2, (self._values > x).sum() / 2))
        if not (reach := np.partition(abs(self._values - x), count)[count] * bool(count)) > 0:
            raise Unsuitable
        return np.asarray(self.table(np.array([x - reach, x + reach]))[..., 0] / (2 * reach))


def _drawn_in(node: Random, parents: Mapping[int, Binned], places: Sequence[Host], count: int) -> Host:
    """One draw for each of some configurations of the parents' cells, from a random point in it."""
    assert node.draw
    generator, values = np.random.default_rng(count), {}
    for v, place in zip(node.parents, places, strict=True):
        cells = parents[v].cells
        values[v] = cells.centers[place]
        if not cells.is_point.all():
            tilts = (cells.tilts + np.zeros(len(cells)))[place] + 1e-9
            values[v] = (
                cells.low[place] + cells.widths[place] * np.log1p(generator.random(count) * np.expm1(tilts)) / tilts
            )
        values[v] = np.round(values[v]) if cells.is_whole else values[v]
    return node.draw(values, count)
