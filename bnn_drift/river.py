"""Estimators for River, with the model of `bd.Learner`. They need ``bnn-drift[river]``."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from bnn_drift._tables import GrowingPredictor

try:
    from river import base
except ImportError as error:
    raise ImportError("bnn_drift.river needs River: pip install 'bnn-drift[river]'") from error

__all__ = ["Classifier", "Regressor"]


class _Estimator:
    _task: str

    def __init__(
        self,
        hidden: int | tuple[int, ...] | None = None,
        drift: str | float = "auto",
        covariance: str | None = None,
        lags: str | int | tuple[int, ...] = 0,
        seed: int | None = 0,
    ) -> None:
        self.hidden, self.drift, self.covariance = hidden, drift, covariance
        self.lags, self.seed = lags, seed
        self._predictor = GrowingPredictor(self._task, dict(vars(self)))

    def learn_one(self, x: dict[Hashable, Any], y: Any, w: float = 1.0) -> None:
        """Learn from one row. Its features are numbers or text, and any may be absent.

        The row counts `w` times. A fraction is the chance that it counts once more.
        """
        self._predictor.learn(x, y, w)


class Classifier(_Estimator, base.Classifier):
    """A Bayesian network that follows a drifting stream, for two classes or more.

    Features need no scaling, and features and classes may first appear at any time.

    Parameters
    ----------
    hidden, drift, covariance, seed
        As for `bd.Learner`.
    lags : "auto", int or tuple of int
        As for `bd.Learner`, but off by default. They are right only if each row is learned once,
        in order, and before the next is predicted: not under delayed labels, or in bagging.

    Examples
    --------
    >>> from bnn_drift.river import Classifier
    >>> model = Classifier(hidden=0, drift="none")
    >>> for degrees in [2, 25, 4, 30, -1, 22] * 5:
    ...     model.learn_one({"degrees": degrees}, "warm" if degrees > 15 else "cold")
    >>> model.predict_one({"degrees": 28})
    'warm'
    """

    _task = "classification"

    @property
    def _multiclass(self) -> bool:
        return True

    def predict_proba_one(self, x: dict[Hashable, Any], **_: Any) -> dict[Any, float]:
        """The probability of each class that has been seen."""
        shares, classes = self._predictor.predict(x), self._predictor.classes
        if shares is None:
            return {}
        shares = shares[: len(classes)]
        return dict(zip(classes, (shares / shares.sum()).tolist(), strict=True))


class Regressor(_Estimator, base.Regressor):
    """A Bayesian regression with a network, which follows a drifting stream of numbers.

    Neither the features nor the target need scaling, and features may first appear at any time.

    Parameters
    ----------
    hidden, drift, covariance, lags, seed
        As for `Classifier`.

    Examples
    --------
    >>> from bnn_drift.river import Regressor
    >>> model = Regressor(hidden=0, drift="none")
    >>> for price in [2, 3, 4, 5] * 20:
    ...     model.learn_one({"price": price}, 90 - 10 * price)
    >>> round(model.predict_one({"price": 4}), -1)
    50.0
    """

    _task = "regression"

    def predict_one(self, x: dict[Hashable, Any]) -> float:
        """The predictive median. Before any target is known it is 0, as is River's custom."""
        mean = self._predictor.predict(x)
        return 0.0 if mean is None else float(np.nan_to_num(mean))
