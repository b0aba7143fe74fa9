"""What the true posterior of some rows looks like, seen from the filter's own, q."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from scipy import special

from bnn_drift._filter import Spec, State, belief_of, compiled, prior_belief, site_names
from bnn_drift._math import Gaussian, flatten, unflatten
from bnn_drift._util import PyTree, Sites, map_in_blocks
from bnn_drift.inference import Ridge, make_block, nuts_draws
from bnn_drift.models import Model

_LARGE_SITE = 1000
"""Of a larger site, only so many entries are compared."""


def _log_posterior(
    spec: Spec, state: State, q: Gaussian, x: PyTree, y: jax.Array
) -> tuple[Callable[[Sites], jax.Array], int]:
    """That of the latents, up to a constant, and the floats that it takes."""
    model, prior = spec.model, prior_belief(spec, state)
    block = make_block(model, q.mean, x, y)

    def log_posterior(latents: Sites) -> jax.Array:
        offset = flatten(optax.tree.sub(latents, prior.mean), prior.mean)
        return block.log_likelihood(model, latents) - offset @ prior.solve(offset) / 2

    return log_posterior, model.size + 64 * block.shape[1]


def _values(model: Model, latents: Sites) -> Sites:
    sites = model.constrain(latents)
    return {name: sites[name].ravel()[:_LARGE_SITE] for name in site_names(model)}


@compiled("count")
def weighted_draws(
    spec: Spec, key: jax.Array, state: State, member: Any, x: PyTree, y: jax.Array, count: int
) -> tuple[Sites, Sites, jax.Array]:
    """The sites as the filter draws them, flat; the same from q; and q's log importance weights."""
    model, q = spec.model, belief_of(spec, state, member)
    sampler, ridge = q.sampler(), Ridge.of(model, q)
    log_posterior, floats = _log_posterior(spec, state, q, x, y)

    def draw(key: jax.Array) -> tuple[Sites, Sites, jax.Array]:
        noise = jax.random.normal(key, (model.size,))
        deviation = sampler.deviation(unflatten(noise, q.mean))
        plain, reported = optax.tree.add(q.mean, deviation), ridge.latents(model, deviation)
        weight = log_posterior(plain) + noise @ noise / 2
        return _values(model, reported), _values(model, plain), weight

    return map_in_blocks(draw, jax.random.split(key, count), floats)


@compiled("count")
def chain_draws(
    spec: Spec, key: jax.Array, state: State, member: Any, x: PyTree, y: jax.Array, count: int
) -> Sites:
    """The sites along a NUTS chain that starts in q, and has q's shape as its first metric."""
    model, q = spec.model, belief_of(spec, state, member)
    chain = nuts_draws(model, q, _log_posterior(spec, state, q, x, y)[0], key, count)
    return jax.vmap(lambda own: _values(model, own))(chain)


def smooth(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Pareto-smoothed weights that add up to 1, and k̂."""
    import arviz as az

    finite = np.isfinite(log_weights)
    even = np.full(len(log_weights), 1 / len(log_weights))
    if finite.mean() < 0.5:
        return even, np.inf
    log_weights = log_weights - log_weights[finite].max()
    if finite.all() and log_weights.min() > -0.1:  # q is exact, and a tail would be of rounding
        return even, 0.0
    log_weights = np.where(finite, log_weights, -1e30)
    with np.errstate(all="ignore"):
        if hasattr(az, "psislw"):
            smoothed, k = az.psislw(log_weights)
        else:  # ArviZ 1.x takes log-likelihoods, whose weights are their reciprocals
            from arviz_stats.base import array_stats

            smoothed, k = array_stats.psislw(-log_weights)
    return special.softmax(smoothed), float(np.nan_to_num(k, nan=np.inf, posinf=np.inf))
