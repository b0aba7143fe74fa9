"""A member's covariance through one step, kept as changes that are applied in a single pass."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np


@dataclasses.dataclass(frozen=True, kw_only=True)
class Covariance:
    """It is factor·joint·factor, plus rates·kernel, plus `terms`, plus a diagonal.

    Vectors cover all the states. Beyond the joint ones, only the diagonal is kept.
    """

    joint: jax.Array
    factor: jax.Array
    kernel: np.ndarray
    rates: jax.Array
    diagonal: jax.Array
    terms: tuple[tuple[jax.Array, jax.Array], ...] = ()
    """Each pair a, b adds a bᵀ + b aᵀ to the joint states' part."""

    def times(self, vector: jax.Array) -> jax.Array:
        size = len(self.joint)
        head, factor = vector[:size], self.factor[:size]
        found = factor * (self.joint * (factor * head)).sum(axis=1)
        found += self.rates[:size] * (self.kernel @ head)
        for a, b in self.terms:
            found += a * (b @ head) + b * (a @ head)
        return jnp.pad(found, (0, len(vector) - size)) + self.diagonal * vector

    def plus(self, a: jax.Array, b: jax.Array) -> "Covariance":
        size = len(self.joint)
        return dataclasses.replace(self, terms=(*self.terms, (a[:size], b[:size])))

    def settled(self, added: jax.Array, removed: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The joint matrix and the other variances, plus a diagonal and less an outer product."""
        size, diagonal = len(self.joint), self.diagonal + added
        found = jnp.outer(self.factor[:size], self.factor[:size]) * self.joint
        found += self.rates[:size, None] * self.kernel + np.eye(size) * diagonal[:size]
        found += sum(jnp.outer(a, b) + jnp.outer(b, a) for a, b in self.terms)
        return found - jnp.outer(removed[:size], removed[:size]), (diagonal - removed**2)[size:]
