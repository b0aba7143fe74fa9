"""Rules for the update step."""

# What is exported "as" itself serves the library's other packages. Only `__all__` is public.
from bnn_drift.inference._batch import Batch as Batch
from bnn_drift.inference._batch import make_batch as make_batch
from bnn_drift.inference._block import Block as Block
from bnn_drift.inference._block import Fitter as Fitter
from bnn_drift.inference._block import LeastSquares as LeastSquares
from bnn_drift.inference._block import Variational as Variational
from bnn_drift.inference._block import make_block as make_block
from bnn_drift.inference._block import nuts_draws as nuts_draws
from bnn_drift.inference._calibration import NOTHING_SEEN as NOTHING_SEEN
from bnn_drift.inference._calibration import Calibration as Calibration
from bnn_drift.inference._elbo import Elbo as Elbo
from bnn_drift.inference._elbo import elbo
from bnn_drift.inference._gauss_newton import GaussNewton as GaussNewton
from bnn_drift.inference._gauss_newton import gauss_newton
from bnn_drift.inference._mode import output_information as output_information
from bnn_drift.inference._objective import expected_log_likelihood as expected_log_likelihood
from bnn_drift.inference._objective import objective
from bnn_drift.inference._replay import Pulls as Pulls
from bnn_drift.inference._replay import replay as replay
from bnn_drift.inference._ridge import Ridge as Ridge
from bnn_drift.inference._ridge import closest as closest
from bnn_drift.inference._ridge import turned as turned
from bnn_drift.inference._rule import Carry as Carry
from bnn_drift.inference._rule import Inference as Inference
from bnn_drift.inference._rule import Prediction as Prediction
from bnn_drift.inference._rule import Update as Update
from bnn_drift.inference._temperature import BySite as BySite
from bnn_drift.inference._temperature import Uniform as Uniform
from bnn_drift.inference._temperature import VarianceScaled as VarianceScaled
from bnn_drift.inference._temperature import variance_scaled

__all__ = ["elbo", "gauss_newton", "objective", "variance_scaled"]
