"""Running scores, in a space that does not grow with the stream."""

import dataclasses
from typing import Any

import numpy as np

from bnn_drift._cli.learner import Predictions

_BINS = 256
_RECENT = 200
_LEVELS = 10
_COUNTED = ("labelled", "outlier", "skipped")
_MEASURES = ("log_loss", "score", "baseline", "coverage_90", "gamma", *_COUNTED)
"""The score is the accuracy or the absolute error, and the baseline is the last value's."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scores:
    rows: int = 0
    bin_width: int = 1
    bins: np.ndarray = dataclasses.field(
        default_factory=lambda: np.zeros((_BINS, len(_MEASURES), 2))
    )
    """The sum and the count of each measure, over each stretch of `bin_width` rows."""
    calibration: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((_LEVELS, 3)))
    """For each tenth of probability or rank: the count, the sum of the levels, and the hits."""
    recent: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 4)))
    """The last rows' target, prediction and interval."""
    tame: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((len(_MEASURES), 2)))
    """The sum and the count of each measure over the rows that were no outliers."""

    def add(self, new: Predictions) -> "Scores":
        rows, width, bins = self.rows + len(new.target), self.bin_width, self.bins.copy()
        while rows > width * _BINS:
            width, bins = (
                2 * width,
                np.concatenate([bins[0::2] + bins[1::2], np.zeros_like(bins[::2])]),
            )
        values = _measure(new)
        known = ~np.isnan(values)
        terms = np.dstack([np.where(known, values, 0), known])
        np.add.at(bins, np.arange(self.rows, rows) // width, terms)
        tame = self.tame + terms[~new.outlier].sum(axis=0)

        calibration = self.calibration.copy()
        level, hit = _levels(new)
        tenth = np.minimum((level * _LEVELS).astype(int), _LEVELS - 1)
        np.add.at(calibration, tenth, np.column_stack([np.ones_like(level), level, hit]))

        if new.probabilities is None:
            shown = [new.prediction, new.lower, new.upper]
        else:
            binary = new.probabilities.shape[1] == 2
            shown = [new.probabilities[:, 1] if binary else new.prediction] * 3
        recent = np.vstack([self.recent, np.array([new.target, *shown]).T])[-_RECENT:]
        return Scores(
            rows=rows, bin_width=width, bins=bins, calibration=calibration, recent=recent, tame=tame
        )

    def curve(self, measure: str, merged: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The middle row and the mean of each `merged` bins that have the measure."""
        stretch = merged * self.bin_width
        part = self.bins[:, _MEASURES.index(measure)].reshape(-1, merged, 2)
        total, count = part.sum(axis=1).T
        start = np.flatnonzero(count) * stretch
        middle = (start + 1 + np.minimum(start + stretch, self.rows)) / 2
        return middle, total[count > 0] / count[count > 0]

    def summary(self, *, classifying: bool) -> dict[str, Any]:
        sums = dict(zip(_MEASURES, self.bins.sum(axis=0), strict=True))
        tame = dict(zip(_MEASURES, self.tame, strict=True))

        def mean(measure: str, over: dict[str, Any] = sums) -> float | None:
            total, count = over[measure]
            return float(f"{total / count:.7g}") if count and np.isfinite(total) else None

        score = "accuracy" if classifying else "mae"
        return {
            "rows": self.rows,
            **{f"{kind}_rows": int(sums[kind][0]) for kind in _COUNTED},
            "log_loss": mean("log_loss"),
            score: mean("score"),
            f"baseline_{score}": mean("baseline"),
            **({} if classifying else {"coverage_90": mean("coverage_90")}),
            "without_outliers": {"log_loss": mean("log_loss", tame), score: mean("score", tame)},
        }


def _measure(new: Predictions) -> np.ndarray:
    labelled = ~np.isnan(new.target)
    errors = np.abs(new.target - np.array([new.prediction, new.baseline]))
    if new.lower is None or new.upper is None:
        errors, covered = 1 - np.sign(errors), np.full(len(labelled), np.nan)
    else:
        inside = (new.lower <= new.target) & (new.target <= new.upper)
        covered = np.where(labelled & ~np.isnan(new.lower), inside, np.nan)
    counted = [labelled, new.outlier, new.skipped]
    return np.column_stack([new.log_loss, *errors, covered, new.gamma, *counted])


def _levels(new: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """Each class probability and whether that class came, or each target's rank."""
    if new.probabilities is None:
        assert new.rank is not None
        rank = new.rank[~np.isnan(new.rank)]
        return rank, np.zeros_like(rank)
    usable = ~np.isnan(new.target + new.probabilities.sum(axis=1))
    came = new.target[usable, None] == np.arange(new.probabilities.shape[1])
    return new.probabilities[usable].ravel(), came.ravel()
