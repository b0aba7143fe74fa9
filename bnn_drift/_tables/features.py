"""From parsed rows to a classifier's inputs, using the past alone."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from bnn_drift._reading import TARGET, Schema
from bnn_drift._tables import seasons
from bnn_drift._tables.categories import category_vectors
from bnn_drift._tables.clock import Timing, read_clock
from bnn_drift._tables.memory import TIME, VALUE, Memory
from bnn_drift._tables.prototypes import affinities
from bnn_drift._tables.settings import Settings
from bnn_drift.streams import standardize

RECENT, CYCLES = 16, 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class Encoded:
    """Rows with all that is known of them, but for the labels at their lags."""

    schema: Schema
    settings: Settings
    given: np.ndarray
    """The inputs that no label bears on."""
    affinities: np.ndarray | None
    timing: Timing
    memory: Memory
    groups: list[np.ndarray]
    """Entries (rows, several), among which each class's share is an input."""

    def inputs(
        self, rows: Any = slice(None), labels: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> tuple[np.ndarray, int]:
        """The model's inputs for some rows, and how many of them are hints, as `tabular` has it.

        `labels` gives entries' labels other than the known ones, along a leading axis of paths.
        """
        labels, classes = labels or self.memory.entries[:, VALUE].__getitem__, self.schema.classes
        nothing = labels(self.memory.anchor[rows, None][:, :0])
        shares = np.zeros((*nothing.shape[:-1], len(classes), len(self.groups)))
        for index, group in enumerate(self.groups):
            came = labels(group[rows])[..., None] == np.arange(len(classes))
            shares[..., index] = came.sum(-2) / np.maximum(came.sum((-2, -1)), 1)[..., None]
        if self.settings.likelihood == "bernoulli":
            lagged, hints = shares[..., 1, :] - shares[..., 0, :], nothing
        else:
            vectors = category_vectors()[: len(classes), : len(classes)]
            lagged = shares[..., 0] @ vectors if self.groups else nothing
            if self.affinities is not None:
                own = np.broadcast_to(self.affinities[rows], shares.shape[:-1])
                shares = np.concatenate([shares, own[..., None]], axis=-1)
            hints = shares.reshape(*nothing.shape[:-1], len(classes) * shares.shape[-1])
        given = np.broadcast_to(self.given[rows], (*nothing.shape[:-1], self.given.shape[1]))
        return np.concatenate([given, lagged, hints], axis=-1, dtype=np.float32), hints.shape[-1]


def _given_inputs(
    standardised: np.ndarray, block: np.ndarray, timing: Timing, schema: Schema, settings: Settings
) -> np.ndarray:
    """The numbers, the categories and the calendar."""
    codes = np.nan_to_num(block[:, schema.features][:, len(schema.numeric) :], nan=-1).astype(int)
    local = timing.time + schema.offsets_of(block)
    calendar = seasons.calendar(local, timing.spacing, settings.calendar, schema.dated)
    vectors = category_vectors()
    codes = np.where(codes < 0, -1, codes % (len(vectors) - 1))  # a panel can have more series
    given = np.hstack(
        [settings.magnification * standardised, vectors[codes].reshape(len(block), -1), calendar]
    )
    return given if given.size or settings.lags else np.zeros((len(block), 1))  # a model needs one


def encode(
    block: np.ndarray, schema: Schema, settings: Settings, past: dict[str, Any]
) -> tuple[Encoded, dict[str, Any]]:
    """Encode rows, given what was returned with the rows before them, or {} at the start."""
    timing, clock = read_clock(block, schema, settings, past.get("clock", {}))
    memory = Memory(block[:, TARGET], timing, past.get("entries"))
    groups, span = _lag_groups(memory, timing, settings.lags, schema.dated)
    features = standardize(
        block[:, schema.features][:, : len(schema.numeric)], past.get("features")
    )
    now = past | {"clock": clock, "entries": memory.kept(RECENT, span), "features": features.state}
    fits = None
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
        given=_given_inputs(features.values, block, timing, schema, settings),
        affinities=fits,
        timing=timing,
        memory=memory,
        groups=groups,
    )
    return encoded, now


def _lag_groups(
    memory: Memory, timing: Timing, lags: str | list[int], dated: bool
) -> tuple[list[np.ndarray], float]:
    """Also returns how far before an anchor they can reach."""
    steps = np.array([1, 2] if lags == "auto" else lags)
    origin = memory.entries[memory.anchor, TIME] if lags == "auto" else timing.time
    groups = list(memory.near(origin[:, None] - steps * timing.spacing[:, None]).T[..., None])
    if lags == "auto":
        groups = [memory.recent(1), *groups, memory.recent(RECENT)]
        for season in memory.seasons_ago(CYCLES).swapaxes(0, 1)[: 2 * dated]:
            groups += [season[:, :1], season]
    longest = np.nanmax([0, *seasons.periods(timing.spacing[-1:])[0]]) * dated
    return groups, (CYCLES + 1) * longest + (steps.max(initial=0) + 1) * timing.spacing[-1]


def widths(schema: Schema, settings: Settings) -> tuple[int, int]:
    """The number of a model's inputs, and that of all its hints."""
    x, hints = encode(np.zeros((1, schema.width)), schema, settings, {})[0].inputs()
    return x.shape[1] - hints, hints
