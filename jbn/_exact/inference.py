"""The entry of every exact query, for a model of any kind."""

from functools import partial

import jax

from jbn._arrays import is_traced
from jbn._errors import IntractableError
from jbn._exact.answers import answer
from jbn._exact.dispatch import Method
from jbn._exact.hybrid import Inferred, infer_hybrid
from jbn._exact.question import Question
from jbn._exact.refusals import with_advice
from jbn._model import Model, expansion_of, is_hybrid, parts_of
from jbn._model.data import Cases
from jbn._runtime import explicit_spec, from_host, is_alone, mesh_for, without_explicit_axes


def infer(net: Model, data: Cases, question: Question, method: Method) -> Inferred:
    """For cases on a mesh, the engine shards its own work. The arithmetic before and after it is sharded here."""
    if data.shape and not is_alone():
        cases = jax.tree.leaves(data)
        if spec := explicit_spec(*cases):
            return without_explicit_axes(partial(_infer, question=question, method=method), (net, data), *spec[:-1])
        if not is_traced(*cases) and (mesh := mesh_for(*cases)) is not None:
            with from_host(mesh):
                return _infer(net, data, question, method)
    return _infer(net, data, question, method)


def _infer(net: Model, data: Cases, question: Question, method: Method) -> Inferred:
    try:
        if is_hybrid(net):
            return infer_hybrid(parts_of(net), data, question, method)
        return Inferred(*answer(expansion_of(net), data, question, method))
    except IntractableError as error:
        raise with_advice(error, net, data, question, method) from None
