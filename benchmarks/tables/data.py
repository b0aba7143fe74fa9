"""The tables. Each has its target in the column "y"."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import _streams

SERIES = ("bike", "victoria", "beijing", "flights")
# No default was chosen on these rows. If one ever is, they must leave this list.
HELD_OUT, HELD_OUT_ROWS = ("prices-de", "prices-np"), 6000
CLASSES = (*_streams.CLASSES, "forty classes", "curved boundary")


def series(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(folder / "forecast" / f"{name}.csv", parse_dates=["time"])


def held_out(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_parquet(folder / "forecast" / f"{name}.parquet")[:HELD_OUT_ROWS]


def all_bike_hire(folder: Path) -> pd.DataFrame:
    table = pd.read_csv(folder / "bike.csv", usecols=["dteday", "hr"])
    time = pd.to_datetime(table["dteday"], dayfirst=True) + pd.to_timedelta(table["hr"], "h")
    return _streams.read(folder, "bike").assign(time=time)


def classes(folder: Path, name: str, seed: int) -> pd.DataFrame:
    if name in _streams.CLASSES:
        return _streams.read(folder, name)
    random, rows = np.random.default_rng(seed), 5000
    if name == "forty classes":  # overlapping clouds in ten dimensions
        y = random.integers(40, size=rows)
        x = 1.5 * random.normal(size=(40, 10))[y] + random.normal(size=(rows, 10))
    else:  # a wave across the plane, with one label in fifty wrong
        x = random.uniform(-3, 3, (rows, 2))
        y = (x[:, 1] > 1.5 * np.sin(2 * x[:, 0])) ^ (random.random(rows) < 0.02)
    return pd.DataFrame(x).add_prefix("x").assign(y=y.astype(int))
