"""The seam for a model's structure: the general path, which a faster one may override."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from bnn_drift._math import quick_normal
from bnn_drift._util import PyTree, Sites, count_rows
from bnn_drift.models._tangent import Differentiable, Linearization, Probed


class Structure:
    """How to differentiate and draw from a model of which nothing is known."""

    layers: tuple[Any, ...] = ()

    @property
    def tame(self) -> bool:
        """Whether finite inputs are known to give finite gradients."""
        return False

    def floats_in_a_row(self, model: Differentiable) -> int:
        """About how many numbers the tangent works with for each row."""
        return model.size * model.likelihood.size

    def can_factor(self, model: Differentiable, rows: int) -> bool:
        """Whether a batch's Jacobian is affordable as each layer's inputs and sensitivities."""
        return False

    def linearize(
        self, model: Differentiable, mean: Sites, x: PyTree, factored: bool = False
    ) -> Linearization:
        """`factored` asks for the layers' factors at any cost."""
        return Probed(mean=mean)

    def noise_shapes(self, mean: Sites, rows: int) -> list[tuple[int, ...]]:
        """The standard normals that one draw of the outputs takes."""
        return [mean[name].shape for name in sorted(mean)]

    def outputs_given(
        self, model: Differentiable, mean: Sites, variance: Sites, x: PyTree, noise: list[jax.Array]
    ) -> tuple[jax.Array, Sites]:
        return model.outputs(self.perturb(mean, variance, noise), x)

    @staticmethod
    def perturb(mean: Sites, variance: Sites, noise: list[jax.Array]) -> Sites:
        pairs = zip(sorted(mean), noise, strict=True)
        return {name: mean[name] + jnp.sqrt(variance[name]) * e for name, e in pairs}

    def draw_outputs(
        self,
        model: Differentiable,
        mean: Sites,
        variance: Sites,
        x: PyTree,
        key: jax.Array,
        count: int,
    ) -> tuple[jax.Array, Sites]:
        shapes = self.noise_shapes(mean, count_rows(x))
        outputs_given = functools.partial(self.outputs_given, model, mean, variance, x)

        def noise_for(key: jax.Array) -> list[jax.Array]:
            return [quick_normal(key, stream, shape) for stream, shape in enumerate(shapes)]

        if count == 1:
            eta, unlearned = outputs_given(noise_for(key))
            return eta[None], unlearned
        half = jax.vmap(noise_for)(jax.random.split(key, (count + 1) // 2))
        paired = [jnp.concatenate([e, -e])[:count] for e in half]
        return jax.vmap(outputs_given, out_axes=(0, None))(paired)


GENERAL = Structure()
