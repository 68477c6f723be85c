"""Refusing invalid parameters before they go into a file, a picture or another library, where nothing checks them."""

import jax
import numpy as np

from jbn._arrays import has_tracers
from jbn._errors import ArgumentError, FormatError, ModelError
from jbn._model import MarkovNetwork, Network, check_parameters
from jbn.decision import InfluenceDiagram


class UnwritableModelError(ModelError, FormatError):
    """The model is not valid, and so no format can hold it. Callers of `write` may catch either."""


def networks_in(model: object) -> list[Network | MarkovNetwork]:
    parts = jax.tree.leaves(model, is_leaf=lambda part: isinstance(part, Network | MarkovNetwork))
    return [part for part in parts if isinstance(part, Network | MarkovNetwork)]


def check_exportable(model: object) -> None:
    """Refuse a stack of models, and parameters that an update has made invalid. A traced model is not checked."""
    if has_tracers(model):
        return
    for net in networks_in(model):
        if shape := np.shape(jax.tree.leaves(net)[0])[:-1]:
            raise ArgumentError(
                f"This is a stack of networks of shape {shape}. Take one: jax.tree.map(lambda x: x[i], model)."
            )
        check_parameters(net)
    if isinstance(model, InfluenceDiagram):  # for its utilities
        check_parameters(model)


def check_writable(model: object) -> None:
    try:
        check_exportable(model)
    except ModelError as error:
        message = f"This model is a gradient, or an update has made it invalid. {error}"
        raise UnwritableModelError(message, variable=error.variable, row=error.row) from None
