"""The errors and warnings of the samplers. Each advises only the methods that the model at hand allows."""

import math
from typing import Any, NamedTuple

import numpy as np

from jbn._arrays import AnyArray, is_traced
from jbn._errors import AccuracyWarning, ArgumentError, IntractableError, SamplingError, listing, warn
from jbn._exact import Need, answer_unnormalized, impossible_evidence, make_question
from jbn._model import Model, expansion_of, is_hybrid, parts_of
from jbn._model.data import Cases
from jbn._sampling.posterior import approximate_methods, exact_draws_fit, plan_or_refuse
from jbn._sampling.reliability import shortfall
from jbn._sampling.request import count_that_fits
from jbn._sampling.tally import MAX_R_HAT

MIN_DRAWS_TO_WARN = 1_000
"""Fewer draws than this are mostly wanted for themselves, and not for estimates. Only `ok` then speaks of them."""


class Call(NamedTuple):
    """What a sampler was asked."""

    method: str
    net: Model
    data: Cases
    memory_budget: float

    def alternatives(self, *, without: tuple[str, ...] = ()) -> str:
        """The other methods to try on this model and evidence, with "or" between them."""
        if is_hybrid(self.net):
            return "likelihood_weighting" if self.method == "gibbs" else "gibbs"
        tables = expansion_of(self.net)
        names = [name for name in approximate_methods(tables) if name not in (self.method, *without)]
        if self.method != "posterior_sampling" and exact_draws_fit(tables, self.data, self.memory_budget):
            names = [*(name for name in names if name == "importance_sampling"), "posterior_sampling"]
        return " or ".join(names)

    def require_direction(self) -> None:
        if expansion_of(self.net).pinned and self.method not in ("posterior_sampling", "gibbs"):
            raise ArgumentError(
                f"{self.method} needs the directed edges of a Bayesian network, and a {type(self.net).__name__} has "
                f"none. Use {self.alternatives()}."
            )

    def count_to_keep(self, num_samples: object) -> int:
        """Check `num_samples`. If so many draws cannot be held, advise `estimate` where it takes the same request."""
        net, data, budget = self.net, self.data, self.memory_budget
        try:
            return count_that_fits(net, (), num_samples, budget, cases=math.prod(data.shape))
        except IntractableError as error:
            refusal, method = error, self.method
        if is_hybrid(net):
            if parts_of(net).is_traced or data.is_traced:
                raise refusal
            method = "likelihood_weighting"
        elif method == "posterior_sampling" and not exact_draws_fit(expansion_of(net), data, budget):
            plan_or_refuse(expansion_of(net), data, budget)  # fewer draws would be refused too
        raise IntractableError(
            f"{refusal} jbn.estimate with method={method!r} gives marginals from any number in constant memory."
        )

    def no_sample(self) -> SamplingError:
        """The error for one concrete case of a discrete model, of which no draw has a positive weight."""
        observed = listing(self.data.observed)
        wanted = f"sample that agrees with the evidence on {observed}" if observed else "state of positive probability"
        problem = f"{self.method} found no {wanted}."
        question = make_question(self.data.domain, Need.PROBABILITY, None, self.memory_budget)._replace(may_slice=False)
        try:
            if answer_unnormalized(expansion_of(self.net), self.data, question, "elimination").log_evidence == -np.inf:
                return SamplingError(f"{problem} {impossible_evidence(self.data)}")
            cause = "There is one, but it is too rare for this method."
        except IntractableError:
            cause = "There may be none, or it is too rare for this method."
        more = "Raise max_proposals, or use" if self.method == "rejection_sampling" else "Use"
        # The chains start from the draws of importance sampling, so that has failed too.
        others = self.alternatives(without=("importance_sampling",) * (self.method == "gibbs"))
        return SamplingError(f"{problem} {cause} {more} {others}.")

    def warn_of_weights(self, ok: AnyArray, ess: AnyArray, count: AnyArray) -> None:
        """A case with no positive weight has NaN estimates, which speak for themselves."""
        if is_traced(ok, ess) or not (short := ~np.asarray(ok) & (np.asarray(ess) > 0)).any():
            return
        sizes, counts = np.asarray(ess)[short], np.broadcast_to(count, short.shape)[short]
        cases = f" in {short.sum():,} of {short.size:,} cases" * (short.size > 1)
        warn(
            f"The standard errors of {self.method} cannot be trusted{cases}: "
            f"{shortfall(float(sizes.min()), int(counts[sizes.argmin()]))}. "
            f"Raise num_samples, or use {self.alternatives()}.",
            AccuracyWarning,
        )

    def warn_of_chains(self, r_hat: AnyArray, few_starts: Any = False) -> bool:
        """Warn if the chains disagree, or could not have shown that they do. Return whether that was so."""
        names = self.data.domain.names
        worst = np.nan_to_num(np.asarray(r_hat), nan=0, posinf=np.inf).reshape(-1, len(names)).max(0, initial=0)
        if unmixed := [names[v] for v in np.argsort(-worst, kind="stable") if worst[v] > MAX_R_HAT]:
            remedy = (
                "Zeros in the tables may have trapped them. Use"
                if np.isinf(worst).any()
                else "They may need more sweeps. Raise num_samples or thin, or use"
            )
            warn(
                f"The Gibbs chains have not mixed on {listing(unmixed, 5)}: R-hat reaches {worst.max():.3g}, so do not "
                f"trust the estimates. {remedy} {self.alternatives()}.",
                AccuracyWarning,
            )
        elif np.any(few_starts):
            warn(
                "The Gibbs chains start from the same few states, since no others of positive probability were found. "
                f"R-hat would not show a trap, so do not trust the estimates. Use {self.alternatives()}.",
                AccuracyWarning,
            )
        return bool(unmixed) or bool(np.any(few_starts))
