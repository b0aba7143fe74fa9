"""For each layer of a network, one covariance over its inputs, shared by its units.

Write a layer's weights as a matrix with a column for each unit, and its bias as one more row. The
columns are independent, and each has the covariance C. What cannot be the same for all units, such
as the curvature of a batch, is averaged over them.
"""

import dataclasses
from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp

from bnn_drift._math import kalman, linalg
from bnn_drift._math.diagonal import Diagonal
from bnn_drift._math.full import Full
from bnn_drift._math.gaussian import Gaussian, Prior, flatten, unflatten
from bnn_drift._math.last_layer import InParts, only, prior_of
from bnn_drift._util import Sites, pytree, static

_COLUMN = "column"


@dataclasses.dataclass(frozen=True)
class Wiring:
    """Where a layer's matrix lies among the sites."""

    site: str
    bias: str | None
    fan_in: int
    units: int
    units_first: bool
    """Whether the site holds the matrix's transpose."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.site,) if self.bias is None else (self.site, self.bias)

    @property
    def inputs(self) -> int:
        return self.fan_in + (self.bias is not None)

    def matrix(self, values: Sites) -> jax.Array:
        """Shape (inputs, units)."""
        weights = values[self.site].reshape(
            (self.units, -1) if self.units_first else (-1, self.units)
        )
        weights = weights.T if self.units_first else weights
        return weights if self.bias is None else jnp.vstack([weights, values[self.bias].ravel()])

    def sites(self, matrix: jax.Array, like: Sites) -> Sites:
        """Undo `matrix`."""
        weights = matrix[: self.fan_in]
        parts = weights.T if self.units_first else weights, matrix[-1]
        return {n: own.reshape(like[n].shape) for n, own in zip(self.names, parts, strict=False)}

    def column(self, values: Sites, like: Sites) -> Sites:
        """The mean over the units of what broadcasts against the sites."""
        if any(jnp.ndim(values[name]) for name in self.names):
            spread = {name: jnp.broadcast_to(values[name], like[name].shape) for name in self.names}
            return {_COLUMN: self.matrix(spread).mean(1)}
        is_weight = jnp.arange(self.inputs) < self.fan_in
        return {_COLUMN: jnp.where(is_weight, values[self.site], values[self.names[-1]])}

    def prior(self, prior: Prior) -> Prior:
        """A column's, as far as its covariance goes."""
        mean = {_COLUMN: jnp.zeros(self.inputs)}
        return Prior(mean=mean, variance=self.column(prior.variance, prior.mean))


def column_with(covariance: jax.Array) -> Full:
    return Full(mean={_COLUMN: jnp.zeros(len(covariance))}, covariance=covariance)


@pytree
class _Factor:
    root: jax.Array
    wiring: Wiring = static()

    def deviation(self, noise: Sites) -> Sites:
        return self.wiring.sites(self.root @ self.wiring.matrix(noise), noise)


@pytree
class Kronecker(Gaussian):
    """One layer."""

    column: Gaussian
    """Its covariance is C. Its mean means nothing."""
    wiring: Wiring = static()

    def _by_column(self, function: Callable[[jax.Array], jax.Array], rows: jax.Array) -> jax.Array:
        like, wiring = self.mean, self.wiring
        found = function(self._columns(rows)).reshape(len(rows), wiring.units, -1)
        return jax.vmap(lambda own: flatten(wiring.sites(own.T, like), like))(found)

    def _columns(self, rows: jax.Array) -> jax.Array:
        """From (n, P) to (n · units, inputs)."""
        matrices = jax.vmap(lambda row: self.wiring.matrix(unflatten(row, self.mean)))(rows)
        return matrices.mT.reshape(-1, self.wiring.inputs)

    def marginal_variance(self) -> Sites:
        variance = self.column.marginal_variance()[_COLUMN]
        return self.wiring.sites(jnp.tile(variance[:, None], self.wiring.units), self.mean)

    def drift(self, prior: Prior, forget: Sites) -> "Kronecker":
        column = self.column.drift(self.wiring.prior(prior), self.wiring.column(forget, self.mean))
        return dataclasses.replace(self, mean=self._drifted_mean(prior, forget), column=column)

    def multiply(self, rows: jax.Array) -> jax.Array:
        return self._by_column(self.column.multiply, rows)

    def times(self, vector: Sites) -> Sites:
        return self.wiring.sites(self.column.multiply(self.wiring.matrix(vector).T).T, self.mean)

    def solve(self, rows: jax.Array) -> jax.Array:
        return self._by_column(self.column.solve, rows)

    def rescaled(self, factor: jax.Array) -> "Kronecker":
        shared = jnp.sqrt(jnp.mean(self._columns(factor[None]) ** 2, axis=0))
        return dataclasses.replace(self, column=self.column.settled().rescaled(shared))

    def absorb(self, rows: jax.Array) -> "Kronecker":
        return self.absorb_inputs(self._columns(rows) / self.wiring.units**0.5)

    def absorb_inputs(self, rows: jax.Array, cross: jax.Array | None = None) -> "Kronecker":
        """Add ``rowsᵀ @ rows`` to the precision of every column. `cross` is ``rows @ C``."""
        covariance = kalman.shrink_covariance(self.column, rows, cross)
        return dataclasses.replace(self, column=column_with(covariance))

    def absorb_curvature(self, curvature: jax.Array) -> "Kronecker":
        """The same for a matrix of shape (inputs, inputs)."""
        root = self.column.root()
        gram = linalg.cholesky(jnp.eye(len(root)) + root.T @ curvature @ root)
        half = linalg.solve_lower(gram, root.T)
        return dataclasses.replace(self, column=column_with(half.T @ half))

    def sampler(self) -> _Factor:
        return _Factor(root=self.column.root(), wiring=self.wiring)


@pytree
class InLayers(InParts):
    variance: Sites
    """Of the sites outside the layers."""
    wirings: tuple[Wiring, ...] = static()

    def _column(self, wiring: Wiring) -> Gaussian:
        raise NotImplementedError

    def outside(self) -> Diagonal:
        return Diagonal(mean={n: self.mean[n] for n in self.variance}, variance=self.variance)

    def layers(self) -> list[Kronecker]:
        return [
            Kronecker(
                mean={name: self.mean[name] for name in own.names},
                column=self._column(own),
                wiring=own,
            )
            for own in self.wirings
        ]

    def parts(self) -> tuple[Gaussian, ...]:
        return (*self.layers(), *[self.outside()] * bool(self.variance))

    def _joined(self, parts: list[Gaussian]) -> "Layerwise":
        rest = parts[len(self.wirings) :]
        return Layerwise(
            mean={name: own for part in parts for name, own in part.mean.items()},
            variance=rest[0].marginal_variance() if rest else {},
            covariance={
                wiring.site: cast(Kronecker, part).column.matrix()
                for wiring, part in zip(self.wirings, parts, strict=False)
            },
            wirings=self.wirings,
        )

    def with_parts(self, layers: list[Kronecker], outside: Gaussian) -> "Layerwise":
        return self._joined([*layers, outside])

    def settled(self) -> "Layerwise":
        return self._joined(list(self.parts()))

    def absorb(self, rows: jax.Array) -> "Layerwise":
        return self._joined([part.absorb(own) for part, own in self._split(rows)])

    def rescaled(self, factor: jax.Array) -> "Layerwise":
        return self._joined([part.rescaled(own) for part, own in self._split(factor)])

    def sharpest_directions(self, most: int) -> jax.Array:
        """Each of its correlations holds in every unit, so a few directions would keep nothing."""
        return jnp.zeros((0, flatten(self.mean, self.mean).size))


@pytree
class Layerwise(InLayers):
    covariance: Sites
    """C, under the name of each layer's weights."""

    @classmethod
    def of(cls, belief: Gaussian, wirings: tuple[Wiring, ...]) -> "Layerwise":
        """With the belief's covariance within each unit, averaged over a layer's units."""
        mean, variance = belief.mean, belief.marginal_variance()

        def shared(wiring: Wiring) -> jax.Array:
            if not belief.is_dense_on(wiring.names):
                return jnp.diag(wiring.column(variance, mean)[_COLUMN])
            own = {name: mean[name] for name in wiring.names}
            block = belief.among(wiring.names)
            places = wiring.matrix(unflatten(jnp.arange(len(block)), own))
            return block[places[:, None], places].mean(-1)

        inside = {name for wiring in wirings for name in wiring.names}
        return cls(
            mean=mean,
            variance={name: own for name, own in variance.items() if name not in inside},
            covariance={wiring.site: shared(wiring) for wiring in wirings},
            wirings=wirings,
        )

    def _column(self, wiring: Wiring) -> Gaussian:
        return column_with(self.covariance[wiring.site])

    def drift(self, prior: Prior, forget: Sites) -> "_Drifted":
        outside = self.outside()
        outside = outside.drift(prior_of(prior, outside), only(forget, outside))
        return _Drifted(
            mean=self._drifted_mean(prior, forget),
            variance=outside.variance,
            columns={
                own.wiring.site: own.drift(prior_of(prior, own), only(forget, own)).column
                for own in self.layers()
            },
            wirings=self.wirings,
        )


@pytree
class _Drifted(InLayers):
    """Its matrices are left unformed, as a full covariance's are."""

    columns: dict[str, Gaussian]

    def _column(self, wiring: Wiring) -> Gaussian:
        return self.columns[wiring.site]
