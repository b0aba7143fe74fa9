"""A product of a site with something that the row gives, in one form for every kind of layer.

That form is ``patches @ matrix``, of shapes (positions, fan-in) and (fan-in, units). A dense layer
on a vector has one position. A convolution has one for each pixel, and a dense layer on a sequence
one for each token.
"""

import dataclasses
import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._math import Wiring
from bnn_drift.models._layers.graph import Graph


@dataclasses.dataclass(frozen=True, eq=False)
class Layer:
    graph: Graph
    equation: Any
    site: str
    side: int
    """Which operand holds the weights."""
    bias: str | None = None
    """A site that is added to the sums and does nothing else, if there is one position."""

    @property
    def input(self) -> Any:
        return self.equation.invars[1 - self.side]

    @property
    def output(self) -> Any:
        return self.equation.outvars[0]

    @property
    def sites(self) -> tuple[str, ...]:
        return (self.site,) if self.bias is None else (self.site, self.bias)

    @property
    def units(self) -> int:
        return math.prod(self.output.aval.shape[axis] for axis in self._unit_axes())

    @property
    def positions(self) -> int:
        return self.output.aval.size // self.units

    @property
    def fan_in(self) -> int:
        return self.equation.invars[self.side].aval.size // self.units

    @functools.cached_property
    def wiring(self) -> Wiring | None:
        """None unless the units lie along the site's first axes, or along its last."""
        steps = self._places - self._places[:, :1]
        for units_first, stride in (False, 1), (True, self.fan_in):
            if np.all(steps == stride * np.arange(self.units)):
                return Wiring(self.site, self.bias, self.fan_in, self.units, units_first)
        return None

    @functools.cached_property
    def _places(self) -> np.ndarray:
        """Where each entry of `matrix` lies in the flat site."""
        like: Any = self.graph.latents[self.site].aval
        digits = np.array(np.divmod(np.arange(like.size), 2**12)).reshape(2, *like.shape)
        with jax.core.eval_context():  # two digits, as a float32 holds no large index
            high, low = np.array(jax.jit(jax.vmap(self.matrix))(digits.astype(like.dtype)))
        return high.astype(int) * 2**12 + low.astype(int)

    def as_wired(self, patches: jax.Array) -> jax.Array:
        """Patches, on a last axis, in the order of `wiring`'s matrix and with a 1 for its bias."""
        order = np.argsort(self._places[:, 0])
        if np.any(np.diff(order) < 0):
            patches = patches[..., order]
        ones = jnp.ones((*patches.shape[:-1], 1))
        return jnp.concatenate([patches, ones], axis=-1) if self.bias else patches

    def product(self, left: jax.Array, right: jax.Array, power: int = 1) -> jax.Array:
        """In the layer's own precision, unless the factors are squares, which make a variance."""
        precision = self.equation.params["precision"] if power == 1 else "highest"
        return jnp.matmul(left, right, precision=precision)

    def matrix(self, values: jax.Array) -> jax.Array:
        """Anything shaped like the site, as (fan-in, units)."""
        operand = _to_front(self._operand(values), self._summed_axes())
        return operand.reshape(self.fan_in, self.units)

    def as_site(self, matrix: jax.Array) -> jax.Array:
        """Undo `matrix`."""
        like = self.graph.latents[self.site].aval
        return jax.linear_transpose(self.matrix, like)(matrix)[0]

    def apply(self, given: jax.Array, values: jax.Array) -> jax.Array:
        """The product of this input with these weights, shaped as the program has it."""
        operands = {self.input: given, self.equation.invars[self.side]: self._operand(values)}
        return self.graph.compute([self.output], operands)[0]

    def as_output(self, sums: jax.Array) -> jax.Array:
        """From (positions, units) to the program's shape."""
        shape, axes = self.output.aval.shape, self._unit_axes()
        order = [axis for axis in range(len(shape)) if axis not in axes] + axes
        return sums.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))

    def patches(self, given: jax.Array) -> jax.Array:
        """What each position multiplies the weights by, shape (positions, fan-in)."""
        raise NotImplementedError

    def _operand(self, values: jax.Array) -> jax.Array:
        given = {self.graph.latents[self.site]: values}
        return self.graph.compute([self.equation.invars[self.side]], given)[0]

    def _summed_axes(self) -> list[int]:
        """Those of the weights, in the order of `patches`."""
        raise NotImplementedError

    def _unit_axes(self) -> list[int]:
        """Those of the output that come from the weights."""
        raise NotImplementedError


class Dense(Layer):
    @staticmethod
    def fits(equation: Any, side: int) -> bool:
        return not equation.params["dimension_numbers"][1][side]

    def patches(self, given: jax.Array) -> jax.Array:
        summed = self.equation.params["dimension_numbers"][0][1 - self.side]
        last = range(given.ndim - len(summed), given.ndim)
        return jnp.moveaxis(given, summed, last).reshape(self.positions, self.fan_in)

    def _summed_axes(self) -> list[int]:
        return list(self.equation.params["dimension_numbers"][0][self.side])

    def _unit_axes(self) -> list[int]:
        count = self.equation.invars[self.side].aval.ndim - len(self._summed_axes())
        first = self.side * (self.output.aval.ndim - count)
        return list(range(first, first + count))


class Convolution(Layer):
    @staticmethod
    def fits(equation: Any, side: int) -> bool:
        groups = equation.params["feature_group_count"], equation.params["batch_group_count"]
        return side == 1 and groups == (1, 1)

    def patches(self, given: jax.Array) -> jax.Array:
        # By slices: JAX's own patches are a convolution, which costs more than the layer does.
        params = self.equation.params
        image_axes, kernel_axes, output_axes = params["dimension_numbers"]
        image = given.transpose(image_axes[0], *image_axes[2:], image_axes[1])
        edges = zip(params["padding"], params["lhs_dilation"], strict=True)
        padding = [(0, 0, 0), *((*edge, spacing - 1) for edge, spacing in edges), (0, 0, 0)]
        image = jax.lax.pad(image, jnp.zeros((), image.dtype), padding)
        windows = [
            [
                slice(start, start + (self.output.aval.shape[axis] - 1) * stride + 1, stride)
                for start in range(0, self.equation.invars[1].aval.shape[own] * spacing, spacing)
            ]
            for own, axis, stride, spacing in zip(
                kernel_axes[2:],
                output_axes[2:],
                params["window_strides"],
                params["rhs_dilation"],
                strict=True,
            )
        ]
        stacked = jnp.concatenate([image[:, *at] for at in itertools.product(*windows)], axis=-1)
        order = np.argsort([output_axes[0], *output_axes[2:]])
        return stacked.transpose(*order, -1).reshape(self.positions, self.fan_in)

    def _summed_axes(self) -> list[int]:
        kernel_axes = self.equation.params["dimension_numbers"][1]
        return [*kernel_axes[2:], kernel_axes[1]]

    def _unit_axes(self) -> list[int]:
        return [self.equation.params["dimension_numbers"][2][1]]


def _to_front(array: jax.Array, axes: list[int]) -> jax.Array:
    return jnp.moveaxis(array, axes, range(len(axes)))
