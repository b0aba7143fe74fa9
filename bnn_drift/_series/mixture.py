"""From the members' predictives to one, in the target's units."""

import dataclasses
import functools
from typing import Any

import numpy as np
from scipy import special

from bnn_drift._series.belief import Belief
from bnn_drift._series.step import Said
from bnn_drift.models import series

_TEMPER = 0.6
"""The power on the evidence. It is below 1 since no member is true, and averages forecast best."""
_UNLIKELY = 1e-3
"""With little noise all the warps fit, and then the series is called real."""
_GOLDEN = (5**0.5 - 1) / 2
_AMOUNTS, _ZEROS = slice(-series.ZERO_MEMBERS), slice(-series.ZERO_MEMBERS, None)


def weights_of(evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the members for amounts, and of those for zeros."""
    amounts = special.softmax(_TEMPER * evidence[..., _AMOUNTS], axis=-1)
    return amounts, special.softmax(evidence[..., _ZEROS], axis=-1)


def likelihood_of(members: series.Members, beliefs: Belief) -> str | None:
    """In words, what the evidence has chosen for most of some series."""
    (seen, guess), (weights, zero_weights) = beliefs, weights_of(beliefs.guess.evidence)
    zeros = (zero_weights * special.ndtr(-guess.mean[:, _ZEROS, 0])).sum(axis=1) * seen.has_zeros
    choices = {
        "mostly zeros": zeros > 0.5,
        "counts": seen.has_fractions + seen.is_signed == 0,
        "positive and skewed": weights @ (members.power[_AMOUNTS] == 1) < _UNLIKELY,
    }
    found = np.select(list(choices.values()), list(choices), "real")[seen.rows > 0]
    names, counts = np.unique(found, return_counts=True)
    return str(names[counts.argmax()]) if len(names) else None


def chosen_by(weights: np.ndarray, count: int) -> np.ndarray:
    """Members in proportion to weights (rows, members), and nearly so in any run of the `count`."""
    rows = np.arange(len(weights))[:, None]
    levels = (np.arange(count) * _GOLDEN + 0.5) % 1
    # NumPy orders complex numbers by the real part, and then by the imaginary one.
    found = np.searchsorted((rows + 1j * weights.cumsum(axis=1)).ravel(), rows + 1j * levels)
    return np.clip(found - rows * weights.shape[1], 0, weights.shape[1] - 1)


def widening(count: Any) -> Any:
    """Student's t over the normal at the ends of 90% intervals, for a noise from so many rows."""
    return 1 + 0.7 / (count + 0.5)


@functools.cache
def _tail_table() -> np.ndarray:
    """The factor on the variance that gives a quantile of heavy tails.

    By the share of larger rows and then by the normal quantile, both in hundredths.
    """
    own, shares = np.linspace(0.005, 12, 1000), np.arange(51)[:, None] / 100
    usual, large, far = special.ndtr(-own / np.sqrt(series.SCALES)[:, None])
    normals = -special.ndtri(usual + shares * (large - usual + series.FAR * (far - usual)))
    return np.array([np.interp(np.arange(500) / 100, z, (own / z) ** 2) for z in normals])


@dataclasses.dataclass(frozen=True)
class Mixture:
    """One for each row. A series that has had no target gives NaN."""

    members: series.Members
    said: Said

    @functools.cached_property
    def weights(self) -> np.ndarray:
        return weights_of(self.said.evidence)[0]

    @functools.cached_property
    def chance_of_zero(self) -> np.ndarray:
        said = self.said
        each = special.ndtr(-said.mean / np.sqrt(said.doubt + said.noise))[:, _ZEROS]
        found = (weights_of(said.evidence)[1] * each).sum(axis=1) * said.has_zeros
        return np.where(said.first == 0, np.maximum(found, 1 - 1e-3), found)

    def average(self, values: np.ndarray) -> np.ndarray:
        return (self.weights * values[:, _AMOUNTS]).sum(axis=1)

    def median(self) -> np.ndarray:
        """The members' medians, averaged."""
        said, weights = self.said, np.maximum(self.weights - 1e-3, 0)
        if (said.has_zeros + (said.first == 0)).any():
            every = np.broadcast_to(np.arange(weights.shape[1]), weights.shape)
            each = self._quantiles(every, np.array([0.5]), False)
        else:  # no zero takes a share of the levels
            each = self._unwarped(said.mean[:, _AMOUNTS], self.members.power[_AMOUNTS])
            each = series.observed(each, said.is_signed[:, None], False, np)
        found = weights * np.nan_to_num(each)  # a hopeless member may say anything
        return np.where(self.said.rows > 0, found.sum(axis=1) / weights.sum(axis=1), np.nan)

    def draws(self, count: int) -> np.ndarray:
        """Of shape (rows, count), at evenly spaced levels."""
        levels = np.arange(1, count + 1) / (count + 1)
        is_whole = self.said.has_fractions[:, None] == 0
        return self._quantiles(chosen_by(self.weights, count), levels, is_whole)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """It is a probability for 0, and for a whole number in a series of them."""
        said, power = self.said, self.members.power[_AMOUNTS]
        mean, doubt, noise, count, tails = (own[:, _AMOUNTS] for own in said[:5])
        column, first = y[:, None], self._first
        is_whole = (said.has_fractions == 0) & (y % 1 == 0)
        low = np.where((column == 1) & (said.is_signed[:, None] == 0), -np.inf, column - 0.5)
        with np.errstate(all="ignore"):
            (at, slope), *edges = (
                series.warped(own, power, first, np) for own in (column, low, column + 0.5)
            )
            tame = 0.0
            for scale, chance in zip(series.SCALES, (1 - tails, tails), strict=False):
                spread = np.sqrt(doubt + scale * noise) * widening(count)
                density = np.exp(-(((at - mean) / spread) ** 2) / 2) * slope / spread
                found = density / np.sqrt(2 * np.pi)
                if is_whole.any():
                    a, b = ((np.nan_to_num(own, nan=-np.inf) - mean) / spread for own, _ in edges)
                    mass = abs(special.ndtr(-np.sign(b) * a) - special.ndtr(-abs(b)))
                    found = np.where(is_whole[:, None] & (b - a > 1e-6), mass, found)
                tame += chance * np.nan_to_num(found)
            middle = self._unwarped(mean, power)
            spread = self._unwarped(mean + 3 * np.sqrt(doubt + noise), power) - middle
            spread = np.maximum(spread, np.where(is_whole[:, None], 1, 1e-9 * abs(first)))
            wild = spread / np.pi / (spread**2 + (column - middle) ** 2)
            far = series.WILD + tails * series.FAR
            amount = (self.weights * ((1 - far) * tame + far * wild)).sum(axis=1)
            zero = np.where(said.has_zeros, self.chance_of_zero, 1 / (said.rows + 2) ** 2)
            zero = np.clip(zero, 1e-9, 1 - 1e-9)
            found = np.log(np.where(y == 0, zero, (1 - zero) * np.maximum(amount, 1e-300)))
        return np.where(said.rows > 0, found, np.nan)

    @property
    def _first(self) -> np.ndarray:
        return np.where(self.said.first == 0, 1, self.said.first)[:, None]

    def _unwarped(self, value: np.ndarray, power: np.ndarray) -> np.ndarray:
        return series.unwarped(value, power, self._first, self.said.highest[:, None], np)

    def _quantiles(self, members: np.ndarray, levels: np.ndarray, is_whole: Any) -> np.ndarray:
        """Each entry's member at its level, once the zeros have had the lowest levels."""
        said, zero = self.said, self.chance_of_zero[:, None]
        mean, doubt, noise, count, tails = (np.take_along_axis(own, members, 1) for own in said[:5])
        # Among amounts of both signs, the zeros lie in the middle.
        below = 0.0
        if (said.is_signed * zero[:, 0]).any():
            line = np.where(self.members.power == 1, -np.sign(self._first), -np.inf)
            negative = self.average(
                special.ndtr((line - said.mean) / np.sqrt(said.doubt + said.noise))
            )
            below = (said.is_signed * negative)[:, None] * (1 - zero)
        is_zero = (levels > below) & (levels < below + zero)
        level = np.where(levels > below, levels - zero, levels) / np.maximum(1 - zero, 1e-12)
        z = special.ndtri(np.clip(np.nan_to_num(level), 1e-6, 1 - 1e-6) if zero.any() else levels)
        tails = _tail_table()[np.round(100 * tails).astype(int), (100 * abs(z)).astype(int)]
        value = mean + z * np.sqrt(doubt + noise * tails) * widening(count)
        amount = self._unwarped(value, self.members.power[members])
        found = series.observed(amount, said.is_signed[:, None], is_whole, np)
        return np.where(said.rows[:, None] > 0, np.where(is_zero, 0, found), np.nan)
