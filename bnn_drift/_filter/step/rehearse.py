"""Learning again from some stored rows, and storing some of the batch's."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from bnn_drift._filter.members import each
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._filter.step.guards import Lesson, Outcome
from bnn_drift._math import Gaussian
from bnn_drift._util import PyTree, Sites, key_for, take
from bnn_drift.inference import Pulls, replay

_ROWS_IN_A_STEP = 32


def faded(spec: Spec, state: State, forget: Sites) -> State:
    """What drift takes from a belief, it takes from each stored row's share in it."""
    if (reservoir := state._reservoir) is None:
        return state
    lost = each(lambda own: spec.layers.average(own, spec.model.template)[0], forget)
    pulls = dataclasses.replace(reservoir.pulls, left=(1 - lost[:, None]) * reservoir.pulls.left)
    return dataclasses.replace(state, _reservoir=dataclasses.replace(reservoir, pulls=pulls))


def rehearse(spec: Spec, outcome: Outcome, lesson: Lesson) -> Outcome:
    """The stored rows take turns. A step without a target learns nothing."""
    state = faded(spec, outcome.state, outcome.forget)
    if (reservoir := state._reservoir) is None:
        return outcome
    model, count = spec.model, min(_ROWS_IN_A_STEP, spec.memory)
    batch = dataclasses.replace(lesson.batch, observed=lesson.batch.observed & outcome.kept.any())
    turn = (state._step % spec.memory).astype(jnp.int32)
    places = (turn * count + jnp.arange(count)) % spec.memory
    stored = reservoir.batch(model, places)

    def member(belief: Gaussian, pulls: Pulls) -> PyTree:
        exact = spec.identifiable and spec.inference.form.is_full
        mean, own = replay(model, belief, take(pulls, places), stored, exact, state._key())
        replayed = mean, jax.tree.map(lambda all_, some: all_.at[places].set(some), pulls, own)
        kept = optax.tree.where(batch.observed.any(), replayed, (belief.mean, pulls))
        return *kept, Pulls.at(model, belief.mean, batch)

    mean, pulls, new = each(member, state._belief, reservoir.pulls)
    reservoir = dataclasses.replace(reservoir, pulls=pulls)
    state = dataclasses.replace(
        state,
        _belief=dataclasses.replace(state._belief, mean=mean),
        _reservoir=reservoir.with_rows(batch, new, key_for("reservoir", state._key())),
    )
    return dataclasses.replace(outcome, state=state)
