"""Rows that stray alone or in short runs, and the ties that rounding or counting leaves."""

import numpy as np
from scipy import ndimage, special

_SPIKE, _AROUND = 4.0, 41
"""How many deviations of the noise, in so many rows on its noisier side, make a row an outlier."""
_ROUNDS, _CHANCE_RUNS = 3, 1e-3


def unrounded(y: np.ndarray) -> np.ndarray:
    """With a fixed draw of less noise than rounding hides. Equal values would prove none.

    The finest gap between values is the rounding only if the series often moves. One that has
    moved once or twice may just have taken steps.
    """
    known = y[~np.isnan(y)]
    values, moves = np.unique(known), np.count_nonzero(np.diff(known))
    finest = max(np.diff(values).min(), 1e-7 * np.ptp(values)) * min(moves / 4, 1)
    return y + finest * np.random.default_rng(0).uniform(-0.3, 0.3, len(y))


def is_sparse(y: np.ndarray) -> bool:
    """Whether the series keeps coming back to one value, as rare events and small counts do."""
    values, counts = np.unique(known := y[~np.isnan(y)], return_counts=True)
    is_usual = known == values[counts.argmax()]
    return bool(is_usual.mean() > 1 / 3 and np.diff(is_usual).sum() >= 10)


def normal_scores(y: np.ndarray) -> np.ndarray:
    """Nearly Gaussian values in the order of those of `y`, with ties broken by a fixed draw.

    Ties get half their spread. All of it would hide changes, and less makes clusters pass for some.
    """
    ranks = np.lexsort([np.random.default_rng(0).random(len(y)), y]).argsort()
    scores = np.where(np.isnan(y), np.nan, special.ndtri((ranks + 0.5) / np.sum(~np.isnan(y))))
    _, ties, counts = np.unique(y, return_inverse=True, return_counts=True)
    return (scores + (np.bincount(ties, scores) / counts)[ties]) / 2


def find_spikes(y: np.ndarray) -> np.ndarray:
    """A running median keeps real steps. The longer runs of frequent spikes need a wider one."""
    seen = ~np.isnan(y)
    known, longest = y[seen], 2
    steps = abs(np.diff(known, prepend=known[1:2]))
    half = min(_AROUND // 2, len(known) // 2 - 1)
    # Near an end the window stays whole, as a mirrored one would count each spike twice.
    sides = np.add.outer([-half, half], range(len(known))).clip(half, len(known) - 1 - half)
    noise = 1.05 * ndimage.median_filter(steps, 2 * half + 1)[sides].max(axis=0)
    for _ in range(_ROUNDS):
        away = abs(known - ndimage.median_filter(known, 2 * longest + 1, mode="mirror"))
        if (spikes := away > _SPIKE * noise).any():
            longest = max(2, round(np.log(_CHANCE_RUNS / len(known)) / np.log(spikes.mean())))
            longest = min(longest, max(2, len(known) // 20))
    found = np.zeros(len(y), bool)
    found[seen] = spikes
    return found
