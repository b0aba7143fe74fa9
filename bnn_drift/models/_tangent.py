"""A model's Jacobian at a mean: written out, or as products with it where it would not fit."""

from collections.abc import Collection
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from bnn_drift._likelihoods import Likelihood
from bnn_drift._math import flatten, matvec
from bnn_drift._util import PyTree, Sites, along_rows, normal_like, pytree

_COVARIANCE_PROBES = 16
_CURVATURE_PROBES = 4


class Differentiable(Protocol):
    """As much of a `Model` as its tangents and its structure need."""

    @property
    def likelihood(self) -> Likelihood: ...

    @property
    def template(self) -> Sites: ...

    @property
    def size(self) -> int: ...

    @property
    def structure(self) -> Any: ...

    def row_outputs(self, latents: Sites, row: PyTree) -> tuple[jax.Array, Sites]: ...

    def outputs(self, latents: Sites, x: PyTree) -> tuple[jax.Array, Sites]: ...

    def shield(self, x: PyTree, counted: jax.Array) -> PyTree: ...


@pytree
class Jacobian:
    eta: jax.Array
    """The outputs, shape (rows, K)."""
    unlearned: Sites
    matrix: jax.Array
    """Shape (rows · K, P)."""

    @classmethod
    def at(
        cls, model: Differentiable, mean: Sites, x: PyTree, names: Collection[str] | None = None
    ) -> "Jacobian":
        moving = {name: mean[name] for name in names or mean}

        def one_row(row: PyTree) -> tuple[jax.Array, Sites, jax.Array]:
            eta, pull, unlearned = jax.vjp(
                lambda at: model.row_outputs(mean | at, row), moving, has_aux=True
            )
            slopes = jax.vmap(lambda e: flatten(pull(e)[0], moving))(jnp.eye(len(eta)))
            return eta, unlearned, slopes

        eta, unlearned, slopes = jax.vmap(one_row)(x)
        return cls(eta=eta, unlearned=unlearned, matrix=slopes.reshape(eta.size, -1))

    def of_rows(self, counted: jax.Array) -> jax.Array:
        """The matrix, with zeros for rows that do not count and so need not be finite."""
        by_row = self.matrix.reshape(len(counted), -1)
        return jnp.where(along_rows(counted, by_row), by_row, 0).reshape(self.matrix.shape)


class Tangent(Protocol):
    @property
    def eta(self) -> jax.Array: ...

    @property
    def unlearned(self) -> Sites: ...

    def push(self, direction: Sites) -> jax.Array:
        """J d, shape (rows, K)."""
        ...

    def pull(self, weights: jax.Array) -> Sites:
        """Jᵀ w."""
        ...

    def covariance(self, variance: Sites, key: jax.Array) -> jax.Array:
        """Each row's J Σ Jᵀ, shape (rows, K, K)."""
        ...

    def curvature(self, whiten: jax.Array, key: jax.Array) -> Sites:
        """The diagonal of Jᵀ Wᵀ W J."""
        ...


class Linearization(Protocol):
    """What a tangent needs of a pass through the model, as a pytree that can be kept."""

    def on(self, model: Differentiable, x: PyTree, counted: jax.Array | None = None) -> Tangent:
        """The tangent, on the inputs of that pass. Rows that do not count cannot spoil it."""
        ...


@pytree
class Probed:
    """Any model's linearisation. Nothing of a pass can be kept but where it was made."""

    mean: Sites

    def on(self, model: Differentiable, x: PyTree, counted: jax.Array | None = None) -> Tangent:
        return ProbedTangent(model, self.mean, x if counted is None else model.shield(x, counted))


class ProbedTangent:
    """In all sites, or the named ones. Random probes estimate the quadratic forms without bias."""

    def __init__(
        self, model: Differentiable, mean: Sites, x: PyTree, names: Collection[str] | None = None
    ) -> None:
        self._mean = {name: mean[name] for name in names or mean}
        self.eta, self._push, self.unlearned = jax.linearize(
            lambda at: model.outputs(mean | at, x), self._mean, has_aux=True
        )

    def push(self, direction: Sites) -> jax.Array:
        return self._push({name: direction[name] for name in self._mean})

    def pull(self, weights: jax.Array) -> Sites:
        return jax.linear_transpose(self._push, self._mean)(weights)[0]

    def covariance(self, variance: Sites, key: jax.Array) -> jax.Array:
        def probe(key: jax.Array) -> jax.Array:
            noise = normal_like(key, self._mean)
            return self.push({name: jnp.sqrt(variance[name]) * e for name, e in noise.items()})

        # One at a time, so that memory stays that of a single pass.
        moves = jax.lax.map(probe, jax.random.split(key, _COVARIANCE_PROBES))
        return jnp.einsum("srk,srl->rkl", moves, moves) / _COVARIANCE_PROBES

    def curvature(self, whiten: jax.Array, key: jax.Array) -> Sites:
        def probe(total: Sites, key: jax.Array) -> tuple[Sites, None]:
            signs = jax.random.rademacher(key, self.eta.shape, self.eta.dtype)
            slope = self.pull(matvec(whiten.mT, signs))
            return jax.tree.map(lambda t, g: t + g * g / _CURVATURE_PROBES, total, slope), None

        zeros = jax.tree.map(jnp.zeros_like, self._mean)
        return jax.lax.scan(probe, zeros, jax.random.split(key, _CURVATURE_PROBES))[0]
