"""The linear problem with its Jacobian written out: the update of `bnn_drift._math.kalman`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from bnn_drift._likelihoods import Outputs
from bnn_drift._math import Gaussian, flatten, kalman, linalg, unflatten
from bnn_drift._util import PyTree, Sites, all_finite
from bnn_drift.inference import _mode
from bnn_drift.inference._batch import Batch
from bnn_drift.inference._gauss_newton.update import Fit, Move
from bnn_drift.models import Jacobian, Model


@dataclasses.dataclass(frozen=True)
class Exact:
    model: Model
    rough: bool = False
    """As in `Inference`."""

    def linearize(self, mean: Sites, x: PyTree) -> Jacobian:
        return self.model.jacobian(mean, x)

    def outputs(self, belief: Gaussian, tangent: Jacobian, x: PyTree, key: Any) -> Outputs:
        cross = belief.multiply(tangent.matrix).reshape(*tangent.eta.shape, -1)
        covariance = linalg.inner(cross, tangent.matrix.reshape(cross.shape))
        return jax.vmap(self.model.likelihood.gaussian)(tangent.eta, covariance, tangent.unlearned)

    def solve(
        self, belief: Gaussian, tangent: Any, at: Sites | None, batch: Batch, lam: Sites, key: Any
    ) -> tuple[Move, Fit]:
        like, base, jacobian = belief.mean, tangent.eta, tangent.of_rows(batch.observed)
        if at is not None:
            base -= (jacobian @ flatten(at, like)).reshape(base.shape)
        space = kalman.smaller_space(belief, jacobian, flatten(lam, like))
        given = self.model.likelihood, batch, base, tangent.unlearned
        mode = _mode.find_mode(*given, space, self.rough)
        settled = None if self.rough else self._settled(like, space, jacobian, batch.rows)
        move = Move(
            step=unflatten(space.step(mode.coefficients), like),
            pull=unflatten(space.pull(mode.coefficients), like),
            tangent=tangent,
            information=_mode.information(*given, mode, settled),
            unsettled=mode.unsettled,
            finite=jnp.array(True),
        )
        return move, Fit(eta=base + mode.shift, whiten=mode.whiten, spread=mode.spread)

    def absorb(
        self, belief: Gaussian, tangent: Any, whiten: jax.Array, batch: Batch, lam: Sites, key: Any
    ) -> Gaussian:
        return belief.absorb(
            whitened_rows(tangent, whiten, batch) / flatten(lam, belief.mean) ** 0.5
        )

    def is_finite(self, updated: Gaussian, move: Move) -> jax.Array:
        return all_finite((updated.mean, updated.marginal_variance()))

    def _settled(self, like: Sites, space: kalman.Space, jacobian: jax.Array, rows: int) -> Any:
        """The share of each output's precision that is from earlier rows, and not the prior's."""
        under_prior = jnp.sum((jacobian * flatten(self.model.prior_scale(), like)) ** 2, axis=1)
        left = _mode.diagonals(space.spread(rows)) / (under_prior.reshape(rows, -1) + 1e-30)
        return jnp.clip(1 - left, 0, 1)


def whitened_rows(jacobian: Jacobian, whiten: jax.Array, batch: Batch) -> jax.Array:
    """Z = W J, with zeros for the rows that do not count."""
    return kalman.whiten_rows(whiten, jacobian.of_rows(batch.observed))
