"""The step and its halves, compiled, on arrays as `Filter` passes them."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from bnn_drift._filter import revisit
from bnn_drift._filter.live import live
from bnn_drift._filter.loop.fused import compiled_whole
from bnn_drift._filter.members import each
from bnn_drift._filter.padding import padded, without_padding
from bnn_drift._filter.results import Info
from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._filter.state import State
from bnn_drift._filter.step import predict, report, scores, step
from bnn_drift._filter.step.gamma import gamma_at_rate, gamma_before
from bnn_drift._filter.step.rehearse import faded
from bnn_drift._util import PyTree, is_traced, padded_size
from bnn_drift.inference import make_batch


def total_gap(dt: jax.Array) -> jax.Array:
    """The time a batch takes. A traced negative gap becomes NaN, so that the step is flagged."""
    return jnp.sum(jnp.where(dt < 0, jnp.nan, dt))


def take_step(
    spec: Spec, state: State, x: PyTree, y: Any, dt: Any, num_samples: int
) -> tuple[State, Info]:
    """A whole step or, if `dt` is None, its second half."""
    size = rows = len(y)
    if padded_size(rows) != rows:
        size, x, y, dt = padded(spec.model, x, y, dt)
    following, info, is_due = whole_step(spec, size, state, x, y, dt, num_samples)
    if is_due is not None and (is_traced(is_due) or is_due):
        following = revisit.when_due(spec, following)
    return following, info if size == rows else without_padding(info, rows)


@live(compiled_whole("num_samples"))
def whole_step(
    spec: Spec, rows: int, state: State, x: PyTree, y: Any, dt: Any, num_samples: int
) -> tuple[State, Info, jax.Array | None]:
    """Also says whether the early rows are due, so that nobody need unpack the state to see."""
    batch = make_batch(spec.model, x, y)
    if dt is None:
        state, info = step.step_without_drift(spec, state, batch, num_samples)
    else:
        state, info = step.step(spec, state, batch, total_gap(dt), num_samples)
    return state, info, None if state._early is None else state._early.due


@live(compiled())
def predict_only(spec: Spec, state: State, delta: jax.Array | None, dt: jax.Array) -> tuple[State]:
    gamma = (
        gamma_before(spec, state, dt) if delta is None else gamma_at_rate(spec, state, delta, dt)
    )
    # A traced γ or gap out of range can neither raise nor be flagged here, so it does nothing.
    forget = jax.tree.map(lambda lost: jnp.where(lost > 0, lost, 0), gamma.forget)
    drifted = predict.drift(spec, state, dataclasses.replace(gamma, forget=forget))
    belief, early = each(lambda own: own.settled(), drifted._belief), state._early
    if early is not None and delta is not None:  # a visit would undo what the caller has forgotten
        early = early.erased(delta * dt > 0)
    return (dataclasses.replace(faded(spec, drifted, forget), _belief=belief, _early=early),)


@live(compiled())
def score_only(spec: Spec, state: State, x: PyTree, y: jax.Array, dt: jax.Array) -> jax.Array:
    batch = make_batch(spec.model, x, y)
    foreseen = predict.predict(spec, state, gamma_before(spec, state, total_gap(dt)), batch.x)
    return report.row_scores(spec, state, scores.score(spec, state, foreseen, batch), batch)
