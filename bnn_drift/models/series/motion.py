"""How the level, the slope and the transient move over a gap of any length."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from bnn_drift.models.series.members import Members
from bnn_drift.models.series.structure import CORE, Row


class Motion(NamedTuple):
    kept: jax.Array
    """The share of each that is left."""
    climb: jax.Array
    """What the level gains for each unit of slope."""
    shocks: jax.Array
    """The variance that each gains."""
    swerve: jax.Array
    """The covariance that the level and the slope gain, as a change of slope acts at once."""


def steps_since(time: jax.Array, row: Row) -> jax.Array:
    """Months and years differ in length, so what is nearly a whole number of steps is one."""
    steps = jnp.clip(jnp.nan_to_num((row.time - time) / row.spacing), 0, 1e9)
    whole = jnp.round(steps)
    return jnp.where((whole > 0) & (abs(steps - whole) < 0.12), whole, steps)


def motion(member: Members, steps: jax.Array) -> Motion:
    """Exact for a whole number of steps."""

    def series(ratio: jax.Array, terms: jax.Array = steps) -> jax.Array:
        return (1 - ratio**terms) / (1 - ratio)

    damping, later = member.damping, jnp.maximum(steps, 1)
    once, twice = series(damping, later), series(damping**2, later)
    level, slope, transient = member.drift[:CORE]
    slope *= jnp.minimum(steps, 1)
    bent = (later - 2 * damping * once + damping**2 * twice) / (1 - damping) ** 2
    shocks = level * steps + slope * bent, slope * twice, transient * series(member.persistence**2)
    return Motion(
        kept=jnp.stack([1.0, damping, member.persistence]) ** steps,
        climb=damping * series(damping),
        shocks=jnp.stack(shocks),
        swerve=slope * (once - damping * twice) / (1 - damping),
    )
