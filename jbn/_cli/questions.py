"""The questions that `jbn query` answers for one case, each as a table and some facts about it."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike

import jbn
from jbn._cli.options import Method
from jbn._cli.posterior_table import errors_of, quantities, values_of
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


Answer: TypeAlias = tuple[Table, dict[str, Any]]


def posteriors(
    net: Model, names: list[str], evidence: dict[str, object], how: Inference, *, quantiles: Sequence[float] = ()
) -> Answer:
    # Discrete and continuous targets have no joint table, nor have quantiles, so each gets its own posterior.
    discrete = [bool(net.states(v)) for v in names]
    is_joint = len(names) > 1 and len(set(discrete)) == 1 and not quantiles
    posterior, facts = _posterior(net, names, evidence, is_joint, how)
    return _table(posterior, quantiles, by_state=discrete == [True]), facts


def explanations(net: Model, names: list[str], evidence: dict[str, object], how: Inference, *, count: int) -> Answer:
    """A row for each variable of each explanation that is possible."""
    facts, key, budget = dict[str, Any](), jax.random.key(how.seed), how.memory_budget
    best: jbn.Explanation
    if how.method != "approximate":
        best = jbn.most_probable(net, evidence, targets=names or None, k=count, **_exactly("--most-probable", how))
    elif count > 1:
        raise jbn.ArgumentError("--best needs an exact method. With --method approximate, there is one explanation.")
    else:
        best = jbn.approximate.most_probable(key, net, evidence, targets=names or None, memory_budget=budget)
        facts = {"upper": plain(best.upper), "gap": plain(best.gap)}
    logs = [log_prob for log_prob in plain(np.ravel(best.log_prob)) if log_prob != -np.inf]
    codes = {v: np.ravel(best.data[v]) for v in names or domain_of(net).variables}
    rows = [(rank + 1, v, net.states(v)[codes[v][rank]], x) for rank, x in enumerate(logs) for v in codes]
    return Table(["rank", "variable", "state", "log_prob"], [*rows]), facts


def log_partition(net: Model, names: list[str], evidence: dict[str, object], how: Inference) -> Answer:
    if names:
        raise jbn.ArgumentError("--log-partition sums over every variable, so it takes no targets.")
    if how.method != "approximate":
        value = jbn.log_partition(net, evidence, **_exactly("--log-partition", how))
        return Table(["log_partition"], [(plain(value),)]), {}
    z = jbn.approximate.log_partition(net, evidence, memory_budget=how.memory_budget)
    # A bound keeps all its digits, since the shortest decimal could lie on the wrong side of the truth.
    table = Table(["lower", "estimate", "upper"], [(float(z.lower), float(z.estimate), float(z.upper))])
    return table, {"failure_probability": plain(z.failure_probability), "ok": bool(z.ok)}


def _exactly(flag: str, how: Inference) -> dict[str, Any]:
    if how.method not in ("elimination", "enumeration"):
        raise jbn.ArgumentError(f"{flag} takes the method elimination, enumeration or approximate, not {how.method}.")
    return {"method": how.method, "memory_budget": how.memory_budget}


def _posterior(
    net: Model, names: list[str], evidence: dict[str, object], is_joint: bool, how: Inference
) -> tuple[jbn.Marginals | jbn.Factor | jbn.JointMixture, dict[str, Any]]:
    method, budget = how.method, how.memory_budget
    if method == "elimination" or method == "enumeration":
        exact: dict[str, Any] = {"method": method, "check_evidence": how.check_evidence, "memory_budget": budget}
        if is_joint:
            return jbn.query(net, names, evidence, **exact), {}
        return jbn.marginals(net, evidence, targets=names or None, **exact), {}
    if is_joint and method in ("approximate", "loopy_propagation"):
        raise jbn.ArgumentError(f"{method} gives no joint posteriors. Name one target, or none.")
    key = jax.random.key(how.seed)
    if method == "approximate":
        found = jbn.approximate.marginals(key, net, evidence, targets=names or None, memory_budget=budget)
        return found, {"method": found.method, "ok": bool(found.ok)}
    if method == "loopy_propagation":
        beliefs = jbn.loopy_propagation(net, evidence, targets=names or None)
        return beliefs, {"converged": bool(beliefs.converged)}
    arguments = key, net, evidence, how.num_samples
    if is_joint:  # which needs the draws themselves
        run = getattr(jbn, method)(*arguments, memory_budget=budget)
        posterior = run.query(names)
    else:
        posterior = run = jbn.estimate(*arguments, method=method, targets=names or None, memory_budget=budget)
    return posterior, {"ess": round(float(run.ess)), "ok": bool(run.ok)}


def _table(
    posterior: jbn.Marginals | jbn.Factor | jbn.JointMixture, quantiles: Sequence[float], *, by_state: bool
) -> Table:
    labels: Sequence[tuple[str, ...]]
    columns: list[tuple[str, ArrayLike]]
    if isinstance(posterior, jbn.Marginals):
        header, labels = ["variable", "state"], quantities(domain_of(posterior), posterior.variables, quantiles)
        if by_state:
            header, labels = list(posterior.variables), [label[1:] for label in labels]
        columns = [("value" if domain_of(posterior).continuous else "probability", values_of(posterior, quantiles))]
        if isinstance(posterior, jbn.Estimate):
            columns.append(("standard_error", errors_of(posterior, quantiles)))
    elif isinstance(posterior, jbn.Factor):
        header, labels = list(posterior.variables), list(itertools.product(*map(posterior.states, posterior.variables)))
        columns = [("probability", by_case(posterior))]
        if isinstance(posterior, jbn.JointEstimate):
            columns.append(("standard_error", by_case(posterior.standard_errors)))
    else:
        header, labels, covariance = ["variable"], [(v,) for v in posterior.variables], np.asarray(posterior.covariance)
        columns = [("mean", posterior.mean), ("sd", np.sqrt(covariance.diagonal()))]
        columns += [(f"cov({v})", row) for v, row in zip(posterior.variables, covariance, strict=True)]
    numbers = zip(*(plain(np.ravel(values)) for _, values in columns), strict=True)
    rows = [(*label, *row) for label, row in zip(labels, numbers, strict=True)]
    return Table([*header, *(name for name, _ in columns)], rows)


def plain(numbers: ArrayLike) -> Any:
    """Python floats with only the digits that the dtype holds. `float` would add spurious digits to a float32."""
    return np.asarray(numbers).astype(str).astype(float).tolist()
