"""What the iterative solve needs of a covariance Σ, given a tangent J that is not written out."""

import dataclasses
from typing import Any, cast

import jax
import jax.numpy as jnp
import optax

from bnn_drift._math import Diagonal, Gaussian, InLayers, Kronecker, LastLayer, kalman, linalg
from bnn_drift._util import PyTree, Sites, add_up, where_rows
from bnn_drift.models import Model, Tangent


@dataclasses.dataclass(frozen=True)
class Products:
    """For a diagonal covariance. Each temperature `lam` is a dict by site."""

    model: Model
    belief: Gaussian
    linear: Tangent
    x: PyTree

    def covariance(self, key: Any) -> jax.Array:
        """Each row's J Σ Jᵀ."""
        return self.linear.covariance(self.belief.marginal_variance(), key)

    def tempered_covariance(self, lam: Sites, key: Any) -> jax.Array:
        """The same for Σ / λ. Only a diagonal covariance has more than one temperature."""
        if not isinstance(self.belief, Diagonal):
            return self.covariance(key) / lam[min(lam)]
        return self.linear.covariance(jax.tree.map(jnp.divide, self.belief.variance, lam), key)

    def step(self, c: jax.Array) -> Sites:
        """Σ Jᵀ c."""
        return self.belief.times(self.linear.pull(c))

    def absorb(self, whiten: jax.Array, observed: jax.Array, lam: Sites, key: Any) -> Gaussian:
        """Add JᵀWᵀWJ / λ to the precision."""
        return self._absorb_into(cast(Diagonal, self.belief), whiten, lam, key)

    def _absorb_into(self, part: Diagonal, whiten: jax.Array, lam: Sites, key: Any) -> Diagonal:
        curvature = self.linear.curvature(whiten, key)
        return part.add_precision({name: curvature[name] / lam[name] for name in part.mean})

    def _covariance_from(self, part: Diagonal, key: Any) -> jax.Array:
        return self.linear.covariance(optax.tree.zeros_like(self.belief.mean) | part.variance, key)


@dataclasses.dataclass(frozen=True)
class _LastLayer(Products):
    belief: LastLayer

    def _slopes(self) -> jax.Array:
        """Shape (rows, K, the block's size)."""
        found = self.model.jacobian(self.belief.mean, self.x, self.belief.parts()[1].mean)
        return found.matrix.reshape(*found.eta.shape, -1)

    def covariance(self, key: Any) -> jax.Array:
        (outside, block), slopes = self.belief.parts(), self._slopes()
        cross = block.multiply(slopes.reshape(-1, slopes.shape[-1])).reshape(slopes.shape)
        return self._covariance_from(outside, key) + linalg.inner(cross, slopes)

    def absorb(self, whiten: jax.Array, observed: jax.Array, lam: Sites, key: Any) -> Gaussian:
        (outside, block), slopes = self.belief.parts(), where_rows(observed, self._slopes(), 0)
        rows = kalman.whiten_rows(whiten, slopes.reshape(-1, slopes.shape[-1]))
        block = block.absorb(rows / jnp.sqrt(lam[min(block.mean)]))
        return LastLayer.of(self._absorb_into(outside, whiten, lam, key), block)


@dataclasses.dataclass(frozen=True)
class _InLayers(Products):
    belief: InLayers
    layers: list["_AtOnePosition | _AtManyPositions"]

    def covariance(self, key: Any) -> jax.Array:
        terms = [layer.covariance() for layer in self.layers]
        if self.belief.variance:
            terms.append(self._covariance_from(self.belief.outside(), key))
        return add_up(terms)

    def step(self, c: jax.Array) -> Sites:
        pull = self.linear.pull(c)
        found = {name: own * pull[name] for name, own in self.belief.variance.items()}
        for layer in self.layers:
            found |= layer.step(c, pull)
        return found

    def absorb(self, whiten: jax.Array, observed: jax.Array, lam: Sites, key: Any) -> Gaussian:
        tempered = whiten / jnp.sqrt(lam[min(lam)])
        layers = [layer.absorb(tempered) for layer in self.layers]
        outside = self._absorb_into(self.belief.outside(), whiten, lam, key)
        return self.belief.with_parts(layers, outside)


class _AtOnePosition:
    """A row's Jacobian is inputs ⊗ sensitivities, so C enters only as inputs @ C, once."""

    def __init__(self, layer: Kronecker, inputs: jax.Array, sensitivity: jax.Array) -> None:
        self._layer, self._inputs, self._sensitivity = layer, inputs[:, 0], sensitivity[:, :, 0]
        self._cross = layer.column.multiply(self._inputs)

    def covariance(self) -> jax.Array:
        novelty = jnp.sum(self._cross * self._inputs, axis=1)
        return novelty[:, None, None] * linalg.inner(self._sensitivity, self._sensitivity)

    def step(self, c: jax.Array, pull: Sites) -> Sites:
        sums = linalg.fold(jnp.add, c[..., None] * self._sensitivity, 1)
        return self._layer.wiring.sites(linalg.matmul(self._cross.T, sums), self._layer.mean)

    def absorb(self, whiten: jax.Array) -> Kronecker:
        squares = linalg.matmul(whiten, self._sensitivity) ** 2
        weight = jnp.sqrt(jnp.mean(linalg.fold(jnp.add, squares, 1), axis=1, keepdims=True))
        return self._layer.absorb_inputs(weight * self._inputs, weight * self._cross)


class _AtManyPositions:
    """Its Jacobian is formed for one row at a time."""

    def __init__(self, layer: Kronecker, patches: jax.Array, sensitivity: jax.Array) -> None:
        self._layer, self._rows = layer, (patches, sensitivity)

    def covariance(self) -> jax.Array:
        def of_row(row: tuple[jax.Array, jax.Array]) -> jax.Array:
            slopes = jnp.einsum("ti,ktu->kui", *row)
            cross = self._layer.column.multiply(slopes.reshape(-1, slopes.shape[-1]))
            return linalg.inner(cross.reshape(len(slopes), -1), slopes.reshape(len(slopes), -1))

        return jax.lax.map(of_row, self._rows)

    def step(self, c: jax.Array, pull: Sites) -> Sites:
        return self._layer.times(pull)

    def absorb(self, whiten: jax.Array) -> Kronecker:
        def add_row(total: jax.Array, row: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
            slopes = jnp.einsum("ti,ktu->kui", row[0], jnp.tensordot(row[2], row[1], 1))
            return total + jnp.einsum("kui,kuj->ij", slopes, slopes), None

        wiring = self._layer.wiring
        total, _ = jax.lax.scan(add_row, jnp.zeros((wiring.inputs,) * 2), (*self._rows, whiten))
        return self._layer.absorb_curvature(total / wiring.units)


def products(model: Model, belief: Gaussian, linear: Any, x: PyTree) -> Products:
    if isinstance(belief, InLayers):
        layers = []
        for layer in belief.layers():
            inputs, sensitivity = linear.factors(layer.wiring.site)
            kind = _AtOnePosition if inputs.shape[1] == 1 else _AtManyPositions
            layers.append(kind(layer, inputs, sensitivity))
        return _InLayers(model, belief, linear, x, layers)
    if isinstance(belief, LastLayer):
        return _LastLayer(model, belief, linear, x)
    return Products(model, belief, linear, x)
