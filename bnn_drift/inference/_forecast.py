"""Future targets, with the drift that lies between now and then."""

import functools

import jax
import jax.numpy as jnp

from bnn_drift import _kernel
from bnn_drift._gaussian import Gaussian
from bnn_drift._pytree import PyTree, Sites, normal_like, take
from bnn_drift.inference import _members, _scores
from bnn_drift.inference._batch import along_rows
from bnn_drift.inference._posterior import choose_members, floats_in, map_draws, samplers_of
from bnn_drift.inference._state import Moments, Parts, State, compiled
from bnn_drift.models._data import count_rows

_FLOATS_IN_A_ROW = 64
"""A guess at the activations of one row, to size the blocks of draws."""


@compiled("num_samples")
def forecast(
    parts: Parts, key: jax.Array, state: State, x: PyTree, dt: jax.Array, num_samples: int
) -> jax.Array:
    model, prior = parts.model, parts.prior(state._prior_mean)
    member_key, path_key = jax.random.split(key)
    samplers = samplers_of(state._belief)

    def move(
        now: tuple[Sites, Sites], member: jax.Array, gap: jax.Array, key: jax.Array
    ) -> tuple[Sites, Sites]:
        """Take a draw, held as the mean and its deviation from it, through the kernel."""
        mean, deviation = now
        forget = take(_members.forget_before(parts, state, gap), member)
        return jax.tree.map(_kernel.push_mean, mean, prior.mean, forget), jax.tree.map(
            lambda old, lost, variance, e: (
                (1 - lost) * old + jnp.sqrt(_kernel.renewed(lost) * variance) * e
            ),
            deviation,
            forget,
            prior.variance,
            normal_like(key, mean),
        )

    def observe(now: tuple[Sites, Sites], row: PyTree, key: jax.Array) -> jax.Array:
        mean, deviation = now
        if parts.inference.linearizes:
            eta, change, known = jax.jvp(
                lambda at: model.row_outputs(at, row), (mean,), (deviation,), has_aux=True
            )
            eta += change
        else:
            eta, known = model.row_outputs(jax.tree.map(jnp.add, mean, deviation), row)
        return model.likelihood.sample(key, eta, known).reshape(model.example_y.shape)

    def draw(inputs: tuple[jax.Array, jax.Array]) -> jax.Array:
        member, key = inputs
        start_key, drift_key, target_key = jax.random.split(key, 3)
        mean = take(state._belief.mean, member)
        now = mean, take(samplers, member).deviation(normal_like(start_key, mean))
        target_keys = jax.random.split(target_key, count_rows(x))
        if dt.ndim == 0:
            return jax.vmap(observe, (None, 0, 0))(move(now, member, dt, drift_key), x, target_keys)

        def walk(now: tuple[Sites, Sites], inputs: PyTree) -> tuple[PyTree, jax.Array]:
            row, gap, drift_key, target_key = inputs
            now = move(now, member, gap, drift_key)
            return now, observe(now, row, target_key)

        drift_keys = jax.random.split(drift_key, len(dt))
        return jax.lax.scan(walk, now, (x, dt, drift_keys, target_keys))[1]

    members = choose_members(state, member_key, num_samples, None)
    floats = floats_in(samplers) // parts.members + _FLOATS_IN_A_ROW * count_rows(x)
    return map_draws(draw, (members, jax.random.split(path_key, num_samples)), floats)


@compiled()
def moments(parts: Parts, state: State, x: PyTree, dt: jax.Array) -> Moments:
    model, key = parts.model, state._key()

    def ahead(horizon: jax.Array) -> Gaussian:
        return _members.drift(parts, state, _members.forget_before(parts, state, horizon))

    def of_row(beliefs: Gaussian, row: PyTree) -> PyTree:
        outputs, _ = _members.each(
            lambda belief: parts.inference.outputs(model, belief, take(row, None), key), beliefs
        )
        return take(_scores.moments(model, state._log_weights, outputs), 0)

    floats = parts.members * model.size * model.likelihood.size
    if dt.ndim:
        floats += floats_in(state._belief)
        found = map_draws(lambda a: of_row(ahead(a[1]), a[0]), (x, jnp.cumsum(dt)), floats)
    else:
        found = map_draws(functools.partial(of_row, ahead(dt)), x, floats)
    if model.stray_indices is not None:  # which could raise no error if x is traced
        stray = model.stray_indices(x)
        found = [jnp.where(along_rows(stray, rows), jnp.nan, rows) for rows in found]
    mean, noise, parameter = found
    return Moments(mean=mean, noise_variance=noise, parameter_variance=parameter)
