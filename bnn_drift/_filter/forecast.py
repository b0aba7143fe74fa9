"""Future targets, with the drift that lies between now and then."""

import functools

import jax
import jax.numpy as jnp

from bnn_drift._filter.ahead import map_outputs, total_variances
from bnn_drift._filter.draws import Draw, map_draws, targets_ahead
from bnn_drift._filter.live import live
from bnn_drift._filter.members import each
from bnn_drift._filter.posterior import choose_members
from bnn_drift._filter.results import Moments
from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._filter.state import State
from bnn_drift._filter.step import mixture
from bnn_drift._filter.step.scores import calibrated
from bnn_drift._likelihoods import Outputs
from bnn_drift._util import PyTree, along_rows, key_for, take, where_rows
from bnn_drift.inference import Calibration


@live(compiled("num_samples", "noise"))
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
    variances, x = total_variances(spec, state, x, dt), spec.model.prepare(x)

    def targets(draw: Draw, member: jax.Array, keys: jax.Array) -> PyTree:
        tangent, rows = spec.inference.linearizes, (x, take(variances, member))
        return targets_ahead(spec, state, draw, member, keys, rows, dt, tangent, noise)

    def paths(members: jax.Array) -> PyTree:
        return map_draws(spec.model, targets, state, members, path_key, x)

    members = choose_members(state._log_weights, member_key, num_samples, None)
    found = paths(members)
    if (forgotten := mixture.has_forgotten(spec, state, variances)) is None:
        return found
    willing = jax.random.bernoulli(key_for("paths", key), mixture.DEFERRED, (num_samples, 1))
    defers = forgotten[members] & willing
    still = jax.lax.cond(defers.any(), paths, lambda _: found, jnp.full_like(members, spec.still))
    return jax.vmap(where_rows)(defers, still, found)


@live(compiled())
def moments(spec: Spec, state: State, x: PyTree, dt: jax.Array) -> Moments:
    model = spec.model

    def of_row(outputs: Outputs, calibration: Calibration | None) -> Moments:
        log_weights = mixture.row_weights(spec, state, outputs.total_variance)
        outputs = each(functools.partial(calibrated, model.likelihood), calibration, outputs)
        mean, noise, parameter = mixture.moments(model, log_weights, outputs)
        entropy, information = mixture.entropies(model, log_weights, outputs)
        found = Moments(
            mean=mean,
            noise_variance=noise,
            parameter_variance=parameter,
            entropy=entropy,
            mutual_information=information,
        )
        return take(found, 0)

    found = map_outputs(of_row, spec, state, x, dt)
    if model.stray_indices is None:
        return found
    stray = model.stray_indices(x)  # which could raise no error if x is traced
    return jax.tree.map(lambda rows: jnp.where(along_rows(stray, rows), jnp.nan, rows), found)
