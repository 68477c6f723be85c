"""One variable's distribution given its Markov blanket: what a Gibbs update draws from."""

import math

import numpy as np

from jbn._arrays import is_traced, namespace, to_device
from jbn._cpd.table import strides_of
from jbn._errors import EvidenceError, listing
from jbn._exact.answering import impossible
from jbn._exact.question import domain_of
from jbn._model.conversion import encode
from jbn._model.data import Evidence, invalid_cases
from jbn._model.factor import Factor
from jbn._model.network import Network


def blanket_posterior(net: Network, variable: str, evidence: Evidence) -> Factor:
    """Return P(variable | its parents, its children and their other parents), all of which must be observed.

    The variable's own label is ignored, as is evidence outside the blanket; its own likelihood, if it has one,
    counts. Under a trace, a case with a gap in the blanket gets NaN.

    >>> import jbn
    >>> blanket_posterior(jbn.examples.sprinkler(), "Rain", {"Cloudy": 1, "Sprinkler": 1, "Wet": 1})
    Rain  value
    0     0.185185
    1     0.814815
    """
    domain, structure = domain_of(net), net._structure
    v, data = domain.position(variable), encode(domain, evidence)
    xp = namespace(net._parameters, data.codes, *data._weights.values())
    tables = (v, *structure.children[v])
    blanket = sorted({u for table in tables for u in structure.families[table]} - {v})
    codes = xp.asarray(data.codes)[..., np.array(blanket, int)].astype(np.int32)
    if not is_traced(codes) and (gaps := (codes < 0).any(tuple(range(len(data.shape))))).any():
        names = [domain.variables[u] for u, gap in zip(blanket, gaps, strict=True) if gap]
        raise EvidenceError(
            f"The Markov blanket of {variable!r} must be observed in every case, and {listing(names)} is not. "
            "To sum over what is unobserved, use query."
        )
    strides = np.zeros((len(blanket) + 1, len(tables)), np.int32)
    row_of = {u: i for i, u in enumerate([*blanket, v])}
    for column, table in enumerate(tables):
        strides[[row_of[u] for u in structure.families[table]], column] = strides_of(structure.shapes[table])
    first = np.take(structure.offsets, tables) + xp.maximum(codes, 0) @ strides[:-1]
    factors = xp.asarray(net._entries)[first[..., None] + strides[-1][:, None] * np.arange(domain.sizes[v])]
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = xp.log(factors).sum(-2) + xp.log(data._weights.get(v, 1.0))
        weights = xp.exp(logs - logs.max(-1, keepdims=True))
    if not is_traced(weights) and not data.shape and math.isnan(weights[0]):
        raise impossible(data)
    unusable = (codes < 0).any(-1) | invalid_cases(data)
    values = xp.where(unusable[..., None], np.nan, weights / weights.sum(-1, keepdims=True)).astype(net._dtype)
    return Factor.tree_unflatten((domain.select([v]), data._frame_kind), (to_device(values),))
