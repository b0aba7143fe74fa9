"""How far each coefficient must move to matter, judged by the rows so far."""

import jax
import jax.numpy as jnp
import optax

from bnn_drift._math import Shear
from bnn_drift._util import all_finite, pytree

_RECENT, _LONG = 200, 10_000
"""The rows over which a slope's size and centre are averaged, and those for its variance."""
_FEWEST = 8
"""A coefficient that fewer rows have touched does not drift yet."""
_WILD = 30.0
"""In root mean squares. One absurd input must not freeze its coefficient."""
_STEADY, _CONSTANT, _DENSE = 1e-2, 1e-11, 0.99
"""A slope's variance over its square, in an intercept and from rounding; a share of the rows."""


@pytree
class Units:
    """Running statistics of the slopes of a row's K outputs in the P latents."""

    rows: jax.Array
    touched: jax.Array
    """How many rows have had a slope in each latent, shape (P,)."""
    weight: jax.Array
    """Each output's Fisher information, shape (K,)."""
    square: jax.Array
    """The mean square slope among the rows that touched the latent. Shape (K, P), as below."""
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def unknown(cls, outputs: int, size: int) -> "Units":
        blank = jnp.zeros((outputs, size))
        return cls(
            rows=jnp.zeros(()),
            touched=jnp.zeros(size),
            weight=jnp.zeros(outputs),
            square=blank,
            mean=blank,
            variance=blank,
        )

    def after(self, slopes: jax.Array, weights: jax.Array, observed: jax.Array) -> "Units":
        """Take in slopes of shape (rows, K, P), and informations of shape (rows, K)."""
        known = (self.touched >= _FEWEST) & (self.square > 0)
        limit = jnp.where(known, _WILD * jnp.sqrt(self.square), jnp.inf)
        counts = observed[:, None, None]
        slopes = jnp.where(counts, jnp.clip(slopes, -limit, limit), 0)
        rows, touched = jnp.sum(observed), jnp.sum(jnp.any(slopes != 0, axis=1), axis=0)

        mean = _average(self.mean, slopes.sum(0), rows, self.rows, _RECENT)
        spread = jnp.where(counts, (slopes - mean) * (slopes - self.mean), 0).sum(0)
        following = Units(
            rows=self.rows + rows,
            touched=self.touched + touched,
            weight=_average(self.weight, weights.sum(0), rows, self.rows, _RECENT),
            square=_average(self.square, jnp.sum(slopes**2, 0), touched, self.touched, _RECENT),
            mean=mean,
            variance=_average(self.variance, jnp.maximum(spread, 0), rows, self.rows, _LONG),
        )
        return optax.tree.where(all_finite(following), following, self)

    def intercepts(self) -> jax.Array:
        """For each output, which latent has the steadiest slope, if any has one. Shape (K, P)."""
        unsteady = jnp.where(self.mean != 0, self.variance / self.mean**2, jnp.inf)
        is_best = jnp.argmin(unsteady, axis=1)[:, None] == jnp.arange(len(self.touched))
        return is_best & (unsteady < _STEADY)

    def _centres(self) -> jax.Array:
        """Which slopes are taken from their mean. A dummy's is left at its zero."""
        intercepts, dense = self.intercepts(), self.touched >= _DENSE * self.rows
        first = ~jnp.any(intercepts & (jnp.cumsum(intercepts, axis=0) > 1), axis=1)
        return (intercepts.any(1) & first)[:, None] & dense & ~intercepts.any(0)

    def shear(self) -> Shear:
        """The change of coordinates that makes each intercept the output at the mean inputs."""
        intercepts = self.intercepts()
        slope = jnp.sum(jnp.where(intercepts, self.mean, 0), axis=1, keepdims=True)
        centre = jnp.where(self._centres(), self.mean / slope, 0)
        return Shear(onto=intercepts.astype(float), centre=centre)

    def information(self, centred: jax.Array) -> jax.Array:
        """A row's Fisher information about each latent, or infinity where that is not known."""
        varying = jnp.where(self.variance > _CONSTANT * self.square, self.variance, 0)
        squares = jnp.where(centred & self._centres(), varying, self.square)
        total = jnp.sum(self.weight[:, None] * squares, axis=0)
        return jnp.where((self.touched >= _FEWEST) & (total > 0), total, jnp.inf)


def _average(
    old: jax.Array, total: jax.Array, new: jax.Array, had: jax.Array, most: int
) -> jax.Array:
    """A running mean, after `new` values with this total. Up to `most` earlier ones count."""
    return old + (total - new * old) / jnp.maximum(jnp.minimum(had, most) + new, 1)
