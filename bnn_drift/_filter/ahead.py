"""Each member's outputs on future rows, with the drift that lies between now and then."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from bnn_drift._filter.members import each
from bnn_drift._filter.posterior import floats_in
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._filter.step.gamma import gamma_before
from bnn_drift._filter.step.predict import drift
from bnn_drift._likelihoods import Outputs
from bnn_drift._math import Gaussian
from bnn_drift._util import PyTree, map_in_blocks, take
from bnn_drift.inference import Calibration


def map_outputs(
    function: Callable[[Outputs, Calibration | None], PyTree],
    spec: Spec,
    state: State,
    x: PyTree,
    dt: jax.Array,
) -> PyTree:
    """For each row, a function of the members' uncalibrated outputs and their calibrations."""
    model, rule, key = spec.model, spec.inference, state._key()

    def ahead(horizon: jax.Array) -> State:
        return drift(spec, state, gamma_before(spec, state, horizon))

    def of_row(then: State, row: PyTree) -> PyTree:
        rows = model.prepare(take(row, None))

        def outputs(belief: Gaussian) -> Outputs:
            return rule.outputs(model, rule.prediction(model, belief, rows), rows, key)

        return function(each(outputs, then._belief), then._calibration)

    floats = spec.members * rule.floats_in_a_row(model)
    if dt.ndim == 0:
        return map_in_blocks(functools.partial(of_row, ahead(dt)), x, floats)
    floats += floats_in(state._belief)
    return map_in_blocks(lambda a: of_row(ahead(a[1]), a[0]), (x, jnp.cumsum(dt)), floats)


def total_variances(spec: Spec, state: State, x: PyTree, dt: jax.Array) -> jax.Array | None:
    """What a calibration judges a row's novelty by, shape (members, rows)."""
    if state._calibration is None or x is None:
        return None
    return map_outputs(lambda outputs, _: outputs.total_variance[:, 0], spec, state, x, dt).T
