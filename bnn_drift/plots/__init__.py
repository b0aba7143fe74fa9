"""Figures of what a filter did. Each takes ``ax=`` and returns it.

Matplotlib is loaded when the first one is drawn.
"""

from bnn_drift.plots._ellipses import predict_update
from bnn_drift.plots._gamma import gamma
from bnn_drift.plots._path import path
from bnn_drift.plots._predictions import predictions
from bnn_drift.plots._rates import rates
from bnn_drift.plots._retention import retention
from bnn_drift.plots._scores import calibration, log_score

__all__ = [
    "calibration",
    "gamma",
    "log_score",
    "path",
    "predict_update",
    "predictions",
    "rates",
    "retention",
]
