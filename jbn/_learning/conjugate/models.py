"""Weighing candidate models by the data, and averaging their predictions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jbn._arrays import AnyArray, as_array, is_traced, namespace, real_array, widened
from jbn._display import table_text
from jbn._errors import ArgumentError, ImpossibleEvidenceError, ModelError, listing, wrong_kind
from jbn._exact import impossible_evidence, log_prob, marginals, query
from jbn._graph import DAG
from jbn._learning.conjugate.parameters import Posterior, posterior
from jbn._learning.data import Observations, States, Weights, batches, empty_data, require_repeatable
from jbn._learning.priors import Prior
from jbn._model import Network, domain_of, tables_of
from jbn._model.data import Cases, Evidence, encode
from jbn._model.results import Factor, Marginals, frame_kind_of, probabilities_of
from jbn._runtime import to_device

Answer = TypeVar("Answer", Factor, Marginals)


def model_posterior(
    models: Sequence[DAG | Network | Posterior],
    data: Observations,
    *,
    prior: Prior | None = None,
    model_prior: ArrayLike | None = None,
    weights: Weights = None,
    states: States | None = None,
) -> "ModelPosterior":
    """Weigh candidates over the same variables by how well they predict the data.

    With a `prior`, the tables of each `DAG` or `Network` are integrated out. Without one, a `Network` is a hypothesis
    whose tables are known, and cells may be missing. A `Posterior` brings its own belief about its tables.
    `model_prior` is in proportion to each candidate's probability, and is uniform by default.

    >>> import jbn
    >>> rows = {"A": [0] * 4 + [1] * 4, "B": [0, 0, 0, 0, 1, 1, 1, 0]}
    >>> model_posterior([jbn.DAG({"A": [], "B": []}), jbn.DAG({"B": "A"})], rows, prior=jbn.Dirichlet(1.0))
    model  probability  log marginal likelihood
    0      0.165563     -12.6683
    1      0.834437     -11.0509
    """
    if not isinstance(models, Sequence) or not models:
        raise ArgumentError("The models must be a list of at least one DAG, Network or Posterior.")
    log_priors = _log_priors(model_prior, len(models))
    require_repeatable(data, "model_posterior")
    domain = next((m._structure.domain for m in models if isinstance(m, Network | Posterior)), None)
    if states is None and domain is not None:
        states = dict(zip(domain.variables, domain.states, strict=True))

    def updated(model: DAG | Network | Posterior) -> tuple[Network | Posterior, AnyArray]:
        nonlocal states
        if isinstance(model, Posterior):
            return model.update(data, weights=weights), model.log_predictive(data, weights=weights)
        if prior is not None:
            belief = posterior(
                model, data, prior=prior, weights=weights, states=None if isinstance(model, Network) else states
            )
            # Later graphs get the states that this one found, so that a doubtful column is reported once.
            states = {name: belief._domain.states_of(name) or None for name in belief._domain.names}
            return belief, belief.log_marginal_likelihood
        if not isinstance(model, Network):
            raise ArgumentError(f"A {type(model).__name__} has no tables. Give a DAG a prior, such as jbn.BDeu(1.0).")
        return model, _log_likelihood(model, data, weights)

    _check_comparable(models)
    posteriors, scores = zip(*map(updated, models), strict=True)
    if any(isinstance(model, Posterior) and model._beliefs for model in posteriors):
        raise ArgumentError(
            "Predictions are averaged over discrete models only. To compare hybrid ones, use the "
            "log_marginal_likelihood of each one's jbn.posterior."
        )
    xp = namespace(*scores, log_priors)
    joint = xp.stack(scores) + log_priors
    if not is_traced(joint) and joint.max() == -np.inf:
        raise ImpossibleEvidenceError("The data has probability zero in every model that has a prior probability.")
    joint -= joint.max()
    return ModelPosterior(posteriors, xp.stack(scores), joint - xp.log(xp.exp(joint).sum()))


def _log_priors(model_prior: ArrayLike | None, count: int) -> AnyArray:
    probs = np.ones(count) if model_prior is None else real_array(model_prior)
    if probs is None or probs.shape != (count,):
        raise ArgumentError(f"model_prior needs one number for each of the {count} models.")
    if not is_traced(probs) and not ((np.isfinite(probs) & (probs >= 0)).all() and probs.any()):
        raise ArgumentError(f"model_prior must be finite, not negative and not all zero, not {probs.tolist()}.")
    with np.errstate(divide="ignore"):
        return namespace(probs).log(widened(probs))


def _check_comparable(models: Sequence[object]) -> None:
    """The probabilities of different data cannot be compared."""
    variables: set[str] = set()
    states: dict[str, tuple[str, ...]] = {}
    for number, model in enumerate(models):
        if not isinstance(model, DAG | Network | Posterior):
            raise wrong_kind(f"Model {number} must be a DAG, a Network or a Posterior", model)
        domain = None if isinstance(model, DAG) else model._structure.domain
        names = model.variables if isinstance(model, DAG) else model._structure.domain.variables
        if variables and (odd := sorted(variables ^ set(names))):
            raise ModelError(f"Models 0 and {number} must have the same variables, but only one has {listing(odd)}.")
        variables = set(names)
        for name, labels in zip(names, domain.states if domain else (), strict=False):
            if states.setdefault(name, labels) != labels:
                raise ModelError(
                    f"{name!r} has the states {listing(labels)} in model {number}, but {listing(states[name])} in an "
                    "earlier one.",
                    variable=name,
                )


def _log_likelihood(net: Network, data: Observations, weights: Weights) -> AnyArray:
    total, rows = np.float64(0), 0
    for batch in batches(tables_of(net).structure.domain, data, weights):
        logs, amounts = log_prob(net, batch.data), batch.weights_or_ones()
        xp = namespace(logs, amounts)
        total, rows = total + (xp.where(amounts > 0, logs, 0) * amounts).sum(), rows + len(amounts)
    if not rows:
        raise empty_data(rows)
    return total


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class ModelPosterior:
    """The candidates of `model_posterior`, weighed. Its predictions are for one more case, averaged over them."""

    models: tuple[Network | Posterior, ...]
    """Each candidate after the data: a `Posterior`, or a `Network` whose tables were known."""
    log_marginal_likelihoods: AnyArray
    """log P(data | candidate) for each."""
    log_probabilities: AnyArray
    """log P(candidate | data) for each."""

    @property
    def probabilities(self) -> AnyArray:
        """The posterior probability of each candidate."""
        return namespace(self.log_probabilities).exp(self.log_probabilities)

    @property
    def best(self) -> int | jax.Array:
        """The place of the most probable candidate, the MAP model."""
        place = self.log_probabilities.argmax(-1)
        return place if is_traced(place) or place.shape else int(place)

    def log_prob(self, evidence: Evidence) -> jax.Array:
        """The predictive log-probability of each case."""
        return to_device(self._weigh(self._encode(evidence))[1])

    def query(self, targets: str | Iterable[str], evidence: Evidence = None) -> Factor:
        """The predictive joint of the targets. The evidence changes the weights of the candidates too."""
        names = targets if isinstance(targets, str | set | frozenset) else list(targets)
        return self._average(self._encode(evidence), lambda net, data: cast(Factor, query(net, names, data)))[0]

    def marginals(self, evidence: Evidence = None, *, targets: str | Iterable[str] | None = None) -> Marginals:
        """The predictive posterior of each target, or of every variable."""
        domain = self.models[0]._structure.domain
        names = domain.variables if targets is None else domain.select(domain.positions(targets)).variables
        mixed, total = self._average(self._encode(evidence), lambda net, data: marginals(net, data, targets=names))
        return Marginals(probabilities_of(mixed), total, domain_of(mixed), frame_kind_of(mixed))

    def __repr__(self) -> str:
        if not isinstance(self.log_probabilities, np.ndarray):
            return f"ModelPosterior of {len(self.models)} models"
        rows = zip(
            range(len(self.models)), self.probabilities.tolist(), self.log_marginal_likelihoods.tolist(), strict=True
        )
        return table_text(("model", "probability", "log marginal likelihood"), rows, len(self.models))

    def _encode(self, evidence: Evidence) -> Cases:
        return encode(self.models[0]._structure.domain, evidence)

    def _networks(self) -> list[Network]:
        return [model if isinstance(model, Network) else model.mean() for model in self.models]

    def _weigh(self, data: Cases) -> tuple[AnyArray, AnyArray]:
        """P(candidate | data, case) as `[..., models]`, and the predictive log-probability of each case."""
        logs = [log_prob(net, data) for net in self._networks()]
        xp = namespace(*logs, self.log_probabilities)
        joint = xp.stack(logs, -1) + as_array(self.log_probabilities)
        with np.errstate(invalid="ignore"):
            total = jax.nn.logsumexp(joint, -1) if xp is jnp else np.logaddexp.reduce(joint, -1)
            return xp.exp(joint - total[..., None]), total

    def _average(self, data: Cases, ask: Callable[[Network, Cases], Answer]) -> tuple[Answer, jax.Array]:
        shares, total = self._weigh(data)
        if not data.shape and not is_traced(total) and total == -np.inf:
            raise impossible_evidence(data)
        # As a batch of one, a case that only some candidates rule out is no error.
        answers = [ask(net, jax.tree.map(lambda x: as_array(x)[None], data)) for net in self._networks()]

        def mix(*leaves: jax.Array) -> jax.Array:
            xp = namespace(shares, *leaves)
            stacked = xp.stack(leaves, -1)[0]
            share = xp.expand_dims(shares, tuple(range(shares.ndim - 1, stacked.ndim - 1)))
            return to_device((xp.where(share == 0, 0, stacked) * share).sum(-1))

        mixed = jax.tree.map(mix, *answers)
        if isinstance(mixed, Factor):
            mixed = Factor.tree_unflatten((domain_of(mixed), data.frame_kind), [mixed.values])
        else:
            mixed = replace(mixed, _frame_kind=data.frame_kind)
        return mixed, to_device(total)
