"""From a raw table to predictions, filled gaps, anomaly scores and held-out scores, in the table's own types."""

from jbn._prediction.anomalies import anomaly_score
from jbn._prediction.cross_validation import CrossValidation, cross_validate, outcomes_of
from jbn._prediction.findings import Findings, findings_of
from jbn._prediction.hidden import hidden_name
from jbn._prediction.imputation import impute
from jbn._prediction.predicting import TargetPosterior, predict, target_posterior
from jbn._prediction.reading import Unseen
from jbn._prediction.scores import Outcomes, area_under_curve, contrasted_classes
from jbn._prediction.spelling import most_probable_states
