"""What all covariance structures have in common."""

import dataclasses
from collections.abc import Collection
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._math import kernel, lapack, linalg
from bnn_drift._util import Sites, pytree


def flatten(values: Sites, like: Sites) -> jax.Array:
    """Broadcast each site to its shape in `like`, and join them in the order of their names."""
    return jnp.concatenate(
        [jnp.broadcast_to(values[name], like[name].shape).ravel() for name in sorted(like)]
    )


def unflatten(vector: jax.Array, like: Sites) -> Sites:
    """Undo `flatten`."""
    names = sorted(like)
    parts = jax.lax.split(vector, [like[name].size for name in names])
    return {name: part.reshape(like[name].shape) for name, part in zip(names, parts, strict=True)}


def positions(names: Collection[str], like: Sites) -> np.ndarray:
    """Where `flatten` puts the entries of the named sites."""
    order = sorted(like)
    return np.flatnonzero(np.repeat([n in names for n in order], [like[n].size for n in order]))


@pytree
class Shear:
    """The coordinates φ = θ + ontoᵀ centre θ, in which K latents take in some of the others.

    Both matrices have shape (K, P). Vectors lie along the last axis of what the methods take.
    """

    onto: jax.Array
    centre: jax.Array

    def apply(self, vectors: jax.Array, sign: float = 1.0) -> jax.Array:
        """To φ or, with the sign −1, back."""
        amounts = jnp.sum(vectors[..., None, :] * self.centre, axis=-1)
        return vectors + sign * linalg.matvec(self.onto.T, amounts)

    def times(self, factor: jax.Array) -> "Shear":
        return Shear(onto=self.onto, centre=factor * self.centre)

    def transposed(self) -> "Shear":
        return Shear(onto=self.centre, centre=self.onto)

    def variance(self, variance: jax.Array) -> jax.Array:
        """That of each φ, for independent θ."""
        return Shear(onto=self.onto, centre=self.centre**2).apply(variance)


@pytree
class Prior:
    """The kernel's stationary law. Variances need only broadcast against the means."""

    mean: Sites
    variance: Sites
    shear: Shear | None = None
    """The coordinates in which the kernel acts. Only a square-root covariance can follow it."""


class Passing:
    """One pass through the kernel: θ′ = θ − lose(θ − μ₀) + noise(e), on vectors of length P."""

    def __init__(self, prior: Prior, forget: Sites, like: Sites) -> None:
        self._shear, self._lost, self._centre = prior.shear, flatten(forget, like), prior.mean
        variance = flatten(prior.variance, like)
        variance = variance if prior.shear is None else prior.shear.variance(variance)
        self._scale = jnp.sqrt(kernel.renewed(self._lost) * variance)

    def _map(self, vectors: jax.Array, sign: float, transposed: bool = False) -> jax.Array:
        if self._shear is None:
            return vectors
        return (self._shear.transposed() if transposed else self._shear).apply(vectors, sign)

    def lose(self, vectors: jax.Array, transposed: bool = False) -> jax.Array:
        sign = -1.0 if transposed else 1.0
        return self._map(self._lost * self._map(vectors, sign, transposed), -sign, transposed)

    def noise(self, normals: jax.Array) -> jax.Array:
        return self._map(self._scale * normals, -1.0)

    def fresh(self, vectors: jax.Array) -> jax.Array:
        """The noise's covariance times each vector."""
        return self.noise(self._scale * self._map(vectors, -1.0, transposed=True))

    def pull(self, mean: Sites) -> jax.Array:
        """What a mean loses."""
        return self.lose(flatten(mean, mean) - flatten(self._centre, mean))


class Sampler(Protocol):
    """A factorised covariance, as a pytree, from which many draws can be taken."""

    def deviation(self, noise: Sites) -> Sites:
        """Turn standard normals into a draw minus the mean."""
        ...


@pytree
class Gaussian:
    """N(mean, Σ) over P parameters."""

    mean: Sites

    def marginal_variance(self) -> Sites:
        """The diagonal of Σ."""
        raise NotImplementedError

    def drift(self, prior: Prior, forget: Sites) -> "Gaussian":
        """Push the belief through the kernel with γ = 1 − `forget`."""
        raise NotImplementedError

    def settled(self) -> "Gaussian":
        """The same belief, with any pending drift applied, in the form that a state stores."""
        return self

    def multiply(self, rows: jax.Array) -> jax.Array:
        """``rows @ Σ`` for rows of shape (n, P)."""
        raise NotImplementedError

    def times(self, vector: Sites) -> Sites:
        """Σ times a vector."""
        return unflatten(self.multiply(flatten(vector, self.mean)[None])[0], self.mean)

    def solve(self, rows: jax.Array) -> jax.Array:
        """``rows @ Σ⁻¹``."""
        root = self.root()
        return linalg.solve_lower(root, linalg.solve_lower(root, rows.T), transpose=True).T

    def rescaled(self, factor: jax.Array) -> "Gaussian":
        """The belief whose deviations from the mean are `factor`, of shape (P,), times these."""
        raise NotImplementedError

    def absorb(self, rows: jax.Array) -> "Gaussian":
        """Add ``rowsᵀ @ rows`` to the precision, as far as the structure can hold it."""
        raise NotImplementedError

    def with_root(self, mean: Sites, root: jax.Array) -> "Gaussian":
        """The posterior N(mean, root rootᵀ) that grew out of this belief, in the same structure."""
        # Its precision is this one's plus rowsᵀ rows, as far as that is not negative.
        before = self.root()
        ratio = linalg.solve_lower(root, before)
        gain, directions = lapack.eigh(ratio.T @ ratio)
        whitened = directions * jnp.sqrt(jnp.maximum(gain - 1, 0))
        rows = linalg.solve_lower(before, whitened, transpose=True).T
        return dataclasses.replace(self.absorb(rows), mean=mean)

    def sampler(self) -> Sampler:
        raise NotImplementedError

    def matrix(self) -> jax.Array:
        """Σ, shape (P, P)."""
        return self.multiply(jnp.eye(flatten(self.mean, self.mean).size))

    def root(self) -> jax.Array:
        """A lower triangular (P, P) factor of Σ."""
        return linalg.cholesky(self.matrix())

    def is_dense_on(self, names: Collection[str]) -> bool:
        """Whether it holds these sites' covariance as a matrix, so that `among` is affordable."""
        return False

    def among(self, names: Collection[str]) -> jax.Array:
        """The part of Σ that belongs to the named sites."""
        own = positions(names, self.mean)
        return self.matrix()[own][:, own]

    def sharpest_directions(self, most: int) -> jax.Array:
        """V, of shape (≤ most, P), such that (I + VᵀV)⁻¹ has about the correlations of Σ."""
        root = self.root()
        unit_root = root / jnp.linalg.norm(root, axis=1, keepdims=True)
        spreads, directions = lapack.eigh(unit_root @ unit_root.T)
        count = min(most, len(root) - 1)
        spreads = jnp.maximum(spreads, linalg.rounding(len(root)))
        # The other directions are left alike, with their mean variance.
        gain = jnp.maximum(jnp.mean(spreads[count:]) / spreads[:count] - 1, 0)
        return (directions[:, :count] * jnp.sqrt(gain)).T

    def _drifted_mean(self, prior: Prior, forget: Sites) -> Sites:
        return jax.tree.map(kernel.push_mean, self.mean, prior.mean, forget)
