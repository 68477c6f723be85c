"""A time slice as a switching linear system: given its discrete variables, its continuous ones are jointly normal."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import log_of
from jbn._cpd import Kind, PointMass, rounding, state_log_probs, strides_of
from jbn._model import NetworkParts
from jbn._model.data import Cases
from jbn._model.layout import Expansion, Regression
from jbn.dynamic._kalman import Normal
from jbn.dynamic._log_space import log_sum
from jbn.dynamic._network import DynamicNetwork
from jbn.dynamic._sequences import SequenceBatch
from jbn.dynamic._slices import Request, lagged, spans_of, split_steps
from jbn.dynamic._square_root import Linear, Observed, observe

Tree = TypeVar("Tree")

Codes: TypeAlias = dict[int, jax.Array]
"""By position in a time slice, each discrete variable's state in each particle or path."""


class System:
    """The methods take `row`, which is one step's evidence, and broadcast over the axes of `codes`."""

    def __init__(self, dbn: DynamicNetwork, net: NetworkParts, tables: Expansion, request: Request) -> None:
        self.net, self.tables, domain, graph = net, tables, net.domain, net.regressions
        self.tolerance = rounding(request.dtype) * request.degenerate
        self.complete = frozenset(domain.positions(request.complete, continuous=True))
        past = lagged(dbn._template, graph)
        self.before, past_columns = domain.split(past)
        self.after, carried = domain.split(domain.positions(dbn._template.outgoing, continuous=True))
        own, own_columns = domain.split(v for v in graph.order if v not in past)
        matters = {v for v in own if v in self.after or any(x.regressions.children[v] for x in dbn._views)}
        self.regimes = tuple(v for v in own if v in matters)
        """The step's discrete variables that a particle holds, with parents first."""
        self.held = tuple(dict.fromkeys((*self.regimes, *self.after)))
        """Those, and the earlier ones that a later step needs."""
        self.leaves = tuple(v for v in own if v not in matters)
        """The step's other discrete variables, which are summed out."""
        self.columns = [*past_columns, *own_columns]
        """Of each variable of the joint."""
        self.past, self.carried = len(past_columns), [*map(self.columns.index, carried)]
        self.own = [graph.of[len(domain.variables) + column] for column in own_columns]
        self._coefficients = jnp.asarray(net.checked_coefficients)

    def inherited(self, earlier: Codes) -> Codes:
        """The `Previous` variables, from the codes of the step before."""
        return {v: earlier[u] for v, u in zip(self.before, self.after, strict=False)}

    def start(self, count: int) -> tuple[Codes, Normal]:
        """What the first step inherits. A variable that lies before it holds 0."""
        belief = Normal(jnp.zeros((count, self.past)), jnp.zeros((count, self.past, self.past)))
        return {v: jnp.zeros(count, np.int32) for v in self.after}, belief

    def parents(self, v: int) -> tuple[int, ...]:
        """The discrete ones."""
        return self.net.domain.split(self.net.regressions.families[v][:-1])[0]

    def log_probs(self, v: int, codes: Codes, row: Cases) -> jax.Array:
        """`[..., states]`: the log of P(v | its parents), times the likelihood of the evidence on v."""
        states = np.arange(self.net.domain.sizes[v])
        evidence = jnp.where((row.codes[v] < 0) | (row.codes[v] == states), 0, -np.inf)
        evidence = evidence + row.log_likelihood(v) if v in row.likelihoods else evidence
        if one := self.net.regressions.of.get(v):
            rows = self._rows(one, codes)
            rows = rows.reshape(*rows.shape[:-1], one.predictors, -1)
            predictors = (rows[..., :-1] * self.inputs(one, row.values)).sum(-1) + rows[..., -1]
            return jnp.moveaxis(state_log_probs(one.kind, jnp.moveaxis(predictors, -1, 0)), 0, -1) + evidence
        families, (first, *links) = self.tables.structure.families, self.tables.decomposition_of.get(v, (v,))
        place = tuple(codes[u] for u in families[first][:-1])
        if not links:
            return jnp.add(log_of(self._table(v))[place], evidence)
        probs = self._table(first)[place]
        for link in links:
            chosen = jnp.moveaxis(self._table(link), 0, -2)[tuple(codes[u] for u in families[link][1:-1])]
            probs = (probs[..., None] * chosen).sum(-2)
        return jnp.add(log_of(probs), evidence)

    def _table(self, v: int) -> jax.Array:
        structure = self.tables.structure
        return jnp.asarray(self.tables.entries)[structure.span(v)].reshape(structure.shapes[v])

    def inputs(self, one: Regression, values: jax.Array) -> jax.Array:
        """Those of a logistic CPD, which are missing only past the end of a sequence."""
        return jnp.nan_to_num(values[..., np.array(one.inputs)])

    def log_weight(self, variables: Iterable[int], codes: Codes, row: Cases) -> Any:
        """The log-probability of some variables' states and evidence, given their parents. A leaf is summed out."""
        total: Any = 0.0
        for v in variables:
            logs = self.log_probs(v, codes, row)
            if v in self.leaves:
                total = total + log_sum(logs, logs.ndim - 1)
            else:
                total = total + jnp.where(codes[v][..., None] == np.arange(logs.shape[-1]), logs, 0).sum(-1)
        return total

    def configurations(self, one: Regression, codes: Codes) -> Any:
        """Which row of its coefficients a regression uses."""
        return sum(codes[u] * stride for u, stride in zip(one.given, strides_of(one.shape), strict=True))

    def _rows(self, one: Regression, codes: Codes) -> jax.Array:
        rows: jax.Array = self._coefficients[one.span].reshape(-1, one.width)[self.configurations(one, codes)]
        return rows

    def _stand_in(self, one: Regression, codes: Codes, row: Cases) -> jax.Array:
        """The bias and the scale of a normal in the place of another kind of variable, for exact draws of paths.

        Wherever it matters, a formula has observed inputs, and any other kind is observed itself.
        """
        if not one.kind.traits.is_formula:
            return jnp.array([0.0, 1.0])
        mass = one.distribution(self._coefficients, [codes[u] for u in one.given], [row.values[p] for p in one.inputs])
        assert isinstance(mass, PointMass)
        return jnp.where(jnp.isfinite(mass.value), mass.value, 0)[..., None] * np.array([1, 0])

    def joint(self, codes: Codes, belief: Normal, row: Cases) -> tuple[Linear, jax.Array, jax.Array]:
        """The model that the codes select, and the means and a square root of the joint before any evidence on it."""
        size, count, dtype = len(self.columns), len(self.own), belief.mean.dtype
        past = jnp.pad(belief.spread, [(0, 0)] * (belief.spread.ndim - 1) + [(0, count)])
        means, roots = [*jnp.moveaxis(belief.mean, -1, 0)], [*jnp.moveaxis(past, -2, 0)]
        units, models = np.eye(size, dtype=dtype), []
        for i, one in enumerate(self.own, self.past):
            inputs = one.inputs if one.kind is Kind.GAUSSIAN else ()
            line = self._rows(one, codes) if one.kind is Kind.GAUSSIAN else self._stand_in(one, codes, row)
            mean, root, weights = line[..., -2], line[..., -1:] * units[i], jnp.zeros(size, dtype)
            for k, place in enumerate(map(self.columns.index, inputs)):
                mean, root = mean + line[..., k] * means[place], root + line[..., k, None] * roots[place]
                weights = weights + line[..., k, None] * units[place]
            means.append(mean)
            roots.append(root)
            models.append((line[..., -2], weights, line[..., -1]))
        shape = jnp.broadcast_shapes(belief.mean.shape[:-1], *(mean.shape for mean in means))

        def stacked(parts: Iterable[jax.Array], *rest: int) -> jax.Array:
            whole = [jnp.broadcast_to(x, (*shape, *rest)) for x in parts]
            return jnp.stack(whole, len(shape)) if whole else jnp.zeros((*shape, 0, *rest), dtype)

        biases, slopes, scales = ([model[i] for model in models] for i in range(3))
        return Linear(stacked(biases), stacked(slopes, size), stacked(scales)), stacked(means), stacked(roots, size)

    def measurements(self, row: Cases) -> tuple[jax.Array, list[int]]:
        """The values of the joint, and the places of those that this step may observe."""
        values = jnp.zeros(0) if row.values is None else row.values[np.array(self.columns, int)]
        return values, [i for i, column in enumerate(self.columns) if i >= self.past and column in row.maybe_measured]

    def observed(self, codes: Codes, belief: Normal, row: Cases) -> tuple[Observed, jax.Array, jax.Array | None]:
        """One step of the Kalman filter, with the results of `observe`."""
        return observe(*self.joint(codes, belief, row), *self.measurements(row), self.tolerance)


class Stage(NamedTuple):
    """The steps of one sequence that share a time slice: the first, or a run of later ones."""

    system: System
    rows: Cases
    active: jax.Array
    keys: jax.Array


def stages_of(key: jax.Array, dbn: DynamicNetwork, systems: list[System], sequence: SequenceBatch) -> list[Stage]:
    """A step's key depends only on its number, so padding changes no draw."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, np.arange(sequence._steps, dtype=np.int32))
    steps = split_steps(dbn, jax.tree.map(lambda x: jnp.asarray(x)[None], sequence))
    spans = spans_of(dbn, sequence._steps)
    return [Stage(systems[x.which], x.cases, x.active[:, 0], keys[spans[x.which]]) for x in steps]


def systems_of(dbn: DynamicNetwork, request: Request) -> list[System]:
    return [System(dbn, net, net.expansion, request) for net in dbn._slices]


def invalid_steps(stages: list[Stage]) -> jax.Array:
    """Where a logistic CPD misses a continuous parent. A concrete call is refused before it comes to that."""

    def of(stage: Stage) -> jax.Array:
        graph, values = stage.system.net.regressions, stage.rows.values
        columns = np.array([column for v in graph.logistic_cpds for column in graph.of[v].inputs], int)
        return stage.active & (jnp.isnan(values[:, columns]).any(1) if len(columns) else False)

    return joined([*map(of, stages)])


def with_other_keys(stages: list[Stage], number: int) -> list[Stage]:
    """For another pass over the same steps. The filter's own keys are made from the smallest numbers."""
    return [x._replace(keys=jax.vmap(jax.random.fold_in, (0, None))(x.keys, 2**31 - number)) for x in stages]


def kept(active: jax.Array, new: Tree, old: Tree) -> Tree:
    """The carry of a scan, which the steps past the end of a sequence leave as it is."""
    chosen: Tree = jax.tree.map(lambda x, y: jnp.where(active, x, y), new, old)
    return chosen


def taken(tree: Tree, index: jax.Array) -> Tree:
    chosen: Tree = jax.tree.map(lambda x: x.at[index].get(mode="clip", wrap_negative_indices=False), tree)
    return chosen


def joined(parts: list[Tree]) -> Tree:
    """The results of the stages, along one axis of steps."""
    whole: Tree = jax.tree.map(lambda *x: jnp.concatenate(x), *parts)
    return whole
