"""The bank of Kalman filters that runs `models.series`, for one series or many side by side.

A `Filter` cannot: its states have no transition and no tables, and a panel would be one belief.
It computes in float64, whatever JAX's setting, as a level can be a million times its noise.
"""

from bnn_drift._series.belief import blank, unpack
from bnn_drift._series.columns import reference
from bnn_drift._series.growth import with_more_features
from bnn_drift._series.mixture import Mixture, likelihood_of
from bnn_drift._series.panel import advance
from bnn_drift._series.parts import Groups, Parts, draw_parts
from bnn_drift._series.paths import draw_paths
from bnn_drift._series.pooling import population
from bnn_drift._series.single import Single
from bnn_drift._series.step import Said

__all__ = [
    "Groups",
    "Mixture",
    "Parts",
    "Said",
    "Single",
    "advance",
    "blank",
    "draw_parts",
    "draw_paths",
    "likelihood_of",
    "population",
    "reference",
    "unpack",
    "with_more_features",
]
