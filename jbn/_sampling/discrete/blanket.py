"""One variable's distribution given its Markov blanket: what a Gibbs update draws from."""

from dataclasses import replace

import numpy as np

from jbn._arrays import is_traced, namespace
from jbn._errors import EvidenceError, listing
from jbn._exact import query
from jbn._model import MarkovNetwork, Network, directed_domain_of, domain_of
from jbn._model.data import Evidence, encode, invalid_cases
from jbn._model.results import Factor, frame_kind_of
from jbn._runtime import to_device


def blanket_posterior(net: Network | MarkovNetwork, variable: str, evidence: Evidence) -> Factor:
    """Return P(variable | its parents, its children and their other parents), all of which must be observed.

    The variable's own label is ignored, as is evidence outside the blanket; its own likelihood, if it has one,
    counts. Under a trace, a case with a gap in the blanket gets NaN.

    >>> import jbn
    >>> blanket_posterior(jbn.examples.sprinkler(), "Rain", {"Cloudy": 1, "Sprinkler": 1, "Wet": 1})
    Rain  value
    0     0.185185
    1     0.814815
    """
    domain = domain_of(net) if isinstance(net, MarkovNetwork) else directed_domain_of(net)
    v, data = domain.position(variable), encode(domain, evidence)
    blanket = sorted(
        domain.positions((net.graph if isinstance(net, MarkovNetwork) else net.dag).markov_blanket(variable))
    )
    codes = namespace(data.codes).asarray(data.codes)[..., np.array(blanket, int)]
    if not is_traced(codes) and (gaps := (codes < 0).any(tuple(range(len(data.shape))))).any():
        names = [domain.variables[u] for u, gap in zip(blanket, gaps, strict=True) if gap]
        raise EvidenceError(
            f"The Markov blanket of {variable!r} must be observed in every case, and {listing(names)} is not. "
            "To sum over what is unobserved, use query."
        )
    local = data.without(tuple(set(range(len(domain.variables))).difference(blanket)))
    own = data.with_likelihoods_of([v])
    local = replace(
        local, likelihoods=own.likelihoods, in_log_space=own.in_log_space, always_observed=local.maybe_observed
    )
    posterior = query(net, variable, local, check_evidence=False)
    assert isinstance(posterior, Factor)
    unusable = (codes < 0).any(-1) | invalid_cases(data)
    xp = namespace(posterior.values, unusable)
    return Factor.tree_unflatten(
        (domain_of(posterior), frame_kind_of(posterior)),
        [to_device(xp.where(unusable[..., None], np.nan, posterior.values))],
    )
