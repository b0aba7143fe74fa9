"""What is said of each row, in the target's own units."""

import dataclasses
from typing import Any

import numpy as np

from bnn_drift._reading import TARGET, TIME, Schema
from bnn_drift._tables.clock import Timing


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predictions:
    """One entry for each row. NaN stands for what is missing or cannot be said yet."""

    number: np.ndarray
    known: np.ndarray
    """As in `Timing`."""
    time: np.ndarray
    offset: np.ndarray
    """The seconds by which the local clock is ahead of UTC."""
    dt: np.ndarray
    series: np.ndarray
    target: np.ndarray
    baseline: np.ndarray
    seasonal_baseline: np.ndarray
    log_loss: np.ndarray
    gamma: np.ndarray
    skipped: np.ndarray
    outlier: np.ndarray
    prediction: np.ndarray
    probabilities: np.ndarray | None = None
    draws: np.ndarray | None = None
    """Of shape (rows, draws)."""
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None

    def columns(self, schema: Schema) -> dict[str, np.ndarray]:
        """Those of predictions.csv. Labels are still given by their numbers, and dates in UTC."""
        places = time_and_group(self.time, self.series, schema)
        columns: dict[str, Any] = {"row": self.number + 1}
        columns |= {"time": places["time"], "dt": self.dt} if "time" in places else {}
        columns |= places
        columns |= {"target": self.target, "prediction": self.prediction}
        if self.probabilities is None:
            columns |= {"lower_90": self.lower, "upper_90": self.upper}
        else:
            names = (f"p_{label}" for label in schema.classes)
            columns |= dict(zip(names, self.probabilities.T, strict=True))
        outlier = self.outlier.astype(int)
        return columns | {"log_loss": self.log_loss, "gamma": self.gamma, "outlier": outlier}


def time_and_group(time: np.ndarray, series: np.ndarray, schema: Schema) -> dict[str, np.ndarray]:
    if schema.shows_dates:
        time = np.round(time * 1e6).astype(np.int64).astype("datetime64[us]")
    named = {"time": (schema.time, time), "group": (schema.group, series)}
    return {name: own for name, (column, own) in named.items() if column is not None}


def of_rows(
    block: np.ndarray,
    schema: Schema,
    timing: Timing,
    baselines: tuple[np.ndarray, np.ndarray],
    said: dict[str, np.ndarray],
) -> Predictions:
    """What a predictor has said of some rows, with what the rows say themselves."""
    unknown, no = np.full(len(block), np.nan), np.zeros(len(block), bool)
    return Predictions(
        number=timing.number,
        known=timing.known,
        time=schema.as_given(block[:, TIME]),
        offset=schema.offsets_of(block),
        dt=timing.dt,
        series=timing.series,
        target=block[:, TARGET],
        baseline=baselines[0],
        seasonal_baseline=baselines[1],
        **{"log_loss": unknown, "gamma": unknown, "skipped": no, "outlier": no} | said,
    )


def no_columns(schema: Schema) -> dict[str, np.ndarray]:
    """The columns, with no rows."""
    empty: dict[str, Any] = {
        field.name: np.zeros(0, int) for field in dataclasses.fields(Predictions)
    }
    empty["probabilities"] = np.zeros((0, len(schema.classes))) if schema.classes else None
    return Predictions(**empty).columns(schema)


def labels_of(schema: Schema, column: str) -> list[str]:
    """What the numbers in a column of predictions stand for, if they stand for anything."""
    if column == "group":
        return schema.series
    return schema.classes if column in ("target", "prediction") else []


def of_classes(shares: np.ndarray) -> dict[str, np.ndarray]:
    return {"prediction": shares.argmax(axis=1), "probabilities": shares}


def of_draws(prediction: np.ndarray, draws: np.ndarray) -> dict[str, np.ndarray]:
    """With the bounds between which a new draw falls 90% of the time, which are draws too."""
    tail = round(0.05 * (draws.shape[1] + 1))
    lower, upper = np.sort(draws, axis=1)[:, [tail - 1, -tail]].T
    return {"prediction": prediction, "draws": draws, "lower": lower, "upper": upper}


def as_shares(mean: Any) -> np.ndarray:
    """Each class's probability, from the mean of a Bernoulli or a categorical target."""
    mean = np.asarray(mean, np.float64)
    return mean if mean.ndim == 2 else np.column_stack([1 - mean, mean])
