"""What the rows' times say: the gaps, the usual spacing, and which targets are known when."""

import dataclasses
from typing import Any

import numpy as np

from bnn_drift._reading import TIME, Schema
from bnn_drift._tables.settings import Settings
from bnn_drift.streams import standardize

_GAPS_FOR_SPACING = 31
_REVIEWS = np.array([0, 1, 7, _GAPS_FOR_SPACING])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Timing:
    """One entry for each row."""

    series: np.ndarray
    time: np.ndarray
    """Without a time column, the row's number within its series."""
    number: np.ndarray
    """The row's place in the whole stream, from 0."""
    known: np.ndarray
    """How many of the stream's first rows are known when this one is predicted."""
    spacing: np.ndarray
    """The usual gap within a series. It is NaN at first, and soon stays as it is for good."""
    rhythm: np.ndarray
    """The spacing as it was at its last review. It changes at most three times."""
    dt: np.ndarray
    settled: bool
    """Whether the spacing has stopped changing."""


def read_clock(
    block: np.ndarray, schema: Schema, settings: Settings, past: Any
) -> tuple[Timing, dict[str, Any]]:
    """Time the next rows, given what was returned with the rows before, or {} at the start."""
    now, first, rows = dict(past), past.get("rows", 0), len(block)
    now["rows"], number = first + rows, first + np.arange(rows)
    time, series = None if schema.time is None else block[:, TIME], schema.series_of(block)
    own_time, own_gaps = _within_series(time, series, now)
    dt, opens_step = np.ones(rows), np.ones(rows, bool)
    if time is not None:
        gaps = np.diff(time, prepend=past.get("last_time", time[:1]))
        usual = standardize(np.where(gaps > 0, gaps, np.nan), past.get("gaps"))
        now["last_time"], now["gaps"] = time[-1:].copy(), usual.state
        dt = np.where(gaps > 0, np.nan_to_num(gaps / (settings.time_unit or usual.loc), nan=1), 0)
        # Series that report together are forecast together, so none may see another's target.
        if schema.group is not None or settings.horizon > 1:
            opens_step = gaps > 0
    earlier = past.get("step_starts", np.zeros(settings.horizon, int))
    starts = np.concatenate([earlier, number[opens_step]])
    now["step_starts"] = starts[-settings.horizon :]
    spacing, rhythm = _spacing(own_gaps, now)
    timing = Timing(
        series=series,
        time=own_time,
        number=number,
        known=starts[np.cumsum(opens_step)],
        spacing=spacing,
        rhythm=rhythm,
        dt=np.minimum(dt, 1e30).astype(np.float32),
        settled=len(now["first_gaps"]) == _GAPS_FOR_SPACING,
    )
    return timing, now


def _within_series(
    time: np.ndarray | None, series: np.ndarray, now: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's time, and its gap from the row before it in its own series."""
    latest = now.get("series_times", np.zeros(0))
    latest = np.append(latest, np.full(max(series.max() + 1 - len(latest), 0), np.nan))
    order = np.argsort(series, kind="stable")
    codes, starts, lengths = np.unique(series[order], return_index=True, return_counts=True)
    counted = np.arange(len(order)) + np.repeat(np.nan_to_num(latest[codes]) + 1 - starts, lengths)
    own = counted if time is None else time[order]
    before = np.roll(own, 1)
    before[starts], latest[codes] = latest[codes], own[starts + lengths - 1]
    now["series_times"], back = latest, np.argsort(order)
    return own[back], (own - before)[back]


def _spacing(gaps: np.ndarray, now: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The median of the first gaps, as far as each row has seen them, and as of the last review."""
    earlier = now.get("first_gaps", np.zeros(0))
    now["first_gaps"] = first = np.append(earlier, gaps[gaps > 0])[:_GAPS_FOR_SPACING]
    counts = np.minimum(len(earlier) + np.cumsum(gaps > 0), len(first))
    reviewed, medians = (
        _REVIEWS[np.searchsorted(_REVIEWS, counts, "right") - 1],
        np.full(32, np.nan),
    )
    for count in np.setdiff1d([counts, reviewed], 0):
        medians[count] = np.sort(first[:count])[(count - 1) // 2]
    return medians[counts], medians[reviewed]
