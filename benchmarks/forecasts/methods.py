"""Each gives the nine deciles of the rows to come, of shape (rows, 9), and the score of those."""

import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd

import bnn_drift as bd
from benchmarks.forecasts.data import Collection

DECILES = np.arange(1, 10) / 10


def scaled_quantile_loss(
    deciles: np.ndarray, y: np.ndarray, past: np.ndarray, season: int
) -> float:
    """Twice the pinball loss, over the past's mean absolute seasonal difference."""
    errors = y[:, None] - deciles
    pinball = np.maximum(DECILES * errors, (DECILES - 1) * errors)
    return float(2 * pinball.mean() / abs(past[season:] - past[:-season]).mean())


def _deciles(learner: bd.Learner, future: pd.DataFrame) -> np.ndarray:
    paths = learner.forecast(future.drop(columns="y"), paths=1000).filter(like="path_")
    return np.quantile(paths.to_numpy(), DECILES, axis=1).T


def learner_on_panel(panel: Collection) -> np.ndarray:
    learner = bd.Learner("y", time="time", group="id")
    learner.run(panel.past)
    return _deciles(learner, panel.future)


def statsforecast_on_panel(model: str, panel: Collection) -> np.ndarray:
    """On all the machine's cores."""
    from statsforecast import StatsForecast, models

    peer = StatsForecast([getattr(models, model)(panel.season)], panel.frequency, n_jobs=-1)
    horizon = len(panel.future) // panel.future["id"].nunique()
    found = peer.forecast(horizon, panel.past, level=[20, 40, 60, 80], id_col="id", time_col="time")
    ends = [f"-lo-{level}" for level in (80, 60, 40, 20)]
    ends += ["", *(f"-hi-{level}" for level in (20, 40, 60, 80))]
    return found.sort_values(["id", "time"])[[model + end for end in ends]].to_numpy()


def learner_from(frame: pd.DataFrame, origins: range) -> Iterator[np.ndarray]:
    learner, done = bd.Learner("y", time="time"), 0
    for origin in origins:
        learner.run(frame[done:origin])
        done = origin
        yield _deciles(learner, frame[origin : origin + origins.step])


def prophet_from(frame: pd.DataFrame, origins: range) -> Iterator[np.ndarray]:
    """With its defaults, and each feature as a regressor."""
    from prophet import Prophet

    logging.getLogger("cmdstanpy").disabled = logging.getLogger("prophet").disabled = True
    np.random.seed(0)  # noqa: NPY002, as Prophet draws from NumPy's global generator
    frame = frame.rename(columns={"time": "ds"})
    for origin in origins:
        model = Prophet()
        for name in frame.columns.difference(["ds", "y"]):
            model.add_regressor(name)
        draws = model.fit(frame[:origin]).predictive_samples(frame[origin : origin + origins.step])
        yield np.quantile(draws["yhat"], DECILES, axis=1).T
