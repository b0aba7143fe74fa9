"""Any other NumPyro distribution, through its own density and sampler."""

import math
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from bnn_drift._likelihoods.anatomy import take_apart
from bnn_drift._likelihoods.base import (
    SMALLEST_CURVATURE,
    Likelihood,
    Outputs,
    elementwise_constraint,
    unwrap,
)
from bnn_drift._math import lapack, linalg, standard_points
from bnn_drift._util import Sites

_FISHER_DRAWS = 128
_SMALL_SHARE = 0.1
_EDGE = 1e-15
"""Parameters are held this far inside their domain, where their links are still finite."""
_CENSORED = (
    "LeftCensoredDistribution",
    "RightCensoredDistribution",
    "IntervalCensoredDistribution",
)


def _link(domain: Any) -> transforms.Transform:
    """The map from the real line onto a parameter's domain."""
    domain = elementwise_constraint(domain)
    try:
        if domain is not constraints.circular:
            return transforms.biject_to(domain)
    except NotImplementedError:  # no domain is declared, or it depends on other parameters
        pass
    return transforms.IdentityTransform()


def _inside(domain: Any, value: jax.Array) -> jax.Array:
    domain = elementwise_constraint(domain)
    if domain is constraints.circular:
        return value
    low, high = getattr(domain, "lower_bound", None), getattr(domain, "upper_bound", None)
    if domain is constraints.simplex:
        low = 0.0
    if low is not None:
        # A value below the edge by more than rounding stays invalid, so that its row is dropped.
        value = jnp.where(value < low - 1e-6, jnp.nan, jnp.maximum(value, low + _EDGE))
    if high is not None:
        value = jnp.where(value > high + 1e-6, jnp.nan, jnp.minimum(value, high - 1e-7))
    return value


def _is_censored(node: Any) -> bool:
    def check(part: Any) -> bool:
        return isinstance(part, dist.Distribution) and _is_censored(part)

    inner = jax.tree.leaves(node.tree_flatten()[0], lambda a: isinstance(a, dist.Distribution))
    return any(kind.__name__ in _CENSORED for kind in type(node).__mro__) or any(map(check, inner))


class Generic(Likelihood):
    """Expectations over the outputs use fixed points, and the Fisher matrix simulated targets."""

    points = 256

    def __init__(
        self, example: dist.Distribution, shape: tuple[int, ...], learned: Collection[str]
    ) -> None:
        base = unwrap(example)
        _, self._domains, self._rebuild = take_apart(base)
        self._links = {name: _link(self._domains[name]) for name in sorted(learned)}
        self._batch_shape = shape[: len(shape) - base.event_dim]
        super().__init__(example, shape, learned)
        self.learned = {name: value.shape for name, value in self._unconstrained(example).items()}
        self.size = sum(map(math.prod, self.learned.values()))
        support = elementwise_constraint(base.support)
        self.discrete = support.is_discrete
        self.dtype = int if self.discrete else float
        fixed = all(isinstance(bound, int | float) for bound in jax.tree.leaves(support))
        self._support = support if fixed and support.event_dim == 0 else None
        self._censored = _is_censored(base)
        self._normal = type(base) in (dist.MultivariateNormal, dist.LowRankMultivariateNormal)
        self.wanted = f"in the support of {self.name}"
        # Fail now, not in the first update, if the distribution cannot be sampled.
        jax.eval_shape(self.sample, jax.random.key(0), *self.split(example))

    @classmethod
    def parameters(cls, distribution: dist.Distribution, shape: tuple[int, ...]) -> Sites:
        return take_apart(unwrap(distribution)).arrays

    def _unconstrained(self, distribution: dist.Distribution) -> Sites:
        arrays = self.parameters(distribution, self.shape)
        return {
            name: link.inv(_inside(self._domains[name], arrays[name]))
            for name, link in self._links.items()
        }

    def split(self, distribution: dist.Distribution) -> tuple[jax.Array, Sites]:
        arrays = self.parameters(distribution, self.shape)
        eta = jnp.concatenate([part.ravel() for part in self._unconstrained(distribution).values()])
        return eta, {name: array for name, array in arrays.items() if name not in self._links}

    def distribution(self, parameters: Sites) -> dist.Distribution:
        linked = {name: link(parameters[name]) for name, link in self._links.items()}
        return self._rebuild(parameters | linked).expand(self._batch_shape)

    def accepts(self, y: Any) -> Any:
        if self._support is not None:
            return self._support(y)
        return y % 1 == 0 if self.discrete else y == y

    def usable(self, y: Any) -> Any:
        if self._normal:
            return y == y
        events = (y == y).reshape(len(y), math.prod(self._batch_shape), -1)
        return (events & events.all(-1, keepdims=True)).reshape(y.shape)

    def log_prob(self, eta: jax.Array, unlearned: Sites, y: jax.Array) -> jax.Array:
        # Far out, a normalising constant may round to 0, as a truncated distribution's does.
        density = self._log_prob(eta, unlearned, y)
        return jnp.where(density == jnp.inf, jnp.nan, density)

    def log_predictive(self, outputs: Outputs, y: jax.Array) -> jax.Array:
        """Over the points that have a density at all."""
        each = jax.vmap(self.log_prob, (0, None, None))(outputs.points, outputs.unlearned, y)
        defined = ~jnp.isnan(each)
        return jax.nn.logsumexp(jnp.where(defined, each, -jnp.inf)) - jnp.log(jnp.sum(defined))

    @lapack.guarded
    def _log_prob(self, eta: jax.Array, unlearned: Sites, y: jax.Array) -> jax.Array:
        # NumPyro's densities of logits have a kink at exactly 0, where their gradient is wrong.
        distribution = self.distribution(self.join(eta + 1e-20 * (eta == 0), unlearned))
        seen, y = self.present(y)
        value = y.reshape(self.shape).astype(self.dtype)
        if seen is None:
            return jnp.sum(distribution.log_prob(value))
        seen = seen.reshape(self.shape)
        if self._normal:
            return _marginal_normal(unwrap(distribution), value, seen)
        whole = seen.reshape(*self._batch_shape, -1).all(-1)
        return jnp.sum(jnp.where(whole, distribution.log_prob(value), 0))

    @lapack.guarded
    def sample(self, key: jax.Array, eta: jax.Array, unlearned: Sites) -> jax.Array:
        drawn = super().sample(key, eta, unlearned)
        # An interval-censored target is a pair of bounds, and its draw is one exact value.
        return jnp.repeat(drawn, math.prod(self.shape) // drawn.size)

    @lapack.guarded
    def moments(self, eta: jax.Array, unlearned: Sites) -> tuple[jax.Array, jax.Array]:
        distribution = self.distribution(self.join(eta, unlearned))

        def moment(name: str) -> jax.Array:
            try:
                return jnp.broadcast_to(getattr(distribution, name), self.shape).ravel()
            except NotImplementedError:
                return jnp.full(math.prod(self.shape), jnp.nan)

        return moment("mean"), moment("variance")

    def _around(self, eta: jax.Array, spread: jax.Array) -> jax.Array:
        """A few points with this mean and covariance."""
        root = jnp.nan_to_num(linalg.cholesky(spread))
        return eta + jnp.asarray(standard_points(4 * self.size + 4, self.size), float) @ root.T

    def loss(self, eta: jax.Array, unlearned: Sites, y: jax.Array, spread: jax.Array) -> jax.Array:
        return -jnp.nanmean(
            jax.vmap(self.log_prob, (0, None, None))(self._around(eta, spread), unlearned, y)
        )

    def _slopes(self, points: jax.Array, unlearned: Sites, targets: jax.Array) -> jax.Array:
        return jax.vmap(jax.grad(self.log_prob), (0, None, 0))(points, unlearned, targets)

    def expand(
        self, eta: jax.Array, unlearned: Sites, y: jax.Array, spread: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        # Seeded by the target, so that errors differ between rows and the update is repeatable.
        seed = jax.lax.bitcast_convert_type(jnp.nansum(y).astype(jnp.float32), jnp.uint32)
        keys = jax.random.split(jax.random.key(seed), max(_FISHER_DRAWS, 4 * self.size))
        simulated = jax.vmap(self.sample, (0, None, None))(keys, eta, unlearned)
        points = self._around(eta, spread)
        slopes = self._slopes(
            jnp.concatenate([points, jnp.tile(eta, (len(keys), 1))]),
            unlearned,
            jnp.concatenate([jnp.tile(y, (len(points), 1)), simulated + 0 * y]),
        )
        slopes = jnp.where(jnp.isfinite(slopes), slopes, 0)
        slope, scores = slopes[: len(points)].mean(0), slopes[len(points) :]
        fisher = scores.T @ scores / len(keys) + SMALLEST_CURVATURE * jnp.eye(self.size)
        # The real target counts as one more draw, so that its slope is in the estimate's range.
        # A far one counts for less, or it would shorten the very step that it calls for.
        share = 1 / (len(keys) + jnp.sum(slope**2 / jnp.maximum(jnp.diagonal(fisher), 1e-4)))
        fisher += share * jnp.outer(slope, slope) + 1e-4 * jnp.eye(self.size) * fisher
        root = linalg.cholesky(fisher)
        return root.T, linalg.solve_lower(root, slope)

    def information(
        self,
        eta: jax.Array,
        unlearned: Sites,
        y: jax.Array,
        spread: jax.Array,
        whiten: jax.Array,
        settled: jax.Array | None,
    ) -> jax.Array:
        if not self._censored:
            return super().information(eta, unlearned, y, spread, whiten, settled)
        # Simulated targets are never censored, so they tell too much. The square of the real
        # target's slope has the right expectation, however the censoring came about.
        points = self._around(eta, spread)
        slopes = self._slopes(points, unlearned, jnp.tile(y, (len(points), 1)))
        slopes = jnp.where(jnp.isfinite(slopes), slopes, 0)
        squares = slopes.T @ slopes / len(points)
        # One surprise must not make the posterior sure. So no row tells more than an uncensored
        # one, unless that is still a small share of what is known already.
        most = jnp.maximum(jnp.sum((whiten.T @ whiten) * spread), _SMALL_SHARE)
        return linalg.cholesky(squares * jnp.minimum(1, most / abs(jnp.sum(squares * spread)))).T


def _marginal_normal(normal: dist.Distribution, value: jax.Array, seen: jax.Array) -> jax.Array:
    """The density of the entries that were seen. The others become standard normals at 0."""
    both = seen[..., :, None] & seen[..., None, :]
    covariance = jnp.where(both, normal.covariance_matrix, np.eye(seen.shape[-1]))
    padded = dist.MultivariateNormal(0.0, scale_tril=jnp.linalg.cholesky(covariance))
    total = jnp.sum(padded.log_prob(jnp.where(seen, value - normal.loc, 0)))
    return total + 0.5 * math.log(2 * math.pi) * jnp.sum(~seen)
