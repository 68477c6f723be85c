"""`jbn query`: the posterior for one case."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

import jbn
from jbn._cli.model_file import read_model, require_static
from jbn._cli.options import Destination, Method
from jbn._cli.posterior_table import errors_of, quantities, values_of
from jbn._cli.tables.result_file import result_file
from jbn._cli.terminal import report, show, show_json, show_table
from jbn._cli.typed_text import parse_given, variable_names
from jbn._model import Model, domain_of
from jbn._model.results import by_case


class Inference(NamedTuple):
    method: Method
    num_samples: int
    seed: int
    check_evidence: bool
    memory_budget: float


class Table(NamedTuple):
    columns: list[str]
    rows: list[tuple[object, ...]]


def answer(network: Path, targets: Sequence[str], given: Sequence[str], how: Inference, to: Destination) -> None:
    model, decisions = read_model(network), dict[str, Any]()
    if isinstance(model, jbn.decision.InfluenceDiagram):
        evidence = parse_given(domain_of(model.network), given)
        best = jbn.decision.solve(model, evidence, memory_budget=how.memory_budget)
        policies = [_policy(one, best.network, evidence, how.memory_budget)._asdict() for one in best.policies.values()]
        model, decisions = best.network, {"expected_utility": _plain(best.expected_utility), "policies": policies}
    net = require_static(model, network, "filter")
    names = variable_names(domain_of(net), targets)
    # Discrete and continuous targets have no joint table, so each gets its own posterior.
    discrete = [bool(net.states(v)) for v in names]
    is_joint = len(names) > 1 and len(set(discrete)) == 1
    posterior, facts = _posterior(net, names, parse_given(domain_of(net), given), is_joint, how)
    table, facts = _table(posterior, by_state=discrete == [True]), facts | decisions
    if to.path:
        with result_file(to, table.columns, inputs=[network]) as append:
            append([pa.array(column) for column in zip(*table.rows, strict=True)])
        report(to, num_rows=len(table.rows), **facts)
    elif to.as_json:
        show_json({**table._asdict(), **facts})
    else:
        show_table(*table)
    if not to.as_json:
        _show_facts(facts)


def _posterior(
    net: Model, names: list[str], evidence: dict[str, object], is_joint: bool, how: Inference
) -> tuple[jbn.Marginals | jbn.Factor | jbn.JointMixture, dict[str, Any]]:
    method, budget = how.method, how.memory_budget
    if method == "elimination" or method == "enumeration":
        exact: dict[str, Any] = {"method": method, "check_evidence": how.check_evidence, "memory_budget": budget}
        if is_joint:
            return jbn.query(net, names, evidence, **exact), {}
        return jbn.marginals(net, evidence, targets=names or None, **exact), {}
    if method == "loopy_propagation":
        if is_joint:
            raise jbn.ArgumentError("loopy_propagation gives no joint posteriors. Name one target, or none.")
        beliefs = jbn.loopy_propagation(net, evidence, targets=names or None)
        return beliefs, {"converged": bool(beliefs.converged)}
    arguments = jax.random.key(how.seed), net, evidence, how.num_samples
    if is_joint:  # which needs the draws themselves
        run = getattr(jbn, method)(*arguments, memory_budget=budget)
        posterior = run.query(names)
    else:
        posterior = run = jbn.estimate(*arguments, method=method, targets=names or None, memory_budget=budget)
    return posterior, {"ess": round(float(run.ess)), "ok": bool(run.ok)}


def _table(posterior: jbn.Marginals | jbn.Factor | jbn.JointMixture, *, by_state: bool) -> Table:
    labels: Sequence[tuple[str, ...]]
    columns: list[tuple[str, ArrayLike]]
    if isinstance(posterior, jbn.Marginals):
        header, labels = ["variable", "state"], quantities(domain_of(posterior), posterior.variables)
        if by_state:
            header, labels = list(posterior.variables), [label[1:] for label in labels]
        columns = [("value" if domain_of(posterior).continuous else "probability", values_of(posterior))]
        if isinstance(posterior, jbn.Estimate):
            columns.append(("standard_error", errors_of(posterior)))
    elif isinstance(posterior, jbn.Factor):
        header, labels = list(posterior.variables), list(itertools.product(*map(posterior.states, posterior.variables)))
        columns = [("probability", by_case(posterior))]
        if isinstance(posterior, jbn.JointEstimate):
            columns.append(("standard_error", by_case(posterior.standard_errors)))
    else:
        header, labels, covariance = ["variable"], [(v,) for v in posterior.variables], np.asarray(posterior.covariance)
        columns = [("mean", posterior.mean), ("sd", np.sqrt(covariance.diagonal()))]
        columns += [(f"cov({v})", row) for v, row in zip(posterior.variables, covariance, strict=True)]
    numbers = zip(*(_plain(np.ravel(values)) for _, values in columns), strict=True)
    rows = [(*label, *row) for label, row in zip(labels, numbers, strict=True)]
    return Table([*header, *(name for name, _ in columns)], rows)


def _plain(numbers: ArrayLike) -> Any:
    """Python floats with only the digits that the dtype holds. `float` would add spurious digits to a float32."""
    return np.asarray(numbers).astype(str).astype(float).tolist()


def _policy(policy: jbn.decision.Policy, net: jbn.Network, evidence: dict[str, object], budget: float) -> Table:
    """A policy's choice for each configuration of its parents that has positive probability. Others are arbitrary."""
    names = [*policy.parents, policy.decision]
    arises = np.asarray(jbn.query(net, names, evidence, memory_budget=budget)).ravel() > 0
    return Table(names, list(itertools.compress(itertools.product(*map(net.states, names)), arises)))


def _show_facts(facts: dict[str, Any]) -> None:
    if "ess" in facts:
        show()
        show(f"Effective sample size: {facts['ess']:,}")
    if "policies" in facts:
        show()
        show(f"Expected utility: {facts['expected_utility']:.6g}")
        for policy in facts["policies"]:
            show()
            show(f"The best choice of {policy['columns'][-1]}:")
            show_table(policy["columns"], policy["rows"])
