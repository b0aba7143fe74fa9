"""The drift kernel, and rules that choose its γ."""

# What is exported "as" itself serves the library's other packages. Only `__all__` is public.
from bnn_drift.drift._adaptive import Adaptive as Adaptive
from bnn_drift.drift._adaptive import adaptive
from bnn_drift.drift._auto import Recall as Recall
from bnn_drift.drift._auto import auto, recall
from bnn_drift.drift._auto import holds_still as holds_still
from bnn_drift.drift._changepoint import Changepoint as Changepoint
from bnn_drift.drift._changepoint import Restart as Restart
from bnn_drift.drift._changepoint import changepoint
from bnn_drift.drift._changepoint import decided as decided
from bnn_drift.drift._custom import Context, custom
from bnn_drift.drift._custom import Custom as Custom
from bnn_drift.drift._fixed import Fixed as Fixed
from bnn_drift.drift._fixed import Tethered as Tethered
from bnn_drift.drift._fixed import fixed
from bnn_drift.drift._gradient import Gradient as Gradient
from bnn_drift.drift._gradient import gradient
from bnn_drift.drift._layers import Layers as Layers
from bnn_drift.drift._layers import Sharing as Sharing
from bnn_drift.drift._layers import fill as fill
from bnn_drift.drift._layers import forget_of as forget_of
from bnn_drift.drift._linearized import Linearized as Linearized
from bnn_drift.drift._linearized import linearized
from bnn_drift.drift._paced import Jump as Jump
from bnn_drift.drift._paced import Paced as Paced
from bnn_drift.drift._paced import Still as Still
from bnn_drift.drift._rates import rate_of as rate_of
from bnn_drift.drift._recall import Shelf as Shelf
from bnn_drift.drift._recall import Stored as Stored
from bnn_drift.drift._rule import Evidence as Evidence
from bnn_drift.drift._rule import Layout as Layout
from bnn_drift.drift._rule import Rule as Rule
from bnn_drift.drift._surprise import Surprise as Surprise
from bnn_drift.drift._surprise import SurpriseState as SurpriseState
from bnn_drift.drift._transition import push_forward, transition
from bnn_drift.drift._units import Units as Units

__all__ = [
    "Context",
    "adaptive",
    "auto",
    "changepoint",
    "custom",
    "fixed",
    "gradient",
    "linearized",
    "push_forward",
    "recall",
    "transition",
]
