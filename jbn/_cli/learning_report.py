"""What `jbn learn` reports: a table for people on standard error, and the same facts for --json."""

from typing import Any

import numpy as np

import jbn
from jbn._cli.terminal import note, note_lines
from jbn._display import table_text
from jbn._errors import listing
from jbn._from_table import Preparation
from jbn._prediction import CrossValidation
from jbn.structure import EdgeStrengths

_LEAST_SHOWN = 0.1
"""A weaker edge is only in the JSON report, unless the network has it."""


def note_edges(net: jbn.Network, origin: str = "") -> None:
    isolated = [v for v in net.variables if not net.parents(v) and not net.dag.children(v)]
    alone = f" No edge has {listing(isolated)}." if isolated else ""
    note(f"Learned {len(net.dag.edges):,} edges among {len(net.variables):,} variables{origin}.{alone}")


def report_decisions(preparation: Preparation) -> dict[str, Any]:
    note_lines(str(preparation))
    columns = {name: decision._asdict() for name, decision in preparation.items()}
    return {"target": preparation.target, "num_rows": len(preparation.data), "columns": columns}


def report_strengths(strengths: EdgeStrengths, num_samples: int, dag: jbn.DAG) -> dict[str, Any]:
    """An edge of the network has the direction that it has there, and any other its more frequent one."""
    names, shares, kept = strengths.variables, strengths.shares, set(dag.edges)
    found = {
        (names[u], names[v]) for u, v in np.argwhere((shares > shares.T) | np.triu((shares == shares.T) & (shares > 0)))
    }
    pairs = sorted(kept | {(a, b) for a, b in found if (b, a) not in kept})
    rows = [(*pair, strengths.strength(*pair), strengths.direction(*pair), pair in kept) for pair in pairs]
    rows.sort(key=lambda row: -round(row[2], 9))
    shown = [
        (a, b, f"{x:.3g}", f"{y:.3g}", "yes" if is_kept else "no")
        for a, b, x, y, is_kept in rows
        if is_kept or x >= _LEAST_SHOWN
    ]
    header = "parent", "child", "strength", "direction", "in_network"
    note_lines(
        f"Edge strengths from {num_samples:,} resamples. The threshold for a significant edge is "
        f"{strengths.threshold:.3g}.\n{table_text(header, shown, len(rows), limit=len(shown))}"
    )
    edges = [dict(zip(header, row, strict=True)) for row in rows]
    return {"bootstrap": {"num_samples": num_samples, "threshold": strengths.threshold, "strengths": edges}}


def report_scores(result: CrossValidation) -> dict[str, Any]:
    note_lines(str(result))
    facts = {"scores": result.scores, "standard_errors": result.standard_errors, "num_scored": result.num_scored}
    return {"cross_validation": {"folds": int(result.folds.max()) + 1, **facts}}
