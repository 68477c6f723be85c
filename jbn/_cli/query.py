"""`jbn query`: the posterior for one case."""

import itertools
import json
from typing import Annotated, Any, Literal, TypeAlias

import jax
import numpy as np
import typer

import jbn
from jbn._cli import options
from jbn._cli.terminal import show_table

Method: TypeAlias = Literal[
    "elimination",
    "enumeration",
    "loopy_propagation",
    "rejection_sampling",
    "likelihood_weighting",
    "importance_sampling",
    "gibbs",
    "posterior_sampling",
]


def query(
    network: options.NetworkFile,
    targets: Annotated[list[str] | None, typer.Argument(metavar="TARGET", help="The variables asked for.")] = None,
    given: options.Given = None,
    method: Annotated[Method, typer.Option(help="The first two are exact.")] = "elimination",
    num_samples: Annotated[int, typer.Option("--num-samples", "-n", min=1, help="For a sampler.")] = 1_000_000,
    seed: options.Seed = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")] = False,
    check_evidence: options.CheckEvidence = True,
    memory_budget: options.Budget = options.DEFAULT_BUDGET,
) -> None:
    """Print the joint posterior of the targets, or with none the posterior of each variable.

    Example: jbn query alarm.bif HYPOVOLEMIA --given BP=LOW --given CVP=HIGH
    """
    net, budget = jbn.read(network), memory_budget * options.GIB
    evidence = options.parse_given(net._domain, given or ())
    names = options.variable_names(net._domain, targets or ())
    found: jbn.Factor | jbn.Marginals
    facts: dict[str, Any] = {}
    if method == "elimination" or method == "enumeration":
        exact: dict[str, Any] = {"method": method, "check_evidence": check_evidence, "memory_budget": budget}
        found = jbn.query(net, names, evidence, **exact) if names else jbn.marginals(net, evidence, **exact)
    elif method == "loopy_propagation":
        if len(names) > 1:
            raise jbn.ArgumentError("loopy_propagation gives no joint posteriors. Name one target, or none.")
        found = jbn.loopy_propagation(net, evidence, targets=names or None)
        facts = {"converged": bool(found.converged)}
    else:
        key = jax.random.key(seed)
        if len(names) > 1:
            run = getattr(jbn, method)(key, net, evidence, num_samples, memory_budget=budget)
            found = run.query(names)
        else:
            found = run = jbn.estimate(
                key, net, evidence, num_samples, method=method, targets=names or None, memory_budget=budget
            )
        facts = {"ess": round(float(run.ess)), "ok": bool(run.ok)}

    columns = {"probability": found}
    if isinstance(found, jbn.Estimate | jbn.JointEstimate):
        columns["standard_error"] = found.standard_errors
    labels = (
        itertools.product(*map(net.states, names)) if names else ((v, s) for v in net.variables for s in net.states(v))
    )
    # Going through text gives the digits that the dtype holds, where float() would add noise to them.
    numbers = np.concatenate([column._by_case() for column in columns.values()]).T.astype(str).astype(float).tolist()
    rows = [(*label, *row) for label, row in zip(labels, numbers, strict=True)]
    header = [*(names or ["variable", "state"]), *columns]
    if as_json:
        print(json.dumps({"columns": header, "rows": rows, **facts}))
    else:
        show_table(header, rows)
        if "ess" in facts:
            print(f"\nEffective sample size: {facts['ess']:,}")
