"""`bd.Learner` with its defaults, beside boosting and River's ensembles."""

import argparse
import functools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bnn_drift as bd
from benchmarks import _river
from benchmarks._table import Table
from benchmarks.speed.timing import race
from benchmarks.tables import data, peers


def _learned(frame: pd.DataFrame, seed: int) -> bd.Learner:
    learner = bd.Learner("y", time="time", seed=seed)
    learner.run(frame)
    return learner


def _one_step_ahead(frames: dict[str, pd.DataFrame], seed: int) -> tuple[Table, np.ndarray]:
    """The table so far, and each method's geometric mean of the relative errors."""
    table, ratios = Table("Series", "Measure", "Seasonal naive", "Boosting", "Learner"), []
    for name, frame in frames.items():
        scores = _learned(frame, seed).summary()
        boosting = np.nanmean(abs(peers.boosting_one_step(frame, seed) - frame["y"]))
        errors = [scores["seasonal_baseline_mae"], boosting, scores["mae"]]
        ratios.append(np.array(errors) / scores["baseline_mae"])
        table.row(name, "relative error", *ratios[-1], value=ratios[-1][-1], high=1.03)
        covered = scores["coverage_90"]
        table.row(name, "coverage", "", "", covered, value=covered, low=0.87, high=0.93)
    return table, np.exp(np.log(ratios).mean(axis=0))


def one_step(folder: Path, seed: int) -> None:
    frames = {name: data.series(folder, name) for name in data.SERIES}
    table, overall = _one_step_ahead(frames, seed)
    table.row("geometric mean", "relative error", *overall, value=overall[-1], high=0.42)


def held_out(folder: Path, seed: int) -> None:
    frames = {name: data.held_out(folder, name) for name in data.HELD_OUT}
    table, overall = _one_step_ahead(frames, seed)
    table.note("geometric mean", "relative error", *overall)


def day_ahead(folder: Path, seed: int) -> None:
    frame = data.all_bike_hire(folder)
    days = [rows for day, rows in frame.groupby(frame["time"].dt.normalize()) if day.year == 2012]
    learner, forecasts = bd.Learner("y", time="time", seed=seed), []
    learner.run(frame[: days[0].index[0]])
    for day in days:
        forecasts.append(learner.forecast(day.drop(columns="y")))
        learner.run(day)
    found, y = pd.concat(forecasts), pd.concat(days)["y"]
    midnights = np.array([day.index[0] for day in days])
    boosting = abs(peers.boosting_day_ahead(frame, midnights, seed)[y.index] - y).mean()
    error, covered = (
        abs(found["prediction"] - y).mean(),
        y.between(found["lower_90"], found["upper_90"]),
    )

    table = Table("Measure", "Boosting", "Learner")
    table.row("mean absolute error", boosting, error, value=error, high=41)
    table.note("coverage", "", covered.mean())


def classes(folder: Path, seed: int) -> None:
    table = Table("Stream", "Measure", *peers.ENSEMBLES, "Learner")
    for name in data.CLASSES:
        frame = data.classes(folder, name, seed)
        own = bd.Learner("y", task="classification", seed=seed).run(frame)
        labels = frame["y"].to_numpy()
        found = [peers.river_probabilities(peer, frame, seed) for peer in peers.ENSEMBLES]
        found.append(own[[f"p_{label}" for label in range(labels.max() + 1)]].to_numpy())
        losses = [_river.log_loss(shares, labels) for shares in found]
        excess = [
            (shares.max(axis=1) - (shares.argmax(axis=1) == labels)).mean() for shares in found
        ]
        table.row(name, "log loss", *losses, value=losses[-1], high=round(min(losses[:-1]), 3))
        table.row(name, "confidence − accuracy", *excess, value=excess[-1], low=-0.03, high=0.03)


def speed(folder: Path, seed: int) -> None:
    table = Table("Series", "River's forest, µs a row", "Learner", "Ratio")
    for name in data.SERIES:
        frame = data.series(folder, name)
        works = peers.river_forest_regression, _learned
        timings = race(*(functools.partial(work, frame, seed) for work in works), repeats=3)
        river, own = (1e6 * timing.median / len(frame) for timing in timings)
        table.row(name, round(river), round(own), own / river, value=own / river, high=1)


PARTS = {
    "held-out": held_out,
    "one-step": one_step,
    "day-ahead": day_ahead,
    "classes": classes,
    "speed": speed,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks/tables.md")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for name in args.only:
        PARTS[name](args.data, args.seed)


if __name__ == "__main__":
    main()
