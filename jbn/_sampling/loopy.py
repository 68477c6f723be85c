"""Approximate marginals by loopy belief propagation."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arguments import whole_number
from jbn._arrays import is_traced
from jbn._budget import MEMORY_BUDGET
from jbn._derivatives import refusing_derivative
from jbn._errors import AccuracyWarning, ArgumentError, warn
from jbn._exact import impossible_evidence
from jbn._model import Model, checked_domain_of, expansion_of, target_positions
from jbn._model.data import Evidence, encode, register_cases
from jbn._model.results import Marginals
from jbn._runtime import cached_jit, to_device
from jbn._sampling.advice import Call
from jbn._sampling.log_range import resolved, with_offset, without_offsets
from jbn._sampling.messages import LOWEST, FactorGraph, factor_graph, propagate
from jbn._sampling.request import for_each_case, log_likelihoods

_NO_DERIVATIVE = (
    "loopy_propagation has no derivative, since it stops when the messages settle. Differentiate marginals, or give "
    "it jax.lax.stop_gradient(net)."
)


@register_cases
@dataclass(frozen=True, eq=False, repr=False)
class Beliefs(Marginals):
    """`Marginals` from loopy propagation. `log_evidence` is the Bethe approximation."""

    converged: jax.Array
    """Whether the messages settled within `tol`, and could hold the range of the log-weights."""
    num_steps: jax.Array
    """How many steps were taken."""
    change: jax.Array
    """The most by which the last step would have moved a message, without damping, or did move a belief."""
    log_partition: jax.Array
    """The Bethe approximation of `jbn.log_partition`. A Markov network has only this, and no `log_evidence`."""


def loopy_propagation(
    net: Model,
    evidence: Evidence = None,
    *,
    targets: str | Iterable[str] | None = None,
    damping: float = 0.25,
    max_steps: int = 1_000,
    tol: float = 1e-5,
) -> Beliefs:
    """Approximate the marginals by passing messages until none changes by more than `tol`.

    The result is exact on a polytree. Elsewhere its error is unknown, even when it has converged. `damping` is the
    share of its old value that the log of a message keeps at each step; more of it calms an oscillation.

    >>> import jbn
    >>> beliefs = loopy_propagation(jbn.examples.burglary(), {"JohnCalls": 1, "MaryCalls": 1})
    >>> print(f"{beliefs['Burglary'][1]:.4f}", beliefs.converged)
    0.2842 True
    """
    domain, model = checked_domain_of(net), expansion_of(net)
    positions, (data, offset) = target_positions(domain, targets), without_offsets(encode(domain, evidence))
    for name, value in (("damping", damping), ("tol", tol)):
        if not is_traced(value) and not (isinstance(value, numbers.Real) and 0 <= float(value) < 1):
            raise ArgumentError(f"{name} must be at least 0 and below 1, not {value!r}.")
    settings = damping, whole_number("max_steps", max_steps), tol
    graph, entries = factor_graph(model.structure), to_device(model.entries.astype(model.dtype))
    states = domain.state_positions(positions)
    inputs = entries, log_likelihoods(model, data)
    if is_traced(*inputs):
        inputs = refusing_derivative(_NO_DERIVATIVE, inputs)
    beliefs, log_evidence, converged, steps, change = _beliefs(graph, *inputs, states, *settings)
    if not is_traced(log_evidence):
        if not data.shape and log_evidence == -np.inf:
            raise impossible_evidence(data)
        if (~np.asarray(converged) & np.isfinite(log_evidence)).any():
            others = Call("loopy_propagation", net, data, MEMORY_BUDGET).alternatives()
            advice = f"Raise damping or max_steps{others and ', or use '}{others}."
            warn(f"loopy_propagation did not converge in {max_steps:,} steps. {advice}", AccuracyWarning)
    converged = resolved(converged, "loopy_propagation", data, log_evidence, model.dtype, -LOWEST)[0]
    log_partition = log_evidence = with_offset(log_evidence, offset)
    if model.log_scale is not None:
        log_partition, log_evidence = log_evidence + model.log_scale.astype(model.dtype), log_evidence * np.nan
    return Beliefs(
        beliefs, log_evidence, domain.select(positions), data.frame_kind, converged, steps, change, log_partition
    )


@cached_jit
def _beliefs(graph: FactorGraph, entries: jax.Array, logs: jax.Array, states: jax.Array, *settings: Any) -> Any:
    found = for_each_case(lambda case: propagate(graph, entries, case, *settings), logs.shape[:-1], logs)
    converged = found.change <= settings[-1]
    return jnp.exp(found.log_beliefs[..., states]), found.log_evidence, converged, found.num_steps, found.change
