"""A full covariance held as its triangular factor.

A vague prior or an uncentred feature, such as a calendar year, makes parameters so correlated that
float32 cannot hold their covariance. The factor needs half as many digits. The price is a QR
factorisation in each drift and each update, so this suits small models.
"""

import jax
import jax.numpy as jnp

from bnn_drift._math import kalman, linalg
from bnn_drift._math.full import Factor
from bnn_drift._math.gaussian import Gaussian, Passing, Prior, flatten, unflatten
from bnn_drift._util import Sites, pytree


@pytree
class _Factored(Gaussian):
    def settled(self) -> "SquareRoot":
        return SquareRoot(mean=self.mean, factor=self.root())

    def absorb(self, rows: jax.Array) -> "SquareRoot":
        return SquareRoot(mean=self.mean, factor=kalman.shrink_root(self, rows))

    def sampler(self) -> Factor:
        return Factor(factor=self.root())


@pytree
class SquareRoot(_Factored):
    factor: jax.Array
    """Lower triangular, with Σ = factor @ factorᵀ."""

    def root(self) -> jax.Array:
        return self.factor

    def rescaled(self, factor: jax.Array) -> "SquareRoot":
        return SquareRoot(mean=self.mean, factor=factor[:, None] * self.factor * jnp.sign(factor))

    def with_root(self, mean: Sites, root: jax.Array) -> "SquareRoot":
        return SquareRoot(mean=mean, factor=root)

    def marginal_variance(self) -> Sites:
        return unflatten(jnp.sum(self.factor**2, axis=1), self.mean)

    def multiply(self, rows: jax.Array) -> jax.Array:
        return rows @ self.factor @ self.factor.T

    def drift(self, prior: Prior, forget: Sites) -> "_Drifted":
        passing, columns = Passing(prior, forget, self.mean), self.factor.T
        noise = passing.noise(jnp.eye(len(columns)))
        return _Drifted(
            mean=unflatten(flatten(self.mean, self.mean) - passing.pull(self.mean), self.mean),
            rows=jnp.concatenate([columns - passing.lose(columns), noise]),
        )


@pytree
class _Drifted(_Factored):
    """rowsᵀ rows, left unfactorised: a score needs only products."""

    rows: jax.Array

    def root(self) -> jax.Array:
        return linalg.lower_factor(self.rows)

    def marginal_variance(self) -> Sites:
        return unflatten(jnp.sum(self.rows**2, axis=0), self.mean)

    def multiply(self, rows: jax.Array) -> jax.Array:
        return rows @ self.rows.T @ self.rows
