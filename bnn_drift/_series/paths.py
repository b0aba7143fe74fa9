"""Paths into the future. Each has a member and states of its own, which move as it goes."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._series import columns, tuning
from bnn_drift._series.belief import Guess, Seen, lag_places, loudness, units
from bnn_drift._series.mixture import chosen_by, widening
from bnn_drift._series.panel import for_each_group, lanes_for
from bnn_drift._series.pooling import Population, Prepared, prepared
from bnn_drift.models import series
from bnn_drift.models.series import CORE

SIGNS = np.array([1.0, -1.0])[:, None, None]
"""The second half of the paths mirrors the noise of the first."""
_SHORTEST = 32


def draw_paths(
    structure: series.Structure,
    members: series.Members,
    beliefs: list[np.ndarray],
    others: Population | None,
    owners: np.ndarray,
    rows: series.Row,
    count: int,
    key: jax.Array,
) -> np.ndarray:
    """Of shape (rows, count), for an even count."""
    found = np.empty((len(owners), count))
    numbers = len(beliefs[0]) + count * (structure.size + structure.memory) // 8
    lanes = lanes_for(len(np.unique(owners)), numbers)

    def draw_group(codes: np.ndarray, indices: np.ndarray) -> None:
        codes, length = np.resize(codes, lanes), indices.shape[1]
        ready = prepared(structure, members, np.stack([beliefs[own] for own in codes]), others)
        chosen = [chosen_by(ready.weights, count // 2)]
        if ready.belief.seen.has_zeros.any():
            chosen.append(chosen_by(ready.zero_weights, count // 2) + ready.weights.shape[1])
        room = max(1 << (length - 1).bit_length(), _SHORTEST)  # each length is compiled
        padded = np.pad(indices, [(0, 0), (0, room - length)])
        given = ready, np.stack(chosen, 1), series.Row(*(own[padded] for own in rows)), codes
        drawn = np.asarray(_paths(structure, members, length, key, *given))
        found[indices[indices >= 0]] = drawn[:, :length][indices >= 0]

    for_each_group(draw_group, owners, lanes)
    return found


def draw_offsets(
    structure: series.Structure, ready: Prepared, chosen: jax.Array, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """How far each path's states lie from its member's mean, and the factor on all its noise."""
    guess, joint, size = ready.belief.guess, structure.joint, structure.size
    wider = widening(jnp.where(chosen < len(ready.weights), guess.count[chosen], 1e9))[..., None]
    z = jax.random.normal(key, (*chosen.shape, size), jnp.float32) * wider
    loose = jnp.sqrt(guess.variance) * units(structure, guess.noise[:, None])[:, joint:size]
    together = (ready.factor[chosen] * z[..., None, :joint]).sum(axis=-1)
    return jnp.concatenate([together, loose[chosen] * z[..., joint:]], axis=-1), wider


class _Outlook(NamedTuple):
    """What a member expects of a row."""

    value: jax.Array
    gradient: jax.Array
    """Both leave out the core and the lags."""
    stepped: jax.Array
    motion: series.Motion
    variances: jax.Array
    """Of the disturbances of the level, the slope, the transient and the row alone."""
    unsure: jax.Array
    """What the slots and the drift of the other states add. It is drawn afresh for each row."""


def _outlook(
    structure: series.Structure,
    seen: Seen,
    row: series.Row,
    last_slots: jax.Array,
    steps: jax.Array,
    member: series.Members,
    guess: Guess,
) -> _Outlook:
    size, is_beyond = structure.size, structure.kinds >= CORE
    member, rates = tuning.tuned(structure, member, guess.tuning)
    features, motion = columns.scaled(seen.columns, row.features), series.motion(member, steps)
    effects, _, doubts = guess.table[row.slots].T
    weights, lagged = jnp.append(guess.mean, effects) * is_beyond, jnp.zeros(len(structure.lags))
    value, gradient = structure.regressors(row, features, lagged, weights)
    variances = jnp.append(rates[:size] * series.steps_since(seen.time, row), doubts)
    loud = loudness(guess, row, features)[0] * guess.noise
    return _Outlook(
        value=value,
        gradient=gradient[CORE:size],
        stepped=structure.steps_between(guess.table[:, 0], last_slots, row),
        motion=motion,
        variances=loud * jnp.append(motion.shocks, member.white),
        unsure=(gradient * units(structure, guess.noise)) ** 2 @ variances,
    )


def _disturbances(
    outlook: _Outlook, tails: jax.Array, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A draw of them, and the share of the row's whole disturbance that each of the core gets."""
    z = jax.random.normal(key, (*tails.shape, 5), jnp.float32)
    scale = jnp.where(jax.scipy.special.ndtr(z[..., 4]) < tails, series.SCALES[1], 1)
    level, slope, transient, white = jnp.moveaxis(outlook.variances, -1, 0)
    along = outlook.motion.swerve / (outlook.motion.shocks[..., 1] + 1e-300)
    apart = jnp.maximum(level - along**2 * slope, 0), slope, transient
    variances = jnp.stack([*(scale * own for own in apart), scale * white + outlook.unsure], -1)
    found = z[..., :4] * jnp.sqrt(variances)
    shares = jnp.stack([level, along * slope, transient], -1)
    found = found.at[..., 0].add(along * found[..., 1])
    return found, shares / (level + transient + white)[..., None]


@functools.partial(jax.jit, static_argnums=0)
def _paths(
    structure: series.Structure, members: series.Members, length: Any, key: Any, *lanes: Any
) -> jax.Array:
    return jax.vmap(functools.partial(_paths_of_series, structure, members, length, key))(*lanes)


def _paths_of_series(
    structure: series.Structure,
    members: series.Members,
    length: jax.Array,
    key: jax.Array,
    ready: Prepared,
    chosen: jax.Array,
    rows: series.Row,
    code: jax.Array,
) -> jax.Array:
    """`chosen` has a row of members for amounts and, if the series needs it, one for zeros."""
    (seen, guess), key = ready.belief, jax.random.fold_in(key, code)
    offsets, wider = draw_offsets(structure, ready, chosen, jax.random.fold_in(key, 0))
    weights = guess.mean[chosen, structure.places["lags"]]
    # Nothing keeps a learned autoregression stationary, so it saturates far beyond its past.
    reach = 2 * jnp.maximum(abs(guess.residuals).max(axis=1), 3 * jnp.sqrt(guess.noise))[chosen]

    def advance(index: jax.Array, carry: Any) -> Any:
        core, residuals, stamps, time, step, drawn = carry
        row = jax.tree.map(lambda field: field[index], rows)
        steps = series.steps_since(time, row)
        last = jnp.where(index > 0, rows.slots[index - 1], seen.slots)
        each = jax.vmap(functools.partial(_outlook, structure, seen, row, last, steps))
        outlook = jax.tree.map(lambda own: own[chosen], each(members, guess))
        own_key = jax.random.fold_in(key, index + 1)
        noise, lasting = _disturbances(outlook, guess.tails[chosen], own_key)
        noise *= SIGNS[..., None] * wider

        step += jnp.round(steps)
        places, has_lag = lag_places(structure, stamps, step)
        echo = (jnp.moveaxis(residuals[places], 0, -1) * has_lag * weights).sum(axis=-1)
        rise = outlook.motion.climb * core[..., 1] + outlook.stepped
        core = core * outlook.motion.kept + noise[..., :CORE] + rise[..., None] * np.eye(CORE)[0]
        value = outlook.value + SIGNS * (outlook.gradient * offsets[..., CORE:]).sum(axis=-1)
        value += core[..., 0] + core[..., 2] + noise[..., 3] + echo

        amount = series.unwarped(value[:, 0], members.power[chosen[0]], seen.first, seen.highest)
        y = series.observed(amount, seen.is_signed, seen.has_fractions == 0)
        if len(chosen) > 1:
            y = jnp.where((seen.has_zeros > 0) & ((value[:, 1] < 0) | (seen.first == 0)), 0, y)
        residual = jnp.clip(echo, -reach, reach) + noise[..., 0] + noise[..., 2] + noise[..., 3]
        place = (step % structure.memory).astype(int)
        return (
            core + lasting * echo[..., None],
            residuals.at[place].set(residual),
            stamps.at[place].set(step),
            jnp.fmax(time, row.time),
            step,
            drawn.at[index].set(y.ravel()),
        )

    core = guess.mean[chosen, :CORE] + SIGNS[..., None] * offsets[..., :CORE]
    residuals = guess.residuals.T[:, None, chosen] + 0 * SIGNS
    drawn = jnp.zeros((len(rows.time), 2 * chosen.shape[1]))
    start = core, residuals, seen.stamps, seen.time, seen.step, drawn
    return jax.lax.fori_loop(0, length, advance, start)[-1]
