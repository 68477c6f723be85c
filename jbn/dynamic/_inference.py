"""Exact inference over time."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jbn._arguments import whole_number
from jbn._arrays import AnyArray, as_array, has_tracers, is_traced, namespace, stop_gradients
from jbn._budget import MEMORY_BUDGET, budget_bytes
from jbn._derivatives import with_derivative_of
from jbn._errors import ArgumentError, EvidenceError, ImpossibleEvidenceError, listing, warn
from jbn._exact import Explanation
from jbn._learning.data import with_copies
from jbn._model import domain_of, target_positions
from jbn._model.data import (
    Cases,
    Evidence,
    as_data,
    broadcast,
    cases_of,
    data_on_device,
    encode,
    library_of,
    matching_cases,
    register_cases,
    shared_kind,
)
from jbn._model.results import Marginals, frame_kind_of, map_posteriors
from jbn._model.variables import Domain
from jbn._runtime import bucket, to_device
from jbn.dynamic import _passes
from jbn.dynamic._network import DynamicNetwork, require_dynamic
from jbn.dynamic._panel import Keys, Panel, names_columns
from jbn.dynamic._passes import Carry, Passed
from jbn.dynamic._sequences import AnySequences, SequenceBatch, blanked, encode_sequences, labelled, padded
from jbn.dynamic._slices import Request, Task, carried_formulas, is_linear_gaussian, step_with_formulas
from jbn.dynamic._tiling import as_group, compiled, run_exact, with_dtypes

Targets = str | Iterable[str] | None


def filter(
    dbn: DynamicNetwork,
    sequence: AnySequences,
    *,
    series: Keys = None,
    time: Keys = None,
    targets: Targets = None,
    memory_budget: float = MEMORY_BUDGET,
) -> Marginals:
    """Return each step's posteriors given the evidence so far, as `[..., steps, states]`.

    `sequence` has a row for each step: it is a mapping of columns, a frame, or `Data` whose last batch axis is time.
    Sequences of unequal length are a list of those, or `Sequences`; results past an end are NaN. `log_evidence` has
    one number for each sequence. From an impossible step on, a sequence in a batch has NaN.

    With `series` or `time`, it is a long table in any row order, and they name its columns. A missing time is an
    unobserved step. The batch axis has the series in the sorted order of their ids, and `to_frame` the table's rows.

    >>> import jbn
    >>> print(np.array(filter(jbn.examples.umbrella(), {"Umbrella": [1, 1]})["Rain"][:, 1]).round(3))
    [0.818 0.883]
    """
    given = encode_sequences(require_dynamic(dbn), sequence, series, time)
    return labelled(given, _marginals(dbn, given, targets, memory_budget, "filter"))


def smooth(
    dbn: DynamicNetwork,
    sequence: AnySequences,
    *,
    series: Keys = None,
    time: Keys = None,
    targets: Targets = None,
    memory_budget: float = MEMORY_BUDGET,
) -> Marginals:
    """Return each step's posteriors given the whole sequence. The arguments are those of `filter`.

    >>> import jbn
    >>> print(np.array(smooth(jbn.examples.umbrella(), {"Umbrella": [1, 1]})["Rain"][:, 1]).round(3))
    [0.883 0.883]
    """
    given = encode_sequences(require_dynamic(dbn), sequence, series, time)
    return labelled(given, _marginals(dbn, given, targets, memory_budget, "smooth"))


def predict(
    dbn: DynamicNetwork,
    sequence: AnySequences,
    num_steps: int,
    *,
    series: Keys = None,
    time: Keys = None,
    targets: Targets = None,
    memory_budget: float = MEMORY_BUDGET,
) -> Marginals:
    """Return the posteriors of the `num_steps` steps that follow each sequence, or with None of the first ones.

    >>> import jbn
    >>> print(np.array(predict(jbn.examples.umbrella(), {"Umbrella": [1, 1]}, 2)["Rain"][:, 1]).round(3))
    [0.653 0.561]
    """
    domain, num_steps = require_dynamic(dbn), whole_number("num_steps", num_steps)
    if sequence is None and not names_columns(series, time):
        nothing = jax.tree.map(lambda x: x[None], encode(domain, None))
        return filter(dbn, padded(nothing, num_steps), targets=targets, memory_budget=memory_budget)
    given = encode_sequences(domain, sequence, series, time)
    warn_of_short_histories(dbn, given.lengths, given._panel)
    longer = given._with(
        padded(blanked(given.data, given._active), given._steps + num_steps), given.lengths + num_steps
    )
    filtered = _marginals(dbn, longer, targets, memory_budget, "filter")
    steps = (given.lengths[..., None] + np.arange(num_steps))[..., None]

    def future(x: AnyArray) -> jax.Array:
        return to_device(namespace(x, steps).take_along_axis(as_array(x), steps, -2))

    library = library_of(frame_kind_of(filtered))  # the future steps are not the caller's rows
    return labelled(given, replace(map_posteriors(future, filtered), _frame_kind=library), num_steps)


def warn_of_short_histories(dbn: DynamicNetwork, lengths: AnyArray, panel: Panel | None) -> None:
    """A variable keeps its CPD of the first step until all its parents exist, and that CPD ignores the past."""
    starts = dbn._starts
    if is_traced(lengths) or not (short := np.flatnonzero(np.asarray(lengths) < max(starts.values()))).size:
        return
    which = "The sequence" if np.size(lengths) == 1 else f"Sequence {short[0]}"
    if panel and panel.series_columns:
        which = f"The series {panel.ids[short[0]]!r}"
    waiting = [v for v, start in starts.items() if start > np.ravel(lengths)[short[0]]]
    others = f", and likewise {len(short) - 1:,} others" if len(short) > 1 else ""
    warn(
        f"{which} has fewer than {max(starts.values())} steps, the longest lag{others}. So its forecast of "
        f"{listing(waiting)} begins with the CPD of the first step, which ignores the history. Give more steps, or use "
        "a network with shorter lags."
    )


def log_prob(
    dbn: DynamicNetwork,
    sequence: AnySequences,
    *,
    series: Keys = None,
    time: Keys = None,
    memory_budget: float = MEMORY_BUDGET,
) -> jax.Array:
    """Return the log-probability of each sequence, summing out what is unobserved. It is differentiable.

    The series of a long table are in the sorted order of their ids.

    >>> import jbn
    >>> print(f"{log_prob(jbn.examples.umbrella(), {'Umbrella': [1, 1]}):.4f}")
    -1.0455
    """
    given = encode_sequences(require_dynamic(dbn), sequence, series, time)
    return log_prob_of(dbn, given, Request((), budget_bytes(memory_budget)))


def log_prob_of(dbn: DynamicNetwork, given: SequenceBatch, request: Request) -> jax.Array:
    if dbn._is_traced or given._is_traced:
        return to_device(run_exact(_passes.log_probs, dbn, given._flat(), request).reshape(given.shape))
    return to_device(run_exact(_passes.posteriors, dbn, given._flat(), request).log_evidence.reshape(given.shape))


def most_probable(
    dbn: DynamicNetwork,
    sequence: AnySequences,
    *,
    series: Keys = None,
    time: Keys = None,
    targets: Targets = None,
    memory_budget: float = MEMORY_BUDGET,
) -> Explanation:
    """Return the most probable path of the discrete variables (Viterbi), or of `targets` with the others summed out.

    The targets must include those that are carried between steps. In a linear Gaussian network the most probable path
    is the means of `smooth`.

    >>> import jbn
    >>> most_probable(jbn.examples.umbrella(), {"Umbrella": [1, 1, 0, 1, 1]}).data["Rain"].tolist()
    [1, 1, 0, 1, 1]
    """
    given = encode_sequences(domain := require_dynamic(dbn), sequence, series, time)
    if is_linear_gaussian(dbn):
        return _smoothed_means(dbn, given, targets, memory_budget)
    constant, batch = stop_gradients((dbn, given._flat()))
    positions = target_positions(domain, targets)
    names = tuple(domain.variables[v] for v in positions)
    if summed_out := [v for v in dbn._template.carried if dbn.states(v) and v not in names]:
        raise ArgumentError(
            f"The targets must include {listing(summed_out)}, since a path cannot sum over what is carried."
        )
    if not names:
        raise ArgumentError("This network has no discrete variable, so it has no path. Use smooth.")
    request = Request(names, budget_bytes(memory_budget), "maximize")
    passed = shaped(given, run_exact(_passes.best_states, constant, batch, request))
    xp = namespace(passed.result, given.data.codes)
    codes = xp.where(passed.result < 0, given.data.codes, passed.result)
    best = data_on_device(
        replace(given.data, codes=codes, maybe_observed=tuple(sorted({*given.data.maybe_observed, *positions})))
    )
    value = to_device(passed.log_evidence)
    if dbn._is_traced or given._is_traced:
        path = SequenceBatch(cases_of(best), given.lengths)
        value = with_derivative_of(partial(log_prob, memory_budget=memory_budget), value, dbn, path)
    return Explanation(labelled(given, best), value)


def _smoothed_means(dbn: DynamicNetwork, given: SequenceBatch, targets: Targets, budget: float) -> Explanation:
    """A normal distribution has its mode at its mean."""
    domain, smoothed = dbn._domain, _marginals(dbn, given, targets, budget, "smooth")
    xp = namespace(*jax.tree.leaves(smoothed))
    columns = [smoothed[name].mean if name in smoothed else given.data.column(name) for name in domain.continuous]
    measured = tuple(
        i for i, name in enumerate(domain.continuous) if name in smoothed or i in given.data.maybe_measured
    )
    values = xp.where(xp.isnan(given.data.values), xp.stack(columns, -1), given.data.values)
    best = replace(given.data, values=values, maybe_measured=measured)
    value = log_prob(dbn, SequenceBatch(best, given.lengths), memory_budget=budget)
    return Explanation(labelled(given, data_on_device(best)), value)


@register_cases
@dataclass(frozen=True, eq=False, repr=False)
class Belief(Marginals):
    """What `filter_step` returns: the `Marginals` of the latest step, with `log_evidence` for all the steps so far."""

    _carry: Carry

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 0.1.0 pickled no residuals."""
        vars(self).update(state)
        if (carry := self._carry).residuals is None:
            zeros = jax.tree.map(lambda x: np.zeros((*x.shape, 2), x.dtype), (self.log_evidence, carry.message))
            vars(self)["_carry"] = carry._replace(residuals=zeros)


def filter_step(
    dbn: DynamicNetwork,
    belief: Belief | None,
    observation: Evidence,
    *,
    targets: Targets = None,
    memory_budget: float = MEMORY_BUDGET,
) -> Belief:
    """Filter one more step, given the belief after the last one, or None for the first. It suits `jit` and `lax.scan`.

    In a batch, the belief is aligned with the observation by their pandas indexes, and the result has the rows of the
    observation. Under `jit` there is no index, so rows pair by position.

    >>> import jbn
    >>> dbn, belief = jbn.examples.umbrella(), None
    >>> for seen in (1, 1):
    ...     belief = filter_step(dbn, belief, {"Umbrella": seen})
    >>> print(f"{belief['Rain'][1]:.3f} {belief.log_evidence:.4f}")
    0.883 -1.0455
    """
    data = encode(domain := require_dynamic(dbn), observation)
    asked, request = _request(domain, targets, memory_budget)
    if belief is not None and not _continues(dbn, belief):
        raise ArgumentError("`belief` must be what filter_step last returned for this network, or None to begin.")
    shape = data.shape if belief is None else belief.log_evidence.shape
    if data.shape not in ((), shape):
        raise ArgumentError(f"The observation has batch shape {data.shape}, but the belief has {shape}.")
    if 0 in shape:
        raise EvidenceError("The batch is empty, so there is nothing to filter.")
    dbn._check_data(data)
    # Marking every variable as observable gives all beliefs one form, whatever each step sees.
    every = tuple(range(len(domain.variables))), tuple(range(len(domain.continuous)))
    cases = replace(data, maybe_observed=every[0], maybe_measured=every[1])
    cases = jax.tree.map(lambda x: namespace(x).broadcast_to(x, (*shape, x.shape[-1])), cases).flat()
    batch = SequenceBatch(jax.tree.map(lambda x: x[:, None], cases), np.ones(len(cases), np.int32))
    before: Any = None if belief is None else (belief.log_evidence, belief._carry)
    before = jax.tree.map(lambda x: as_array(x).reshape(len(cases), *x.shape[len(shape) :]), before)
    kind = broadcast(data.frame_kind, data.shape, shape)
    if belief is not None and shape:
        kind = shared_kind(kind if data.shape else library_of(kind), frame_kind_of(belief))
        if (order := matching_cases(frame_kind_of(belief), kind, shape, "the belief", "the observation")) is not None:
            before = jax.tree.map(lambda x: x[order.ravel()], before)
    group = as_group(dbn, batch, with_dtypes(request, dbn, batch), before[1].history if before else None)
    rows = batch, group.invalid, before
    rows = rows if has_tracers(dbn, rows) else with_copies(rows, bucket(len(cases)))
    stepped = compiled(_passes.one_step, group.request, dbn._tabulated(), *rows)
    passed, message, residuals = jax.tree.map(lambda x: as_array(x)[: len(cases)], stepped)
    if carried_formulas(dbn):
        cases = replace(cases, values=step_with_formulas(dbn, batch, before[1].history if before else None))
    last, count = _remembered(dbn, cases, before[1] if before else None)
    carry = Carry(message, as_data(last), residuals, count)
    results = jax.tree.map(lambda x: x[:, 0], (passed.result, passed.continuous))
    (probabilities, continuous), so_far, kept = jax.tree.map(
        lambda x: to_device(x.reshape(shape + x.shape[1:])), (results, passed.log_evidence, carry)
    )
    if not shape and not is_traced(so_far) and passed.log_evidence[0] == -np.inf:
        raise ImpossibleEvidenceError(f"The evidence on {listing(data.observed)} has probability zero in this step.")
    return Belief(probabilities, so_far, asked, kind, kept, _continuous=continuous)


def _continues(dbn: DynamicNetwork, belief: object) -> bool:
    if not isinstance(belief, Belief) or domain_of(belief._carry.last) is not dbn._domain:
        return False
    remembered = belief._carry.last.shape[belief.log_evidence.ndim :]
    return remembered == ((dbn._template.max_lag,) if dbn._template.lags else ())


def _remembered(dbn: DynamicNetwork, cases: Cases, carry: Carry | None) -> tuple[Cases, AnyArray]:
    """`Carry.last` and `Carry.num_steps` after one more step."""
    last, depth = replace(cases.with_likelihoods_of(()), frame_kind="pandas"), dbn._template.max_lag
    if depth == 1:
        return last, None
    if carry is None:
        first = jax.tree.map(lambda x: namespace(x).pad(x[:, None], [(0, 0), (0, depth - 1), (0, 0)]), last)
        return first, np.ones(len(cases), np.int32)

    def shifted(new: AnyArray, old: AnyArray) -> AnyArray:
        return namespace(new, old).concatenate([new[:, None], old[:, :-1]], 1)

    count = namespace(carry.num_steps).minimum(carry.num_steps + 1, depth)
    return jax.tree.map(shifted, last, cases_of(carry.last)), count


def _request(domain: Domain, targets: Targets, budget: float) -> tuple[Domain, Request]:
    asked = domain.select(target_positions(domain, targets, continuous=True))
    return asked, Request(asked.names, budget_bytes(budget))


def _marginals(dbn: DynamicNetwork, given: SequenceBatch, targets: Targets, budget: float, task: Task) -> Marginals:
    asked, request = _request(dbn._domain, targets, budget)
    passed = shaped(given, run_exact(_passes.posteriors, dbn, given._flat(), request._replace(task=task)))
    log_evidence, probabilities, continuous = jax.tree.map(
        to_device, (passed.log_evidence, passed.result, passed.continuous)
    )
    return Marginals(probabilities, log_evidence, asked, given.data.frame_kind, _continuous=continuous)


def shaped(given: SequenceBatch, passed: Passed) -> Passed:
    if not given.shape and not is_traced(passed.log_evidence) and passed.log_evidence[0] == -np.inf:
        raise impossible_from(given, int(passed.first_impossible[0]))
    whole: Passed = jax.tree.map(lambda x: x.reshape(given.shape + x.shape[1:]), passed)
    return whole


def impossible_from(given: SequenceBatch, step: int) -> ImpossibleEvidenceError:
    return ImpossibleEvidenceError(
        f"The evidence has probability zero from {given._place(0, step)} on, so it has no posterior. "
        "Check it against the zeros in the network."
    )
