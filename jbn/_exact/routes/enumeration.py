"""Inference by enumeration: visit every assignment, a block at a time.

It prunes nothing and shares no code with the engine, which makes it a check on the engine.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jbn._arrays import AnyArray, filled, is_traced, namespace, share_of
from jbn._engine.plan import Scope
from jbn._errors import IntractableError
from jbn._exact.question import Need, Question
from jbn._exact.routes.batch import flatten
from jbn._exact.routes.route import Outline
from jbn._model.data import Cases, check_range
from jbn._model.layout import Expansion, Structure
from jbn._progress import progress
from jbn._runtime import bucket, cached_jit, varying_with

MAX_ASSIGNMENTS = 2**30

_BLOCK = 2048
_LONG = 10**6


class Enumeration:
    """The route of `method="enumeration"`. Variables that are observed in every case are not enumerated."""

    shortfall = None

    def __init__(self, model: Expansion, data: Cases, question: Question) -> None:
        sizes, cases = model.structure.domain.sizes, flatten(data)
        auxiliary = filled((cases.size, len(sizes) - model.num_visible), -1, np.int8)
        cases = replace(cases, codes=namespace(cases.codes).concatenate([cases.codes, auxiliary], 1))
        observed = np.zeros(len(sizes), bool) if is_traced(cases.codes) else (cases.codes >= 0).all(0)
        self._model, self._data, self._cases = model, data, cases
        self._question = question._replace(need=Need.PROBABILITY, order=None, budget=0)
        self._free = tuple(np.flatnonzero(~observed).tolist())
        self._count = math.prod(sizes[v] for v in self._free)

    @property
    def is_better_case_by_case(self) -> bool:
        return self._count > MAX_ASSIGNMENTS

    def outline(self) -> Outline:
        return Outline([self._free], self._free, None)

    def run(self) -> tuple[AnyArray, AnyArray]:
        model, cases = self._model, self._cases
        check_range(self._data, model.dtype)
        if self._count > MAX_ASSIGNMENTS:
            raise IntractableError(
                f"Enumeration would visit about 10^{math.log10(self._count):.0f} assignments, and its limit is "
                f"{MAX_ASSIGNMENTS:,}. Use method='elimination'."
            )
        weights = jax.tree.map(lambda x: x.astype(model.dtype), (cases.likelihoods, cases.log_potentials))
        run = partial(_enumerate, model.structure, self._question, self._free, model.entries.astype(model.dtype))
        if is_traced(model.entries) or cases.is_traced:
            value, result = run(cases.codes, weights)
            return model.nan_if_invalid(value), result
        rows = np.resize(np.arange(len(cases)), bucket(len(cases), least=0))
        with jax.core.eval_context(), progress("Enumeration", None, timer=self._count * len(rows) > _LONG):
            value, result = run(*jax.tree.map(lambda x: x[rows], (cases.codes, weights)))
            return np.array(value)[: len(cases)], np.array(result)[: len(cases)]


@partial(cached_jit, static_argnums=(0, 1, 2))
def _enumerate(
    structure: Structure, question: Question, free: Scope, entries: AnyArray, codes: AnyArray, weights: AnyArray
) -> tuple[jax.Array, jax.Array]:
    def one_case(case: AnyArray) -> tuple[jax.Array, jax.Array]:
        joint = _Joint(structure, entries, case[0].astype(jnp.int32), *case[1])
        chosen = tuple(v for v in free if v in question.maximized)
        summed = tuple(v for v in free if v not in question.maximized)
        log_total, best = lax.stop_gradient(joint.best(chosen, summed))
        if question.maximized:
            return log_total, best[np.array(question.maximized)]
        return joint.posteriors(summed, question.targets, log_total)

    results: tuple[jax.Array, jax.Array] = lax.map(one_case, (codes, weights))
    return results


@dataclass
class _Joint:
    """The joint distribution times one case's evidence. An assignment is `int[..., variables]`."""

    structure: Structure
    entries: jax.Array
    codes: jax.Array
    weights: dict[int, jax.Array]
    logs: dict[Scope, jax.Array]

    def count(self, variables: Scope) -> int:
        return math.prod(self.structure.domain.sizes[v] for v in variables)

    def assign(self, assignment: jax.Array, variables: Scope, numbers: jax.Array) -> jax.Array:
        """Set some variables to the digits of `numbers`."""
        sizes = np.array(self.structure.domain.sizes, np.int32)
        places = np.zeros_like(sizes)
        places[list(variables)] = [self.count(variables[i + 1 :]) for i in range(len(variables))]
        digits = numbers[..., None] // np.maximum(places, 1) % sizes
        return jnp.where(places > 0, digits, assignment)

    def cells(self, assignment: jax.Array, scopes: tuple[Scope, ...]) -> jax.Array:
        """Where an assignment falls in tables over `scopes` that are laid end to end."""
        members, strides = np.zeros((2, len(scopes), max(map(len, scopes), default=0)), np.int32)
        for row, scope in enumerate(scopes):
            members[row, : len(scope)] = scope
            strides[row, : len(scope)] = [self.count(scope[i + 1 :]) for i in range(len(scope))]
        starts = np.cumsum([0, *map(self.count, scopes)], dtype=np.int32)[:-1]
        return (assignment[..., members] * strides).sum(-1) + starts

    def term(self, assignment: jax.Array, counted: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The log of the product of the positive factors, and the product of the zero ones.

        Apart, the first cannot underflow and the second keeps the derivative at a zero entry.
        """
        weights = [w[assignment[..., v, None]] for v, w in self.weights.items()]
        factors = jnp.concatenate([self.entries[self.cells(assignment, self.structure.families)], *weights], -1)
        agrees = counted & ((self.codes < 0) | (self.codes == assignment)).all(-1)
        zero, given = factors == 0, jnp.zeros((), factors.dtype)
        for scope, logs in self.logs.items():
            given = given + logs[self.cells(assignment, (scope,))[..., 0]]
        return jnp.log(jnp.where(zero, 1, factors)).sum(-1) + given, jnp.where(zero, factors, 1).prod(-1) * agrees

    def fold(self, variables: Scope, block: int, visit: Callable[..., AnyArray], start: AnyArray) -> AnyArray:
        """Call `visit(carry, numbers, counted)` on each block of the assignments of `variables`."""
        count = self.count(variables)

        def step(index: jax.Array, carry: AnyArray) -> AnyArray:
            numbers = jnp.int32(index) * block + jnp.arange(block, dtype=jnp.int32)
            return visit(carry, numbers, numbers < count)

        given = self.entries, self.codes, self.weights, self.logs
        return lax.fori_loop(0, -(-count // block), jax.checkpoint(step), varying_with(start, given))

    def best(self, chosen: Scope, summed: Scope) -> tuple[jax.Array, jax.Array]:
        """The largest log sum over `summed` among the assignments of `chosen`, and that assignment."""
        inner = min(self.count(summed), _BLOCK)
        outer = min(self.count(chosen), _BLOCK // inner)
        nothing = jnp.array(-jnp.inf, self.entries.dtype)

        def compare(carry: AnyArray, numbers: jax.Array, counted: jax.Array) -> AnyArray:
            candidates = self.assign(self.codes, chosen, numbers)

            def add(totals: jax.Array, numbers: jax.Array, counted: jax.Array) -> jax.Array:
                logs, zeros = self.term(self.assign(candidates[:, None], summed, numbers), counted)
                return jnp.logaddexp(totals, jax.nn.logsumexp(jnp.where(zeros != 0, logs, -jnp.inf), axis=1))

            totals = jnp.where(counted, self.fold(summed, inner, add, jnp.full(outer, nothing)), -jnp.inf)
            better = totals.max() > carry[0]
            return jnp.maximum(totals.max(), carry[0]), jnp.where(better, candidates[totals.argmax()], carry[1])

        best: tuple[jax.Array, jax.Array] = self.fold(chosen, outer, compare, (nothing, self.codes))
        return best

    def posteriors(self, summed: Scope, targets: tuple[Scope, ...], shift: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The log total and the posteriors, from terms that are scaled by `exp(-shift)` to be near 1."""
        possible, dtype = shift != -jnp.inf, self.entries.dtype
        scopes = ((), *targets)

        def add(sums: jax.Array, numbers: jax.Array, counted: jax.Array) -> jax.Array:
            assignments = self.assign(self.codes, summed, numbers)
            logs, zeros = self.term(assignments, counted)
            # Only a zero term can exceed the total, and the cap keeps it from becoming 0 * inf.
            terms = jnp.exp(jnp.minimum(logs - shift, 0.9 * math.log(jnp.finfo(dtype).max))) * zeros
            return sums + jnp.zeros_like(sums).at[self.cells(assignments, scopes)].add(terms[:, None])

        shift = jnp.where(possible, shift, 0)
        sums = self.fold(summed, min(self.count(summed), _BLOCK), add, jnp.zeros(sum(map(self.count, scopes)), dtype))
        total = jnp.where(possible, sums[0], 1)
        return jnp.where(possible, shift + jnp.log(total), -jnp.inf), jnp.where(possible, share_of(sums[1:], total), 0)
