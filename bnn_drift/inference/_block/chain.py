"""A NUTS chain on a posterior that is roughly known, for when a Gaussian alone will not do."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.infer.hmc import hmc

from bnn_drift._math import Gaussian, unflatten
from bnn_drift._util import Sites
from bnn_drift.inference._ridge import FEW, Ridge
from bnn_drift.models import Model

_MOST_WARM_UP, _DEEPEST_TREE = 500, 9


def nuts_draws(
    model: Model,
    near: Gaussian,
    log_density: Callable[[Sites], jax.Array],
    key: jax.Array,
    count: int,
) -> Sites:
    """Draws of the latents. The chain runs in coordinates in which `near` is N(0, I)."""
    sampler, warm_up = near.sampler(), min(count // 5, _MOST_WARM_UP)
    # With few groups, a chain would hardly get along the ridge unless that is made straight.
    ridge = Ridge.of(model, near) if model.size <= FEW else Ridge(mean=near.mean, shares={})

    def deviation(at: jax.Array) -> Sites:
        return sampler.deviation(unflatten(at, near.mean))

    def energy(at: jax.Array) -> jax.Array:
        own = deviation(at)
        return -log_density(ridge.latents(model, own)) - ridge.log_volume(model, own)

    start, advance = hmc(energy, algo="NUTS")
    first = start(
        jnp.zeros(model.size),
        warm_up,
        step_size=0.5,
        max_tree_depth=_DEEPEST_TREE,
        target_accept_prob=0.85,
        rng_key=key,
    )

    def step(now: Any, _: None) -> tuple[Any, jax.Array]:
        return (after := advance(now)), after.z

    draws = jax.lax.scan(step, first, length=warm_up + count)[1][warm_up:]
    return jax.vmap(lambda at: ridge.latents(model, deviation(at)))(draws)
