"""The part of a series that repeats: by the calendar, or at a period that the data show."""

import warnings
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage, special

if TYPE_CHECKING:
    import pandas as pd

_DAY = 86_400.0
_CALENDAR = (3_600.0, _DAY, 7 * _DAY, 365.2425 * _DAY)
_SHORT, _OFTEN = 24, 16
"""Without dates, a longer period must repeat so often. Otherwise even steps would pass for one."""
_MOST_CYCLES, _LEAST_EVIDENCE, _FEW_REPEATS = 3, 7.0, 7
_LOUDNESS = np.array([5.0, 50.0, 2000.0])[:, None]
"""A harmonic's prior power, over that of the noise in its estimate."""

_Cycle = tuple[np.ndarray, int]
"""Each row's time in periods, and the rows in a whole period."""


def seasonal_part(y: np.ndarray, time: "pd.Index | None") -> np.ndarray:
    """The sum of the cycles that the evidence calls for, taken one at a time, best first."""
    found, rest, dated = np.zeros(len(y)), y - np.nanmean(y), _by_calendar(time)
    for _ in range(_MOST_CYCLES):
        cycles = [*dated, *_by_rows(rest)]
        fits = [_fit(rest, *cycle, index < len(dated)) for index, cycle in enumerate(cycles)]
        best = max(range(len(fits)), key=lambda index: fits[index][0], default=None)
        if best is None or fits[best][0] < _LEAST_EVIDENCE:
            break
        # One that could be even steps stays in, but its harmonics must not pass for cycles.
        rest, size = rest - fits[best][1], cycles[best][1]
        if best < len(dated) or size <= max(_SHORT, len(y) / _OFTEN):
            found = found + fits[best][1]
    return found


def _by_calendar(time: "pd.Index | None") -> list[_Cycle]:
    import pandas as pd

    time = time.to_timestamp() if isinstance(time, pd.PeriodIndex) else time
    if not isinstance(time, pd.DatetimeIndex) or time.hasnans or not time.is_monotonic_increasing:
        return []
    seconds = (time.tz_localize(None) - pd.Timestamp(0)).total_seconds().to_numpy()
    if not (gap := np.median(np.diff(seconds))) > 0:
        return []
    cycles = [(seconds / period, round(period / gap)) for period in _CALENDAR]
    if gap > 27 * _DAY:
        cycles = [((time.year + (time.month - 1) / 12).to_numpy(), cycles[-1][1])]
    return [(turns, size) for turns, size in cycles if size > 1 and 1.9 < np.ptp(turns) < len(time)]


def _by_rows(y: np.ndarray) -> list[_Cycle]:
    rows, periods = np.arange(len(y)), list[float](range(2, min(_SHORT, len(y) // 3) + 1))
    if len(y) > 3 * _SHORT:
        steps = np.nan_to_num(np.diff(y))
        power = abs(np.fft.rfft(steps, 16 * len(y))) ** 2
        around = np.repeat(ndimage.median_filter(power[::16], 31), 16)[: len(power)]
        ratio, turns = power / (around + 1e-300), np.arange(len(power)) / 16
        peak = max(int(np.argmax(ratio * (turns >= 3))), 1)
        for multiple in range(1, 8):
            period = multiple * 16 * len(y) / peak
            # A whole number is the likeliest, if the rows cannot tell it from this.
            is_whole = abs(period - round(period)) < 0.3 * period**2 / len(y)
            if _SHORT < period <= len(y) / 3:
                periods.append(round(period) if is_whole else period)
    return [(rows / period, round(period)) for period in periods]


def _trend(y: np.ndarray, window: int) -> np.ndarray:
    """The running mean over whole periods, carried on to the ends of the series."""
    total, count = (np.append(0, np.cumsum(own)) for own in (np.nan_to_num(y), ~np.isnan(y)))
    total, count = total[window:] - total[:-window], count[window:] - count[:-window]
    means = np.interp(
        np.arange(len(count)), np.flatnonzero(count), total[count > 0] / count[count > 0]
    )
    return np.pad(means, (window // 2, (window - 1) // 2), "reflect", reflect_type="odd")


def _fit(y: np.ndarray, turns: np.ndarray, size: int, is_dated: bool) -> tuple[float, np.ndarray]:
    """The log evidence for a cycle, and its values, from the harmonics that stand out."""
    places = np.round((turns - turns[0]) * size).astype(int)
    places -= places.min()
    grid = np.full((places.max() // size + 1) * size, np.nan)
    grid[places] = y - _trend(y, min(size * -(-5 // size), len(y)))
    grid = grid.reshape(-1, size)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # of phases that never come
        middle = np.nan_to_num(np.nanmedian(grid, axis=0))
        reach = 4.5 * np.nanquantile(abs(grid - middle), 0.6)
    # Spikes and steps are clipped. How the repeats then differ gives each harmonic's noise.
    away, counts = np.nan_to_num(grid - middle).clip(-reach, reach), np.sum(~np.isnan(grid), axis=0)
    shift, repeats = away.sum(axis=0) / np.maximum(counts, 1), counts[counts > 0].mean()
    if repeats < 1.5:
        return 0.0, 0 * y
    own = np.fft.rfft(away - shift * ~np.isnan(grid))[:, 1:]
    power, is_searched = np.sum(abs(own) ** 2, axis=0), size > _SHORT and not is_dated
    if is_searched:
        # Steps at nearly even gaps drift in phase, so that each repeat errs as the last did.
        kept = np.sum((own[1:] * own[:-1].conj()).real, axis=0).clip(0) / (power + 1e-300)
        power = power * (1 + kept) / (1 - kept)
    pooled = min(2 * int(8 / repeats) + 1, len(power))
    freedom, harmonics = pooled * (repeats - 1), np.fft.rfft(middle + shift)[1:]
    noise = ndimage.uniform_filter1d(power, pooled) / (repeats * (repeats - 1))
    ratio = abs(harmonics) ** 2 / (noise + 1e-14 * np.nanvar(y) + 1e-300) / freedom
    factors = (freedom + 1) * np.log((1 + ratio) / (1 + ratio / (1 + _LOUDNESS))) - np.log1p(
        _LOUDNESS
    )
    # The higher a harmonic, the less likely it is to be there.
    odds = special.logsumexp(factors, axis=0) - np.log(len(_LOUDNESS))
    prior = 1 / (1 + np.arange(1, len(odds) + 1) / 4)
    evidence = np.logaddexp(np.log1p(-prior), np.log(prior) + odds)
    profile = np.fft.irfft(np.append(0, harmonics * np.exp(np.log(prior) + odds - evidence)), size)
    # Evenly spaced steps leave a sawtooth in some repeats, which the others then contradict.
    limit = reach + 2 * abs(profile).max()
    before, after = (np.nansum(own.clip(-limit, limit) ** 2) for own in (grid, grid - profile))
    if not is_dated and repeats < _FEW_REPEATS and after > before / 2:
        return 0.0, 0 * y
    return float(evidence.sum()), np.interp(
        (turns - turns[0]) * size, np.arange(size), profile, period=size
    )
