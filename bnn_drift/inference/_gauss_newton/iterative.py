"""The linear problem by products with the Jacobian, for when that is too large to write out."""

import dataclasses
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bnn_drift._likelihoods import Elementwise, Likelihood, Outputs
from bnn_drift._math import Diagonal, Gaussian, kalman, linalg, matvec
from bnn_drift._util import PyTree, Sites, all_finite, key_for, take
from bnn_drift.inference import _mode
from bnn_drift.inference._batch import Batch
from bnn_drift.inference._gauss_newton.products import products
from bnn_drift.inference._gauss_newton.update import Fit, Move
from bnn_drift.models import Linearization, Model

USUAL_STEPS = 6
_FRACTIONS = np.array([1.0, 0.5, 0.2, 0.05])


@dataclasses.dataclass(frozen=True)
class Iterative:
    """For a diagonal, last-layer or layer covariance."""

    model: Model
    steps: int | None = None
    factored: bool = False
    """Whether the covariance needs each layer's inputs."""

    def linearize(self, mean: Sites, x: PyTree) -> Linearization:
        return self.model.linearize(mean, x, self.factored)

    def outputs(self, belief: Gaussian, tangent: Any, x: PyTree, key: jax.Array) -> Outputs:
        linear = tangent.on(self.model, x)
        covariance = products(self.model, belief, linear, x).covariance(key)
        return jax.vmap(self.model.likelihood.gaussian)(linear.eta, covariance, linear.unlearned)

    def solve(
        self, belief: Gaussian, tangent: Any, at: Sites | None, batch: Batch, lam: Sites, key: Any
    ) -> tuple[Move, Fit]:
        likelihood, linear = self.model.likelihood, tangent.on(self.model, batch.x, batch.observed)
        base, unlearned = (
            linear.eta if at is None else linear.eta - linear.push(at),
            linear.unlearned,
        )
        sharp, of_belief = _mode.no_spread(base), products(self.model, belief, linear, batch.x)
        if likelihood.bounded_slope or likelihood.quadratic:
            whiten, target = _mode.expand(likelihood, batch, linear.eta, unlearned, sharp)
            target += 0 if at is None else matvec(whiten, batch.keep(linear.eta - base))
            information, spread = whiten, sharp
            if self.factored and likelihood.logits.any():
                covariance = of_belief.covariance(key_for("update", key))
                shrunk = linear.eta * _mode.moderation(likelihood, covariance)
                # At the mean alone, a row that is predicted surely would have no curvature, and
                # nothing would keep later rows from undoing its answer.
                information = _mode.expand(likelihood, batch, shrunk, unlearned, sharp)[0]
        else:
            covariance = of_belief.tempered_covariance(lam, key_for("update", key))
            whiten, target, information, spread = _expand_at_row_modes(
                likelihood, batch, base, unlearned, covariance
            )

        def step_for(c: jax.Array) -> Sites:
            return jax.tree.map(jnp.divide, of_belief.step(c), lam)

        slope, steps = matvec(whiten.mT, target), self.steps or min(USUAL_STEPS, base.size)
        shift, c, length = conjugate_gradients(
            lambda c: linear.push(step_for(c)), whiten, slope, steps
        )
        distance = jnp.sum(c * shift)

        def merit(t: jax.Array) -> jax.Array:
            loss = _mode.total_loss(likelihood, batch, base + t * shift, unlearned, sharp)
            return loss + t * t * distance / 2

        t = _mode.best_fraction(merit, _FRACTIONS)[0] if likelihood.bounded_slope else 1.0
        # A single step is along a direction that has been formed already.
        along, factor = (slope, t * length) if steps == 1 else (c, t)
        move = Move(
            step=optax.tree.scale(factor, step_for(along)),
            pull=optax.tree.scale(factor, linear.pull(along)),
            tangent=tangent,
            information=information,
            unsettled=jnp.array(False),
            # Every entry of the step, and every factor of the curvature, has entered the distance.
            finite=jnp.isfinite(distance),
        )
        return move, Fit(eta=base + t * shift, whiten=whiten, spread=spread)

    def absorb(
        self, belief: Gaussian, tangent: Any, whiten: jax.Array, batch: Batch, lam: Sites, key: Any
    ) -> Gaussian:
        linear = tangent.on(self.model, batch.x, batch.observed)
        of_belief = products(self.model, belief, linear, batch.x)
        return of_belief.absorb(whiten, batch.observed, lam, key_for("curvature", key))

    def is_finite(self, updated: Gaussian, move: Move) -> jax.Array:
        if isinstance(updated, Diagonal):
            return move.finite
        return move.finite & all_finite(jax.tree.map(jnp.trace, cast(Any, updated).covariance))


def _expand_at_row_modes(
    likelihood: Likelihood, batch: Batch, eta: jax.Array, unlearned: Sites, covariance: jax.Array
) -> tuple[jax.Array, ...]:
    """Expand each row where it alone would move its outputs, so that no step overshoots."""
    if isinstance(likelihood, Elementwise):
        given = eta, unlearned, batch.y, _mode.diagonals(covariance)
        shift, variance = jax.vmap(likelihood.own_mode)(*given)
        shift, spread = batch.keep(shift), jax.vmap(linalg.diagonal_matrix)(variance)
        whiten, residual = _mode.expand(likelihood, batch, eta + shift, unlearned, spread)
        return whiten, residual + matvec(whiten, shift), whiten, spread

    def alone(row: PyTree, own: jax.Array) -> tuple[jax.Array, ...]:
        one, at, fixed = take(row, None)
        mode = _mode.find_mode(likelihood, one, at, fixed, kalman.OutputSpace(covariance=own))
        information = _mode.information(likelihood, one, at, fixed, mode)
        return take((mode.whiten, mode.target, information, mode.spread), 0)

    return jax.vmap(alone)((batch, eta, unlearned), covariance)


def conjugate_gradients(
    shift_for: Callable[[jax.Array], jax.Array],
    whiten: jax.Array,
    slope: jax.Array,
    steps: int,
    tolerance: float = 0.0,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Solve (λΣ̃⁻¹ + JᵀWᵀWJ) d = Jᵀ slope for d = Σ̃Jᵀc / λ, given the map from c to J d.

    With Σ̃ as preconditioner, every vector in the recursion has that form. So only small vectors
    over the outputs are kept, and no parameters. Returns J d, c and the last step's length.
    """

    def ratio(top: jax.Array, bottom: jax.Array) -> jax.Array:
        return top / jnp.where(bottom == 0, 1, bottom)

    def iterate(now: Any, _: None) -> tuple[Any, jax.Array]:
        residual, search, total, before, first = now
        steepest = jnp.stack([shift_for(residual), residual])
        progress = jnp.sum(residual * steepest[0])
        first = jnp.where(first == 0, progress, first)
        # Once only rounding is left, further steps could be wild.
        progress = jnp.where(progress <= tolerance**2 * first, 0, progress)
        search = steepest + ratio(progress, before) * search
        bent = search[1] + matvec(whiten.mT, matvec(whiten, search[0]))
        length = ratio(progress, jnp.sum(search[0] * bent))
        return (residual - length * bent, search, total + length * search, progress, first), length

    zeros = jnp.zeros((2, *slope.shape))
    start = slope, zeros, zeros, jnp.zeros(()), jnp.zeros(())
    if steps == 1:
        end, length = iterate(start, None)
    else:
        end, lengths = jax.lax.scan(iterate, start, length=steps)
        length = lengths[-1]
    shift, c = end[2]
    return shift, c, length
