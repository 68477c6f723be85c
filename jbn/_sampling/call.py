"""One call of a sampler: the checks of its arguments, its kernel, and its errors and warnings.

Each message advises only the methods that the model at hand allows.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import numpy as np

from jbn._arguments import MAX_COUNT, whole_number
from jbn._arrays import AnyArray, has_tracers, is_traced, namespace
from jbn._budget import MEMORY_BUDGET, budget_bytes, bytes_text
from jbn._errors import AccuracyWarning, ArgumentError, IntractableError, SamplingError, listing, warn
from jbn._exact import Need, answer_unnormalized, impossible_evidence, log_total, make_question
from jbn._model import Model, checked_domain_of, domain_of, dtype_of, expansion_of, is_hybrid, parts_of
from jbn._model.data import Cases, Evidence, check_range, encode
from jbn._model.layout import Expansion, check_values
from jbn._progress import progress
from jbn._sampling.diagnostics import MAX_R_HAT, MIN_STARTS, Diagnostics, shortfall
from jbn._sampling.discrete.blocks.planning import MAX_BLOCK_BUDGET, Budgets, binding_limits, plans_each_case
from jbn._sampling.discrete.kernel import discrete_kernel
from jbn._sampling.discrete.posterior import approximate_methods, exact_draws_fit, plan_or_refuse
from jbn._sampling.hybrid.kernel import HybridKernel, hybrid_case
from jbn._sampling.hybrid.layout import hybrid_layout
from jbn._sampling.kernel import WEIGHTED, Case, Kernel, Sampler, Tree, known_cases
from jbn._sampling.log_range import beyond_precision, without_offsets
from jbn._sampling.non_finite import non_finite_error

_DRAWS_CHECKED = 256
MIN_DRAWS_TO_WARN = 1_000
"""Fewer draws than this are mostly wanted for themselves, and not for estimates. Only `ok` then speaks of them."""


class Call(NamedTuple):
    """What a sampler was asked."""

    method: Sampler | Literal["loopy_propagation"]
    net: Model
    data: Cases
    offset: AnyArray
    """What `without_offsets` took out of the log-weights of `data`."""
    memory_budget: float
    block_budget: int | None = None
    num_chains: int = 0

    @staticmethod
    def of(method: Sampler | Literal["loopy_propagation"], net: Model, evidence: Evidence, budget: float) -> "Call":
        """Encode the evidence, and refuse a method that does not suit it or the model."""
        call = Call(method, net, *without_offsets(encode(checked_domain_of(net), evidence)), budget)
        if not is_hybrid(net):
            if call.tables.pinned and method in ("rejection_sampling", *WEIGHTED):
                raise ArgumentError(
                    f"{method} needs the directed edges of a Bayesian network, and a {type(net).__name__} has none. "
                    f"Use {call.alternatives()}."
                )
        elif method in ("importance_sampling", "posterior_sampling"):
            raise ArgumentError(
                f"{method} needs a network of discrete variables. With continuous ones, use {call.alternatives()}."
            )
        elif method == "rejection_sampling" and (measured := _measured(call.data)):
            raise ArgumentError(
                f"{method} is for discrete evidence, since no draw would equal the value of {listing(measured, 5)}. "
                f"Use {call.alternatives()}."
            )
        return call

    @property
    def tables(self) -> Expansion:
        return parts_of(self.net).expansion if is_hybrid(self.net) else expansion_of(self.net)

    def with_block_budget(self, block_budget: object) -> "Call":
        if block_budget is None:
            return self
        entries = whole_number("block_budget", block_budget, 0, MAX_BLOCK_BUDGET)
        if entries and is_hybrid(self.net):
            raise ArgumentError("block_budget needs a network of discrete variables, since only those form blocks.")
        return self._replace(block_budget=entries)

    @property
    def budgets(self) -> Budgets:
        return Budgets(self.memory_budget, self.block_budget)

    def kernel(self, data: Cases) -> tuple[Kernel, Case]:
        """The model and some cases, as the drivers take them."""
        if not is_hybrid(self.net):
            return discrete_kernel(self.method, self.tables, data, self.budgets)
        net = parts_of(self.net)
        check_range(data, net.dtype)
        return HybridKernel(hybrid_layout(net)), hybrid_case(net, data)

    def run(self, driver: Callable[[jax.Array, Kernel, Case], Tree], key: jax.Array) -> tuple[Tree, AnyArray]:
        """The driver's results, and for each state whether the evidence allows it.

        Exact draws for a batch share one plan, which can leave out only the variables that all of its cases observe.
        If that is too wide, concrete cases are run one by one. So are those whose Gibbs blocks follow their evidence.
        """

        def one_batch(key: jax.Array, data: Cases) -> tuple[Tree, AnyArray]:
            with progress("Planning", None):
                kernel, cases = self.kernel(data)
            with np.errstate(all="ignore"):
                return driver(key, kernel, cases), cases.log_likelihoods > -np.inf

        if self.data.is_traced or math.prod(self.data.shape) < 2:
            return one_batch(key, self.data)
        if self.method != "gibbs" or is_hybrid(self.net) or not plans_each_case(self.tables, self.data, self.budgets):
            with contextlib.suppress(IntractableError):
                return one_batch(key, self.data)
        flat, parts = self.data.flat(), []
        with progress("Cases", len(flat)) as advance:
            for i in range(len(flat)):
                # Each case stays a batch, so that an impossible one gets NaN.
                parts.append(one_batch(jax.random.fold_in(key, i), flat.rows(np.s_[i : i + 1])))
                advance(1)
        joined: tuple[Tree, AnyArray] = jax.tree.map(
            lambda *x: namespace(*x).concatenate(x).reshape(self.data.shape + x[0].shape[1:]), *parts
        )
        return joined

    def concluded(self, report: Diagnostics, log_weights: AnyArray = None) -> tuple[Diagnostics, bool]:
        """Return the final `ok` and `log_evidence`, and whether there was a warning.

        Raise if one case has no draw, or one that is not finite. `log_weights` are those of `report.values`.
        """
        is_concrete = not has_tracers(report)
        if is_concrete and not self.data.shape:
            self.check_finite(report.non_finite)
        self.check_resolution(report.values, log_weights)
        if is_concrete and not self.data.shape and not report.has_draws:
            raise self._no_sample()
        ok, log_evidence, warned = self.with_log_range(report.ok, report.log_evidence, report.least_log_likelihood)
        if self.method == "posterior_sampling" and self.tables.log_scale is not None:
            total = log_total(self.tables, self.data.domain, budget_bytes(self.memory_budget))
            log_evidence = namespace(log_evidence, total).subtract(log_evidence, total)
        if is_concrete and not warned and report.r_hat is not None:
            warned = self._warn_of_chains(report.r_hat, report.few_starts)
        return report._replace(ok=ok, log_evidence=log_evidence, values=None, non_finite=None), warned

    def with_log_range(
        self, ok: AnyArray, log_evidence: AnyArray, log_size: AnyArray = None, *, limit: float | None = None
    ) -> tuple[AnyArray, AnyArray, bool]:
        """`ok`, cleared where log-weights are beyond precision; `log_evidence` with the offset; whether that warned."""
        if self.offset is None:
            return ok, log_evidence, False
        lost, log_size = np.False_, log_evidence if log_size is None else log_size
        if self.method not in ("rejection_sampling", "posterior_sampling"):
            lost = beyond_precision(self.method, self.data, log_size, dtype_of(self.net), limit)
        xp = namespace(ok, lost, log_evidence, self.offset)
        return xp.asarray(ok) & ~lost, xp.add(log_evidence, self.offset), not is_traced(lost) and bool(lost.any())

    def check_finite(self, non_finite: AnyArray, method: str | None = None) -> None:
        """Raise if any continuous variable is flagged."""
        if non_finite is not None and is_hybrid(self.net) and np.any(non_finite):
            net = parts_of(self.net)
            raise non_finite_error(net, net.domain.continuous, np.asarray(non_finite), method or self.method)

    def check_resolution(self, values: AnyArray, log_weights: AnyArray = None) -> None:
        """Warn if the dtype is too coarse for `values[..., draws, variables]`, or if they are traced, the evidence."""
        if not is_hybrid(self.net):
            return
        net = parts_of(self.net)
        if values is None or is_traced(values):
            net.check_resolution(self.data)
        else:
            every = -(-values.shape[-2] // _DRAWS_CHECKED)
            some = np.asarray(values)[..., ::every, :]
            has_weight = True if log_weights is None else np.asarray(log_weights)[..., ::every, None] > -np.inf
            check_values(
                net.regressions, net.value_limits, np.where(has_weight & np.isfinite(some), some, 0), net.dtype
            )

    def alternatives(self, *, without: tuple[str, ...] = ()) -> str:
        """The other methods to try on this model and evidence, with "or" between them."""
        if is_hybrid(self.net):
            return " or ".join(name for name in ("likelihood_weighting", "gibbs") if name != self.method)
        names = [name for name in approximate_methods(self.tables) if name not in (self.method, *without)]
        if self.method != "posterior_sampling" and exact_draws_fit(self.tables, self.data, self.memory_budget):
            names = [*(name for name in names if name == "importance_sampling"), "posterior_sampling"]
        return " or ".join(names)

    def count_to_keep(self, num_samples: object) -> int:
        """Check `num_samples`. If so many draws cannot be held, advise `estimate`."""
        try:
            return count_that_fits(self.net, (), num_samples, self.memory_budget, cases=known_cases(self.data))
        except IntractableError as error:
            refusal = error
        if self.method == "posterior_sampling" and not exact_draws_fit(self.tables, self.data, self.memory_budget):
            plan_or_refuse(self.tables, self.data, self.memory_budget)  # fewer draws would be refused too
        raise IntractableError(
            f"{refusal} jbn.estimate with method={self.method!r} gives marginals from any number in constant memory."
        )

    def warn_of_weights(self, ok: AnyArray, ess: AnyArray, count: AnyArray) -> None:
        """A case with no positive weight has NaN estimates, which speak for themselves."""
        if self.method not in (*WEIGHTED, "gibbs") or is_traced(ok, ess):
            return
        if not (short := ~np.asarray(ok) & (np.asarray(ess) > 0)).any():
            return
        sizes, counts = np.asarray(ess)[short], np.broadcast_to(count, short.shape)[short]
        cases = f" in {short.sum():,} of {short.size:,} cases" if short.size > 1 else ""
        warn(
            f"The standard errors of {self.method} cannot be trusted{cases}: "
            f"{shortfall(float(sizes.min()), int(counts[sizes.argmin()]))}. "
            f"Raise num_samples, or use {self.alternatives()}.",
            AccuracyWarning,
        )

    def _no_sample(self) -> SamplingError:
        """The error for one concrete case of which no draw has a positive weight."""
        observed = listing(self.data.observed)
        wanted = f"sample that agrees with the evidence on {observed}" if observed else "state of positive probability"
        problem, cause = f"{self.method} found no {wanted}.", "There may be none, or it is too rare for this method."
        if not is_hybrid(self.net):
            question = make_question(self.data.domain, Need.PROBABILITY, None, self.memory_budget)
            with contextlib.suppress(IntractableError):
                exact = answer_unnormalized(self.tables, self.data, question._replace(may_slice=False), "elimination")
                if exact.log_evidence == -np.inf:
                    return SamplingError(f"{problem} {impossible_evidence(self.data)}")
                cause = "There is one, but it is too rare for this method."
        elif self.method != "rejection_sampling":
            return SamplingError(
                f"{problem} It may be impossible or very unlikely. Or a variable of scale 0 is observed while a "
                "continuous parent is not, which only exact inference can answer."
            )
        more = "Raise max_proposals, or use" if self.method == "rejection_sampling" else "Use"
        # The chains start from the draws of importance sampling, so that has failed too.
        others = self.alternatives(without=("importance_sampling",) if self.method == "gibbs" else ())
        return SamplingError(f"{problem} {cause} {more} {others}.")

    def _warn_of_chains(self, r_hat: AnyArray, few_starts: AnyArray) -> bool:
        """Warn if the chains disagree, or could not have shown that they do. Return whether that was so."""
        names = self.data.domain.names
        worst = np.nan_to_num(np.asarray(r_hat), nan=0, posinf=np.inf).reshape(-1, len(names)).max(0, initial=0)
        if unmixed := [names[v] for v in np.argsort(-worst, kind="stable") if worst[v] > MAX_R_HAT]:
            limits = [] if is_hybrid(self.net) else binding_limits(self.tables, self.budgets)
            larger = f" A larger {' with a larger '.join(limits)} draws more variables together." if limits else ""
            remedy = (
                f"Zeros in the tables may have trapped them.{larger} Use"
                if np.isinf(worst).any()
                else f"They may need more sweeps.{larger} Raise num_samples or thin, or use"
            )
            warn(
                f"The Gibbs chains have not mixed on {listing(unmixed, 5)}: R-hat reaches {worst.max():.3g}, so do not "
                f"trust the estimates. {remedy} {self.alternatives()}.",
                AccuracyWarning,
            )
        elif np.any(few_starts) and self.num_chains < MIN_STARTS:
            warn(
                f"Draws found too few states of positive probability, and {self.num_chains} Gibbs chains have too few "
                "starts for R-hat to show a trap, so do not trust the estimates. "
                f"Raise num_chains to {MIN_STARTS} or more, or use {self.alternatives()}.",
                AccuracyWarning,
            )
        elif np.any(few_starts):
            warn(
                "The Gibbs chains start from the same few states, since no others of positive probability were found. "
                f"R-hat would not show a trap, so do not trust the estimates. Use {self.alternatives()}.",
                AccuracyWarning,
            )
        return bool(unmixed) or bool(np.any(few_starts))


def count_that_fits(
    net: Model, shape: tuple[int, ...], num_samples: object, memory_budget: float, *, cases: int = 1
) -> int:
    """Check `num_samples`, and that so many draws can be held for each index of `shape`, in each of some cases.

    The budget is for one case. A batch may take the default budget too, so a small one does not limit its length.
    """
    count, domain = whole_number("num_samples", num_samples, most=2**62), domain_of(net)
    # The draws exist twice while they are put in order.
    row = len(domain.variables) * domain.code_dtype.itemsize + (1 + len(domain.continuous)) * dtype_of(net).itemsize
    needed, budget = 2 * count * math.prod(shape) * row, budget_bytes(memory_budget)
    if needed > budget or count > MAX_COUNT:
        raise IntractableError(
            f"Keeping {count:,} samples needs about {bytes_text(needed)}, and the limits are "
            f"{bytes_text(budget)} (memory_budget) and {MAX_COUNT:,} samples. "
            f"Draw fewer{', or raise memory_budget' if count <= MAX_COUNT else ''}."
        )
    if needed * cases > (limit := max(budget, MEMORY_BUDGET)):
        raise IntractableError(
            f"Keeping {count:,} samples for each of {cases:,} cases needs about {bytes_text(needed * cases)}, and the "
            f"limit is {bytes_text(limit)}. Pass at most {limit // needed:,} cases at a time, or raise memory_budget."
        )
    return count


def _measured(data: Cases) -> list[str]:
    """The continuous variables that some case observes, or under a trace may observe."""
    columns = [
        i for i in data.maybe_measured if is_traced(data.values) or not np.isnan(np.asarray(data.values)[..., i]).all()
    ]
    return [data.domain.continuous[i] for i in columns]
