"""The two kinds of predictor, and the sizes that suit a table."""

import dataclasses
from typing import Any

import numpy as np

from bnn_drift._reading import Schema
from bnn_drift._tables import design, network, seasons
from bnn_drift._tables.bank import Bank
from bnn_drift._tables.classifier import Classifier
from bnn_drift._tables.forecaster import Forecaster
from bnn_drift._tables.settings import Settings

Predictor = Classifier | Forecaster
_MOST_SERIES = {"full": 300, "low_rank": 5_000}
_MOST_MONTHLY_SERIES = _MOST_SERIES | {"full": 3_000}
_FEWEST_UNITS, _MOST_UNITS, _WEIGHTS, _WIDEST = 4, 8, 160, 90


def start(schema: Schema, settings: Settings) -> Predictor:
    if schema.classes:
        return Classifier.start(schema, settings)
    design.Design.choose(schema, settings, 1.0)  # to refuse a model that is too large
    return Forecaster(
        schema=schema, settings=settings, bank=Bank(waiting=np.zeros((0, schema.width)))
    )


def choose_settings(schema: Schema, given: dict[str, Any]) -> Settings:
    """Fill in what the user left open, from the table's columns and its number of series."""
    if schema.classes:
        return network.choose_settings(schema, given)
    is_coarse = schema.dated and (schema.time_step or 0) > 20 * seasons.DAY
    limits = _MOST_MONTHLY_SERIES if is_coarse else _MOST_SERIES
    fits = (name for name, most in limits.items() if len(schema.series) <= most)
    usual: dict[str, Any] = {
        "likelihood": "auto",
        "hidden": [],
        "covariance": next(fits, "diagonal"),
    }
    settings = Settings(**usual | given)
    inputs = len(design.feature_names(schema, dataclasses.replace(settings, holidays=[])))
    if "hidden" in given or settings.covariance != "full" or not 0 < inputs <= _WIDEST:
        return settings
    units = _FEWEST_UNITS if schema.dated else min(_WEIGHTS // (inputs + 2), _MOST_UNITS)
    return dataclasses.replace(settings, hidden=[max(units, _FEWEST_UNITS)])
