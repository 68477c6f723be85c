"""The influence of each observation on a posterior."""

from dataclasses import replace

import numpy as np

from jbn._arrays import is_traced, namespace
from jbn._budget import MEMORY_BUDGET
from jbn._errors import ArgumentError
from jbn._exact import impossible_evidence, probability
from jbn._model import Model, Proposition, discrete_domain_of
from jbn._model.data import Evidence, encode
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
    # One batch: the evidence in full, and then without each observation.
    dropped = np.array([-1, *domain.positions(data.observed)])[:, None] == np.arange(len(domain.variables))
    xp = namespace(data.codes)
    codes = xp.where(dropped, np.int8(MISSING), xp.asarray(data.codes)[..., None, :])
    likelihoods = {
        v: namespace(w).where(dropped[:, v, None], data.neutral_likelihood(v), namespace(w).asarray(w)[..., None, :])
        for v, w in data.likelihoods.items()
    }
    variants = replace(data, codes=codes, likelihoods=likelihoods, always_observed=())
    posteriors = probability(net, proposition, variants, memory_budget=memory_budget)
    posteriors = namespace(posteriors).asarray(posteriors)
    if not data.shape and not is_traced(posteriors) and np.isnan(posteriors[0]):
        raise impossible_evidence(data)
    influences = to_device(posteriors[..., :1] - posteriors[..., 1:])
    return Ranking(influences, data.observed, ("observation", "influence"), True)
