"""What each member says about a batch before it has learned from the targets."""

import dataclasses

import jax
import jax.numpy as jnp

from bnn_drift._filter.members import each
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._likelihoods import Likelihood, Outputs
from bnn_drift._util import pytree
from bnn_drift.inference import Batch, Calibration, Prediction


@pytree
class Scores:
    outputs: Outputs
    rows: jax.Array
    """The log density of each row."""
    rest: jax.Array
    """The joint log density of the rows whose own is finite."""
    slopes: jax.Array | None
    """The gradient of each row's score in the calibration's corrections, if there are any."""
    total_variance: jax.Array
    """Of each row's outputs, before those corrections."""

    def joint(self, batch: Batch) -> jax.Array:
        """That of the whole batch, which is impossible if any observed row is."""
        scored = (jnp.isfinite(self.rows) | ~batch.observed).all(-1)
        return jnp.where(scored, self.rest, -jnp.inf)


def calibrated(
    likelihood: Likelihood, calibration: Calibration | None, outputs: Outputs
) -> Outputs:
    return outputs if calibration is None else calibration.apply(likelihood, outputs)


def score_member(spec: Spec, prediction: Prediction, batch: Batch, key: jax.Array) -> Scores:
    model, rule = spec.model, spec.inference
    likelihood, calibration = model.likelihood, prediction.calibration
    uncalibrated = rule.outputs(model, prediction, batch.x, key)

    def at(own: Calibration | None) -> tuple[jax.Array, tuple[jax.Array, Outputs]]:
        outputs = calibrated(likelihood, own, uncalibrated)
        rows = jax.vmap(likelihood.log_predictive)(outputs, batch.y)
        return rows, (rows, outputs)

    if calibration is None:
        slopes, (rows, outputs) = None, at(calibration)[1]
    else:
        slopes, (rows, outputs) = jax.jacfwd(
            lambda values: at(dataclasses.replace(calibration, mean=values)), has_aux=True
        )(calibration.mean)
    rest = rule.log_evidence(model, prediction, batch.without(~jnp.isfinite(rows)), rows)
    variance = uncalibrated.total_variance
    return Scores(outputs=outputs, rows=rows, rest=rest, slopes=slopes, total_variance=variance)


def score(spec: Spec, state: State, prediction: Prediction, batch: Batch) -> Scores:
    """Every member's scores, along a leading axis."""
    return each(lambda own: score_member(spec, own, batch, state._key()), prediction)


def nan_as_impossible(log_density: jax.Array) -> jax.Array:
    return jnp.where(jnp.isnan(log_density), -jnp.inf, log_density)
