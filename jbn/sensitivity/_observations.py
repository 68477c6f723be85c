"""The influence of each observation on a posterior."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, namespace
from jbn._budget import MEMORY_BUDGET
from jbn._errors import ArgumentError
from jbn._exact import impossible_evidence, probability
from jbn._model import Model, Proposition, discrete_domain_of
from jbn._model.data import Cases, Evidence, encode
from jbn._model.results import Ranking
from jbn._model.variables import MISSING
from jbn._runtime import to_device


def rank_observations(
    net: Model, proposition: Proposition, evidence: Evidence, *, memory_budget: float = MEMORY_BUDGET
) -> Ranking:
    """Rank the observed variables by |P(proposition | evidence) - P(proposition | the evidence without that one)|.

    The scores keep their signs.

    >>> import jbn
    >>> rank_observations(jbn.examples.flu(), jbn.Is("Flu", 1), {"Fever": 1, "Cough": 1}).best
    'Fever'
    """
    domain = discrete_domain_of(net)
    data = encode(domain, evidence)
    if not data.observed:
        raise ArgumentError("The evidence is empty, so there is no observation to rank.")
    variants = leaving_each_out(data, [[], *([v] for v in domain.positions(data.observed))])
    posteriors = probability(net, proposition, variants, memory_budget=memory_budget)
    posteriors = namespace(posteriors).asarray(posteriors)
    if not data.shape and not is_traced(posteriors) and np.isnan(posteriors[0]):
        raise impossible_evidence(data)
    influences = to_device(posteriors[..., :1] - posteriors[..., 1:])
    return Ranking(influences, data.observed, ("observation", "influence"), True)


def leaving_each_out(data: Cases, groups: Sequence[Sequence[int]]) -> Cases:
    """One batch, with a new last axis along which each group of variables is unobserved in turn."""
    count, dropped = len(data.domain.variables), np.zeros((len(groups), len(data.variables)), bool)
    for marks, group in zip(dropped, groups, strict=True):
        marks[list(group)] = True

    def hidden(marks: Host, blank: object, cells: AnyArray) -> AnyArray:
        return namespace(cells).where(marks, blank, namespace(cells).asarray(cells)[..., None, :])

    return replace(
        data,
        codes=hidden(dropped[:, :count], np.int8(MISSING), data.codes),
        values=None if data.values is None else hidden(dropped[:, count:], np.nan, data.values),
        likelihoods={
            v: hidden(dropped[:, v, None], data.neutral_likelihood(v), w) for v, w in data.likelihoods.items()
        },
        always_observed=(),
    )
