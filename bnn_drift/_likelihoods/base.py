"""The interface of a likelihood family. Every method sees one row; callers `vmap`."""

import math
from collections.abc import Collection, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from bnn_drift._math import linalg, standard_points
from bnn_drift._util import Sites, pytree

SMALLEST_CURVATURE = 1e-20


def unwrap(distribution: dist.Distribution) -> dist.Distribution:
    """Look through `expand` and `to_event`, which only change shapes."""
    while isinstance(distribution, dist.Independent | dist.ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution


def elementwise_constraint(constraint: Any) -> Any:
    while isinstance(constraint, constraints.independent):
        constraint = constraint.base_constraint
    return constraint


def safe_log(value: Any) -> jax.Array:
    return jnp.log(jnp.maximum(value, 1e-30))


@pytree
class Outputs:
    """A belief about one row's outputs, as equally weighted points around their mean."""

    centre: jax.Array
    """Shape (K,)."""
    offsets: jax.Array
    """Shape (points, K)."""
    unlearned: Sites
    """The distribution's parameters that the latents do not touch."""

    @property
    def points(self) -> jax.Array:
        return self.centre + self.offsets

    @property
    def total_variance(self) -> jax.Array:
        """Summed over the outputs. Any leading axes stay."""
        return jnp.mean(jnp.sum(self.offsets**2, axis=-1), axis=-1)

    @property
    def covariance(self) -> jax.Array:
        return self.offsets.T @ self.offsets / len(self.offsets)


class Likelihood:
    """A family of distributions over one row's target.

    The parameters that depend on the latents are joined, unconstrained, into a vector `eta`
    of shape (K,). The others, such as a known noise scale, travel beside it as `unlearned`.
    A row's targets are flat. If it has several, some may be NaN, and then do not count.
    """

    points = 64
    wanted: str = "finite"
    """What `accepts` asks of a target, in words."""
    takes_any_number = False
    """Whether `accepts` and `usable` refuse nothing, so that a live step need not ask them."""
    dtype: Any = float
    discrete = False
    stand_in: Any = 0.0
    """Valid targets, flat, that take the place of missing ones in the arithmetic."""
    bounded_slope = False
    """Whether no target, however surprising, can pull hard on `eta`."""
    quadratic = False
    """Whether the log density is quadratic in `eta`, so that one Newton step is exact."""

    def __init__(
        self, example: dist.Distribution, shape: tuple[int, ...], learned: Collection[str]
    ) -> None:
        self.name = type(unwrap(example)).__name__
        self.shape = shape
        shapes = {name: value.shape for name, value in self.parameters(example, shape).items()}
        self.learned = {name: own for name, own in shapes.items() if name in learned}
        self.size = sum(math.prod(own) for own in self.learned.values())

    @property
    def logits(self) -> np.ndarray:
        """Which entries of `eta` are the logits of classes."""
        return np.zeros(self.size, bool)

    @classmethod
    def parameters(cls, distribution: dist.Distribution, shape: tuple[int, ...]) -> Sites:
        """The unconstrained parameters of a distribution over one observation of this shape."""
        raise NotImplementedError

    def distribution(self, parameters: Sites) -> dist.Distribution:
        """Undo `parameters`."""
        raise NotImplementedError

    def split(self, distribution: dist.Distribution) -> tuple[jax.Array, Sites]:
        """`eta` and `unlearned`."""
        parameters = self.parameters(distribution, self.shape)
        eta = jnp.concatenate([parameters.pop(name).ravel() for name in self.learned])
        return eta.astype(float), parameters

    def split_sites(self, distributions: Iterable[Any]) -> tuple[jax.Array, Sites]:
        """`split`, given the distribution of each observed site."""
        (distribution,) = distributions
        return self.split(distribution)

    def by_site(self, y: Any) -> list[tuple["Likelihood", Any]]:
        """Each observed site's likelihood, and its share of targets of shape (rows, D)."""
        return [(self, y)]

    def join(self, eta: jax.Array, unlearned: Sites) -> Sites:
        parts = jax.lax.split(eta, [math.prod(own) for own in self.learned.values()])
        shaped = zip(self.learned.items(), parts, strict=True)
        return unlearned | {name: part.reshape(own) for (name, own), part in shaped}

    def accepts(self, y: Any) -> Any:
        """Which entries of a NumPy or JAX array could be observed."""
        return y == y

    def usable(self, y: Any) -> Any:
        """Which entries of targets of shape (rows, D) are there, and can count without the rest."""
        return y == y

    def present(self, y: jax.Array) -> tuple[jax.Array | None, jax.Array]:
        """Which targets are there, or None if there is only one; and the targets, filled in."""
        if len(y) == 1:
            return None, y
        return y == y, jnp.where(y == y, y, self.stand_in)

    def log_prob_by_target(self, eta: jax.Array, unlearned: Sites, y: jax.Array) -> Any:
        return self.log_prob(eta, unlearned, y)

    def log_prob(self, eta: jax.Array, unlearned: Sites, y: jax.Array) -> jax.Array:
        raise NotImplementedError

    def sample(self, key: jax.Array, eta: jax.Array, unlearned: Sites) -> jax.Array:
        """One target, flat."""
        return self.distribution(self.join(eta, unlearned)).sample(key).ravel()

    def moments(self, eta: jax.Array, unlearned: Sites) -> tuple[jax.Array, jax.Array]:
        """The mean and variance of the target, flat."""
        distribution = self.distribution(self.join(eta, unlearned))
        return jnp.ravel(distribution.mean), jnp.ravel(distribution.variance)

    def class_probabilities(self, eta: jax.Array) -> jax.Array | None:
        """Shape (labels, classes), if the targets are classes."""
        return None

    def loss(self, eta: jax.Array, unlearned: Sites, y: jax.Array, spread: jax.Array) -> jax.Array:
        """The expected negative log density when the outputs have the covariance `spread`.

        Families with a learned dispersion use `spread`: without it, a row that the location
        can fit exactly would drive the noise to zero.
        """
        return -self.log_prob(eta, unlearned, y)

    def expand(
        self, eta: jax.Array, unlearned: Sites, y: jax.Array, spread: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """(W, r) such that ``loss(eta + d)`` ≈ ½‖r − W d‖² + constant. WᵀW is the Fisher matrix."""
        raise NotImplementedError

    def information(
        self,
        eta: jax.Array,
        unlearned: Sites,
        y: jax.Array,
        spread: jax.Array,
        whiten: jax.Array,
        settled: jax.Array | None,
    ) -> jax.Array:
        """A W such that WᵀW is what the row adds to the precision. Mostly it is `expand`'s.

        A run of expected outcomes, such as no events, moves the mean to where all earlier rows
        tell less than was credited to them. A filter cannot revisit those, so it would grow sure
        of too high a rate. Crediting the squared slope instead makes up for it, as a conjugate
        update does: that has the same expectation, but comes with the rare outcome. It applies as
        far as the outcome is certain, and as far as data have `settled` each output, from 0 to 1.
        """
        if settled is None or not self.discrete:
            return whiten
        share = jnp.mean(settled) * self.certainty(eta, unlearned) ** 4
        slope = jax.grad(self.log_prob)(eta, unlearned, y)
        slope = slope / jnp.sqrt(jnp.maximum(jnp.linalg.norm(slope), 1))
        blend = (1 - share) * whiten.T @ whiten + share * jnp.outer(slope, slope)
        return jnp.where(share > 0.02, linalg.cholesky(blend).T, whiten)

    def certainty(self, eta: jax.Array, unlearned: Sites) -> jax.Array:
        """The probability of the expected outcome of a discrete target."""
        expected = jnp.round(jnp.nan_to_num(self.moments(eta, unlearned)[0]))
        # Rounding can lift a sure outcome's log probability above 0.
        return jnp.nan_to_num(jnp.exp(jnp.minimum(self.log_prob(eta, unlearned, expected), 0)))

    def gaussian(self, centre: jax.Array, covariance: jax.Array, unlearned: Sites) -> Outputs:
        """Represent N(centre, covariance) by points that have exactly these moments."""
        standard = standard_points(max(self.points, 4 * self.size), self.size)
        root = linalg.cholesky(covariance, by_hand=12)
        offsets = linalg.matmul(jnp.asarray(standard, float), root.T)
        return Outputs(centre=centre, offsets=offsets, unlearned=unlearned)

    def log_predictive(self, outputs: Outputs, y: jax.Array) -> jax.Array:
        """log ∫ p(y | eta) q(eta) d eta."""
        each = jax.vmap(self.log_prob, (0, None, None))(outputs.points, outputs.unlearned, y)
        return log_mean_exp(each)


def masked(seen: jax.Array | None, values: jax.Array) -> jax.Array:
    """Zero for the targets that `Likelihood.present` did not find."""
    return values if seen is None else jnp.where(seen, values, 0)


def log_mean_exp(values: jax.Array) -> jax.Array:
    return values[0] if len(values) == 1 else jax.nn.logsumexp(values) - math.log(len(values))
