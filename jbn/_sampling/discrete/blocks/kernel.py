"""Blocked, collapsed Gibbs sampling as the driver of chains sees it.

A sweep redraws the blocks of the core, and then draws every other variable given the core, by ancestral sampling. With
no core, the whole model is one block, and each sweep is an independent draw from the posterior.
"""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np

from jbn._arrays import AnyArray, namespace
from jbn._sampling.bits import seed_of
from jbn._sampling.discrete.ancestral import TableProposal
from jbn._sampling.discrete.blocks.jumps import Jumps, jump
from jbn._sampling.discrete.blocks.program import BlockProgram
from jbn._sampling.discrete.blocks.sweep import blank_workspace, sweep_blocks
from jbn._sampling.discrete.layout import Layout
from jbn._sampling.discrete.proposals import TableArrays, posterior_thresholds
from jbn._sampling.discrete.starts import start_chains
from jbn._sampling.kernel import Carry, Case, Draws, Sampler, Start, Sweeper

_DRAW_WORK = 4
"""That of drawing a variable in a tile as narrow as the chains, and of counting its state."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Core:
    """The variables that the chains carry from sweep to sweep."""

    program: BlockProgram
    model: TableArrays
    """The whole model, for the starts."""
    is_carried: jax.Array
    """For each row of a state."""
    logs: jax.Array | None = None
    """The factors of the core. None for the model's own tables, followed by each case's likelihoods."""
    jumps: Jumps | None = None

    @property
    def work(self) -> int:
        return self.program.work + (self.jumps.work if self.jumps else 0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class BlockKernel:
    """A state has a row for each variable that users see, and then for auxiliary ones up to the last in the core."""

    layout: Layout
    """That of the posterior network, in which the variables of the core are roots."""
    core: Core | None
    thresholds: jax.Array | None
    """Those of that network, in a kernel for just one case. Otherwise each case has its own tables."""
    num_visible: int = field(metadata={"static": True})
    num_visible_states: int = field(metadata={"static": True})

    @property
    def smallest_group(self) -> int:
        return 16

    @property
    def is_wide(self) -> bool:
        return self.layout.levels is not None

    @property
    def tile_size(self) -> int:
        return self.layout.tile_size

    def as_wide(self, samples: int) -> "BlockKernel":
        if (core := self.core) is not None:
            model = core.model
            core = replace(core, model=model._replace(layout=model.layout.as_wide(samples, model.compact)))
        return replace(self, layout=self.layout.as_wide(samples), core=core)

    def work(self, method: Sampler, count: int) -> int:
        if method == "gibbs":
            return (_DRAW_WORK * len(self.layout.steps) + (self.core.work if self.core else 0)) * count
        return (self.core.model.work(method, count) if self.core else 0) + 8 * len(self.layout.row_of)

    def proposal(self, method: Sampler, case: Case) -> TableProposal:
        """Of the variables outside the core, for a case that `start` has prepared."""
        thresholds = case.thresholds if self.thresholds is None else self.thresholds
        return TableProposal(self.layout, thresholds, None, jnp.zeros(()))

    def start(self, key: jax.Array, case: Case, num_chains: int) -> Start:
        assert case.posterior is not None
        (tables, log_evidence), case = case.posterior, case._replace(posterior=None)
        possible = ~case.invalid & (log_evidence > -np.inf)
        if self.core is None:  # no sweep reads the state
            state = namespace(possible).zeros((self.num_visible, num_chains), self.layout.code_dtype)
            start = Start(state, possible)
        else:
            start = start_chains(key, self.core.model, case, num_chains)
            start = start._replace(lower_bounds=start.lower_bounds[: self.num_visible_states])
        thresholds = posterior_thresholds(self.layout, tables) if self.thresholds is None else None
        return start._replace(case=case._replace(thresholds=thresholds, starts=None))

    def sweeper(self, key: jax.Array, case: Case, state: jax.Array, group: jax.Array) -> Sweeper:
        rest, core, dtype = self.proposal("gibbs", case), self.core, case.log_likelihoods.dtype
        if core is None:
            return lambda index, _: (rest.codes_at(seed_of(jax.random.fold_in(key, index)), group),), (state[:, group],)
        logs = jnp.append(jnp.log(core.model.entries), case.log_likelihoods) if core.logs is None else core.logs

        def sweep(index: jax.Array, carry: Carry) -> Carry:
            for_jump, in_core, for_rest = jax.random.bits(jax.random.fold_in(key, index), (3, 2), np.uint32)
            states = jnp.pad(carry[0].astype(np.int32), ((0, 1), (0, 0)))
            if core.jumps:
                states = jump(core.jumps, core.program.most_states, for_jump, group, states, is_wide=self.is_wide)
            states, workspace = sweep_blocks(core.program, logs, in_core, group, states, carry[1], is_wide=self.is_wide)
            return rest.codes_at(for_rest, group, jnp.where(core.is_carried[:, None], states[:-1], -1)), workspace

        return sweep, (state[:, group], blank_workspace(core.program, len(group), dtype))

    def split(self, state: AnyArray) -> Draws:
        return Draws(state[..., : self.num_visible, :])
