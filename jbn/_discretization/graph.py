"""A network and one case, rewritten as nodes with so few numeric parents that their tables are small.

A linear predictor of several unobserved variables, and a long formula, become chains of new variables.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import jax
import numpy as np

from jbn._arrays import Host
from jbn._cpd import Distribution, Expression, FormulaKind, FunctionKind, Kind, SumKind, state_log_probs
from jbn._discretization.conditionals import Choice, Conditional, Function, Random, Values
from jbn._discretization.drawing import draws
from jbn._discretization.formulas import composed, decomposed, variable
from jbn._discretization.sums import TERMS, Sum
from jbn._graph import ancestral_set
from jbn._model import NetworkParts
from jbn._model.data import Cases
from jbn._model.layout import Regression

_LONGEST_TRACE = 8


class Graph:
    """The network's variables keep their positions, and the new ones follow. No parent of a node is observed."""

    def __init__(
        self,
        key: jax.Array,
        parts: NetworkParts,
        case: Cases,
        intervals: Mapping[int, tuple[float, float]],
        targets: Iterable[int],
    ) -> None:
        self._key, self._flat, self.dtype = key, parts.checked_coefficients, parts.dtype
        self._streams = itertools.count()
        regressions, first = parts.regressions, len(parts.domain.variables)
        self._first, self._count = first, len(regressions.families)
        codes, values = np.asarray(case.codes).tolist(), np.asarray(case.values, np.float64).tolist()
        self.observed: dict[int, float] = {v: code for v, code in enumerate(codes) if code >= 0}
        self.observed |= {first + column: x for column, x in enumerate(values) if x == x}
        self.intervals = dict(intervals)
        self.log_weights = {v: np.asarray(case.log_likelihood(v), np.float64) for v in case.likelihoods}
        evidence = [*self.observed, *self.intervals, *self.log_weights]
        relevant = ancestral_set(regressions.families, [*targets, *evidence])
        self.states = {v: parts.domain.sizes[v] for v in relevant if v < first and v not in self.observed}
        """The number of states of each unobserved discrete variable."""
        self.tables = self._tables(parts, [v for v in relevant if v not in regressions.of])
        self.nodes: dict[int, Conditional] = {}
        """Parents first."""
        chosen = [regressions.of[v] for v in regressions.order if v in relevant and v in regressions.of]
        self._siblings = Counter(self._hidden_inputs(one) for one in chosen if one.child in self.observed)
        for one in chosen:
            self.nodes[one.child] = self._conditional(one)
        families = [self.nodes[v].parents if v in self.nodes else () for v in range(self._count)]
        self.informed = ancestral_set(families, evidence) | ancestral_set(regressions.families, evidence)
        """The variables that have evidence at or below them. The others are barren."""
        self.informed |= ancestral_set(families, self.informed)
        fixing = [v for v in self.observed if isinstance(self.nodes.get(v), Function)]
        self.pinned = ancestral_set(families, fixing)
        """Those above an observed function, whose posterior may have atoms that their prior has not."""

    @property
    def has_draws(self) -> bool:
        """Whether some table comes from draws."""
        return any(isinstance(node, Random) and node.is_drawn for node in self.nodes.values())

    def __contains__(self, v: object) -> bool:
        """Whether a variable is numeric."""
        return isinstance(v, int) and v >= self._first and v not in self.states

    def _tables(self, parts: NetworkParts, variables: Sequence[int]) -> list[tuple[tuple[int, ...], Host]]:
        """Those of the discrete variables, and of the auxiliary ones of compact CPDs, reduced by the evidence."""
        model, first, tables = parts.expansion, self._first, []
        shift, sizes = self._count - first, model.structure.domain.sizes
        self._count += len(sizes) - first
        for v in sorted(ancestral_set(model.structure.families, variables)):
            if v in parts.regressions.logistic_cpds:
                continue
            family, table, _ = model.tables[v]
            scope = [u if u < first else u + shift for u in family]
            self.states |= {u + shift: sizes[u] for u in family if u >= first}
            index = tuple(int(self.observed[u]) if u in self.observed else slice(None) for u in scope)
            tables.append((tuple(u for u in scope if u not in self.observed), np.asarray(table[index], np.float64)))
        return tables

    def _add(self, node: Conditional) -> int:
        self.nodes[self._count] = node
        self._count += 1
        return self._count - 1

    def _hidden(self, variables: Iterable[int]) -> tuple[int, ...]:
        return tuple(sorted({v for v in variables if v not in self.observed}))

    def _hidden_inputs(self, one: Regression) -> tuple[int, ...]:
        return self._hidden(self._first + column for column in one.inputs)

    def _read(self, v: int, values: Values) -> Host:
        return np.asarray(self.observed[v], np.float64) if v in self.observed else values[v]

    def _arguments(self, one: Regression, values: Values) -> tuple[list[Host], list[Host]]:
        """The positions of the discrete parents, and the values of the numeric ones."""
        states = [self._read(v, values).astype(np.intp) for v in one.given]
        return states, [self._read(self._first + column, values) for column in one.inputs]

    def _rows(self, one: Regression, values: Values) -> Host:
        return np.asarray(one.rows(self._flat)[tuple(self._read(v, values).astype(np.intp) for v in one.given)])

    def _conditional(self, one: Regression) -> Conditional:
        kind, parents = one.kind, self._hidden([*one.given, *self._hidden_inputs(one)])

        def distribution(values: Values) -> Distribution:
            return one.distribution(self._flat, *self._arguments(one, values))

        def draw(values: Values, count: int) -> Host:
            # A CDF is read in float64, so its atoms must be found in that.
            flat = self._flat.astype(np.float64 if kind.traits.has_cdf or kind.traits.has_density else self.dtype)
            return draws(one, flat, self._key, next(self._streams), (count,), self._arguments(one, values))

        def softmax(values: Values, states: Host) -> Host:
            rows, inputs = self._rows(one, values), self._arguments(one, values)[1]
            rows = rows.reshape(*rows.shape[:-1], one.predictors, -1)
            predictors = sum((rows[..., k] * x[..., None] for k, x in enumerate(inputs)), rows[..., -1])
            return _chosen(state_log_probs(kind, np.moveaxis(predictors, -1, 0)), states)

        if isinstance(kind, FormulaKind) and isinstance(kind.function, Expression):
            numbers = [self._number(v, labels) for v, labels in zip(one.given, kind.numbers, strict=True)]
            return decomposed(kind.function, kind.in_declared_order(numbers, self._inputs(one)), self, self._add)
        if isinstance(kind, FormulaKind):
            return Function(parents, lambda values: distribution(values).value)  # type: ignore[attr-defined]
        if isinstance(kind, FunctionKind) or (isinstance(kind, SumKind) and kind.term not in TERMS):
            return Random(parents, distribution, kind.traits.has_cdf, kind.traits.has_density, draw)
        return Choice(parents, softmax) if kind is Kind.SOFTMAX else self._regression(one, kind)

    def _number(self, v: int, labels: Sequence[float] = ()) -> Function:
        """A variable's value, or the number that its state is labelled with."""
        read, numbers = partial(self._read, v), np.array(labels)
        return Function(self._hidden([v]), (lambda values: numbers[read(values).astype(np.intp)]) if labels else read)

    def _inputs(self, one: Regression) -> list[Function]:
        """The numeric parents. Those that are functions of the same variable are written in terms of it.

        Cells would lose their dependence, which is all that there is to a loss less its insured part.
        """
        given = [self._number(self._first + column) for column in one.inputs]
        traced = [*map(self._traced, given)]
        roots = [[v for v in x.parents if v in self] for x in traced]
        return [x if root and roots.count(root) > 1 else y for x, y, root in zip(traced, given, roots, strict=True)]

    def _traced(self, number: Function) -> Function:
        """Go up through the functions of one numeric variable."""
        for _ in range(_LONGEST_TRACE):
            v = next(filter(self.__contains__, number.parents), None)
            if v is None or v in self.intervals or not isinstance(node := self.nodes[v], Function):
                break
            if sum(u in self for u in node.parents) != 1:
                break
            number = composed(number, v, node)
        return number

    def _regression(self, one: Regression, kind: Kind | SumKind) -> Conditional:
        counts, width, given = kind.traits.has_counting_parent, len(one.inputs), self._hidden(one.given)
        inputs, all_rows = [self._first + column for column in one.inputs], one.rows(self._flat)
        is_fixed = all_rows[..., -1] == 0 if kind is Kind.GAUSSIAN else np.array(False)
        terms = [
            self._term(one, k, x) for k, x in enumerate(self._inputs(one)) if k >= counts and all_rows[..., k].any()
        ]
        hidden = [term for term in terms if any(v in self for v in term.parents)]
        # Observations of the same two variables, as in a regression, are integrated together.
        is_shared = one.child in self.observed and len(hidden) == 2 and self._siblings[self._hidden_inputs(one)] > 1
        most = 2 if is_fixed.all() or (is_shared and not is_fixed.any()) else 1
        known = [term for term in terms if term not in hidden]
        while len(hidden) > most:
            hidden[:2] = [variable(self._add(_total(hidden[:2])))]
        bias = Function(given, lambda values: self._rows(one, values)[..., width])
        predictor = _total([*hidden, *known, bias])
        if is_fixed.all():
            return predictor
        is_mixed = bool(hidden) and is_fixed.any()

        def distribution(values: Values) -> Distribution:
            extras = list(np.moveaxis(self._rows(one, values)[..., width + 1 :], -1, 0))
            extras = [np.where(extras[0] == 0, all_rows[..., -1].max(), extras[0])] if is_mixed else extras
            result = kind.given(predictor.value(values), extras, self._read(inputs[0], values) if counts else None)
            return Sum(kind.term, result) if isinstance(kind, SumKind) else result  # type: ignore[arg-type]

        def log_probability(values: Values, states: Host) -> Host:
            return _chosen(state_log_probs(kind, predictor.value(values)[None]), states)

        if kind.has_discrete_child:
            return Choice(predictor.parents, log_probability)
        node = Random(self._hidden([*predictor.parents, *inputs[:counts]]), distribution)
        if not is_mixed:
            return node
        noisy = self._add(node)
        return Function(
            (*predictor.parents, noisy),
            lambda values: np.where(self._rows(one, values)[..., -1] == 0, predictor.value(values), values[noisy]),
        )

    def _term(self, one: Regression, k: int, parent: Function) -> Function:
        """A parent times its weight. It depends on the discrete parents only if the weight does."""
        weights = one.rows(self._flat)[..., k]
        if (weights == weights.flat[0]).all():
            return parent._replace(value=lambda values: weights.flat[0] * parent.value(values))
        return parent._replace(
            parents=self._hidden([*one.given, *parent.parents]),
            value=lambda values: self._rows(one, values)[..., k] * parent.value(values),
        )


def _total(terms: Sequence[Function]) -> Function:
    parents = tuple(sorted({v for term in terms for v in term.parents}))
    switches = tuple(x for term in terms for x in term.switches)
    return Function(parents, lambda values: np.asarray(sum(term.value(values) for term in terms)), switches)


def _chosen(log_probs: Host, states: Host) -> Host:
    """From `[states, ...]`, the entries at positions that broadcast against the other axes."""
    return np.asarray(sum(np.where(states == state, logs, 0) for state, logs in enumerate(log_probs)))
