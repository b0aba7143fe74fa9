"""Summaries of the posterior, and draws from it, in the model's own units."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bnn_drift._filter.results import Posterior
from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._filter.state import State
from bnn_drift._math import Diagonal, Gaussian, Sampler, gauss_hermite
from bnn_drift._util import PyTree, Sites, map_in_blocks, normal_like, take
from bnn_drift.models import Model

_MOMENT_DRAWS = 2048


def floats_in(tree: PyTree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def site_names(model: Model) -> tuple[str, ...]:
    """The latent sites, and the deterministic ones that need no data."""
    return (*model.sites, *(name for name, needs in model.deterministic.items() if not needs))


def site_moments(model: Model, belief: Gaussian, names: tuple[str, ...]) -> tuple[Sites, Sites]:
    """The means and standard deviations of the named sites."""
    scale = jax.tree.map(jnp.sqrt, belief.marginal_variance())
    simple = [
        name
        for name in names
        if name in model.sites and name not in model.hierarchical
        if model.sites[name].is_elementwise
    ]
    moments = {n: (belief.mean[n], scale[n]) for n in simple if model.sites[n].is_identity}

    def integrate(chosen: list[str], deviation: Any, points: Any, weights: np.ndarray) -> None:
        def values(point: Any) -> Sites:
            sites = model.constrain(optax.tree.add(belief.mean, deviation(point)))
            return {name: sites[name] for name in chosen}

        for name, found in map_in_blocks(values, points, model.size).items():
            mean = jnp.tensordot(weights, found, 1)
            moments[name] = mean, jnp.sqrt(jnp.tensordot(weights, (found - mean) ** 2, 1))

    if curved := [name for name in simple if name not in moments]:
        nodes, log_weights = gauss_hermite(32)
        integrate(
            curved,
            lambda node: jax.tree.map(lambda s: node * s, scale),
            jnp.asarray(nodes, float),
            np.exp(log_weights),
        )
    if joint := [name for name in names if name not in moments]:
        sampler = belief.sampler()

        def antithetic(index: jax.Array) -> Sites:
            noise = normal_like(jax.random.fold_in(jax.random.key(0), index // 2), belief.mean)
            return sampler.deviation(jax.tree.map(lambda e: e * (1 - 2 * (index % 2)), noise))

        even = np.full(_MOMENT_DRAWS, 1 / _MOMENT_DRAWS)
        integrate(joint, antithetic, jnp.arange(_MOMENT_DRAWS), even)
    return {n: moments[n][0] for n in names}, {n: moments[n][1] for n in names}


def leader_of(state: State) -> jax.Array:
    """The member with the most weight."""
    return jnp.argmax(state._log_weights)


def belief_of(state: State, member: Any) -> Gaussian:
    return take(state._belief, leader_of(state) if member is None else member)


def prior_belief(spec: Spec, state: State) -> Gaussian:
    """The prior that the leading member's drift returns to, static sites included."""
    prior = spec.prior(state._prior_mean, leader_of(state))
    variance = jax.tree.map(lambda v, m: jnp.broadcast_to(v, m.shape), prior.variance, prior.mean)
    return Diagonal(mean=prior.mean, variance=variance)


@compiled()
def posterior(spec: Spec, state: State, member: Any) -> Posterior:
    belief = belief_of(state, member)
    mean, scale = site_moments(spec.model, belief, site_names(spec.model))
    return Posterior(
        mean=mean,
        scale=scale,
        latent_mean=belief.mean,
        latent_scale=jax.tree.map(jnp.sqrt, belief.marginal_variance()),
    )


def choose_members(state: State, key: jax.Array, count: int, member: Any) -> jax.Array:
    if member is not None:
        return jnp.full(count, member)
    return jax.random.categorical(key, state._log_weights, shape=(count,))


def samplers_of(beliefs: Gaussian) -> Sampler:
    return jax.vmap(lambda belief: belief.sampler())(beliefs)


@compiled("num_samples", "calibrated")
def sample(
    spec: Spec, key: jax.Array, state: State, member: Any, num_samples: int, calibrated: bool
) -> Sites:
    """Draws of the sites, with the deterministic ones that need no data."""
    member_key, noise_key = jax.random.split(key)
    samplers = samplers_of(state._belief)

    def draw(inputs: tuple[jax.Array, jax.Array]) -> Sites:
        index, key = inputs
        mean = take(state._belief.mean, index)
        deviation = take(samplers, index).deviation(normal_like(key, mean))
        if calibrated and state._calibration is not None:
            deviation = optax.tree.scale(take(state._calibration, index).deviation, deviation)
        return spec.model.constrain(optax.tree.add(mean, deviation))

    members = choose_members(state, member_key, num_samples, member)
    inputs = members, jax.random.split(noise_key, num_samples)
    return map_in_blocks(draw, inputs, floats_in(take(samplers, 0)))
