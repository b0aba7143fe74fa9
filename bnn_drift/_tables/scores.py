"""Running scores, in a space that does not grow with the stream."""

import dataclasses
from typing import Any

import numpy as np

from bnn_drift._diagnostics import chance_below, crps, pit_range
from bnn_drift._tables.predictions import Predictions

_BINS = 256
_RECENT = 200
_LEVELS = 10
_COUNTED = ("labelled", "outlier", "skipped")
MEASURES = (
    *("log_loss", "score", "baseline", "coverage_90", "gamma", *_COUNTED),
    *("seasonal_baseline", "crps", "time"),
)
"""The score is the accuracy or the absolute error, and the baseline is the last value's.
Checkpoints go by this order."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scores:
    rows: int = 0
    bin_width: int = 1
    bins: np.ndarray = dataclasses.field(
        default_factory=lambda: np.zeros((_BINS, len(MEASURES), 2))
    )
    """The sum and the count of each measure, over each stretch of `bin_width` rows."""
    calibration: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((_LEVELS, 3)))
    """For each tenth of probability or rank: the count, the sum of the levels, and the hits."""
    recent: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 6)))
    """The first series' last rows: the target, prediction, interval, time and row."""
    tame: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((len(MEASURES), 2)))
    """The sum and the count of each measure over the rows that were no outliers."""
    holes: int = 0
    """The rows with a target that the baseline predicted, and the model did not."""

    def add(self, new: Predictions) -> "Scores":
        rows, width, bins = self.rows + len(new.target), self.bin_width, self.bins.copy()
        while rows > width * _BINS:
            width, bins = (
                2 * width,
                np.concatenate([bins[0::2] + bins[1::2], np.zeros_like(bins[::2])]),
            )
        values = measure(new)
        known = ~np.isnan(values)
        terms = np.dstack([np.where(known, values, 0), known])
        np.add.at(bins, np.arange(self.rows, rows) // width, terms)
        tame = self.tame + terms[~new.outlier].sum(axis=0)

        calibration = self.calibration + _tenths(new)
        if new.probabilities is None:
            shown = [new.prediction, new.lower, new.upper]
        else:
            binary = new.probabilities.shape[1] == 2
            shown = [new.probabilities[:, 1] if binary else new.prediction] * 3
        latest = np.array([new.target, *shown, new.time + new.offset, new.number + 1]).T
        recent = np.vstack([self.recent, latest[new.series == 0]])[-_RECENT:]
        own, baseline = (known[:, MEASURES.index(name)] for name in ("score", "baseline"))
        return Scores(
            rows=rows,
            bin_width=width,
            bins=bins,
            calibration=calibration,
            recent=recent,
            tame=tame,
            holes=self.holes + int((baseline & ~own).sum()),
        )

    def curve(self, name: str, merged: int = 1, *, timed: bool) -> tuple[np.ndarray, np.ndarray]:
        """The middle row or the mean time, and the mean, of each `merged` bins with the measure."""
        bins = self.bins.reshape(-1, merged, len(MEASURES), 2).sum(axis=1)
        present = bins[:, MEASURES.index(name), 1] > 0

        def mean(own: str) -> np.ndarray:
            return np.divide(*bins[present, MEASURES.index(own)].T)

        stretch = merged * self.bin_width
        start = np.flatnonzero(present) * stretch
        middle = (start + 1 + np.minimum(start + stretch, self.rows)) / 2
        return mean("time") if timed else middle, mean(name)

    @property
    def has_all_times(self) -> bool:
        """Runs of layout 1 kept none."""
        return bool(self.bins[:, MEASURES.index("time"), 1].sum() == self.rows)

    def summary(self, *, classifying: bool) -> dict[str, Any]:
        sums = dict(zip(MEASURES, self.bins.sum(axis=0), strict=True))
        tame = dict(zip(MEASURES, self.tame, strict=True))

        def mean(name: str, over: dict[str, Any] = sums) -> float | None:
            total, count = over[name]
            return float(f"{total / count:.7g}") if count and np.isfinite(total) else None

        score = "accuracy" if classifying else "mae"
        return {
            "rows": self.rows,
            **{f"{kind}_rows": int(sums[kind][0]) for kind in _COUNTED},
            "unscored_rows": int(sums["labelled"][0] - sums["score"][1]),
            "rows_without_log_loss": int(sums["labelled"][0] - sums["log_loss"][1]),
            "rows_only_baseline_predicted": self.holes,
            "log_loss": mean("log_loss"),
            score: mean("score"),
            f"baseline_{score}": mean("baseline"),
            # Over other rows than the rest, as after a run of layout 1, it would mislead.
            f"seasonal_baseline_{score}": mean("seasonal_baseline") if self.has_all_times else None,
            **({} if classifying else {name: mean(name) for name in ("crps", "coverage_90")}),
            "without_outliers": {"log_loss": mean("log_loss", tame), score: mean("score", tame)},
        }


def measure(new: Predictions) -> np.ndarray:
    """Each row's value of each of `MEASURES`."""
    errors = np.abs(new.target - np.array([new.prediction, new.baseline, new.seasonal_baseline]))
    values = {"labelled": ~np.isnan(new.target), "coverage_90": np.nan, "crps": np.nan}
    if new.probabilities is None:
        assert new.draws is not None
        ranks = pit_range(new.draws.T, new.target)
        values["coverage_90"] = chance_below(*ranks, 0.95) - chance_below(*ranks, 0.05)
        values["crps"] = crps(new.draws.T, new.target)
    else:
        errors = 1 - np.sign(errors)
        errors[0] += 0 * new.probabilities.sum(axis=1)  # with NaN among them, no class is likeliest
    values["time"] = new.time + new.offset
    values = (
        vars(new)
        | values
        | dict(zip(("score", "baseline", "seasonal_baseline"), errors, strict=True))
    )
    return np.column_stack(np.broadcast_arrays(*(np.asarray(values[name]) for name in MEASURES)))


def _tenths(new: Predictions) -> np.ndarray:
    """What the rows add to `Scores.calibration`."""
    found = np.zeros((_LEVELS, 3))
    if new.probabilities is None:
        assert new.draws is not None
        edges = np.linspace(0, 1, _LEVELS + 1)[:, None]
        below = chance_below(*pit_range(new.draws.T, new.target), edges)
        found[:, 0] = np.diff(np.nansum(below, axis=1))
        return found
    usable = ~np.isnan(new.target + new.probabilities.sum(axis=1))
    came = new.target[usable, None] == np.arange(new.probabilities.shape[1])
    level = new.probabilities[usable].ravel()
    tenth = np.minimum((level * _LEVELS).astype(int), _LEVELS - 1)
    np.add.at(found, tenth, np.column_stack([np.ones_like(level), level, came.ravel()]))
    return found
