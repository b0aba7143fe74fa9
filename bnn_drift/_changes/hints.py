"""Rows for a search to start from. The evidence then moves them, or drops them."""

import bisect
from collections.abc import Callable

import numpy as np
from scipy import ndimage

_Scores = Callable[[np.ndarray, int], np.ndarray]
"""From the known values and a width, to a score for each row with so many on either side."""


def steps(y: np.ndarray, least: float) -> list[int]:
    """Where a step fits better than a line, by `least` times the noise's variance."""
    return _peaks(y, lambda own, width: _gain(own, width, np.sign) / least, (4, 8, 16, 32))


def corners(y: np.ndarray) -> list[int]:
    return _peaks(y, lambda own, width: _gain(own, width, np.abs) / 9, (8, 16, 32, 64))


def noisier_or_calmer(y: np.ndarray) -> list[int]:
    def scores(known: np.ndarray, width: int) -> np.ndarray:
        sizes = np.correlate(abs(np.diff(known, prepend=known[1])), np.ones(width)) + 1e-300
        return abs(np.log(sizes[width:] / sizes[:-width])) / np.log(2)

    return _peaks(y, scores, (32,))


def merged(cuts: list[int], more: list[int], apart: int) -> list[int]:
    """With those of `more` that are not near another."""
    cuts = list(cuts)
    for row in more:
        at = bisect.bisect(cuts, row)
        if all(abs(row - other) >= apart for other in cuts[max(at - 1, 0) : at + 1]):
            cuts.insert(at, row)
    return cuts


def _peaks(y: np.ndarray, scores: _Scores, widths: tuple[int, ...]) -> list[int]:
    rows, cuts = np.flatnonzero(~np.isnan(y)), list[int]()
    for width in (own for own in widths if 2 * own <= len(rows)):
        found = scores(y[rows] - y[rows].mean(), width)
        peaks = (found == ndimage.maximum_filter1d(found, 2 * width + 1)) & (found > 1)
        cuts = merged(cuts, rows[np.flatnonzero(peaks) + width].tolist(), width)
    return cuts


def _gain(known: np.ndarray, width: int, shape_of: Callable[..., np.ndarray]) -> np.ndarray:
    line = np.arange(2 * width) + 0.5 - width
    shape = shape_of(line) - shape_of(line).mean()
    flat, slope, own = (
        np.correlate(known, own) ** 2 / (own @ own) for own in (np.ones(2 * width), line, shape)
    )
    # A corner comes on top of a line, and a step in its place.
    own = own + slope * np.isclose(shape @ line, 0)
    left = np.correlate(known**2, np.ones(2 * width)) - flat - own
    return (own - slope) * (2 * width - 2) / np.maximum(left, 1e-12 * known.var() + 1e-300)
