"""What keeps one bad batch from spoiling a filter: outliers are set aside, and NaN rolled back."""

import dataclasses

import jax
import jax.numpy as jnp

from bnn_drift._filter.members import slices
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._filter.step.gamma import Gamma
from bnn_drift._filter.step.scores import Scores
from bnn_drift._util import Sites, pytree, where_rows
from bnn_drift.drift import fill
from bnn_drift.inference import Batch, Update


@pytree
class Lesson:
    """What a step learns from."""

    batch: Batch
    """The step's batch, in which outliers and rows without a score are not observed."""
    outlier: jax.Array
    no_recent_surprise: jax.Array


@pytree
class Outcome:
    """The state after a step, and what of the step went into it."""

    state: State
    kept: jax.Array
    """The members whose update was kept."""
    forget: Sites
    """The 1 − γ that each member applied."""
    updated: Update


def set_outliers_aside(spec: Spec, state: State, scores: Scores, batch: Batch) -> Lesson:
    """Leave out isolated wild targets. What repeats is a change, not a fault.

    A row for which no member has a density is left out too, and the rest of its batch is kept.
    """
    unscored = ~jnp.isfinite(scores.rows).any(0)
    outlier, quiet = jnp.zeros_like(batch.observed), state._no_recent_surprise
    if spec.max_surprise is not None:
        surprise = -scores.rows[jnp.argmax(state._log_weights)]
        wild = batch.observed & (surprise > spec.max_surprise * batch.y.shape[1])
        count, observed = jnp.sum(wild), jnp.sum(batch.observed)
        outlier = wild & quiet & (count <= jnp.maximum(1, observed // 10))
        quiet = jnp.where(observed > 0, count == 0, quiet)
    rest = dataclasses.replace(batch, observed=batch.observed & ~outlier).without(unscored)
    return Lesson(batch=rest, outlier=outlier, no_recent_surprise=quiet)


def keep_if_finite(
    spec: Spec, state: State, gamma: Gamma, updated: Update, scores: Scores, lesson: Lesson
) -> Outcome:
    """The next state, in which a member whose update failed stays as it was."""
    nothing_left = lesson.batch.invalid.any() & ~lesson.batch.observed.any()
    # Without the barrier, XLA would work this out afresh for each entry of a covariance.
    kept = jax.lax.optimization_barrier(updated.finite & ~nothing_left & ~jnp.isnan(scores.rest))
    carries = zip(slices(spec), gamma.carries, state._drift_carries, strict=True)
    following = dataclasses.replace(
        state,
        _belief=where_rows(kept, updated.belief, state._belief),
        _inference_carry=where_rows(kept, updated.carry, state._inference_carry),
        _drift_carries=tuple(where_rows(kept[own], new, old) for own, new, old in carries),
        _step=state._step + 1,
        _no_recent_surprise=lesson.no_recent_surprise,
    )
    forget = where_rows(kept, gamma.forget, fill(0.0, gamma.forget))
    return Outcome(state=following, kept=kept, forget=forget, updated=updated)
