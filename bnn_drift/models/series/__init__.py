"""The model of a series of numbers: a trend, cycles, effects, an autoregression and a network.

It is linear and Gaussian given a member's settings, but for the network and the tails.
docs/forecasting.md defines it.
"""

from bnn_drift.models.series.members import (
    POWERS,
    ZERO_MEMBERS,
    Members,
    choose_members,
    with_fixed_drift,
)
from bnn_drift.models.series.motion import Motion, motion, steps_since
from bnn_drift.models.series.regression import regression
from bnn_drift.models.series.structure import CORE, Kind, Part, Row, Structure
from bnn_drift.models.series.warps import FAR, SCALES, WILD, observed, unwarped, warped

__all__ = [
    "CORE",
    "FAR",
    "POWERS",
    "SCALES",
    "WILD",
    "ZERO_MEMBERS",
    "Kind",
    "Members",
    "Motion",
    "Part",
    "Row",
    "Structure",
    "choose_members",
    "motion",
    "observed",
    "regression",
    "steps_since",
    "unwarped",
    "warped",
    "with_fixed_drift",
]
