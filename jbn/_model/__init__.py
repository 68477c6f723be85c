"""Networks, factors and data: the layer that knows names and labels."""

from jbn._model.base import BaseModel, check_parameters, domain_of, dtype_of, invalid_with, is_invalid
from jbn._model.bayesian import (
    Network,
    as_network,
    is_hybrid,
    network,
    parts_of,
    tables_of,
    tabulated,
    with_regressions,
)
from jbn._model.building import outline
from jbn._model.layout.structure import check_rows, splice
from jbn._model.markov import MarkovNetwork, Scopes, from_tables, markov_network, potentials_of
from jbn._model.node import Node, fresh_name, is_continuous
from jbn._model.parts import NetworkParts
from jbn._model.propositions import Is, Junction, Not, Proposition, terms_of
from jbn._model.targets import (
    Model,
    checked_domain_of,
    directed_domain_of,
    discrete_domain_of,
    expansion_of,
    joint_positions,
    target_positions,
)
