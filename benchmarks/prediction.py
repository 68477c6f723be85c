"""`learn`, `predict` and `impute` on raw tables with default settings, beside scikit-learn and pyAgrum."""

import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import jbn
from benchmarks import tables
from benchmarks.measuring import Report, chosen, timed
from benchmarks.tables import Encoder, Task, blanked

TARGETED = {"Titanic": tables.titanic, "Adult": tables.adult, "penguins": tables.penguins, "NHEFS": tables.nhefs}
OTHERS = {
    "votes": partial(tables.headerless, "files/data/house-votes-84.data"),
    **{name: partial(tables.bundled, name) for name in ("breast_cancer", "iris", "wine", "digits")},
}
"""They have no target to meet."""
FOLDS, SEEDS = 5, (0, 1, 2)

Predictor = Callable[[Any], np.ndarray]
"""From a frame, the probabilities of the classes in sorted order."""


def network(task: Task, training: Any) -> Predictor:
    net = jbn.learn(training, target=task.target, verbose=False)
    headers = [f"{task.target}={label}" for label in np.sort(training[task.target].unique())]
    return lambda frame: jbn.predict(net, frame, task.target, unseen="missing")[headers].to_numpy()


def logistic_regression(task: Task, training: Any) -> Predictor:
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    encode = Encoder(task, training.drop(columns=task.target))
    model = make_pipeline(SimpleImputer(), LogisticRegression(max_iter=2_000))
    model.fit(encode(training), training[task.target])
    return lambda frame: model.predict_proba(encode(frame))


def boosting(task: Task, training: Any) -> Predictor:
    model, encode = _booster(task, training)
    model.fit(encode(training), training[task.target])
    return lambda frame: model.predict_proba(encode(frame))


def _booster(task: Task, training: Any) -> tuple[Any, Encoder]:
    from sklearn.ensemble import HistGradientBoostingClassifier

    encode = Encoder(task, training.drop(columns=task.target), indicators=False)
    is_label = np.arange(len(encode.numbers) + len(encode.labels)) >= len(encode.numbers)
    return HistGradientBoostingClassifier(categorical_features=is_label, random_state=0), encode


def agrum(task: Task, training: Any) -> Predictor:
    """Its tree-augmented naive Bayes, with smoothing. It takes no gaps and no new values, so it gets bins and modes."""
    import pandas as pd
    from pyagrum.skbn import createBNClassifier

    encode = Encoder(task, training.drop(columns=task.target), indicators=False)
    known = pd.DataFrame(encode(training)).add_prefix("x")
    edges = {name: known[name].quantile([0.2, 0.4, 0.6, 0.8]).unique() for name in known.columns[: len(encode.numbers)]}

    def binned(cells: Any) -> Any:
        return cells.assign(
            **{name: pd.cut(cells[name], [-np.inf, *x, np.inf], labels=False) for name, x in edges.items()}
        )

    seen = binned(known).loc[:, lambda cells: cells.nunique() > 1]

    def labelled(frame: Any) -> Any:
        cells = binned(pd.DataFrame(encode(frame)).add_prefix("x"))[seen.columns]
        cells = cells.where(cells.isin({name: seen[name].dropna().unique() for name in seen}))
        return "s" + cells.fillna(seen.mode().iloc[0]).astype(int).astype(str)

    model = createBNClassifier(learningMethod="TAN", prior="Smoothing", priorWeight=1)
    classes = np.unique(training[task.target], return_inverse=True)[1]
    model.fit(labelled(training), pd.Series([f"c{k:03}" for k in classes], name="y"))
    return lambda frame: np.asarray(model.predict_proba(labelled(frame)))


def splits(task: Task, seeds: Sequence[int] = SEEDS) -> Iterator[tuple[Any, Any]]:
    """The official split, or else stratified folds for each seed."""
    if task.num_training:
        yield task.frame[: task.num_training], task.frame[task.num_training :]
        return
    labels = np.unique(task.frame[task.target], return_inverse=True)[1]
    for seed in seeds:
        folds = np.empty(len(labels), int)
        folds[np.lexsort([np.random.default_rng(seed).random(len(labels)), labels])] = np.arange(len(labels)) % FOLDS
        yield from ((task.frame[folds != fold], task.frame[folds == fold]) for fold in range(FOLDS))


def held_out_losses(task: Task, learner: Callable[[Task, Any], Predictor], seeds: Sequence[int] = SEEDS) -> list[float]:
    """The mean log-loss on the test rows as they are, and with 30% of their cells blanked."""
    classes, losses = np.sort(task.frame[task.target].unique()), []
    for number, (training, test) in enumerate(splits(task, seeds)):
        predict, truth = learner(task, training), (np.arange(len(test)), classes.searchsorted(test[task.target]))
        versions = test, blanked(test, 0.3, number, (task.target,))
        losses.append([-np.log(predict(frame)[truth].clip(1e-15)) for frame in versions])
    return np.hstack(losses).mean(1).tolist()


def log_losses(report: Report, only: Sequence[str] | None) -> None:
    peers = {"Logistic": logistic_regression, "Boosting": boosting, "pyAgrum": agrum} if report.with_peers else {}
    learners = {"jbn": network, **peers}
    report.table("Held-out log-loss", "Table", *learners, *(f"{name}, 30% blank" for name in learners))
    for name, task in _tasks(TARGETED | OTHERS, only):
        whole, blank = zip(*(held_out_losses(task, learner) for learner in learners.values()), strict=True)
        report.row(name, *whole, *blank)
        if name in TARGETED and peers:
            report.at_most(f"Log-loss over logistic regression's, {name}", whole[0] / whole[1], 1)
            report.at_most(f"The same with 30% of the cells blank, {name}", blank[0] / blank[1], 1)


def imputation_errors(task: Task, given: Any, filled: Any) -> tuple[float, float]:
    """Means over the columns: the root mean square error in standard deviations, and the share of wrong labels."""
    truth, (numbers, labels) = task.frame, tables.columns_by_kind(task, task.frame)
    hidden = given.isna() & truth.notna()
    squares = [((filled[x] - truth[x])[hidden[x]] ** 2).mean() / truth[x].var() for x in numbers]
    wrong = [(filled[x] != truth[x])[hidden[x]].mean() for x in labels]
    return float(np.mean(np.sqrt(squares or np.nan))), float(np.mean(wrong or np.nan))


def iterative_imputer(task: Task, given: Any, indicators: bool) -> Any:
    import pandas as pd
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    encode = Encoder(task, given, indicators=indicators)
    with warnings.catch_warnings(action="ignore"):  # it seldom converges in its ten rounds
        return pd.DataFrame(encode.decode(IterativeImputer(random_state=0).fit_transform(encode(given))), given.index)


def imputation(report: Report, only: Sequence[str] | None) -> None:
    """For each error, the peer gets the better of two encodings of the labels."""
    report.table("Errors of imputation", "Table", "Numbers, jbn", "IterativeImputer", "Labels, jbn", "IterativeImputer")
    for name, task in _tasks(TARGETED | {name: x for name, x in OTHERS.items() if name != "digits"}, only):
        task, ours, theirs = task._replace(frame=task.frame[: task.num_training]), [], []
        for seed in SEEDS[: 1 if task.num_training else None]:
            given = blanked(task.frame, 0.2, seed)
            ours.append(imputation_errors(task, given, jbn.impute(jbn.learn(given, verbose=False), given)))
            fillings = [iterative_imputer(task, given, x) for x in (True, False)] if report.with_peers else []
            theirs.append([imputation_errors(task, given, filled) for filled in fillings] or [(np.nan, np.nan)])
        errors = np.array([np.mean(ours, 0), np.mean(theirs, 0).min(0)]).T
        report.row(name, *errors.ravel().tolist())
        for kind, (mine, peer) in zip(("numbers", "labels"), errors.tolist(), strict=True):
            if name in TARGETED and report.with_peers:
                report.at_most(f"Error of impute over IterativeImputer's, {kind} of {name}", mine / peer, 1)


def times(report: Report, only: Sequence[str] | None) -> None:
    """Boosting is timed on arrays that are encoded already, and jbn on the raw frame. Each is the median of five."""
    report.table("Seconds to learn, and on Titanic to predict too", "Table", "jbn", "Boosting", "Ratio")
    for name, task in _tasks({name: TARGETED[name] for name in ("Adult", "Titanic")}, only):
        pairs = [
            (timed(_jbn_job(task))[0], timed(_boosting_job(task))[0] if report.with_peers else np.nan) for _ in range(5)
        ]
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        report.row(name, ours, theirs, ours / theirs)
        if report.with_peers:
            report.at_most(f"Time of learn over that of boosting, {name}", ours / theirs, 5)


def _jbn_job(task: Task) -> Callable[[], object]:
    import jax

    learner = partial(jbn.learn, target=task.target, verbose=False)
    jbn.clear_caches()
    if task.num_training:
        return partial(learner, task.frame[: task.num_training])
    return partial(jbn.cross_validate, jax.random.key(0), learner, task.frame, task.target, folds=FOLDS)


def _boosting_job(task: Task) -> Callable[[], object]:
    from sklearn.model_selection import cross_val_predict

    frame = task.frame[: task.num_training]
    model, encode = _booster(task, frame)
    arguments = encode(frame), frame[task.target].to_numpy()
    if task.num_training:
        return partial(model.fit, *arguments)
    return partial(cross_val_predict, model, *arguments, cv=FOLDS, method="predict_proba")


def _tasks(readers: dict[str, Callable[[], Task]], only: Sequence[str] | None) -> Iterator[tuple[str, Task]]:
    for name in chosen([*readers], only):
        try:
            yield name, readers[name]()
        except (FileNotFoundError, ImportError) as error:
            print(f"{name} is skipped: {error}", flush=True)
