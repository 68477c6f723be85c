"""The models that commands read and write, and what becomes of a kind that a command is not for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jbn
from jbn._cli.options import Destination
from jbn._cli.terminal import emit, note, report
from jbn._errors import ArgumentError
from jbn._io import model_path, model_text
from jbn._model import domain_of

_KINDS = {
    jbn.Network: "Bayesian network",
    jbn.MarkovNetwork: "Markov network",
    jbn.decision.InfluenceDiagram: "influence diagram",
    jbn.dynamic.DynamicNetwork: "dynamic network",
    jbn.Posterior: "parameter posterior",
}


def kind_of(model: object) -> str:
    return next(name for kind, name in _KINDS.items() if isinstance(model, kind))


def read_model(path: Path, **reading: Any) -> Any:
    """A belief about parameters stands for its mean."""
    model = jbn.read(path, **reading)
    if isinstance(model, jbn.Posterior):
        note(f"{path} is a parameter posterior, and its mean is used.")
        return model.mean()
    return model


def require_static(model: object, path: Path, in_time: str) -> jbn.Network | jbn.MarkovNetwork:
    """`in_time` names the function of `jbn.dynamic` that does the command's work on sequences."""
    if isinstance(model, jbn.Network | jbn.MarkovNetwork):
        return model
    if isinstance(model, jbn.dynamic.DynamicNetwork):
        raise ArgumentError(
            f"{path} is a dynamic network. Unroll it with 'jbn convert --steps N', or use jbn.dynamic.{in_time} in "
            "Python."
        )
    raise ArgumentError(f"{path} is an influence diagram. Solve it with 'jbn query', or use jbn.decision in Python.")


def protect_inputs(output: Path | None, inputs: Sequence[Path]) -> None:
    if output and output.exists() and any(source.exists() and output.samefile(source) for source in inputs):
        raise ArgumentError(f"The output {output} is also an input, and would be lost. Choose another name.")


def check_destination(to: Destination, inputs: Sequence[Path]) -> None:
    """Refuse before the work what would fail after it."""
    protect_inputs(to.path and model_path(to.path), inputs)
    if to.path and not to.path.parent.is_dir():
        raise ArgumentError(f"Cannot write {to.path}: the folder {to.path.parent} does not exist.")


def is_json(to: Destination) -> bool:
    return to.path.name.lower().removesuffix(".gz").endswith(".json") if to.path else to.as_json


def write_model(model: Any, to: Destination, *, portable: bool = False, **facts: object) -> None:
    """Standard output gets BIF for a discrete network, and JSON for any other model."""
    if to.path:
        jbn.write(model, to.path, portable=portable)
        report(to, kind=kind_of(model), **facts)
    else:
        is_plain = isinstance(model, jbn.Network) and not domain_of(model).continuous and not to.as_json
        emit("".join(model_text(model, ".bif" if is_plain else ".json", portable=portable)).encode())
