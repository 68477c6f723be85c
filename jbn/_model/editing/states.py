"""A variable with a state more or a state fewer, and its children to match."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, as_array, is_traced, matmul, namespace, real_array
from jbn._cpd import CPD, Formula, FormulaKind, Kind, Regressed, Tree
from jbn._errors import ArgumentError, ModelError
from jbn._graph import spelled
from jbn._model.editing.nodes import node_with, with_nodes
from jbn._model.editing.pieces import Line, causes_of, compact_cpd, line_of, regression_of, tabular_cpd
from jbn._model.editing.renaming import own_position, state_position, with_states_renamed
from jbn._model.layout.regressions import Regression
from jbn._model.node import Node
from jbn._model.parts import NetworkParts
from jbn._model.variables.labels import state_names
from jbn._model.variables.pools import pool_name, pooled_labels

_ADVICE = "Give with_nodes new Nodes for the variable and for its children."


def with_state(parts: NetworkParts, variable: str, state: object, like: object, share: float) -> NetworkParts:
    name, domain = spelled(variable), parts.domain
    old = domain.states[domain.position(name)]
    states, size = state_names(name, [*old, state]), len(old)
    if (value := real_array(share)) is None or is_traced(value) or value.ndim or not 0 <= value <= 1:
        raise ArgumentError(f"share must be a concrete number from 0 to 1, not {share!r}.")
    share = float(value)
    chosen = np.ones(size) if like is None else np.eye(size)[state_position(domain, name, like)]
    # The first maps the variable's own rows, and the second has the weights of the old rows in each of a child's.
    split = np.column_stack([np.diag(1 - share * chosen), share * chosen])
    weights = np.vstack([np.eye(size), chosen / chosen.sum()])
    if not (regression := regression_of(parts, name)):
        cpd = _with_rows(parts, name, lambda rows: matmul(rows, split))
    elif regression.kind is not Kind.PROBIT and (like is None or share in (0, 1)):
        raise ArgumentError(
            f"{name!r} has a continuous parent, so none of its states can have a constant probability. Split one of "
            "them: pass it as `like`, with a `share` between 0 and 1."
        )
    else:
        line, sources = _as_softmax(parts, regression), weights.argmax(1)
        bias = line.bias[..., sources] + np.log(split.sum(0))
        cpd = replace(line, weights=line.weights[..., sources, :], bias=bias).cpd(parts.dtype)
    node = Node(name, cpd, parents=parts.regressions.dag.parents(name), states=states)
    return with_states_renamed(_with_children(parts, node, weights), {name: _out_of_pools(states)})


def _out_of_pools(states: Sequence[str]) -> list[str]:
    """The last state is new, so a pool no longer stands for its label."""

    def without_last(state: str) -> str:
        rest = [label for label in pooled_labels(state) if label != states[-1]]
        return pool_name(rest) if 0 < len(rest) < len(pooled_labels(state)) else state

    return [*map(without_last, states)]


def without_state(parts: NetworkParts, variable: str, state: object) -> NetworkParts:
    name, domain = spelled(variable), parts.domain
    code, old = own_position(domain, name, state), domain.states_of(name)
    if len(old) == 1:
        raise ModelError(
            f"{old[0]!r} is the only state of {name!r}. To remove the variable, use without.", variable=name
        )
    kept = np.delete(np.arange(len(old)), code)

    def renormalized(rows: AnyArray) -> AnyArray:
        totals = rows[..., kept].sum(-1, keepdims=True)
        if not is_traced(totals) and not totals.all():
            raise _empty_row(parts, name, old[code], totals[..., 0])
        return rows[..., kept] / totals

    if not (regression := regression_of(parts, name)):
        cpd = _with_rows(parts, name, renormalized)
    else:
        line = _as_softmax(parts, regression)
        cpd = replace(line, weights=line.weights[..., kept, :], bias=line.bias[..., kept]).cpd(parts.dtype)
    node = Node(name, cpd, parents=parts.regressions.dag.parents(name), states=[old[i] for i in kept])
    return _with_children(parts, node, np.eye(len(old))[kept])


def _with_rows(parts: NetworkParts, name: str, change: Callable[[AnyArray], AnyArray]) -> CPD:
    if isinstance(tree := compact_cpd(parts, name), Tree):
        changed: Tree = jax.tree.map(lambda leaves: change(as_array(leaves)).astype(parts.dtype), tree)
        return changed
    return tabular_cpd(parts, name, change(parts.dense(parts.domain.position(name))))


def _empty_row(parts: NetworkParts, name: str, state: str, totals: Host) -> ModelError:
    index, domain = np.unravel_index(totals.argmin(), totals.shape), parts.domain
    if isinstance(compact_cpd(parts, name), Tree):
        row = {"leaf": str(index[0])}
    else:
        row = {p: domain.states_of(p)[i] for p, i in zip(parts.regressions.dag.parents(name), index, strict=True)}
    given = f" in the row ({', '.join(f'{key}={label}' for key, label in row.items())})" if row else ""
    return ModelError(
        f"{name!r} is {state!r} for certain{given}, so no probability would be left. Replace its CPD first.",
        variable=name,
        row=tuple(row.values()),
    )


def _as_softmax(parts: NetworkParts, regression: Regression) -> Line:
    line, name = line_of(parts, regression), parts.regressions.name(regression)
    if line.kind is Kind.PROBIT:
        raise ModelError(f"{name!r} is a Probit, which needs two states. {_ADVICE}", variable=name)
    if line.kind is Kind.SOFTMAX:
        return line
    is_second, xp = np.array([False, True]), namespace(line.bias)
    weights, bias = xp.where(is_second[:, None], line.weights, 0), xp.where(is_second, line.bias, 0)
    return Line(Kind.SOFTMAX, weights, bias, line.extras)


def _with_children(parts: NetworkParts, node: Node, weights: Host) -> NetworkParts:
    """`weights` is `[new states, old states]`: how the children's new rows are made from their old ones."""
    children = parts.regressions.dag.children(node.name)
    return with_nodes(parts, [node, *(node_with(parts, v, _child_cpd(parts, v, node, weights)) for v in children)])


def _child_cpd(parts: NetworkParts, child: str, parent: Node, weights: Host) -> CPD:
    def mixed(array: AnyArray, axis: int) -> AnyArray:
        xp = namespace(array)
        return xp.moveaxis(matmul(xp.moveaxis(array, axis, -1), weights.T), -1, axis)

    if regression := regression_of(parts, child):
        kind = regression.kind
        if isinstance(kind, FormulaKind):
            return Formula(kind.function)
        if not kind.traits.is_linear:
            raise ModelError(
                f"The custom CPD of {child!r} reads the states of {parent.name!r} by position. {_ADVICE}",
                variable=child,
            )
        axis = regression.given.index(parts.domain.position(parent.name))
        rows = mixed(regression.rows(parts.checked_coefficients), axis)
        if kind.traits.has_trials:
            rows = namespace(rows).concatenate([rows[..., :-1], rows[..., -1:].round()], -1)
        return Regressed(kind, rows.astype(parts.dtype))
    if (causes := causes_of(parts, child)) and (off := weights[:, causes.off[parent.name]] == 1).any():
        return causes.with_effect(parent.name, mixed(causes.effects[parent.name], 0), int(off.argmax())).cpd(
            parts.dtype
        )
    if isinstance(tree := compact_cpd(parts, child), Tree):
        old, new = parts.domain.states_of(parent.name), state_names(parent.name, parent.states)
        if relabelled := _tree_over(tree, parent.name, old, new, weights):
            return relabelled
    axis = parts.regressions.dag.parents(child).index(parent.name)
    return tabular_cpd(parts, child, mixed(parts.dense(parts.domain.position(child)), axis))


def _tree_over(tree: Tree, parent: str, old: Sequence[str], new: Sequence[str], weights: Host) -> Tree | None:
    """The same tests and leaves over other states, if each new state takes one branch and no branch is left empty."""
    leaves, (splits, *rest) = tree.tree_flatten()
    sources = {state: {old[i] for i in np.flatnonzero(row).tolist()} for state, row in zip(new, weights, strict=True)}
    changed = []
    for tested, branches in splits:
        if tested == parent:
            branches = [(tuple(x for x in new if sources[x] <= set(labels)), below) for labels, below in branches]
            counts = [len(labels) for labels, _ in branches]
            if sum(counts) < len(new) or not all(counts):
                return None
        changed.append((tested, branches))
    return Tree.tree_unflatten((changed, *rest), leaves)
