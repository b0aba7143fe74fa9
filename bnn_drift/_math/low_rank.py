"""A diagonal plus low-rank precision (Chang et al., 2023, arXiv 2305.19535)."""

from collections.abc import Collection

import jax
import jax.numpy as jnp

from bnn_drift._math import kernel, lapack, linalg
from bnn_drift._math.gaussian import Gaussian, Prior, flatten, positions, unflatten
from bnn_drift._util import Sites, pytree


@pytree
class _Root:
    scale: jax.Array
    directions: jax.Array
    shrink: jax.Array

    def deviation(self, noise: Sites) -> Sites:
        flat = flatten(noise, noise)
        flat = flat - (self.shrink * (self.directions @ flat)) @ self.directions
        return unflatten(self.scale * flat, noise)


@pytree
class LowRank(Gaussian):
    """Σ = D^½ (I + VᵀV)⁻¹ D^½, with D = `base` of shape (P,) and V = `factor`, (rank, P)."""

    base: jax.Array
    factor: jax.Array

    def _woodbury(self) -> jax.Array:
        """U such that (I + VᵀV)⁻¹ = I − UᵀU."""
        return _whiten(self.factor, self.factor)

    def marginal_variance(self) -> Sites:
        kept = 1 - jnp.sum(self._woodbury() ** 2, axis=0)
        # The variance given all other parameters bounds what rounding may do to this.
        conditional = 1 / (1 + jnp.sum(self.factor**2, axis=0))
        return unflatten(self.base * jnp.maximum(kept, conditional), self.mean)

    def drift(self, prior: Prior, forget: Sites) -> "LowRank":
        lost, prior_variance = flatten(forget, self.mean), flatten(prior.variance, self.mean)
        base = kernel.push_variance(self.base, prior_variance, lost)
        fresh = kernel.renewed(lost) * prior_variance / base
        carried = self.factor * (1 - lost) * jnp.sqrt(self.base / base)
        return LowRank(
            mean=self._drifted_mean(prior, forget),
            base=base,
            factor=_whiten(carried, self.factor * jnp.sqrt(fresh)),
        )

    def multiply(self, rows: jax.Array) -> jax.Array:
        scale, directions = jnp.sqrt(self.base), self._woodbury()
        scaled = rows * scale
        return (scaled - (scaled @ directions.T) @ directions) * scale

    def solve(self, rows: jax.Array) -> jax.Array:
        scaled = rows / jnp.sqrt(self.base)
        return (scaled + (scaled @ self.factor.T) @ self.factor) / jnp.sqrt(self.base)

    def rescaled(self, factor: jax.Array) -> "LowRank":
        return LowRank(
            mean=self.mean, base=factor**2 * self.base, factor=self.factor * jnp.sign(factor)
        )

    def among(self, names: Collection[str]) -> jax.Array:
        own = positions(names, self.mean)
        scale, directions = jnp.sqrt(self.base[own]), self._woodbury()[:, own]
        return scale[:, None] * (jnp.eye(len(own)) - directions.T @ directions) * scale

    def sharpest_directions(self, most: int) -> jax.Array:
        return self.sampler().directions[-most:]

    def absorb(self, rows: jax.Array) -> "LowRank":
        if rows.shape[0] > rows.shape[1]:
            rows = lapack.qr_triangle(rows)
        stacked = jnp.concatenate([self.factor, rows * jnp.sqrt(self.base)])
        _, rotation = lapack.eigh(stacked @ stacked.T)
        dropped, kept = jnp.split(rotation.T @ stacked, [len(rows)])
        # The weakest directions survive as their diagonal.
        growth = 1 + jnp.sum(dropped**2, axis=0)
        return LowRank(mean=self.mean, base=self.base / growth, factor=kept / jnp.sqrt(growth))

    def sampler(self) -> _Root:
        strength, rotation = lapack.eigh(self.factor @ self.factor.T)
        spread = jnp.sqrt(1 + jnp.maximum(strength, 0))
        return _Root(
            scale=jnp.sqrt(self.base),
            directions=rotation.T @ self.factor,
            shrink=1 / (spread * (1 + spread)),
        )


def _whiten(rows: jax.Array, by: jax.Array) -> jax.Array:
    """L⁻¹ rows, where L Lᵀ = I + by byᵀ."""
    identity = jnp.eye(len(by))
    return linalg.solve_lower(linalg.cholesky(identity + by @ by.T), identity) @ rows
