"""The most probable explanation, and marginal MAP."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace, stop_gradients
from jbn._budget import MEMORY_BUDGET
from jbn._derivatives import with_derivative_of
from jbn._display import is_printable, table_text
from jbn._errors import ArgumentError
from jbn._exact.dispatch import Method
from jbn._exact.inference import infer
from jbn._exact.question import Need, Question, make_question
from jbn._model import Model, Network, checked_domain_of, domain_of, parts_of, target_positions
from jbn._model.data import Cases, Data, Evidence, cases_of, data_on_device, encode, invalid_codes
from jbn._model.layout import decompositions_of
from jbn._model.variables import MISSING
from jbn._runtime import follows_device, to_device


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The evidence with the best states filled in, and the log of their joint probability with it."""

    data: Data
    """The evidence, and the best state of each variable that was maximised over."""
    log_prob: jax.Array
    """The log of their joint probability, for each case."""

    def __repr__(self) -> str:
        if not is_printable(self.data.codes, self.log_prob) or self.data.shape:
            return f"Explanation with log_prob {self.log_prob}\n{self.data!r}"
        codes = zip(domain_of(self.data).variables, self.data.codes.tolist(), strict=True)
        rows = [(v, self.data.states(v)[code]) for v, code in codes if code != MISSING]
        return f"Explanation with log_prob {self.log_prob:.6g}\n" + table_text(("variable", "state"), rows, len(rows))


def most_probable(
    net: Model,
    evidence: Evidence = None,
    *,
    targets: str | Iterable[str] | None = None,
    method: Method = "elimination",
    elimination_order: Iterable[str] | None = None,
    memory_budget: float = MEMORY_BUDGET,
) -> Explanation:
    """Return the most probable joint state of all discrete variables, or of `targets`, with the others summed out.

    Among ties it returns one. An impossible case in a batch keeps its unobserved cells, and has a `log_prob` of
    -inf. The other arguments are those of `marginals`.

    >>> import jbn
    >>> most_probable(jbn.examples.sprinkler(), {"Wet": 1})
    Explanation with log_prob -1.12701
    variable   state
    Cloudy     1
    Sprinkler  0
    Rain       1
    Wet        1
    """
    domain = checked_domain_of(net)
    positions = tuple(sorted(target_positions(domain, targets)))
    if not positions:
        raise ArgumentError("most_probable is for discrete variables. Continuous ones have their means in marginals.")
    question = make_question(domain, Need.PROBABILITY, elimination_order, memory_budget, maximized=positions)
    data = encode(domain, evidence)
    differentiable = is_traced(*jax.tree.leaves(net), data.values, *data.likelihoods.values())
    held_net, held_data = stop_gradients((net, data)) if differentiable else (net, data)
    with_auxiliaries = question._replace(maximized=(*positions, *_determined(net, positions)))
    log_prob, states = infer(held_net, held_data, with_auxiliaries, method)[:2]
    codes = _filled_in(states, data.without_index(), positions)
    best = data_on_device(replace(data, codes=codes, maybe_observed=tuple(sorted({*data.maybe_observed, *positions}))))
    if differentiable:
        # The maximum has the derivative of the maximising assignment's own log-probability.
        log_prob = with_derivative_of(partial(_log_prob, question._replace(maximized=()), method), log_prob, net, best)
    return Explanation(best, to_device(log_prob))


@partial(follows_device, static_argnums=2)
def _filled_in(states: AnyArray, data: Cases, positions: tuple[int, ...]) -> AnyArray:
    """The codes, with each gap at these positions taken from `states`, whose first columns are theirs."""
    xp, domain = namespace(states), data.domain
    column_of = np.full(len(domain.variables), len(positions))
    column_of[list(positions)] = range(len(positions))
    pieces = [states[..., : len(positions)], xp.full((*data.shape, 1), MISSING)]
    padded, given = xp.concatenate(pieces, axis=-1).astype(domain.code_dtype), xp.asarray(data.codes)
    return xp.where((given == MISSING) | invalid_codes(data), padded[..., column_of], given)


def _determined(net: Model, maximized: tuple[int, ...]) -> list[int]:
    """The auxiliary variables that follow from maximised ones. Maximising them too is exact, and much cheaper."""
    if not isinstance(net, Network) or not (tables := parts_of(net).structure).forms:
        return []
    chosen, decompositions = set(maximized), decompositions_of(tables)
    return [
        v
        for *auxiliaries, child in decompositions
        if tables.forms[child].countable and chosen.issuperset(tables.families[child])
        for v in auxiliaries
    ]


def _log_prob(question: Question, method: Method, net: Model, best: Data) -> jax.Array:
    return jnp.asarray(infer(net, cases_of(best), question, method).log_evidence)
