"""A layered model's tangent: a row's Jacobian in a layer is patchesᵀ @ sensitivities.

So a backward pass for each output, which stops at the layers' sums, gives the curvature exactly.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from bnn_drift._math import linalg
from bnn_drift._util import PyTree, Sites, add_up, along_rows, count_rows, pytree, static
from bnn_drift.models._layers.graph import Graph
from bnn_drift.models._layers.layer import Layer
from bnn_drift.models._tangent import Differentiable, ProbedTangent

_MOST_WRITTEN_OUT = 2**23
"""Slopes in the sites outside the layers. The largest sites beyond it are left to probes."""


def _layers_of(model: Differentiable) -> dict[str, Layer]:
    return {layer.site: layer for layer in model.structure.layers}


@pytree
class Pass:
    """What the backward passes leave behind. It names layers by their sites, and holds no code."""

    eta: jax.Array
    unlearned: Sites
    inputs: Sites
    """Of each layer with one position, shape (rows, fan-in)."""
    sensitivity: jax.Array
    """How the outputs move with those layers' sums and the written sites: (rows, K, units).

    One array, since small products cost by their number more than by their size.
    """
    shared: dict[str, tuple[jax.Array, jax.Array]]
    """Of each large layer with more, the patches and sensitivities (rows, K, positions, units)."""
    small: dict[str, tuple[jax.Array, jax.Array]]
    """The same of the other layers, whose slopes are written out."""
    mean: Sites | None
    """Where the pass was made, if any site is left to probes."""
    written: tuple[str, ...] = static()
    probed: tuple[str, ...] = static()

    @classmethod
    def through(cls, model: Differentiable, graph: Graph, mean: Sites, x: PyTree) -> "Pass":
        layers, outputs = _layers_of(model), model.likelihood.size
        inside = {name for layer in layers.values() for name in layer.sites}
        others, probed = _small_and_large(model, set(mean) - inside, count_rows(x))

        def nudged(nudges: Sites, others: Sites, row: PyTree) -> PyTree:
            patches = {}

            def edit(layer: Layer) -> Callable[..., jax.Array]:
                def add_nudge(read: Callable[[Any], jax.Array], sums: jax.Array) -> jax.Array:
                    patches[layer.site] = layer.patches(read(layer.input))
                    return sums + layer.as_output(nudges[layer.site])

                return add_nudge

            edits = {layer.output: edit(layer) for layer in layers.values()}
            eta, unlearned = graph.run(mean | others, row, edits)
            return eta, (eta, unlearned, patches)

        zeros = {name: jnp.zeros((own.positions, own.units)) for name, own in layers.items()}
        backwards = jax.vmap(jax.jacrev(nudged, (0, 1), has_aux=True), (None, None, 0))
        (sums, written), (eta, unlearned, patches) = backwards(
            zeros, {name: mean[name] for name in others}, x
        )
        inputs, shared, small = {}, {}, {}
        for name, layer in sorted(layers.items()):
            factors = layer.positions * (layer.fan_in + outputs * layer.units)
            if layer.positions == 1:
                inputs[name] = patches[name][:, 0]
            elif factors < outputs * layer.fan_in * layer.units:
                shared[name] = patches[name], sums[name]
            else:
                small[name] = patches[name], sums[name]
                slopes = jax.vmap(_row_slopes)(patches[name], sums[name])
                written[name] = jax.vmap(jax.vmap(layer.as_site))(slopes)
        blocks = [sums[name] for name in inputs] + list(written.values())
        blocks = [block.reshape(*eta.shape, -1) for block in blocks]
        return cls(
            eta=eta,
            unlearned=unlearned,
            inputs=inputs,
            sensitivity=jnp.concatenate(blocks or [jnp.zeros((*eta.shape, 0))], axis=-1),
            shared=shared,
            small=small,
            mean=mean if probed else None,
            written=tuple(written),
            probed=tuple(probed),
        )

    def on(
        self, model: Differentiable, x: PyTree, counted: jax.Array | None = None
    ) -> "LayeredTangent":
        layers, kept = _layers_of(model), self
        if counted is not None and not model.structure.tame:
            factors = {n: getattr(self, n) for n in ("inputs", "sensitivity", "shared", "small")}
            clean = jax.tree.map(lambda a: jnp.where(along_rows(counted, a), a, 0), factors)
            kept, x = dataclasses.replace(self, **clean), model.shield(x, counted)
        parts: list[Any] = [_Shared(layers[name], *own) for name, own in kept.shared.items()]
        if kept.sensitivity.size:
            parts.append(_Factored(model, kept))
        if self.mean is not None:
            parts.append(ProbedTangent(model, self.mean, x, self.probed))
        return LayeredTangent(self.eta, self.unlearned, parts, layers, kept)


def _small_and_large(
    model: Differentiable, names: set[str], rows: int
) -> tuple[list[str], list[str]]:
    ordered = sorted(names, key=lambda name: (model.template[name].size, name))
    room, count = _MOST_WRITTEN_OUT // (rows * model.likelihood.size), 0
    for name in ordered:
        room -= model.template[name].size
        count += room >= 0
    return ordered[:count], ordered[count:]


def _row_slopes(patches: jax.Array, sensitivity: jax.Array) -> jax.Array:
    """One row's Jacobian in a layer's matrix, shape (K, fan-in, units)."""
    return jnp.einsum("ti,ktu->kiu", patches, sensitivity)


@dataclasses.dataclass(frozen=True)
class LayeredTangent:
    """The sum of parts, each of which is the tangent in some of the sites."""

    eta: jax.Array
    unlearned: Sites
    parts: list[Any]
    layers: dict[str, Layer]
    kept: Pass

    def factors(self, site: str) -> tuple[jax.Array, jax.Array]:
        """A layer's inputs (rows, positions, ·) and sensitivities (rows, K, positions, units)."""
        layer, kept = self.layers[site], self.kept
        if site not in kept.inputs:
            patches, sensitivity = (kept.shared | kept.small)[site]
            return layer.as_wired(patches), sensitivity
        start = sum(self.layers[name].units for name in kept.inputs if name < site)
        sensitivity = kept.sensitivity[:, :, None, start : start + layer.units]
        return layer.as_wired(kept.inputs[site][:, None]), sensitivity

    def push(self, direction: Sites) -> jax.Array:
        return add_up(part.push(direction) for part in self.parts)

    def pull(self, weights: jax.Array) -> Sites:
        return {name: own for part in self.parts for name, own in part.pull(weights).items()}

    def covariance(self, variance: Sites, key: jax.Array) -> jax.Array:
        return add_up(part.covariance(variance, key) for part in self.parts)

    def curvature(self, whiten: jax.Array, key: jax.Array) -> Sites:
        found = [part.curvature(whiten, key) for part in self.parts]
        return {name: own for sites in found for name, own in sites.items()}


class _Factored:
    """Layers with one position, whose Jacobian is input ⊗ sensitivity, and the written sites."""

    def __init__(self, model: Differentiable, kept: Pass) -> None:
        layers = _layers_of(model)
        self._layers = [(layers[name], kept.inputs[name]) for name in sorted(kept.inputs)]
        self._written, self._sensitivity = kept.written, kept.sensitivity
        self._shapes = {name: site.shape for name, site in model.template.items()}

    def _to_units(self, values: Sites, power: int) -> jax.Array:
        """Apply the layers' weights to their inputs, or to the inputs' squares."""
        sums = [
            layer.product(given**power, layer.matrix(values[layer.site]), power)
            + (values[layer.bias].ravel() if layer.bias else 0)
            for layer, given in self._layers
        ]
        rows = len(self._sensitivity)
        sums += [jnp.tile(values[name].ravel(), (rows, 1)) for name in self._written]
        return jnp.concatenate(sums, axis=-1)

    def _from_units(self, values: jax.Array, power: int) -> Sites:
        """The transpose of `_to_units`."""
        widths = [layer.units for layer, _ in self._layers]
        widths += [math.prod(self._shapes[name]) for name in self._written]
        totals = jax.lax.split(jnp.ones(len(values)) @ values, widths)
        names = [*(layer.bias for layer, _ in self._layers), *self._written]
        found = {n: t.reshape(self._shapes[n]) for n, t in zip(names, totals, strict=True) if n}
        for (layer, given), part in zip(
            self._layers, jax.lax.split(values, widths, 1), strict=False
        ):
            found[layer.site] = layer.as_site(layer.product((given**power).T, part, power))
        return found

    def push(self, direction: Sites) -> jax.Array:
        return linalg.matvec(self._sensitivity, self._to_units(direction, 1))

    def pull(self, weights: jax.Array) -> Sites:
        return self._from_units(linalg.fold(jnp.add, weights[..., None] * self._sensitivity, 1), 1)

    def covariance(self, variance: Sites, key: jax.Array) -> jax.Array:
        scaled = self._sensitivity * self._to_units(variance, 2)[:, None]
        return linalg.inner(scaled, self._sensitivity)

    def curvature(self, whiten: jax.Array, key: jax.Array) -> Sites:
        squares = linalg.matmul(whiten, self._sensitivity) ** 2
        return self._from_units(linalg.fold(jnp.add, squares, 1), 2)


@dataclasses.dataclass(frozen=True)
class _Shared:
    """A layer whose positions share its weights. Its Jacobian is formed for one row at a time."""

    layer: Layer
    patches: jax.Array
    sensitivity: jax.Array

    def push(self, direction: Sites) -> jax.Array:
        sums = self.layer.product(self.patches, self.layer.matrix(direction[self.layer.site]))
        return jnp.einsum("rktu,rtu->rk", self.sensitivity, sums)

    def pull(self, weights: jax.Array) -> Sites:
        sums = jnp.einsum("rktu,rk->rtu", self.sensitivity, weights)
        return {self.layer.site: self.layer.as_site(jnp.einsum("rti,rtu->iu", self.patches, sums))}

    def covariance(self, variance: Sites, key: jax.Array) -> jax.Array:
        scale = jnp.sqrt(self.layer.matrix(variance[self.layer.site]))

        def of_row(row: tuple[jax.Array, jax.Array]) -> jax.Array:
            moves = (_row_slopes(*row) * scale).reshape(len(row[1]), -1)
            return linalg.inner(moves, moves)

        return jax.lax.map(of_row, (self.patches, self.sensitivity))

    def curvature(self, whiten: jax.Array, key: jax.Array) -> Sites:
        def add_row(total: jax.Array, row: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
            slopes = _row_slopes(row[0], jnp.tensordot(row[2], row[1], 1))
            return total + linalg.fold(jnp.add, slopes**2, 0), None

        zeros = jnp.zeros((self.layer.fan_in, self.layer.units))
        total, _ = jax.lax.scan(add_row, zeros, (self.patches, self.sensitivity, whiten))
        return {self.layer.site: self.layer.as_site(total)}
