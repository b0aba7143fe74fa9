"""One filtering step. Every method is a choice of model, drift rule and inference rule for this."""

import jax

from bnn_drift._filter.results import Info
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._filter.step.calibrate import calibrate
from bnn_drift._filter.step.gamma import choose_gamma, gamma_before, no_drift
from bnn_drift._filter.step.guards import keep_if_finite, set_outliers_aside
from bnn_drift._filter.step.mixture import reweigh
from bnn_drift._filter.step.predict import predict
from bnn_drift._filter.step.rates import learn_rates
from bnn_drift._filter.step.recall import keep_past, learners
from bnn_drift._filter.step.rehearse import rehearse
from bnn_drift._filter.step.remember import remember
from bnn_drift._filter.step.report import report
from bnn_drift._filter.step.scores import score
from bnn_drift._filter.step.update import update
from bnn_drift.inference import Batch


def step(
    spec: Spec, state: State, batch: Batch, dt: jax.Array, num_samples: int
) -> tuple[State, Info]:
    """Score a batch, choose γ, predict with it, take the batch in, and reweigh the members."""
    foreseen = predict(spec, state, gamma_before(spec, state, dt), batch.x)
    scores = score(spec, state, foreseen, batch)

    # Only from here on may the targets change anything, so the scores are prequential.
    lesson = set_outliers_aside(spec, state, scores, batch)
    gamma = choose_gamma(spec, state, lesson.batch, dt, scores)  # eq. 6
    prediction = predict(spec, state, gamma, batch.x, foreseen)  # eq. 5
    learning = learners(spec, state, scores, lesson)
    updated = update(spec, state, prediction, lesson.batch, learning)  # eq. 11
    gamma = learn_rates(spec, state, gamma, prediction, updated, lesson.batch)

    outcome = keep_if_finite(spec, state, gamma, updated, scores, lesson)
    outcome = remember(spec, reweigh(spec, outcome, scores, lesson), scores, lesson)
    outcome = calibrate(outcome, scores, prediction, lesson.batch)
    outcome = keep_past(spec, state, rehearse(spec, outcome, lesson), learning, lesson)
    return outcome.state, report(spec, state, batch, scores, lesson, outcome, num_samples)


def step_without_drift(
    spec: Spec, state: State, batch: Batch, num_samples: int
) -> tuple[State, Info]:
    """The second half of `step`, for a caller who has let the time pass already."""
    gamma = no_drift(spec, state)
    prediction = predict(spec, state, None, batch.x)
    scores = score(spec, state, prediction, batch)

    lesson = set_outliers_aside(spec, state, scores, batch)
    learning = learners(spec, state, scores, lesson)
    updated = update(spec, state, prediction, lesson.batch, learning)

    outcome = keep_if_finite(spec, state, gamma, updated, scores, lesson)
    outcome = remember(spec, reweigh(spec, outcome, scores, lesson), scores, lesson)
    outcome = calibrate(outcome, scores, prediction, lesson.batch)
    outcome = keep_past(spec, state, rehearse(spec, outcome, lesson), learning, lesson)
    return outcome.state, report(spec, state, batch, scores, lesson, outcome, num_samples)
