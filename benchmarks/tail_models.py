"""Models whose posteriors are known, from closed forms, quadrature or a Fourier transform."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import integrate, optimize, stats

import jbn
from jbn import Between, Formula, LinearGaussian, LogNormal, Node


class Case(NamedTuple):
    """The target is the variable Y."""

    nodes: list[Node]
    quantile: Callable[[float], float]
    evidence: dict[str, Any] | None = None


def inverse(survival: Callable[[float], float], low: float, high: float) -> Callable[[float], float]:
    return lambda q: optimize.brentq(lambda x: survival(x) - (1 - q), low, high, xtol=1e-10)


def from_density(log_density: Callable[[Any], Any], low: float, high: float) -> Callable[[float], float]:
    def quantile(q: float) -> float:
        x = np.linspace(low, high, 400_001)
        logs = log_density(x)
        below = integrate.cumulative_trapezoid(np.exp(logs - logs.max()), x, initial=0)
        return float(np.interp(q, below / below[-1], x))

    return quantile


def compound_poisson(mean: float, sigma: float, most: int | None = None) -> Callable[[float], float]:
    """The quantiles of a Poisson number of LogNormal(0, sigma) terms, but at `most` so many, by a tilted FFT."""

    def quantile(q: float) -> float:
        size, top = 2**20, 4 * (mean + 5) * math.exp(sigma**2 / 2) + 3 * stats.lognorm(sigma).isf((1 - q) / (mean + 1))
        x, tilt = np.arange(size) * (step := top / size), np.exp(-20 * np.arange(size) / size / 1.5)
        # Each term is shared between its two nearest points, which keeps its mean.
        scores = np.log(ends := x + step) / sigma
        capped = math.exp(sigma**2 / 2) * stats.norm.cdf(scores - sigma) + ends * stats.norm.sf(scores)
        term = np.fft.rfft(-np.diff(np.diff(capped, prepend=0) / step, prepend=1) * tilt)
        if most is None:
            total = np.exp(mean * (term - 1))
        else:
            total = np.polyval([stats.poisson(mean).sf(most - 1), *stats.poisson(mean).pmf(range(most))[::-1]], term)
        below = np.cumsum(np.fft.irfft(total) / tilt)
        return float(np.interp(q, np.maximum.accumulate(below[: size * 3 // 4]), x[: size * 3 // 4] + step / 2))

    return quantile


def normal(name: str, mean: float = 0, scale: float = 1) -> Node:
    return Node(name, LinearGaussian([], mean, scale))


def gamma(name: str, shape: float, rate: float) -> Node:
    return Node(name, jbn.Gamma([], math.log(shape / rate), shape))


def formula(name: str, function: Callable[..., Any], *parents: str) -> Node:
    return Node(name, Formula(function), parents=parents)


def claims(mean: float) -> Node:
    return Node("N", jbn.Poisson([], math.log(mean)))


def gamma_poisson() -> Case:
    nodes = [gamma("Y", 2, 0.5), formula("L", jnp.log, "Y"), Node("N", jbn.Poisson([1], 0), parents=["L"])]
    return Case(nodes, stats.gamma(2 + 30, scale=1 / 1.5).ppf, {"N": 30})


def predicted_count() -> Case:
    nodes = [gamma("R", 3, 0.01), formula("L", jnp.log, "R"), Node("Y", jbn.Poisson([1], 0), parents=["L"])]
    return Case(nodes, stats.nbinom(3, 0.01 / 1.01).ppf)


def beta_binomial() -> Case:
    nodes = [Node("Y", jbn.BetaRegression([], math.log(2 / 8), 10)), formula("L", lambda p: jnp.log(p / (1 - p)), "Y")]
    return Case([*nodes, Node("K", jbn.Binomial([1], 0, 200), parents=["L"])], stats.beta(2 + 3, 8 + 197).ppf, {"K": 3})


def sum_of_normals() -> Case:
    nodes = [normal("A", 1, 2), normal("B", -3, 0.5), formula("Y", lambda a, b: a + b, "A", "B")]
    return Case(nodes, stats.norm(-2, math.hypot(2, 0.5)).ppf)


def product_of_normals() -> Case:
    def survival(y: float) -> float:
        return 2 * integrate.quad(lambda a: stats.norm.pdf(a) * stats.norm.sf(y / a), 0, 12)[0]

    return Case([normal("A"), normal("B"), formula("Y", lambda a, b: a * b, "A", "B")], inverse(survival, -40, 40))


def product_of_lognormals() -> Case:
    nodes = [Node("A", LogNormal([], 1, 1)), Node("B", LogNormal([], 2, 1.5)), formula("Y", jnp.multiply, "A", "B")]
    return Case(nodes, stats.lognorm(math.hypot(1, 1.5), scale=math.exp(3)).ppf)


def sum_of_gammas() -> Case:
    names = [f"G{i}" for i in range(10)]
    nodes = [gamma(name, 0.5 + i / 4, 2) for i, name in enumerate(names)]
    return Case([*nodes, formula("Y", lambda *x: sum(x), *names)], stats.gamma(5 + 45 / 4, scale=0.5).ppf)


def maximum() -> Case:
    nodes = [*(Node(v, LogNormal([], 0, 1)) for v in "ABC"), formula("Y", lambda *x: jnp.array(x).max(), *"ABC")]
    return Case(nodes, lambda q: stats.lognorm(1).ppf(q ** (1 / 3)))


def student_t() -> Case:
    nodes = [gamma("T", 1.25, 1.25), normal("Z"), formula("Y", lambda t, z: z / jnp.sqrt(t), "T", "Z")]
    return Case(nodes, stats.t(2.5).ppf)


def wide_lognormal() -> Case:
    return Case([normal("X", 0, 2), formula("Y", jnp.exp, "X")], stats.lognorm(2).ppf)


def probit_child() -> Case:
    nodes = [normal("Y"), Node("B", jbn.Probit([2], -5), parents=["Y"], states=[0, 1])]
    return Case(nodes, from_density(lambda y: stats.norm.logpdf(y) + stats.norm.logcdf(2 * y - 5), -8, 10), {"B": 1})


def far_interval() -> Case:
    nodes = [normal("Y"), normal("B"), formula("S", lambda a, b: a + b, "Y", "B")]
    posterior = from_density(lambda y: stats.norm.logpdf(y) + stats.norm.logsf(7 - y), -4, 12)
    return Case(nodes, posterior, {"S": Between(7, math.inf)})


def count_times_loss() -> Case:
    counts = np.arange(1, 60)

    def survival(y: float) -> float:
        return float(stats.poisson(5).pmf(counts) @ stats.lognorm(1).sf(y / counts))

    nodes = [claims(5), Node("X", LogNormal([], 0, 1)), formula("Y", lambda n, x: n * x, "N", "X")]
    return Case(nodes, inverse(survival, 0, 1e5))


def random_sum(mean: float, sigma: float) -> Case:
    total = Node("Y", jbn.RandomSum(LogNormal([], 0, sigma)), parents=["N"])
    return Case([claims(mean), total], compound_poisson(mean, sigma))


def chain_of_sums(count: int, mean: float, sigma: float) -> Case:
    nodes = [claims(mean), *(Node(f"X{k}", LogNormal([], 0, sigma)) for k in range(1, count + 1))]
    nodes.append(formula("S1", lambda x, n: x * (n >= 1), "X1", "N"))
    for k in range(2, count + 1):
        name = "Y" if k == count else f"S{k}"
        nodes.append(formula(name, lambda s, x, n, k=k: s + x * (n >= k), f"S{k - 1}", f"X{k}", "N"))
    return Case(nodes, compound_poisson(mean, sigma, count))


def one_formula(count: int, mean: float, sigma: float) -> Case:
    losses = [Node(f"X{k}", LogNormal([], 0, sigma)) for k in range(count)]
    total = formula(
        "Y", lambda n, *x: jnp.where(jnp.arange(count) < n, jnp.array(x), 0).sum(), "N", *(x.name for x in losses)
    )
    return Case([claims(mean), *losses, total], compound_poisson(mean, sigma, count))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DrawnSum(jbn.CPD):
    sigma: float

    def draw(self, key: jax.Array, *parents: Any) -> jax.Array:
        return jnp.where(jnp.arange(30) < parents[0], jnp.exp(self.sigma * jax.random.normal(key, (30,))), 0).sum()


def drawn_sum(mean: float, sigma: float) -> Case:
    return Case([claims(mean), Node("Y", DrawnSum(sigma), parents=["N"])], compound_poisson(mean, sigma, 30))


CASES: dict[str, Callable[[], Case]] = {
    "Gamma-Poisson rate": gamma_poisson,
    "Gamma-Poisson count": predicted_count,
    "Beta-binomial": beta_binomial,
    "Sum of normals": sum_of_normals,
    "Product of normals": product_of_normals,
    "Product of lognormals": product_of_lognormals,
    "Sum of 10 gammas": sum_of_gammas,
    "Maximum of 3 lognormals": maximum,
    "Student t as a ratio, 2.5 df": student_t,
    "Lognormal, sigma 2": wide_lognormal,
    "Normal with a probit child": probit_child,
    "Normal given a sum above 7": far_interval,
    "Count times loss": count_times_loss,
    **{
        f"RandomSum, mean {mean:,g}, sigma {sigma}": partial(random_sum, mean, sigma)
        for mean, sigma in [(0.5, 1), (10, 1), (10, 2), (100, 2), (1000, 1), (1000, 2)]
    },
    "Chain of 20 sums, mean 5, sigma 1": partial(chain_of_sums, 20, 5, 1),
    "Chain of 30 sums, mean 10, sigma 1": partial(chain_of_sums, 30, 10, 1),
    "Chain of 30 sums, mean 10, sigma 2": partial(chain_of_sums, 30, 10, 2),
    "One formula of 30, mean 10, sigma 1": partial(one_formula, 30, 10, 1),
    "Custom draws, mean 5, sigma 1": partial(drawn_sum, 5, 1),
    "Custom draws, mean 5, sigma 2": partial(drawn_sum, 5, 2),
}
