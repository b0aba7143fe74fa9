"""What a step keeps of its rows for later ones: their units, and the early rows themselves."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._filter.step.guards import Lesson, Outcome
from bnn_drift._filter.step.mixture import credit
from bnn_drift._filter.step.scores import Scores
from bnn_drift._math import flatten
from bnn_drift._util import Sites, take
from bnn_drift.drift import Units
from bnn_drift.inference import Batch, output_information


def remember(spec: Spec, outcome: Outcome, scores: Scores, lesson: Lesson) -> Outcome:
    state, batch = outcome.state, lesson.batch
    batch = dataclasses.replace(batch, observed=batch.observed & outcome.kept.any())
    units = units_after(
        spec, state, take(state._belief.mean, jnp.argmax(state._log_weights)), batch
    )
    early = state._early and state._early.with_rows(batch, credit(outcome, scores, lesson))
    return dataclasses.replace(
        outcome, state=dataclasses.replace(state, _units=units, _early=early)
    )


def units_after(spec: Spec, state: State, mean: Sites, batch: Batch) -> Units | None:
    """The state's units, with the batch's slopes at a mean."""
    if state._units is None:
        return None
    model = spec.model
    tangent = model.jacobian(mean, batch.x)
    drifts = flatten({name: np.array(name not in model.static) for name in mean}, mean)
    slopes = jnp.where(drifts, tangent.matrix, 0).reshape(*tangent.eta.shape, -1)
    weights = output_information(model.likelihood, batch, tangent.eta, tangent.unlearned)
    return state._units.after(slopes, weights, batch.observed)
