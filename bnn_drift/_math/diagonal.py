"""The mean-field Gaussian."""

from collections.abc import Collection

import jax
import jax.numpy as jnp

from bnn_drift._math import kalman, kernel, linalg
from bnn_drift._math.gaussian import Gaussian, Prior, flatten, unflatten
from bnn_drift._util import Sites, pytree


@pytree
class Diagonal(Gaussian):
    variance: Sites

    def marginal_variance(self) -> Sites:
        return self.variance

    def drift(self, prior: Prior, forget: Sites) -> "Diagonal":
        return Diagonal(
            mean=self._drifted_mean(prior, forget),
            variance=jax.tree.map(kernel.push_variance, self.variance, prior.variance, forget),
        )

    def multiply(self, rows: jax.Array) -> jax.Array:
        return rows * flatten(self.variance, self.mean)

    def times(self, vector: Sites) -> Sites:
        return jax.tree.map(jnp.multiply, self.variance, vector)

    def solve(self, rows: jax.Array) -> jax.Array:
        return rows / flatten(self.variance, self.mean)

    def rescaled(self, factor: jax.Array) -> "Diagonal":
        variance = unflatten(factor**2 * flatten(self.variance, self.mean), self.mean)
        return Diagonal(mean=self.mean, variance=variance)

    def root(self) -> jax.Array:
        return jnp.diag(jnp.sqrt(flatten(self.variance, self.mean)))

    def among(self, names: Collection[str]) -> jax.Array:
        own = {name: self.variance[name] for name in names}
        return jnp.diag(flatten(own, own))

    def sharpest_directions(self, most: int) -> jax.Array:
        return jnp.zeros((0, flatten(self.mean, self.mean).size))

    def absorb(self, rows: jax.Array) -> "Diagonal":
        return self.add_precision(unflatten(jnp.sum(rows * rows, axis=0), self.mean))

    def add_precision(self, precision: Sites) -> "Diagonal":
        variance = jax.tree.map(kalman.shrink_variance, self.variance, precision)
        return Diagonal(mean=self.mean, variance=variance)

    def with_root(self, mean: Sites, root: jax.Array) -> "Diagonal":
        """The mean-field optimum, which keeps the diagonal of the precision."""
        precision = jnp.sum(linalg.solve_lower(root, jnp.eye(len(root))) ** 2, axis=0)
        return Diagonal(mean=mean, variance=unflatten(1 / precision, mean))

    def sampler(self) -> "Diagonal":
        return self

    def deviation(self, noise: Sites) -> Sites:
        return jax.tree.map(lambda variance, e: jnp.sqrt(variance) * e, self.variance, noise)
