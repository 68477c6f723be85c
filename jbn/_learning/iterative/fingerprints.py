"""What tells one model or table from another, for the digests that checkpoints and processes compare."""

from typing import Any

import jax
import numpy as np

from jbn._model import Network, domain_of, expansion_of, parts_of
from jbn._model.data import Cases


def of_model(model: Any) -> tuple[Any, ...]:
    """What `digest` needs to tell networks apart. The forms of compact CPDs show in the tables that they expand to."""
    net = parts_of(model) if isinstance(model, Network) else None
    tables = expansion_of(model) if net is None else net.expansion
    graph = net and (net.regressions.families, [one.kind.name for one in net.regressions])
    own = net and {v: type(cpd).__name__ for v, cpd in net.custom_cpds.items()}
    static = domain_of(model).names, domain_of(model).states, tables.structure.families, graph, own
    numbers = (
        model if net is None else (net.parameters, net.custom_cpds, net.coefficients if net.regressions.of else ())
    )
    return repr(static), np.asarray(tables.entries) > 0, numbers


def of_columns(data: Cases) -> str:
    """What the arrays of some cases stand for."""
    columns = (
        data.maybe_observed,
        data.maybe_measured,
        sorted(data.likelihoods),
        [x.dtype.name for x in jax.tree.leaves(data)],
    )
    return repr((*columns, *data.in_log_space))
