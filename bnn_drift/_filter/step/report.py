"""A step's `Info`."""

from typing import Any

import jax
import jax.numpy as jnp

from bnn_drift._filter.members import each
from bnn_drift._filter.results import Info
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._filter.step import mixture
from bnn_drift._filter.step.guards import Lesson, Outcome
from bnn_drift._filter.step.rates import learned_rates
from bnn_drift._filter.step.scores import Scores, nan_as_impossible
from bnn_drift._util import PyTree, Sites, key_for, where_rows
from bnn_drift.inference import Batch


def report(
    spec: Spec,
    before: State,
    batch: Batch,
    scores: Scores,
    lesson: Lesson,
    outcome: Outcome,
    num_samples: int,
) -> Info:
    def if_usable(per_row: PyTree) -> PyTree:
        return jax.tree.map(lambda rows: where_rows(batch.usable, rows, jnp.nan), per_row)

    model, log_weights = spec.model, mixture.row_weights(spec, before, scores.total_variance)
    mean, noise, parameter = map(if_usable, mixture.moments(model, log_weights, scores.outputs))
    draws = None
    if num_samples:
        key = key_for("targets", before._key())
        draws = mixture.draw_targets(model, log_weights, scores.outputs, key, num_samples)
        draws = jax.vmap(if_usable)(draws)
    evidence = mixture.mix(
        before._log_weights, nan_as_impossible(scores.joint(batch.without(lesson.batch.invalid)))
    )
    weights, terms = jnp.exp(outcome.state._log_weights), outcome.updated.objective
    return Info(
        log_predictive=row_scores(spec, before, scores, batch),
        prediction=mean,
        noise_variance=noise,
        parameter_variance=parameter,
        draws=draws,
        outlier=lesson.outlier,
        log_evidence=jnp.where(
            outcome.kept.any(), jnp.where(batch.observed.any(), evidence, 0), jnp.nan
        ),
        weights=weights,
        skipped=~outcome.kept.all(),
        objective=None if terms is None else terms.value,
        log_likelihood=None if terms is None else terms.log_likelihood,
        kl=None if terms is None else terms.kl,
        dropped=lesson.batch.invalid,
        unsettled=outcome.updated.unsettled[jnp.argmax(weights)],
        rates=learned_rates(spec, outcome.state),
        **_average_gamma(spec, outcome.forget, weights),
    )


def row_scores(spec: Spec, state: State, scores: Scores, batch: Batch) -> jax.Array:
    """The mixture's log density of each row; NaN where there is none."""
    log_weights = mixture.row_weights(spec, state, scores.total_variance)
    mixed = mixture.mix(log_weights, nan_as_impossible(scores.rows))
    usable = batch.observed & ~jnp.isnan(scores.rows).all(0)
    return jnp.where(usable, mixed, jnp.nan)


def _average_gamma(spec: Spec, forget: Sites, weights: jax.Array) -> dict[str, Any]:
    overall, by_layer = each(lambda own: spec.layers.average(own, spec.model.template), forget)
    by_layer = 1 - jnp.sum(weights[:, None] * by_layer, axis=0)
    return {
        "gamma": jnp.maximum(1 - jnp.sum(weights * overall), 0),
        "layer_gamma": dict(zip(spec.layers.names, jnp.maximum(by_layer, 0), strict=True)),
    }
