"""The mathematics below the interface: arrays in, arrays out."""

from bnn_drift._math import kalman, kernel, lapack, linalg
from bnn_drift._math.diagonal import Diagonal
from bnn_drift._math.forms import Form, collapse
from bnn_drift._math.full import Full
from bnn_drift._math.gaussian import Gaussian, Passing, Prior, Sampler, Shear, flatten, unflatten
from bnn_drift._math.kalman import SMALLEST_VARIANCE
from bnn_drift._math.last_layer import LastLayer
from bnn_drift._math.layerwise import InLayers, Kronecker, Layerwise, Wiring
from bnn_drift._math.linalg import matmul, matvec
from bnn_drift._math.low_rank import LowRank
from bnn_drift._math.normal_sampler import quick_normal, quick_normal_like
from bnn_drift._math.quadrature import gauss_hermite, standard_points
from bnn_drift._math.sensitivity import Elementwise, Joint, Observation, Passage
from bnn_drift._math.smoother import Backward, Smoothed
from bnn_drift._math.special import log_beta
from bnn_drift._math.square_root import SquareRoot

__all__ = [
    "SMALLEST_VARIANCE",
    "Backward",
    "Diagonal",
    "Elementwise",
    "Form",
    "Full",
    "Gaussian",
    "InLayers",
    "Joint",
    "Kronecker",
    "LastLayer",
    "Layerwise",
    "LowRank",
    "Observation",
    "Passage",
    "Passing",
    "Prior",
    "Sampler",
    "Shear",
    "Smoothed",
    "SquareRoot",
    "Wiring",
    "collapse",
    "flatten",
    "gauss_hermite",
    "kalman",
    "kernel",
    "lapack",
    "linalg",
    "log_beta",
    "matmul",
    "matvec",
    "quick_normal",
    "quick_normal_like",
    "standard_points",
    "unflatten",
]
