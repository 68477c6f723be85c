"""Approximate marginals by loopy belief propagation."""

import numbers
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arguments import whole_number
from jbn._arrays import AnyArray, as_array, is_traced, stop_gradients
from jbn._budget import MEMORY_BUDGET
from jbn._derivatives import refusing_derivative
from jbn._errors import AccuracyWarning, ArgumentError, warn
from jbn._exact import impossible_evidence
from jbn._model import Model, checked_domain_of, expansion_of, target_positions
from jbn._model.data import Evidence
from jbn._model.layout import Expansion
from jbn._runtime import cached_jit, to_device
from jbn._sampling.call import Call
from jbn._sampling.kernel import Carry, log_likelihoods
from jbn._sampling.loopy.beliefs import Beliefs
from jbn._sampling.loopy.messages import ENTRY_WORK, LOWEST, FactorGraph, factor_graph, propagate
from jbn._sampling.parallel import Job, over_cases, placed

_NO_DERIVATIVE = (
    "loopy_propagation has no derivative, since it stops when the messages settle. Differentiate marginals, or give "
    "it jax.lax.stop_gradient(net)."
)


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
    positions, call = target_positions(domain, targets), Call.of("loopy_propagation", net, evidence, MEMORY_BUDGET)
    for name, value in (("damping", damping), ("tol", tol)):
        if not is_traced(value) and not (isinstance(value, numbers.Real) and 0 <= float(value) < 1):
            raise ArgumentError(f"{name} must be at least 0 and below 1, not {value!r}.")
    inputs = model.entries.astype(model.dtype), log_likelihoods(model, call.data)
    if is_traced(*inputs):
        inputs = refusing_derivative(_NO_DERIVATIVE, inputs)
    settings = damping, whole_number("max_steps", max_steps), tol
    results = _propagated(model, *inputs, domain.state_positions(positions), *settings)
    beliefs, _, log_evidence, steps, change = map(as_array, results)
    converged = change <= as_array(tol)
    if not is_traced(log_evidence):
        if not call.data.shape and log_evidence == -np.inf:
            raise impossible_evidence(call.data)
        if (~np.asarray(converged) & np.isfinite(log_evidence)).any():
            others = call.alternatives()
            advice = f"Raise damping or max_steps, or use {others}." if others else "Raise damping or max_steps."
            warn(f"loopy_propagation did not converge in {max_steps:,} steps. {advice}", AccuracyWarning)
    converged, log_evidence, _ = call.with_log_range(converged, log_evidence, limit=-LOWEST)
    log_partition = log_evidence
    if model.log_scale is not None:
        log_partition, log_evidence = log_evidence + model.log_scale, log_evidence * np.nan
    beliefs, log_evidence, *rest = placed((beliefs, log_evidence, converged, steps, change, log_partition), model.dtype)
    return Beliefs(beliefs, log_evidence, domain.select(positions), call.data.frame_kind, *rest)


def possible_states(model: Expansion, log_likelihoods: AnyArray) -> AnyArray:
    """`[..., states of all variables]`: false for those that propagation proves impossible."""
    inputs = stop_gradients((model.entries.astype(model.dtype), log_likelihoods))
    return _propagated(model, *inputs, np.arange(log_likelihoods.shape[-1]))[1]


def _propagated(model: Expansion, entries: AnyArray, logs: AnyArray, states: AnyArray, *settings: AnyArray) -> Carry:
    shared = factor_graph(model.structure), to_device(entries), states, settings
    return tuple(over_cases(Job(_one_case), shared, logs, logs.shape[:-1], ENTRY_WORK * len(entries)))


@cached_jit
def _one_case(shared: tuple[FactorGraph, jax.Array, jax.Array, Carry], log_likelihoods: jax.Array) -> Carry:
    graph, entries, states, settings = shared
    log_beliefs, _, log_evidence, steps, change = propagate(graph, entries, log_likelihoods, *settings)
    # The NaN comes last, since optimised CPU code turns the exponential of a constant NaN into 0.
    beliefs = jnp.where(jnp.isfinite(log_evidence), jnp.exp(log_beliefs[states]), jnp.nan)
    return beliefs, log_beliefs[states] > -jnp.inf, log_evidence, steps, change
