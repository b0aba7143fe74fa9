"""A point estimate and a loss, presented to the drift rules as a Gaussian belief and a batch."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from bnn_drift._math import quick_normal_like
from bnn_drift._util import PyTree, key_for
from bnn_drift.drift import Evidence, Layers, Sharing


def initial_variance(params: PyTree, layers: Layers) -> PyTree:
    """Each leaf's mean square, which is 1/fan-in times the initialiser's gain.

    Shapes cannot tell: Flax and Equinox store fan-in on opposite axes. A leaf of zeros borrows
    from the rest of its layer, then from all layers, and failing that takes 1.
    """
    if not layers.names:
        return params
    squares = jax.tree.map(lambda leaf: jnp.sum(jnp.square(jnp.asarray(leaf, float))), params)
    sizes = jax.tree.map(lambda total, leaf: (total > 0) * float(jnp.size(leaf)), squares, params)
    variance = jax.tree.map(jnp.ones_like, squares)
    widest_first: tuple[Sharing, ...] = ("global", "layer", "parameter")
    for per in widest_first:
        variance = jax.tree.map(
            lambda total, size, wider: jnp.where(size > 0, total / jnp.maximum(size, 1), wider),
            layers.pool(squares, per),
            layers.pool(sizes, per),
            variance,
        )
    return variance


def point_evidence(
    params: PyTree,
    *,
    prior_mean: PyTree,
    prior_variance: PyTree,
    scale: ArrayLike,
    layers: Layers,
    gradient: PyTree,
    loss: Callable[[PyTree], jax.Array],
    key: jax.Array,
) -> Evidence:
    """The belief N(θ, (sσ₀)²), with the loss as the negative log-likelihood of one row."""

    def sample_log_likelihood(
        mean: PyTree, variance: PyTree, key: jax.Array, shared: bool
    ) -> jax.Array:
        noise = quick_normal_like(key, mean)
        return -loss(jax.tree.map(lambda m, v, e: m + jnp.sqrt(v) * e, mean, variance, noise))

    def log_predictive(forget: PyTree) -> jax.Array:
        return sample_log_likelihood(*evidence.drifted(forget), key_for("targets", key), True)

    def widened(tree: PyTree) -> PyTree:
        # The rules sum over whole layers, which half precision cannot hold.
        return jax.tree.map(lambda a: jnp.asarray(a, jnp.result_type(a, jnp.float32)), tree)

    evidence = Evidence(
        mean=widened(params),
        variance=jax.tree.map(lambda variance: scale**2 * variance, prior_variance),
        prior_mean=widened(prior_mean),
        prior_variance=prior_variance,
        layers=layers,
        dt=jnp.ones(()),
        key=key,
        rows=jnp.ones(()),
        gradient=lambda: widened(gradient),
        sample_log_likelihood=sample_log_likelihood,
        log_predictive=log_predictive,
    )
    return evidence
