"""The tempered ELBO in closed form: linearise the model, solve for the mean, add the curvature."""

from bnn_drift.inference._gauss_newton.exact import Exact
from bnn_drift.inference._gauss_newton.iterative import Iterative, conjugate_gradients
from bnn_drift.inference._gauss_newton.products import products
from bnn_drift.inference._gauss_newton.rule import GaussNewton, gauss_newton

__all__ = ["Exact", "GaussNewton", "Iterative", "conjugate_gradients", "gauss_newton", "products"]
