"""The route of a two-layer network, whose cost is at most 2^(positive findings) for each cause."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from jbn._arrays import AnyArray, Host
from jbn._budget import Shortfall, bytes_text
from jbn._engine.plan import Cost, Scope, search_order, shortfall_of, size_of
from jbn._exact.pruning import prune
from jbn._exact.question import Need, Question
from jbn._exact.routes.route import Outline
from jbn._exact.routes.single_case import as_case
from jbn._exact.routes.two_layer.layers import Finding, Layers, layers_of
from jbn._exact.routes.two_layer.schedule import Step, closing_order, cost_of, schedule
from jbn._exact.routes.two_layer.states import Logarithms, Plain
from jbn._exact.routes.two_layer.sweep import Sweep, least_bytes
from jbn._model.data import Cases
from jbn._model.layout import Expansion
from jbn._progress import progress

_MIN_FINDINGS = 8
"""With fewer findings that are not negative, the engine's own plan is narrow."""

_MAX_POSITIVE = 200
"""More can be answered only if they share few causes, and then the engine does as well."""

_CHEAP = 2**26
"""A sweep of fewer operations takes less time than the engine's search for an order."""

_OPERATIONS_PER_STEP = 50_000
"""What Python adds to a step."""

_OPERATIONS_PER_ENTRY = 8
"""An entry of the engine's clusters takes about as long as this many of a sweep's operations."""

_DENSE = 3
"""The mean number of findings of the causes that have several."""

_MAX_OPERATIONS = 2**38
"""That is some minutes of a CPU core. No slicing of a plan that costs more than this fits either."""


def two_layer(model: Expansion, data: Cases, question: Question) -> "TwoLayer | None":
    """This route, if the relevant part of the model has two layers and the engine is not expected to do better."""
    if len(model.decompositions) < _MIN_FINDINGS or model.pinned or question.maximized or question.order is not None:
        return None
    case = as_case(data, question)
    need = Need.PROBABILITY if question.need is Need.POSSIBILITY else question.need
    evidence = [*case.codes, *case.likelihoods, *itertools.chain(*case.logs)]
    targets = [v for v in question.variables if v not in case.codes]
    relevant = prune(model.structure, need, targets, evidence, case.codes)
    if len(relevant & model.decomposition_of.keys()) < _MIN_FINDINGS:
        return None
    if not (layers := layers_of(model, case, relevant)):
        return None
    if layers.log_scale == -math.inf:
        return TwoLayer(model, layers, question)
    if len(layers.findings) + len(layers.unobserved) < _MIN_FINDINGS or len(layers.findings) > _MAX_POSITIVE:
        return None
    if not all(v in layers.rows or v in layers.known for scope in question.targets if len(scope) > 1 for v in scope):
        return None
    route = TwoLayer(model, layers, question)
    return route if _beats_engine(route, layers) else None


def _beats_engine(route: "TwoLayer", layers: Layers) -> bool:
    """A sweep's cost grows with the findings. The engine's is lower if the causes are few, or are linked as a tree."""
    if route.effort < _CHEAP and not route.shortfall:
        return True
    findings = [*layers.findings.values(), *layers.unobserved.values()]
    shared, sizes = _children(findings).keys(), np.maximum((layers.priors > -np.inf).sum(1), 1).tolist()
    families = [tuple(sorted(shared & {*finding.causes.tolist()})) for finding in findings]
    links = sum(map(len, families))
    # Ordering the links takes seconds where they are dense, and ordering the causes alone does not.
    if links > _DENSE * len(shared) and search_order(families, sizes, variant=1).shortfall:
        return True
    scopes = list[Scope]()
    for family in families:
        scopes += [(so_far, cause, so_far + 1) for so_far, cause in enumerate(family, len(sizes))]
        sizes += [2] * (len(family) + 1)
    entries = search_order(scopes, sizes, variant=1).cost
    if route.shortfall:  # of two refusals, the better one names the smaller need
        return entries > max(route.effort, _MAX_OPERATIONS)
    return _OPERATIONS_PER_ENTRY * entries + 3 * _OPERATIONS_PER_STEP * links > route.effort


def _children(findings: Iterable[Finding]) -> dict[int, int]:
    """For each cause of several findings, a bit for each of those."""
    masks: dict[int, int] = {}
    for f, finding in enumerate(findings):
        for cause in finding.causes.tolist():
            masks[cause] = masks.get(cause, 0) | 1 << f
    return {cause: mask for cause, mask in masks.items() if mask & (mask - 1)}


class TwoLayer:
    """One sweep up and one down give the posteriors of all the causes. Each finding that is a target takes one more."""

    def __init__(self, model: Expansion, layers: Layers, question: Question) -> None:
        self._model, self._layers, self._question = model, layers, question
        self._findings = list(layers.findings.values())
        self._order = closing_order(children := _children(self._findings), len(self._findings))
        self._steps = schedule(children, self._order)
        singles = {scope[0] for scope in question.targets if len(scope) == 1}.difference(layers.known)
        self._goes_down = not singles.isdisjoint(layers.rows)
        # A finding that is a target stays open to the end, which doubles the state.
        doubled, sizes = len(singles.difference(layers.rows)), model.structure.domain.sizes
        joint = sum(size_of({*scope} & layers.rows.keys(), sizes) for scope in question.targets if len(scope) > 1)
        self._passes = (3 if self._goes_down else 1) + 2 * doubled + joint
        self._least = least_bytes(self._steps, layers.priors, self._goes_down)
        if doubled:
            self._least = max(self._least, 2 * least_bytes(self._steps, layers.priors, downward=False))
        largest = max((step.size for step in self._steps), default=1)
        self.cost = Cost(self._passes * cost_of(self._steps), largest, self._least)
        self.effort = self.cost.operations + _OPERATIONS_PER_STEP * self._passes * len(self._steps)
        self.shortfall = shortfall_of(self.cost, question.budget)
        if self.cost.operations > _MAX_OPERATIONS:
            needs, limit = (f"2^{(count - 1).bit_length()}" for count in (self.cost.operations, _MAX_OPERATIONS))
            self.shortfall = Shortfall(f"{needs} operations (the limit is {limit}) and about {bytes_text(self._least)}")

    def outline(self) -> Outline:
        """A finding stands for its state so far."""
        causes, findings = list(self._layers.rows), list(self._layers.findings)
        stepped = {step.cause for step in self._steps}
        scopes, order = list[Scope](), list[int]()
        for v, finding in self._layers.findings.items():
            scopes += [(causes[row], v) for row in finding.causes.tolist() if row not in stepped]
        order += [cause for cause, _ in scopes]
        for step in self._steps:
            if step.cause is not None:
                scopes.append((causes[step.cause], *(findings[f] for f in step.before)))
                order.append(causes[step.cause])
            elif step.findings[0] in step.before:
                order.append(findings[step.findings[0]])
        rest = sorted({*causes, *self._layers.unobserved}.difference(order))
        scopes += [(v,) for v in (*findings, *rest)]
        return Outline(scopes, [*rest, *order], None, (self.cost, self.shortfall))

    def run(self) -> tuple[Host, Host]:
        question, sizes, dtype = self._question, self._model.structure.domain.sizes, self._model.dtype
        work = self._passes * sum(step.size for step in self._steps)
        with np.errstate(divide="ignore", under="ignore"), progress("Diagnosis", work) as advance:
            self._advance = advance
            log_evidence, of_causes = self._layers.log_scale, self._layers.priors
            if log_evidence > -math.inf:
                total, of_causes = self._of_causes()
                log_evidence += total
            if log_evidence == -math.inf:
                result = np.full(sum(size_of(scope, sizes) for scope in question.targets), question.no_answer)
            else:
                result = np.concatenate([[], *(self._posterior(scope, of_causes) for scope in question.targets)], None)
        return np.array([log_evidence], dtype), result.astype(dtype)[None]

    def _of_causes(self) -> tuple[float, Host]:
        """The log-probability of the findings' evidence, and if they are wanted the causes' joint ones with it."""
        priors, spare = self._layers.priors, (self._question.budget - self._least) // 2
        if not self._goes_down:
            return self._total(priors), priors
        possible, joint = priors > -np.inf, priors.copy()
        logs = self._swept(priors, self._findings, self._steps, lambda sweep: sweep.likelihoods(spare)[possible])
        joint[possible] += logs
        return float(np.logaddexp.reduce(joint[0])), joint

    def _total(self, priors: Host) -> float:
        return float(self._swept(priors, self._findings, self._steps, Sweep.total))

    def _swept(
        self, priors: Host, findings: Sequence[Finding], steps: Sequence[Step], read: Callable[[Sweep], AnyArray]
    ) -> AnyArray:
        """Log-probabilities from a sweep, which runs again in logarithms if any is too small to trust."""
        logs = read(Sweep(priors, findings, steps, Plain(), self._advance))
        return logs if np.min(logs) > Plain.floor else read(Sweep(priors, findings, steps, Logarithms(), self._advance))

    def _posterior(self, scope: Scope, of_causes: Host) -> Host:
        layers, sizes = self._layers, self._model.structure.domain.sizes
        logs = np.full([sizes[v] for v in scope], -np.inf)
        free = [v for v in scope if v not in layers.known]
        where = tuple(layers.known.get(v, slice(None)) for v in scope)
        if not free:
            logs[where] = 0
        elif len(scope) > 1:
            logs[where] = self._of_joint(free)
        else:
            logs = of_causes[layers.rows[free[0]], : len(logs)] if free[0] in layers.rows else self._of_finding(free[0])
        posterior: Host = np.exp(logs - np.logaddexp.reduce(logs, None))
        return posterior

    def _of_joint(self, causes: Sequence[int]) -> Host:
        """The log-probability of the evidence with each configuration of some causes, from a sweep for each."""
        priors, rows = self._layers.priors, [self._layers.rows[v] for v in causes]
        logs = np.empty([self._model.structure.domain.sizes[v] for v in causes])
        for states in np.ndindex(logs.shape):
            fixed, prior = priors.copy(), priors[rows, states].sum()
            fixed[rows], fixed[rows, states] = -np.inf, 0
            logs[states] = prior if prior == -np.inf else prior + self._total(fixed)
        return logs

    def _of_finding(self, v: int) -> Host:
        """The log-probability of the evidence with each state of a finding, from a sweep that closes it last."""
        layers, findings = self._layers, self._findings
        if v in layers.unobserved:
            findings = [*findings, layers.unobserved[v]]
        last = [*layers.findings, v].index(v)
        steps = schedule(_children(findings), [*(f for f in self._order if f != last), last])
        logs: Host = self._swept(layers.priors, findings, steps, Sweep.last_finding) + findings[last].likelihood
        return logs[::-1] if findings[last].is_reversed else logs
