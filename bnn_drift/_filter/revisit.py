"""Fitting the early rows again, since a filter weighs them by estimates that are still poor."""

import dataclasses
from typing import cast

import jax
import jax.numpy as jnp
import optax

from bnn_drift._filter import rounds
from bnn_drift._filter.early import ROOM, EarlyRows
from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._filter.state import State
from bnn_drift._filter.step.mixture import with_share
from bnn_drift._filter.step.recall import holds_past_belief
from bnn_drift._util import all_finite, is_traced, take, where_rows

_DECISIVE = 2.0
"""In nats. A member that leads the still one by more has seen drift, and keeps its own belief."""


def when_due(spec: Spec, state: State) -> State:
    """The state after a visit, if one is due."""
    if state._early is None:
        return state
    if is_traced(spec, state):
        return _while_due(spec, state)
    if not (early := state._early).due:
        return state
    if early.count > ROOM:
        return _give_up(spec, state)
    with jax.core.eval_context():  # at once, even inside someone's jit
        return _take_in(spec, state, rounds.on_host(spec, _task(spec, state)))


@compiled()
def _task(spec: Spec, state: State) -> rounds.Task:
    early = cast(EarlyRows, state._early)
    return rounds.task_for(spec, early.start, early.x, early.y, take(state._belief, spec.still))


@compiled()
def _while_due(spec: Spec, state: State) -> State:
    """A loop, since `vmap` would run both branches of a conditional at every step."""

    def visit(now: State) -> State:
        early = cast(EarlyRows, now._early)
        visited = _take_in(spec, now, rounds.traced(spec, _task(spec, now)))
        return optax.tree.where(early.count > ROOM, _give_up(spec, now), visited)

    return jax.lax.while_loop(lambda now: cast(EarlyRows, now._early).due, visit, state)


@compiled()
def _give_up(spec: Spec, state: State) -> State:
    """After a batch that did not fit."""
    early = cast(EarlyRows, state._early)
    early = dataclasses.replace(early.erased(), doubtful=early.doubtful | spec.entangled)
    return dataclasses.replace(state, _early=early)


@compiled()
def _take_in(spec: Spec, state: State, fit: rounds.Fitted) -> State:
    """Members that have seen no drift go on from the fit."""
    early = cast(EarlyRows, state._early)
    log_weights, lead, has_seen_drift = weigh(spec, early.evidence, fit.log_evidence)
    visited = dataclasses.replace(
        state,
        _belief=where_rows(
            has_seen_drift | holds_past_belief(spec, state), state._belief, fit.belief
        ),
        _log_weights=log_weights,
        _early=dataclasses.replace(early, evidence=fit.log_evidence + lead),
    )
    usable = all_finite((fit.belief, log_weights)) & ~fit.unsettled
    state = optax.tree.where(usable, visited, state)
    early = dataclasses.replace(
        cast(EarlyRows, state._early), due=jnp.array(False), doubtful=fit.doubtful | ~usable
    )
    return dataclasses.replace(state, _early=early.erased(early.count >= ROOM))


def weigh(spec: Spec, evidence: jax.Array, fitted: jax.Array) -> tuple[jax.Array, ...]:
    """The members' log weights, their leads over the still member, and which are decisive.

    Drift also washes out a filter's own errors, so a lead counts only if it holds against the fit.
    """
    over_still = evidence - evidence[spec.still]
    over_both = jnp.minimum(over_still, evidence - fitted)
    decisive = over_both > _DECISIVE
    lead = jnp.where(over_still > 0, jnp.maximum(over_both, 0), over_still)
    return with_share(spec, jax.nn.softmax(jnp.log(spec.first_weights) + lead)), lead, decisive
