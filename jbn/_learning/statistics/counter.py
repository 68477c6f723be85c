"""Counting how often the rows of some data use each entry of each table."""

import math
from collections.abc import Collection, Sequence
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, namespace
from jbn._errors import ArgumentError, EvidenceError, listing
from jbn._gaussian import contradictions, observe_formulas, observed_cells, undefined_cases
from jbn._graph import DAG
from jbn._learning.data import (
    Batch,
    Observations,
    Reading,
    States,
    StructureFinder,
    Weights,
    empty_data,
    require_same_structure,
    unobserved_columns,
    weight_totals,
)
from jbn._learning.statistics.regressions import Scatter, Statistics, added, widened
from jbn._learning.statistics.rows import is_fitted, statistics_of
from jbn._learning.statistics.tables import count_tables, count_traced, family_codes
from jbn._model import Network
from jbn._model.data import Cases, invalid_cases
from jbn._model.layout import Regressions, Structure
from jbn._runtime import eager_jit, processes

_ADVICE = "For missing cells and hidden variables, use jbn.fit_em."


class Counter:
    """Counts for the flat buffer of `structure`: integers, or float64 if rows have weights.

    With `skip_leaves`, the cell of a variable without children may be missing. Its table sums out of that row's
    likelihood, so leaving the cell uncounted is exact. With `keep`, the batches are kept as well.

    A compact CPD whose rows cannot be counted gets its distinct cases, and in `counts` how often each row bears on one.
    """

    def __init__(
        self,
        model: DAG | Network,
        states: States | None = None,
        *,
        skip_leaves: bool = False,
        keep: bool = False,
        advice: str = _ADVICE,
        tied: Sequence[tuple[str, ...]] = (),
    ) -> None:
        self.layout = StructureFinder(model, states, tied)
        self.structure = self.layout.structure
        self.counts: AnyArray = np.zeros(self.structure.offsets[-1], np.int64)
        self.statistics: Statistics = {}
        self.rows = 0
        self._weighed = False
        self.cases: dict[int, tuple[AnyArray, AnyArray]] = {}
        self.impossible: list[int] = []
        """The rows that contradict a deterministic CPD."""
        self.kept: list[Batch] = []
        self._keep = keep
        self._skip_leaves = skip_leaves
        self._advice = "Leave it out, or list its states." if skip_leaves else advice
        self._for_gaps = advice

    def add(self, data: Observations, weights: Weights, progress: bool = False) -> "Counter":
        reading = Reading(data, weights, progress, may_stay=not (self._keep or self._uncountable))
        for table in reading:
            before, batch = self.layout.regressions, self.layout.read(reading, table)
            if self.layout.regressions is not before:
                self._widen(before)
            if batch.data.size != 0:
                batch = batch._replace(data=observe_formulas(self.layout.regressions, batch.data))
                self._check(batch)
                self._tally(batch)
                self.rows += batch.data.size
                if self._keep:
                    self.kept.append(batch)
        if processes.are_several():
            self._pool()
        return self

    def finish(self, discrete: Collection[str] = ()) -> "Counter":
        """Refuse data that has nothing to say about some variable. The caller needs some to be `discrete`."""
        if not self._weighed:
            raise empty_data(self.rows)
        if stateless := self.layout.stateless():
            raise unobserved_columns((), stateless, self._advice)
        scatters = (
            (v, x.count) for v, x in self.statistics.items() if isinstance(x, Scatter) and not is_traced(x.count)
        )
        if empty := [self.layout.domain.by_position[v] for v, count in scatters if not count.any()]:
            raise unobserved_columns((), empty, "Leave it out.")
        self.layout.check_tied_labels()
        self.layout.warn_of_ambiguous_columns(discrete)
        return self

    def discrete(self, function: str) -> "Counter":
        if continuous := self.layout.domain.continuous:
            raise ArgumentError(
                f"{function} is for discrete variables, and {continuous[0]!r} is continuous. Use jbn.discretize."
            )
        return self

    def _pool(self) -> None:
        """Take in what the other processes have counted."""
        require_same_structure(self.layout, self.rows)
        mine = self.counts, self.statistics, self.cases, np.array(self.impossible, int), self.rows, self._weighed
        counts, statistics, cases, impossible, rows, weighed = zip(*processes.gathered("counts", mine), strict=True)
        self.counts, self.statistics = sum(counts), reduce(added, statistics)
        self.cases = {v: _merged([part[v] for part in cases]) for v in self.cases}
        self.impossible = processes.numbered([*zip(impossible, rows, strict=True)]).tolist()
        self.rows, self._weighed = int(sum(rows)), any(weighed)

    def _widen(self, before: Regressions) -> None:
        old, new = self.structure, self.layout.structure
        self.structure = new
        if self.rows == 0:
            self.counts = np.zeros(new.offsets[-1], np.int64)
            return
        places = [
            np.array([new.domain.matcher(v).matches(state)[0] for state in states], np.int64)
            for v, states in enumerate(old.domain.states)
        ]
        self.counts = _moved(self.counts, old, new, places)
        self.statistics = widened(self.statistics, before, self.layout.regressions, places)

    def _tally(self, batch: Batch) -> None:
        """What would be an error for concrete data makes everything NaN for traced data."""
        weights, traced = batch.weights_or_ones(), batch.data.is_traced or is_traced(batch.weights)
        self._weighed |= traced or batch.weights is None or bool(weight_totals(weights)[1])
        if traced:
            missing = self._missing(batch.data).any(1) & (weights != 0)
            valid = ~(missing | invalid_cases(batch.data) | ~((weights >= 0) & (weights < np.inf))).any()
            weights = jnp.where(valid, weights, jnp.nan).astype(self.layout.dtype)
        if self.structure.families and traced:
            self.counts = self.counts + jnp.where(valid, self._count_traced(batch), jnp.nan)
        elif self.structure.families:
            self.counts = self.counts + count_tables(self.structure, batch.data.codes, batch.weights)
        for v in self._uncountable:
            self._note_cases(v, batch)
        more = statistics_of(self.layout.regressions, self.layout.coefficients, batch.data, weights, batch.first_row)
        self.statistics = added(self.statistics, more)

    @property
    def _uncountable(self) -> list[int]:
        """The variables whose compact CPDs need more than counts."""
        return [v for v, form in self.structure.forms.items() if not (form.countable and form.num_rows)]

    @property
    def _required(self) -> Host:
        """The positions that every row must observe."""
        regressions = self.layout.regressions
        optional = {one.child for one in regressions if not is_fitted(one)}
        leaves = {
            v for v, below in enumerate(regressions.children) if not below and (self._skip_leaves or v in optional)
        }
        return np.array([v for v in range(len(regressions.children)) if v not in leaves], int)

    def _missing(self, data: Cases) -> AnyArray:
        """`bool[rows, required positions]`."""
        return ~observed_cells(data)[:, self._required]

    def _check(self, batch: Batch) -> None:
        data, names = batch.data, self.layout.domain.by_position
        if data.likelihoods:
            soft = listing([names[v] for v in data.likelihoods])
            raise EvidenceError(f"The evidence on {soft} is soft, so it cannot be counted. Use jbn.fit_em.")
        wanted = range(len(names)) if self._skip_leaves else self._required.tolist()
        if absent := sorted(set(wanted) - data.with_evidence):
            raise unobserved_columns([names[v] for v in absent], (), "" if self._skip_leaves else self._for_gaps)
        if data.is_traced or is_traced(batch.weights):
            return
        if data.is_on_accelerator:
            if _is_countable(data.codes, self._required, batch.weights):
                return
            data = (batch := batch.on_host()).data
        if data.values is None and data.codes.min() >= 0:
            return
        self._check_formulas(batch)
        required, missing = self._required, self._missing(data)
        if (empty := required[missing.all(0)]).size and len(missing) > 1 and not self.rows:
            raise unobserved_columns((), [names[v] for v in empty], self._for_gaps)
        missing &= batch.weights_or_ones()[:, None] > 0
        if missing.any():
            row, column = np.unravel_index(missing.argmax(), missing.shape)
            advice = self._for_logistic_gaps(required[missing.any(0)].tolist()) or self._for_gaps
            raise EvidenceError(
                f"{names[required[column]]!r} is missing in row {batch.first_row + row}. Counting needs complete rows, "
                f"and {missing.any(1).sum():,} of these {len(missing):,} are not. {advice}"
            )

    def _for_logistic_gaps(self, positions: list[int]) -> str:
        """Advice, if one of these is a continuous parent of a discrete variable. EM would refuse its gaps too."""
        regressions, domain = self.layout.regressions, self.layout.domain
        for child in regressions.logistic_cpds:
            for v in regressions.families[child]:
                if v in positions and v >= len(domain.variables):
                    return (
                        f"EM too needs {domain.by_position[v]!r}, a continuous parent of {domain.variables[child]!r}. "
                        "Drop the rows that lack it, or cut it into bins with jbn.discretize and use jbn.fit_em."
                    )
        return ""

    def _check_formulas(self, batch: Batch) -> None:
        """Refuse the rows in which a formula that some CPD is fitted to is undefined, or has a wrong value."""
        regressions, counts = self.layout.regressions, batch.weights_or_ones() > 0
        for one in (one for one in regressions.formulas if regressions.children[one.child]):
            undefined_cases(regressions, one, observed_cells(batch.data), counts, batch.first_row)
            if (wrong := contradictions(regressions, one, batch.data, np.dtype(np.float32)) & counts).any():
                raise EvidenceError(
                    f"In row {batch.first_row + wrong.argmax()}, {regressions.name(one)!r} is not what its Formula "
                    "gives. Leave its column out, and it is computed."
                )

    def _count_traced(self, batch: Batch) -> AnyArray:
        """Rows with no weights are counted in integers, which do not round."""
        dtype, codes = self.layout.dtype, batch.data.codes
        weights = jnp.ones(batch.data.size, np.int32) if batch.weights is None else jnp.asarray(batch.weights, dtype)
        return count_traced(self.structure, codes, weights).astype(dtype)

    def _note_cases(self, v: int, batch: Batch) -> None:
        """Record what the counts of a compact CPD do not tell."""
        form, weights = self.structure.forms[v], batch.weights_or_ones()
        cases = family_codes(self.structure, v, batch.data.codes)
        if not form.num_rows and not is_traced(cases, weights):
            wrong = form.log_probs(None, cases[:, :-1])[np.arange(len(cases)), cases[:, -1]] < 0
            self.impossible += (batch.first_row + np.flatnonzero(wrong & (weights > 0))).tolist()
        if not form.countable:
            self.cases[v] = _merged([*([self.cases[v]] if v in self.cases else []), (cases, weights)])


@eager_jit
def _is_countable(codes: jax.Array, required: jax.Array, weights: jax.Array | None) -> jax.Array:
    """Whether no required column is empty, and only rows of weight zero have a gap in one."""
    missing = codes[:, required] < 0
    return ~missing.any() if weights is None else ~(missing.all(0).any() | (missing.any(1) & (weights > 0)).any())


def _merged(parts: list[tuple[AnyArray, AnyArray]]) -> tuple[AnyArray, AnyArray]:
    xp = namespace(*jax.tree.leaves(parts))
    cases, weights = map(xp.concatenate, zip(*parts, strict=True))
    if xp is not np:
        return cases, weights
    whole_rows = np.ascontiguousarray(cases).view(f"V{cases.shape[1] * cases.itemsize}").ravel()
    _, first, places = np.unique(whole_rows, return_index=True, return_inverse=True)
    return cases[first], np.bincount(places, weights)


def _moved(counts: AnyArray, old: Structure, new: Structure, places: list[Host]) -> AnyArray:
    """Move counts to the tables of a structure that has more states."""
    sources = np.full(new.offsets[-1], len(counts))
    for v, family in enumerate(old.families):
        if math.prod(old.shapes[v]):
            table = sources[new.span(v)].reshape(new.shapes[v])
            table[np.ix_(*(places[u] for u in family))] = np.r_[old.span(v)].reshape(old.shapes[v])
    return namespace(counts).append(counts, 0)[sources]
