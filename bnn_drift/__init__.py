"""Bayesian neural networks that keep learning while the world changes."""

from bnn_drift import drift, inference, models, optim, plots, streams
from bnn_drift._arviz import to_arviz
from bnn_drift._changes import changes
from bnn_drift._checkpoint import load, load_extra, load_filter, save
from bnn_drift._diagnostics import compare, coverage, crps, diagnose, pit, retention
from bnn_drift._filter import Filter, History, Info, Moments, Posterior, State, bayesian_soft_reset
from bnn_drift._tables import Learner
from bnn_drift._version import __version__

__all__ = [
    "Filter",
    "History",
    "Info",
    "Learner",
    "Moments",
    "Posterior",
    "State",
    "__version__",
    "bayesian_soft_reset",
    "changes",
    "compare",
    "coverage",
    "crps",
    "diagnose",
    "drift",
    "inference",
    "load",
    "load_extra",
    "load_filter",
    "models",
    "optim",
    "pit",
    "plots",
    "retention",
    "save",
    "streams",
    "to_arviz",
]
