"""A first belief from posterior samples."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._math import SMALLEST_VARIANCE, Gaussian, flatten, linalg
from bnn_drift._util import (
    PyTree,
    Sites,
    count_rows,
    is_traced,
    key_for,
    map_in_blocks,
    normal_like,
    take,
)
from bnn_drift.inference import closest
from bnn_drift.models import Model, as_array

_MOST_PROBES, _MOST_SLOPES, _MOST_DRAWS = 256, 2**22, 512


def latent_samples(model: Model, samples: Mapping[str, Any]) -> Sites:
    """Check samples in the model's own units, and turn them into latents."""
    if missing := [name for name in model.sites if name not in samples]:
        raise ValueError(f"samples lacks the sites {missing}")
    values = {name: as_array(f"samples[{name!r}]", samples[name]) for name in model.sites}
    shapes = jax.eval_shape(model.constrain, model.template)
    count = len(jnp.atleast_1d(next(iter(values.values()))))
    for name, value in values.items():
        if value.shape != (count, *shapes[name].shape) or count < 2:
            raise ValueError(
                f"samples[{name!r}] must have shape (draws, *{shapes[name].shape}), with the same "
                f"two or more draws for every site and no axis of chains; got {value.shape}"
            )
    latents = jax.jit(jax.vmap(model.unconstrain))(jax.tree.map(lambda v: v * 1.0, values))
    if not is_traced(latents):
        for name, latent in latents.items():
            if not jnp.isfinite(latent).all():
                raise ValueError(f"samples[{name!r}] has values that its prior does not allow")
    return latents


@compiled()
def from_draws(spec: Spec, key: jax.Array, scale: jax.Array, latents: Sites) -> Gaussian:
    matched = _match_moments(spec, scale, latents)
    if spec.identifiable:
        return matched
    by_function, mean_will_do = _match_function(spec, key, scale, latents, matched.mean)
    return optax.tree.where(mean_will_do, matched, by_function)


def _match_moments(spec: Spec, scale: jax.Array, latents: Sites) -> Gaussian:
    mean = jax.tree.map(lambda draws: draws.mean(0), latents)
    variance = jax.tree.map(lambda draws: scale**2 * draws.var(0, ddof=1), latents)
    apart = spec.inference.form.independent(mean, variance)
    if not spec.inference.form.is_full:
        return apart
    count, size = count_rows(latents), spec.model.size
    # With few draws for each parameter, the sample covariance is falsely sure of some directions.
    shrink = min(1.0, (size / count) ** 2)
    if spec.entangled and count > size:
        found = closest(spec.model, latents)
        mean, rows = found.mean, found.root().T * (count / (count - 1)) ** 0.5
    else:
        rows = jax.vmap(lambda draw: flatten(draw, mean))(latents) - flatten(mean, mean)
        rows /= (count - 1) ** 0.5
    spreads = jnp.sqrt(jnp.sum(rows**2, axis=0) + SMALLEST_VARIANCE)
    half = [rows * (1 - shrink) ** 0.5, jnp.diag(spreads) * shrink**0.5]
    return apart.with_root(mean, scale * linalg.lower_factor(jnp.concatenate(half)))


def _match_function(
    spec: Spec, key: jax.Array, scale: jax.Array, latents: Sites, mean: Sites
) -> tuple[Gaussian, jax.Array]:
    """A belief around one draw of a network, whose tangent is as unsure as the draws' functions.

    Along a chain the weights wander among equivalent modes, so their mean is no good network. The
    second result says whether it is, after all: as near the mean function as a typical draw.
    """
    model = spec.model
    x = _probe_inputs(model, key_for("targets", key))
    latents = take(latents, slice(None, None, -(-count_rows(latents) // _MOST_DRAWS)))
    outputs = map_in_blocks(lambda draw: model.outputs(draw, x)[0], latents, 64 * count_rows(x))
    centre, spread = outputs.mean(0), outputs.std(0) + 1e-6

    def distance(eta: jax.Array) -> jax.Array:
        return jnp.nanmean(((eta - centre) / spread) ** 2)

    typical = take(latents, jnp.argmin(jax.vmap(distance)(outputs)))
    rows = jnp.nan_to_num(model.jacobian(typical, x).matrix / (scale * spread.reshape(-1, 1)))
    prior = spec.inference.form.independent(typical, spec.prior(typical, 0).variance)

    # Each probe acts as an observation. Their weight is set so that the variances come out right.
    def adjust(_: Any, weight: jax.Array) -> jax.Array:
        belief = prior.absorb(jnp.sqrt(weight) * rows)
        return weight * jnp.mean(jnp.sum(belief.multiply(rows) * rows, axis=1))

    weight = jax.lax.fori_loop(0, 5, adjust, jnp.asarray(0.05, float))
    return prior.absorb(jnp.sqrt(weight) * rows), distance(model.outputs(mean, x)[0]) <= 1


def _probe_inputs(model: Model, key: jax.Array) -> PyTree:
    """The model's example rows in turn, blurred, since they may be few or all alike."""
    count = min(_MOST_PROBES, max(8, _MOST_SLOPES // (model.size * model.likelihood.size)))
    typical = take(model.example_x, None) if model.typical_x is None else model.typical_x

    def blur(rows: Any, noise: jax.Array) -> jax.Array:
        chosen = jnp.asarray(rows)[jnp.arange(count) % len(rows)]
        if not jnp.issubdtype(chosen.dtype, jnp.floating):
            return chosen
        return chosen + noise * (0.2 * rows.std(0) if rows.std(0).any() else 1.0)

    shapes = jax.tree.map(lambda rows: jnp.zeros((count, *rows.shape[1:])), typical)
    return jax.tree.map(blur, typical, normal_like(key, shapes))
