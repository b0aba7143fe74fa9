"""Keeping the belief that a restart replaces, and going back to one that fits again."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._filter.step.guards import Lesson, Outcome
from bnn_drift._filter.step.scores import Scores, nan_as_impossible
from bnn_drift._util import PyTree, take, where_rows
from bnn_drift.drift import Shelf, Stored


def _shelf(state: State) -> Shelf:
    return next(own for own in state._drift_carries if isinstance(own, Shelf))


def _among_all(spec: Spec, values: jax.Array) -> jax.Array:
    """From the places for past beliefs to all members, with zeros for the others."""
    return jnp.pad(values, (spec.shelf.start, spec.members - spec.shelf.stop))


def holds_past_belief(spec: Spec, state: State) -> jax.Array:
    if not spec.recalls:
        return jnp.zeros(spec.members, bool)
    return _among_all(spec, _shelf(state).filled)


def learners(spec: Spec, state: State, scores: Scores, lesson: Lesson) -> jax.Array | None:
    """Who takes the batch in, if not all. A past belief must not learn from another regime."""
    if not spec.recalls:
        return None
    leader = jnp.argmax(state._log_weights + nan_as_impossible(scores.joint(lesson.batch)))
    leads = holds_past_belief(spec, state) & (np.arange(spec.members) == leader)
    return leads | ~spec.of_kind(Stored)


def keep_past(
    spec: Spec, before: State, outcome: Outcome, learned: jax.Array | None, lesson: Lesson
) -> Outcome:
    """Store what a restart replaced, and give each past belief its chance of returning."""
    if learned is None:
        return outcome
    state, shelf, restarting = outcome.state, _shelf(before), spec.shelf.stop
    restarted = jnp.stack([jnp.any(own[restarting] > 0) for own in outcome.forget.values()]).any()
    rows, leads = jnp.sum(lesson.batch.observed), learned[spec.shelf]
    stored = shelf.place_for(restarted, leads)
    shelf = shelf.after(rows, leads, stored)
    stored, empty = _among_all(spec, stored), _among_all(spec, ~shelf.filled)
    stored, empty, learned = jax.lax.optimization_barrier((stored, empty, learned))
    source = slice(restarting, restarting + 1)

    def arranged(old: PyTree, new: PyTree) -> PyTree:
        # An empty place shadows the restarting member, as a vague prior could overflow.
        kept = where_rows(empty, take(new, source), where_rows(learned, new, old))
        return where_rows(stored, take(old, source), kept)

    hazard = _among_all(spec, shelf.hazard(rows))
    weights = jnp.where(stored, 0, jnp.exp(state._log_weights))
    weights = (1 - hazard.sum()) * weights / weights.sum() + hazard
    state = dataclasses.replace(
        state._with_members(arranged(before._members(), state._members())),
        _log_weights=jnp.where(hazard.any(), jnp.log(weights), state._log_weights),
        _drift_carries=tuple(shelf if isinstance(c, Shelf) else c for c in state._drift_carries),
    )
    return dataclasses.replace(outcome, state=state, kept=outcome.kept | ~learned)
