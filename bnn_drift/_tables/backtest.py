"""Scores by horizon, from forecasts that start at several origins near the end of a table."""

import dataclasses

import numpy as np

from bnn_drift._reading import TARGET, TIME, Schema, UserError
from bnn_drift._tables.record import Record
from bnn_drift._tables.scores import MEASURES, measure

_STRETCH = 20_000


def step_starts(schema: Schema, block: np.ndarray, horizon: int, origins: int) -> np.ndarray:
    """The row at which each step of each origin begins, and the end: (origins, horizon + 1).

    The origins lie a horizon apart, or closer if they would leave less than half of the steps.
    """
    if schema.time is None and schema.group is not None:
        raise UserError("a backtest of several series needs --time COL, to tell the steps apart")
    is_new = np.diff(block[:, TIME], prepend=-np.inf) > 0 if schema.time else np.ones(len(block))
    starts = np.append(np.flatnonzero(is_new), len(block))
    last = len(starts) - 1 - horizon
    stride = int(np.clip((last - len(starts) // 2) // max(origins - 1, 1), 1, horizon))
    if last - stride * (origins - 1) < 2:
        raise UserError(
            f"the table has {len(starts) - 1:,} new step(s), too few for {origins:,} origin(s) "
            f"and a horizon of {horizon:,}"
        )
    return starts[last - stride * np.arange(origins)[::-1, None] + np.arange(horizon + 1)]


def run(record: Record, block: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each measure's sum and count at each horizon: (2, horizon, measures)."""
    summed, done = np.zeros((2, starts.shape[1] - 1, len(MEASURES))), 0
    for own in starts:
        for start in range(done, own[0], _STRETCH):
            stop = min(start + _STRETCH, own[0])
            record = record.take(block[start:stop], block[stop : stop + 1])[0]
        done, future = own[0], block[own[0] : own[-1]].copy()
        targets, future[:, TARGET] = future[:, TARGET].copy(), np.nan
        values = measure(dataclasses.replace(record.answered().forecast(future), target=targets))
        summed += np.add.reduceat([np.nan_to_num(values), ~np.isnan(values)], own[:-1] - done, 1)
    return summed


def columns(summed: np.ndarray, *, classifying: bool) -> dict[str, np.ndarray]:
    sums, counts = summed
    means = dict(zip(MEASURES, (sums / np.where(counts > 0, counts, np.nan)).T, strict=True))
    score = "accuracy" if classifying else "mae"
    return {
        "rows": counts[:, MEASURES.index("score")].astype(int),
        score: means["score"],
        **{f"{name}_{score}": means[name] for name in ("seasonal_baseline", "baseline")},
        **({} if classifying else {name: means[name] for name in ("crps", "coverage_90")}),
    }
