"""Comparing runs, and checking their predictions against what happened."""

from bnn_drift._diagnostics.calibration import (
    chance_below,
    coverage,
    crps,
    pit,
    pit_range,
    share_below,
)
from bnn_drift._diagnostics.comparison import aligned_scores, compare
from bnn_drift._diagnostics.tasks import Retention, retention
from bnn_drift._diagnostics.trust import diagnose

__all__ = [
    "Retention",
    "aligned_scores",
    "chance_below",
    "compare",
    "coverage",
    "crps",
    "diagnose",
    "pit",
    "pit_range",
    "retention",
    "share_below",
]
