"""Each built-in numeric CPD beside SciPy's distribution, and custom numeric CPDs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import jbn


class Family(NamedTuple):
    cpd: Callable
    """From weights, bias and the other parameters."""
    extras: tuple
    reference: Callable
    """From the linear predictor and the other parameters to a SciPy distribution."""
    outside: tuple
    """Values outside the support."""


def _beta(predictor, precision):
    return stats.beta(precision * special.expit(predictor), precision * special.expit(-predictor))


FAMILIES = {
    "poisson": Family(jbn.Poisson, (), lambda p: stats.poisson(np.exp(p)), (-1, 2.5)),
    "negative_binomial": Family(
        jbn.NegativeBinomial, (2.5,), lambda p, shape: stats.nbinom(shape, shape / (shape + np.exp(p))), (-1, 0.5)
    ),
    "binomial": Family(jbn.Binomial, (12,), lambda p, trials: stats.binom(trials, special.expit(p)), (-1, 1.5, 13)),
    "log_normal": Family(jbn.LogNormal, (0.75,), lambda p, scale: stats.lognorm(scale, scale=np.exp(p)), (0, -2)),
    "gamma": Family(jbn.Gamma, (2.5,), lambda p, shape: stats.gamma(shape, scale=np.exp(p) / shape), (0, -2)),
    "beta": Family(jbn.BetaRegression, (6.0,), _beta, (0, 1, 1.5)),
    "student_t": Family(jbn.StudentT, (1.5, 5.0), lambda p, scale, df: stats.t(df, p, scale), ()),
}

PRIOR, WEIGHTS, BIAS = np.array([0.375, 0.625]), np.array([[0.5], [-0.25]]), np.array([-0.5, 1.25])


def log_density(reference, x):
    return reference.logpmf(x) if hasattr(reference, "logpmf") else reference.logpdf(x)


def coin(name="Z", prior=PRIOR):
    return jbn.Node(name, jbn.Table(prior), states=["a", "b"])


def regressions(names=tuple(FAMILIES), weights=WEIGHTS, bias=BIAS):
    """A coin Z and a standard normal X, and one child of both for each family."""
    nodes = [jbn.Node(v, FAMILIES[v].cpd(weights, bias, *FAMILIES[v].extras), parents=["X", "Z"]) for v in names]
    return jbn.network([coin(), jbn.Node("X", jbn.LinearGaussian([], 0, 1)), *nodes])


def reference(name, x, z):
    """SciPy's distribution for a child in `regressions`."""
    return FAMILIES[name].reference(WEIGHTS[z, 0] * x + BIAS[z], *FAMILIES[name].extras)


def reference_rows(count, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=count), rng.choice(2, count, p=PRIOR)
    rows = {v: reference(v, x, z).rvs(random_state=rng).astype(float) for v in FAMILIES}
    return {"X": x, "Z": np.array(["a", "b"])[z], **rows}


@jax.tree_util.register_dataclass
@dataclass
class Exponential(jbn.CPD):
    """It has a rate for each state of its one parent, and all the optional methods."""

    rates: jax.Array

    def log_density(self, x, state):
        return jnp.where(x >= 0, jnp.log(self.rates[state]) - self.rates[state] * x, -jnp.inf)

    def draw(self, key, state):
        return jax.random.exponential(key) / self.rates[state]

    def cdf(self, x, state):
        return -jnp.expm1(-self.rates[state] * jnp.maximum(x, 0))

    def sufficient_statistics(self, x, state):
        share = jax.nn.one_hot(state, len(self.rates))
        return {"rows": share, "total": share * x}

    def from_statistics(self, means):
        return Exponential(means["rows"] / means["total"])

    def unconstrain(self):
        return jnp.log(self.rates)

    def constrain(self, params):
        return Exponential(jnp.exp(params))


@jax.tree_util.register_dataclass
@dataclass
class Rayleigh(jbn.CPD):
    """Its scale is exp(slope * x + offsets[state]). It has no optional method, and no derivative at 0."""

    slope: jax.Array
    offsets: jax.Array

    def log_density(self, y, x, state):
        log_scale = self.slope * x + self.offsets[state]
        return jnp.log(y) - 2 * log_scale - jnp.exp(2 * (jnp.log(y) - log_scale)) / 2

    def draw(self, key, x, state):
        return jax.random.rayleigh(key, jnp.exp(self.slope * x + self.offsets[state]))
