"""Correcting class probabilities by how the known rows turned out.

A Gaussian belief overstates how unsure the logits are, most of all a diagonal one, so the
probabilities are raised to a power.
"""

from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax

from bnn_drift._tables.clock import Timing

_MEMORY = 1000
"""The rows over which evidence fades by a factor of e."""
_LOG_POWERS = np.log(2) * np.arange(-4, 13) / 4
_LOG_PRIOR = -0.5 * (_LOG_POWERS / 0.5) ** 2


def choose_powers(
    shares: np.ndarray, labels: np.ndarray, timing: Timing, earlier: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's power, and the evidence to carry on from."""
    rows, chosen = np.arange(len(labels)), np.nan_to_num(labels).astype(int)
    scores = _raised(shares[:, None], np.exp(_LOG_POWERS)[:, None])[rows, :, chosen]
    evidence, kept = _known_evidence(scores + 0 * labels[:, None], timing, earlier)
    return power_given(evidence), kept


def power_given(evidence: np.ndarray) -> Any:
    return np.exp((softmax(evidence + _LOG_PRIOR, axis=-1) * _LOG_POWERS).sum(axis=-1))


def sharpened(shares: np.ndarray, power: Any) -> np.ndarray:
    return np.exp(_raised(shares, np.asarray(power)[..., None]))


def _known_evidence(
    scores: np.ndarray, timing: Timing, earlier: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The fading sum of the scores that each row may know, and the sums that later rows need."""
    earlier = np.zeros((1, scores.shape[1])) if earlier is None else earlier
    sums = np.vstack([earlier, np.nan_to_num(scores)])
    for row in range(len(earlier), len(sums)):
        sums[row] += (1 - 1 / _MEMORY) * sums[row - 1]
    index = timing.known - timing.number[0] + len(earlier) - 1
    return sums[index], sums[index[-1] :].copy()


def _raised(shares: np.ndarray, power: Any) -> np.ndarray:
    # float32 rounds a probability near 1 to 1, which leaves 0 for the other class.
    return log_softmax(power * np.log(np.maximum(shares, 1e-7)), axis=-1)
