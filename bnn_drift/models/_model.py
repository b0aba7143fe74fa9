"""A NumPyro model as the filter sees it: Gaussian latents in, each row's outputs out."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from bnn_drift._likelihoods import Likelihood
from bnn_drift._math import lapack
from bnn_drift._util import (
    PyTree,
    Sites,
    count_rows,
    normal_like,
    reduce_with_code,
    take,
    where_rows,
)
from bnn_drift.models._dependence import dependence
from bnn_drift.models._jaxprs import evaluate, under
from bnn_drift.models._layers import Features, Graph, last_sites, structure_of
from bnn_drift.models._priors import Transport
from bnn_drift.models._program import Program, Run
from bnn_drift.models._recipes import Recipe
from bnn_drift.models._structure import GENERAL, Structure
from bnn_drift.models._tangent import Jacobian, Linearization

_LARGEST_ROW_JACOBIAN = 2**14
_TINY = 1e-18
"""Below this, the square of a denominator leaves float32."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model:
    """A model made by `bd.models`. Its attributes are private.

    Calling it runs the NumPyro function, so NUTS accepts it.
    """

    program: Program
    sites: dict[str, Transport]
    hierarchical: frozenset[str]
    """Sites whose prior depends on other sites."""
    static: frozenset[str]
    randomized: frozenset[str]
    """Sites that start from a draw, because their prior mean is a symmetric saddle."""
    deterministic: dict[str, frozenset[str]]
    """For each deterministic site, which of "x" and "y" it needs."""
    likelihood: Likelihood
    observed: tuple[str, ...]
    """The site that observes each target."""
    example_x: PyTree
    example_y: np.ndarray
    """One valid row, without the leading axis. It stands in for missing ones."""
    typical_x: PyTree = None
    """A few rows that show the range of the inputs. None stands for standardised ones."""
    expects_unit_scale: bool = False
    """Whether the prior is a built-in one, which suits standardised data."""
    hand_written: bool = False
    """Whether it is a user's NumPyro function."""
    pretrained: bool = False
    """Whether the prior is centred on a trained network."""
    elastic: frozenset[str] = frozenset()
    """Sites whose prior's width nobody chose, so that a filter's members may try several."""
    stray_indices: Callable[[PyTree], jax.Array] | None = None
    """Flags the rows whose inputs index outside an array, if the model indexes by any."""
    network_precision: str = dataclasses.field(
        default_factory=lambda: jax.default_matmul_precision.value or "default"
    )
    """Of a network's own products: the device's, unless JAX had a setting when this was made."""
    recipe: "Recipe[Model] | None" = None
    """How another process makes this model."""
    compiled: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False)
    """The code compiled for this model. It is held here alone, so it goes when the model does."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.program.function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        assert self.recipe is not None
        return reduce_with_code(Recipe.model, self.recipe)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}{list(site.shape)}" for name, site in self.sites.items())
        return f"Model({' and '.join(self.observed)} ~ {self.likelihood.name}; {shapes})"

    @functools.cached_property
    def template(self) -> Sites:
        """The shape and dtype of each site's latents."""
        dtype = jnp.result_type(float)
        return {name: jax.ShapeDtypeStruct(site.shape, dtype) for name, site in self.sites.items()}

    @functools.cached_property
    def size(self) -> int:
        return sum(math.prod(site.shape) for site in self.sites.values())

    @property
    def is_network(self) -> bool:
        """Whether the posterior has many equivalent modes, of which a belief describes one."""
        return bool(self.randomized) or self.pretrained

    @functools.cached_property
    def graph(self) -> Graph:
        precision = self.network_precision if self.is_network else "highest"
        return Graph(self.row_outputs, self.template, self.example_x, precision)

    @functools.cached_property
    def structure(self) -> Structure:
        return structure_of(self.graph)

    @functools.cached_property
    def last_layer(self) -> frozenset[str]:
        """The sites of the last layer, with any others that act after it, as a noise scale does."""
        return last_sites(self.graph)

    @functools.cached_property
    def interactions(self) -> dict[str, frozenset[str]]:
        """For each site, those on which the outputs' slope in it depends."""
        row = jax.tree.map(jnp.asarray, self.example_x)

        def slope(name: str, latents: Sites) -> jax.Array:
            def outputs(own: jax.Array) -> jax.Array:
                return self.row_outputs(latents | {name: own}, row)[0]

            return jax.jvp(outputs, (latents[name],), (jnp.ones(latents[name].shape),))[1]

        return dependence(lambda at: {name: slope(name, at) for name in at}, self.template)

    @property
    def is_large(self) -> bool:
        """Whether even one row's Jacobian is too large to write out at every step."""
        return self.likelihood.size * self.size > _LARGEST_ROW_JACOBIAN

    def shape_targets(self, flat: PyTree) -> PyTree:
        """Give one row's draws or moments, as the likelihood has them, the targets' shapes."""
        if self.program.targets:
            shapes = {name: shape for name, shape, _ in self.program.targets}
            return {name: own.reshape(shapes[name] + own.shape[1:]) for name, own in flat.items()}
        return flat.reshape(self.example_y.shape + flat.shape[1:])

    def prior_loc(self) -> Sites:
        return {name: jnp.full(site.shape, site.loc, float) for name, site in self.sites.items()}

    def prior_scale(self) -> Sites:
        """Not broadcast, so that a shared scale costs no memory traffic."""
        return {name: jnp.asarray(site.scale, float) for name, site in self.sites.items()}

    def draw_start(self, key: jax.Array) -> Sites:
        """θ₀: a draw from the prior for the randomized sites, and its mean for the others."""
        start, scale = self.prior_loc(), self.prior_scale()
        if self.randomized:
            noise = normal_like(key, {name: start[name] for name in self.randomized})
            start |= {name: start[name] + scale[name] * noise[name] for name in noise}
        return start

    def run(self, latents: Sites, x: PyTree = None, y: Any = None) -> Run:
        """Run the model on a batch. The example row stands in for what is not given."""
        if x is None:
            x = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], self.example_x)
        if y is None:
            y = jnp.broadcast_to(self.example_y, (count_rows(x), *self.example_y.shape))
        return self.program.run(
            lambda name, prior: self.sites[name].to_value(prior, latents[name]), x, y
        )

    def prepare(self, x: PyTree) -> PyTree:
        """Pass rows through any frozen layers at the front, once for all later uses.

        The result stands for `x` wherever outputs or their slopes are asked for.
        """
        return jax.vmap(self.graph.features)(x) if self.graph.has_frozen_front else x

    def row_outputs(self, latents: Sites, row: PyTree) -> tuple[jax.Array, Sites]:
        """One row's outputs, shape (K,), and the likelihood's unlearned parameters."""
        return self._row_outputs(latents, row)

    @functools.cached_property
    def _row_outputs(self) -> Callable[..., tuple[jax.Array, Sites]]:
        def split(latents: Sites, row: PyTree) -> tuple[jax.Array, Sites]:
            run = self.run(latents, take(row, None))
            return self.likelihood.split_sites(run.observed[name]["fn"] for name in self.observed)

        def safely(latents: Sites, row: PyTree) -> PyTree:
            if isinstance(row, Features):
                return self.graph.run(latents, row)
            return under(_safe_division, lapack.guarded(split))(latents, row)

        # So that the NumPyro function is traced once, however often a step evaluates it.
        return jax.jit(safely)

    def outputs(self, latents: Sites, x: PyTree) -> tuple[jax.Array, Sites]:
        """Each row's outputs, shape (rows, K), and the likelihood's unlearned parameters."""
        return jax.vmap(lambda row: self.row_outputs(latents, row))(x)

    def jacobian(self, mean: Sites, x: PyTree, names: Collection[str] | None = None) -> Jacobian:
        """The outputs at `mean`, and their slopes in all sites or the named ones, written out."""
        return Jacobian.at(self, mean, x, names)

    def linearize(self, mean: Sites, x: PyTree, factored: bool = False) -> Linearization:
        """The same for a large model, as products with the Jacobian."""
        return self.structure.linearize(self, mean, x, factored)

    def draw_outputs(
        self,
        mean: Sites,
        variance: Sites,
        x: PyTree,
        key: jax.Array,
        count: int,
        shared: bool = False,
    ) -> tuple[jax.Array, Sites]:
        """Outputs under a mean-field Gaussian, shape (count, rows, K), in antithetic pairs.

        Unless `shared`, each row may get a θ of its own, where that is cheaper.
        """
        structure = GENERAL if shared else self.structure
        return structure.draw_outputs(self, mean, variance, x, key, count)

    def shield(self, x: PyTree, counted: jax.Array) -> PyTree:
        """Inputs on which a sum over the counted rows has a gradient that no other row spoils."""
        if self.structure.tame:  # and then the score's forward pass can be shared
            return x
        # Masking those rows afterwards would leave NaN gradients.
        stand_in = take(x, jnp.argmax(counted)) if isinstance(x, Features) else self.example_x
        return where_rows(counted, x, stand_in)

    @lapack.guarded
    def constrain(self, latents: Sites, x: PyTree = None, y: Any = None) -> Sites:
        """The values of the sites, and of the deterministic ones that the given data allow."""
        run = self.run(latents, x, y)
        given = {name for name, value in (("x", x), ("y", y)) if value is not None}
        return run.values | {
            name: jnp.asarray(run.deterministic[name])
            for name, needs in self.deterministic.items()
            if needs <= given
        }

    @lapack.guarded
    def unconstrain(self, values: Sites) -> Sites:
        """The latents that give these values of the sites."""
        x, y = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], (self.example_x, self.example_y))
        priors = self.program.run(lambda name, _: values[name], x, y).priors
        return {
            name: site.to_latent(priors[name], values[name]) for name, site in self.sites.items()
        }


def _safe_division(jaxpr: Any, equation: Any, operands: list[Any]) -> list[Any]:
    """The rule under which a quotient has no slope where its denominator vanishes.

    NumPyro's negative binomial keeps only concentration / mean, so the likelihood never sees the
    mean. At a mean of 0, as for a closed shop, that quotient's gradient would be 0 · ∞.
    """
    if (
        equation.primitive.name != "div"
        or isinstance(equation.invars[1], Literal)
        or not jnp.issubdtype(equation.outvars[0].aval.dtype, jnp.floating)
    ):
        return evaluate(jaxpr, equation, operands)
    top, bottom = operands
    vanishes = jnp.abs(bottom) < _TINY
    still = jax.lax.stop_gradient(top) / jax.lax.stop_gradient(bottom)
    return [jnp.where(vanishes, still, top / jnp.where(vanishes, 1, bottom))]
