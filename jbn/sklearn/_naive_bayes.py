"""Naive Bayes as a scikit-learn classifier."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from jbn._arrays import Host
from jbn._errors import ArgumentError, EvidenceError, ImpossibleEvidenceError, listing
from jbn._learning.data import States
from jbn._learning.estimation import estimate, unconditional
from jbn._learning.priors import Dirichlet, EdgePrior
from jbn._learning.statistics import Counter
from jbn._model.data import Labels
from jbn.naive_bayes._interface import Unseen, averaged, features_of, normalized, star
from jbn.sklearn._input import TakesRawCells, checked_y, columns_of, target_name


class NaiveBayesClassifier(ClassifierMixin, TakesRawCells):  # type: ignore[misc]
    """Naive Bayes on labels of any type and on measurements, any of which may be missing.

    A feature is continuous if it holds a fractional number, or if its `states` are None. It is then Gaussian given the
    class, and `var_smoothing` times the largest variance of any feature is added to its variances, as in `GaussianNB`.
    `alpha` is the prior count in each cell of a discrete feature's table. The class frequencies are not smoothed, as in
    `CategoricalNB`.

    With an `edge_prior` it averages over which features depend on the class, as `jbn.naive_bayes.average` does. A label
    that was not seen in training is an error, or with `unseen="missing"` is treated as missing. `states` lists the
    labels of some features in advance. After fitting, `network_` is the `Network`.

    >>> model = NaiveBayesClassifier(unseen="missing").fit([["u"], ["u"], ["v"], ["v"]], ["a", "a", "a", "b"])
    >>> model.predict_proba([["w"]]).round(2).tolist()
    [[0.75, 0.25]]
    """

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        edge_prior: EdgePrior | None = None,
        unseen: Unseen = "error",
        states: States | None = None,
        var_smoothing: float = 1e-9,
    ) -> None:
        self.alpha = alpha
        self.edge_prior = edge_prior
        self.unseen = unseen
        self.states = states
        self.var_smoothing = var_smoothing

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from these rows alone."""
        return self._learn(X, y, None, sample_weight, first=True)

    def partial_fit(
        self, X: Any, y: ArrayLike, classes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from more rows. The first call needs all `classes`; features may bring new labels at any time.

        A feature that has no label in the first rows needs its `states`.
        """
        first = not hasattr(self, "classes_")
        if first and classes is None:
            raise ArgumentError("classes must be passed on the first call to partial_fit.")
        if not first and classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ArgumentError(f"classes={classes!r} is not the same as on the first call, {self.classes_!r}.")
        return self._learn(X, y, classes if first else self.classes_, sample_weight, first)

    def predict_log_proba(self, X: Any) -> Host:
        """log P(class | features) in float64, with the classes in the order of `classes_`."""
        check_is_fitted(self)
        columns = columns_of(self, X, reset=False)
        logs: Host = normalized(self.network_, features_of(self.network_, columns, self.unseen))[0]
        if np.isnan(logs[:, 0]).any():
            rows = listing(np.flatnonzero(np.isnan(logs[:, 0])).tolist())
            raise ImpossibleEvidenceError(f"These rows have probability zero in every class: {rows}.")
        return logs

    def predict_proba(self, X: Any) -> Host:
        """P(class | features)."""
        return np.asarray(np.exp(self.predict_log_proba(X)))

    def predict(self, X: Any) -> Host:
        """The most probable class of each row."""
        best = self.predict_log_proba(X).argmax(1)
        return np.asarray(self.classes_[best])

    def _learn(self, X: Any, y: Any, classes: Any, sample_weight: ArrayLike | None, first: bool) -> Self:
        smoothing = Dirichlet(self.alpha)
        columns = columns_of(self, X, reset=first)
        y = checked_y(y, columns)
        check_classification_targets(y)
        classes = np.unique(y if classes is None else classes)
        places = np.minimum(np.searchsorted(classes, y), len(classes) - 1)
        if (unknown := classes[places] != y).any():
            raise EvidenceError(f"y holds {listing(np.unique(y[unknown]).tolist())}, which classes does not.")
        target = target_name("class", columns)
        if first:
            counter = Counter(star(target, columns), {**(self.states or {}), target: classes}, skip_leaves=True)
        else:  # a failed call must leave the counts as they were
            counter = copy.deepcopy(self._counter)
        labels = Labels(list(counter.structure.domain.states[0]), places)
        counter.add({target: labels, **columns}, None if sample_weight is None else np.asarray(sample_weight))
        if self.edge_prior is not None:
            counter.layout.warn_of_ambiguous_columns(columns, "cut X into bins with KBinsDiscretizer(encode='ordinal')")
        counter.finish()
        prior = dict.fromkeys(counter.structure.domain.variables[1:], smoothing)
        if not self.var_smoothing >= 0:
            raise ArgumentError(f"var_smoothing must not be negative, and is {self.var_smoothing!r}.")
        largest = max((unconditional(statistics)[0, -1] ** 2 for statistics in counter.statistics.values()), default=0)
        net = estimate(counter, prior, smoothing=self.var_smoothing * largest)
        if self.edge_prior is not None:
            average, self.edge_posteriors_ = averaged(counter, {**prior, target: Dirichlet(1.0)}, self.edge_prior)
            net = average.replace({target: net[target]})
        self._counter: Counter = counter
        self.classes_: Host = classes
        self.network_ = net
        return self
