"""One filtering step: score, predict, update."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from bnn_drift import _kernel
from bnn_drift._gaussian import Gaussian
from bnn_drift._pytree import PyTree, Sites
from bnn_drift.drift._layers import fill
from bnn_drift.inference import _members, _scores, _temperature
from bnn_drift.inference._batch import Batch, along_rows, make_batch, total_gap
from bnn_drift.inference._members import each
from bnn_drift.inference._state import Info, Parts, State, compiled


def _assess(parts: Parts, belief: Gaussian, batch: Batch, key: jax.Array) -> _scores.Assessment:
    return each(lambda member: _scores.assess(parts, member, batch, key), belief)


def _row_scores(state: State, scores: _scores.Assessment, batch: Batch) -> jax.Array:
    mixed = _scores.mix(state._log_weights, _nan_as_impossible(scores.rows))
    usable = batch.observed & ~batch.invalid & ~jnp.isnan(scores.rows).all(0)
    return jnp.where(usable, mixed, jnp.nan)


def _nan_as_impossible(log_density: jax.Array) -> jax.Array:
    return jnp.where(jnp.isnan(log_density), -jnp.inf, log_density)


def _find_outliers(
    parts: Parts, state: State, scores: _scores.Assessment, batch: Batch
) -> tuple[jax.Array, jax.Array]:
    """Rows to leave out, and whether the stream is calm. What repeats is a change, not a fault."""
    if parts.max_surprise is None:
        return jnp.zeros_like(batch.observed), state._calm
    surprise = -scores.rows[jnp.argmax(state._log_weights)]
    wild = batch.observed & ~batch.invalid & (surprise > parts.max_surprise * batch.y.shape[1])
    count, observed = jnp.sum(wild), jnp.sum(batch.observed)
    isolated = state._calm & (count <= jnp.maximum(1, observed // 10))
    return wild & isolated, jnp.where(observed > 0, count == 0, state._calm)


def _where_members(good: jax.Array, new: PyTree, old: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(along_rows(good, a), a, b), new, old)


def _average_gamma(parts: Parts, forget: Sites, weights: jax.Array) -> dict[str, Any]:
    overall, by_layer = each(lambda own: parts.layers.average(own, parts.model.template), forget)
    by_layer = 1 - jnp.sum(weights[:, None] * by_layer, axis=0)
    return {
        "gamma": jnp.maximum(1 - jnp.sum(weights * overall), 0),
        "layer_gamma": dict(zip(parts.layers.names, jnp.maximum(by_layer, 0), strict=True)),
    }


def advance(
    parts: Parts, state: State, x: PyTree, y: jax.Array, dt: jax.Array | None, num_samples: int
) -> tuple[State, Info]:
    """The step itself. Without `dt` nothing drifts, and it is the update alone."""
    model, key = parts.model, state._key()
    batch, usable_inputs = make_batch(model, x, y)
    predicted, carries = state._belief, state._drift_carries
    forget = jax.tree.map(lambda _: jnp.zeros(parts.members), model.template)
    if dt is not None:
        dt = total_gap(dt)
        forget = _members.forget_before(parts, state, dt)
        predicted = _members.drift(parts, state, forget)
    scores = _assess(parts, predicted, batch, key)

    # From here on, the targets may be used.
    outlier, calm = _find_outliers(parts, state, scores, batch)
    fitted = dataclasses.replace(batch, observed=batch.observed & ~outlier).for_fitting(model)
    work = scores.work
    if dt is not None and any(rules.learns for rules in parts.groups):
        forget, carries = _members.forget_revised(parts, state, fitted, dt, key)
        predicted = _members.drift(parts, state, forget)
        work = _members.renew_work(parts, predicted, work, batch, key)

    def update(belief: Gaussian, carry: PyTree, undrifted: Sites | None, work: PyTree) -> PyTree:
        temperature = _temperature.resolve(parts.inference.temperature, model.template, undrifted)
        return parts.inference.update(model, belief, carry, fitted, temperature, key, work)

    old = state._belief, state._inference_carry
    *new, finite = each(update, predicted, state._inference_carry, state._undrifted_variance, work)
    good = finite & ~batch.invalid.any() & ~jnp.isnan(scores.joint)
    belief, inference_carry = _where_members(good, tuple(new), old)

    evidence = _nan_as_impossible(scores.joint)
    credit = jnp.where(good, evidence, -jnp.inf)
    informative = fitted.observed.any() & ~outlier.any() & jnp.isfinite(jnp.max(credit))
    log_weights = jnp.where(
        informative, _members.reweigh(state._log_weights, credit), state._log_weights
    )
    new_state = dataclasses.replace(
        state,
        _belief=belief,
        _log_weights=log_weights,
        _inference_carry=inference_carry,
        _undrifted_variance=state._undrifted_variance and belief.marginal_variance(),
        _drift_carries=tuple(
            _where_members(good[own], after, before)
            for own, after, before in zip(
                _members.slices(parts), carries, state._drift_carries, strict=True
            )
        ),
        _step=state._step + 1,
        _calm=calm,
    )

    def if_usable(per_row: jax.Array) -> jax.Array:
        return jnp.where(along_rows(usable_inputs, per_row), per_row, jnp.nan)

    mean, noise, parameter = _scores.moments(model, state._log_weights, scores.outputs)
    draws = None
    if num_samples:
        draws = _scores.draw_targets(
            model, state._log_weights, scores.outputs, jax.random.fold_in(key, 4), num_samples
        )
        draws = jax.vmap(if_usable)(draws)
    weights = jnp.exp(log_weights)
    log_evidence = jnp.where(batch.observed.any(), _scores.mix(state._log_weights, evidence), 0)
    return new_state, Info(
        log_predictive=_row_scores(state, scores, batch),
        prediction=if_usable(mean),
        noise_variance=if_usable(noise),
        parameter_variance=if_usable(parameter),
        draws=draws,
        outlier=outlier,
        log_evidence=jnp.where(good.any(), log_evidence, jnp.nan),
        weights=weights,
        skipped=~good.all(),
        **_average_gamma(parts, _where_members(good, forget, fill(0.0, forget)), weights),
    )


step = compiled("num_samples")(advance)


@compiled()
def predict(parts: Parts, state: State, delta: jax.Array | None, dt: jax.Array) -> State:
    if delta is None:
        forget = _members.forget_before(parts, state, dt)
    else:
        lost = jnp.full(parts.members, _kernel.forget_at_rate(delta, dt))
        forget = parts.layers.hold_static(dict.fromkeys(parts.model.template, lost))
    # A traced γ or gap out of range can neither raise nor be flagged here, so it does nothing.
    forget = jax.tree.map(lambda lost: jnp.where(lost > 0, lost, 0), forget)
    belief = each(lambda member: member.settled(), _members.drift(parts, state, forget))
    return dataclasses.replace(state, _belief=belief)


@compiled()
def score(parts: Parts, state: State, x: PyTree, y: jax.Array, dt: jax.Array) -> jax.Array:
    batch, _ = make_batch(parts.model, x, y)
    predicted = _members.drift(parts, state, _members.forget_before(parts, state, total_gap(dt)))
    return _row_scores(state, _assess(parts, predicted, batch, state._key()), batch)
