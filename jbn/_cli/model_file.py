"""Reading and writing the commands' model files, and refusing a kind of model that a command does not take."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jbn
from jbn._cli.options import Destination
from jbn._cli.terminal import emit, note, report
from jbn._errors import ArgumentError
from jbn._io import AnyModel, model_path, model_text
from jbn._model import domain_of

_KINDS = {
    jbn.Network: "Bayesian network",
    jbn.MarkovNetwork: "Markov network",
    jbn.decision.InfluenceDiagram: "influence diagram",
    jbn.dynamic.DynamicNetwork: "dynamic network",
    jbn.Posterior: "parameter posterior",
    jbn.causal.StructuralModel: "structural causal model",
    jbn.DAG: "directed graph",
    jbn.PDAG: "partially directed graph",
    jbn.Graph: "undirected graph",
}


def kind_of(model: AnyModel) -> str:
    return next(name for kind, name in _KINDS.items() if isinstance(model, kind))


def read_model(path: Path, **reading: Any) -> AnyModel:
    """Read a model, replacing a parameter posterior by its mean."""
    model = jbn.read(path, **reading)
    if isinstance(model, jbn.Posterior):
        note(f"{path} is a parameter posterior, and its mean is used.")
        return model.mean()
    return model


def require_static(model: AnyModel, path: Path) -> jbn.Network | jbn.MarkovNetwork:
    """Require a Bayesian or Markov network."""
    if isinstance(model, jbn.Network | jbn.MarkovNetwork):
        return model
    if isinstance(model, jbn.dynamic.DynamicNetwork):
        raise ArgumentError(
            f"{path} is a dynamic network. Unroll it with 'jbn convert --steps N', or give 'jbn infer' a table."
        )
    if isinstance(model, jbn.decision.InfluenceDiagram):
        raise ArgumentError(
            f"{path} is an influence diagram. Solve it with 'jbn query', or use jbn.decision in Python."
        )
    raise not_taken(model, path)


def not_taken(model: AnyModel, path: Path) -> ArgumentError:
    return ArgumentError(f"This command does not take the {kind_of(model)} in {path}. Use jbn.read in Python.")


def protect_inputs(output: Path | None, inputs: Sequence[Path]) -> None:
    if output and output.exists() and any(source.exists() and output.samefile(source) for source in inputs):
        raise ArgumentError(f"The output {output} is also an input, and would be lost. Choose another name.")


def check_destination(to: Destination, inputs: Sequence[Path]) -> None:
    """Refuse an output that cannot be written, before the work rather than after it."""
    if to.path:
        check_place(model_path(to.path), inputs)


def check_place(output: Path, inputs: Sequence[Path]) -> None:
    protect_inputs(output, inputs)
    if not output.parent.is_dir():
        raise ArgumentError(f"Cannot write {output}: the folder {output.parent} does not exist.")


def has_format(path: Path, *suffixes: str) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(suffixes)


def is_json(to: Destination) -> bool:
    return has_format(to.path, ".json") if to.path else to.as_json


def write_model(model: AnyModel, to: Destination, *, portable: bool = False, **facts: object) -> None:
    """Standard output gets BIF for a discrete network, and JSON for any other model."""
    if to.path:
        jbn.write(model, to.path, portable=portable)
        report(to, kind=kind_of(model), **facts)
    else:
        is_plain = isinstance(model, jbn.Network) and not domain_of(model).continuous and not to.as_json
        emit("".join(model_text(model, ".bif" if is_plain else ".json", portable=portable)).encode())
