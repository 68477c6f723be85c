"""Networks that carry discrete states, as stages of the engine's chain."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, matmul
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
from jbn._model.data import Cases
from jbn._model.layout import Expansion, Regression, Regressions, Structure, expand
from jbn._runtime import cached, varying_with
from jbn.dynamic._network import DynamicNetwork, Template
from jbn.dynamic._scan import Slice, Stage
from jbn.dynamic._slices import Steps, lagged, needed

Task = Literal["filter", "smooth", "fit"]

_MODERATE = 1e4
"""Adding a logarithm of this size to a message rounds it by 1e-12."""

COST = "The cost is exponential in the discrete variables that are carried over."


class Request(NamedTuple):
    targets: tuple[str, ...]
    budget: int
    maximize: bool = False
    """Whether the targets' best states are wanted, and not their posteriors."""
    complete: tuple[str, ...] = ()
    """Targets to maximise that every step is known to observe."""
    spread: Spread = "variances"
    dtype: Any = None
    """The narrowest that the network and the data had before they were widened. It decides what counts as equal."""
    degenerate: bool = True
    """Whether a scale may be 0."""
    task: Task = "filter"
    result_dtype: Any = np.float64


class SlicePlan(NamedTuple):
    slice: Slice
    blocks: list[Block]
    logistic_cpds: list[Regression]
    tables: list[int]
    folded: list[int]
    """Leaves, which are summed out or looked up outside the slice."""
    coded: list[int]
    """The variables that have a look-up."""
    logs: list[Scope]


def plan_of(dbn: DynamicNetwork, which: int, cases: Cases, request: Request) -> SlicePlan:
    view, count = dbn._views[which], len(dbn._domain.variables)
    evidence = tuple(v for v in cases.maybe_observed if v < count), tuple(cases.likelihoods), cases.maybe_measured
    return _plan(dbn._template, view.structure, view.layout, Request(*request[:4]), *evidence)


@cached
def _plan(
    template: Template,
    tables: Structure,
    layout: Regressions,
    request: Request,
    coded: Scope,
    soft: Scope,
    measured: Scope,
) -> SlicePlan:
    known, structure = layout.domain, expand(tables, np.zeros(tables.offsets[-1]), np.dtype(float)).structure
    first, past = len(known.variables), lagged(template, layout)
    relevant = needed(template, layout, request.targets, {*coded, *soft, *(first + column for column in measured)})
    blocks = blocks_of(layout, Selection(relevant, frozenset(past)), request.budget)
    logistic_cpds = [layout.of[v] for v in layout.logistic_cpds if v in relevant]
    before, after = known.split(past)[0], known.split(known.positions(template.carried, continuous=True))[0]
    logs = [scope for scope in scopes_of(blocks, measured) if scope] + [
        (*one.given, one.child) for one in logistic_cpds
    ]
    logs = list(dict.fromkeys([*logs, *((v,) for v in soft)]))
    targets, columns = known.split(known.positions(request.targets, continuous=True))
    groups = scopes_of(blocks, columns)
    hidden = {v for v in targets if request.maximize and known.variables[v] not in request.complete}
    busy = {*before, *after, *hidden, *(v for scope in (*logs, *groups) for v in scope)}
    folded = [v for v in range(first) if not structure.children[v] and v not in busy]
    own = [v for v in range(len(structure.families)) if v not in before and v not in folded]
    scopes = [structure.families[v] for v in own] + [structure.families[v][:-1] if v in folded else (v,) for v in coded]
    wanted = dict.fromkeys([*(structure.families[v][:-1] if v in folded else (v,) for v in targets), *groups])
    maximized = tuple(sorted({*before, *after, *targets}.difference(folded)))
    ends = ((), maximized) if request.maximize else (tuple(wanted), ())
    plan = Slice(structure.domain.sizes, before, after, (*scopes, *logs), *ends)
    if shortfall := plan.contraction.order.shortfall:
        raise IntractableError(f"{shortfall.refusal(request.budget)} {COST}")
    return SlicePlan(plan, blocks, logistic_cpds, own, folded, list(coded), logs)


def bytes_per_sequence(plan: SlicePlan, steps: int) -> int:
    """A rough figure, in float64: one step's terms, and what is kept of every step."""
    sizes, groups = plan.slice.sizes, sum(block.inner_at.size for block in plan.blocks)
    kept = sum(size_of(scope, sizes) for scope in (plan.slice.after, *plan.logs, *plan.slice.wanted))
    return 8 * (plan.slice.contraction.cost.operations + steps * (2 * kept + 4 * groups + 1))


class Prepared(NamedTuple):
    stage: Stage
    constants: AnyArray
    """`[steps, sequences]`: what the stage's logs leave out."""
    evaluated: GroupPosteriors


def prepare(plan: SlicePlan, tables: Expansion, flat: AnyArray, steps: Steps, request: Request, lazy: bool) -> Prepared:
    """With `lazy`, each step makes its own logs, and adds the constants itself."""
    cases, shape, sizes, real = steps.cases, steps.active.shape, plan.slice.sizes, tables.dtype

    def evaluated(flat: jax.Array, cases: Cases) -> GroupPosteriors:
        return condition_groups(
            tables, plan.blocks, plan.logistic_cpds, flat, cases, request.spread, request.dtype, request.degenerate
        )

    def logs_of(found: GroupPosteriors, cases: Cases, *shape: int) -> tuple[list[jax.Array], jax.Array]:
        logs = dict(found.logs)
        for v in cases.likelihoods:
            logs[v,] = logs.get((v,), 0) + cases.log_likelihood(v).astype(real).T
        logs, constants = _rescaled_if_large(logs, len(cases)) if lazy else centered_logs(logs)
        shaped = [logs[scope].reshape(*(sizes[v] for v in scope), *shape) for scope in plan.logs]
        return shaped, jnp.broadcast_to(constants, len(cases)).reshape(shape).astype(real)

    whole = evaluated(flat := jnp.asarray(flat, real), cases)
    logs: Any
    if lazy:
        make = jax.tree_util.Partial(lambda flat, rows: logs_of(evaluated(flat, rows), rows, shape[1]), flat)
        logs, constants = jax.tree.map(lambda x: x.reshape(*shape, x.shape[1]), cases), jnp.zeros(shape, real)
    else:
        logs, constants = logs_of(whole, cases, *shape)
        logs, make = [jnp.moveaxis(x, -2, 0) for x in logs], None
    # The last symbol stands for a missing cell.
    lookups = [_table(tables, v) if v in plan.folded else jnp.eye(sizes[v], dtype=real) for v in plan.coded]
    lookups = [jnp.concatenate([x, x.sum(-1, keepdims=True)], -1) for x in lookups]
    columns = (cases.codes[:, v].astype(np.int32).reshape(shape) for v in plan.coded)
    codes = [jnp.where(x < 0, sizes[v], x) for v, x in zip(plan.coded, columns, strict=True)]
    stage = Stage(plan.slice, [_table(tables, v) for v in plan.tables], lookups, logs, codes, steps.active, make)
    return Prepared(stage, jnp.where(steps.active, constants, 0), whole)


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


def _table(tables: Expansion, v: int) -> jax.Array:
    return jnp.asarray(tables.entries, tables.dtype)[tables.structure.span(v)].reshape(tables.structure.shapes[v])


def posteriors_of(
    plan: SlicePlan,
    tables: Expansion,
    prepared: Prepared,
    cases: Cases,
    found: Sequence[jax.Array],
    targets: Sequence[str],
) -> tuple[jax.Array, Any]:
    """From the posteriors `[steps, sequences, entries]` of the wanted scopes, those of the targets for each case."""
    by_scope: Mapping[Scope, jax.Array] = {
        scope: x.reshape(len(cases), x.shape[2]) for scope, x in zip(plan.slice.wanted, found, strict=True)
    }
    positions, columns = cases.domain.split(cases.domain.positions(targets, continuous=True))
    pieces = [jnp.zeros((len(cases), 0), np.float32)]
    for v in positions:
        if v not in plan.folded:
            pieces.append(by_scope[v,])
            continue
        table, codes = _table(tables, v), cases.codes[:, v, None]
        expected = matmul(by_scope[tables.structure.families[v][:-1]], table.reshape(-1, table.shape[-1]))
        pieces.append(jnp.where(codes < 0, expected, codes == np.arange(table.shape[-1])))
    return jnp.concatenate(pieces, 1), mixtures_of(prepared.evaluated.parts, by_scope, columns) if columns else None
