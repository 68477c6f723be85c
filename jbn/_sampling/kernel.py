"""What the drivers ask of a model. `discrete/` and `hybrid/` each have a kernel that provides it.

Kernels, proposals and cases are pytrees of arrays, so compiled code takes them as data.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol, TypeAlias, TypeVar

import jax
import numpy as np

from jbn._arrays import AnyArray, is_symbolic, namespace
from jbn._derivatives import refusing_derivative
from jbn._model.data import Cases, check_log_weights, invalid_cases
from jbn._model.layout import Expansion

Tree = TypeVar("Tree")
Sampler: TypeAlias = Literal[
    "rejection_sampling", "likelihood_weighting", "importance_sampling", "gibbs", "posterior_sampling"
]
WEIGHTED = "likelihood_weighting", "importance_sampling"

Carry: TypeAlias = tuple[jax.Array, ...]
"""The arrays that a loop updates."""
Sweeper: TypeAlias = tuple[Callable[[jax.Array, Carry], Carry], Carry]
"""The function `sweep(index, carry)`, and the first carry, whose first array starts with the rows of the state."""


class Case(NamedTuple):
    """The evidence of one case, or with batch axes in front, of several."""

    log_likelihoods: AnyArray
    """For each state of each discrete variable."""
    invalid: AnyArray
    """Whether the evidence or the parameters are invalid. Only traced ones can be."""
    values: AnyArray = None
    """Those of the continuous variables, with NaN for unobserved."""
    posterior: tuple[AnyArray, AnyArray] | None = None
    """For exact draws: the tables of the posterior network, and the log-probability of the evidence."""
    thresholds: AnyArray = None
    """Those tables as ancestral sampling reads them."""
    starts: AnyArray = None
    """For Gibbs chains: `[rows, searches]`, states of positive probability, with -1 where a search found none."""


class Draws(NamedTuple):
    """Samples. A kernel gives `[variables, samples]`, and a driver returns `[..., samples, variables]`."""

    codes: AnyArray
    values: AnyArray = None
    log_weights: AnyArray = None
    """None if the draws are exact. For rejection sampling, each one's log-probability of being accepted."""
    masses: AnyArray = None
    """For each sample, how many observed values lie on point masses. One more outweighs any density."""


class Start(NamedTuple):
    """Where Gibbs chains start."""

    state: AnyArray
    """`[rows, chains]`."""
    possible: AnyArray
    """Whether the state has positive probability."""
    lower_bounds: AnyArray = 0.0
    """On the posterior of each discrete state, estimated without the chains."""
    scarce: AnyArray = np.False_
    """Whether too few starts were found, or none, although the evidence may be possible."""
    case: Case | None = None
    """The case as sweeps take it, if the kernel has prepared something that they all share."""


class Proposal(Protocol):
    """The distribution that independent samples are drawn from, for one case."""

    @property
    def log_scale(self) -> AnyArray:
        """What to add to the log of the mean weight to get the log-probability of the evidence."""

    @property
    def log_bound(self) -> AnyArray:
        """An upper bound on the log weights, or None."""

    @property
    def tile_size(self) -> int:
        """How many samples to draw at once."""

    @property
    def is_wide(self) -> bool:
        """Whether it comes from a wide kernel."""

    @property
    def work(self) -> int:
        """That of one sample. The unit of work is one draw from a table."""

    def draw(self, key: jax.Array, size: int, /) -> Draws: ...


class Kernel(Protocol):
    """A model, prepared for one sampler."""

    @property
    def smallest_group(self) -> int:
        """The fewest Gibbs chains that may be run apart from the others."""

    @property
    def is_wide(self) -> bool:
        """Whether it is shaped for an accelerator. The drivers then give their loops fixed lengths too."""

    @property
    def tile_size(self) -> int:
        """That of its proposals."""

    def as_wide(self, samples: int, /) -> "Kernel":
        """The kernel for an accelerator that is to draw so many samples of a case, or run so many chains."""

    def work(self, method: Sampler, count: int, /) -> int:
        """That of `count` samples of one case, or of so many Gibbs sweeps of one chain."""

    def proposal(self, method: Sampler, case: Case, /) -> Proposal: ...

    def start(self, key: jax.Array, case: Case, num_chains: int, /) -> Start: ...

    def sweeper(self, key: jax.Array, case: Case, state: jax.Array, group: jax.Array, /) -> Sweeper:
        """For the chains whose indices are in `group`."""

    def split(self, state: AnyArray, /) -> Draws:
        """The codes and the values in `state[..., rows, chains]`."""


def log_likelihoods(model: Expansion, data: Cases) -> AnyArray:
    """Evidence of every kind as `[..., states of all variables]`, so that no change of it compiles anything."""
    domain, xp = data.domain, namespace(data.codes, *data.likelihoods.values())
    owners = np.repeat(np.arange(len(domain.sizes)), np.array(domain.sizes, int))
    codes = xp.asarray(data.codes)[..., owners]
    allowed = (codes < 0) | (codes == np.arange(len(owners)) - np.take(domain.offsets, owners))
    check_log_weights(data, model.dtype)
    pieces: list[AnyArray] = []
    done = 0
    with np.errstate(divide="ignore"):
        for v, weights in sorted(data.likelihoods.items()):
            own = weights if v in data.in_log_space else namespace(weights).log(weights)
            pieces += xp.zeros((*data.shape, domain.offsets[v] - done)), own
            done = domain.offsets[v + 1]
    logs = xp.concatenate([*pieces, xp.zeros((*data.shape, len(owners) - done))], axis=-1)
    auxiliary = xp.zeros((*data.shape, model.structure.domain.offsets[-1] - len(owners)))
    logs = xp.concatenate([xp.where(allowed, logs, -np.inf), auxiliary], axis=-1)
    invalid = invalid_cases(data)
    return namespace(invalid, logs).where(invalid[..., None], np.nan, logs).astype(model.dtype)


def known_cases(data: Cases) -> int:
    """The number of cases to check a memory budget for. A symbolic size counts as 1."""
    return math.prod(size for size in data.shape if not is_symbolic(size))


def without_derivative(arrays: Tree) -> Tree:
    refusing: Tree = refusing_derivative(
        "Samples have no derivative, since draws are discrete. Differentiate log_prob, marginals or query, "
        "or give the sampler jax.lax.stop_gradient(net).",
        arrays,
    )
    return refusing
