"""A joint distribution that agrees with a logistic regression, in the form of a tree-augmented naive Bayes.

With the regression's log odds f_y(x), the distribution is proportional to h(x) exp(f_y(x)). Whatever h is, a complete
row then gets the regression's probabilities. Here h is a forest of tables with some linear Gaussian variables, and
tilting those by an additive f_y keeps their graph. So the class is simply one more parent of each feature, and exact
inference sums out any gaps. h is fitted by maximum likelihood.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.optimize
from scipy.special import logsumexp

from jbn._arrays import Host
from jbn._cpd import Table as TableCPD
from jbn._from_table.forest import Forest, Tilted
from jbn._from_table.normals import Normals
from jbn._model import Node

_CLASS_WEIGHT = 20.0
"""How much more than the features' frequencies those of the classes count, where h cannot fit both."""
_SCALING_STEPS, _SEARCH_STEPS = 10, 60
_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class LogOdds:
    """f_y(x), with the classes on the first axis of each array."""

    biases: Host
    slopes: Host
    """`[classes, standardised continuous variables]`."""
    tables: Mapping[int, Host]
    """For some variables of the forest, `[classes, parent's states or 1, states]`."""


@dataclass(frozen=True, eq=False)
class Joint:
    odds: LogOdds
    forest: Forest
    normals: Normals
    pulls: Host
    """h is the forest times the normals, tilted by exp(pulls @ their noise)."""

    @cached_property
    def _class_pulls(self) -> Host:
        return np.asarray(self.pulls + self.odds.slopes @ self.normals.total_effects)

    @cached_property
    def _tilted(self) -> Tilted:
        """Integrating the continuous variables out leaves a factor on each of their discrete parents."""
        factors = dict(self.odds.tables)
        for v, effects in self.normals.effects.items():
            factors[v] = factors.get(v, 0) + ((self._class_pulls - self.pulls) @ effects.T)[:, None]
        return self.forest.tilted(factors, len(self.odds.biases))

    @cached_property
    def log_masses(self) -> Host:
        """The classes' log-probabilities, up to a constant."""
        of_normals = (self._class_pulls - self.pulls) @ self.normals.biases
        of_normals += self._class_pulls**2 @ self.normals.variances / 2
        return np.asarray(self.odds.biases + self._tilted.log_totals + of_normals)

    @cached_property
    def pairs(self) -> dict[int, Host]:
        """`[classes, parent's states, states]`: the distribution of each discrete feature with its parent."""
        return self.forest.joints(self._tilted)

    @cached_property
    def shifts(self) -> Host:
        """`[classes, continuous variables]`: the mean of their noise."""
        return np.asarray(self._class_pulls * self.normals.variances)

    def nodes(self, target: int) -> Iterator[Node]:
        domain, shares = self.forest.table.domain, np.exp(self.log_masses - logsumexp(self.log_masses))
        yield Node(domain.variables[target], TableCPD(shares.clip(1e-30)), states=domain.states[target])
        yield from self.forest.nodes(self._tilted, target)
        yield from replace(self.normals, effects={target: self.shifts, **self.normals.effects}).nodes()


def fit_joint(odds: LogOdds, forest: Forest, normals: Normals, shares: Host) -> Joint:
    """The joint whose classes have these `shares`, and whose discrete features, mixed over them, are as in `forest`.

    The `normals` are those of h already, and only their means are corrected.
    """
    start = Joint(odds, forest, normals, np.zeros(len(normals.variances)))
    wanted = {v: x[0] for v, x in forest.joints(forest.tilted({}, 1)).items()}
    wanted_noise = shares @ start.shifts
    for _ in range(_SCALING_STEPS):  # iterative scaling with the shares held fixed gets near, and cannot overshoot
        mixed = {v: np.tensordot(shares, x, 1) + 1e-300 for v, x in start.pairs.items()}
        steps = {v: forest.log_tables[v] - np.log(x / x.sum(-1, keepdims=True)) for v, x in mixed.items()}
        logs = {v: x + steps[v].clip(-4, 4) for v, x in start.forest.log_tables.items()}
        start = replace(start, forest=replace(forest, log_tables=logs))
    scales = np.concatenate([normals.variances, *(x.ravel() + 1e-4 for x in wanted.values())]) ** -0.5
    moments = np.concatenate([wanted_noise, *(x.ravel() for x in wanted.values())])
    ends = np.cumsum([len(wanted_noise), *(x.size for x in wanted.values())])[:-1]

    def moved(step: Host) -> Joint:
        pulls, *moves = np.split(step * scales, ends)
        logs = {
            v: x + move.reshape(x.shape) for (v, x), move in zip(start.forest.log_tables.items(), moves, strict=True)
        }
        return Joint(odds, replace(forest, log_tables=logs), normals, pulls)

    def loss(step: Host) -> tuple[float, Host]:
        joint = moved(step)
        log_shares = joint.log_masses - (log_total := logsumexp(joint.log_masses))
        weights = np.exp(log_shares) + _CLASS_WEIGHT * (np.exp(log_shares) - shares)
        statistics = np.hstack([joint.shifts, *(x.reshape(len(shares), -1) for x in joint.pairs.values())])
        value = log_total - (step * scales) @ moments - _CLASS_WEIGHT * shares @ log_shares
        return value, (weights @ statistics - moments) * scales

    options = {"maxiter": _SEARCH_STEPS, "gtol": _TOLERANCE, "ftol": 0}
    return moved(scipy.optimize.minimize(loss, np.zeros(len(scales)), jac=True, method="L-BFGS-B", options=options).x)
