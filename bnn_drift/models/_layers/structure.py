"""A model with layers: exact curvature, and noise that each row draws for itself."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from bnn_drift._math import SMALLEST_VARIANCE
from bnn_drift._util import PyTree, Sites, count_rows
from bnn_drift.models._jaxprs import bodies
from bnn_drift.models._layers.finding import find_layers
from bnn_drift.models._layers.graph import Graph
from bnn_drift.models._layers.layer import Layer
from bnn_drift.models._layers.tangent import Pass
from bnn_drift.models._structure import GENERAL, Structure
from bnn_drift.models._tangent import Differentiable, Linearization

_MOST_OUTPUTS, _MOST_SENSITIVITIES = 128, 2**26
"""The tangent holds a backward pass for each output of each row."""
_ARITHMETIC = {"add", "sub", "mul", "neg", "max", "min", "tanh", "logistic", "dot_general", "eq"}
_RESHAPING = {"reshape", "squeeze", "transpose", "broadcast_in_dim", "convert_element_type", "copy"}
_TAME = frozenset({*_ARITHMETIC, *_RESHAPING, "select_n", "slice", "split", "concatenate"})
"""Operations whose values and slopes are finite wherever their operands are."""


def structure_of(graph: Graph) -> Structure:
    layers = find_layers(graph)
    return Layered(graph, layers) if layers else GENERAL


def _operations(equations: list[Any]) -> Iterator[str]:
    for equation in equations:
        if equation.primitive.name in ("jit", "custom_jvp_call"):
            yield from _operations(bodies(equation)[0][0].eqns)
        else:
            yield equation.primitive.name


@dataclasses.dataclass(frozen=True, eq=False)
class Layered(Structure):
    graph: Graph
    layers: tuple[Layer, ...]

    @functools.cached_property
    def tame(self) -> bool:
        graph = self.graph
        return _TAME.issuperset(_operations(list(filter(graph.sees_inputs, graph.equations))))

    def floats_in_a_row(self, model: Differentiable) -> int:
        others = sum(site.size for site in self._others(model.template).values())
        return model.likelihood.size * (others + self._activations)

    @property
    def _activations(self) -> int:
        return sum(layer.positions * (layer.fan_in + layer.units) for layer in self.layers)

    def can_factor(self, model: Differentiable, rows: int) -> bool:
        outputs, sums = model.likelihood.size, sum(own.output.aval.size for own in self.layers)
        return outputs <= _MOST_OUTPUTS and rows * outputs * sums <= _MOST_SENSITIVITIES

    def linearize(
        self, model: Differentiable, mean: Sites, x: PyTree, factored: bool = False
    ) -> Linearization:
        if factored or self.can_factor(model, count_rows(x)):
            return Pass.through(model, self.graph, mean, x)
        return super().linearize(model, mean, x)

    def _others(self, sites: Sites) -> Sites:
        """The sites outside the layers, such as a noise scale."""
        inside = {name for layer in self.layers for name in layer.sites}
        return {name: value for name, value in sites.items() if name not in inside}

    def _drawn_once(self, sites: Sites) -> Sites:
        shared = {own.site: sites[own.site] for own in self.layers if own.positions > 1}
        return self._others(sites) | shared

    def noise_shapes(self, mean: Sites, rows: int) -> list[tuple[int, ...]]:
        # Rows lead, so that padding a batch leaves the noise of its real rows as it was.
        units = [(rows, layer.units) for layer in self.layers]
        return super().noise_shapes(self._drawn_once(mean), rows) + units

    def outputs_given(
        self, model: Differentiable, mean: Sites, variance: Sites, x: PyTree, noise: list[jax.Array]
    ) -> tuple[jax.Array, Sites]:
        """Local reparameterisation: every row keeps its law, but rows no longer share one θ."""
        once, by_row = noise[: -len(self.layers)], noise[-len(self.layers) :]
        normals = dict(zip(sorted(self._drawn_once(mean)), once, strict=True))
        deviations = {name: jnp.sqrt(variance[name]) * e for name, e in normals.items()}
        latents = mean | {n: mean[n] + own for n, own in self._others(deviations).items()}

        def draw_sums(layer: Layer, e: jax.Array, read: Callable[..., Any], sums: Any) -> jax.Array:
            given = read(layer.input)
            if layer.positions == 1:
                spread = layer.apply(given * given, variance[layer.site]) + SMALLEST_VARIANCE
                spread += layer.as_output(variance[layer.bias]) if layer.bias else 0
                return sums + jnp.sqrt(spread) * layer.as_output(e)
            # Positions share their weights, so independent sums would be too calm once pooled.
            # Each row flips the sign of each unit's draw instead (Wen et al., 2018). The second
            # factor keeps an antithetic draw from flipping twice.
            signs = jnp.sign(e * normals[layer.site].ravel()[0])
            signs = layer.as_output(jnp.tile(signs, (layer.positions, 1)))
            return sums + signs * layer.apply(given, deviations[layer.site])

        def one_row(row: PyTree, own: list[jax.Array]) -> tuple[jax.Array, Sites]:
            pairs = zip(self.layers, own, strict=True)
            edits = {layer.output: functools.partial(draw_sums, layer, e) for layer, e in pairs}
            return self.graph.run(latents, row, edits)

        return jax.vmap(one_row)(x, by_row)
