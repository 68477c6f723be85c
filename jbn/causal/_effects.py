"""The effect of a treatment on an outcome: in a network, or estimated from data."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

import jax

from jbn._arguments import graph_of
from jbn._arrays import AnyArray, is_traced, namespace, real_array
from jbn._budget import MEMORY_BUDGET
from jbn._errors import ArgumentError, EvidenceError, IdentificationError, listing
from jbn._exact import joints
from jbn._graph import DAG, Names, disjoint
from jbn._learning.data import States, Weights, is_stream, named_columns, select
from jbn._learning.priors import Prior, check_prior, only_for, prior_counts
from jbn._learning.statistics import Counter
from jbn._model import Network, directed_domain_of, domain_of, expansion_of
from jbn._model.data import Encoded, Evidence, encode, match_headers
from jbn._model.results import Factor
from jbn._model.variables import MISSING, Domain, intern_domain
from jbn._runtime import to_device
from jbn.causal._adjustment import back_door_set, front_door_set
from jbn.causal._interventions import intervened, uniform_root
from jbn.causal._logistic import identifies_treatments, logistic_responses
from jbn.causal._strata import adjusted_mean, by_strata, normalized_rows

OutcomeModel: TypeAlias = Literal["table", "logistic"]

_STATIC = {"static": True}
_GAPS = "With gaps, fit a network with jbn.fit_em and use jbn.causal.effect."


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Effect:
    """What `effect` and `estimate_effect` return."""

    table: Factor
    """P(outcome | do(treatment)), with the treatment's axis first."""
    method: str = field(metadata=_STATIC)
    """One of "network", "back door", "front door" and "no directed path"."""
    adjusted: tuple[str, ...] = field(default=(), metadata=_STATIC)
    """The variables of the back-door or front-door set."""
    prior_share: jax.Array | None = None
    """For an estimate with a prior: the prior's weight in the estimate, for each label of the treatment."""

    def average(self, treated: object, control: object, values: Mapping[Any, float] | AnyArray = None) -> jax.Array:
        """Return the average treatment effect, E[outcome | do(treated)] - E[outcome | do(control)].

        `values` gives a number for each state of the outcome, in order or as a mapping from labels. Without it, the
        result is the difference in the probability of each state.
        """
        domain, table = domain_of(self.table), namespace(self.table.values).asarray(self.table.values)
        rows = [domain.code(0, label) for label in (treated, control)]
        if MISSING in rows:
            raise ArgumentError(f"treated and control must each be a label of {domain.variables[0]!r}.")
        change = table[..., rows[0], :] - table[..., rows[1], :]
        if values is None:
            return to_device(change)
        if isinstance(values, Mapping):
            by_code = {domain.code(1, label): value for label, value in values.items()}
            values = [by_code.get(code) for code in range(domain.sizes[1])]
        if (numbers := real_array(values)) is None or numbers.shape != domain.sizes[1:]:
            raise ArgumentError(f"values must hold a number for each of {listing(domain.states[1])}.")
        return to_device(namespace(change, numbers).sum(change * numbers, -1).astype(change.dtype))

    def __repr__(self) -> str:
        treatment, outcome = self.table.variables
        through = f" through {listing(self.adjusted)}" if self.adjusted else ""
        how = "" if self.method == "network" else f", by {self.method}{through}"
        return f"P({outcome} | do({treatment})){how}\n{self.table!r}"


def effect(
    net: Network, treatment: str, outcome: str, evidence: Evidence = None, *, memory_budget: float = MEMORY_BUDGET
) -> Effect:
    """Return P(outcome | do(treatment), evidence) for every label of the treatment, from one pass.

    The evidence is observed after the intervention. A label under which it is impossible gets NaN.

    >>> import jbn
    >>> print(f"{effect(jbn.examples.sprinkler(), 'Sprinkler', 'Wet').average(1, 0, values=[0, 1]):.3f}")
    0.495
    """
    domain = directed_domain_of(net)
    data = encode(domain, evidence)
    disjoint(net.variables, treatment=[treatment], outcome=[outcome])
    disjoint(net.variables, treatment=[treatment], evidence=data.observed)
    scope = domain.positions([treatment, outcome])
    randomised = intervened(net, [uniform_root(treatment, net.states(treatment))])
    posterior = joints(expansion_of(randomised), [scope], data, memory_budget)
    table = posterior.result(normalized_rows(posterior.tables[0]))
    return Effect(Factor.tree_unflatten((domain.select(scope), data.frame_kind), [table]), "network")


def estimate_effect(
    model: DAG | Network,
    data: Evidence,
    treatment: str,
    outcome: str,
    *,
    hidden: Names = (),
    prior: Prior | None = None,
    weights: Weights = None,
    states: States | None = None,
    outcome_model: OutcomeModel = "table",
) -> Effect:
    """Estimate P(outcome | do(treatment)) from observational rows, by back-door or else front-door adjustment.

    Only the model's graph and states are used; a `DAG` takes `states` as in `fit`. A variable without a column counts
    as hidden. A stratum is a configuration of the adjusted variables. If a stratum has rows but lacks a treatment (a
    violation of positivity), `IdentificationError` is raised, unless there is a `prior`.

    The prior applies to the joint table of the adjusted variables, the treatment and the outcome. A `FitWarning` is
    given if its weight in the estimate exceeds 20%, or if it shifts a probability by more than 10% of its value and
    more than its standard error, as it can for a rare outcome.

    For many sparse strata, `outcome_model="logistic"` replaces their frequencies by a multinomial logistic regression
    on the treatment and the adjusted variables, with no interactions (the parametric g-formula). It takes no prior.

    >>> rows = {"Age": [0, 0, 0, 1, 1, 1], "Drug": [0, 0, 1, 0, 1, 1], "Cured": [1, 0, 1, 0, 0, 1]}
    >>> result = estimate_effect(DAG({"Drug": "Age", "Cured": ["Age", "Drug"]}), rows, "Drug", "Cured")
    >>> result.method, result.adjusted, result.average(1, 0).tolist()
    ('back door', ('Age',), [-0.5, 0.5])
    """
    dag = graph_of(model)
    check_prior(prior)
    if is_stream(data) or isinstance(prior, Mapping):
        raise ArgumentError("estimate_effect takes one table, and one prior such as jbn.Dirichlet(1.0).")
    if outcome_model not in get_args(OutcomeModel):
        raise ArgumentError(f"outcome_model must be one of {listing(get_args(OutcomeModel))}, not {outcome_model!r}.")
    if outcome_model == "logistic" and prior is not None:
        raise ArgumentError("outcome_model='logistic' takes no prior. Leave out one of the two.")
    _, _, latent = disjoint(dag.variables, treatment=[treatment], outcome=[outcome], hidden=hidden)
    headers = data.observed if isinstance(data, Encoded) else [header for header, _ in named_columns(data)]
    names = intern_domain(dag.variables, ((),) * len(dag.variables))
    if isinstance(weights, str) and weights not in names:  # a column "w" of weights is not the variable "W"
        headers = [header for header in headers if header != weights]
    columns = {dag.variables[v] for v in match_headers(names, zip(headers, headers, strict=True), strict=False)}
    if absent := [v for v in (treatment, outcome) if v not in columns]:
        raise EvidenceError(f"The data has no column for {listing(absent)}.")
    unusable = {*latent, *(set(dag.variables) - columns)}
    method, adjusted = _identify(dag, treatment, outcome, unusable)

    counted = (*adjusted, treatment, outcome)
    if isinstance(model, Network):
        if states is not None:
            raise ArgumentError("A Network has its states. `states` is for a DAG, such as net.dag.")
        states = {v: model.states(v) or None for v in counted}
    elif isinstance(states, Mapping):
        names.positions(states)
        states = {v: labels for v, labels in states.items() if v in counted}
    family = DAG({**dict.fromkeys(counted[:-1], ()), outcome: counted[:-1]})
    try:
        counter = Counter(family, states, advice=_GAPS).add(select(data, counted, weights), weights)
    except EvidenceError as error:
        if incomplete := [v for v in adjusted if repr(v) in str(error) and _GAPS in str(error)]:
            with suppress(IdentificationError):
                _identify(dag, treatment, outcome, unusable.union(incomplete))
                advice = f"Or add {listing(incomplete)} to `hidden`: the effect is still identified."
                raise EvidenceError(f"{error} {advice}") from None
        raise
    counter.finish(discrete=counted).discrete("estimate_effect")
    domain = counter.structure.domain
    span, shape = counter.structure.span(len(counted) - 1), (-1, *domain.sizes[-2:])
    counts = counter.counts[span].reshape(shape)
    alpha = prior_counts(counter.structure, only_for(outcome, prior))[span].reshape(shape)
    if outcome_model == "logistic" and method != "no directed path":
        table, share = _by_regression(method, counts, domain), None
    else:
        table, share = by_strata(method, counts, alpha, domain)
    dtype, ends = counter.layout.dtype, domain.select(domain.positions([treatment, outcome]))
    factor = Factor.tree_unflatten((ends, "pandas"), [to_device(table.astype(dtype))])
    return Effect(factor, method, adjusted, None if prior is None or share is None else to_device(share.astype(dtype)))


def _identify(dag: DAG, treatment: str, outcome: str, hidden: set[str]) -> tuple[str, tuple[str, ...]]:
    if outcome not in dag.descendants(treatment):
        return "no directed path", ()
    reasons = []
    for method, find in (("back door", back_door_set), ("front door", front_door_set)):
        try:
            return method, tuple(sorted(find(dag, treatment, outcome, hidden=hidden)))
        except IdentificationError as error:
            reasons.append(str(error))
    raise IdentificationError(f"{' '.join(reasons)} These are hidden or have no column: {listing(sorted(hidden))}.")


def _by_regression(method: str, counts: AnyArray, domain: Domain) -> AnyArray:
    if is_traced(counts):
        raise ArgumentError("outcome_model='logistic' needs concrete data. Call it outside jit, vmap and grad.")
    if not identifies_treatments(counts, domain.sizes[:-2]):
        raise IdentificationError(
            f"The data does not show the effect of {domain.variables[-2]!r}: one of its states has no row, or the "
            "adjusted variables determine it."
        )
    return adjusted_mean(method, counts, logistic_responses(counts, domain.sizes[:-2]))
