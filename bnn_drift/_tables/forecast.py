"""Paths into the future, in which each drawn target serves as a lag of the rows after it."""

import dataclasses
from typing import Any

import jax
import numpy as np

from bnn_drift._filter import State, advance_futures, open_futures, spec_of
from bnn_drift._reading import TARGET, TIME
from bnn_drift._tables.features import Encoded, encode
from bnn_drift._tables.memory import LOC, VALUE, as_value
from bnn_drift._tables.predictions import Predictions, of_classes, of_draws
from bnn_drift._tables.predictor import Predictor
from bnn_drift._tables.recalibration import stretch_given
from bnn_drift._util import key_for

_FEW_PATHS, _MANY_PATHS, _MOST_WEIGHTS = 199, 999, 2_000_000


def forecast(predictor: Predictor, block: np.ndarray, paths: int = 0) -> Predictions:
    """Predict the rows that come next, whatever their targets. `draws` has `paths` or more."""
    encoded, state = _as_if_known(predictor, block), predictor.caught_up()
    timing, seed = encoded.timing, jax.random.key(predictor.settings.seed)
    key = key_for("targets", jax.random.fold_in(seed, timing.number[0]))
    is_small = spec_of(predictor.flt).model.size * _MANY_PATHS <= _MOST_WEIGHTS
    least = _MANY_PATHS if is_small and not predictor.schema.classes else _FEW_PATHS
    draw = _draw_classes if predictor.schema.classes else _draw_numbers
    said = draw(predictor, state, _Paths(encoded, max(paths, least)), key)
    unknown, no = np.full(len(block), np.nan), np.zeros(len(block), bool)
    return Predictions(
        number=timing.number,
        known=timing.known,
        time=predictor.schema.as_given(block[:, TIME]),
        offset=predictor.schema.offsets_of(block),
        dt=timing.dt,
        series=timing.series,
        **dict.fromkeys(("target", "baseline", "seasonal_baseline", "log_loss", "gamma"), unknown),
        skipped=no,
        outlier=no,
        **said,
    )


class _Paths:
    """The targets drawn so far, of shape (rows, paths), and the inputs that they lead to."""

    def __init__(self, encoded: Encoded, count: int) -> None:
        self.encoded, self.count = encoded, count
        self.drawn = np.zeros((len(encoded.given), count))
        self._row_of_entry = np.full(len(encoded.sources.entries), -1)
        self._row_of_entry[encoded.sources.own] = np.arange(len(self.drawn))

    def values(self, indices: np.ndarray) -> np.ndarray:
        rows = self._row_of_entry[indices]
        own = as_value(np.moveaxis(self.drawn[rows], -1, 0), self.encoded.schema.task)
        return np.where(rows < 0, self.encoded.sources.entries[indices, VALUE], own)


def _draw_numbers(
    predictor: Predictor, state: State, paths: _Paths, key: jax.Array
) -> dict[str, Any]:
    """Each path has parameters of its own, which drift as it goes."""
    spec, encoded = spec_of(predictor.flt), paths.encoded
    futures, middles = open_futures(spec, key, state, paths.count), np.zeros(len(paths.drawn))
    has_spread = np.ones((len(middles), 1), bool)
    evidence = predictor.past.get("evidence")
    stretch = 1.0 if evidence is None else stretch_given(evidence[-1])
    for row, gap in enumerate(encoded.timing.dt):
        x, lagged = encoded.inputs([row], paths.values)
        futures, *found = advance_futures(spec, state, futures, x[:, 0], gap)
        draws, means = (np.asarray(own, np.float64) for own in found)
        if predictor.schema.task == "count":
            paths.drawn[row] = encoded.plausible(draws, row)
            middles[row] = np.quantile(paths.drawn[row], 0.5, method="lower")
        else:
            base, unit = lagged.base[:, 0], lagged.unit[0]
            paths.drawn[row] = base + unit * (means + stretch * (draws - means))
            middles[row], has_spread[row] = np.median(base + unit * means), unit > 0
    return of_draws(middles, np.where(has_spread, paths.drawn, np.nan))


def _draw_classes(
    predictor: Predictor, state: State, paths: _Paths, key: jax.Array
) -> dict[str, Any]:
    """Each path draws from the sharpened probabilities that its own lags give."""
    random, shares = np.random.default_rng(np.asarray(jax.random.key_data(key))), []
    for row, elapsed in enumerate(np.cumsum(paths.encoded.timing.dt)):
        x, _ = paths.encoded.inputs([row], paths.values)
        own = predictor.shares(state, x[:, 0], elapsed)
        # Evenly spaced levels, so that few paths give each class its due.
        levels = (random.permutation(paths.count) + random.random()) / paths.count
        paths.drawn[row] = (own.cumsum(axis=1)[:, :-1] < levels[:, None]).sum(axis=1)
        shares.append(own.mean(axis=0))
    return of_classes(np.array(shares)) | {"draws": paths.drawn}


def _as_if_known(predictor: Predictor, block: np.ndarray) -> Encoded:
    """Encode rows so that each has an entry, with the scales of its series' last real one."""

    def encoded_with(target: float) -> Encoded:
        rows = block.copy()
        rows[:, TARGET] = target
        return encode(rows, predictor.schema, predictor.settings, predictor.past)[0]

    encoded, remembered = encoded_with(0), predictor.past.get("series", [])
    for series, own in zip(encoded.timing.series, encoded.sources.own, strict=True):
        real = remembered[series]["entries"] if series < len(remembered) else []
        encoded.sources.entries[own, LOC:] = real[-1][LOC:] if len(real) else np.nan
    if encoded.affinities is None:
        return encoded
    return dataclasses.replace(encoded, affinities=encoded_with(np.nan).affinities)
