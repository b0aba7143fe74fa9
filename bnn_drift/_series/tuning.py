"""Each member tunes its own rates as it goes, by recursive prediction errors.

Beside its mean it carries how that mean would differ under a larger rate for each part, taking a
part's gain to grow as the root of its rate. Each error then gives a Gauss-Newton step.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift.models import series
from bnn_drift.models.series import CORE, Kind

_KEPT, _LEAST, _MOST, _MOST_FOR_A_DECAY = 0.998, -6.0, 12.0, 5.0
_FASTEST = {Kind.SHORT_CYCLE: 0.1, Kind.LONG_CYCLE: 0.01, Kind.EFFECT: 0.01}
_FASTEST |= {Kind.LAG: 1e-4, Kind.HIDDEN: 1e-3, Kind.OUTPUT: 3e-3}
"""A part that moved faster would only stand in for the level."""


class Tuning(NamedTuple):
    """An entry for each of `_masks`, and then for the damping and for the persistence."""

    log_factors: Any
    information: Any
    derivatives: Any
    """Those of the mean, of shape (entries, states)."""


@functools.cache
def _masks(structure: series.Structure) -> np.ndarray:
    """The states whose rate each entry multiplies. The core's come first."""
    indices = np.arange(structure.size)
    return np.array(
        [
            np.isin(indices, indices[structure.places[name]])
            for name, kind, size in structure.parts.values()
            if size and (kind < CORE or kind in _FASTEST)
        ],
        float,
    )


def shapes(structure: series.Structure) -> Tuning:
    entries = len(_masks(structure)) + 2
    return Tuning((entries,), (entries,), (entries, structure.size))


def tuned(
    structure: series.Structure, member: series.Members, tuning: Tuning
) -> tuple[series.Members, jax.Array]:
    """The member with its core as tuned, and the rate of each state that is beyond the core."""
    factors, kinds = jnp.exp(tuning.log_factors), structure.kinds
    each = jnp.pad(tuning.log_factors[:-2] @ _masks(structure), (0, len(structure.tables)))
    core = member.drift[:CORE] * factors[:CORE]
    # A step's disturbances keep their total, which is the unit of all the variances.
    total = (member.white + core.sum()) / (member.white + member.drift[:CORE].sum())
    decays = (1 - jnp.stack([member.damping, member.persistence])) / factors[-2:]
    damping, persistence = jnp.clip(1 - decays, 0.05, 0.9999)
    member = member._replace(
        white=member.white / total,
        drift=jnp.append(core / total, member.drift[CORE:]),
        damping=damping,
        persistence=persistence,
    )
    return member, member.drift[kinds] * jnp.exp(each) * (kinds >= CORE) * structure.widths


def updated(
    structure: series.Structure,
    member: series.Members,
    tuning: Tuning,
    *,
    motion: series.Motion,
    before: jax.Array,
    gradient: jax.Array,
    gain: jax.Array,
    error: jax.Array,
    precision: jax.Array,
) -> Tuning:
    """`before` is the mean before the drift. `gain` times `error` is what the update added."""
    size, masks = structure.size, _masks(structure)
    gradient, gain = gradient[:size], gain[:size]
    level, slope, transient = np.eye(CORE, size)
    of_decays = (
        (1 - member.damping) * before[1] * (level + slope),
        (1 - member.persistence) * before[2] * transient,
    )
    found = tuning.derivatives * jnp.append(motion.kept, np.ones(size - CORE))
    found += motion.climb * tuning.derivatives[:, 1:2] * level
    found += jnp.pad(jnp.stack(of_decays), [(len(masks), 0), (0, 0)]) * (precision > 0)

    effect = found @ gradient
    # A member that allows for no jump expects its rates to hold, too.
    information = _KEPT**member.jumps * tuning.information + effect**2 * precision
    change = jnp.clip(member.tunes * effect * error * precision / (information + 1), -0.5, 0.5)
    kinds = structure.kinds[masks.argmax(axis=1)]
    room = np.array([_FASTEST.get(kind, 1e99) for kind in kinds]) / (member.drift[kinds] + 1e-99)
    most = jnp.append(jnp.clip(jnp.log(room), 0, _MOST), np.full(2, _MOST_FOR_A_DECAY))
    found += np.pad(masks, [(0, 2), (0, 0)]) * gain * error / 2
    return Tuning(
        log_factors=jnp.clip(tuning.log_factors + change, _LEAST, most),
        information=information,
        derivatives=found - jnp.outer(found @ gradient, gain),
    )
