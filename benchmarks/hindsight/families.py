"""Simulated series whose changes are known."""

import itertools

import numpy as np
from scipy import signal

KINDS = "steps", "turns", "noise"
SETTINGS = "plain", "cycles", "autocorrelation", "spikes"
FAMILIES = list(itertools.product(KINDS, SETTINGS))
_LEAST_APART = 40


def simulate(kind: str, setting: str, seed: int, most: int = 3) -> tuple[np.ndarray, list[int]]:
    """200 to 600 rows with up to `most` changes, and at least one unless that is 0.

    A step is 1 to 4 deviations of the noise, a turn adds 0.1 to 0.5 of one in each row, and noise
    changes by a factor of 2 to 4. Series with turns have a trend throughout.
    """
    random = np.random.default_rng([seed, KINDS.index(kind), SETTINGS.index(setting), most])
    rows, count = random.integers(200, 601), random.integers(min(most, 1), most + 1)
    room = np.sort(random.integers(0, rows - (count + 1) * _LEAST_APART, count))
    cuts = room + _LEAST_APART * np.arange(1, count + 1)
    after, signs = np.arange(rows)[:, None] >= cuts, random.choice([-1, 1], count)

    y = random.normal(size=rows)
    if kind == "noise":
        y *= np.exp(after @ (signs * np.log(random.uniform(2, 4, count))))
    if setting == "autocorrelation":
        kept = random.uniform(0.3, 0.8)
        y = signal.lfilter([1], [1, -kept], y)
        signs = signs / np.sqrt(1 - kept**2)
    if kind == "steps":
        y += after @ (signs * random.uniform(1, 4, count))
    if kind == "turns":
        y += np.cumsum(random.normal(0, 0.1) + after @ (signs * random.uniform(0.1, 0.5, count)))
    if setting == "cycles":
        y += np.resize(random.normal(0, random.uniform(1, 4), random.choice([7, 12, 24])), rows)
    if setting == "spikes":
        y += (
            (random.random(rows) < 0.02)
            * random.choice([-1, 1], rows)
            * random.uniform(5, 15, rows)
        )
    return 50 + y, cuts.tolist()
