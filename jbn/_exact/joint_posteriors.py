"""Several joint posteriors from one pass, for the functions that compute with them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, namespace
from jbn._engine.plan import Scope
from jbn._exact.answers import answer, precise_unless_traced
from jbn._exact.question import Need, make_question
from jbn._model.data import Cases
from jbn._model.layout import Expansion
from jbn._runtime import to_device


class Joints(NamedTuple):
    """In float64, unless something is traced. A case with no answer holds zeros, so no NaN reaches a gradient."""

    flat: AnyArray
    """`[..., entries of all the posteriors]`."""
    shapes: list[tuple[int, ...]]
    log_evidence: AnyArray
    answered: AnyArray
    dtype: np.dtype[Any]

    @property
    def tables(self) -> list[AnyArray]:
        ends = list(itertools.accumulate(map(math.prod, self.shapes)))
        spans = zip([0, *ends], ends, self.shapes, strict=False)
        return [self.flat[..., start:end].reshape(self.answered.shape + shape) for start, end, shape in spans]

    def marked(self, value: AnyArray) -> AnyArray:
        """NaN for the cases that have no answer."""
        xp = namespace(value, self.answered)
        answered = xp.reshape(self.answered, self.answered.shape + (1,) * (xp.ndim(value) - self.answered.ndim))
        return xp.where(answered, value, np.nan)

    def result(self, value: AnyArray) -> jax.Array:
        """Turn a function of these posteriors into a JAX array of the model's dtype, with NaN for no answer."""
        return to_device(self.marked(value).astype(self.dtype))


def joints(
    model: Expansion, scopes: Sequence[Scope], data: Cases, budget: float, need: Need = Need.POSSIBILITY
) -> Joints:
    """The posterior over each scope. `log_evidence` is complete only with `Need.PROBABILITY`."""
    domain = model.structure.domain
    question = make_question(domain, need, None, budget, targets=tuple(scopes))
    log_evidence, flat = answer(precise_unless_traced(model, data), data, question, "elimination")
    xp = namespace(log_evidence)
    answered = xp.asarray(xp.isfinite(log_evidence))
    shapes = [tuple(domain.sizes[v] for v in scope) for scope in scopes]
    flat, log_evidence = xp.where(answered[..., None], flat, 0), xp.where(answered, log_evidence, 0)
    return Joints(flat, shapes, log_evidence, answered, model.dtype)
