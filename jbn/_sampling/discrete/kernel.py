"""A discrete model as the drivers see it."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, is_traced, namespace
from jbn._model.data import Cases
from jbn._model.layout import Expansion
from jbn._runtime import to_device
from jbn._sampling.discrete.ancestral import TableProposal
from jbn._sampling.discrete.blocks.planning import Budgets, block_kernel
from jbn._sampling.discrete.colours import colours_of
from jbn._sampling.discrete.compact_cpds import links_of
from jbn._sampling.discrete.layout import layout_of
from jbn._sampling.discrete.packing import as_table
from jbn._sampling.discrete.posterior import cluster_posteriors, plan_or_refuse
from jbn._sampling.discrete.proposals import TableArrays, proposal_for
from jbn._sampling.discrete.schedule import Schedule, schedule_of
from jbn._sampling.discrete.starts import searched_starts, start_chains
from jbn._sampling.discrete.sweeps import table_sweeper
from jbn._sampling.kernel import Case, Draws, Kernel, Sampler, Start, Sweeper, log_likelihoods, without_derivative
from jbn._sampling.loopy.messages import factor_graph

_UPDATE_WORK = 16
"""That of redrawing one variable given its Markov blanket."""


class DiscreteKernel(NamedTuple):
    model: TableArrays
    schedule: Schedule | None = None

    @property
    def smallest_group(self) -> int:
        return 16

    @property
    def is_wide(self) -> bool:
        return self.model.layout.levels is not None

    @property
    def tile_size(self) -> int:
        return self.model.layout.tile_size

    def as_wide(self, samples: int) -> "DiscreteKernel":
        (layout, _, _, compact), schedule = self.model, self.schedule
        if schedule is not None:
            steps, edges, colours = map(as_table, (layout.steps, layout.parents, schedule.colour_of))
            links, spans = ((), ()) if compact is None else map(as_table, (compact.links, compact.spans))
            schedule = replace(schedule, colours=colours_of(steps, edges, colours, links, spans, samples))
        return DiscreteKernel(self.model._replace(layout=layout.as_wide(samples, compact)), schedule)

    def work(self, method: Sampler, count: int) -> int:
        if method == "gibbs":
            return _UPDATE_WORK * len(self.model.layout.first_states) * count
        return self.model.work(method, count)

    def proposal(self, method: Sampler, case: Case) -> TableProposal:
        return proposal_for(method, self.model, case)

    def start(self, key: jax.Array, case: Case, num_chains: int) -> Start:
        return start_chains(key, self.model, case, num_chains)

    def sweeper(self, key: jax.Array, case: Case, state: jax.Array, group: jax.Array) -> Sweeper:
        assert self.schedule is not None
        return table_sweeper(key, self.schedule, self.model, case, state, group)

    def split(self, state: AnyArray) -> Draws:
        return Draws(state)


def discrete_kernel(method: str, tables: Expansion, data: Cases, budgets: Budgets) -> tuple[Kernel, Case]:
    """Gather only what the method needs."""
    entries, logs = to_device(tables.entries.astype(tables.dtype)), log_likelihoods(tables, data)
    if is_traced(entries, logs):
        entries, logs = without_derivative((entries, jnp.where((entries >= 0).all(), logs, np.nan)))
    structure, cases = tables.structure, Case(logs, invalid=namespace(logs).isnan(logs).any(-1))
    if method == "posterior_sampling":
        network = plan_or_refuse(tables, data, budgets.memory)
        posterior = cluster_posteriors(network, tables, data, budgets.memory)
        return DiscreteKernel(TableArrays(network.layout, entries)), cases._replace(posterior=posterior)
    if method == "gibbs":
        if blocked := block_kernel(tables, entries, data, cases, budgets):
            return blocked
        if not is_traced(entries, logs):
            cases = cases._replace(starts=searched_starts(tables, np.asarray(logs), tables.num_visible))
    graph = None if method == "rejection_sampling" else factor_graph(structure)
    layout, compact = layout_of(structure, tables.num_visible), links_of(structure, tables.decompositions)
    schedule = schedule_of(structure, tables.num_visible, tables.decompositions) if method == "gibbs" else None
    return DiscreteKernel(TableArrays(layout, entries, graph, compact), schedule), cases
