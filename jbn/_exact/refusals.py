"""What to advise when an exact answer is refused: only what works for that question on that model."""

from jbn._errors import IntractableError
from jbn._exact.question import Need, Question
from jbn._exact.routes.batch import Batch
from jbn._model import MarkovNetwork, Model, Network, expansion_of, is_hybrid
from jbn._model.data import Cases


def with_advice(error: IntractableError, net: Model, data: Cases, question: Question, method: str) -> IntractableError:
    """The same refusal, followed by the smaller questions that fit and by the approximate methods that apply."""
    if method == "enumeration" and not is_hybrid(net):  # it advises elimination
        return error
    smaller = "" if is_hybrid(net) else _smaller_question(net, data, question)
    approximate = _approximation(net, question)
    return IntractableError(" ".join(filter(None, (str(error), smaller, approximate))))


def _smaller_question(net: Model, data: Cases, question: Question) -> str:
    def fits(other: Question) -> bool:
        return not Batch(expansion_of(net), data, other).shortfall

    checked = question.targets and data.observed and question.need is not Need.NOTHING
    if checked and fits(question._replace(need=Need.NOTHING)):
        return (
            "That is for checking the evidence that is d-separated from the targets, which themselves can be answered. "
            "Pass check_evidence=False to assume that the evidence is possible."
        )
    if isinstance(net, Network) and len(question.variables) > 1 and fits(question._replace(targets=(), maximized=())):
        return "Fewer `targets`, near the roots or the evidence, need less: jbn.plan shows the clusters."
    return ""


def _approximation(net: Model, question: Question) -> str:
    if question.maximized:
        return "jbn has no approximate method for the most probable explanation."
    posteriors = bool(question.targets or question.continuous_targets)
    if isinstance(net, MarkovNetwork):
        if not posteriors:
            return "The `log_partition` of jbn.loopy_propagation approximates log Z, with or without evidence."
        methods = [] if any(len(scope) > 1 for scope in question.targets) else ["jbn.loopy_propagation"]
        if expansion_of(net).support is None:  # zeros can trap the chains
            methods.append("jbn.gibbs")
        if not methods:
            return "jbn.loopy_propagation approximates each variable's own posterior."
        return f"{' or '.join(methods)} gives an approximate answer."
    if not isinstance(net, Network):
        return ""
    if is_hybrid(net):
        samplers = "jbn.likelihood_weighting or jbn.gibbs" if posteriors else "jbn.likelihood_weighting"
    else:
        samplers = "jbn.importance_sampling"
    return f"{samplers} gives an approximate answer{'' if posteriors else ', as its `log_evidence`'}."
