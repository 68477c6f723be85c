"""Fitting tables, one step of EM, and naive Bayes, each beside its peers on the same data; and posterior draws."""

import importlib.util
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

import jbn
from benchmarks import peers
from benchmarks.ising import couplings_of, draw_spins, ising_grid
from benchmarks.measuring import Report, chosen, in_new_process, median_seconds, on_cores, timed
from benchmarks.networks import draw_cases, network_file

Tables = list[np.ndarray]


def counting(report: Report, only: Sequence[str] | None) -> None:
    header = "Network", "Columns", "jbn", "pyAgrum", "pgmpy", "Faster peer / jbn"
    report.table("Seconds to fit 100,000 rows of a pandas frame", *header)
    for name in chosen(["alarm", "andes"], only):
        for dtype in ("str", "category"):
            (ours, found), theirs = in_new_process(_time_fit, _jbn, name, dtype), [np.nan, np.nan]
            for i, fitter in enumerate((_pyagrum, _pgmpy) if report.with_peers else ()):
                theirs[i], expected = in_new_process(_time_fit, fitter, name, dtype)
                _require_agreement(f"the tables of {name}", found, expected)
            report.row(name, dtype, ours, *theirs, min(theirs) / ours)
            report.over_peer(f"fit on {name}, {dtype} columns, speed over the faster peer", min(theirs) / ours, 3)


def em_step(report: Report, only: Sequence[str] | None) -> None:
    if not chosen(["alarm"], only):
        return
    report.table("Seconds for one EM step on 10,000 rows", "Network", "jbn", "pyAgrum", "pyAgrum / jbn")
    (ours, found), theirs = in_new_process(_jbn_em), np.nan
    if report.with_peers:
        theirs, expected = in_new_process(_pyagrum_em)
        _require_agreement("the tables after one EM step", found, expected)
    report.row("alarm", ours, theirs, theirs / ours)
    report.over_peer("One EM step on alarm, speed over pyAgrum", theirs / ours, 2_000)


def wide_em(report: Report, only: Sequence[str] | None) -> None:
    if only:
        return
    title = "Seconds of exact EM on a random DAG of 200 binary variables, with a tenth of the cells missing"
    report.table(title, "Rows", "A first fit of one step, with planning", "Each later step")
    for rows in (200, 5_000):
        first, step = in_new_process(_time_wide_em, rows)
        report.row(rows, first, step)
        report.at_most(f"Seconds for an EM step on {rows:,} rows that share no plan", step, 1)


def pseudo_likelihood(report: Report, only: Sequence[str] | None) -> None:
    if only:
        return
    title = "Pseudo-likelihood on a 30 by 30 Ising grid, with couplings in ±0.5 and fields in ±0.2"
    report.table(title, "Samples", "RMS error of the couplings", "Largest error", "Seconds")
    rng = np.random.default_rng(0)
    across, down, field = (
        rng.uniform(-x, x, shape) for x, shape in ((0.5, (30, 29)), (0.5, (29, 30)), (0.2, (30, 30)))
    )
    flat, spins = ising_grid(0 * across, 0 * down, 0 * field), draw_spins(rng, across, down, field, 5_000, sweeps=200)
    columns = {f"{i}_{j}": spins[:, i, j] for i, j in np.ndindex(field.shape)}
    seconds, fitted = timed(partial(jbn.fit, objective="pseudo-likelihood"), flat, columns)
    errors = couplings_of(fitted) - np.append(across, down)
    report.row(len(spins), rms := np.sqrt(np.mean(errors**2)), abs(errors).max(), seconds)
    report.at_most("RMS error of an Ising grid's couplings, from 5,000 samples", rms, 0.025)


def naive_bayes(report: Report, only: Sequence[str] | None) -> None:
    if only:
        return
    if not report.with_peers and not importlib.util.find_spec("sklearn"):
        print("\nNaive Bayes is skipped: it is timed through jbn.sklearn, which needs scikit-learn.")
        return
    header = "Classes", "jbn", "CategoricalNB", "CategoricalNB / jbn"
    report.table("Seconds to fit and predict 1,000,000 rows of 50 features", *header)
    for classes in (2, 10):
        ours, theirs = in_new_process(_time_classifiers, classes, report.with_peers)
        report.row(classes, ours, theirs, theirs / ours)
        report.over_peer(f"Naive Bayes with {classes} classes, speed over scikit-learn", theirs / ours, 3)


def posterior_draws(report: Report, only: Sequence[str] | None) -> None:
    if not chosen(["alarm"], only):
        return
    header = "Prior count", "Rows", "jbn", "NumPy's gamma variates", "jbn / NumPy"
    report.table("Seconds to draw 1,000 alarm networks from a posterior, on two cores", *header)
    ratios = []
    for count, rows in ((0.001, 0), (1.0, 0), (1.0, 1_000), (1e6, 0)):
        ours, theirs = on_cores(2, _time_draws, count, rows)
        ratios.append(ours / theirs)
        report.row(count, rows, ours, theirs, ratios[-1])
    report.at_most("Posterior draws of alarm, time over NumPy's gamma variates, at worst", max(ratios), 3)


def _require_agreement(what: str, ours: Tables, theirs: Tables) -> None:
    gap = max(np.abs(a - b).max() for a, b in zip(ours, theirs, strict=True))
    if not gap <= peers.TOLERANCE:
        raise SystemExit(f"jbn and a peer differ by {gap:.2g} in {what}.")


def _frame(net: jbn.Network, rows: int, observed: float) -> Any:
    return net.from_codes(draw_cases(np.random.default_rng(0), net, rows, observed)).to_frame()


def _time_fit(fitter: Callable[..., tuple[float, Tables]], name: str, dtype: str) -> tuple[float, Tables]:
    net = jbn.read(network_file(name))
    return fitter(name, net, _frame(net, 100_000, 1).astype(dtype))


def _warm(call: Callable[[Any], Any], frame: Any) -> tuple[float, Any]:
    result = call(frame)
    return median_seconds(call, (frame.copy() for _ in range(3))), result


def _jbn(_: str, net: jbn.Network, frame: Any) -> tuple[float, Tables]:
    seconds, fitted = _warm(partial(jbn.fit, net, prior=jbn.Dirichlet(1.0)), frame)
    return seconds, [np.asarray(fitted.table(v)) for v in net.variables]


def _pyagrum(name: str, net: jbn.Network, frame: Any) -> tuple[float, Tables]:
    model = peers.read_pyagrum(name)

    def fit(threads: int, frame: Any) -> Any:
        return _learner(frame, model, threads).learnParameters(model.dag(), False)

    seconds, fitted = min((_warm(partial(fit, threads), frame) for threads in (1, 2)), key=lambda run: run[0])
    return seconds, _pyagrum_tables(fitted, net)


def _learner(frame: Any, model: Any, threads: int) -> Any:
    import pyagrum

    learner = pyagrum.BNLearner(frame, model)
    learner.useSmoothingPrior(1.0)
    learner.setNumberOfThreads(threads)
    return learner


def _pyagrum_tables(model: Any, net: jbn.Network) -> Tables:
    return [model.cpt(v).reorganize([v, *net.parents(v)[::-1]]).toarray() for v in net.variables]


def _pgmpy(name: str, net: jbn.Network, frame: Any) -> tuple[float, Tables]:
    model = peers.read_pgmpy(name)
    from pgmpy.parameter_estimator import DiscreteBayesianEstimator

    states = {v: list(net.states(v)) for v in net.variables}
    model.cpds = []
    seconds, fitted = _warm(partial(DiscreteBayesianEstimator(states, prior_type="K2").fit, model), frame)
    cpds = {cpd.variable: cpd for cpd in fitted.parameters_}
    axes = {v: [cpds[v].variables.index(member) for member in (*net.parents(v), v)] for v in net.variables}
    return seconds, [cpds[v].values.transpose(axes[v]) for v in net.variables]


def _jbn_em() -> tuple[float, Tables]:
    """The whole call is timed: encoding, the step, and a second pass for the objective after it."""
    net = jbn.read(network_file("alarm"))
    seconds, found = _warm(partial(jbn.fit_em, net, prior=jbn.Dirichlet(1.0), max_steps=1), _frame(net, 10_000, 0.8))
    return seconds, [np.asarray(found.network.table(v)) for v in net.variables]


def _pyagrum_em() -> tuple[float, Tables]:
    """Only the step is timed, with the data loaded."""
    warnings.simplefilter("ignore")
    net, model = jbn.read(network_file("alarm")), peers.read_pyagrum("alarm")
    runs = []
    for threads in (1, 2):
        learner = _learner(_frame(net, 10_000, 0.8).fillna("?"), model, threads)
        learner.useEMWithRateCriterion(1e-9, 0.0)
        learner.EMsetMaxIter(1)
        seconds, fitted = timed(learner.learnParameters, model, False)
        runs.append((seconds / learner.EMnbrIterations(), _pyagrum_tables(fitted, net)))
    return min(runs, key=lambda run: run[0])


def _time_wide_em(rows: int) -> tuple[float, float]:
    rng, nodes = np.random.default_rng(0), []
    for v in range(200):
        parents = [f"V{p}" for p in rng.permutation(v)[: rng.integers(2, 4)]]
        table = jbn.Table(rng.dirichlet([2, 2], (2,) * len(parents)))
        nodes.append(jbn.Node(f"V{v}", table, parents=parents, states=(0, 1)))
    net = jbn.network(nodes)
    fit = partial(jbn.fit_em, net, net.from_codes(draw_cases(rng, net, rows, 0.9)), tol=0)
    return timed(partial(fit, max_steps=1))[0], timed(partial(fit, max_steps=10))[0] / 10


def _time_draws(count: float, rows: int) -> tuple[float, float]:
    """NumPy only draws the variates, while jbn also normalises the rows."""
    net, rng = jbn.read(network_file("alarm")), np.random.default_rng(0)
    data = net.from_codes(draw_cases(rng, net, rows, 1)) if rows else None
    belief = jbn.posterior(net, data, prior=jbn.Dirichlet(count))
    alpha = np.concatenate([np.ravel(belief[v].alpha) for v in net.variables], dtype=float)
    sample = jax.jit(jax.vmap(belief.sample))
    first, *keys = (jax.random.split(jax.random.key(seed), 1_000) for seed in range(10))
    timed(sample, first)
    return median_seconds(sample, keys), median_seconds(lambda _: rng.gamma(alpha, size=(1_000, len(alpha))), keys)


def _time_classifiers(classes: int, with_peers: bool) -> tuple[float, float]:
    from sklearn.naive_bayes import CategoricalNB

    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=1_000_000)
    cells = np.ascontiguousarray(rng.binomial(4, rng.uniform(0.4, 0.6, (classes, 50))[labels]))

    def run(kind: type) -> tuple[float, np.ndarray]:
        return _warm(lambda cells: kind().fit(cells, labels).predict_proba(cells), cells)

    (ours, found), theirs = run(jbn.sklearn.NaiveBayesClassifier), np.nan
    if with_peers:
        theirs, expected = run(CategoricalNB)
        _require_agreement("the predictions", [found], [expected])
    return ours, theirs
