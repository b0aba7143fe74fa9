"""River's models as peers. Each predicts a row, and then learns from it."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from river import base, forest

Row = dict[Hashable, float]
UNIFORM_SHARE = 1e-3
"""Trees often answer 0, and without this one such miss would make the log loss infinite."""


def forest_for(*, classes: bool, seed: int) -> base.Estimator:
    """The adaptive random forest for the task, with River's defaults."""
    return forest.ARFClassifier(seed=seed) if classes else forest.ARFRegressor(seed=seed)


def rows_of(x: np.ndarray) -> list[Row]:
    return [dict(enumerate(features)) for features in x.tolist()]


def predictions(model: Any, rows: Sequence[Row], y: np.ndarray) -> np.ndarray:
    """A regressor's answer for each row. A row whose target is NaN teaches nothing."""
    found = []
    for row, target in zip(rows, y.tolist(), strict=True):
        found.append(model.predict_one(row))
        if not math.isnan(target):
            model.learn_one(row, target)
    return np.array(found, float)


def probabilities(model: Any, rows: Sequence[Row], y: np.ndarray) -> np.ndarray:
    """A classifier's answers, shape (rows, classes), for labels that count from 0."""
    labels = y.astype(int)
    shares = np.zeros((len(rows), labels.max() + 1))
    for index, (row, label) in enumerate(zip(rows, labels.tolist(), strict=True)):
        for known, share in model.predict_proba_one(row).items():
            shares[index, known] = share
        model.learn_one(row, label)
    shares += UNIFORM_SHARE / shares.shape[1]
    return shares / shares.sum(axis=1, keepdims=True)


def log_loss(shares: np.ndarray, y: np.ndarray) -> float:
    return -float(np.log(shares[np.arange(len(y)), y.astype(int)]).mean())
