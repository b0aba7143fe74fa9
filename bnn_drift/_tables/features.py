"""From parsed rows to what the filter takes, using the past alone."""

import dataclasses
from typing import Any

import numpy as np

from bnn_drift._reading import TARGET, TIME, Schema
from bnn_drift._tables import lags, seasons
from bnn_drift._tables.categories import category_vectors
from bnn_drift._tables.clock import Timing, read_clock
from bnn_drift._tables.memory import RAW, RECORD, VALUE, Sources, recall
from bnn_drift._tables.prototypes import affinities
from bnn_drift._tables.settings import Settings
from bnn_drift.streams import standardize

_LARGEST = np.finfo(np.float32).max
_MOST_RECORDS = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class Encoded:
    """Rows with all that is known of them, but for the values of their lags."""

    schema: Schema
    settings: Settings
    given: np.ndarray
    """The inputs that no target bears on."""
    affinities: np.ndarray | None
    timing: Timing
    sources: Sources

    def inputs(
        self, rows: Any = slice(None), values: lags.Values | None = None
    ) -> tuple[np.ndarray, lags.Lagged]:
        """The model's inputs for some rows, from the known targets or from other `values`."""
        schema, sources, timing = self.schema, self.sources.take(rows), self.timing
        values = values or sources.entries[:, VALUE].__getitem__
        if schema.classes:
            lagged = lags.of_classes(sources, values, self.settings, len(schema.classes))
            if self.affinities is not None:
                hints = lagged.hints.reshape(*lagged.hints.shape[:-1], len(schema.classes), -1)
                own = np.broadcast_to(self.affinities[rows], hints.shape[:-1])[..., None]
                hints = np.concatenate([hints, own], axis=-1).reshape(*hints.shape[:-2], -1)
                lagged = dataclasses.replace(lagged, hints=hints)
        else:
            offset = schema.task == "count" and self.settings.network == "tabular"
            time, spacing = timing.time[rows], timing.spacing[rows]
            lagged = lags.of_numbers(sources, values, time, spacing, self.settings, offset)
        given = np.broadcast_to(self.given[rows], (*lagged.inputs.shape[:-1], self.given.shape[1]))
        x = np.concatenate([given, lagged.inputs, lagged.hints], axis=-1, dtype=np.float32)
        return x, lagged

    def targets(self, raw: np.ndarray, lagged: lags.Lagged) -> np.ndarray:
        """The targets as the model sees them."""
        if self.schema.task == "regression":
            scaled = (raw - lagged.base) / np.where(lagged.unit > 0, lagged.unit, np.nan)
            raw = np.clip(scaled, -_LARGEST, _LARGEST)
        elif self.schema.task == "count" and lagged.hints.size:
            raw = np.where(np.isnan(lagged.base), np.nan, raw)  # no offset fits a series' first
        return raw.astype(np.float32)

    def plausible(self, counts: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """Keep drawn counts within ten times their series' record.

        A Gaussian belief about a log rate has a tail that no data support.
        """
        record = self.sources.entries[self.sources.recent[rows, 0], RECORD]
        ceiling = _MOST_RECORDS * (record + 1)
        return np.fmin(np.where(counts < 0, np.inf, counts), ceiling)  # below 0 by overflow

    def baselines(self) -> tuple[np.ndarray, np.ndarray]:
        """The last known target, and that of a season ago where there are seasons."""
        raw, seasonal = self.sources.entries[:, RAW], self.sources.seasonal[:, :, 0, 0]
        last = raw[self.sources.recent[:, 0]]
        if not self.schema.dated:
            return last, np.full(len(last), np.nan)
        has_season = ~np.isnan(seasons.cycles(self.timing.spacing)[:, 0])
        instead = np.where(has_season, last, np.nan)
        return last, np.where(seasonal[:, 0] >= 0, raw[seasonal[:, 0]], instead)


def encode(
    block: np.ndarray, schema: Schema, settings: Settings, past: dict[str, Any]
) -> tuple[Encoded, dict[str, Any]]:
    """Encode rows, given what was returned with the rows before them, or {} at the start."""
    numeric, codes = np.split(block[:, schema.features], [len(schema.numeric)], axis=1)
    codes = np.nan_to_num(codes, nan=-1).astype(int)
    series = None if schema.group is None else schema.series_of(block)
    time = None if schema.time is None else block[:, TIME]
    timing, clock = read_clock(time, series, len(block), settings, past.get("clock", {}))
    sources, memory = recall(
        block[:, TARGET], timing, schema.task, schema.dated, settings, past.get("series", [])
    )
    features = standardize(numeric, past.get("features"))
    local = timing.time + schema.offsets_of(block)
    given = np.hstack(
        [
            features.values,
            category_vectors()[codes].reshape(len(block), -1),
            seasons.calendar(local, timing.spacing, settings.calendar, schema.dated),
        ]
    )
    if not (given.size or settings.lags):  # a model needs one input
        given = np.zeros((len(block), 1))
    now, fits = past | {"clock": clock, "series": memory, "features": features.state}, None
    if settings.likelihood == "categorical" and settings.network == "tabular":
        fits, now["prototypes"] = affinities(
            features.values,
            block[:, TARGET],
            timing,
            len(schema.classes),
            past.get("prototypes", {}),
        )
    encoded = Encoded(
        schema=schema,
        settings=settings,
        given=given,
        affinities=fits,
        timing=timing,
        sources=sources,
    )
    return encoded, now


def widths(schema: Schema, settings: Settings) -> tuple[int, int]:
    """The number of a model's inputs, and that of all its hints."""
    row = np.zeros((1, schema.width))
    x, lagged = encode(row, schema, settings, {})[0].inputs()
    return x.shape[1] - lagged.hints.shape[1], lagged.hints.shape[1]
