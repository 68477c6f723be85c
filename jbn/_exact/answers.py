"""Answering a question about discrete variables: run its route, normalise, and mark the cases with no answer."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_traced, may_be_set, namespace
from jbn._errors import ImpossibleEvidenceError, IntractableError, listing
from jbn._exact.dispatch import Method, choose_route
from jbn._exact.question import Need, Question
from jbn._exact.routes.single_case import SingleCase
from jbn._exact.routes.whole_network import WholeNetwork
from jbn._model.data import Cases, encode, invalid_cases, valid_weights
from jbn._model.layout import Expansion
from jbn._model.variables import Domain


class Answer(NamedTuple):
    """Arrays with the evidence's batch shape in front. They are NumPy's, unless something was traced."""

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
    weight, result = answer_unnormalized(precise_unless_traced(model, data), data, question, method)
    total = weight
    if data.observed or question.maximized:
        total = log_total(model, data.domain, question.budget, method, required=not question.variables)
    xp = namespace(weight, total)
    log_evidence = xp.where(weight == -np.inf, weight, weight - xp.where(total == -np.inf, 0, total))
    return Answer(log_evidence.astype(model.dtype), result if question.maximized else result.astype(model.dtype))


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


def answer_unnormalized(model: Expansion, data: Cases, question: Question, method: Method) -> Answer:
    """Choose a route and run it. For an undirected model, `log_evidence` is not divided by the partition function."""
    # Traced log-weights stay as they are: the engine takes them in float64, and a shift would round them.
    centered, shift = data.centered() if data.in_log_space and not data.is_traced else (data, None)
    route = choose_route(model, centered, question, method)
    if shortfall := route.shortfall:
        raise shortfall.refusal(question.budget)
    log_evidence, result = route.run()
    if data.likelihoods or not isinstance(route, SingleCase | WholeNetwork):  # which mark their impossible cases
        log_evidence, result = _marked(centered, question, log_evidence, result)
    log_evidence = log_evidence.reshape(data.shape)
    if shift is not None and question.need is Need.PROBABILITY:
        log_evidence = namespace(log_evidence).asarray(log_evidence + shift, log_evidence.dtype)
    traced = is_traced(model.entries) or data.is_traced
    if not traced and not data.shape and question.variables and float(log_evidence) == -math.inf:
        raise impossible_evidence(data)
    return Answer(log_evidence, result.reshape((*data.shape, result.shape[1])))


def impossible_evidence(data: Cases) -> ImpossibleEvidenceError:
    if not data.observed:
        return ImpossibleEvidenceError("Every assignment has weight zero, so this model is no distribution.")
    others = ", zero scales and uniform ranges" if data.maybe_measured else ""
    return ImpossibleEvidenceError(
        f"The evidence on {listing(data.observed)} has probability zero in this network, so it has no "
        f"posterior. Check it against the zeros in the tables{others}."
    )


def _marked(data: Cases, question: Question, log_evidence: AnyArray, result: AnyArray) -> Answer:
    """Give NaN to the cases that are invalid, and no answer to those and to the impossible ones."""
    invalid = invalid_cases(data)
    for v, weights in data.likelihoods.items():  # concrete ones too, since a jitted function may have made them
        if not is_traced(weights):
            invalid = invalid | ~valid_weights(np.asarray(weights), v in data.in_log_space).all(-1)
    if may_be_set(invalid):
        log_evidence = namespace(invalid, log_evidence).where(invalid.ravel(), np.nan, log_evidence)
    if is_traced(log_evidence):
        result = jnp.where(jnp.isfinite(log_evidence)[:, None], result, question.no_answer)
    else:
        result[~np.isfinite(log_evidence)] = question.no_answer
    return Answer(log_evidence, result)
