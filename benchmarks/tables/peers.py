"""What people would otherwise use."""

import numpy as np
import pandas as pd
from river import ensemble, preprocessing, tree
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks import _river

ENSEMBLES = {
    "Forest": lambda seed: _river.forest_for(classes=True, seed=seed),
    "SRP": lambda seed: ensemble.SRPClassifier(seed=seed),
    "Leveraging bagging": lambda seed: ensemble.LeveragingBaggingClassifier(
        tree.HoeffdingTreeClassifier(), seed=seed
    ),
}


def _rows(table: pd.DataFrame) -> tuple[list[_river.Row], np.ndarray]:
    features = table.drop(columns=["y", "time"], errors="ignore")
    return features.to_dict("records"), table["y"].to_numpy()


def river_probabilities(name: str, table: pd.DataFrame, seed: int) -> np.ndarray:
    """Prequential, with River's defaults and its scaler. Like `Learner`, it sees past labels."""
    model = preprocessing.StandardScaler() | ENSEMBLES[name](seed)
    lagged = table.assign(**{f"y{lag}": table["y"].shift(lag, fill_value=0) for lag in (1, 2, 3)})
    return _river.probabilities(model, *_rows(lagged))


def river_forest_regression(table: pd.DataFrame, seed: int) -> np.ndarray:
    """For timing. It is given the last target too, as one series has no other feature."""
    model = preprocessing.StandardScaler() | _river.forest_for(classes=False, seed=seed)
    return _river.predictions(model, *_rows(table.assign(last=table["y"].shift(fill_value=0))))


def _inputs(table: pd.DataFrame, lags: list[pd.Timedelta]) -> pd.DataFrame:
    """The features, the calendar, and the targets at some times before."""
    time, y = table["time"].dt, table.set_index("time")["y"]
    past = {f"lag {lag}": y.reindex(table["time"] - lag).to_numpy() for lag in lags}
    hour, weekday = time.hour + time.minute / 60, time.day_of_week
    calendar = {"hour of day": hour, "day of week": weekday, "weekend": weekday >= 5}
    return table.drop(columns=["y", "time"]).assign(**past, **calendar).astype(float)


def _refitted(x: pd.DataFrame, y: pd.Series, starts: np.ndarray, seed: int) -> np.ndarray:
    """Predict the rows from each start to the next, by trees fitted to all rows before it."""
    found = np.zeros(len(y))
    for start, stop in zip(starts, [*starts[1:], len(y)], strict=True):
        trees = HistGradientBoostingRegressor(loss="absolute_error", random_state=seed)
        usable = x.columns[x[:start].notna().any()]
        found[start:stop] = trees.fit(x[usable][:start], y[:start]).predict(x[usable][start:stop])
    return found


def boosting_one_step(table: pd.DataFrame, seed: int) -> np.ndarray:
    """Trees on the change in y, refitted every 200 rows. Until the first fit, the last value."""
    step, last = table["time"].diff().median(), table["y"].shift()
    seasons = [pd.Timedelta(days=days) + extra for days in (1, 7) for extra in (0 * step, step)]
    x = _inputs(table, seasons)
    lags = x.filter(like="lag ").columns
    x[lags] = x[lags].sub(last, axis=0)
    x = x.assign(last=last, change=last.diff())
    change = (table["y"] - last).fillna(0)
    return last.to_numpy() + _refitted(x, change, np.arange(200, len(table), 200), seed)


def boosting_day_ahead(table: pd.DataFrame, midnights: np.ndarray, seed: int) -> np.ndarray:
    """Trees on the targets of a day, two days, a week and two weeks ago, refitted each week."""
    x = _inputs(table, [pd.Timedelta(days=days) for days in (1, 2, 7, 14)])
    return _refitted(x, table["y"], midnights[::7], seed)
