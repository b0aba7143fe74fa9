"""The Gaussian with a full covariance that minimises eq. 11 over a block.

A hierarchical scale needs this: the joint mode puts it far from where its posterior mass is. The
expectation is a mean over fixed points, so the objective is deterministic, the rows' order cannot
matter, and every step can be checked. The points have exactly the right mean and covariance, so a
linear-Gaussian model gets its exact posterior.

That optimum understates the uncertainty of such a scale, since the posterior is a curved ridge.
So where it fits badly, a NUTS chain starts from it, and the Gaussian takes the chain's moments.
"""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import optax

from bnn_drift._math import Gaussian, lapack, linalg, standard_points, unflatten
from bnn_drift._util import Sites, all_finite, map_in_blocks, pytree
from bnn_drift.inference._block.block import Fitter
from bnn_drift.inference._block.chain import nuts_draws

_LEAST_POINTS = 512
_SETTLED, _UNSETTLED = 2e-5, 0.1
"""What a whole step would gain, in nats."""
_ROUGH = 0.15
"""The variance of the log importance weights, about twice the KL from the true posterior."""
_LEAST_DRAWS = 4000
_NEAR = 0.15
"""A Gaussian is near a chain within this many standard deviations, and this log ratio of them."""
_LEAST_CURVATURE = 0.25
"""So that no round more than doubles a standard deviation."""


@pytree
class _Iterate:
    """q = N(mean, root rootᵀ), in units in which the belief before the block is N(0, I)."""

    mean: jax.Array
    root: jax.Array
    value: jax.Array
    """The objective, but for the entropy, whose changes are known exactly."""
    slope: jax.Array
    curvature: jax.Array
    """The objective's expected gradient and Hessian in q's own units: 0 and I at the optimum."""
    roughness: jax.Array
    fraction: jax.Array
    promise: jax.Array

    @property
    def done(self) -> jax.Array:
        rounding = jnp.minimum(1e-7 * abs(self.value), _UNSETTLED / 4)
        return (self.promise < _SETTLED + rounding) | (self.fraction < 1e-6)

    @property
    def unsettled(self) -> jax.Array:
        return ~(self.promise < _UNSETTLED)


class Variational(Fitter):
    most_rounds: ClassVar[int] = 600

    def _latents(self, shift: jax.Array) -> Sites:
        return optax.tree.add(self.belief.mean, unflatten(shift, self.belief.mean))

    def _points(self) -> jax.Array:
        size = self.model.size
        return jnp.asarray(standard_points(max(_LEAST_POINTS, 8 * size), size), float)

    def _measure(self, mean: jax.Array, root: jax.Array) -> _Iterate:
        size, units, points = self.model.size, self.belief.root(), self._points()
        spread = units @ root
        loss = jax.value_and_grad(
            lambda shift: -self.block.log_likelihood(self.model, self._latents(shift))
        )
        floats = self.block.shape[1] * (8 * self.model.likelihood.size + 8) + size
        values, slopes = map_in_blocks(loss, units @ mean + points @ spread.T, floats)
        slope = slopes.mean(0)
        # Stein's lemma gives the expected Hessian from gradients alone, kinks included.
        bend = ((slopes - slope) @ spread).T @ points / len(points)
        return _Iterate(
            mean=mean,
            root=root,
            value=values.mean() + 0.5 * (mean @ mean + jnp.sum(root**2)),
            slope=slope @ spread + mean @ root,
            curvature=(bend + bend.T) / 2 + root.T @ root,
            roughness=jnp.var(values + 0.5 * jnp.sum((mean + points @ root.T) ** 2 - points**2, 1)),
            fraction=jnp.ones(()),
            promise=jnp.full((), jnp.inf),
        )

    def start(self) -> _Iterate:
        """No measure yet. The first rounds shrink this q until it has a finite objective."""
        size = self.model.size
        return _Iterate(
            mean=jnp.zeros(size),
            root=jnp.eye(size),
            value=jnp.full((), jnp.finfo(jnp.result_type(float)).max / 2),
            slope=jnp.zeros(size),
            curvature=100 * jnp.eye(size),
            roughness=jnp.zeros(()),
            fraction=jnp.ones(()),
            promise=jnp.full((), jnp.inf),
        )

    def improve(self, iterate: _Iterate) -> _Iterate:
        """A Newton step on the mean and on the precision, or a shorter one if the last failed."""
        bends, axes = lapack.eigh(iterate.curvature)
        shrink = jnp.log(jnp.maximum(bends, _LEAST_CURVATURE))
        along = iterate.slope @ axes
        step = along / jnp.maximum(abs(bends), _LEAST_CURVATURE)
        promise, t = along @ step + 0.5 * (bends - 1) @ shrink, iterate.fraction
        turned = iterate.root @ axes
        tried = self._measure(
            iterate.mean - t * turned @ step, (turned * jnp.exp(-t * shrink / 2)) @ axes.T
        )
        gain = iterate.value - tried.value - t * jnp.sum(shrink) / 2
        # A far step may gain much less than its slope promises, so one nat is always enough.
        enough = jnp.minimum(0.2 * t * promise, 1) - 2e-7 * abs(iterate.value)
        better = (gain >= enough) & all_finite((tried.value, tried.slope, tried.curvature))
        unmeasured = jnp.isinf(iterate.promise)
        tried = dataclasses.replace(tried, fraction=jnp.minimum(2 * t, 1), promise=promise)
        again = dataclasses.replace(
            iterate,
            root=jnp.where(unmeasured, iterate.root / 10, iterate.root),
            fraction=jnp.where(unmeasured, t, t / 3),
            promise=jnp.where(unmeasured, jnp.inf, promise),
        )
        return optax.tree.where(better, tried, again)

    def is_rough(self, iterate: _Iterate) -> jax.Array:
        return iterate.roughness > _ROUGH

    def refine(self, iterate: _Iterate) -> _Iterate:
        """The Gaussian with a chain's moments, if that gives the sites' moments better."""
        model, units = self.model, self.belief.root()

        def latents(own: jax.Array) -> Sites:
            return self._latents(units @ (iterate.mean + iterate.root @ own))

        def log_posterior(own: jax.Array) -> jax.Array:
            distance = jnp.sum((iterate.mean + iterate.root @ own) ** 2)
            return self.block.log_likelihood(model, latents(own)) - distance / 2

        def site_values(points: jax.Array) -> jax.Array:
            sites = jax.vmap(lapack.guarded(lambda own: model.run(latents(own)).values))(points)
            return jnp.hstack([values.reshape(len(points), -1) for values in sites.values()])

        count = max(_LEAST_DRAWS, 20 * model.size)
        draws = nuts_draws(log_posterior, model.size, jax.random.key(0), count)
        centre, exact = draws.mean(0), site_values(draws)
        root = linalg.lower_factor((draws - centre) / count**0.5)

        def error(points: jax.Array) -> jax.Array:
            found, scale = site_values(points), exact.std(0)
            shift = abs(found.mean(0) - exact.mean(0)) / scale
            worst = jnp.maximum(shift, abs(jnp.log(found.std(0) / scale)))
            # Some entries are constant, as a correlation matrix's corners are.
            return jnp.max(jnp.where(scale > 1e-6 * abs(exact.mean(0)), worst, 0))

        before, after = error(self._points()), error(centre + self._points() @ root.T)
        matched = dataclasses.replace(
            iterate,
            mean=iterate.mean + iterate.root @ centre,
            root=iterate.root @ root,
            promise=jnp.zeros(()),
        )
        return optax.tree.where((before > _NEAR) & (after < before), matched, iterate)

    def finish(self, iterate: _Iterate) -> Gaussian:
        units = self.belief.root()
        root = linalg.lower_factor((units @ iterate.root).T)
        return self.belief.with_root(self._latents(units @ iterate.mean), root)
