"""Entropy, mutual information and divergence, of tables and of networks. They are in bits, unless `base` says not.

0 log 0 is 0. Where the true derivative in an entry that is zero is infinite, that part of it is left out.
"""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jbn._arrays import AnyArray, log_of, namespace, safe_log
from jbn._budget import MEMORY_BUDGET
from jbn._engine.plan import Scope
from jbn._errors import ArgumentError, ModelError, listing
from jbn._exact import Joints, Need, joint, joints
from jbn._graph import Names, ancestral_set, disjoint
from jbn._model import MarkovNetwork, Model, Network, discrete_domain_of, domain_of, dtype_of, expansion_of, tables_of
from jbn._model.data import Cases, Evidence, encode
from jbn._model.results import Factor, aligned_with, batch_shape_of, probabilities_of
from jbn._runtime import to_device

__all__ = ["entropy", "kl_divergence", "mutual_information"]


def entropy(
    model: Model,
    variables: Names | None = None,
    given: Names = (),
    *,
    evidence: Evidence = None,
    base: float = 2,
    memory_budget: float = MEMORY_BUDGET,
) -> jax.Array:
    """Return H(variables | given), by default of all the others, in the posterior given `evidence`.

    The entropy of a whole network comes from the marginals of its families, and not from its joint.

    >>> import jbn
    >>> net = jbn.examples.dentist()
    >>> print(f"{entropy(net, 'Cavity'):.4f} {entropy(net, 'Cavity', given='Toothache'):.4f} {entropy(net):.4f}")
    0.7219 0.5694 1.9627
    """
    domain, unit = discrete_domain_of(model), _unit(base)
    [named] = disjoint(domain.variables, given=given)
    rest = [v for v in domain.variables if v not in named] if variables is None else variables
    asked, known = map(domain.positions, disjoint(domain.variables, variables=rest, given=named, required="variables"))
    data = encode(domain, evidence)
    whole, nats = _entropy(model, (*known, *asked), data, memory_budget)
    if known:
        nats = nats - _entropy(model, known, data, memory_budget)[1]
    return whole.result(_not_negative(nats) / unit)


def mutual_information(
    model: Model,
    x: Names,
    y: Names,
    given: Names = (),
    *,
    evidence: Evidence = None,
    base: float = 2,
    memory_budget: float = MEMORY_BUDGET,
) -> jax.Array:
    """Return I(x; y | given), in the posterior given `evidence`. Each is a name or several.

    >>> import jbn
    >>> print(f"{mutual_information(jbn.examples.dentist(), 'Cavity', 'Toothache'):.6f}")
    0.152542
    """
    domain, unit = discrete_domain_of(model), _unit(base)
    groups = [*map(domain.positions, disjoint(domain.variables, given=given, x=x, y=y, required=("x", "y")))]
    found = _posteriors(model, [sum(groups, ())], encode(domain, evidence), memory_budget)
    shape = [math.prod(domain.sizes[v] for v in group) for group in groups]
    return found.result(shared_nats(found.flat.reshape(*found.answered.shape, *shape)) / unit)


def kl_divergence(p: Model, q: Model, *, base: float = 2, memory_budget: float = MEMORY_BUDGET) -> jax.Array:
    """Return KL(p || q). Variables and states are matched by name, and the graphs may differ.

    It is infinite if `q` rules out something that `p` allows. For networks it needs only the marginals, under `p`, of
    the families of both. Two batches of factors are aligned by their pandas indexes, in the order of `p`.

    >>> import jbn
    >>> net = jbn.examples.dentist()
    >>> print(f"{kl_divergence(net, net.replace({'Cavity': jbn.Table([0.5, 0.5])})):.4f}")
    0.2781
    """
    domain, other, unit = discrete_domain_of(p), discrete_domain_of(q), _unit(base)
    if odd := set(domain.variables) ^ set(other.variables):
        raise ModelError(f"Both models must have the same variables, but only one has {listing(sorted(odd))}.")
    for name, states in zip(other.variables, other.states, strict=True):
        if set(states) != set(p.states(name)):
            shown = f"{listing(p.states(name))} in one model and {listing(states)} in the other"
            raise ModelError(f"{name!r} has the states {shown}.", variable=name)
    p, q = (joint(m, memory_budget=memory_budget) if isinstance(m, MarkovNetwork) else m for m in (p, q))
    if isinstance(p, Factor) and isinstance(q, Factor):
        q = aligned_with(q, p, "q", "p")
    (own_scopes, own), (scopes, theirs) = _parts(p, p), _parts(q, p)
    xp, alike = namespace(own, theirs), scopes == own_scopes
    found = _posteriors(p, scopes if alike else [*own_scopes, *scopes], encode(domain, None), memory_budget)
    first, second = found.flat[..., : own.shape[-1]], found.flat[..., -theirs.shape[-1] :]
    if alike:  # term by term, which loses less to rounding
        nats = (first * (safe_log(own) - safe_log(theirs))).sum(-1)
    else:
        nats = (first * safe_log(own)).sum(-1) - (second * safe_log(theirs)).sum(-1)
    nats = xp.where(((second > 0) & (theirs == 0)).any(-1), np.inf, _not_negative(nats))
    return to_device(xp.where(found.answered, nats / unit, np.nan).astype(found.dtype))


def shared_nats(table: AnyArray) -> AnyArray:
    """I(X; Y | Z) from `[..., z, x, y]`."""
    with_x, with_y = table.sum(-1, keepdims=True), table.sum(-2, keepdims=True)
    logs = (safe_log(table) - safe_log(with_x)) - (safe_log(with_y) - safe_log(with_y.sum(-1, keepdims=True)))
    return _not_negative((table * logs).sum((-3, -2, -1)))


def _entropy(model: Model, scope: Scope, data: Cases, budget: float) -> tuple[Joints, AnyArray]:
    if isinstance(model, Network):
        structure, members = tables_of(model).structure, sorted(scope)
        # Then the posterior is a product of these tables and the likelihoods, over the probability of the evidence.
        if ancestral_set(structure.families, [*scope, *data.maybe_observed, *data.likelihoods]) == set(scope):
            scopes = [*(structure.families[v] for v in members), *((v,) for v in data.likelihoods)]
            data = data.centered()[0]
            found = joints(expansion_of(model), scopes, data, budget, Need.PROBABILITY)
            nats, done, xp = found.log_evidence, 0, namespace(found.flat)
            for logs in (log_of(_tables(model, members)), *map(data.log_likelihood, data.likelihoods)):
                logs = xp.where(logs == -np.inf, 0, logs).astype(found.flat.dtype)
                nats = nats - (found.flat[..., done : (done := done + logs.shape[-1])] * logs).sum(-1)
            return found, nats
    found = _posteriors(model, [scope], data, budget)
    return found, -(found.flat * safe_log(found.flat)).sum(-1)


def _posteriors(model: Model, scopes: Sequence[Scope], data: Cases, budget: float) -> Joints:
    """With no evidence a table is simply summed, so it may be a batch."""
    if not isinstance(model, Factor) or data.observed or data.shape:
        return joints(expansion_of(model), scopes, data, budget)
    table, batch = probabilities_of(model), batch_shape_of(model)
    xp, axes = namespace(table), list(range(len(model.variables)))
    answered = xp.asarray(~xp.isnan(table.reshape(*batch, -1)[..., 0]))
    table = xp.where(xp.isnan(table), 0, table)
    sums = [xp.einsum(table, [..., *axes], [..., *scope]) for scope in scopes]
    flat = xp.concatenate([x.reshape(*batch, -1) for x in sums], -1)
    return Joints(flat, [x.shape[len(batch) :] for x in sums], xp.zeros(batch), answered, dtype_of(model))


def _parts(model: Any, like: Model) -> tuple[list[Scope], AnyArray]:
    """The tables whose product a model is, end to end, with the positions and the order of states of `like`."""
    own = domain_of(model)
    if isinstance(model, Factor):
        scopes, entries = (
            [tuple(range(len(own.variables)))],
            probabilities_of(model).reshape(*batch_shape_of(model), -1),
        )
        entries = namespace(entries).nan_to_num(entries) if model is like else entries
    else:
        scopes, entries = list(tables_of(model).structure.families), _tables(model, range(len(own.variables)))
    if own is domain_of(like):
        return scopes, entries
    codes = [[own.code(v, label) for label in like.states(name)] for v, name in enumerate(own.variables)]
    places, done = [], 0
    for scope in scopes:
        shape = [own.sizes[v] for v in scope]
        places.append(done + np.ravel_multi_index(np.ix_(*(codes[v] for v in scope)), shape).ravel())
        done += len(places[-1])
    moved = [domain_of(like).positions([own.variables[v] for v in scope]) for scope in scopes]
    return moved, entries[..., np.concatenate(places)]


def _tables(net: Network, variables: Sequence[int]) -> AnyArray:
    """Some dense tables, end to end."""
    if len(variables) == len(net.variables) and not tables_of(net).structure.forms:
        return tables_of(net).entries
    return namespace(tables_of(net).entries).concatenate([tables_of(net).dense(v).ravel() for v in variables])


def _not_negative(nats: AnyArray) -> AnyArray:
    """Rounding can leave a true zero just below it."""
    return namespace(nats).where(nats < 0, 0, nats) + 0.0


def _unit(base: float) -> float:
    if not isinstance(base, numbers.Real) or not 1 < base < math.inf:
        raise ArgumentError(f"base must be a number above 1, such as 2 for bits or math.e for nats, not {base!r}.")
    return math.log(base)
