"""Approximate marginals by loopy belief propagation."""

import numbers
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arguments import whole_number
from jbn._arrays import AnyArray, as_array, is_traced, stop_gradients
from jbn._budget import MEMORY_BUDGET
from jbn._errors import AccuracyWarning, ArgumentError, warn
from jbn._exact import impossible_evidence
from jbn._model import Model, checked_domain_of, expansion_of, target_positions
from jbn._model.data import Evidence
from jbn._model.layout import Expansion
from jbn._runtime import cached_jit, to_device
from jbn._sampling.call import Call
from jbn._sampling.kernel import Carry, log_likelihoods
from jbn._sampling.loopy.beliefs import Beliefs
from jbn._sampling.loopy.derivatives import FixedPoint, likelihoods_to_differentiate, with_derivatives
from jbn._sampling.loopy.messages import ENTRY_WORK, LOWEST, PROPOSAL_STEPS, FactorGraph, Passes, factor_graph
from jbn._sampling.parallel import Job, over_cases, placed

DAMPING, MAX_STEPS, TOLERANCE = 0.25, 1_000, 1e-5

_Arrays = tuple[AnyArray, ...]


def loopy_propagation(
    net: Model,
    evidence: Evidence = None,
    *,
    targets: str | Iterable[str] | None = None,
    damping: float = DAMPING,
    max_steps: int = MAX_STEPS,
    tol: float = TOLERANCE,
) -> Beliefs:
    """Approximate the marginals by passing messages until none changes by more than `tol`.

    The result is exact on a polytree. Elsewhere its error is unknown, even when it has converged. `damping` is the
    share of its old value that the log of a message keeps at each step; more of it calms an oscillation.
    Derivatives are those of the fixed point, by implicit differentiation, so they hold where it has `converged`.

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
    logs = log_likelihoods(model, stop_gradients(call.data))
    moving = likelihoods_to_differentiate(call.data, logs) if is_traced(*call.data.likelihoods.values()) else None
    settings = stop_gradients((damping, whole_number("max_steps", max_steps), tol))
    results = _propagated(model, model.entries, (logs, moving), domain.state_positions(positions), settings)
    beliefs, _, log_evidence, steps, change = map(as_array, results)
    converged = change <= as_array(tol)
    if not is_traced(log_evidence):
        if not call.data.shape and log_evidence == -np.inf:
            raise impossible_evidence(call.data)
        if (~np.asarray(converged) & np.isfinite(log_evidence)).any():
            others = " or ".join(filter(None, ("jbn.approximate.marginals", call.alternatives())))
            advice = f"Raise damping or max_steps, or use {others}."
            warn(f"loopy_propagation did not converge in {max_steps:,} steps. {advice}", AccuracyWarning)
    converged, log_evidence, _ = call.with_log_range(converged, log_evidence, limit=-LOWEST)
    log_partition = log_evidence
    if model.log_scale is not None:
        log_partition, log_evidence = log_evidence + model.log_scale, log_evidence * np.nan
    beliefs, log_evidence, *rest = placed((beliefs, log_evidence, converged, steps, change, log_partition), model.dtype)
    return Beliefs(beliefs, log_evidence, domain.select(positions), call.data.frame_kind, *rest)


def possible_states(model: Expansion, log_likelihoods: AnyArray) -> AnyArray:
    """`[..., states of all variables]`: false for those that propagation proves impossible."""
    entries, logs = stop_gradients((model.entries, log_likelihoods))
    return _propagated(model, entries, (logs, None), np.arange(logs.shape[-1]), (DAMPING, PROPOSAL_STEPS, 1e-3))[1]


def _propagated(model: Expansion, entries: AnyArray, cases: _Arrays, states: AnyArray, settings: _Arrays) -> Carry:
    shared = factor_graph(model.structure), to_device(entries.astype(model.dtype)), states, settings
    return tuple(over_cases(Job(_one_case), shared, cases, cases[0].shape[:-1], ENTRY_WORK * len(entries)))


@cached_jit
def _one_case(shared: tuple[FactorGraph, jax.Array, jax.Array, _Arrays], case: _Arrays) -> Carry:
    (graph, entries, states, settings), (logs, moving) = shared, case
    passes = Passes(graph, jnp.log(lax.stop_gradient(entries)), logs)
    messages, steps, change = passes.settle(*settings)
    log_beliefs, log_evidence = passes.at_variables(messages)[0], passes.bethe(messages)
    point = FixedPoint(passes, messages, jnp.isfinite(log_evidence), *settings)
    beliefs, log_evidence = with_derivatives((jnp.exp(log_beliefs), log_evidence), point, entries, moving)
    # The NaN comes last, since optimised CPU code turns the exponential of a constant NaN into 0.
    beliefs = jnp.where(point.is_possible, beliefs[states], jnp.nan)
    return beliefs, log_beliefs[states] > -jnp.inf, log_evidence, steps, change
