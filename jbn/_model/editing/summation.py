"""A conditional table from some CPDs of a network, for every configuration of its parents at once."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace, stop_gradients
from jbn._cpd import MAX_TABLE, Table, fill
from jbn._engine.plan import eliminate, moral_graph, search_order
from jbn._errors import IntractableError, listing
from jbn._model.layout import resolution
from jbn._model.parts import NetworkParts

Factor = tuple[tuple[int, ...], AnyArray]

_MAX_AXES = 62


class Summation:
    """P(targets | given), from the product of the CPDs of `sources`, in which the variables of `at` have fixed states.

    Making one only plans, and refuses what is too large. Variables are positions.
    """

    def __init__(
        self,
        parts: NetworkParts,
        targets: Sequence[int],
        given: Sequence[int],
        sources: Iterable[int],
        at: Mapping[int, int] = {},
    ) -> None:
        self._sizes, self._given, self._kept = list(parts.domain.sizes), frozenset(given), (*given, *targets)
        self._factors = [_sliced(factor, at) for v in sources for factor in self._factors_of(parts, v)]
        self.shape = tuple(self._sizes[v] for v in self._kept)
        scopes = [self._kept, *(scope for scope, _ in self._factors)]
        order = search_order(scopes, self._sizes, last=self._kept).variables
        self._order, graph = [v for v in order if v not in self._kept], moral_graph(scopes)
        for cluster in ({v, *eliminate(graph, v)} for v in order):
            if (size := math.prod(self._sizes[v] for v in cluster)) > MAX_TABLE or len(cluster) > _MAX_AXES:
                raise IntractableError(
                    f"The distribution of {listing([parts.domain.variables[v] for v in targets], 4)} needs a table of "
                    f"2^{math.log2(size):.4g} entries, over {len(cluster):,} variables. The limit is {MAX_TABLE:,}."
                )

    def table(self) -> AnyArray:
        """`[*given, *targets]`. It is uniform where the given states are impossible together."""
        places = dict.fromkeys(self._kept, len(self._order)) | {v: i for i, v in enumerate(self._order)}
        buckets: list[list[Factor]] = [[] for _ in range(len(self._order) + 1)]

        def put(factor: Factor) -> None:
            buckets[min(map(places.__getitem__, factor[0]), default=-1)].append(factor)

        for factor in self._factors:
            put(factor)
        for v, bucket in zip(self._order, buckets, strict=False):
            scope, product = reduce(self._product, bucket)
            put((tuple(u for u in scope if u != v), product.sum(scope.index(v))))
            bucket.clear()
        joint = reduce(self._product, buckets[-1], (self._kept, np.ones(self.shape, np.float32)))[1]
        axes = tuple(range(len(self._given), joint.ndim))
        joint = namespace(joint).where(joint.any(axes, keepdims=True), joint, 1)
        return joint / joint.sum(axes, keepdims=True)

    def _factors_of(self, parts: NetworkParts, v: int) -> list[Factor]:
        """A compact CPD gives its links, so that its table is never made."""
        structure = parts.structure
        *parents, _ = family = structure.families[v]
        if not (form := structure.forms.get(v)):
            return [(family, parts.dense(v))]
        links, factors, so_far = form.links(range(len(parents))), [], tuple[int, ...]()
        for i, (axes, constant, targets, sources) in enumerate(links, 1):
            table = fill(constant.ravel(), targets, sources, parts.entries[structure.span(v)]).reshape(constant.shape)
            self._sizes.append(constant.shape[-1])
            result = v if i == len(links) else len(self._sizes) - 1
            factors.append(((*so_far, *(parents[axis] for axis in axes), result), table if so_far else table[0]))
            so_far = (result,)
        return factors

    def _product(self, a: Factor, b: Factor) -> Factor:
        """It is rescaled for each configuration of the given variables. That changes no conditional probability."""
        scope = tuple(dict.fromkeys(a[0] + b[0]))
        product = _spread(a, scope) * _spread(b, scope)
        peak = stop_gradients(product).max(tuple(i for i, v in enumerate(scope) if v not in self._given), keepdims=True)
        return scope, product / namespace(peak).where(peak == 0, 1, peak)


def table_cpd(parts: NetworkParts, name: str, table: AnyArray) -> Table:
    """A table in the dtype of the network, with a warning if that loses a probability."""
    if not is_traced(table):
        resolution.check_tables({name: table}, parts.dtype)
    return Table(table.astype(parts.dtype))


def _spread(factor: Factor, scope: Sequence[int]) -> AnyArray:
    own, table = factor
    in_order = table.transpose([own.index(v) for v in scope if v in own])
    return in_order.reshape([table.shape[own.index(v)] if v in own else 1 for v in scope])


def _sliced(factor: Factor, at: Mapping[int, int]) -> Factor:
    scope, table = factor
    return tuple(v for v in scope if v not in at), table[tuple(at.get(v, slice(None)) for v in scope)]
