"""Answering a question about discrete variables: run its route, normalise, and mark the cases with no answer."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_traced, may_be_set, namespace, nan_if
from jbn._errors import ImpossibleEvidenceError, IntractableError, listing
from jbn._exact.dispatch import Method, choose_route
from jbn._exact.question import Need, Question
from jbn._exact.routes.single_case import SingleCase
from jbn._model.data import Cases, encode, invalid_cases
from jbn._model.layout import Expansion
from jbn._model.variables import Domain


class Answer(NamedTuple):
    """Arrays with the evidence's batch shape in front. They are NumPy's, unless something was traced."""

    log_evidence: AnyArray
    result: AnyArray
    """The posteriors end to end, or the best states. For a case with no answer, NaN or -1."""


def answer(model: Expansion, data: Cases, question: Question, method: Method) -> Answer:
    """Answer a question about `data`, which has been encoded for `model`."""
    if model.log_scale is None or question.need is not Need.PROBABILITY:
        return answer_unnormalized(model, data, question, method)
    traced = is_traced(model.entries) or data.is_traced
    weight, result = answer_unnormalized(model if traced else model.precise, data, question, method)
    total = weight
    if data.observed or question.maximized:
        total = log_total(model, data.domain, question.budget, method, required=not question.variables)
    xp = namespace(weight, total)
    log_evidence = xp.where(weight == -np.inf, weight, weight - xp.where(total == -np.inf, 0, total))
    return Answer(log_evidence.astype(model.dtype), result if question.maximized else result.astype(model.dtype))


def log_total(
    model: Expansion, known: Domain, budget: int, method: Method = "elimination", required: bool = False
) -> AnyArray:
    """The log of the sum of a model's entries over all states. Unless it is required, it is NaN when over budget."""
    if model.log_scale is None:
        return 0.0
    if (key := (budget, method, required)) not in model.memo:
        question, traced = (
            Question((), (), Need.PROBABILITY, None, budget, may_slice=required),
            is_traced(model.entries),
        )
        try:
            found = answer_unnormalized(model if traced else model.precise, encode(known, None), question, method)[0]
        except IntractableError:
            if required:
                raise
            found = math.nan
        if traced:
            return found
        model.memo[key] = float(found)
    return model.memo[key]


def answer_unnormalized(model: Expansion, data: Cases, question: Question, method: Method) -> Answer:
    """The same, but for an undirected model with the log of a weight in place of the log-probability."""
    # Traced log-weights stay as they are: the engine takes them in float64, and a shift would round them.
    centered, shift = data.centered() if data.in_log_space and not data.is_traced else (data, None)
    route = choose_route(model, centered, question, method)
    if shortfall := route.shortfall:
        raise shortfall.refusal(question.budget)
    log_evidence, result = route.run()
    if not isinstance(route, SingleCase):
        log_evidence, result = _marked(model, centered, question, log_evidence, result)
    found = Answer(log_evidence.reshape(data.shape), result.reshape((*data.shape, result.shape[1])))
    if shift is not None and question.need is Need.PROBABILITY:
        shifted = namespace(found.log_evidence).asarray(found.log_evidence + shift, found.log_evidence.dtype)
        found = found._replace(log_evidence=shifted)
    traced = is_traced(model.entries) or data.is_traced
    if not traced and not data.shape and question.variables and float(found.log_evidence) == -math.inf:
        raise impossible_evidence(data)
    return found


def impossible_evidence(data: Cases) -> ImpossibleEvidenceError:
    if not data.observed:
        return ImpossibleEvidenceError("Every assignment has weight zero, so this model is no distribution.")
    others = ", zero scales and uniform ranges" * bool(data.maybe_measured)
    return ImpossibleEvidenceError(
        f"The evidence on {listing(data.observed)} has probability zero in this network, so it has no "
        f"posterior. Check it against the zeros in the tables{others}."
    )


def _marked(model: Expansion, data: Cases, question: Question, log_evidence: AnyArray, result: AnyArray) -> Answer:
    """Give NaN to the cases that are invalid, and no answer to those and to the impossible ones."""
    if is_traced(model.entries):  # the question may have pruned every table
        log_evidence = nan_if(jnp.isnan(model.entries).any(), log_evidence)
    if may_be_set(invalid := invalid_cases(data)):
        log_evidence = jnp.where(invalid.ravel(), jnp.nan, log_evidence)
    if is_traced(log_evidence):
        result = jnp.where(jnp.isfinite(log_evidence)[:, None], result, question.no_answer)
    else:
        result[~np.isfinite(log_evidence)] = question.no_answer
    return Answer(log_evidence, result)
