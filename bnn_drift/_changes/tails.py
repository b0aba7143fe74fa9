"""A stretch's innovations under Student's t: how much noise there is, and whether that changed."""

import numpy as np
from scipy import special

_FREEDOMS = np.array([1.5, 4.0, 50.0])
_LOG_SCALES = np.arange(-20, 17) / 5
_PARTS, _TILTS = 8, np.array([-16, -12, -8, -5, -3, 0, 3, 5, 8, 12, 16])
"""Noise may grow steadily over a stretch's parts, by these numbers of scales in all."""
_LOG_TILT_PRIOR = np.log(np.where(_TILTS == 0, 0.8, 0.2 / (len(_TILTS) - 1)))
_APART = abs(np.arange(len(_LOG_SCALES))[:, None] - np.arange(len(_LOG_SCALES)))
_CELL, _WANDERINGS = 8, np.array([0.5, 1.0, 2.5])
"""Or it wanders, by steps of so many scales after so many rows."""
_LEAST_RATIO = 2
"""In scales. A smaller change of the noise is none."""


class Tails:
    def __init__(self, innovations: np.ndarray) -> None:
        seen = ~np.isnan(innovations)
        squares = np.nan_to_num(innovations) ** 2 + 1e-300
        self._squares = squares / (squares[seen].mean() if seen.any() else 1)
        ratio = self._squares[:, None, None] * np.exp(-2 * _LOG_SCALES) / _FREEDOMS[:, None]
        half = _FREEDOMS[:, None] / 2
        constant = special.gammaln(half + 0.5) - special.gammaln(half) - np.log(half) / 2
        self._scores = (
            constant - _LOG_SCALES - (half + 0.5) * np.log1p(ratio, dtype=np.float32)
        ) * seen[:, None, None]
        self._sums = np.concatenate([0 * self._scores[:1], self._scores.cumsum(axis=0)])

    def forgiven(self) -> np.ndarray:
        """The nats by which each row is less surprising than Gaussian noise would have it."""
        found, (far,) = np.zeros(len(self._squares)), np.nonzero(self._squares > 4)
        if len(far):
            others = special.log_softmax(self._sums[-1] - self._scores[far], axis=(1, 2))
            found[far] = special.logsumexp(others + self._scores[far], axis=(1, 2))
        rest = max(len(self._squares) - 1, 1)
        # The evidence for a shock integrates the variance out, and so must this.
        variance = np.maximum(self._squares.sum() - self._squares, 1e-12) / rest
        gaussian = -(np.log(variance) + (rest + 1) * np.log1p(self._squares / variance / rest)) / 2
        return np.maximum(found - gaussian, 0) * (self._squares > 4)

    def log_factors(self, wanders: float) -> np.ndarray:
        """For another scale from each row on, against one that is steady or moves steadily.

        `wanders` is the prior probability that the scale follows a random walk.
        """
        heads, tails = self._sums[:-1], self._sums[-1] - self._sums[:-1]
        tops = [own.max(axis=2, keepdims=True) for own in (heads, tails)]
        jump = (_APART >= _LEAST_RATIO) * np.exp(-_APART / 5)
        jump = jump / jump.sum(axis=1).max()
        both = np.sum(
            (np.exp((heads - tops[0]).clip(-300)) @ jump) * np.exp((tails - tops[1]).clip(-300)),
            axis=2,
        )
        changed = special.logsumexp(np.log(both + 1e-300) + (tops[0] + tops[1])[..., 0], axis=1)

        parts = np.diff(self._sums[np.linspace(0, len(heads), _PARTS + 1).astype(int)], axis=0)
        shifts = np.round(_TILTS[:, None] * (np.arange(_PARTS) + 0.5 - _PARTS / 2) / _PARTS)
        scales = (np.arange(len(_LOG_SCALES)) + shifts[..., None].astype(int)).clip(
            0, len(_LOG_SCALES) - 1
        )
        tilted = np.take_along_axis(parts[None], scales[:, :, None], axis=3).sum(axis=1)
        steady = special.logsumexp(tilted + _LOG_TILT_PRIOR[:, None, None])
        if not wanders:
            return changed - steady
        return changed - special.logsumexp([steady, self._wandering()], b=[1 - wanders, wanders])

    def _wandering(self) -> float:
        """The evidence for a scale that takes a step after every few rows."""
        cells = np.diff(self._sums[::_CELL], axis=0, append=self._sums[-1:])
        steps = special.softmax(-((_APART / _WANDERINGS[:, None, None]) ** 2) / 2, axis=2)
        belief, total = np.ones((len(_WANDERINGS), *cells.shape[1:])), 0.0
        for cell in cells:
            belief = belief * np.exp(cell - cell.max()) + 1e-300
            belief, total = belief @ steps / belief.max(), total + cell.max() + np.log(belief.max())
        return total + np.log(belief.sum() / len(_WANDERINGS))


def size_of(innovations: np.ndarray) -> tuple[float, float]:
    """Their root mean square, and its standard error."""
    squares = innovations[~np.isnan(innovations)] ** 2
    if len(squares) < 2 or not (size := np.sqrt(squares.mean())):
        return 0.0, 0.0
    return size, max(squares.std() / size, np.sqrt(2) * size) / (2 * np.sqrt(len(squares)))
