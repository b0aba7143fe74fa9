"""The Gaussian with a full covariance: the Kalman filter's."""

from collections.abc import Collection

import jax
import jax.numpy as jnp

from bnn_drift._math import kalman, kernel, linalg
from bnn_drift._math.gaussian import Gaussian, Prior, flatten, unflatten
from bnn_drift._util import Sites, pytree


@pytree
class Factor:
    factor: jax.Array

    def deviation(self, noise: Sites) -> Sites:
        return unflatten(self.factor @ flatten(noise, noise), noise)


@pytree
class _Dense(Gaussian):
    """What follows from a (P, P) matrix, however it is held."""

    def settled(self) -> "Full":
        return Full(mean=self.mean, covariance=self.matrix())

    def is_dense_on(self, names: Collection[str]) -> bool:
        return True

    def root(self) -> jax.Array:
        """Factorise, lifting the diagonal if a long stream's rounding has made that necessary."""
        matrix = self.matrix()
        own = linalg.diagonal_matrix(jnp.diagonal(matrix))
        return jax.lax.while_loop(
            lambda carry: jnp.isnan(carry[1]).any() & (carry[0] < 1),
            lambda carry: (carry[0] * 10, linalg.cholesky(matrix + carry[0] * own)),
            (jnp.asarray(1e-5, matrix.dtype), linalg.cholesky(matrix)),
        )[1]

    def absorb(self, rows: jax.Array) -> "Full":
        return Full(mean=self.mean, covariance=kalman.shrink_covariance(self, rows))

    def sampler(self) -> Factor:
        return Factor(factor=self.root())


@pytree
class Full(_Dense):
    covariance: jax.Array

    def matrix(self) -> jax.Array:
        return self.covariance

    def rescaled(self, factor: jax.Array) -> "Full":
        return Full(mean=self.mean, covariance=factor[:, None] * self.covariance * factor)

    def with_root(self, mean: Sites, root: jax.Array) -> "Full":
        return Full(mean=mean, covariance=root @ root.T)

    def marginal_variance(self) -> Sites:
        return unflatten(jnp.diagonal(self.covariance), self.mean)

    def drift(self, prior: Prior, forget: Sites) -> "_Drifted":
        lost = flatten(forget, self.mean)
        return _Drifted(
            mean=self._drifted_mean(prior, forget),
            before=self.covariance,
            lost=lost,
            fresh=kernel.renewed(lost) * flatten(prior.variance, self.mean),
        )

    def multiply(self, rows: jax.Array) -> jax.Array:
        return rows @ self.covariance


@pytree
class _Drifted(_Dense):
    """ΓΣΓ + diag(fresh), left unformed: a step tries several γ, and passes over Σ are its cost."""

    before: jax.Array
    lost: jax.Array
    fresh: jax.Array

    def matrix(self) -> jax.Array:
        # 1 − γᵢγⱼ, without forming a γ that float32 would round.
        shrink = self.lost[:, None] + self.lost - self.lost[:, None] * self.lost
        return self.before - shrink * self.before + linalg.diagonal_matrix(self.fresh)

    def marginal_variance(self) -> Sites:
        return unflatten(jnp.diagonal(self.before) * (1 - self.lost) ** 2 + self.fresh, self.mean)

    def multiply(self, rows: jax.Array) -> jax.Array:
        gamma = 1 - self.lost
        return ((rows * gamma) @ self.before) * gamma + rows * self.fresh
