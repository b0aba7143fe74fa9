"""The hypotheses about how a series moves, among which its evidence chooses."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bnn_drift.models.series.structure import Kind

ZERO_MEMBERS = 3
"""The last members say whether a target is 0. The others say how large it is, if it is not."""
POWERS = (0, 1, 0.4)

# The lowest and the highest power of ten, and the share of the members in which it is not 0.
_RANGES = {
    "level's steps": (-2.5, 0.3, 1),
    "short cycle": (-1.5, 1.3, 0.85),
    "transient's steps": (-1.5, 1.5, 0.5),
    "long cycle": (0, 2.3, 1),
    "slope": (-3, -0.7, 0.85),
    "slope's decay": (-2.5, -1.1, 1),
    "transient's decay": (-0.3, -1.5, 1),
    "slope's steps": (-4.7, -1.8, 1),
    "short cycle's steps": (-2.3, -0.3, 1),
    "long cycle's steps": (-4, -2, 1),
    "effects": (0, 3, 1),
    "effects' steps": (-6, -2.5, 1),
    "lags": (-2, -2, 0.5),
    "hidden steps": (-6, -4, 1),
    "output": (0.5, 2.7, 0.75),
    "output's steps": (-5.5, -3.5, 1),
    "slots": (-2.5, -0.5, 0.8),
    "categories": (-1, 1.5, 1),
    "memory": (0.9, 1.8, 1),
    "loudness": (-2.3, -1.6, 0.3),
}
# A series of days or hours is longer, so slower movements matter and more can be learned.
_FINE_RANGES = _RANGES | {
    "level's steps": (-3, 1.5, 1),
    "short cycle": (-1, 1.7, 0.92),
    "transient's steps": (-2, 1.5, 0.8),
    "slope": (-3.5, -0.5, 0.9),
    "slope's decay": (-3.5, -0.3, 1),
    "slope's steps": (-7, -1, 1),
    "short cycle's steps": (-3, -0.6, 1),
    "lags": (-1.5, -1.5, 1),
    "slots": (-3.3, -0.8, 0.7),
    "memory": (1.3, 2.2, 1),
    "loudness": (-2.3, -1.6, 0.8),
}
# Each warp also has a steady member, with and without a year, which chance might not give it.
_STEADY = {
    "level's steps": 1e-3,
    "short cycle": 10,
    "transient's steps": 0.03,
    "long cycle": 10,
    "slope": 0.03,
    "slope's decay": 1e-4,
    "slope's steps": 1e-7,
    "short cycle's steps": 0.01,
    "long cycle's steps": 3e-4,
    "effects": 300,
    "effects' steps": 1e-5,
    "lags": 0.01,
    "output": 0,
    "slots": 0.01,
    "memory": 120,
    "loudness": 0,
}
_STILL = 0.01
"""What multiplies the rates of the steady member without a year, for a series that holds still."""
_UNPROVEN_YEAR = -5.0
"""In a first year, a yearly cycle fits any trend, and would forecast that the trend turns back."""


class Members(NamedTuple):
    """One entry for each. Variances are in units of that of a step's disturbances."""

    log_prior: Any
    power: Any
    """That of the warp."""
    tails: Any
    """The first guess at the share of rows with larger disturbances. If it is 0, it stays so."""
    white: Any
    """The variance of the noise that does not last."""
    damping: Any
    persistence: Any
    """The shares of the slope and of the transient that a step keeps."""
    prior: Any
    drift: Any
    """Of shape (members, kinds): the first variance, and what a step adds to it."""
    jumps: Any
    """1 if the level can jump."""
    restarts: Any
    """1 if any two surprises running also make it doubt the effects of all features."""
    farthest: Any
    """In deviations. Two unlike surprises running beyond this are a jump of the noise alone."""
    tunes: Any
    """The size of the steps that it takes on its own rates."""
    memory: Any
    """The rows that the estimate of the noise rests on."""
    loudness_rate: Any
    """How quickly it learns that the noise depends on the phase and the features."""


def choose_members(
    count: int,
    *,
    period: float,
    is_fine: bool,
    has_long_cycle: bool,
    has_transient: bool,
    has_tails: bool,
    powers: Sequence[float],
) -> Members:
    """A Sobol sequence over wide ranges. `period` is the steps in the short cycle."""
    from scipy.stats import qmc  # late, as `import bnn_drift` is quicker without it

    ranges = _FINE_RANGES if is_fine else _RANGES
    points = qmc.Sobol(32, seed=0).random_base2((count - 1).bit_length())[:count]
    levels = dict(zip(ranges, points.T, strict=False))
    own = {
        name: 10 ** (low + (high - low) * levels[name] / share) * (levels[name] < share)
        for name, (low, high, share) in ranges.items()
    }
    turn = np.arange(count) // len(POWERS)
    for name, value in _STEADY.items():
        own[name][turn < 2 * is_fine] = value
    for name in ("level's steps", "slope's steps", "short cycle's steps"):
        own[name][turn < is_fine] *= _STILL

    transient, persistence = own["transient's steps"] * has_transient, 1 - own["transient's decay"]
    total, long = (
        1 + own["level's steps"] + transient,
        own["long cycle"] * (turn % 2) * has_long_cycle,
    )
    short, ones = own["short cycle"], np.ones(count)
    variances = {
        Kind.LEVEL: (1e4 * ones, own["level's steps"] / total),
        Kind.SLOPE: (own["slope"], own["slope's steps"] * (own["slope"] > 0)),
        Kind.TRANSIENT: (transient / total / (1 - persistence**2), transient / total),
        Kind.SHORT_CYCLE: (short, own["short cycle's steps"] / period * np.minimum(short, 1)),
        Kind.LONG_CYCLE: (long, own["long cycle's steps"] / 365 * long),
        Kind.EFFECT: (own["effects"], own["effects' steps"]),
        Kind.LAG: (own["lags"], 3e-6 * (own["lags"] > 0)),
        Kind.HIDDEN: (ones, own["hidden steps"]),
        Kind.OUTPUT: (own["output"], own["output's steps"] * (own["output"] > 0)),
        Kind.SLOT: (own["slots"], 0.03 * own["slots"]),
        Kind.SPAN: (own["slots"], 0.004 * own["slots"]),
        Kind.STEP: (0 * ones, 0 * ones),
        Kind.CATEGORY: (own["categories"], 1e-3 * ones),
    }
    prior, drift = np.array([variances[kind] for kind in Kind]).transpose(1, 2, 0)
    restarts = (np.arange(count) + turn // 2) % 2
    amounts = Members(
        log_prior=_UNPROVEN_YEAR * (long > 0),
        power=np.resize(np.array(powers, float), count),
        tails=0.04 * ones * has_tails,
        white=1 / total,
        damping=1 - own["slope's decay"],
        persistence=persistence,
        prior=prior,
        drift=drift,
        jumps=ones,
        restarts=restarts * ones,
        farthest=np.where(restarts | turn % 2, np.inf, 30),
        tunes=ones * (1.3 if is_fine else 0.7),
        memory=own["memory"],
        loudness_rate=own["loudness"],
    )
    return Members(*map(np.concatenate, zip(amounts, _of_zeros(), strict=True)))


def with_fixed_drift(members: Members, variance: float, *, jumps: bool) -> Members:
    """The level and the effects take steps of this variance, and nothing else drifts much."""
    drift = members.drift * (np.array(Kind) == Kind.TRANSIENT)
    drift[:, [Kind.LEVEL, Kind.EFFECT]] = variance
    return members._replace(
        drift=drift,
        jumps=members.jumps * jumps,
        restarts=members.restarts * jumps,
        tunes=members.tunes * (variance == 0),
        memory=np.maximum(members.memory, 500 * (variance == 0)),
    )


def _of_zeros() -> Members:
    """Probit models, whose level stays, creeps or runs."""
    ones, (prior, drift) = np.ones(ZERO_MEMBERS), np.zeros((2, ZERO_MEMBERS, len(Kind)))
    prior[:, Kind.LEVEL], drift[:, Kind.LEVEL] = 4, (1e-5, 3e-3, 0.3)
    prior[:, Kind.SHORT_CYCLE], prior[:, Kind.LONG_CYCLE] = (0.02, 1, 0.3), (0, 0.1, 0)
    prior[:, Kind.EFFECT] = 0.3, 4, 1
    return Members(
        **dict.fromkeys(("log_prior", "tails", "restarts", "tunes", "loudness_rate"), 0 * ones),
        **dict.fromkeys(("power", "white", "jumps", "memory"), ones),
        **dict.fromkeys(("damping", "persistence"), ones / 2),
        prior=prior,
        drift=drift,
        farthest=np.inf * ones,
    )
