"""The default filter on three real streams, one row at a time, beside River's random forest."""

import argparse
from pathlib import Path
from typing import Any

import jax
import numpy as np

import bnn_drift as bd
from benchmarks import _river, _streams
from benchmarks._streams import Stream
from benchmarks._table import Table

RATES = (0.0, 1e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)
# The highest log loss and the lowest accuracy.
CLASSIFICATION_TARGETS = {"elec": (0.25, 0.90), "weather": (0.44, 0.79)}


def run(stream: Stream, seed: int, draws: int = 0, **rules: Any) -> bd.History:
    flt = bd.Filter(stream.model, **rules)
    start = flt.init(jax.random.key(seed))
    return jax.device_get(flt.run(start, stream.x, stream.y, num_samples=draws)[1])


def log_loss(history: bd.History) -> float:
    return -float(np.nanmean(history.log_predictive))


def against_fixed_rates(table: Table, name: str, stream: Stream, seed: int, ours: float) -> None:
    losses = [log_loss(run(stream, seed, drift=bd.drift.fixed(delta=rate))) for rate in RATES]
    gap, rate = ours - min(losses), RATES[int(np.argmin(losses))]
    measure = f"log loss above the best fixed δ ({rate:g})"
    table.row(name, measure, "", "", gap, value=gap, high=0.01)


def classify(table: Table, name: str, stream: Stream, seed: int) -> None:
    history, y = run(stream, seed), stream.y
    forest = _river.forest_for(classes=True, seed=seed)
    shares = _river.probabilities(forest, _river.rows_of(stream.x), y)
    loss, (most, least) = log_loss(history), CLASSIFICATION_TARGETS[name]
    table.row(name, "log loss", "", _river.log_loss(shares, y), loss, value=loss, high=most)
    accuracies = [
        np.mean((p > 0.5) == y) for p in (np.append(0, y[:-1]), shares[:, 1], history.prediction)
    ]
    table.row(name, "accuracy", *accuracies, value=accuracies[-1], low=least)
    against_fixed_rates(table, name, stream, seed, loss)


def regress(table: Table, name: str, stream: Stream, seed: int) -> None:
    def error(predictions: np.ndarray) -> float:
        # Before any target has been seen, every method predicts 0.
        return float(np.abs(np.nan_to_num(predictions) - stream.raw_y).mean())

    forest = _river.forest_for(classes=False, seed=seed)
    theirs = _river.predictions(forest, _river.rows_of(stream.x), stream.y)
    peers = error(np.append(0, stream.raw_y[:-1])), error(stream.restore(theirs))
    for covariance, most in (("layer", 70), ("full", 52)):
        history = run(stream, seed, draws=500, inference=bd.inference.gauss_newton(covariance))
        ours = error(stream.restore(history.prediction))
        table.row(name, f"mean absolute error, {covariance}", *peers, ours, value=ours, high=most)
        share = bd.coverage(history, stream.y)
        measure = f"90% coverage, {covariance}"
        table.row(name, measure, "", "", share, value=share, low=0.87, high=0.93)
        if covariance == "layer":
            against_fixed_rates(table, name, stream, seed, log_loss(history))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the CSV files")
    parser.add_argument("--streams", nargs="+", choices=_streams.COLUMNS, default=_streams.COLUMNS)
    parser.add_argument("--rows", type=int, help="use only the first rows")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    table = Table("Stream", "Measure", "Repeat the last value", "River's forest", "bnn_drift")
    for name in options.streams:
        measure = classify if name in _streams.CLASSES else regress
        measure(table, name, _streams.standardized(options.data, name, options.rows), options.seed)


if __name__ == "__main__":
    main()
