"""A few concrete cases on a light network: one program of the CPU kernel, for every target and all evidence.

Running all of a light network takes less time than Python would take to prune it.
"""

import math

import numpy as np

from jbn._arrays import Host
from jbn._engine import DirectCall, Source, has_kernel, stays_on_host
from jbn._engine.plan import Scope
from jbn._exact.question import Need, Question
from jbn._exact.routes.problems import Pattern, Zeros, outline_of, planned, problem_of
from jbn._exact.routes.route import Outline
from jbn._exact.routes.single_case import SingleCase, as_case, whole_order
from jbn._model.data import Cases, check_range
from jbn._model.layout import Expansion, Structure
from jbn._runtime import cached

_MAX_VARIABLES = 400
_MAX_COST = 2**20
"""The total size of the clusters. A network within both limits is ready in a few tenths of a second."""

_MAX_VARIABLES_UNPRUNED = 3_000
"""For a question about every variable, of which NumPy could prune nothing either."""

_MAX_CASES = 1_000
"""More repay the search for a better plan."""

_OPERATIONS_WORTH_ZEROS = 200_000
"""A cheaper program ignores zeros, and so serves every network of its structure."""


def whole_network(model: Expansion, data: Cases, question: Question, count: int) -> "WholeNetwork | None":
    """This route, if it suits the question."""
    if question.order is not None or data.in_log_space or data.log_potentials:
        return None
    if count > 1 and (count > _MAX_CASES or question.need is Need.NOTHING or not stays_on_host()):
        return None
    if model.pinned and model.log_scale is None:  # a formula, which the next call is unlikely to have
        return None
    visible = model.num_visible
    if question.maximized and question.maximized[:visible] != tuple(range(visible)):
        return None
    if not all(len(scope) == 1 and scope[0] < visible for scope in question.targets):
        return None
    is_unpruned = question.maximized or len(question.targets) == visible
    if len(model.structure.families) > (_MAX_VARIABLES_UNPRUNED if is_unpruned else _MAX_VARIABLES):
        return None
    kind = bool(question.targets), question.maximized, bool(data.likelihoods), question.budget
    program = _program(model.structure, visible, model.pinned, *kind)
    return WholeNetwork(model, data, question, program) if program else None


class _Program:
    def __init__(self, structure: Structure, question: Question, pattern: Pattern) -> None:
        self.structure, self.question, self.pattern = structure, question, pattern
        self.plan = planned(structure, question, pattern).plan
        self.uses_zeros = self.plan.whole_cost.operations > _OPERATIONS_WORTH_ZEROS


@cached
def _program(
    structure: Structure,
    visible: int,
    pinned: Scope,
    has_targets: bool,
    maximized: Scope,
    has_likelihoods: bool,
    budget: int,
) -> _Program | None:
    if not has_kernel() or whole_order(structure).cost > _MAX_COST:
        return None
    variables = tuple(range(visible))
    targets = tuple([(v,) for v in variables if has_targets])
    pattern = Pattern(variables, (), variables if has_likelihoods else (), (), pinned, is_for_few_cases=True)
    program = _Program(structure, Question(targets, maximized, Need.PROBABILITY, None, budget), pattern)
    return None if program.plan.whole_shortfall else program


@cached
def _direct_call(program: _Program, support: bytes | None) -> DirectCall:
    problem = problem_of(program.structure, program.question, program.pattern, Zeros(support, None, False))
    return DirectCall(problem, Source.INDICATORS if program.question.targets else None)


class WholeNetwork:
    shortfall = None

    def __init__(self, model: Expansion, data: Cases, question: Question, program: _Program) -> None:
        self._model, self._data, self._question, self._program = model, data, question, program

    def outline(self) -> Outline:
        return outline_of(self._model, self._program.plan)

    def run(self) -> tuple[Host, Host]:
        model, data, question = self._model, self._data, self._question
        call = _direct_call(self._program, model.support if self._program.uses_zeros else None)
        codes = np.asarray(data.codes).reshape(-1, model.num_visible)
        weights = self._weights(len(codes)) if data.likelihoods else None
        log_evidence, result = call.run(model.entries, weights, codes, model.dtype)
        if question.targets:
            result = self._of_targets(result)
        if len(codes) > 1 or log_evidence[0] == -math.inf:
            if question.need is Need.NOTHING:  # the contradiction may be d-separated from the targets
                return SingleCase(model, as_case(data, question), question).run()
            result[log_evidence == -math.inf] = question.no_answer
        return log_evidence, result

    def _weights(self, count: int) -> Host:
        check_range(self._data, np.dtype(np.float64))
        offsets = self._model.structure.domain.offsets
        weights = np.ones((count, offsets[self._model.num_visible]))
        for v, given in self._data.likelihoods.items():
            weights[:, offsets[v] : offsets[v + 1]] = np.asarray(given).reshape(count, -1)
        return weights

    def _of_targets(self, posteriors: Host) -> Host:
        targets, domain = self._question.targets, self._model.structure.domain
        if len(targets) == 1:
            return posteriors[:, domain.offsets[targets[0][0]] : domain.offsets[targets[0][0] + 1]]
        if targets == self._program.question.targets:
            return posteriors
        return posteriors[:, domain.state_positions(v for (v,) in targets)]
