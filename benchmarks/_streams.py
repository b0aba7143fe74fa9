"""The three real streams."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import bnn_drift as bd

# Each file's target, and the columns that index it or add up to it.
COLUMNS = {
    "elec": ("class", []),
    "weather": ("target", []),
    "bike": ("cnt", ["instant", "dteday", "yr", "casual", "registered"]),
}
CLASSES = ("elec", "weather")


class Stream(NamedTuple):
    """The default network for a stream, and its rows, standardised from the past alone."""

    model: Any
    x: np.ndarray
    y: np.ndarray
    raw_y: np.ndarray
    restore: Callable[[Any], np.ndarray]
    """Takes predictions of `y` to the units of `raw_y`."""


def read(folder: Path, name: str, rows: int | None = None) -> pd.DataFrame:
    """The features, and the target in the column "y"."""
    target, ignored = COLUMNS[name]
    table = pd.read_csv(folder / f"{name}.csv", nrows=rows)
    return table.drop(columns=ignored).rename(columns={target: "y"})


def standardized(folder: Path, name: str, rows: int | None = None) -> Stream:
    table = read(folder, name, rows)
    y = table.pop("y").to_numpy(float)
    x = np.asarray(bd.streams.standardize(table.to_numpy(float)).values)
    if name in CLASSES:
        return Stream(bd.models.mlp(x.shape[1], likelihood="bernoulli"), x, y, y, np.asarray)
    target = bd.streams.standardize(y, target=True)
    return Stream(bd.models.mlp(x.shape[1]), x, np.asarray(target.values), y, target.restore)
