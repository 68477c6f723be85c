"""A concrete batch that lies on an accelerator. Its cases and its results stay there.

It is planned as on the host, from the zeros of the tables and from the least and greatest code of each variable. The
engine's program is compiled for a bucket of sizes. Each new size compiles only the padding and the marking.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, Host
from jbn._engine import Source, Task, evaluate
from jbn._exact.marking import marked
from jbn._exact.routes.batch import Batch, inputs_of, logs_as_potentials
from jbn._model.data import Cases
from jbn._runtime import eager_jit, in_bucket

_potentials = eager_jit(logs_as_potentials)


class OnAccelerator(Batch):
    def _flatten(self, data: Cases) -> Cases:
        cases, self._ones = in_bucket(data.without_index(), None, np.dtype(np.float32))
        return _potentials(cases) if cases.in_log_space else cases

    def _is_too_heavy(self) -> bool:
        return False

    def run(self) -> tuple[jax.Array, jax.Array]:
        model, dtype = self._model, self._working_dtype()
        task = self.task(Source.INDICATORS if self._question.targets else None, dtype)
        results = _evaluate(task, model.entries.astype(dtype), self._cases.codes, self._weights(), self._ones)
        return _finished(self._data.without_index(), self._question.no_answer, model.dtype, *results)

    def table_gradient(self, entries: Host, scale: AnyArray, optional: bool) -> tuple[jax.Array, Host]:
        """In float64, as on the host, so that a fit converges by the same test."""
        dtype = np.dtype(np.float64)
        task, padded = self.task(Source.TABLES, dtype), _lengthened(scale, len(self._cases))
        log_probs, gradient = _evaluate(task, entries, self._cases.codes, self._weights(), padded)
        return _shortened(log_probs, self._data.size), np.asarray(gradient)

    def _working_dtype(self) -> np.dtype[Any]:
        """That of the results, unless it cannot hold the tables or the likelihoods."""
        entries, dtype = self._model.entries, self._model.dtype
        if ((entries > 0) & (entries < np.finfo(dtype).tiny)).any():
            return np.dtype(np.float64)
        return np.result_type(dtype, *(x.dtype for x in self._data.likelihoods.values()))


@partial(eager_jit, static_argnums=0)
def _evaluate(
    task: Task, entries: jax.Array, codes: jax.Array, weights: list[jax.Array], scale: jax.Array
) -> tuple[jax.Array, jax.Array]:
    return evaluate(task, inputs_of(entries, weights, codes, scale))


@partial(eager_jit, static_argnums=(1, 2))
def _finished(
    data: Cases, no_answer: float, dtype: np.dtype[Any], log_evidence: jax.Array, result: jax.Array
) -> tuple[jax.Array, jax.Array]:
    log_evidence, result = marked(data, no_answer, log_evidence[: data.size], result[: data.size])
    return log_evidence.astype(dtype), result.astype(dtype) if result.dtype.kind == "f" else result


@partial(eager_jit, static_argnums=1)
def _lengthened(scale: jax.Array, size: int) -> jax.Array:
    return jnp.pad(scale, (0, size - len(scale)))


@partial(eager_jit, static_argnums=1)
def _shortened(values: jax.Array, size: int) -> jax.Array:
    return values[:size]
