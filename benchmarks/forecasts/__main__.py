"""`bd.Learner`'s forecasts, with its defaults, beside AutoETS, AutoTheta and Prophet."""

import argparse
import functools
import resource
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

import bnn_drift as bd
from benchmarks._table import Table
from benchmarks.forecasts import data, methods

_PRICE_AIMS = {"de": 0.55, "np": 0.72}
PANELS = (1_000, 10_000, 100_000)


def _scores(
    pieces: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]], season: int
) -> tuple[float, float]:
    """The mean loss and the 80% intervals' coverage, from deciles, their targets and the past."""
    found = [
        (
            methods.scaled_quantile_loss(deciles, y, past, season),
            np.mean((deciles[:, 0] <= y) & (y <= deciles[:, -1])),
        )
        for deciles, y, past in pieces
    ]
    return tuple(np.mean(found, axis=0).tolist())


def collections(_: Path) -> None:
    """The defaults were tuned on the even series, so only the odd ones are scored."""
    runs = {
        name: functools.partial(methods.statsforecast_on_panel, name)
        for name in ("AutoETS", "AutoTheta")
    } | {"Learner": methods.learner_on_panel}
    table = Table("Collection", "Measure", *runs)
    for name in data.COLLECTIONS:
        panel, results = data.collection(name), []
        pasts, futures = (
            [y.to_numpy() for _, y in own.groupby("id")["y"]] for own in (panel.past, panel.future)
        )
        for method in runs.values():
            began = time.perf_counter()
            deciles = np.split(method(panel), len(futures))
            seconds, pieces = time.perf_counter() - began, zip(deciles, futures, pasts, strict=True)
            results.append((*_scores([*pieces][1::2], panel.season), seconds))
        losses, covered, seconds = np.array(results).T
        table.note(name, "loss", *losses)
        table.row(
            name, "over AutoETS's", *losses / losses[0], value=losses[-1] / losses[0], high=0.95
        )
        table.row(name, "coverage of 80%", *covered, value=covered[-1], low=0.76, high=0.84)
        shown = name, "seconds", *map(round, seconds)
        if name == "M3 monthly":
            table.row(*shown, value=seconds[-1], high=round(seconds[0]))
        else:
            table.note(*shown)


def _rolling(
    method: Callable, frame: pd.DataFrame, horizon: int, count: int, season: int
) -> tuple[float, float]:
    origins, y = range(len(frame) - horizon * count, len(frame), horizon), frame["y"].to_numpy()
    found = zip(method(frame, origins), origins, strict=True)
    return _scores(((own, y[at : at + horizon], y[:at]) for own, at in found), season)


def prices(folder: Path) -> None:
    table = Table("Market", "Prophet", "Learner", "Its coverage of 80%")
    for market, aim in _PRICE_AIMS.items():
        frame = data.prices(folder, market)
        (peer, _), (loss, covered) = (
            _rolling(method, frame, 24, 20, 24)
            for method in (methods.prophet_from, methods.learner_from)
        )
        table.row(market, peer, loss, covered, value=loss, high=aim)


def daily(folder: Path) -> None:
    table = Table("Series", "Prophet", "Its coverage of 80%", "Learner", "Its coverage", "Ratio")
    for name in ("bike", "flights"):
        peer, own = (
            _rolling(method, data.daily(folder, name), 28, 10, 7)
            for method in (methods.prophet_from, methods.learner_from)
        )
        table.row(name, *peer, *own, own[0] / peer[0], value=own[0] / peer[0], high=0.9)


def scale(_: Path) -> None:
    """Two weeks are learned, and one is forecast. The memory is the process's peak so far."""
    table = Table("Series", "Covariance", "Run, s", "Forecast, s", "GB", "Error over the best")
    for count in PANELS:
        (frame, best), learner = data.shops(count, 21), bd.Learner("y", time="time", group="id")
        past, future = frame[: 14 * count], frame[14 * count :]
        times = [time.perf_counter()]
        learner.run(past)
        times.append(time.perf_counter())
        found = learner.forecast(future.drop(columns="y"))
        times.append(time.perf_counter())
        error = (abs(found["prediction"] - future["y"]) / best[14 * count :]).mean()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        covariance = learner.summary()["settings"]["covariance"]
        table.note(count, covariance, *map(round, np.diff(times)), round(peak, 1), error)


PARTS = {"collections": collections, "prices": prices, "daily": daily, "scale": scale}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks/tables.md")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for name in args.only:
        PARTS[name](args.data)


if __name__ == "__main__":
    main()
