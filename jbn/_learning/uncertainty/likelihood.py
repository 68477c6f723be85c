"""The observed-data log-likelihood plus the log prior, and its first two derivatives, in float64."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import Host
from jbn._exact import log_prob
from jbn._learning.data import fit_bucket, with_copies
from jbn._learning.iterative import LogPrior, complete_columns
from jbn._learning.ties import Ties
from jbn._learning.uncertainty.blocks import Coordinates
from jbn._model import NetworkParts, as_network
from jbn._model.data import Cases, as_data
from jbn._progress import progress
from jbn._runtime import cached_jit, to_device


class Likelihood:
    """A function of the flat parameters. Those of a follower are not read, and a row need not sum to 1."""

    def __init__(
        self, net: NetworkParts, ties: Ties, prior: LogPrior, cases: Cases, weights: Host, budget: int
    ) -> None:
        """The rows must be possible, and have weight."""
        cases, weights = _distinct(cases, weights)
        self._structure, self.total_weight = net.structure, float(weights.sum())
        self.least_weight = float(np.append(weights, prior.alpha[prior.alpha > 0]).min())
        size = fit_bucket(len(weights), cases)
        cases = replace(with_copies(cases, size), always_observed=complete_columns(cases))
        layout = NetworkParts(None, net.structure, net.custom_cpds, None, net.regressions)
        with jax.enable_x64(True):
            arguments = jax.tree.map(_on_device, (layout, prior, cases, np.pad(weights, (0, size - len(weights)))))
        self._derivatives = partial(_derivatives, ties, budget, *arguments)

    def __call__(self, point: Host) -> tuple[float, Host]:
        """The value and the gradient."""
        value, gradient, _ = self._at(point, np.zeros_like(point))
        return float(value), gradient

    def normalized(self, point: Host) -> Host:
        entries, coefficients = np.split(point, [self._structure.offsets[-1]])
        return np.append(self._structure.rows.normalize(entries) if len(entries) else entries, coefficients)

    def information(self, point: Host, blocks: Sequence[Coordinates]) -> list[Host]:
        """The negative Hessian of each of some blocks, in its coordinates.

        Blocks are independent, so one product with the Hessian gives a column of each.
        """
        products = [np.empty(block.basis.shape[::-1]) for block in blocks]
        with progress("Information", count := max(map(len, products))) as advance:
            for k in range(count):
                direction, wide = np.zeros_like(point), [i for i, rows in enumerate(products) if k < len(rows)]
                for places, _, basis, *_ in (blocks[i] for i in wide):
                    column = slice(*basis.indptr[k : k + 2])
                    direction[places[basis.indices[column]]] = basis.data[column]
                product = self._at(point, direction)[2]
                for i in wide:
                    products[i][k] = product[blocks[i].places]
                advance(1)
        hessians = (rows @ block.basis for rows, block in zip(products, blocks, strict=True))
        return [-(x + x.T) / 2 for x in hessians]

    def _at(self, point: Host, direction: Host) -> list[Host]:
        with jax.core.eval_context(), jax.enable_x64(True):
            return [*map(np.asarray, jax.block_until_ready(self._derivatives(point.copy(), direction)))]


def _on_device(leaf: object) -> jax.Array:
    array = np.asarray(leaf)
    return to_device(array.astype(np.float64) if array.dtype.kind == "f" else array)


def _distinct(cases: Cases, weights: Host) -> tuple[Cases, Host]:
    cells = np.concatenate([np.ascontiguousarray(x).view(np.uint8) for x in jax.tree.leaves(cases) if x.size], 1)
    _, first, places = np.unique(cells.view(f"V{cells.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return cases.rows(first), np.bincount(places, weights)


@partial(cached_jit, static_argnums=(0, 1))
def _derivatives(
    ties: Ties,
    budget: int,
    layout: NetworkParts,
    prior: LogPrior,
    cases: Cases,
    weights: jax.Array,
    point: jax.Array,
    direction: jax.Array,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The value, the gradient, and the Hessian times `direction`."""

    def objective(point: jax.Array) -> jax.Array:
        entries, coefficients = jnp.split(point, [layout.structure.offsets[-1]])
        entries = ties.shared_entries(layout.structure.rows.normalize(entries))
        coefficients = ties.shared_coefficients(coefficients)
        net = as_network(replace(layout, parameters=entries, coefficients=coefficients))
        logs = log_prob(net, as_data(cases), memory_budget=budget)
        return jnp.asarray((weights * logs).sum() + prior.at(layout.regressions, entries, coefficients))

    (value, gradient), (_, product) = jax.jvp(jax.value_and_grad(objective), (point,), (direction,))
    return value, gradient, product
