"""Tables: `Learner`, and what the command line and River's estimators need of its parts."""

from bnn_drift._tables import layout
from bnn_drift._tables.export import as_arviz
from bnn_drift._tables.figure import PLAIN_TEXT, Picture, short
from bnn_drift._tables.growing import GrowingPredictor
from bnn_drift._tables.learner import Learner
from bnn_drift._tables.plan import among, describe
from bnn_drift._tables.predictions import Predictions, labels_of, no_columns
from bnn_drift._tables.predictor import Predictor
from bnn_drift._tables.record import Record
from bnn_drift._tables.scores import Scores
from bnn_drift._tables.settings import COVARIANCES, CYCLES, DRIFT_RULES, LIKELIHOODS, Settings
from bnn_drift._tables.values import CONVERTERS, as_lags, checked
from bnn_drift._tables.verdict import in_words

__all__ = [
    "CONVERTERS",
    "COVARIANCES",
    "CYCLES",
    "DRIFT_RULES",
    "LIKELIHOODS",
    "PLAIN_TEXT",
    "GrowingPredictor",
    "Learner",
    "Picture",
    "Predictions",
    "Predictor",
    "Record",
    "Scores",
    "Settings",
    "among",
    "as_arviz",
    "as_lags",
    "checked",
    "describe",
    "in_words",
    "labels_of",
    "layout",
    "no_columns",
    "short",
]
