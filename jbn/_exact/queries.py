"""The probability of evidence, and posteriors given it."""

from collections.abc import Iterable
from functools import partial
from typing import Any, overload

import jax
import numpy as np

from jbn._arrays import AnyArray, filled
from jbn._budget import MEMORY_BUDGET
from jbn._errors import IntractableError
from jbn._exact.answers import answer_unnormalized, precise_unless_traced
from jbn._exact.dispatch import Method
from jbn._exact.inference import infer
from jbn._exact.question import Need, make_question
from jbn._exact.refusals import with_advice
from jbn._model import (
    MarkovNetwork,
    Model,
    Network,
    checked_domain_of,
    dtype_of,
    expansion_of,
    is_hybrid,
    joint_positions,
    markov_network,
    target_positions,
)
from jbn._model.data import Evidence, encode
from jbn._model.results import Factor, JointMixture, Marginals
from jbn._runtime import follows_device, reshaped, to_device, to_device_quickly


def marginals(
    net: Model,
    evidence: Evidence = None,
    *,
    targets: str | Iterable[str] | None = None,
    method: Method = "elimination",
    elimination_order: Iterable[str] | None = None,
    check_evidence: bool = True,
    memory_budget: float = MEMORY_BUDGET,
) -> Marginals:
    """Return the exact posterior of each target, or of every variable, from one pass up and one down.

    `evidence` is a mapping, a data frame or a `Data`, and each of its cases may observe different variables.
    One case that is impossible raises `ImpossibleEvidenceError`; in a batch or under a trace it gets NaN.

    `method="enumeration"` visits every assignment instead, which only small networks allow. `elimination_order`
    names the variables to eliminate first, in place of a search. A plan that needs more than `memory_budget` bytes
    is sliced, or else raises `IntractableError`. `check_evidence=False` allows skipping the evidence that is
    d-separated from the targets, so that a contradiction there may go unseen and `log_evidence` is NaN.

    >>> import jbn
    >>> marginals(jbn.examples.sprinkler(), {"Sprinkler": 1, "Wet": 1}, targets=["Cloudy", "Rain"])
    variable  state  probability
    Cloudy    0      0.825243
    Cloudy    1      0.174757
    Rain      0      0.679612
    Rain      1      0.320388
    """
    domain = checked_domain_of(net)
    chosen = target_positions(domain, targets, continuous=True)
    positions, columns = domain.split(chosen)
    need = Need.PROBABILITY if check_evidence else Need.NOTHING
    scopes = tuple([(v,) for v in positions])
    question = make_question(domain, need, elimination_order, memory_budget, targets=scopes, continuous_targets=columns)
    data = encode(domain, evidence)
    log_evidence, probabilities, mixtures = infer(net, data, question, method)
    if not check_evidence:
        log_evidence = filled(data.shape, np.nan, dtype_of(net))
    asked = domain if targets is None else domain.select(chosen)
    mixtures = jax.tree.map(to_device, mixtures)
    return Marginals(to_device(probabilities), to_device(log_evidence), asked, data.frame_kind, _continuous=mixtures)


def query(
    net: Model,
    targets: str | Iterable[str],
    evidence: Evidence = None,
    *,
    method: Method = "elimination",
    elimination_order: Iterable[str] | None = None,
    check_evidence: bool = True,
    memory_budget: float = MEMORY_BUDGET,
) -> Factor | JointMixture:
    """Return the exact joint posterior of one variable or several, with axes in the order given.

    It is a `Factor`, or for continuous targets a `JointMixture`. The other arguments are those of `marginals`.

    >>> import jbn
    >>> query(jbn.examples.burglary(), "Burglary", {"JohnCalls": 1, "MaryCalls": 1})
    Burglary  value
    0         0.715828
    1         0.284172
    """
    domain = checked_domain_of(net)
    positions, columns = joint_positions(domain, targets)
    need = Need.POSSIBILITY if check_evidence else Need.NOTHING
    if columns:
        question = make_question(domain, need, elimination_order, memory_budget, continuous_targets=columns, joint=True)
        inferred = infer(net, encode(domain, evidence), question, method)
        mixture: JointMixture = jax.tree.map(to_device, inferred.continuous)
        return mixture
    question = make_question(domain, need, elimination_order, memory_budget, targets=(positions,))
    data, asked = encode(domain, evidence), domain.select(positions)
    joint = reshaped(infer(net, data, question, method).result, data.shape + asked.sizes)
    return Factor.tree_unflatten((asked, data.frame_kind), (to_device_quickly(joint),))


@overload
def joint(net: MarkovNetwork | Factor, *, memory_budget: float = ...) -> Factor: ...
@overload
def joint(net: Network, *, memory_budget: float = ...) -> Factor | JointMixture: ...
def joint(net: Model, *, memory_budget: float = MEMORY_BUDGET) -> Factor | JointMixture:
    """Return the full joint table of a small network, or the joint normal of a linear Gaussian one.

    >>> import jbn
    >>> joint(jbn.examples.dentist()).values.shape
    (2, 2, 2)
    """
    return query(net, checked_domain_of(net).names, memory_budget=memory_budget)


def log_prob(
    net: Model,
    evidence: Evidence,
    *,
    method: Method = "elimination",
    elimination_order: Iterable[str] | None = None,
    memory_budget: float = MEMORY_BUDGET,
) -> jax.Array:
    """Return log P(evidence) for each case, summing out what is unobserved. An impossible case gives -inf.

    In continuous variables it is a density. The other arguments are those of `marginals`.

    >>> import jbn
    >>> print(f"{log_prob(jbn.examples.burglary(), {'JohnCalls': 1, 'MaryCalls': 1}):.4f}")
    -6.1734
    """
    domain = checked_domain_of(net)
    question = make_question(domain, Need.PROBABILITY, elimination_order, memory_budget)
    return to_device(infer(net, encode(domain, evidence), question, method).log_evidence)


def log_partition(
    net: Model,
    evidence: Evidence = None,
    *,
    method: Method = "elimination",
    elimination_order: Iterable[str] | None = None,
    memory_budget: float = MEMORY_BUDGET,
) -> jax.Array:
    """Return log Z: the log of the sum, over the states that agree with the evidence, of the product of the factors.

    For a Bayesian network that is `log_prob`. The other arguments are those of `marginals`.

    >>> import jbn
    >>> pair = jbn.markov_network([jbn.Factor({"A": [0, 1], "B": [0, 1]}, [[2, 1], [1, 4]])])
    >>> print(np.exp(log_partition(pair, {"A": [None, 0]})).round(3))
    [8. 3.]
    """
    if is_hybrid(net):
        return log_prob(net, evidence, method=method, elimination_order=elimination_order, memory_budget=memory_budget)
    model = markov_network([net]) if isinstance(net, Factor) else net
    domain, expansion = checked_domain_of(model), expansion_of(model)
    data, question = encode(domain, evidence), make_question(domain, Need.PROBABILITY, elimination_order, memory_budget)
    try:
        logs = answer_unnormalized(precise_unless_traced(expansion, data), data, question, method).log_evidence
    except IntractableError as error:
        raise with_advice(error, model, data, question, method) from None
    scale = 0 if expansion.log_scale is None else expansion.log_scale
    return to_device(_plus(logs, scale, expansion.dtype))


@partial(follows_device, static_argnums=2)
def _plus(logs: AnyArray, scale: AnyArray, dtype: np.dtype[Any]) -> AnyArray:
    return (logs + scale).astype(dtype)
