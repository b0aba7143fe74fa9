"""Draws that belong together: parameters, and the targets that each draw of them gives."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from bnn_drift._filter.ahead import total_variances
from bnn_drift._filter.posterior import (
    choose_members,
    floats_in,
    prior_belief,
    reported_weights,
    samplers_of,
)
from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._filter.state import State
from bnn_drift._filter.step.gamma import gamma_before, prior_of
from bnn_drift._filter.step.predict import fade
from bnn_drift._math import Passing, flatten, unflatten
from bnn_drift._util import PyTree, Sites, count_rows, map_in_blocks, normal_like, pytree, take
from bnn_drift.inference import Calibration
from bnn_drift.models import Model

_FLOATS_IN_A_ROW = 64
"""A guess at the activations of one row, to size the blocks of draws."""


@pytree
class Draw:
    """θ, held as a mean and a deviation from it, since a tangent needs both."""

    mean: Sites
    deviation: Sites
    calibration: Calibration | None = None
    total_variance: jax.Array | None = None
    """Of the outputs of the row that it is used on, for the calibration."""

    def on_row(self, total_variance: jax.Array | None) -> "Draw":
        return dataclasses.replace(self, total_variance=total_variance)

    def through(self, function: Callable[[Sites], PyTree], tangent: bool) -> PyTree:
        """``function(θ)``, or its linear approximation at the mean."""
        deviation = self.deviation
        if self.calibration is not None:
            deviation = optax.tree.scale(self.calibration.deviation(self.total_variance), deviation)
        if not tangent:
            return function(optax.tree.add(self.mean, deviation))
        values, changes = jax.jvp(function, (self.mean,), (deviation,))
        return jax.tree.map(
            lambda value, change: value if change.dtype == jax.dtypes.float0 else value + change,
            values,
            changes,
        )

    def row_outputs(
        self, model: Model, row: PyTree, tangent: bool, shift: jax.Array | None = None
    ) -> tuple[jax.Array, Sites]:
        eta, unlearned = self.through(lambda at: model.row_outputs(at, row), tangent)
        eta = eta if shift is None else eta + shift
        if self.calibration is not None:
            eta = self.calibration.sharpen(model.likelihood, eta)
        return eta, unlearned


def map_draws(
    model: Model,
    function: Callable[[Draw, jax.Array, jax.Array], PyTree],
    state: State,
    members: jax.Array,
    key: jax.Array,
    x: PyTree,
    tangent: bool = True,
) -> PyTree:
    """``function(draw, member, two keys)`` for a draw from each of `members`.

    Draws that will not go through the `tangent` follow a hierarchy's ridge instead.
    """
    samplers = samplers_of(model, state._belief)

    def one(inputs: tuple[jax.Array, jax.Array]) -> PyTree:
        member, keys = inputs[0], jax.random.split(inputs[1], 3)
        mean, calibration = take((state._belief.mean, state._calibration), member)
        sampler, ridge = take(samplers, member)
        deviation = sampler.deviation(normal_like(keys[0], mean))
        if ridge.shares and not tangent:
            deviation = optax.tree.sub(ridge.latents(model, deviation), mean)
        draw = Draw(mean=mean, deviation=deviation, calibration=calibration)
        return function(draw, member, keys[1:])

    floats = floats_in(take(samplers, 0))
    if x is not None:
        floats += _FLOATS_IN_A_ROW * count_rows(x)
    return map_in_blocks(one, (members, jax.random.split(key, len(members))), floats)


def drifted(
    spec: Spec, state: State, member: jax.Array, now: Draw, gap: jax.Array, key: jax.Array
) -> Draw:
    """Where one member's kernel takes a draw over a gap."""
    gamma, like = gamma_before(spec, state, gap), now.mean
    forget = take(gamma.forget, member)
    passing = Passing(prior_of(spec, state, gamma, member), forget, like)
    deviation, noise = flatten(now.deviation, like), flatten(normal_like(key, like), like)
    return Draw(
        mean=unflatten(flatten(like, like) - passing.pull(like), like),
        deviation=unflatten(deviation - passing.lose(deviation) + passing.noise(noise), like),
        calibration=fade(spec, now.calibration, forget),
    )


def target_of(
    model: Model, tangent: bool, noise: bool, now: Draw, row: PyTree, key: jax.Array
) -> PyTree:
    """A draw of one row's target, or without `noise` its expectation.

    The row is its inputs, and the total variance of its outputs.
    """
    outputs = now.on_row(row[1]).row_outputs(model, row[0], tangent)
    likelihood = model.likelihood
    found = likelihood.sample(key, *outputs) if noise else likelihood.moments(*outputs)[0]
    return model.shape_targets(found)


def targets_ahead(
    spec: Spec,
    state: State,
    draw: Draw,
    member: jax.Array,
    keys: jax.Array,
    x: PyTree,
    dt: jax.Array,
    tangent: bool,
    noise: bool = True,
) -> PyTree:
    """The targets of each row, with `draw` drifting on the way. `x` is as in `target_of`."""
    drift_key, target_key = keys
    move = functools.partial(drifted, spec, state, member)
    observe = functools.partial(target_of, spec.model, tangent, noise)
    target_keys = jax.random.split(target_key, count_rows(x))
    if dt.ndim == 0:
        return jax.vmap(observe, (None, 0, 0))(move(draw, dt, drift_key), x, target_keys)

    def walk(now: Draw, inputs: PyTree) -> tuple[Draw, PyTree]:
        row, gap, drift_key, target_key = inputs
        now = move(now, gap, drift_key)
        return now, observe(now, row, target_key)

    return jax.lax.scan(walk, draw, (x, dt, jax.random.split(drift_key, len(dt)), target_keys))[1]


@pytree
class JointDraws:
    """Everything here has a leading axis of draws, and entry d of each comes from one θ."""

    latents: Sites
    sites: Sites
    targets: PyTree
    log_likelihood: PyTree


def uses_tangent(spec: Spec) -> bool:
    """Whether draws of the weights mean anything only through the tangent at their mean."""
    return spec.inference.linearizes and not spec.identifiable


@compiled("num_samples", "of_prior", "with_log_likelihood")
def joint_draws(
    spec: Spec,
    key: jax.Array,
    state: State,
    member: Any,
    x: PyTree,
    y: Any,
    dt: jax.Array,
    *,
    num_samples: int,
    of_prior: bool = False,
    with_log_likelihood: bool = False,
) -> JointDraws:
    """From a member, from the mixture if that is None, or from the prior that drift returns to."""
    model, tangent = spec.model, uses_tangent(spec) and not of_prior
    member_key, draw_key = jax.random.split(key)
    members = choose_members(reported_weights(spec, state), member_key, num_samples, member)
    if of_prior:
        belief, members = take(prior_belief(spec, state), None), jnp.zeros_like(members)
        state = dataclasses.replace(state, _belief=belief, _calibration=None)

    variances = total_variances(spec, state, x, dt)

    def joint(draw: Draw, member: jax.Array, keys: jax.Array) -> JointDraws:
        latents = optax.tree.add(draw.mean, draw.deviation)
        sites = model.constrain(latents, x, y)
        if tangent and x is not None:
            linear = draw.through(lambda at: model.constrain(at, x, y), True)
            sites |= {name: own for name, own in linear.items() if model.deterministic.get(name)}
        targets, rows = None, (x, take(variances, member))
        if x is not None:
            targets = targets_ahead(spec, state, draw, member, keys, rows, dt, tangent)
        densities = _log_likelihood(model, draw, rows, y, tangent) if with_log_likelihood else None
        return JointDraws(latents=latents, sites=sites, targets=targets, log_likelihood=densities)

    return map_draws(model, joint, state, members, draw_key, x, tangent)


def _log_likelihood(model: Model, draw: Draw, x: PyTree, y: jax.Array, tangent: bool) -> PyTree:
    eta, unlearned = jax.vmap(lambda row, v: draw.on_row(v).row_outputs(model, row, tangent))(*x)
    return jax.vmap(model.likelihood.log_prob_by_target)(eta, unlearned, y.reshape(len(y), -1))
