"""The Gaussian with a full covariance that minimises eq. 11 over a block.

A hierarchical scale needs this: the joint mode puts it far from where its posterior mass is. The
expectation is a mean over fixed points, so the objective is deterministic, the rows' order cannot
matter, and every step can be checked. The points have exactly the right mean and covariance, so a
linear-Gaussian model gets its exact posterior.

That optimum understates the uncertainty of such a scale, since the posterior is a curved ridge.
So where it fits badly, a NUTS chain starts from it, and the Gaussian takes the chain's moments.
"""

import dataclasses
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import optax

from bnn_drift._math import (
    Gaussian,
    SquareRoot,
    flatten,
    lapack,
    linalg,
    standard_points,
    unflatten,
)
from bnn_drift._util import Sites, all_finite, map_in_blocks, pytree, static, take
from bnn_drift.inference._block.block import Fitter
from bnn_drift.inference._block.chain import nuts_draws
from bnn_drift.inference._ridge import matching, misfits

_LEAST_POINTS, _BRIEF_POINTS = 512, 128
_SETTLED, _BRIEFLY_SETTLED, _UNSETTLED = 2e-5, 5e-3, 0.1
"""What a whole step would gain, in nats."""
_ROUGH = 0.15
"""The variance of the log importance weights, about twice the KL from the true posterior."""
_DRAWS, _BRIEF_DRAWS = 4000, 1000
_PROBED_ROWS = 8
_NEAR, _FAR = 0.15, 0.4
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
    log_evidence: jax.Array
    error: jax.Array
    """How far the sites' moments are from a chain's. It is 0 if there was none."""
    fraction: jax.Array
    promise: jax.Array
    settled: float = static()

    @property
    def done(self) -> jax.Array:
        rounding = jnp.minimum(1e-7 * abs(self.value), _UNSETTLED / 4)
        return (self.promise < self.settled + rounding) | (self.fraction < 1e-6)

    @property
    def unsettled(self) -> jax.Array:
        return ~(self.promise < _UNSETTLED)


@dataclasses.dataclass(frozen=True)
class Variational(Fitter):
    most_rounds: ClassVar[int] = 600

    guess: Gaussian | None = None
    """A belief near the answer. A fit that starts from one is brief: fewer points and draws."""

    def _latents(self, shift: jax.Array) -> Sites:
        return optax.tree.add(self.belief.mean, unflatten(shift, self.belief.mean))

    def _gaussian(self, mean: jax.Array, root: jax.Array) -> SquareRoot:
        """An iterate's q, in the latents' own units."""
        units = self.belief.root()
        factor = linalg.lower_factor((units @ root).T)
        return SquareRoot(mean=self._latents(units @ mean), factor=factor)

    def _in_units(self, other: Gaussian) -> tuple[jax.Array, jax.Array]:
        """Undo `_gaussian`."""
        units, like = self.belief.root(), self.belief.mean
        away = flatten(other.mean, like) - flatten(like, like)
        return linalg.solve_lower(units, away), linalg.solve_lower(units, other.root())

    def _points(self, least: int) -> jax.Array:
        size = self.model.size
        return jnp.asarray(standard_points(max(least, 8 * size), size), float)

    def _measure(self, mean: jax.Array, root: jax.Array) -> _Iterate:
        size, units = self.model.size, self.belief.root()
        points = self._points(_BRIEF_POINTS if self.guess else _LEAST_POINTS)
        spread = units @ root
        loss = jax.value_and_grad(
            lambda shift: -self.block.log_likelihood(self.model, self._latents(shift))
        )
        floats = self.block.shape[1] * (8 * self.model.likelihood.size + 8) + size
        values, slopes = map_in_blocks(loss, units @ mean + points @ spread.T, floats)
        slope = slopes.mean(0)
        # Stein's lemma gives the expected Hessian from gradients alone, kinks included.
        bend = ((slopes - slope) @ spread).T @ points / len(points)
        surprise = values + 0.5 * jnp.sum((mean + points @ root.T) ** 2 - points**2, 1)
        volume = linalg.log_determinant(linalg.lower_factor(root.T)) / 2
        return _Iterate(
            mean=mean,
            root=root,
            value=values.mean() + 0.5 * (mean @ mean + jnp.sum(root**2)),
            slope=slope @ spread + mean @ root,
            curvature=(bend + bend.T) / 2 + root.T @ root,
            roughness=jnp.var(surprise),
            log_evidence=volume + jax.nn.logsumexp(-surprise) - math.log(len(points)),
            error=jnp.zeros(()),
            fraction=jnp.ones(()),
            promise=jnp.full((), jnp.inf),
            settled=_BRIEFLY_SETTLED if self.guess else _SETTLED,
        )

    def start(self) -> _Iterate:
        """No measure yet. The first rounds shrink this q until it has a finite objective."""
        size = self.model.size
        mean, root = self._in_units(self.guess) if self.guess else (jnp.zeros(size), jnp.eye(size))
        return _Iterate(
            mean=mean,
            root=root,
            value=jnp.full((), jnp.finfo(jnp.result_type(float)).max / 2),
            slope=jnp.zeros(size),
            curvature=(2 if self.guess else 100) * jnp.eye(size),
            roughness=jnp.zeros(()),
            log_evidence=jnp.zeros(()),
            error=jnp.zeros(()),
            fraction=jnp.ones(()),
            promise=jnp.full((), jnp.inf),
            settled=_BRIEFLY_SETTLED if self.guess else _SETTLED,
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
        model, like = self.model, self.belief.mean
        whiten = linalg.solve_lower(self.belief.root(), jnp.eye(model.size))

        def log_posterior(latents: Sites) -> jax.Array:
            away = whiten @ flatten(optax.tree.sub(latents, like), like)
            return self.block.log_likelihood(model, latents) - away @ away / 2

        count = max(_BRIEF_DRAWS if self.guess else _DRAWS, 20 * model.size)
        near = self._gaussian(iterate.mean, iterate.root)
        chain = nuts_draws(model, near, log_posterior, jax.random.key(0), count)
        rows = take(self.block.batches.x, (0, slice(_PROBED_ROWS)))
        matched = (self._in_units(matching(model, chain, curved)) for curved in (False, True))
        options = (iterate.mean, iterate.root), *matched
        means, roots = jax.tree.map(lambda *own: jnp.stack(own), *options)
        errors = misfits(model, jax.vmap(self._gaussian)(means, roots), chain, rows)
        best = jnp.where(errors[0] > _NEAR, jnp.argmin(errors), 0)
        promise = jnp.where(best > 0, 0, iterate.promise)
        return dataclasses.replace(
            iterate, mean=means[best], root=roots[best], promise=promise, error=errors[best]
        )

    def log_evidence(self, iterate: _Iterate) -> jax.Array:
        return iterate.log_evidence

    def is_doubtful(self, iterate: _Iterate) -> jax.Array:
        return iterate.error > _FAR

    def finish(self, iterate: _Iterate) -> Gaussian:
        found = self._gaussian(iterate.mean, iterate.root)
        return self.belief.with_root(found.mean, found.factor)
