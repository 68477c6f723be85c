"""The one choice of the route that a question takes."""

import math
from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias

import numpy as np

from jbn._arrays import Host, is_traced
from jbn._engine import stays_on_host
from jbn._errors import ArgumentError
from jbn._exact.question import Need, Question
from jbn._exact.routes.batch import LARGE_NETWORK, Batch
from jbn._exact.routes.enumeration import Enumeration
from jbn._exact.routes.on_accelerator import OnAccelerator
from jbn._exact.routes.route import Outline, Route
from jbn._exact.routes.single_case import SingleCase, as_case, is_moderate
from jbn._exact.routes.two_layer.route import two_layer
from jbn._exact.routes.whole_network import whole_network
from jbn._model.data import Cases, check_range, first_row
from jbn._model.layout import Expansion, Structure
from jbn._progress import progress
from jbn._runtime import cached

Method: TypeAlias = Literal["elimination", "enumeration"]

_SMALL_NETWORK = 16
"""Up to this many variables, a plan is made in a few milliseconds."""
_CASES_PER_PLAN, _CASES_PER_PLAN_UNCOUNTED = 64, 8


def choose_route(model: Expansion, data: Cases, question: Question, method: Method) -> Route:
    """Prune and plan, but run nothing.

    | Evidence | Route |
    |---|---|
    | A batch on an accelerator, for a concrete model | `OnAccelerator`, which is `Batch` with results that stay there |
    | One concrete case, or some hundreds, on a light network | `WholeNetwork`, with one program for every question |
    | One concrete case with many noisy-OR findings of independent causes | `TwoLayer`, a sweep over the causes |
    | Any other concrete case | `SingleCase`, in NumPy |
    | Too few concrete cases to repay a plan | `FewCases` |
    | A batch, or anything traced | `Batch`, with one plan for all cases; or `Enumeration`, if that is the method |
    | A concrete batch that is too wide or too heavy for those | `CaseByCase` |
    """
    if method not in ("elimination", "enumeration"):
        raise ArgumentError(f"method must be 'elimination' or 'enumeration', not {method!r}.")
    if len(model.structure.families) < LARGE_NETWORK:
        return _route(model, data, question, method)
    with progress("Planning", None, timer=True):
        return _route(model, data, question, method)


def _route(model: Expansion, data: Cases, question: Question, method: Method) -> Route:
    concrete, count = not (is_traced(model.entries) or data.is_traced), math.prod(data.shape)
    if method == "elimination" and concrete and count and not (count > 1 and data.is_on_accelerator):
        if whole := whole_network(model, data, question, count):
            return whole
        if count == 1 and (layered := two_layer(model, data, question)):
            return layered
        if count == 1 and all(map(is_moderate, (case := as_case(data, question)).logs.values())):
            return SingleCase(model, case, question)
        if FewCases.suits(model, question, count):
            return FewCases(model, data, question, method)
    is_enumerated = method == "enumeration"
    shared = Enumeration(model, data, question) if is_enumerated else one_plan(model, data, question, concrete)
    if concrete and count > 1 and shared.is_better_case_by_case:
        return CaseByCase(model, data, question, method)
    return shared


def one_plan(model: Expansion, data: Cases, question: Question, concrete: bool) -> Batch:
    """The route of cases that share a plan. `concrete` says that nothing which it will be given is traced."""
    return (OnAccelerator if concrete and data.is_on_accelerator else Batch)(model, data, question)


class CaseByCase:
    """One plan for all the cases is too large or too slow, and each one's own evidence cuts the graph."""

    shortfall = None
    """A case that does not fit is refused when its turn comes, so that no case is planned twice."""

    def __init__(self, model: Expansion, data: Cases, question: Question, method: Method) -> None:
        self._model, self._data, self._question, self._method = model, data, question, method

    def outline(self) -> Outline:
        """That of the costliest case."""

        def expense(outline: Outline) -> tuple[bool, int]:
            return not outline.fits, outline.cost.operations

        with progress("Planning", math.prod(self._data.shape)) as advance:
            return max((route.outline() for route in self._routes(advance)), key=expense)

    def run(self) -> tuple[Host, Host]:
        check_range(self._data, np.dtype(np.float64))
        answers = []
        with progress("Cases", math.prod(self._data.shape)) as advance:
            for row, route in enumerate(self._routes(advance)):
                if shortfall := route.shortfall:
                    where = first_row(np.arange(math.prod(self._data.shape)).reshape(self._data.shape) == row)
                    raise shortfall._replace(needs=shortfall.needs + where).refusal(self._question.budget)
                answers.append(route.run())
        log_evidence, result = map(np.concatenate, zip(*answers, strict=True))
        return log_evidence, result

    def _routes(self, advance: Callable[[float], None]) -> Iterator[Route]:
        flat = self._data.flat()
        for row in range(len(flat)):
            yield choose_route(self._model, flat.rows(row), self._question, self._method)
            advance(1)


class FewCases(CaseByCase):
    """Planning and lowering a batch takes as long as some tens of single cases, so fewer are answered one by one.

    Their number adds up over the calls that ask one question, so that a loop over small batches soon gets its plan.
    With the kernel, both ways compute in float64 at this size. A tie between maxima could tell them apart, and so
    could a contradiction that is not checked for, so those questions keep no count.
    """

    @staticmethod
    def suits(model: Expansion, question: Question, count: int) -> bool:
        if count < 2 or len(model.structure.families) <= _SMALL_NETWORK or not stays_on_host():
            return False
        if question.maximized or question.need is Need.NOTHING:
            return count < _CASES_PER_PLAN_UNCOUNTED
        return count + sum(_answered(model.structure, question)) < _CASES_PER_PLAN

    def run(self) -> tuple[Host, Host]:
        if not self._question.maximized and self._question.need is not Need.NOTHING:
            _answered(self._model.structure, self._question).append(math.prod(self._data.shape))
        return super().run()


@cached
def _answered(structure: Structure, question: Question) -> list[int]:
    """The sizes of the batches that `FewCases` has answered."""
    return []
