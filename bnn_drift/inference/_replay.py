"""Learning again from a stored row, without counting it twice.

A row has already pulled on the mean, through the slope of its log-likelihood in its outputs. That
pull is remembered. A replay applies only the difference to the pull that the row has now, and adds
no precision. So a row that is still fitted changes nothing, and one that later rows have undone
pulls as hard as one row can, however often it comes up.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bnn_drift._math import Gaussian, Layerwise, matvec
from bnn_drift._util import Sites, all_finite, pytree
from bnn_drift.inference import _mode
from bnn_drift.inference._batch import Batch
from bnn_drift.inference._gauss_newton import conjugate_gradients, products
from bnn_drift.models import Model

_STEPS = 6
_FRACTIONS = np.array([1.0, 0.5, 0.2, 0.05, 0.0])


@pytree
class Pulls:
    """What a belief has had from each stored row."""

    slope: jax.Array
    """Shape (rows, K), as has the next."""
    outputs: jax.Array
    """Where that slope applied."""
    left: jax.Array
    """The share of it that drift has left, shape (rows,)."""

    @classmethod
    def at(cls, model: Model, mean: Sites, batch: Batch) -> "Pulls":
        """Those of rows that have just been learned."""
        eta, unlearned = model.outputs(mean, batch.x)
        whiten, residual = _mode.expand(
            model.likelihood, batch, eta, unlearned, _mode.no_spread(eta)
        )
        slope = matvec(whiten.mT, residual)
        return cls(slope=slope, outputs=batch.keep(eta), left=jnp.ones(batch.rows))


def replay(
    model: Model, belief: Gaussian, pulls: Pulls, batch: Batch, exact: bool, key: jax.Array
) -> tuple[Sites, Pulls]:
    """The new mean, and the rows' new pulls.

    An `exact` belief holds each row's curvature, so it has followed the pull as the outputs moved.
    """
    tangent = model.linearize(belief.mean, batch.x, isinstance(belief, Layerwise))
    linear = tangent.on(model, batch.x, batch.observed)
    eta, unlearned, sharp = linear.eta, linear.unlearned, _mode.no_spread(linear.eta)
    likelihood, of_belief = model.likelihood, products(model, belief, linear, batch.x)
    # A label pulls as it does on average over the belief, which is until its margin is safe.
    shrink = jnp.ones((batch.rows, 1))
    if likelihood.logits.all():
        shrink = _mode.moderation(likelihood, of_belief.covariance(key))[:, :1]
    whiten, residual = _mode.expand(likelihood, batch, shrink * eta, unlearned, sharp)
    slope, whiten = matvec(whiten.mT, residual), jnp.sqrt(shrink[..., None]) * whiten

    def followed(shift: jax.Array) -> jax.Array:
        return exact * matvec(whiten.mT, matvec(whiten, batch.keep(shift)))

    had = batch.keep(pulls.left[:, None] * (pulls.slope - followed(eta - pulls.outputs)))
    shift, c, _ = conjugate_gradients(
        lambda c: linear.push(of_belief.step(c)), whiten, slope - had, _STEPS
    )

    def merit(t: jax.Array) -> jax.Array:
        losses = jax.vmap(likelihood.loss)(shrink * (eta + t * shift), unlearned, batch.y, sharp)
        return jnp.sum(batch.keep(losses / shrink[:, 0])) + t * jnp.sum(shift * (had + t * c / 2))

    t = _mode.best_fraction(merit, _FRACTIONS)[0]
    now = dataclasses.replace(
        pulls,
        slope=had + t * (c - followed(shift)),
        outputs=batch.keep(eta + t * shift),
        left=jnp.ones(batch.rows),
    )
    found = optax.tree.add_scale(belief.mean, t, of_belief.step(c)), now
    return optax.tree.where(all_finite(found), found, (belief.mean, pulls))
