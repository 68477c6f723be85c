"""What tells one fit from another, for the digests that checkpoints and processes compare."""

from pathlib import Path

import jax
import numpy as np

from jbn._cpd import AnyKind, Expression, FormulaKind, SumKind
from jbn._learning.iterative.survey import Survey
from jbn._model import MarkovNetwork, Network, domain_of, expansion_of, parts_of
from jbn._model.data import Cases
from jbn._runtime import digest, processes

Facts = dict[str, object]
"""Pytrees, by the words that an error uses for each."""


def agreed_facts(
    survey: Survey, function: str, prior: object, key: jax.Array | None, settings: object, path: Path | None
) -> Facts:
    """The facts that identify a fit in the checkpoint at `path`. Several processes must agree on all but the data."""
    if path is None and not processes.are_several():
        return {}
    facts: Facts = {"the function": function}
    if survey.ties:
        # A checkpoint is compared on the facts of the call that reads it, so one with no ties must differ in another.
        facts["the ties"], settings = repr(survey.ties.groups), (settings, "tied")
    facts |= {"the network": _of_model(survey.start), "the prior": prior}
    facts |= {"the key": key, "the settings": settings}
    processes.require_same(facts | {"whether there is a checkpoint": path is None})
    if path is not None:
        parts = [digest((columns_in(batch.data), batch)) for batch in survey.batches()]
        facts["the data"] = processes.gathered("the data", np.array(digest(parts)))
    return facts


def columns_in(rows: object) -> str:
    """What the arrays stand for, in some cases or in a pytree that holds them, such as a batch of sequences."""
    data: Cases = jax.tree.leaves(rows, lambda x: isinstance(x, Cases))[0]
    dtypes = [x.dtype.name for x in jax.tree.leaves(data)]
    return repr((data.maybe_observed, data.maybe_measured, sorted(data.likelihoods), dtypes, *data.in_log_space))


def _of_model(model: Network | MarkovNetwork) -> tuple[object, ...]:
    """The forms of compact CPDs show in the tables that they expand to."""
    net = parts_of(model) if isinstance(model, Network) else None
    tables = expansion_of(model) if net is None else net.expansion
    graph = net and (net.regressions.families, [_of_kind(one.kind) for one in net.regressions])
    custom = net and {v: type(cpd).__name__ for v, cpd in net.custom_cpds.items()}
    static = domain_of(model).names, domain_of(model).states, tables.structure.families, graph, custom
    numbers = (net.parameters, net.custom_cpds, net.coefficients if net.regressions.of else ()) if net else model
    return repr(static), np.asarray(tables.entries) > 0, numbers


def _of_kind(kind: AnyKind) -> object:
    if isinstance(kind, FormulaKind) and isinstance(kind.function, Expression):
        return kind.name, kind.function.steps, kind.function.result
    return (kind.name, kind.term.name) if isinstance(kind, SumKind) else kind.name
