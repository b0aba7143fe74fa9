"""Features in a series' own units, by its past alone."""

from typing import Any

import jax
import jax.numpy as jnp

from bnn_drift._series.belief import Columns

_FARTHEST, _MOST_DEVIATIONS = 20.0, 5.0
"""In reaches, and in standard deviations. A sentinel must not become the unit."""
_EARLY, _TINY = 8, 500


def _distance(columns: Columns, features: jax.Array) -> jax.Array:
    """From the origin. A missing feature is at its mean."""
    limit = jnp.where(columns.reach > 0, _FARTHEST * columns.reach, jnp.inf)
    distance = jnp.clip(features - columns.origin, -limit, limit)
    return jnp.where(jnp.isnan(features) | (columns.count == 0), columns.mean, distance)


def reference(columns: Columns, xp: Any = jnp) -> Any:
    """Where each feature's effect counts from: 0 if that is its origin, or else its mean."""
    return xp.where(columns.origin == 0, 0, columns.origin + columns.mean)


def scaled(columns: Columns, features: jax.Array) -> jax.Array:
    """Two rows: in reaches from the origin, and in standard deviations from the mean."""

    def ratio(value: jax.Array, unit: Any) -> jax.Array:
        return jnp.where(unit > 0, value / unit, jnp.sign(value))

    distance = _distance(columns, features)
    deviations = ratio(distance - columns.mean, jnp.sqrt(columns.variance))
    return jnp.stack(
        [ratio(distance, columns.reach), jnp.clip(deviations, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)]
    )


def updated(columns: Columns, features: jax.Array) -> Columns:
    is_known, move = ~jnp.isnan(features), abs(features - columns.last)
    # A sentinel among the first values would set the unit for good. Tiny moves after it show that.
    is_anew = (columns.count <= _EARLY) & (move > 0) & (_TINY * move < columns.reach)
    columns = jax.tree.map(lambda own: own * ~is_anew, columns)
    start = jnp.where(abs(features) == 1, 0, features)
    origin = jnp.where(is_known & (columns.count == 0), start, columns.origin)
    columns = columns._replace(origin=origin, count=columns.count + is_known)
    distance, rate = _distance(columns, features), is_known / jnp.maximum(columns.count, 1)
    error = distance - columns.mean
    return columns._replace(
        last=jnp.where(is_known, features, columns.last),
        reach=jnp.maximum(columns.reach, abs(distance)),
        mean=columns.mean + rate * error,
        variance=(1 - rate) * (columns.variance + rate * error**2),
        busy=columns.busy + rate * ((distance != 0) - columns.busy),
    )
