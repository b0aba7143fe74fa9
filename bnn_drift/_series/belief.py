"""What is believed of one series, and the single vector in which that is kept between calls.

Checkpoints store that vector, so the order of the fields is part of their layout.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._series import tuning
from bnn_drift.models import series

_FIRST_NOISE = 0.15**2
"""The variance of a series that has not varied yet, relative to its first value's square."""


class Columns(NamedTuple):
    """What a series has seen of each feature."""

    count: Any
    origin: Any
    """The value at which it has no effect: its first, or 0 for a flag."""
    last: Any
    reach: Any
    """Its greatest distance from there, which is the unit of its effect."""
    mean: Any
    variance: Any
    busy: Any
    """The share of rows in which it was away from its origin."""


class Seen(NamedTuple):
    """What all the members share."""

    time: Any
    step: Any
    rows: Any
    first: Any
    """The first target that was not 0."""
    highest: Any
    is_signed: Any
    has_fractions: Any
    has_zeros: Any
    stamps: Any
    """The step of each remembered residual."""
    slots: Any
    """Those of the last row."""
    columns: Columns


class Guess(NamedTuple):
    """One member's belief. Variances are in units of `noise`, but for unitless states."""

    evidence: Any
    noise: Any
    count: Any
    """The rows that `noise` rests on."""
    tails: Any
    """The share of rows with larger disturbances."""
    surprise: Any
    """The noise that would have explained the last row."""
    loudness: Any
    """The weights of the noise's logarithm on the knots and the features."""
    residuals: Any
    mean: Any
    alarms: Any
    """For each state, what was left unexplained of the last row on which it bore."""
    tuning: tuning.Tuning
    variance: Any
    covariance: Any
    table: Any
    """Of shape (slots, 3): a mean, an alarm and a variance."""


class Belief(NamedTuple):
    seen: Seen
    guess: Guess
    """With a leading axis of members."""


def units(structure: series.Structure, noise: Any, xp: Any = jnp) -> Any:
    """The unit of each state's standard deviation."""
    return xp.where(structure.is_unitless, 1, xp.sqrt(noise))


def lag_places(structure: series.Structure, stamps: Any, step: Any) -> tuple[Any, Any]:
    """Where each lag's residual is kept, and whether the series had a target at that step."""
    wanted = step - np.array(structure.lags, float)
    places = (wanted % structure.memory).astype(int)
    return places, stamps[places] == wanted


def loudness(guess: Guess, row: series.Row, features: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The factor on a row's noise, and its logarithm's gradient."""
    inputs = jnp.append(row.knots, features[1] / max(len(features[1]), 4) ** 0.5 / 2)
    return jnp.exp(jnp.clip(guess.loudness @ inputs, -4, 4)), inputs


def blank(structure: series.Structure, members: series.Members, seed: int) -> np.ndarray:
    """The packed belief of a series with no rows. With no warp at all, any number may come."""
    belief = jax.tree.map(np.zeros, _shapes(structure, len(members.power)), is_leaf=_is_shape)
    seen, guess = belief
    seen.time[...], seen.stamps[:], guess.noise[:] = np.nan, np.nan, _FIRST_NOISE
    seen.is_signed[...] = seen.has_fractions[...] = (members.power == 1).all()
    guess.noise[-series.ZERO_MEMBERS :] = 1
    guess.evidence[:], guess.tails[:] = members.log_prior, members.tails
    prior, joint = members.prior[:, structure.kinds[: structure.size]], structure.joint
    widths = structure.widths[: structure.size]
    guess.covariance[:] = prior[:, :joint, None] * structure.kernel
    guess.variance[:] = (prior * widths)[:, joint:]
    guess.table[..., 2] = members.prior[:, structure.slot_kinds]
    # Units that started alike would stay alike.
    draws = np.random.default_rng(seed).normal(size=prior.shape) * np.sqrt(prior * widths)
    guess.mean[:] = draws * (structure.kinds[: structure.size] == series.Kind.HIDDEN)
    return pack(belief, np)


def pack(belief: tuple[Seen, Guess], xp: Any) -> Any:
    """The table comes last, by slot, so that more slots only lengthen the vector."""
    seen, guess = belief
    upper = guess.covariance[:, *np.triu_indices(guess.covariance.shape[-1])]
    guess = guess._replace(covariance=upper, table=guess.table.swapaxes(0, 1))
    return xp.concatenate([leaf.ravel() for leaf in jax.tree.leaves((seen, guess))])


def unpack(structure: series.Structure, members: int, packed: Any, *, whole: bool = True) -> Belief:
    """Leading axes are kept. Unless `whole`, a covariance stays a flat upper triangle."""
    seen, guess = _shapes(structure, members)
    size = structure.joint
    guess = guess._replace(
        covariance=(members, size * (size + 1) // 2), table=(guess.table[1], members, 3)
    )
    shapes, tree = jax.tree.flatten(Belief(seen, guess), is_leaf=_is_shape)
    stops = np.cumsum([math.prod(shape) for shape in shapes])
    seen, guess = jax.tree.unflatten(
        tree,
        [
            packed[..., stop - math.prod(shape) : stop].reshape((*packed.shape[:-1], *shape))
            for shape, stop in zip(shapes, stops, strict=True)
        ],
    )
    covariance = guess.covariance[..., triangle(size)] if whole else guess.covariance
    return Belief(seen, guess._replace(covariance=covariance, table=guess.table.swapaxes(-3, -2)))


@functools.cache
def triangle(size: int) -> np.ndarray:
    """Where each entry of a symmetric matrix lies in its flat upper triangle."""
    found = np.zeros((size, size), np.int32)
    found[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
    return np.maximum(found, found.T)


def _shapes(structure: series.Structure, members: int) -> Belief:
    size, joint, memory = structure.size, structure.joint, structure.memory
    knots = sum(cycle.size for cycle in structure.cycles)
    guess = Guess(
        **dict.fromkeys(("evidence", "noise", "count", "tails", "surprise"), ()),
        loudness=(knots + structure.features,),
        residuals=(memory,),
        mean=(size,),
        alarms=(size,),
        tuning=tuning.shapes(structure),
        variance=(size - joint,),
        covariance=(joint, joint),
        table=(len(structure.slot_kinds), 3),
    )
    seen = Seen(
        **dict.fromkeys(Seen._fields[: Seen._fields.index("stamps")], ()),
        stamps=(memory,),
        slots=(len(structure.tables),),
        columns=Columns(*[(structure.features,)] * len(Columns._fields)),
    )
    return Belief(seen, jax.tree.map(lambda shape: (members, *shape), guess, is_leaf=_is_shape))


def _is_shape(node: Any) -> bool:
    return type(node) is tuple
