"""Entropy, mutual information and Kullback-Leibler divergence, of factors and networks. They are in bits by default.

0 log 0 is taken as 0. The term p log p has an infinite derivative at p = 0, and that term is left out of gradients.
"""

import math
import numbers
from collections.abc import Sequence

import jax
import numpy as np

from jbn._arrays import AnyArray, log_of, namespace, safe_log
from jbn._budget import MEMORY_BUDGET
from jbn._engine.plan import Scope
from jbn._errors import ArgumentError, ModelError, listing
from jbn._exact import Joints, Need, joint, joints
from jbn._graph import Names, ancestral_set, disjoint
from jbn._model import (
    MarkovNetwork,
    Model,
    Network,
    NetworkParts,
    discrete_domain_of,
    domain_of,
    dtype_of,
    expansion_of,
    tables_of,
)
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
    """Return H(variables | given) in the posterior given `evidence`. By default `variables` are all that are not given.

    The entropy of a whole network is computed from the marginals of its families, and not from its joint.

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
    posterior = _posteriors(model, [sum(groups, ())], encode(domain, evidence), memory_budget)
    shape = [math.prod(domain.sizes[v] for v in group) for group in groups]
    return posterior.result(mutual_information_of(posterior.flat.reshape(*posterior.answered.shape, *shape)) / unit)


def kl_divergence(p: Model, q: Model, *, base: float = 2, memory_budget: float = MEMORY_BUDGET) -> jax.Array:
    """Return KL(p || q) = sum_x p(x) log(p(x) / q(x)). Variables and states are matched by name.

    The graphs may differ. The result is infinite if q(x) = 0 for some x with p(x) > 0. For networks it needs only the
    marginals, under `p`, of the families of both. Two batches of factors are aligned by their pandas indexes, in the
    order of `p`.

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
    p = joint(p, memory_budget=memory_budget) if isinstance(p, MarkovNetwork) else p
    q = joint(q, memory_budget=memory_budget) if isinstance(q, MarkovNetwork) else q
    if isinstance(p, Factor) and isinstance(q, Factor):
        q = aligned_with(q, p, "q", "p")
    (p_scopes, p_entries), (q_scopes, q_entries) = _factors(p, p), _factors(q, p)
    xp, same_scopes = namespace(p_entries, q_entries), p_scopes == q_scopes
    posterior = _posteriors(p, p_scopes if same_scopes else p_scopes + q_scopes, encode(domain, None), memory_budget)
    on_p_scopes = posterior.flat[..., : p_entries.shape[-1]]
    on_q_scopes = posterior.flat[..., -q_entries.shape[-1] :]
    if same_scopes:  # term by term, which loses less to rounding
        nats = (on_p_scopes * (safe_log(p_entries) - safe_log(q_entries))).sum(-1)
    else:
        nats = (on_p_scopes * safe_log(p_entries)).sum(-1) - (on_q_scopes * safe_log(q_entries)).sum(-1)
    nats = xp.where(((on_q_scopes > 0) & (q_entries == 0)).any(-1), np.inf, _not_negative(nats))
    return to_device(xp.where(posterior.answered, nats / unit, np.nan).astype(posterior.dtype))


def mutual_information_of(table: AnyArray) -> AnyArray:
    """I(X; Y | Z) in nats, from a joint table `[..., z, x, y]`."""
    with_x, with_y = table.sum(-1, keepdims=True), table.sum(-2, keepdims=True)
    logs = (safe_log(table) - safe_log(with_x)) - (safe_log(with_y) - safe_log(with_y.sum(-1, keepdims=True)))
    return _not_negative((table * logs).sum((-3, -2, -1)))


def _entropy(model: Model, scope: Scope, data: Cases, budget: float) -> tuple[Joints, AnyArray]:
    """The posteriors that were needed, and the joint entropy of `scope` in nats."""
    if isinstance(model, Network):
        parts = tables_of(model)
        structure, members = parts.structure, sorted(scope)
        # If the scope is ancestral and covers the evidence, then H = log P(evidence) - sum of E[log factor].
        if ancestral_set(structure.families, [*scope, *data.maybe_observed, *data.likelihoods]) == set(scope):
            scopes = [*(structure.families[v] for v in members), *((v,) for v in data.likelihoods)]
            data = data.centered()[0]
            posterior = joints(parts.expansion, scopes, data, budget, Need.PROBABILITY)
            nats, done, xp = posterior.log_evidence, 0, namespace(posterior.flat)
            for logs in (log_of(_tables(parts, members)), *map(data.log_likelihood, data.likelihoods)):
                logs = xp.where(logs == -np.inf, 0, logs).astype(posterior.flat.dtype)
                nats = nats - (posterior.flat[..., done : (done := done + logs.shape[-1])] * logs).sum(-1)
            return posterior, nats
    posterior = _posteriors(model, [scope], data, budget)
    return posterior, -(posterior.flat * safe_log(posterior.flat)).sum(-1)


def _posteriors(model: Model, scopes: Sequence[Scope], data: Cases, budget: float) -> Joints:
    """The posterior over each scope. With no evidence a factor is marginalised directly, so it may be a batch."""
    if not isinstance(model, Factor) or data.observed or data.shape:
        return joints(expansion_of(model), scopes, data, budget)
    table, batch = probabilities_of(model), batch_shape_of(model)
    xp, axes = namespace(table), list(range(len(model.variables)))
    answered = xp.asarray(~xp.isnan(table.reshape(*batch, -1)[..., 0]))
    table = xp.where(xp.isnan(table), 0, table)
    sums = [xp.einsum(table, [..., *axes], [..., *scope]) for scope in scopes]
    flat = xp.concatenate([x.reshape(*batch, -1) for x in sums], -1)
    return Joints(flat, [x.shape[len(batch) :] for x in sums], xp.zeros(batch), answered, dtype_of(model))


def _factors(model: Network | Factor, like: Model) -> tuple[list[Scope], AnyArray]:
    """The scopes and the concatenated entries of a model's factors, with variables and states numbered as in `like`."""
    own, wanted = domain_of(model), domain_of(like)
    if isinstance(model, Factor):
        scopes = [tuple(range(len(own.variables)))]
        entries = probabilities_of(model).reshape(*batch_shape_of(model), -1)
        entries = namespace(entries).nan_to_num(entries) if model is like else entries
    else:
        parts = tables_of(model)
        scopes, entries = list(parts.structure.families), _tables(parts, range(len(own.variables)))
    if own is wanted:
        return scopes, entries
    codes = [[own.code(v, label) for label in like.states(name)] for v, name in enumerate(own.variables)]
    places, done = [], 0
    for scope in scopes:
        shape = [own.sizes[v] for v in scope]
        places.append(done + np.ravel_multi_index(np.ix_(*(codes[v] for v in scope)), shape).ravel())
        done += len(places[-1])
    moved = [wanted.positions([own.variables[v] for v in scope]) for scope in scopes]
    return moved, entries[..., np.concatenate(places)]


def _tables(parts: NetworkParts, variables: Sequence[int]) -> AnyArray:
    """The dense tables of some variables, flattened and concatenated."""
    if len(variables) == len(parts.domain.variables) and not parts.structure.forms:
        return parts.entries
    return namespace(parts.entries).concatenate([parts.dense(v).ravel() for v in variables])


def _not_negative(nats: AnyArray) -> AnyArray:
    """Clip at 0, since rounding can leave a true zero slightly negative."""
    return namespace(nats).where(nats < 0, 0, nats) + 0.0


def _unit(base: float) -> float:
    if not isinstance(base, numbers.Real) or not 1 < base < math.inf:
        raise ArgumentError(f"base must be a number above 1, such as 2 for bits or math.e for nats, not {base!r}.")
    return math.log(base)
