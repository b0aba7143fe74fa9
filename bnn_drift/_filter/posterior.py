"""Summaries of the posterior, and draws from it, in the model's own units."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bnn_drift._filter.live import live
from bnn_drift._filter.results import Posterior
from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._filter.state import State
from bnn_drift._math import Diagonal, Gaussian, Sampler, collapse, gauss_hermite
from bnn_drift._util import PyTree, Sites, map_in_blocks, normal_like, pytree, take
from bnn_drift.drift import Stored
from bnn_drift.inference import Ridge
from bnn_drift.models import Model

_MOMENT_DRAWS = 2048
_FAINT, _FAINT_PAST = 3e-3, 0.1


def floats_in(tree: PyTree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def site_names(model: Model) -> tuple[str, ...]:
    """The latent sites, and the deterministic ones that need no data."""
    return (*model.sites, *(name for name, needs in model.deterministic.items() if not needs))


@pytree
class Bank:
    """A stack of beliefs, and their weights."""

    beliefs: Gaussian
    weights: jax.Array

    @classmethod
    def of_one(cls, belief: Gaussian) -> "Bank":
        return cls(beliefs=take(belief, None), weights=jnp.ones(1))

    def collapsed(self) -> Gaussian:
        if len(self.weights) == 1:
            return take(self.beliefs, 0)
        return collapse(self.beliefs, self.weights)


def site_moments(model: Model, bank: Bank, names: tuple[str, ...]) -> tuple[Sites, Sites]:
    """The means and standard deviations of the named sites."""
    simple = [
        name
        for name in names
        if name in model.sites and name not in model.hierarchical
        if model.sites[name].is_elementwise
    ]
    each = jax.vmap(lambda own: _elementwise(model, own, simple))(bank.beliefs)
    moments = {name: _pooled(bank.weights, *own) for name, own in each.items()}
    if joint := [name for name in names if name not in simple]:
        samplers, pairs = samplers_of(model, bank.beliefs), _MOMENT_DRAWS // 2
        even = (jnp.arange(pairs) + 0.5) / pairs
        members = jnp.sum(even[:, None] > jnp.cumsum(bank.weights)[:-1], axis=1)

        def antithetic(index: jax.Array) -> Sites:
            sampler, ridge = take(samplers, members[index // 2])
            noise = normal_like(jax.random.fold_in(jax.random.key(0), index // 2), ridge.mean)
            deviation = sampler.deviation(optax.tree.scale(1 - 2 * (index % 2), noise))
            sites = model.constrain(ridge.latents(model, deviation))
            return {name: sites[name] for name in joint}

        draws = map_in_blocks(antithetic, jnp.arange(2 * pairs), floats_in(take(samplers, 0)))
        moments |= {name: (own.mean(0), own.var(0)) for name, own in draws.items()}
    return {n: moments[n][0] for n in names}, {n: jnp.sqrt(moments[n][1]) for n in names}


def _elementwise(model: Model, belief: Gaussian, names: list[str]) -> dict[str, PyTree]:
    """The means and variances of sites that each depend on their own latents alone."""
    variance = belief.marginal_variance()
    moments = {n: (belief.mean[n], variance[n]) for n in names if model.sites[n].is_identity}
    if curved := [name for name in names if name not in moments]:
        nodes, log_weights = gauss_hermite(32)

        def values(node: jax.Array) -> Sites:
            at = jax.tree.map(lambda m, v: m + node * jnp.sqrt(v), belief.mean, variance)
            sites = model.constrain(at)
            return {name: sites[name] for name in curved}

        found = map_in_blocks(values, jnp.asarray(nodes, float), model.size)
        moments |= {name: _pooled(np.exp(log_weights), own, 0) for name, own in found.items()}
    return moments


def _pooled(weights: Any, means: jax.Array, variances: Any) -> tuple[jax.Array, jax.Array]:
    """The mean and variance of a mixture."""
    # From one of the means, since weights that add up to 1 ± 1e-7 would move a large one.
    centre = means[jnp.argmax(weights)]
    mean = centre + jnp.tensordot(weights, means - centre, 1)
    return mean, jnp.tensordot(weights, variances + (means - mean) ** 2, 1)


def leader_of(state: State) -> jax.Array:
    """The member with the most weight."""
    return jnp.argmax(state._log_weights)


def reported_weights(spec: Spec, state: State) -> jax.Array:
    """The log weights by which parameters are reported. Predictions use the state's own.

    `auto` keeps dozens of members alive in case drift begins. A fast one's variance is so large
    that, even at a weight of 1e-4, it would be most of that of a coefficient that holds still.
    A past belief's weight is the chance that it returns next, and not that it holds now.
    """
    if not spec.is_paced:
        return state._log_weights
    own, faint = state._log_weights, np.where(spec.of_kind(Stored), _FAINT_PAST, _FAINT)
    return jax.nn.log_softmax(own + jax.nn.log_sigmoid(2 * (own - np.log(faint).astype(own.dtype))))


def bank_of(spec: Spec, state: State, member: Any) -> Bank:
    """A member, or else the mixture. A network's members share no mode, so it is its leader."""
    if member is None and spec.identifiable:
        return Bank(beliefs=state._belief, weights=jnp.exp(reported_weights(spec, state)))
    return Bank.of_one(take(state._belief, leader_of(state) if member is None else member))


def belief_of(spec: Spec, state: State, member: Any) -> Gaussian:
    """The same, as one Gaussian."""
    return bank_of(spec, state, member).collapsed()


def prior_belief(spec: Spec, state: State) -> Gaussian:
    """The prior that the leading member's drift returns to, static sites included."""
    prior = spec.prior(state._prior_mean, leader_of(state))
    variance = jax.tree.map(lambda v, m: jnp.broadcast_to(v, m.shape), prior.variance, prior.mean)
    return Diagonal(mean=prior.mean, variance=variance)


@live(compiled())
def posterior(spec: Spec, state: State, member: Any) -> Posterior:
    bank = bank_of(spec, state, member)
    belief, (mean, scale) = bank.collapsed(), site_moments(spec.model, bank, site_names(spec.model))
    return Posterior(
        mean=mean,
        scale=scale,
        latent_mean=belief.mean,
        latent_scale=jax.tree.map(jnp.sqrt, belief.marginal_variance()),
    )


def choose_members(log_weights: jax.Array, key: jax.Array, count: int, member: Any) -> jax.Array:
    if member is not None:
        return jnp.full(count, member)
    return jax.random.categorical(key, log_weights, shape=(count,))


def samplers_of(model: Model, beliefs: Gaussian) -> tuple[Sampler, Ridge]:
    return jax.vmap(lambda belief: (belief.sampler(), Ridge.of(model, belief)))(beliefs)


@live(compiled("num_samples", "calibrated"))
def sample(
    spec: Spec, key: jax.Array, state: State, member: Any, num_samples: int, calibrated: bool
) -> Sites:
    """Draws of the sites, with the deterministic ones that need no data."""
    member_key, noise_key = jax.random.split(key)
    samplers = samplers_of(spec.model, state._belief)

    def draw(inputs: tuple[jax.Array, jax.Array]) -> Sites:
        index, key = inputs
        sampler, ridge = take(samplers, index)
        deviation = sampler.deviation(normal_like(key, ridge.mean))
        if calibrated and state._calibration is not None:
            deviation = optax.tree.scale(take(state._calibration, index).deviation(), deviation)
        return spec.model.constrain(ridge.latents(spec.model, deviation))

    members = choose_members(reported_weights(spec, state), member_key, num_samples, member)
    inputs = members, jax.random.split(noise_key, num_samples)
    return map_in_blocks(draw, inputs, floats_in(take(samplers, 0)))
