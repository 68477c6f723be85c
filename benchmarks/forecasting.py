"""Forecasts of a learned dynamic network beside those of a vector autoregression, on quarters of the US economy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.measuring import Report
from benchmarks.reference_data import reference_files
from jbn import dynamic

HELD_OUT, HORIZONS = 40, (1, 4, 8)
TIME = ["year", "quarter"]
_NATIONAL_ACCOUNTS = ["realgdp", "realcons", "realinv"]


def error_ratios(table: Any, lag: int) -> list[float]:
    """For each horizon, the network's root mean square error over the VAR's, as a geometric mean over the columns.

    Both are fitted once, without the last quarters, and forecast from each of those.
    """
    columns = table.drop(columns=TIME)
    x, origins, longest = columns.to_numpy(), np.arange(len(table) - HELD_OUT, len(table)), max(HORIZONS)
    dbn = dynamic.learn(table[:-HELD_OUT], time=TIME, max_lag=lag)
    predicted = dynamic.predict(dbn, [columns[t - 2 * lag : t] for t in origins], longest)
    ours = np.stack([predicted[v].mean for v in columns], -1)

    def regressors(windows: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(windows)), windows[:, -lag:].reshape(len(windows), -1)])

    steps = np.arange(lag, origins[0])
    coefficients = np.linalg.lstsq(regressors(x[steps[:, None] + np.arange(-lag, 0)]), x[steps])[0]
    paths = x[origins[:, None] + np.arange(-lag, 0)]
    for _ in range(longest):
        paths = np.concatenate([paths, (regressors(paths) @ coefficients)[:, None]], 1)

    def error(forecasts: np.ndarray, horizon: int) -> np.ndarray:
        truth = x[origins[0] + horizon - 1 :]
        return np.sqrt(((forecasts[: len(truth), horizon - 1] - truth) ** 2).mean(0))

    return [float(np.exp(np.log(error(ours, h) / error(paths[:, lag:], h)).mean())) for h in HORIZONS]


def macroeconomy(report: Report, only: Sequence[str] | None) -> None:
    import pandas as pd

    if only or not (paths := reference_files("corpus/data/macrodata.csv")):
        return
    levels = pd.read_csv(paths[0])
    positive = [name for name in levels.drop(columns=TIME) if (levels[name] > 0).all()]
    growth = levels[TIME].join(100 * np.log(levels[positive]).diff())[1:]
    tables = {"Levels": levels, "Growth rates": growth}
    tables |= {f"{name}, national accounts": table[TIME + _NATIONAL_ACCOUNTS] for name, table in tables.items()}
    header = "Table", "Columns", "Lag", *(f"{h} ahead" for h in HORIZONS)
    report.table(f"Forecast error over that of a VAR, last {HELD_OUT} quarters", *header)
    for name, table in tables.items():
        ratios = {lag: error_ratios(table, lag) for lag in (1, 2, 4)}
        for lag, row in ratios.items():
            report.row(name, table.shape[1] - len(TIME), lag, *row)
        report.at_most(f"Mean forecast error over a VAR's, {name.lower()}", float(np.mean([*ratios.values()])), 1.05)
