"""Draws of what each part of the model adds to a row, in the target's units."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg

from bnn_drift._series import columns, tuning
from bnn_drift._series.mixture import chosen_by
from bnn_drift._series.paths import SIGNS, draw_offsets
from bnn_drift._series.pooling import Population, Prepared, prepared
from bnn_drift.models import series
from bnn_drift.models.series import CORE

_ROWS_IN_A_CALL = 32


class Groups(NamedTuple):
    """For each group, which of a row's fields belong to it: (groups, entries)."""

    knots: Any
    features: Any
    context: Any
    slots: Any


class Parts(NamedTuple):
    """Each of shape (draws, rows). The level, the transient and the groups add up to the row."""

    level: np.ndarray
    transient: np.ndarray
    groups: np.ndarray
    """With a leading axis. The last entry is what the groups do only together."""
    slope: np.ndarray
    noise: np.ndarray


def draw_parts(
    structure: series.Structure,
    members: series.Members,
    belief: np.ndarray,
    others: Population | None,
    rows: series.Row,
    groups: Groups,
    count: int,
    key: jax.Array,
) -> Parts:
    """For rows of one series, in order of time. Those before its last one may have targets."""
    ready = jax.tree.map(lambda own: own[0], prepared(structure, members, belief[None], others))
    (seen, guess), chosen = ready.belief, chosen_by(ready.weights[None], -(-count // 2))
    found, length = [], len(rows.time)
    with jax.enable_x64():
        for start in range(0, length, _ROWS_IN_A_CALL):
            at = np.minimum(start + np.arange(_ROWS_IN_A_CALL), length - 1)
            own = series.Row(*(field[at] for field in rows))
            found.append(np.asarray(_parts(structure, members, ready, chosen, own, groups, key)))
        leader = jax.tree.map(lambda own: own[ready.weights.argmax()], (members, guess.tuning))
        leader = jax.tree.map(np.asarray, tuning.tuned(structure, *leader)[0])
    level, slope, transient, *effects = np.concatenate(found)[:length].transpose(1, 2, 0)
    chosen = np.tile(chosen[0], 2)[:, None]
    power, noise = members.power[chosen], np.sqrt(guess.noise[chosen])

    def unwarped(value: np.ndarray) -> np.ndarray:
        return series.unwarped(value, power, seen.first, seen.highest, np)

    if (is_past := rows.time < seen.time).any():
        # The level at earlier times is what the targets leave, once today's effects are taken out.
        target = np.where(rows.target == 0, np.nan, rows.target)[is_past]
        left = series.warped(target, power, seen.first, np)[0] - np.sum(effects, axis=0)[:, is_past]
        gaps = np.diff(rows.time[is_past], append=seen.time) / rows.spacing[0]
        level[:, is_past] = _smoothed(left, level[:, is_past][:, -1:], gaps, noise, leader)
        transient[:, is_past] = 0
    # On a warped scale the parts multiply, so each gets its share of their joint effect.
    total = transient + np.sum(effects, axis=0)
    total = np.where(abs(total) > 1e-6 * noise, total, 1e-6 * noise)
    secant = (unwarped(level + total) - unwarped(level)) / total
    noise = noise * np.sqrt(members.white + members.drift[:, :CORE].sum(axis=1))[chosen]
    parts = unwarped(level), secant * transient, secant * effects, secant * slope, secant * noise
    return Parts(*(own[..., :count, :] for own in parts))


def _smoothed(
    left: np.ndarray, last: np.ndarray, gaps: np.ndarray, noise: np.ndarray, member: series.Members
) -> np.ndarray:
    """Draws of a random walk that ends at `last`, given values (draws, rows) around it."""
    around = member.white + member.drift[2] / (1 - member.persistence**2)
    walk = member.drift[0] + member.drift[1] / max(1 - member.damping, 0.02) ** 2
    # A level that jumps has small steps, which would smear the jump over all its rows.
    links = 1 / (np.maximum(np.nan_to_num(gaps), 1e-3) * max(walk, 2e-3 * around))
    weights = is_known = np.isfinite(left).all(axis=0) / around
    left, pulls = np.nan_to_num(left), np.zeros(left.shape)
    pulls[:, -1:] = links[-1] * last
    for _ in range(3):
        bands = np.array([weights + links + np.append(0, links[:-1]), -links])
        factor = linalg.cholesky_banded(bands[: len(links)], lower=True)
        found = linalg.cho_solve_banded((factor, True), (weights * left + pulls).T).T
        squares = np.median(((left - found) / noise) ** 2, axis=0) / around
        weights = is_known / np.maximum(squares / 9, 1)
    upper = np.array([np.roll(factor[-1], 1), factor[0]])
    z = np.random.default_rng(0).normal(size=(len(links), len(left) // 2))
    z = linalg.solve_banded((0, 1), upper, z).T
    return found + noise * np.vstack([z, -z])


@functools.partial(jax.jit, static_argnums=0)
def _parts(
    structure: series.Structure,
    members: series.Members,
    ready: Prepared,
    chosen: jax.Array,
    rows: series.Row,
    groups: Groups,
    key: jax.Array,
) -> jax.Array:
    """On the warped scales: (rows, core and groups and rest, draws)."""
    (seen, guess), size = ready.belief, structure.size
    keys = jax.random.split(key)
    offsets = draw_offsets(structure, ready, chosen, keys[0])[0][0]
    z, chosen = jax.random.normal(keys[1], (CORE + 1, chosen.size), jnp.float32), chosen[0]
    # A first group of nothing and a last one of everything.
    groups = jax.tree.map(lambda own: jnp.pad(own, [(1, 1), (0, 0)]).at[-1].set(True), groups)

    def of_member(row: series.Row, member: series.Members, own: Any) -> Any:
        def of_group(group: Groups) -> Any:
            given = row._replace(
                knots=row.knots * group.knots,
                context=row.context * group.context,
                slots=row.slots * group.slots,
            )
            features = jnp.where(group.features, row.features, columns.reference(seen.columns))
            effects, _, doubts = own.table[given.slots].T
            weights = jnp.append(own.mean, effects) * (structure.kinds >= CORE)
            scaled, lagged = columns.scaled(seen.columns, features), jnp.zeros(len(structure.lags))
            value, gradient = structure.regressors(given, scaled, lagged, weights)
            stepped = structure.steps_between(own.table[:, 0], seen.slots * group.slots, row)
            return value + stepped, gradient[CORE:size], jnp.sqrt(gradient[size:] @ doubts)

        member = tuning.tuned(structure, member, own.tuning)[0]
        return jax.vmap(of_group)(groups), series.motion(member, series.steps_since(seen.time, row))

    def of_row(row: series.Row) -> jax.Array:
        every = jax.vmap(functools.partial(of_member, row))(members, guess)
        (value, gradient, doubt), motion = jax.tree.map(lambda own: own[chosen], every)
        scale = jnp.sqrt(guess.noise[chosen])
        apart = doubt[:, 1:-1] * (scale * z[CORE])[:, None]
        apart = jnp.column_stack([0 * scale, apart, apart.sum(axis=1)])
        totals = value + SIGNS * ((gradient * offsets[:, None, CORE:]).sum(axis=-1) + apart)
        effects = totals[..., 1:] - totals[..., :1]
        effects = effects.at[..., -1].add(-effects[..., :-1].sum(axis=-1))
        core = guess.mean[chosen, :CORE] + SIGNS * offsets[:, :CORE]
        rise = motion.climb * core[..., 1] + totals[..., 0]
        core = core * motion.kept + SIGNS * z[:CORE].T * jnp.sqrt(motion.shocks) * scale[:, None]
        found = jnp.concatenate([core.at[..., 0].add(rise), effects], axis=-1)
        return found.reshape(2 * len(chosen), -1).T

    return jax.lax.map(of_row, rows)
