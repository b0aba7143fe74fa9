"""The joint density of a batch, whose rows are correlated through the parameters."""

import jax
import jax.numpy as jnp

from bnn_drift._math import Gaussian, kalman
from bnn_drift.inference._batch import Batch
from bnn_drift.inference._mode import find_mode
from bnn_drift.models import Jacobian, Model


def laplace_evidence(
    model: Model,
    belief: Gaussian,
    batch: Batch,
    rows: jax.Array,
    jacobian: Jacobian | None,
    rough: bool,
) -> jax.Array:
    """By Laplace's method on the tangent, which is exact for a linear-Gaussian model.

    Without the Jacobian the correlation is out of reach, and the product of the `rows` stands in.
    """
    apart = jnp.sum(batch.keep(rows))
    if batch.rows == 1 or jacobian is None:
        return apart
    space = kalman.smaller_space(belief, jacobian.of_rows(batch.observed), 1.0)
    mode = find_mode(model.likelihood, batch, jacobian.eta, jacobian.unlearned, space, rough)
    fit = batch.log_likelihood(model, jacobian.eta + mode.shift, jacobian.unlearned)
    distance = jnp.sum(mode.coefficients * space.dual(mode.coefficients))
    together = fit - 0.5 * (distance + mode.log_determinant)
    return jnp.where(jnp.sum(batch.observed) > 1, together, apart)
