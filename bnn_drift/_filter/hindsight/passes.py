"""The compiled passes over one block of steps: forwards at the schedule's γ, and back again."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax

from bnn_drift._filter.hindsight.mirror import Mirror
from bnn_drift._filter.hindsight.schedule import Account, Schedule
from bnn_drift._filter.loop import Settings, empty, put
from bnn_drift._filter.loop.calls import total_gap
from bnn_drift._filter.posterior import Bank, belief_of
from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._filter.state import State
from bnn_drift._filter.step.gamma import choose_gamma
from bnn_drift._filter.step.predict import predict
from bnn_drift._filter.step.remember import units_after
from bnn_drift._filter.step.scores import score
from bnn_drift._filter.step.update import update
from bnn_drift._math import Backward, Gaussian, Shear, Smoothed
from bnn_drift._util import PyTree, Sites, key_for, pytree, take
from bnn_drift.inference import Batch, make_batch


@pytree
class Trail:
    """The belief before a step, and the 1 − γ that the step applied to it."""

    belief: Gaussian
    forget: Sites
    shear: Shear | None


@pytree
class Return:
    """What the way back carries from step to step."""

    smoothed: Smoothed
    mirror: Mirror | None


@compiled()
def one_belief(spec: Spec, state: State, last: State, weights: jax.Array) -> tuple[State, Any]:
    """The state with all the members' rules, but only the belief that has the most weight.

    Its calibration is the one that the member ended the run with. Also returns `Spec.width` for
    all members to share, since a belief can change its rate on the way, but not its prior.
    """
    best = jnp.argmax(weights[0] if spec.copies == 1 else weights.mean(0))
    belief, carry = take((state._belief, state._inference_carry), best)
    calibration = take(last._calibration, jnp.argmax(weights.mean(0)))
    belief, carry, calibration = take((spec.inference.form.of(belief), carry, calibration), None)
    state = dataclasses.replace(
        state,
        _belief=belief,
        _inference_carry=carry,
        _calibration=calibration,
        _early=None,
        _reservoir=None,
    )
    return state, take(spec.width, jnp.full(spec.members, best))


def _retake(
    spec: Spec, state: State, batch: Batch, dt: jax.Array, schedule: Schedule, account: Account
) -> tuple[State, Trail, jax.Array]:
    """A step of the one belief, at a blend of the γ that the rules choose for it."""
    belief, calibration = take((state._belief, state._calibration), jnp.zeros(spec.members, int))
    shared = dataclasses.replace(state, _belief=belief, _calibration=calibration)
    gamma = schedule.blend(spec, choose_gamma(spec, shared, batch, dt), dt, account)
    forget, shear = take((gamma.forget, gamma.shear), 0)
    prediction = predict(spec, state, gamma, batch.x)
    evidence = score(spec, state, prediction, batch).rest[0]
    updated = update(spec, state, prediction, batch)

    following = dataclasses.replace(
        state,
        _belief=updated.belief,
        _inference_carry=updated.carry,
        _drift_carries=gamma.carries,
        _units=units_after(spec, state, take(updated.belief.mean, 0), batch),
    )
    following, forget = optax.tree.where(
        updated.finite[0], (following, forget), (state, optax.tree.zeros_like(forget))
    )
    following = dataclasses.replace(following, _step=state._step + 1)
    return following, Trail(belief=take(state._belief, 0), forget=forget, shear=shear), evidence


@compiled()
def forwards(
    spec: Spec, state: State, block: PyTree, count: Any, account: Account
) -> tuple[State, Trail, jax.Array]:
    """Take the first `count` steps of a block of (x, y, gaps, schedule), and sum their evidence."""

    @functools.partial(jax.jit, inline=True)
    def one_step(state: State, index: Any) -> tuple[State, Trail, jax.Array]:
        x, y, gaps, schedule = take(block, index)
        return _retake(
            spec, state, make_batch(spec.model, x, y), total_gap(gaps), schedule, account
        )

    def body(index: Any, carry: PyTree) -> PyTree:
        state, trail, evidence = one_step(carry[0], index)
        return state, put(carry[1], index, trail), carry[2] + jnp.nan_to_num(evidence)

    zero = jnp.zeros((), jnp.int32)
    start = state, empty(one_step.eval_shape(state, zero)[1], len(block[1])), jnp.zeros(())
    return jax.lax.fori_loop(zero, jnp.asarray(count, jnp.int32), body, start)


@compiled("num_paths")
def turn_around(
    spec: Spec, settings: Settings, state: State, last: State, num_paths: int
) -> Return:
    """Start from the run's own posterior, `last`, unless the one belief can hold more than that."""
    key, end = key_for("paths", state._key()), take(state._belief, 0)
    if spec.identifiable and spec.inference.form.holds(last._belief):
        end = belief_of(spec, last, None)
    mirrors = not spec.identifiable and settings.record.inputs is not None
    return Return(
        smoothed=Smoothed.at_the_end(end, key, num_paths),
        mirror=Mirror.at_the_end(state) if mirrors else None,
    )


@compiled()
def backwards(
    spec: Spec,
    settings: Settings,
    start: State,
    block: PyTree,
    trails: Trail,
    last: Return,
    count: Any,
    first_record: Any,
    stride: Any,
) -> tuple[Return, PyTree]:
    """From the block's last step to the one before the block, whose state was `start`.

    The records are (means, scales, draws). Slot 0 is spare, and the block's own follow it.
    """
    calibration = take(start._calibration, 0)
    prior, key = spec.prior(start._prior_mean, 0), key_for("paths", start._key())

    def step_back(minus_index: Any, later: Return) -> Return:
        trail, mirror = take(trails, -minus_index), later.mirror
        back = Backward(trail.belief, dataclasses.replace(prior, shear=trail.shear), trail.forget)
        smoothed = later.smoothed.earlier(back, jax.random.fold_in(key, -minus_index))
        if mirror is not None:
            batch = make_batch(spec.model, *take(block[:2], -minus_index))
            mirror = mirror.earlier(spec, batch, trail.forget, trail.belief)
        return Return(smoothed=smoothed, mirror=mirror)

    @jax.jit
    def snapshot(now: Return) -> PyTree:
        belief, record = now.smoothed.belief, settings.record
        anchor = None if now.mirror is None else now.mirror.anchor(spec, record, key)
        draws = record.draws(spec, belief, now.smoothed.deviations, calibration, key, anchor)
        return *record.moments(spec, Bank.of_one(belief), calibration, key, anchor), draws

    # Two loops, since a conditional around the writing would copy all the draws at every step.
    def to_record(minus_slot: Any, carry: PyTree) -> PyTree:
        now, index, records = carry
        target = jnp.maximum(first_record - (minus_slot + 1) * stride, -1)
        now = jax.lax.fori_loop(-index, -target, step_back, now)
        return now, target, put(records, -minus_slot, snapshot(now))

    capacity = len(next(iter(trails.forget.values())))
    records = empty(snapshot.eval_shape(last), min(capacity, settings.max_records) + 1)
    slots = (count - first_record + stride - 1) // stride
    now, _, records = jax.lax.fori_loop(-slots, 1, to_record, (last, count - 1, records))
    return now, records
