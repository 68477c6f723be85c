"""Answering a question about discrete variables: run its route, normalise, and mark the cases with no answer."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._errors import EvidenceError, ImpossibleEvidenceError, IntractableError, listing
from jbn._exact.by_rows import check_rows_fit, log_probs_by_rows, table_gradient_by_rows, too_wide
from jbn._exact.dispatch import Method, choose_route, one_plan
from jbn._exact.marking import MAX_LOG_GAP, marked, unresolved
from jbn._exact.question import Need, Question
from jbn._exact.routes.on_accelerator import OnAccelerator
from jbn._exact.routes.single_case import SingleCase
from jbn._exact.routes.whole_network import WholeNetwork
from jbn._model.data import Cases, encode
from jbn._model.layout import Expansion
from jbn._model.variables import Domain
from jbn._progress import in_phases, phases
from jbn._runtime import follows_device, reshaped

BY_ROWS: Any = object()
"""The `method` of a traced `log_prob` in a gradient fit, where `needs_own_plans` has said so."""


class Answer(NamedTuple):
    """Arrays with the evidence's batch shape in front. They are NumPy's, unless traced or on an accelerator."""

    log_evidence: AnyArray
    result: AnyArray
    """The posteriors end to end, or the best states. For a case with no answer, NaN or -1."""


def precise_unless_traced(model: Expansion, data: Cases) -> Expansion:
    """The model with results in float64, for concrete results that further arithmetic will use."""
    return model if is_traced(model.entries) or data.is_traced else model.precise


def answer(model: Expansion, data: Cases, question: Question, method: Method) -> Answer:
    """For an undirected model, P(evidence) is the weight of the evidence divided by the partition function."""
    if model.log_scale is None or question.need is not Need.PROBABILITY:
        return answer_unnormalized(model, data, question, method)
    with phases("Inference"):
        weight, result = answer_unnormalized(precise_unless_traced(model, data), data, question, method)
        total = weight
        if data.observed or question.maximized:
            total = log_total(model, data.domain, question.budget, method, required=not question.variables)
    return _divided(weight, total, result, model.dtype)


@partial(follows_device, static_argnums=3)
def _divided(weight: AnyArray, total: AnyArray, result: AnyArray, dtype: np.dtype[Any]) -> Answer:
    xp = namespace(weight, total)
    log_evidence = xp.where(weight == -np.inf, weight, weight - xp.where(total == -np.inf, 0, total))
    return Answer(log_evidence.astype(dtype), result.astype(dtype) if result.dtype.kind == "f" else result)


def log_total(
    model: Expansion, domain: Domain, budget: int, method: Method = "elimination", required: bool = False
) -> AnyArray:
    """The log partition function of a model's entries. Unless it is `required`, it is NaN when over budget."""
    if model.log_scale is None:
        return 0.0
    if (key := (budget, method, required)) not in model.memo:
        question, nothing = Question((), (), Need.PROBABILITY, None, budget, may_slice=required), encode(domain, None)
        try:
            total = answer_unnormalized(precise_unless_traced(model, nothing), nothing, question, method).log_evidence
        except IntractableError:
            if required:
                raise
            total = math.nan
        if is_traced(model.entries):
            return total
        model.memo[key] = float(total)
    return model.memo[key]


@in_phases("Inference")
def answer_unnormalized(model: Expansion, data: Cases, question: Question, method: Method) -> Answer:
    """Choose a route and run it. For an undirected model, `log_evidence` is not divided by the partition function."""
    if method is BY_ROWS:
        return Answer(log_probs_by_rows(model, data, question.budget), np.zeros((data.size, 0), model.dtype))
    # Log-weights that are traced or on an accelerator stay as they are, since a shift in their dtype would round them.
    is_centered = data.in_log_space and not (data.is_traced or data.is_on_accelerator)
    centered, shift = data.centered() if is_centered else (data, None)
    route = choose_route(model, centered, question, method)
    if shortfall := route.shortfall:
        raise shortfall.refusal(question.budget)
    log_evidence, result = route.run()
    if type(route) is OnAccelerator:
        return Answer(reshaped(log_evidence, data.shape), reshaped(result, (*data.shape, result.shape[1])))
    traced = is_traced(model.entries) or data.is_traced
    if data.in_log_space and not (traced or data.shape) and unresolved(centered, log_evidence).any():
        raise EvidenceError(
            f"The evidence leaves only states whose log_weights are over {MAX_LOG_GAP:.0e} below the largest, which "
            "swamps the tables. Use -inf to rule a state out, and a smaller gap to make it unlikely."
        )
    if data.likelihoods or not isinstance(route, SingleCase | WholeNetwork):  # which mark their impossible cases
        log_evidence, result = marked(centered, question.no_answer, log_evidence, result)
    log_evidence = log_evidence.reshape(data.shape)
    if shift is not None and question.need is Need.PROBABILITY:
        log_evidence = namespace(log_evidence).asarray(log_evidence + shift, log_evidence.dtype)
    if not traced and not data.shape and question.variables and float(log_evidence) == -math.inf:
        raise impossible_evidence(data)
    return Answer(log_evidence, result.reshape((*data.shape, result.shape[1])))


def impossible_evidence(data: Cases) -> ImpossibleEvidenceError:
    if not data.observed:
        return ImpossibleEvidenceError("Every assignment has weight zero, so this model is no distribution.")
    others = ", zero scales, formulas and the values that each distribution can take" if data.maybe_measured else ""
    return ImpossibleEvidenceError(
        f"The evidence on {listing(data.observed)} has probability zero in this network, so it has no "
        f"posterior. Check it against the zeros in the tables{others}."
    )


def table_gradient(
    model: Expansion, entries: AnyArray, data: Cases, scale: AnyArray, budget: int, *, optional: bool = False
) -> tuple[AnyArray, AnyArray]:
    """Return each case's log-probability under `entries`, and the gradient of their sum, each times `scale`.

    `entries` must be zero wherever `model` is. Then one plan and one program serve all steps of a fit. An
    `optional` gradient is left at zero where that saves time, which it does not if it takes another compilation.
    Where the shared plan is too wide, concrete rows get plans of their own.
    """
    concrete = not is_traced(entries, scale)
    batch = one_plan(model, data, Question((), (), Need.EVERY_TABLE, None, budget), concrete)
    if concrete and not data.is_traced and batch.is_better_case_by_case:
        try:
            return table_gradient_by_rows(model, entries, data.on_host(), scale, budget)
        except IntractableError:
            if batch.shortfall:
                raise
    if shortfall := batch.shortfall:
        raise too_wide(shortfall, budget, "the unobserved cells")
    return batch.table_gradient(entries, scale, optional)


def needs_own_plans(model: Expansion, data: Cases, budget: int) -> bool:
    """Whether concrete rows of a directed model call for `BY_ROWS`. If neither way fits, it raises."""
    batch = one_plan(model, data, Question((), (), Need.PROBABILITY, None, budget), True)
    if not batch.is_better_case_by_case:
        return False
    try:
        check_rows_fit(model, data, budget)
    except IntractableError:
        if batch.shortfall:
            raise
        return False
    return True
