"""`jbn query`: the posterior for one case."""

import itertools
import json
from typing import Annotated

import numpy as np
import typer

import jbn
from jbn._cli.options import DEFAULT_BUDGET, GIB, Budget, CheckEvidence, Given, NetworkFile, parse_given, variable_names
from jbn._cli.terminal import show_table


def query(
    network: NetworkFile,
    targets: Annotated[list[str] | None, typer.Argument(metavar="TARGET", help="The variables asked for.")] = None,
    given: Given = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")] = False,
    check_evidence: CheckEvidence = True,
    memory_budget: Budget = DEFAULT_BUDGET,
) -> None:
    """Print the joint posterior of the targets, or with none the posterior of each variable.

    Example: jbn query alarm.bif HYPOVOLEMIA --given BP=LOW --given CVP=HIGH
    """
    net = jbn.read(network)
    evidence = parse_given(net._structure.domain, given or ())
    names = variable_names(net._structure.domain, targets or ())
    if names:
        joint = jbn.query(net, names, evidence, check_evidence=check_evidence, memory_budget=memory_budget * GIB)
        labels = list(itertools.product(*map(net.states, names)))
        values = np.asarray(joint.values).ravel()
    else:
        each = jbn.marginals(net, evidence, check_evidence=check_evidence, memory_budget=memory_budget * GIB)
        labels = [(v, state) for v in net.variables for state in net.states(v)]
        values = np.concatenate([np.asarray(each[v]) for v in net.variables])
    # Going through text gives the digits that the dtype holds, where float() would add noise to them.
    rows = [(*label, float(str(value))) for label, value in zip(labels, values, strict=True)]
    header = [*(names or ["variable", "state"]), "probability"]
    if as_json:
        print(json.dumps({"columns": header, "rows": rows}))
    else:
        show_table(header, rows)
