"""Recognising two layers in a model and its evidence: independent causes, and noisy-OR findings."""

import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from jbn._arrays import Host, log_of
from jbn._engine.plan import Scope
from jbn._exact.routes.single_case import Case
from jbn._model.layout import Expansion

OFF, ON = 0, 1


class Finding(NamedTuple):
    """A variable that starts off or on, and that each cause may turn on for good. All numbers are logarithms."""

    causes: Host
    """`int[links]`: rows of `Layers.priors`."""
    effects: Host
    """`[links, states of a cause, 2]`: the chances that the cause leaves it off, and that it turns it on."""
    start: Host
    """`[2]`: the chances of off and on, given the leak and the observed causes."""
    likelihood: Host
    """`[2]`: that of its evidence, with a maximum of 0."""
    is_reversed: bool = False
    """Whether on is the variable's first state."""

    def only(self, links: Host) -> "Finding":
        return self._replace(causes=self.causes[links], effects=self.effects[links])


class Layers(NamedTuple):
    """P(evidence) is exp(`log_scale`) times the mean, under `priors`, of the product of the findings' likelihoods."""

    rows: dict[int, int]
    """For each cause, its row of `priors`."""
    priors: Host
    """`[causes, states]`: log-probabilities given the negative findings, padded with -inf."""
    log_scale: float
    findings: dict[int, Finding]
    """Those whose evidence allows them to be on. There are none if `log_scale` is -inf."""
    unobserved: dict[int, Finding]
    known: dict[int, int]
    """The states of the observed variables, and of the findings that a likelihood makes negative."""


def layers_of(model: Expansion, case: Case, relevant: Collection[int]) -> Layers | None:
    """The layers of the relevant variables, or None if they have another shape."""
    structure, codes = model.structure, case.codes
    sizes, visible = structure.domain.sizes, sorted(v for v in relevant if v < model.num_visible)
    rows = {v: row for row, v in enumerate(v for v in visible if v not in codes and v not in model.decomposition_of)}
    if any(len(scope) > 1 for scope in case.logs):
        return None
    priors = np.full((len(rows), max((sizes[v] for v in rows), default=1)), -np.inf)
    for v, row in rows.items():
        priors[row, : sizes[v]] = _log_likelihood(case, v, sizes[v])
    log_scale, findings, unobserved, known = 0.0, {}, {}, dict(codes)
    for v in visible:
        if v not in model.decomposition_of:
            family = structure.families[v]
            left = [u for u in family if u not in codes]
            if len(left) > 1 or (left and left[0] not in rows):
                return None
            logs = log_of(_table(model, v)[tuple(codes.get(u, slice(None)) for u in family)])
            if left:
                priors[rows[left[0]], : len(logs)] += logs
            log_scale += 0 if left else logs
            log_scale += _log_likelihood(case, v, sizes[v]).max() if v in codes else 0
        elif (finding := _finding(model, model.decomposition_of[v], codes, rows, priors.shape[1])) is None:
            return None
        elif v not in codes and v not in case.likelihoods and (v,) not in case.logs:
            unobserved[v] = finding
        elif (likelihood := _log_likelihood(case, v, 2)[:: -1 if finding.is_reversed else 1])[ON] > -np.inf:
            findings[v] = finding._replace(likelihood=likelihood - likelihood.max())
            log_scale += likelihood.max()
        else:  # a negative finding is a product of one factor for each cause
            priors[finding.causes] += finding.effects[..., OFF]
            log_scale += finding.start[OFF] + likelihood[OFF]
            known[v] = int(finding.is_reversed)
    if not all(_has_cause(finding, priors) for finding in findings.values()):
        log_scale = -np.inf
    totals = np.logaddexp.reduce(priors, 1, keepdims=True)
    if (log_scale := float(log_scale + totals.sum())) == -np.inf:
        return Layers(rows, priors, log_scale, {}, {}, known)
    return Layers(rows, priors - totals, log_scale, findings, unobserved, known)


def _table(model: Expansion, v: int) -> Host:
    table: Host = model.entries[model.structure.span(v)].reshape(model.structure.shapes[v])
    return table


def _log_likelihood(case: Case, v: int, size: int) -> Host:
    """That of all the evidence on a variable."""
    logs: Host = np.where(np.arange(size) == case.codes[v], 0, -np.inf) if v in case.codes else np.zeros(size)
    return logs + case.logs.get((v,), 0) + (log_of(case.likelihoods[v]) if v in case.likelihoods else 0)


def _finding(
    model: Expansion, chain: Scope, codes: Mapping[int, int], rows: Mapping[int, int], width: int
) -> Finding | None:
    """Read a decomposition whose links each take one parent, and never leave one of two states. Such links commute."""
    families, sizes = model.structure.families, model.structure.domain.sizes
    if (
        any(sizes[v] != 2 for v in chain)
        or len(families[chain[0]]) != 1
        or {len(families[v]) for v in chain[1:]} != {3}
    ):
        return None
    parents = [families[v][1] for v in chain[1:]]
    if len(set(parents)) < len(parents) or not all(u in codes or u in rows for u in parents):
        return None
    links = np.zeros((len(parents), 2, width, 2))
    links[:, 0, :, 0] = links[:, 1, :, 1] = 1
    for link, v, parent in zip(links, chain[1:], parents, strict=True):
        table = _table(model, v)[:, codes[parent], None] if parent in codes else _table(model, v)
        link[:, : table.shape[1]] = table
    start = _table(model, chain[0])
    if is_reversed := bool(links[:, ON, :, OFF].any()):
        links, start = links[:, ::-1, :, ::-1], start[::-1]
    if links[:, ON, :, OFF].any():
        return None
    effects, is_observed = log_of(links[:, OFF]), np.array([u in codes for u in parents])
    start = in_turn(log_of(start), effects[is_observed, 0])[-1]
    causes = np.array([rows[u] for u in itertools.filterfalse(codes.__contains__, parents)], int)
    return Finding(causes, effects[~is_observed], start, np.zeros(2), is_reversed)


def in_turn(start: Host, effects: Host) -> Host:
    """The log-chances of off and on, `[1 + links, 2]`, at the start and after each of some independent effects."""
    off = np.cumsum(np.append(start[OFF], effects[:, OFF]))
    return np.stack([off, np.logaddexp.accumulate(np.append(start[ON], off[:-1] + effects[:, ON]))], 1)


def _has_cause(finding: Finding, priors: Host) -> bool:
    """Whether anything can explain a finding. If only one cause can, its other states are ruled out in `priors`.

    A sweep would find the same zeros, but would take them for underflow and run again in logarithms.
    """
    if finding.likelihood[OFF] > -np.inf or finding.start[ON] > -np.inf:
        return True
    fires = finding.effects[..., ON] + priors[finding.causes] > -np.inf
    if len(links := np.flatnonzero(fires.any(1))) == 1:
        priors[finding.causes[links[0]], ~fires[links[0]]] = -np.inf
    return len(links) > 0
