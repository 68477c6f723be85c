"""`jbn convert`: a model in another format."""

from pathlib import Path
from typing import Any

import jbn
from jbn._cli.model_file import check_destination, is_json, kind_of, read_model, write_model
from jbn._cli.options import Destination
from jbn._errors import ArgumentError


def write_converted(network: Path, steps: int | None, portable: bool, to: Destination, **reading: Any) -> None:
    """`reading` are options of `jbn.read`."""
    model = read_model(network, **reading) if to.path and not is_json(to) else jbn.read(network, **reading)
    check_destination(to, [network])
    if steps is not None:
        if not isinstance(model, jbn.dynamic.DynamicNetwork):
            raise ArgumentError(f"--steps is for a dynamic network, not for the {kind_of(model)} in {network}.")
        model = jbn.dynamic.unroll(model, steps)
    write_model(model, to, portable=portable)
