"""The entry of every exact verb, for a model of any kind."""

from jbn._errors import IntractableError
from jbn._exact.answers import answer
from jbn._exact.dispatch import Method
from jbn._exact.hybrid import Inferred, infer_hybrid
from jbn._exact.question import Question
from jbn._exact.refusals import with_advice
from jbn._exact.sharding import following_cases
from jbn._model import Model, expansion_of, is_hybrid, parts_of
from jbn._model.data import Cases


@following_cases
def infer(net: Model, data: Cases, question: Question, method: Method) -> Inferred:
    try:
        if is_hybrid(net):
            return infer_hybrid(parts_of(net), data, question, method)
        return Inferred(*answer(expansion_of(net), data, question, method))
    except IntractableError as error:
        raise with_advice(error, net, data, question, method) from None
