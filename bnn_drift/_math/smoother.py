"""The Rauch-Tung-Striebel smoother for the kernel, in every covariance structure.

With a filtered belief N(m, Σ), the next prediction N(μ̃, Σ̃) and the gain G = ΣΓΣ̃⁻¹, a draw θ′ of
the next parameters given all rows leads to one of these parameters:

    θ = m + e + G (θ′ − μ̃ − Γe − w),      e ~ N(0, Σ),  w ~ N(0, Q),  Q = (1 − Γ²)σ₀²

This is linear, so the same line carries means, draws and the factors of a covariance. G is applied
as I + ((I − Γ)ΣΓ − Q)Σ̃⁻¹, which is exactly I without drift, so rounding does not pile up.
"""

from typing import cast

import jax
import jax.numpy as jnp

from bnn_drift._math import linalg
from bnn_drift._math.diagonal import Diagonal
from bnn_drift._math.gaussian import Gaussian, Passing, Prior, flatten, unflatten
from bnn_drift._math.last_layer import InParts, LastLayer, only, prior_of
from bnn_drift._math.layerwise import Kronecker, Layerwise
from bnn_drift._math.low_rank import LowRank
from bnn_drift._math.square_root import SquareRoot
from bnn_drift._util import Sites, pytree

_LARGEST_EXACT, _ENSEMBLE = 256, 128
"""A low-rank belief is dense in hindsight. Beyond the first size, this many draws stand for it."""


def draw_deviations(belief: Gaussian, key: jax.Array, count: int) -> jax.Array:
    """Draws minus the mean, shape (count, P)."""
    like, sampler = belief.mean, belief.sampler()
    noise = jax.random.normal(key, (count, flatten(like, like).size))
    return jax.vmap(lambda own: flatten(sampler.deviation(unflatten(own, like)), like))(noise)


class Backward:
    """One step back in time. Deviations from a mean are rows, of shape (n, P)."""

    def __init__(self, filtered: Gaussian, prior: Prior, forget: Sites) -> None:
        self.filtered, self._predicted = filtered, filtered.drift(prior, forget)
        self._prior, self._forget = prior, forget
        self.passing = Passing(prior, forget, filtered.mean)

    def within(self, part: Gaussian) -> "Backward":
        """The same step for a part of the filtered belief that is independent of the rest."""
        return Backward(part, prior_of(self._prior, part), only(self._forget, part))

    def in_column(self, layer: Kronecker) -> "Backward":
        """The same step for the covariance that a layer's units share."""
        forget = layer.wiring.column(self._forget, layer.mean)
        return Backward(layer.column, layer.wiring.prior(self._prior), forget)

    def _correction(self, rows: jax.Array) -> jax.Array:
        """``rows @ (G − I)ᵀ``."""
        pull = self._predicted.solve(rows)
        kept = self.filtered.multiply(pull - self.passing.lose(pull, transposed=True))
        return self.passing.lose(kept) - self.passing.fresh(pull)

    def mean(self, later: Sites) -> Sites:
        mean = flatten(later, later)
        surprise = mean - flatten(self._predicted.mean, later)
        move = self.passing.pull(self.filtered.mean) + self._correction(surprise[None])[0]
        return unflatten(mean + move, later)

    def deviations(self, later: jax.Array, own: jax.Array, noise: jax.Array) -> jax.Array:
        """Those of θ, given those of θ′ and values of e and w."""
        undone = self.passing.lose(own) - noise
        return later + (undone + self._correction(later - own + undone))

    def draws(self, later: jax.Array, key: jax.Array) -> jax.Array:
        """The same, with e and w drawn."""
        own_key, noise_key = jax.random.split(key)
        noise = self.passing.noise(jax.random.normal(noise_key, later.shape))
        return self.deviations(later, draw_deviations(self.filtered, own_key, len(later)), noise)

    def factor(self, later: jax.Array, own: jax.Array, noise: jax.Array) -> jax.Array:
        """Stack what becomes of factors of the three covariances, which are independent."""
        apart = jnp.eye(3)[:, :, None, None] * jnp.stack([later, own, noise])
        return self.deviations(*apart.reshape(3, -1, later.shape[1]))


@pytree
class _Apart(Diagonal):
    def earlier(self, back: Backward, key: jax.Array) -> "_Apart":
        variances = (flatten(b.marginal_variance(), self.mean) for b in (self, back.filtered))
        later, own = (jnp.sqrt(each)[None] for each in variances)
        scales = back.factor(later, own, back.passing.noise(jnp.ones_like(own)))
        variance = unflatten(jnp.sum(scales**2, axis=0), self.mean)
        return _Apart(mean=back.mean(self.mean), variance=variance)


@pytree
class _Together(SquareRoot):
    def earlier(self, back: Backward, key: jax.Array) -> "_Together":
        noise = back.passing.noise(jnp.eye(len(self.factor)))
        rows = back.factor(self.factor.T, back.filtered.root().T, noise)
        return _Together(mean=back.mean(self.mean), factor=linalg.lower_factor(rows))


@pytree
class _Both(InParts):
    apart: _Apart
    together: _Together

    @classmethod
    def of(cls, apart: _Apart, together: _Together) -> "_Both":
        return cls(mean=apart.mean | together.mean, apart=apart, together=together)

    def parts(self) -> tuple[Gaussian, ...]:
        return self.apart, self.together

    def earlier(self, back: Backward, key: jax.Array) -> "_Both":
        outside, block = map(back.within, cast(LastLayer, back.filtered).parts())
        return self.of(self.apart.earlier(outside, key), self.together.earlier(block, key))


@pytree
class _ByLayer(Layerwise):
    def earlier(self, back: Backward, key: jax.Array) -> "_ByLayer":
        filtered, covariance, variance = cast(Layerwise, back.filtered), {}, self.variance
        for later, own in zip(self.layers(), filtered.layers(), strict=True):
            column = _Together(mean=later.column.mean, factor=later.column.root())
            covariance[own.wiring.site] = column.earlier(back.in_column(own), key).matrix()
        if variance:
            outside = _Apart(mean=self.outside().mean, variance=variance)
            variance = outside.earlier(back.within(filtered.outside()), key).variance
        mean = back.mean(self.mean)
        return _ByLayer(mean=mean, variance=variance, covariance=covariance, wirings=self.wirings)


@pytree
class _Sampled(Gaussian):
    """The covariance of an ensemble of deviations, which are fewer than the parameters."""

    rows: jax.Array

    def earlier(self, back: Backward, key: jax.Array) -> "_Sampled":
        return _Sampled(mean=back.mean(self.mean), rows=back.draws(self.rows, key))

    def marginal_variance(self) -> Sites:
        return unflatten(jnp.mean(self.rows**2, axis=0), self.mean)

    def multiply(self, rows: jax.Array) -> jax.Array:
        return rows @ self.rows.T @ self.rows / len(self.rows)

    def sampler(self) -> "_Sampled":
        return self

    def deviation(self, noise: Sites) -> Sites:
        count = len(self.rows)
        return unflatten(flatten(noise, noise)[:count] @ self.rows / count**0.5, noise)


@pytree
class Smoothed:
    """The parameters at one step, given all rows."""

    belief: _Apart | _Together | _Both | _ByLayer | _Sampled
    deviations: jax.Array
    """Of joint draws of the whole path, shape (draws, P)."""

    @classmethod
    def at_the_end(cls, filtered: Gaussian, key: jax.Array, draws: int) -> "Smoothed":
        mean, (belief_key, draw_key) = filtered.mean, jax.random.split(key)
        belief: _Apart | _Together | _Both | _ByLayer | _Sampled
        if isinstance(filtered, Diagonal):
            belief = _Apart(mean=mean, variance=filtered.variance)
        elif isinstance(filtered, LastLayer):
            outside, block = filtered.parts()
            belief = _Both.of(
                _Apart(mean=outside.mean, variance=outside.variance),
                _Together(mean=block.mean, factor=block.root()),
            )
        elif isinstance(filtered, Layerwise):
            parts = {"variance": filtered.variance, "covariance": filtered.covariance}
            belief = _ByLayer(mean=mean, wirings=filtered.wirings, **parts)
        elif isinstance(filtered, LowRank) and len(filtered.base) > _LARGEST_EXACT:
            belief = _Sampled(mean=mean, rows=draw_deviations(filtered, belief_key, _ENSEMBLE))
        else:
            belief = _Together(mean=mean, factor=filtered.root())
        return cls(belief=belief, deviations=draw_deviations(filtered, draw_key, draws))

    def earlier(self, back: Backward, key: jax.Array) -> "Smoothed":
        belief_key, draw_key = jax.random.split(key)
        return Smoothed(
            belief=self.belief.earlier(back, belief_key),
            deviations=back.draws(self.deviations, draw_key),
        )
