"""What inference returns, with labels."""

from jbn._model.results.densities import JointMixture, JointMoments, Mixture, Mixtures, Moments
from jbn._model.results.factor import Factor
from jbn._model.results.marginals import Marginals
from jbn._model.results.ranking import Ranking
