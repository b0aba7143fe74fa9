"""Future targets, with the drift that lies between now and then."""

import functools

import jax
import jax.numpy as jnp

from bnn_drift._filter.draws import Draw, map_draws, targets_ahead
from bnn_drift._filter.members import each
from bnn_drift._filter.posterior import choose_members, floats_in
from bnn_drift._filter.results import Moments
from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._filter.state import State
from bnn_drift._filter.step import mixture
from bnn_drift._filter.step.gamma import gamma_before
from bnn_drift._filter.step.predict import drift
from bnn_drift._filter.step.scores import calibrated
from bnn_drift._likelihoods import Outputs
from bnn_drift._math import Gaussian
from bnn_drift._util import PyTree, along_rows, map_in_blocks, take
from bnn_drift.inference import Calibration


@compiled("num_samples", "noise")
def forecast(
    spec: Spec,
    key: jax.Array,
    state: State,
    x: PyTree,
    dt: jax.Array,
    num_samples: int,
    noise: bool,
) -> PyTree:
    member_key, path_key = jax.random.split(key)
    x = spec.model.prepare(x)

    def targets(draw: Draw, member: jax.Array, keys: jax.Array) -> PyTree:
        tangent = spec.inference.linearizes
        return targets_ahead(spec, state, draw, member, keys, x, dt, tangent, noise)

    members = choose_members(state._log_weights, member_key, num_samples, None)
    return map_draws(spec.model, targets, state, members, path_key, x)


@compiled()
def moments(spec: Spec, state: State, x: PyTree, dt: jax.Array) -> Moments:
    model, key = spec.model, state._key()

    def ahead(horizon: jax.Array) -> State:
        return drift(spec, state, gamma_before(spec, state, horizon))

    def of_row(then: State, row: PyTree) -> PyTree:
        rows = model.prepare(take(row, None))

        def outputs(belief: Gaussian, calibration: Calibration | None) -> Outputs:
            prediction = spec.inference.prediction(model, belief, rows)
            found = spec.inference.outputs(model, prediction, rows, key)
            return calibrated(model.likelihood, calibration, found)

        members = each(outputs, then._belief, then._calibration)
        return take(mixture.moments(model, state._log_weights, members), 0)

    floats = spec.members * spec.inference.floats_in_a_row(model)
    if dt.ndim:
        floats += floats_in(state._belief)
        found = map_in_blocks(lambda a: of_row(ahead(a[1]), a[0]), (x, jnp.cumsum(dt)), floats)
    else:
        found = map_in_blocks(functools.partial(of_row, ahead(dt)), x, floats)
    if model.stray_indices is not None:  # which could raise no error if x is traced
        stray = model.stray_indices(x)
        found = jax.tree.map(lambda rows: jnp.where(along_rows(stray, rows), jnp.nan, rows), found)
    mean, noise, parameter = found
    return Moments(mean=mean, noise_variance=noise, parameter_variance=parameter)
