"""From a raw table to predictions, filled gaps, anomaly scores and held-out scores, in the table's own types."""

from jbn._prediction.imputation import Filling, filled_values, impute
from jbn._prediction.predicting import TargetPosterior, predict, target_posterior
from jbn._prediction.reading import Unseen
from jbn._prediction.spelling import most_probable_states

anomaly_score = cross_validate = CrossValidation = None
