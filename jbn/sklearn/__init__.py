"""Estimators for scikit-learn, which the extra `jbn[sklearn]` installs."""

from jbn.sklearn._learned import NetworkClassifier, NetworkImputer, NetworkRegressor
from jbn.sklearn._naive_bayes import NaiveBayesClassifier

__all__ = ["NaiveBayesClassifier", "NetworkClassifier", "NetworkImputer", "NetworkRegressor"]
