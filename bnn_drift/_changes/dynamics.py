"""The ways in which a series can move without a change, and how likely each is beforehand."""

import functools
from typing import NamedTuple

import numpy as np

_CORRELATIONS = {0.0: 0.6, 0.45: 0.2, 0.8: 0.2}
_WALKS = {2e-3: 0.02, 3e-2: 0.02, 0.1: 0.002, 0.4: 0.02}
"""The third is for long series, in which the misfit of its neighbours would pass for changes."""
_BENDS = {1e-8: 0.08, 1e-6: 0.08, 1e-4: 0.08, 1e-2: 0.02}
_DRIFTS = (1e-4, 2e-3, 3e-2)


class Dynamics(NamedTuple):
    """One entry for each way. Variances are for a row, in units of the noise's."""

    log_prior: np.ndarray
    correlation: np.ndarray
    """That of the noise with the row before."""
    noise: np.ndarray
    tilts: np.ndarray
    """1 if the level has a slope from the start."""
    walk: np.ndarray
    """Of the level's steps."""
    bend: np.ndarray
    """Of the slope's."""
    drift: np.ndarray
    """Of the coefficients'."""
    momentum: np.ndarray
    """1 if the noise adds up in the level, which then walks in correlated steps."""

    @property
    def wanders(self) -> np.ndarray:
        """Whether the level moves about as much as the noise does, or more."""
        return (self.correlation > 0.85) | (self.walk + self.momentum > 0.1) | (self.bend > 5e-3)

    @property
    def log_odds_of_change(self) -> np.ndarray:
        """For each large one. Real series that walk often turn, more so if their steps persist."""
        return (self.walk > 0.1) * np.where(self.bend > 5e-3, 4.5, 2.5) + 4.5 * self.momentum


@functools.cache
def dynamics(has_inputs: bool) -> Dynamics:
    trends: list[tuple[float, ...]] = [(0.45, 0, 0, 0), (0.25, 1, 0, 0)]
    trends += [(weight, 0, walk, 0) for walk, weight in _WALKS.items()]
    trends += [(weight, 1, 0, bend) for bend, weight in _BENDS.items()]
    ways = [
        (share * weight, correlation, 1 + correlation, *trend, 0)
        for correlation, share in _CORRELATIONS.items()
        for weight, *trend in trends
    ]
    ways += [(max(0.6 * own, 0.02), 0, 1, 1, 0, 10 * bend, 0) for bend, own in _BENDS.items()]
    ways += [
        (weight, correlation, 1 + correlation, tilts, 0, 0, 0)
        for correlation in (0.25, 0.65, 0.9, 0.96)
        for weight, tilts in ((0.08, 0), (0.04, 1))
    ]
    # Series such as prices and populations have hardly any noise around their own path.
    ways += [(0.02, 0, noise, tilts, 2, 0, 0) for tilts in (0, 1) for noise in (1e-4, 0.5)]
    ways += [(0.01, 0, 1e-4, 1, 2, bend, 0) for bend in (1e-3, 3e-2, 1)]
    ways += [(0.01, 0, noise, 1, 0, 1, 0) for noise in (1e-4, 1)]
    if has_inputs:
        ways += [(0.02, 0, 1, 0, drift * walks, 0, drift) for drift in _DRIFTS for walks in (0, 1)]
    ways = [(*own, 0) for own in ways]
    ways += [(0.01, correlation, 1, 1, 0, 0, 0, 1) for correlation in (0.35, 0.7)]
    weights, *rest = np.array(ways, float).T
    return Dynamics(np.log(weights / weights.sum()), *rest)
