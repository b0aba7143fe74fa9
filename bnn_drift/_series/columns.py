"""Features in a series' own units, by its past alone."""

from typing import Any

import jax
import jax.numpy as jnp

from bnn_drift._series.belief import Columns

_FARTHEST, _MOST_DEVIATIONS = 20.0, 5.0
"""In reaches, and in standard deviations. A sentinel must not become the unit."""
_EARLY, _TINY = 8, 500


def _limit(columns: Columns) -> jax.Array:
    has_unit = (columns.reach > 0) & (columns.count > _EARLY)
    return jnp.where(has_unit, _FARTHEST * columns.reach, jnp.inf)


def believable(columns: Columns, features: jax.Array) -> jax.Array:
    """With NaN for those that are out of reach even of the columns that have taken them in."""
    return jnp.where(abs(features - columns.origin) > _limit(columns), jnp.nan, features)


def _distance(columns: Columns, features: jax.Array) -> jax.Array:
    """From the origin. A missing feature is at its mean."""
    distance = jnp.clip(features - columns.origin, -_limit(columns), _limit(columns))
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
    is_anew = (columns.count <= _EARLY + 1) & (move > 0) & (_TINY * move < columns.reach)
    columns = jax.tree.map(lambda own: own * ~is_anew, columns)
    start = jnp.where(abs(features) == 1, 0, features)
    origin = jnp.where(is_known & (columns.count == 0), start, columns.origin)
    columns = columns._replace(origin=origin, count=columns.count + is_known)
    # A lone value out of reach only doubles it. Two running show a new size.
    is_far, was_far = (abs(own - origin) > _limit(columns) for own in (features, columns.last))
    is_lone = is_far & ~was_far
    distance = _distance(columns, jnp.where(is_lone, jnp.nan, features))
    rate = is_known / jnp.maximum(columns.count, 1)
    error = distance - columns.mean
    return columns._replace(
        last=jnp.where(is_known, features, columns.last),
        reach=jnp.maximum(columns.reach * (1 + is_lone), abs(distance)),
        mean=columns.mean + rate * error,
        variance=(1 - rate) * (columns.variance + rate * error**2),
        busy=columns.busy + rate * ((distance != 0) - columns.busy),
    )
