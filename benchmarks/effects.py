"""Causal effects: the coverage of their intervals in simulations, and the bootstrap beside a loop over statsmodels."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import expit

import jbn
from benchmarks.measuring import Report, in_environment, median_seconds, timed
from benchmarks.reference_data import reference_files
from jbn.causal import estimate_effect

Columns = dict[str, np.ndarray]

ROWS, SIMULATIONS, RESAMPLES = 500, 2_000, 1_000
CONFOUNDERS = ["sex", "race", "age", "education", "smokeintensity", "smokeyrs", "exercise", "active", "wt71"]
MEASURED = ["age", "smokeintensity", "smokeyrs", "wt71"]


class Scenario(NamedTuple):
    dag: jbn.DAG
    draw: Callable[..., Columns]
    """`draw(rng, rows, treatment=None)` gives observed rows, or those under an intervention on T."""
    options: dict[str, Any]


def _coin(rng: np.random.Generator, chances: np.ndarray) -> np.ndarray:
    return 1 * (rng.random(len(chances)) < chances)


def _set(natural: np.ndarray, treatment: float | None) -> np.ndarray:
    return natural if treatment is None else np.full(len(natural), treatment)


def confounded(treatment_kind: str, outcome_kind: str, *, gaps: bool = False) -> Callable[..., Columns]:
    """Two measurements and a label confound. A numeric outcome has skewed errors, whose scale varies with T."""

    def draw(rng: np.random.Generator, rows: int, treatment: float | None = None) -> Columns:
        a, b, c = rng.normal(size=rows), rng.uniform(-1, 1, rows), rng.integers(3, size=rows)
        score = 0.5 * a - 0.6 * b + 0.5 * (c == 1) - 0.4
        t = _set(
            _coin(rng, expit(score)) if treatment_kind == "binary" else score / 2 + rng.normal(size=rows), treatment
        )
        mean = 0.8 * t + a - b + 0.7 * (c == 1)
        noise = (rng.gamma(4, size=rows) - 4) * np.where(t > 0.5, 0.75, 0.5)
        y = _coin(rng, expit(mean - 0.5)) if outcome_kind == "binary" else mean + noise
        if gaps and treatment is None:
            y = np.where(_coin(rng, expit(0.6 * a + 0.5 * t - 1.7)), np.nan, y)
        return {"A": a, "B": b, "C": c, "T": t, "Y": y}

    return draw


def stratified(rng: np.random.Generator, rows: int, treatment: float | None = None) -> Columns:
    a, b, c = rng.integers(2, size=rows), rng.integers(2, size=rows), rng.integers(3, size=rows)
    t = _set(_coin(rng, expit(0.8 * a - 0.6 * b + 0.3 * c - 0.4)), treatment)
    return {"A": a, "B": b, "C": c, "T": t, "Y": _coin(rng, expit(t * (0.5 + b) + a - 0.4 * c - 0.3))}


def mediated(rng: np.random.Generator, rows: int, treatment: float | None = None, *, numeric: bool = False) -> Columns:
    u = rng.integers(2, size=rows)
    t = _set(_coin(rng, 0.3 + 0.4 * u), treatment)
    m = t + rng.normal(size=rows) if numeric else _coin(rng, 0.25 + 0.5 * t)
    y = 0.7 * m + 2 * u + rng.normal(size=rows) if numeric else _coin(rng, 0.15 + 0.35 * m + 0.35 * u)
    return {"T": t, "M": m, "Y": y}


def napkin(rng: np.random.Generator, rows: int, treatment: float | None = None) -> Columns:
    u, v = rng.integers(2, size=(2, rows))
    w = _coin(rng, 0.2 + 0.3 * u + 0.3 * v)
    z = _coin(rng, 0.3 + 0.4 * w)
    t = _set(_coin(rng, 0.2 + 0.3 * z + 0.3 * u), treatment)
    return {"W": w, "Z": z, "T": t, "Y": _coin(rng, 0.2 + 0.3 * t + 0.35 * v)}


def instrumented(rng: np.random.Generator, rows: int, treatment: float | None = None) -> Columns:
    u, z = rng.normal(size=(2, rows))
    t = _set(0.7 * z + u + rng.normal(size=rows), treatment)
    return {"Z": z, "T": t, "Y": 0.8 * t - 1.5 * u + rng.normal(size=rows)}


_BACK_DOOR, _FRONT_DOOR = jbn.DAG({"T": [*"ABC"], "Y": [*"ABCT"]}), jbn.DAG("U -> T -> M -> Y, U -> Y")
_ESTIMATORS = "regression", "weighting", "doubly robust"
SCENARIOS = {
    "strata, back door": Scenario(_BACK_DOOR, stratified, {}),
    "strata, front door": Scenario(_FRONT_DOOR, mediated, {}),
    "strata, napkin": Scenario(jbn.DAG("W -> Z -> T -> Y, U -> W, U -> T, V -> W, V -> Y"), napkin, {}),
    "regression, front door": Scenario(_FRONT_DOOR, lambda *args: mediated(*args, numeric=True), {}),
    "two-stage least squares": Scenario(jbn.DAG("Z -> T -> Y, U -> T, U -> Y"), instrumented, {"instrument": "Z"}),
    **{
        f"{name}, {t} treatment, {y} outcome{' with gaps' if gaps else ''}": Scenario(
            _BACK_DOOR, confounded(t, y, gaps=gaps), {"estimator": name, "missing": "outcome"}
        )
        for name in _ESTIMATORS
        for t, y, gaps in (
            ("binary", "numeric", False),
            ("binary", "numeric", True),
            ("binary", "binary", False),
            ("numeric", "numeric", False),
        )
    },
}


def covered(scenario: Scenario, simulations: int, rows: int = ROWS, resamples: int = RESAMPLES) -> tuple[float, float]:
    """The shares of the simulations whose 95% interval covers the effect, and of those that gave a warning."""
    treated, control = (scenario.draw(np.random.default_rng(0), 2_000_000, t)["Y"].mean() for t in (1, 0))
    hits, warned = 0, 0
    for seed in range(1, simulations + 1):
        data, key = scenario.draw(np.random.default_rng(seed), rows), np.array([0, seed], np.uint32)
        with warnings.catch_warnings(record=True, action="always") as caught:
            effect = estimate_effect(scenario.dag, data, "T", "Y", key=key, num_resamples=resamples, **scenario.options)
            low, high = (np.ravel(end)[-1] for end in effect.interval(1, 0))
        hits, warned = hits + (low <= treated - control <= high), warned + bool(caught)
    return hits / simulations, warned / simulations


def coverage(report: Report, only: Sequence[str] | None = None) -> None:
    """The true effect is from two million rows under each intervention, with the same random numbers."""
    title = f"Coverage of 95% intervals, in {SIMULATIONS:,} simulations of {ROWS} rows"
    report.table(title, "Estimator", "Covered, %", "Warned, %")
    for name, scenario in SCENARIOS.items():
        share, warned = covered(scenario, SIMULATIONS)
        report.row(name, 100 * share, 100 * warned)
        report.at_most(f"Distance of the coverage from 95%, {name}", abs(100 * share - 95), 2)


def bootstrap(report: Report, only: Sequence[str] | None = None) -> None:
    """jbn's time is the whole call, from the frame. The loop starts from matrices, and fits and predicts alone."""
    # More threads would slow the peer down, and so flatter jbn.
    report.targets += in_environment({"OPENBLAS_NUM_THREADS": "1"}, _bootstrap, report.with_peers).targets


def _bootstrap(with_peers: bool) -> Report:
    import pandas as pd

    report, title = Report(with_peers), f"{RESAMPLES:,} bootstrap refits on NHEFS, seconds"
    report.table(
        title,
        "Outcome",
        "Estimator",
        "jbn",
        "statsmodels",
        "Ratio",
        "Effect",
        "Low",
        "High",
        "Peer's low",
        "Peer's high",
    )
    for path in reference_files("corpus/data/nhefs.csv"):
        frame = pd.read_csv(path).dropna(subset="wt82_71")
        for outcome, estimator in [*(("wt82_71", name) for name in _ESTIMATORS), ("death", "regression")]:
            _beside_statsmodels(report, frame, outcome, estimator)
    return report


def _beside_statsmodels(report: Report, frame: Any, outcome: str, estimator: str) -> None:
    dag = jbn.DAG({"qsmk": CONFOUNDERS, outcome: [*CONFOUNDERS, "qsmk"]})
    options = {"estimator": estimator, "states": dict.fromkeys(MEASURED), "num_resamples": RESAMPLES}

    def estimate(key: jax.Array) -> list[float]:
        effect = estimate_effect(dag, frame, "qsmk", outcome, key=key, **options)
        return [float(np.ravel(x)[-1]) for x in (effect.average(1, 0), *effect.interval(1, 0))]

    keys = list(jax.random.split(jax.random.key(0), 5))
    seconds, ours = median_seconds(estimate, keys), estimate(keys[0])
    if not report.with_peers:
        report.row(outcome, estimator, seconds, None, None, *ours, None, None)
        return
    refit, rng = peer_estimator(frame, outcome, estimator), np.random.default_rng(0)
    np.testing.assert_allclose(ours[0], refit(np.arange(len(frame))), atol=1e-5)
    theirs, effects = timed(lambda: [refit(rng.integers(len(frame), size=len(frame))) for _ in range(RESAMPLES)])
    report.row(outcome, estimator, seconds, theirs, theirs / seconds, *ours, *np.quantile(effects, [0.025, 0.975]))
    report.at_least(f"Speed of the bootstrap over statsmodels, {estimator} of {outcome}", theirs / seconds, 10)


def peer_estimator(frame: Any, outcome: str, estimator: str) -> Callable[[np.ndarray], float]:
    """The same estimate from statsmodels, as a function of the rows to use."""
    import pandas as pd
    import statsmodels.api as sm

    labels = [name for name in CONFOUNDERS if name not in MEASURED]
    dummies = pd.get_dummies(frame[["qsmk", *CONFOUNDERS]], columns=labels, drop_first=True, dtype=float)
    design, outcomes = sm.add_constant(dummies.to_numpy(float)), frame[outcome].to_numpy(float)
    covariates = np.delete(design, 1, 1)

    def refit(rows: np.ndarray) -> float:
        x, y = design[rows], outcomes[rows]
        if outcome == "death":
            model, treated, control = sm.Logit(y, x).fit(disp=False), x.copy(), x.copy()
            treated[:, 1], control[:, 1] = 1, 0
            return np.mean(model.predict(treated) - model.predict(control))
        if estimator == "regression":
            return sm.OLS(y, x).fit().params[1]
        t, propensities = x[:, 1], sm.Logit(x[:, 1], covariates[rows]).fit(disp=False).predict()
        weights = np.where(t == 1, t.mean() / propensities, (1 - t.mean()) / (1 - propensities))
        return sm.WLS(y, x[:, :2] if estimator == "weighting" else x, weights).fit().params[1]

    return refit
