"""Deciding how Gibbs sampling treats a model and its evidence: as one block, as several, or a variable at a time."""

import contextlib
import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jbn._arrays import AnyArray, Host, is_traced, namespace
from jbn._budget import budget_bytes
from jbn._engine import Factor, possible_states
from jbn._engine.plan import Scope
from jbn._errors import IntractableError
from jbn._graph import ancestral_set
from jbn._model.data import Cases
from jbn._model.layout import Expansion
from jbn._runtime import aligned_zeros, cached, to_device
from jbn._sampling.discrete.blocks.collapse import collapse, thresholds_along
from jbn._sampling.discrete.blocks.jumps import plan_jumps
from jbn._sampling.discrete.blocks.kernel import BlockKernel, Core
from jbn._sampling.discrete.blocks.program import lower_blocks
from jbn._sampling.discrete.blocks.selection import choose_blocks
from jbn._sampling.discrete.blocks.ties import has_tight_ties, ties_of
from jbn._sampling.discrete.compact_cpds import links_of
from jbn._sampling.discrete.layout import Layout, lay_out_walk, layout_of
from jbn._sampling.discrete.posterior import (
    PosteriorNetwork,
    cluster_posteriors,
    entries_that_fit,
    network_within,
    posterior_network,
    relevant_and_known,
    reversed_families,
)
from jbn._sampling.discrete.proposals import TableArrays
from jbn._sampling.discrete.starts import searched_starts
from jbn._sampling.kernel import Case, known_cases
from jbn._sampling.loopy.messages import factor_graph

BLOCK_BUDGET = 2**26
"""The default for the entries that are summed out before the chains start."""
MAX_BLOCK_BUDGET = 2**28
_BYTES_PER_COLLAPSED_ENTRY = 32
_LIGHT = 2**15
"""A model with so few entries in its clusters gets one plan for all evidence, so that no evidence compiles anything."""
_ENTRIES_PER_VARIABLE = 1_000
"""Filling so many takes about as long as the shortest warm-up of single-site updates."""
_TRACED_PER_VARIABLE = 2**11
"""So many entries take about as much memory as the draws that the starts are chosen from."""
_SHARED_BY_CHAINS = 64
"""Every chain fills a block for itself, so by default a traced case's blocks get this part of its entries."""
_MOST_PLANNED = 3_000
"""A model with more variables and no tight ties is not worth a search for an elimination order."""


class Budgets(NamedTuple):
    """What the caller gave."""

    memory: float
    block: int | None = None

    @property
    def limits(self) -> dict[str, int]:
        """The entries that each argument allows."""
        return {
            "block_budget": BLOCK_BUDGET if self.block is None else self.block,
            "memory_budget": budget_bytes(self.memory) // _BYTES_PER_COLLAPSED_ENTRY,
        }

    @property
    def entries(self) -> int:
        """The most that one concrete case may sum out."""
        return min(self.limits.values())

    def entries_for(self, data: Cases) -> int:
        """The most that the clusters of a plan for all these cases may have."""
        return min(self.entries, entries_that_fit(budget_bytes(self.memory), known_cases(data)))


def binding_limits(model: Expansion, budgets: Budgets) -> list[str]:
    """The arguments that must all grow for more variables to be drawn together. None if one is at its greatest."""
    if not _needs_blocks(model, budgets):
        return ["block_budget"]
    if budgets.entries >= MAX_BLOCK_BUDGET:
        return []
    return [name for name, entries in budgets.limits.items() if entries == budgets.entries]


def plans_each_case(model: Expansion, data: Cases, budgets: Budgets) -> bool:
    """Whether what is summed out depends on the values of the evidence, which must then be one concrete case."""
    is_concrete = not (is_traced(model.entries) or data.is_traced) and known_cases(data) > 0
    return is_concrete and _light_network(model, data, budgets) is None and _needs_blocks(model, budgets)


def block_kernel(
    model: Expansion, entries: AnyArray, data: Cases, cases: Case, budgets: Budgets
) -> tuple[BlockKernel, Case] | None:
    """None where single-site updates should do better."""
    if budgets.block == 0:
        return None
    if plans_each_case(model, data, budgets):
        logs = np.asarray(cases.log_likelihoods, float).ravel()
        _, kernel, is_possible, starts = _collapsed(model, logs.tobytes(), budgets.entries)
        posterior = None, np.full(data.shape, 0 if is_possible else -math.inf, model.dtype)
        starts = None if starts is None else starts.reshape(*data.shape, *starts.shape)
        return kernel, cases._replace(posterior=posterior, starts=starts)
    if network := _light_network(model, data, budgets) or _pruned_network(model, data, budgets):
        batch = data if data.shape else data.flat()  # in which an impossible case raises no error
        with contextlib.suppress(IntractableError):  # the engine needs more memory than the tables do
            tables, log_evidence = cluster_posteriors(network, model, batch, budgets.memory)
            posterior = (tables, log_evidence) if data.shape else (tables[0], log_evidence[0])
            return _kernel(model, network.layout), cases._replace(posterior=posterior)
    if is_traced(entries, cases.log_likelihoods) and _needs_blocks(model, budgets):
        most = budgets.entries if budgets.block else min(budgets.entries, _traced_entries(model) // _SHARED_BY_CHAINS)
        return _uncollapsed(model, entries, data, cases, most)
    return None


def _traced_entries(model: Expansion) -> int:
    """The default for a traced case. It may be one of any number under `vmap`, which no budget can see."""
    return max(_TRACED_PER_VARIABLE * model.num_visible, _LIGHT)


def _light_network(model: Expansion, data: Cases, budgets: Budgets) -> PosteriorNetwork | None:
    sizes = model.structure.domain.sizes
    if model.num_visible > _MOST_PLANNED or model.structure.offsets[-1] > 2 * _LIGHT:
        return None
    everything, constant = frozenset(range(len(sizes))), frozenset(v for v, size in enumerate(sizes) if size == 1)
    network = network_within(model.structure, everything, constant, _LIGHT, model.num_visible)
    return network if network and network.entries <= budgets.entries_for(data) else None


def _pruned_network(model: Expansion, data: Cases, budgets: Budgets) -> PosteriorNetwork | None:
    most, (relevant, known) = budgets.entries_for(data), relevant_and_known(model, data)
    if not _needs_blocks(model, budgets):
        if len(relevant - known) > _MOST_PLANNED:
            return None
        most = min(most, _ENTRIES_PER_VARIABLE * model.num_visible)
    if budgets.block is None and (is_traced(model.entries) or data.is_traced):
        most = min(most, _traced_entries(model))
    return network_within(model.structure, relevant, known, most, model.num_visible)


def _needs_blocks(model: Expansion, budgets: Budgets) -> bool:
    if budgets.block is not None:
        return budgets.block > 0
    if "has_tight_ties" not in model.memo:
        factors = _guide(model)
        # Single-site updates sum the links of a compact CPD out, so only a deterministic one ties its variables.
        noisy = [cpd for cpd in model.decompositions if any((factors[link][1] % 1).any() for link in cpd)]
        links = set(itertools.chain(*noisy, *(model.decompositions if is_traced(model.entries) else ())))
        model.memo["has_tight_ties"] = has_tight_ties([factor for v, factor in enumerate(factors) if v not in links])
    return bool(model.memo["has_tight_ties"])


def _guide(model: Expansion) -> list[Factor]:
    """Each variable's table, without the axes of one state. Of traced tables, at most the zeros are known."""
    structure, entries = model.structure, model.entries
    if is_traced(entries):
        support = model.likely_support or model.fixed_support or b"\1" * len(entries)
        entries = np.frombuffer(support, bool).astype(float)
    scopes = (tuple(u for u in family if structure.domain.sizes[u] > 1) for family in structure.families)
    return [
        (scope, entries[structure.span(v)].reshape(structure.shapes[v]).squeeze()) for v, scope in enumerate(scopes)
    ]


class _OneCase(NamedTuple):
    model: Expansion
    """The cache keeps it alive, and so should count its bytes."""
    kernel: BlockKernel
    is_possible: bool
    """False if the evidence is proved impossible."""
    starts: Host | None = None


@cached
def _collapsed(model: Expansion, evidence: bytes, budget: int) -> _OneCase:
    """`evidence` has the log-likelihoods of one concrete case, in float64."""
    structure, sizes, logs = model.structure, model.structure.domain.sizes, np.frombuffer(evidence)
    reduced, known = _reduced(model, logs)
    clusters, thresholds, factors, is_possible = collapse(reduced, sizes, budget)
    left = sorted({v for scope, _ in factors for v in scope})
    roots, in_core = [*known, *left], left if is_possible else []
    families, order = reversed_families(structure, [*clusters, *((v,) for v in roots)])
    layout = lay_out_walk(families, sizes, order, _rows(model, in_core), padded=True)
    thresholds += [thresholds_along(np.eye(1, sizes[v], known.get(v, 0))[0]) for v in roots]
    thresholds += [thresholds_along(np.moveaxis(model.tables[v][1], -1, 0)) for v in order[len(thresholds) :]]
    kernel = _kernel(model, layout, thresholds=_joined(thresholds))
    if not in_core:
        return _OneCase(model, kernel, is_possible)
    scopes, flat = [scope for scope, _ in factors], [own.ravel() for _, own in factors]
    orders = choose_blocks(scopes, sizes, ties_of([(scope, np.exp(own)) for scope, own in factors]), budget)
    program = lower_blocks(orders, scopes, np.cumsum([0, *map(len, flat)]).tolist(), sizes)
    jumps = plan_jumps(factors, sizes, budget // 4, model.dtype)
    arrays, is_carried = _for_starts(model, model.entries.astype(model.dtype), in_core)
    core = Core(program, arrays, is_carried, to_device(np.concatenate(flat).astype(model.dtype)), jumps)
    return _OneCase(model, replace(kernel, core=core), True, searched_starts(model, logs, len(is_carried)))


def _reduced(model: Expansion, log_likelihoods: Host) -> tuple[list[Factor], dict[int, int]]:
    """The logs of the factors that bear on the evidence, without the variables that have one state left; and those."""
    structure, tables = model.structure, _guide(model)
    sizes, likelihoods = structure.domain.sizes, np.split(log_likelihoods, structure.domain.offsets[1:-1])
    observed = [v for v, own in enumerate(likelihoods) if own.any()]
    relevant = sorted(ancestral_set(structure.families, [*observed, *model.pinned]))
    with np.errstate(divide="ignore"):
        log_factors = [(tables[v][0], np.log(tables[v][1])) for v in relevant]
    log_factors += [((v,), likelihoods[v]) for v in observed]
    allowed = possible_states([(scope, own > -np.inf) for scope, own in log_factors], sizes)
    if allowed is None:
        return [((), np.array(-np.inf))], {}
    log_factors += [((v,), np.where(mask, 0, -np.inf)) for v, mask in allowed.items()]
    known = {v: 0 for v in relevant if sizes[v] == 1}
    known |= {v: int(mask.argmax()) for v, mask in allowed.items() if mask.sum() == 1}
    reduced = [
        (tuple(v for v in scope if v not in known), own[tuple(known.get(v, slice(None)) for v in scope)])
        for scope, own in log_factors
    ]
    return reduced, known


def _uncollapsed(
    model: Expansion, entries: AnyArray, data: Cases, cases: Case, budget: int
) -> tuple[BlockKernel, Case] | None:
    """Under a trace, the core is all the ancestors of the evidence."""
    structure, (relevant, known) = model.structure, relevant_and_known(model, data)
    sizes, guide = structure.domain.sizes, _guide(model)
    ties = ties_of([guide[v] for v in sorted(relevant)])
    ties = {v: {u: tie for u, tie in own.items() if u not in known} for v, own in ties.items() if v not in known}
    if not ties:
        return None
    weighted = [v for v in sorted({*data.maybe_observed, *data.likelihoods}) if v in ties]
    scopes: list[Scope] = [*(guide[v][0] for v in sorted(relevant)), *((v,) for v in weighted)]
    first_entries = [structure.offsets[v] for v in sorted(relevant)]
    first_entries += [structure.offsets[-1] + structure.domain.offsets[v] for v in weighted]
    program = lower_blocks(choose_blocks(scopes, sizes, ties, budget), scopes, first_entries, sizes)
    carried = [v for v in sorted(relevant) if sizes[v] > 1]
    network = posterior_network(structure, tuple((v,) for v in sorted(relevant)), _rows(model, carried))
    tables = network.tables(model, np.ones(network.entries, model.dtype))
    xp = namespace(tables, cases.invalid)
    posterior = xp.broadcast_to(tables, (*data.shape, len(tables))), xp.zeros(data.shape, model.dtype)
    core = Core(program, *_for_starts(model, entries, carried))
    return _kernel(model, network.layout, core=core), cases._replace(posterior=posterior)


def _rows(model: Expansion, carried: Collection[int]) -> int:
    return max(model.num_visible, max(carried, default=0) + 1)


def _for_starts(model: Expansion, entries: AnyArray, carried: Sequence[int]) -> tuple[TableArrays, AnyArray]:
    """The model with as many visible variables as a state has rows, and which of those rows are carried."""
    structure, rows = model.structure, _rows(model, carried)
    # Where links are summed out of a draw's weight, their auxiliary variables may be in states of probability zero.
    compact = links_of(structure, model.decompositions) if rows == model.num_visible else None
    arrays = TableArrays(layout_of(structure, rows), to_device(entries), factor_graph(structure), compact)
    return arrays, to_device(np.isin(np.arange(rows), carried))


def _joined(thresholds: list[Host]) -> jax.Array:
    """In a buffer of one of a few lengths, so that most evidence compiles nothing."""
    length = sum(map(len, thresholds))
    joined = aligned_zeros((max(4 ** -(-length.bit_length() // 2), 2**20) if length < 2**24 else length,), np.uint32)
    np.concatenate(thresholds, out=joined[:length])
    return to_device(joined)


def _kernel(
    model: Expansion, layout: Layout, *, core: Core | None = None, thresholds: jax.Array | None = None
) -> BlockKernel:
    return BlockKernel(layout, core, thresholds, model.num_visible, model.structure.domain.offsets[model.num_visible])
