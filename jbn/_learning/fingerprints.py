"""What tells one model or table from another, for the digests that checkpoints and processes compare."""

from typing import Any

import jax
import numpy as np

from jbn._model.data import Data
from jbn._model.hybrid import as_hybrid
from jbn._model.network import Network


def of_model(model: Any) -> tuple[Any, ...]:
    """What `digest` needs to tell networks apart. The forms of compact CPDs show in the tables that they expand to."""
    net = as_hybrid(model) if isinstance(model, Network) else None
    tables = model._expansion if net is None else net._tables
    graph = net and (net._layout.families, [one.kind.name for one in net._layout])
    own = net and {v: type(cpd).__name__ for v, cpd in net._discrete._own_kinds.items()}
    static = model._domain.names, model._domain.states, tables.structure.families, graph, own
    return repr(static), np.asarray(tables.entries) > 0, model


def of_columns(data: Data) -> str:
    """What the arrays of some cases stand for."""
    columns = data._coded, data._measured, sorted(data._weights), [x.dtype.name for x in jax.tree.leaves(data)]
    return repr((*columns, *data._logged))
