"""A predictor for rows that come one at a time as dicts, with columns and classes not yet known."""

import decimal
import numbers
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from bnn_drift._reading import (
    MAX_CATEGORIES,
    MAX_CLASSES,
    MAX_COLUMNS,
    TARGET,
    Schema,
    UserError,
    in_python,
)
from bnn_drift._tables.classifier import Classifier
from bnn_drift._tables.enlarging import enlarged
from bnn_drift._tables.plan import roles_for, settings_for
from bnn_drift._tables.predictor import start
from bnn_drift._tables.row_forecaster import RowForecaster
from bnn_drift._tables.values import checked

_REPLAYED, _LONGEST_QUEUE, _HEAVIEST = 2000, 256, 1000
_Predictor = Classifier | RowForecaster
_Row = tuple[float, dict[Hashable, Any]]
"""A target, and the features that have a value: floats, or else text."""


class GrowingPredictor:
    """Its model has spare inputs and classes. If they run out, a larger one takes its belief.

    In the first rows, which are kept, the larger model learns them all again, so that it can have
    the sizes that suit it. Rows are queued until a prediction needs them, which changes nothing.
    """

    def __init__(self, task: str, options: dict[str, Any]) -> None:
        with in_python():
            self._options = checked({"target": "y", "task": task, **options})
            self._roles = roles_for(self._options)
        self.classes: dict[Hashable, int] = {}
        self._numeric: dict[Hashable, int] = {}
        self._categories: dict[Hashable, dict[str, int]] = {}
        self._rows: list[_Row] = []
        self._queued = self._count = 0
        self._random = np.random.default_rng(self._options.get("seed", 0))
        self._predictor: _Predictor | None = None

    def learn(self, x: Mapping[Hashable, Any], y: Any, weight: Any = 1) -> None:
        """A row counts `weight` times, and a fraction is the chance that it counts once more."""
        if not 0 <= (weight := _number("The weight", 1 if weight is None else weight)) <= _HEAVIEST:
            raise UserError(
                f"The weight is {weight}, not from 0 to {_HEAVIEST:,}: scale the weights"
            )
        if weight != 1 and self._options["lags"]:
            raise UserError("With lags, each row must be learned once: set lags=0, or leave out w")
        features = self._features(x)
        new = [name for name in features if not (name in self._numeric or name in self._categories)]
        if len(self._numeric) + len(self._categories) + len(new) > MAX_COLUMNS:
            raise UserError(f"There can be at most {MAX_COLUMNS:,} features")
        classes = dict(self.classes)
        row = self._target(y, classes), features
        if not (repeats := int(weight + self._random.random())):
            return
        if self._count >= _REPLAYED and (new or len(classes) > len(self.classes)):
            self._catch_up()  # so that the model grows at this row, however long the queue is
        self.classes = classes
        self._rows += [row] * repeats
        for name in sorted(new, key=repr):  # so that a dict's order does not matter
            if isinstance(features[name], str):
                self._categories[name] = {}
            else:
                self._numeric[name] = len(self._numeric)
        for name, codes in self._categories.items():
            if name in features and len(codes) < MAX_CATEGORIES:
                codes.setdefault(features[name], len(codes))
        self._queued, self._count = self._queued + repeats, self._count + repeats
        if self._queued >= _LONGEST_QUEUE or self._count - repeats < _REPLAYED <= self._count:
            self._catch_up()

    def predict(self, x: Mapping[Hashable, Any]) -> np.ndarray | None:
        """As a predictor's `expect`, and None until a row has been learned."""
        row = np.nan, self._features(x)
        if not self._count:
            return None
        predictor = self._catch_up()
        return predictor.expect(self._block([row], predictor.schema)[0])

    def _features(self, x: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        features: dict[Hashable, Any] = {}
        for name, value in x.items():
            if _is_missing(value):
                continue
            if isinstance(value, str) or name in self._categories:
                if name in self._numeric:
                    raise UserError(f"Feature {name!r} has held numbers, and now holds {value!r}")
                features[name] = str(value)
            elif np.isfinite(number := _number(f"Feature {name!r}", value)):
                features[name] = number
        return features

    def _target(self, y: Any, classes: dict[Hashable, int]) -> float:
        if _is_missing(y):
            return np.nan
        if self._roles.task != "classification":
            number = _number("The target", y)
            return number if np.isfinite(number) else np.nan
        if y not in classes and len(classes) == MAX_CLASSES:
            raise UserError(f"Class {y!r} is past the limit of {MAX_CLASSES} classes")
        return classes.setdefault(y, len(classes))

    def _catch_up(self) -> _Predictor:
        if self._predictor is not None and not self._queued:
            return self._predictor
        predictor, schema, rows = self._predictor, self._schema(), self._rows[-self._queued :]
        if predictor is None or (predictor.schema != schema and len(self._rows) == self._count):
            predictor, rows = self._start(schema), self._rows
        elif predictor.schema != schema:
            predictor = enlarged(predictor, self._start(schema, hidden=predictor.settings.hidden))
        self._predictor, self._queued = predictor.learn(self._block(rows, schema))[0], 0
        if self._count >= _REPLAYED:
            self._rows = []
        return self._predictor

    def _start(self, schema: Schema, **kept: Any) -> _Predictor:
        with in_python():
            found = start(schema, settings_for(schema, self._roles, self._options | kept))
        if isinstance(found, Classifier):
            return found
        return RowForecaster(schema, found.settings, found.bank)

    def _schema(self) -> Schema:
        classes = 2 if len(self.classes) <= 2 else min(_room(len(self.classes)), MAX_CLASSES)
        return Schema(
            target="y",
            task=self._options["task"],
            classes=list(map(str, range(classes))) * (self._roles.task == "classification"),
            numeric=[f"x{index}" for index in range(_room(len(self._numeric)))],
            categories={f"c{index}": [] for index in range(len(self._categories))},
            ignored=[],
            missing=[],
            time=None,
        )

    def _block(self, rows: list[_Row], schema: Schema) -> np.ndarray:
        block = np.full((len(rows), schema.width), np.nan)
        block[:, :TARGET] = 0
        for line, (target, features) in zip(block, rows, strict=True):
            line[TARGET] = target
            for name, index in self._numeric.items():
                line[TARGET + 1 + index] = features.get(name, np.nan)
            for index, (name, codes) in enumerate(self._categories.items(), -len(self._categories)):
                line[index] = codes.get(features[name], np.nan) if name in features else np.nan
        return block


def _room(count: int) -> int:
    """8, 12, 16, 24, 32 and so on: each new size must be compiled."""
    return min(size << shift for size in (8, 12) for shift in range(10) if size << shift >= count)


def _is_missing(value: Any) -> bool:
    import pandas as pd  # late, as `import bnn_drift` is quicker without it

    return pd.isna(value) is True


def _number(what: str, value: Any) -> float:
    if not isinstance(value, numbers.Real | np.bool_ | decimal.Decimal):
        raise UserError(f"{what} is {value!r}, a {type(value).__name__}: turn it into a number")
    return float(value)
