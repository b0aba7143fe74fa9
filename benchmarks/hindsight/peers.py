"""The answers that hindsight is compared with."""

import functools
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np


def kalman(x: np.ndarray, y: np.ndarray, gamma: np.ndarray, noise: float) -> Any:
    """statsmodels' smoother for y = w·x + noise, where w ~ N(0, I) drifts by `gamma`.

    `gamma` has the shape of `x`, and holds what each weight keeps on the way into each row.
    """
    from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

    size = x.shape[1]
    onwards = np.roll(gamma, -1, axis=0).T * np.eye(size)[:, :, None]
    model = KalmanSmoother(1, size, tolerance=0)
    model.bind(np.array(y, float))
    model["design"], model["obs_cov"] = np.array(x.T[None], float), [[noise**2]]
    model["transition"], model["selection"] = onwards, np.eye(size)
    model["state_cov"] = np.eye(size)[:, :, None] - onwards**2
    model.initialize_known(np.zeros(size), np.eye(size))
    return model.smooth()


def smoothed_moments(result: Any) -> tuple[np.ndarray, np.ndarray]:
    """The means and standard deviations from `kalman`, of shape (rows, weights)."""
    return result.smoothed_state.T, np.sqrt(np.diagonal(result.smoothed_state_cov))


def binary_segmentation(y: np.ndarray, most: int = 5) -> list[int]:
    """Split the standardised series where its mean differs most, while the modified BIC gains."""
    y, cuts = (y - y.mean()) / y.std(), []

    def best_split(start: int, stop: int) -> tuple[float, int]:
        before = np.arange(1, stop - start)
        sums = np.cumsum(y[start:stop] - y[start:stop].mean())[:-1]
        precision = 1 / before + 1 / before[::-1]
        gains = np.append(0, sums**2 * precision + np.log(precision))
        return gains.max(), start + int(gains.argmax())

    for _ in range(most):
        gain, cut = max(itertools.starmap(best_split, itertools.pairwise([0, *cuts, len(y)])))
        if gain < 3 * np.log(len(y)):
            break
        cuts = sorted([*cuts, cut])
    return cuts


def pelt(
    y: np.ndarray, kind: str, shortest: int = 20, grid: int = 5
) -> Callable[[float], list[int]]:
    """ruptures' PELT as a function of its penalty, with the cost that suits the kind of change."""
    import ruptures

    warnings.filterwarnings("ignore", "New behaviour in v1.1.5")
    cost = ruptures.costs.cost_factory({"steps": "l2", "turns": "linear", "noise": "normal"}[kind])
    cost.error = functools.cache(cost.error)  # every penalty asks for the same segments
    line = [np.ones(len(y)), np.arange(len(y))] if kind == "turns" else []
    search = ruptures.Pelt(custom_cost=cost, min_size=shortest, jump=grid).fit(
        np.column_stack([y, *line])
    )
    return lambda penalty: search.predict(penalty)[:-1]
