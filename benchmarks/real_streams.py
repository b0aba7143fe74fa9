"""The default filter on three real streams, one row at a time, beside River's random forest."""

import argparse
import sys
from pathlib import Path

import jax
import numpy as np

import bnn_drift as bd
from benchmarks import _streams
from benchmarks._table import Table

RATES = (0.0, 1e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)
# The highest log loss and the lowest accuracy.
CLASSIFICATION_TARGETS = {"elec": (0.25, 0.90), "weather": (0.44, 0.79)}


def run(flt: bd.Filter, x: np.ndarray, y: np.ndarray, seed: int, draws: int = 0) -> bd.History:
    x = bd.streams.standardize(x).values
    return jax.device_get(flt.run(flt.init(jax.random.key(seed)), x, y, num_samples=draws)[1])


def log_loss(history: bd.History) -> float:
    return -float(np.nanmean(history.log_predictive))


def against_hindsight(table: Table, name: str, losses: list[float], ours: float) -> None:
    gap, rate = ours - min(losses), RATES[int(np.argmin(losses))]
    measure = f"log loss above the best fixed δ ({rate:g})"
    table.row(name, measure, "", "", gap, value=gap, high=0.01)


def classify(table: Table, name: str, x: np.ndarray, y: np.ndarray, seed: int) -> None:
    model = bd.models.mlp(x.shape[1], likelihood="bernoulli")
    history = run(bd.Filter(model), x, y, seed)
    forest = _streams.forest_predictions(x, y, True, seed)
    # The forest sometimes answers 0 or 1; an unclipped miss would cost it an infinite loss.
    forest_loss = -np.log(np.clip(np.where(y == 1, forest, 1 - forest), 1e-6, 1)).mean()
    loss, (most, least) = log_loss(history), CLASSIFICATION_TARGETS[name]
    table.row(name, "log loss", "", forest_loss, loss, value=loss, high=most)
    accuracies = [
        np.mean((p > 0.5) == y) for p in (np.append(0, y[:-1]), forest, history.prediction)
    ]
    table.row(name, "accuracy", *accuracies, value=accuracies[-1], low=least)
    fixed = [run(bd.Filter(model, bd.drift.fixed(delta=rate)), x, y, seed) for rate in RATES]
    against_hindsight(table, name, [log_loss(each) for each in fixed], loss)


def regress(table: Table, name: str, x: np.ndarray, y: np.ndarray, seed: int) -> None:
    model, target = bd.models.mlp(x.shape[1]), bd.streams.standardize(y, target=True)

    def error(predictions: np.ndarray) -> float:
        # Before any target has been seen, every method predicts 0.
        return float(np.abs(np.nan_to_num(predictions) - y).mean())

    peers = error(np.append(0, y[:-1])), error(_streams.forest_predictions(x, y, False, seed))
    for covariance, most in (("diagonal", 70), ("full", 52)):
        flt = bd.Filter(model, inference=bd.inference.gauss_newton(covariance))  # type: ignore
        history = run(flt, x, target.values, seed, draws=500)
        ours = error(target.restore(history.prediction))
        table.row(name, f"mean absolute error, {covariance}", *peers, ours, value=ours, high=most)
        share = bd.coverage(history, target.values)
        measure = f"90% coverage, {covariance}"
        table.row(name, measure, "", "", share, value=share, low=0.87, high=0.93)
        if covariance == "diagonal":
            filters = [bd.Filter(model, bd.drift.fixed(delta=rate)) for rate in RATES]
            losses = [log_loss(run(each, x, target.values, seed)) for each in filters]
            against_hindsight(table, name, losses, log_loss(history))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the CSV files")
    parser.add_argument("--streams", nargs="+", choices=_streams.COLUMNS, default=_streams.COLUMNS)
    parser.add_argument("--rows", type=int, help="use only the first rows")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    table = Table("Stream", "Measure", "Repeat the last value", "River's forest", "bnn_drift")
    for name in options.streams:
        measure = classify if name in CLASSIFICATION_TARGETS else regress
        measure(table, name, *_streams.load(options.data, name, options.rows), options.seed)
    return table.missed


if __name__ == "__main__":
    sys.exit(main())
