"""The most probable explanation, and marginal MAP."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arguments import whole_number
from jbn._arrays import AnyArray, as_array, broadcast_to, is_symbolic, is_traced, namespace, stop_gradients
from jbn._budget import MEMORY_BUDGET, bytes_text
from jbn._derivatives import with_derivative_of
from jbn._display import MAX_COLUMNS, MAX_ROWS, cases_text, is_printable, table_text
from jbn._errors import ArgumentError, IntractableError
from jbn._exact.dispatch import Method
from jbn._exact.inference import infer
from jbn._exact.k_best import ranked
from jbn._exact.question import Need, Question, make_question
from jbn._model import Model, Network, checked_domain_of, domain_of, parts_of, target_positions
from jbn._model.data import Cases, Data, Evidence, cases_of, data_on_device, encode, invalid_codes
from jbn._model.layout import decompositions_of
from jbn._model.variables import MISSING, is_missing
from jbn._runtime import follows_device, to_device

_BYTES_PER_CELL, _BYTES_PER_STATE = 24, 100
"""What ranking holds for each of the k states: for each variable, and besides."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The evidence with the best states filled in, and the log of their joint probability with it."""

    data: Data
    """The evidence, and the best state of each variable that was maximised over."""
    log_prob: jax.Array
    """The log of their joint probability, for each case."""

    def __repr__(self) -> str:
        if not is_printable(self.data.codes, self.log_prob) or self.data.shape != self.log_prob.shape:
            return f"Explanation with log_prob {self.log_prob}\n{self.data!r}"
        if self.data.shape:
            return f"Explanation of shape {self.data.shape}\n{_table_text(cases_of(self.data), self.log_prob)}"
        codes = zip(domain_of(self.data).variables, self.data.codes.tolist(), strict=True)
        rows = [(v, self.data.states(v)[code]) for v, code in codes if code != MISSING]
        return f"Explanation with log_prob {self.log_prob:.6g}\n" + table_text(("variable", "state"), rows, len(rows))


def _table_text(cases: Cases, log_prob: jax.Array) -> str:
    """A row for each case. If there are too many variables to show, those that differ between the rows come first."""
    logs = np.ravel(np.asarray(log_prob))[:MAX_ROWS].tolist()
    columns = {v: ["" if is_missing(x) else x for x in cases.labels(v, MAX_ROWS).tolist()] for v in cases.observed}
    header = list(columns)
    if len(header) >= MAX_COLUMNS:
        header.sort(key=lambda v: len({*columns[v]} - {""}) < 2)
    return cases_text(("log_prob", *header), zip(logs, *(columns[v] for v in header), strict=True), cases.size)


def most_probable(
    net: Model,
    evidence: Evidence = None,
    *,
    targets: str | Iterable[str] | None = None,
    k: int | None = None,
    method: Method = "elimination",
    elimination_order: Iterable[str] | None = None,
    memory_budget: float = MEMORY_BUDGET,
) -> Explanation:
    """Return the most probable joint state of all discrete variables, or of `targets`, with the others summed out.

    Among ties it returns one. An impossible case in a batch keeps its unobserved cells, and has a `log_prob` of
    -inf. With `k`, it returns the `k` best, exactly and best first, on a new last batch axis. If fewer are possible,
    the rest are as for an impossible case. The other arguments are those of `marginals`.

    >>> import jbn
    >>> most_probable(jbn.examples.sprinkler(), {"Wet": 1})
    Explanation with log_prob -1.12701
    variable   state
    Cloudy     1
    Sprinkler  0
    Rain       1
    Wet        1
    >>> most_probable(jbn.examples.sprinkler(), {"Wet": 1}, targets=["Sprinkler", "Rain"], k=4)
    Explanation of shape (4,)
    case  log_prob   Sprinkler  Rain  Wet
    0     -0.996959  0          1     1
    1     -1.66601   1          0     1
    2     -2.418     1          1     1
    3     -inf                        1
    """
    domain = checked_domain_of(net)
    positions = tuple(sorted(target_positions(domain, targets)))
    if not positions:
        raise ArgumentError("most_probable is for discrete variables. Continuous ones have their means in marginals.")
    question = make_question(domain, Need.PROBABILITY, elimination_order, memory_budget, maximized=positions)
    data = encode(domain, evidence)
    if k is not None:
        _check_size(data, k := whole_number("k", k), question.budget)
    differentiable = is_traced(*jax.tree.leaves(net), data.values, *data.likelihoods.values())
    held_net, held_data = stop_gradients((net, data)) if differentiable else (net, data)
    with_auxiliaries = question._replace(maximized=(*positions, *determined_auxiliaries(net, positions)))
    log_prob, states = infer(held_net, held_data, with_auxiliaries, method)[:2]
    if k is not None:
        log_prob, states = as_array(log_prob)[..., None], as_array(states)[..., None, :]
        if k > 1:
            gaps, states = ranked(held_net, held_data, with_auxiliaries, positions, method, k)
            gaps, states = gaps.reshape(*data.shape, k), states.reshape(*data.shape, k, len(positions))
            # The best may be NaN and yet have states: in a Markov network whose partition function is out of reach.
            is_padding = (states[..., :1, 0] != MISSING) & (gaps == -np.inf)
            log_prob = namespace(log_prob, gaps).where(is_padding, gaps, log_prob + gaps).astype(log_prob.dtype)
        data = _repeated(data, k)
    codes = filled_in(states, data.without_index(), positions)
    best = data_on_device(replace(data, codes=codes, maybe_observed=tuple(sorted({*data.maybe_observed, *positions}))))
    if differentiable:
        # The maximum has the derivative of the maximising assignment's own log-probability.
        log_prob = with_derivative_of(partial(_log_prob, question._replace(maximized=()), method), log_prob, net, best)
        if k is not None:
            log_prob = jnp.where(log_prob == -np.inf, -np.inf, log_prob)
    return Explanation(best, to_device(log_prob))


def _check_size(data: Cases, k: int, budget: int) -> None:
    cases = 1 if is_symbolic(*data.shape) else data.size
    if (needs := cases * k * (_BYTES_PER_CELL * len(data.variables) + _BYTES_PER_STATE)) > max(budget, MEMORY_BUDGET):
        raise IntractableError(
            f"The {k:,} best states{' of each case' if data.shape else ''} need about {bytes_text(needs)}, and the "
            f"limit is {bytes_text(max(budget, MEMORY_BUDGET))}. Lower k, or raise memory_budget."
        )


def _repeated(data: Cases, count: int) -> Cases:
    """Each case so many times, along a new last batch axis."""
    shape, plain = (*data.shape, count), data.without_index()
    cases: Cases = jax.tree.map(lambda x: broadcast_to(as_array(x)[..., None, :], (*shape, x.shape[-1])), plain)
    return replace(cases, frame_kind=data.frame_kind)


@partial(follows_device, static_argnums=2)
def filled_in(states: AnyArray, data: Cases, positions: tuple[int, ...]) -> AnyArray:
    """The codes, with each gap at these positions taken from `states`, whose first columns are theirs."""
    xp, domain = namespace(states), data.domain
    column_of = np.full(len(domain.variables), len(positions))
    column_of[list(positions)] = range(len(positions))
    pieces = [states[..., : len(positions)], xp.full((*data.shape, 1), MISSING)]
    padded, given = xp.concatenate(pieces, axis=-1).astype(domain.code_dtype), xp.asarray(data.codes)
    return xp.where((given == MISSING) | invalid_codes(data), padded[..., column_of], given)


def determined_auxiliaries(net: Model, maximized: tuple[int, ...]) -> list[int]:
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
