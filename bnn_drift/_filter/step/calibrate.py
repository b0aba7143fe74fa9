"""Learning each member's calibration from the scores, for the sake of later steps."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from bnn_drift._filter.members import each
from bnn_drift._filter.step.guards import Outcome
from bnn_drift._filter.step.scores import Scores
from bnn_drift._util import all_finite, where_rows
from bnn_drift.inference import Batch, Calibration, Prediction


def calibrate(outcome: Outcome, scores: Scores, prediction: Prediction, batch: Batch) -> Outcome:
    """Move the corrections the way that would have raised this batch's scores."""
    before = outcome.state._calibration
    if before is None or scores.slopes is None:
        return outcome

    def member(old: Calibration, slopes: jax.Array, variance: jax.Array) -> Calibration:
        new = old.learn(batch.keep(slopes), jnp.sum(batch.observed))
        new = new.accustomed(variance, batch.observed)
        return optax.tree.where(all_finite(new) & batch.observed.any(), new, old)

    learned = each(member, prediction.calibration, scores.slopes, scores.total_variance)
    state = dataclasses.replace(
        outcome.state, _calibration=where_rows(outcome.kept, learned, before)
    )
    return dataclasses.replace(outcome, state=state)
