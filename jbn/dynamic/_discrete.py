"""The factors of each time slice, for networks whose hidden state is discrete."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import matmul
from jbn._engine.plan import Scope, size_of
from jbn._errors import IntractableError
from jbn._gaussian import (
    Block,
    GroupPosteriors,
    Selection,
    Spread,
    blocks_of,
    centered_logs,
    condition_groups,
    mixtures_of,
    scopes_of,
)
from jbn._model import NetworkParts
from jbn._model.data import Cases
from jbn._model.layout import Expansion, Regression, Regressions, Structure, expand
from jbn._model.results import Mixtures
from jbn._runtime import cached, varying_with
from jbn.dynamic._lags import Template, earlier
from jbn.dynamic._network import DynamicNetwork
from jbn.dynamic._scan import Stage, TimeSlice
from jbn.dynamic._slices import Request, Steps, lagged, needed

_MODERATE = 1e4
"""Adding a logarithm of this size to a message rounds it by 1e-12."""

COST = "The cost is exponential in the discrete variables that are carried over."


class SlicePlan(NamedTuple):
    slice: TimeSlice
    blocks: list[Block]
    logistic_cpds: list[Regression]
    tables: list[int]
    """The variables whose tables are factors of the time slice."""
    leaves: list[int]
    """The childless variables that are left out of it. The evidence on one becomes a factor over its parents."""
    observed: list[int]
    """The variables that may be observed. Each has a look-up from its code to a factor."""
    logs: list[Scope]
    """The scopes of the log-likelihoods of continuous and soft evidence."""
    roots: Scope
    """The variables of earlier steps. One that is in `observed` and lies before the first step has the state 0."""


def plan_of(dbn: DynamicNetwork, steps: Steps, request: Request) -> SlicePlan:
    view, cases, count = dbn._views[steps.which], steps.cases, len(dbn._domain.variables)
    evidence = tuple(v for v in cases.maybe_observed if v < count), tuple(cases.likelihoods), cases.maybe_measured
    complete = request.complete if request.task == "maximize" else None
    window = [(v, lag) for v, lag in dbn._template.window if dbn.states(v) and v not in request.known]
    messages = tuple(earlier(*x) for x in window if steps.which), tuple(earlier(v, lag - 1) for v, lag in window)
    layout = dbn._template, view.structure, view.regressions
    joint = tuple(v for v in request.joint if v in view.regressions.domain)
    return _plan(*layout, request.targets, request.budget, complete, evidence, messages, joint)


@cached
def _plan(
    template: Template,
    tables: Structure,
    regressions: Regressions,
    names: tuple[str, ...],
    budget: int,
    complete: tuple[str, ...] | None,
    evidence: tuple[Scope, Scope, Scope],
    messages: tuple[tuple[str, ...], tuple[str, ...]],
    joint: tuple[str, ...],
) -> SlicePlan:
    """`names` are the targets. They are maximised, unless `complete` is None. A `joint` is wanted in their place.

    `messages` has the variables of the incoming message and of the outgoing one. Any other discrete variable of an
    earlier step has its state in the cases.
    """
    domain, structure = regressions.domain, expand(tables, np.zeros(tables.offsets[-1]), np.dtype(float)).structure
    (observed, soft, measured), count, past = evidence, len(domain.variables), lagged(template, regressions)
    relevant = needed(template, regressions, names, {*observed, *soft, *(count + column for column in measured)})
    blocks = blocks_of(regressions, Selection(relevant, frozenset(past)), budget)
    logistic_cpds = [regressions.of[v] for v in regressions.logistic_cpds if v in relevant]
    (before, after), roots = map(domain.positions, messages), domain.split(past)[0]
    together = domain.positions(joint)
    read = (v for v in roots if v not in before and (regressions.children[v] or v in (*after, *together)))
    observed = (*observed, *read)
    logs = [*filter(None, scopes_of(blocks, measured)), *((*one.given, one.child) for one in logistic_cpds)]
    logs = list(dict.fromkeys([*logs, *((v,) for v in soft)]))
    targets, columns = domain.split(domain.positions(names, continuous=True))
    groups = scopes_of(blocks, columns)
    hidden = {v for v in targets if complete is not None and domain.variables[v] not in complete}
    kept = {*roots, *after, *hidden, *together, *(v for scope in (*logs, *groups) for v in scope)}
    leaves = [v for v in range(count) if not structure.children[v] and v not in kept]
    own = [v for v in range(len(structure.families)) if v not in roots and v not in leaves]

    def scope_of(v: int) -> Scope:
        return structure.families[v][:-1] if v in leaves else (v,)

    factors = *(structure.families[v] for v in own), *map(scope_of, observed), *logs
    wanted = tuple(dict.fromkeys([*map(scope_of, targets), *groups])) if complete is None else ()
    maximized = () if complete is None else tuple(sorted({*before, *after, *targets}.difference(leaves)))
    plan = TimeSlice(structure.domain.sizes, before, after, factors, (together,) if joint else wanted, maximized)
    if shortfall := plan.contraction.order.shortfall:
        raise IntractableError(f"{shortfall.refusal(budget)} {COST}")
    return SlicePlan(plan, blocks, logistic_cpds, own, leaves, list(observed), logs, roots)


def bytes_per_sequence(plan: SlicePlan, steps: int) -> int:
    """A rough figure, in float64: one step's terms, and what is kept of every step."""
    sizes, groups = plan.slice.sizes, sum(block.inner_at.size for block in plan.blocks)
    kept = sum(size_of(scope, sizes) for scope in (plan.slice.after, *plan.logs, *plan.slice.wanted))
    return 8 * (plan.slice.contraction.cost.operations + steps * (2 * kept + 4 * groups + 1))


class Prepared(NamedTuple):
    """The steps of one time slice, ready to scan."""

    plan: SlicePlan
    steps: Steps
    tables: Expansion
    logs: Any
    make_logs: jax.tree_util.Partial | None
    constants: jax.Array
    """`[steps, sequences]`: what has been subtracted from the logs."""
    groups: GroupPosteriors

    @property
    def stage(self) -> Stage:
        plan, (_, cases, active), sizes = self.plan, self.steps, self.plan.slice.sizes
        lookups, codes = [], []
        for v in plan.observed:
            lookup = self._table(v) if v in plan.leaves else jnp.eye(sizes[v], dtype=self.tables.dtype)
            column = cases.codes[:, v].astype(np.int32).reshape(active.shape)
            # One more symbol stands for a missing cell.
            lookups.append(jnp.concatenate([lookup, lookup.sum(-1, keepdims=True)], -1))
            codes.append(jnp.where(column < 0, 0 if v in plan.roots else sizes[v], column))
        return Stage(plan.slice, [*map(self._table, plan.tables)], lookups, self.logs, codes, active, self.make_logs)

    def marginals(self, posteriors: Sequence[jax.Array], targets: Sequence[str]) -> tuple[jax.Array, Mixtures | None]:
        """Those of the targets for each case, from the `posteriors[steps, sequences, entries]` of the wanted scopes."""
        cases, pairs = self.steps.cases, zip(self.plan.slice.wanted, posteriors, strict=True)
        by_scope = {scope: x.reshape(cases.size, x.shape[2]) for scope, x in pairs}
        positions, columns = cases.domain.split(cases.domain.positions(targets, continuous=True))

        def of_leaf(v: int) -> jax.Array:
            table, codes = self._table(v), cases.codes[:, v, None]
            predicted = matmul(by_scope[self.tables.structure.families[v][:-1]], table.reshape(-1, table.shape[-1]))
            return jnp.where(codes < 0, predicted, codes == np.arange(table.shape[-1]))

        pieces = [of_leaf(v) if v in self.plan.leaves else by_scope[v,] for v in positions]
        probabilities = jnp.concatenate([jnp.zeros((cases.size, 0), np.float32), *pieces], 1)
        return probabilities, mixtures_of(self.groups.parts, by_scope, columns) if columns else None

    def _table(self, v: int) -> jax.Array:
        structure = self.tables.structure
        return jnp.asarray(self.tables.entries, self.tables.dtype)[structure.span(v)].reshape(structure.shapes[v])


def prepare(
    dbn: DynamicNetwork, net: NetworkParts, tables: Expansion, steps: Steps, request: Request, *, lazy: bool
) -> Prepared:
    """`net` is the time slice. With `lazy`, each step of the scan computes its own logs and constants."""
    plan, cases, shape, dtype = plan_of(dbn, steps, request), steps.cases, steps.active.shape, tables.dtype
    spread: Spread = "nothing" if all(map(dbn.states, request.targets)) else "variances"
    spread = "covariances" if request.task == "fit" else spread

    def conditioned(coefficients: jax.Array, cases: Cases) -> GroupPosteriors:
        return condition_groups(
            tables, plan.blocks, plan.logistic_cpds, coefficients, cases, spread, request.dtype, request.degenerate
        )

    def logs_of(groups: GroupPosteriors, cases: Cases, *shape: int) -> tuple[list[jax.Array], jax.Array]:
        logs = dict(groups.logs)
        for v in cases.likelihoods:
            logs[v,] = logs.get((v,), 0) + cases.log_likelihood(v).astype(dtype).T
        logs, constants = _rescaled_if_large(logs, cases.size) if lazy else centered_logs(logs)
        shaped = [logs[scope].reshape(*(plan.slice.sizes[v] for v in scope), *shape) for scope in plan.logs]
        return shaped, jnp.broadcast_to(constants, cases.size).reshape(shape).astype(dtype)

    groups = conditioned(coefficients := jnp.asarray(net.checked_coefficients, dtype), cases)
    if lazy:
        make_logs = jax.tree_util.Partial(lambda x, rows: logs_of(conditioned(x, rows), rows, shape[1]), coefficients)
        by_step = jax.tree.map(lambda x: x.reshape(*shape, x.shape[1]), cases)
        return Prepared(plan, steps, tables, by_step, make_logs, jnp.zeros(shape, dtype), groups)
    logs, constants = logs_of(groups, cases, *shape)
    logs, constants = [jnp.moveaxis(x, -2, 0) for x in logs], jnp.where(steps.active, constants, 0)
    return Prepared(plan, steps, tables, logs, None, constants, groups)


def _rescaled_if_large(logs: dict[Scope, jax.Array], cases: int) -> tuple[dict[Scope, jax.Array], jax.Array]:
    """Moderate logs need no rescaling in float64. The branch also makes XLA compute them once, not for each use."""

    def unchanged(logs: dict[Scope, jax.Array]) -> tuple[dict[Scope, jax.Array], Any]:
        return {scope: x for scope, x in logs.items() if scope}, logs[()][0] if () in logs else 0.0

    def apply(function: Callable[..., Any]) -> Any:
        moved, constants = function(logs)
        return moved, varying_with(jnp.zeros(cases) + constants, logs)

    if not any(logs):
        return unchanged(logs)
    moderate = jnp.stack([(abs(x) < _MODERATE).all() for x in logs.values()]).all()
    result: tuple[dict[Scope, jax.Array], jax.Array] = lax.cond(
        moderate, lambda: apply(unchanged), lambda: apply(centered_logs)
    )
    return result
