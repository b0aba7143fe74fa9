"""The cycles of the calendar that suit a spacing, and where in them each row falls."""

import numpy as np

DAY = 86400.0
SECONDS = {"minute": 60.0, "hour": 3600.0, "day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}
_MOST_STEPS = {"minute": 4000, "hour": 4000, "day": 4000, "week": 4000, "year": 400}
_DAYS_BEFORE = np.cumsum([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30])
_HARMONICS = (3, 2)
"""Of the shorter and the longer cycle."""


def cycles(spacing: np.ndarray) -> np.ndarray:
    """The two longest cycles within reach, shorter first, in seconds: (rows, 2), NaN for none."""
    lengths = np.array(list(SECONDS.values()))
    steps = lengths / spacing[:, None]
    suits = (steps > 1.9) & (steps <= list(_MOST_STEPS.values()))
    longest = np.sort(np.where(suits, lengths, 0), axis=1)[:, -2:]
    return np.sort(np.where(longest > 0, longest, np.nan), axis=1)


def periods(spacing: np.ndarray) -> np.ndarray:
    """How far back the same point of each cycle lies. For days and weeks, a year is 52 weeks."""
    lengths = cycles(spacing)
    by_weekday = (lengths == SECONDS["year"]) & (spacing[:, None] < 20 * DAY)
    return np.where(by_weekday, 364 * DAY, lengths)


def is_weekend(time: np.ndarray) -> np.ndarray:
    return position("week", time) >= 5 / 7


def _months(time: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The months since 1970, the days since that month began, and its length."""
    days = np.clip(time // DAY, -1e9, 1e9).astype(np.int64).astype("datetime64[D]")
    month = days.astype("datetime64[M]")
    ends = month, month + np.timedelta64(1, "M")
    start, stop = (own.astype("datetime64[D]").astype(int) for own in ends)
    return month.astype(int), days.astype(int) - start, stop - start


def position(cycle: str, time: np.ndarray) -> np.ndarray:
    """From 0 to 1. A week begins on Monday, and each month has a twelfth of a year."""
    if cycle == "year":
        month, day, length = _months(time)
        return (month % 12 + day / length) / 12
    return (time + 3 * DAY) % SECONDS[cycle] / SECONDS[cycle]  # 1970 began on a Thursday


def knots(cycle: str, time: np.ndarray, count: int) -> np.ndarray:
    """The share of each of a cycle's knots in each row, by linear interpolation."""
    if cycle == "week":
        time = time // DAY * DAY
    apart = abs(count * position(cycle, time)[:, None] - np.arange(count))
    return np.round(np.maximum(1 - np.minimum(apart, count - apart), 0), 9)


def phase(cycle: str, time: np.ndarray, count: int) -> np.ndarray:
    """Which of so many parts of a cycle each row is in. A month's last day has the last part."""
    if cycle == "month":
        _, day, length = _months(time)
        return np.where(day == length - 1, count - 1, day)
    if cycle == "year" and count == 366:
        month, day, _ = _months(time)
        return _DAYS_BEFORE[month % 12] + day
    if cycle == "year" and count == 53:  # ISO weeks, which belong to the year of their Thursday
        return phase("year", time + (3 - (time // DAY + 3) % 7) * DAY, 365) // 7
    if cycle == "year" and count == 365:
        days = np.clip(time // DAY, -1e9, 1e9).astype(np.int64).astype("datetime64[D]")
        return (days - days.astype("datetime64[Y]")).astype(int)
    return (count * position(cycle, time) + 1e-6).astype(int) % count


def spans(time: np.ndarray, days: float) -> np.ndarray:
    """The first days of the span before each row's, its own and the next two: (rows, 4)."""
    if days < 28.5:
        return (time // DAY).astype(int)[:, None] + round(days) * np.arange(-1, 3)
    months = round(days / 30.44)
    first = (_months(time)[0][:, None] // months + np.arange(-1, 3)) * months
    return first.astype("datetime64[M]").astype("datetime64[D]").astype(int)


def months_after(time: float, spacing: float, count: int) -> np.ndarray:
    """That time and so many more, each a whole number of months later on the same day."""
    month, day, _ = _months(np.array([time]))
    later = month + round(spacing / DAY / 30.44) * np.arange(count + 1)
    first = later.astype("datetime64[M]").astype("datetime64[D]").astype(int) * DAY
    return first + np.minimum(day, _months(first)[2] - 1) * DAY + time % DAY


def calendar(
    time: np.ndarray, spacing: np.ndarray, choice: str | list[str], dated: bool
) -> np.ndarray:
    """Sines and cosines of each cycle, and a flag for the weekend."""
    if not (dated and choice):
        return np.zeros((len(time), 0))
    if choice == "auto":
        lengths, harmonics = cycles(spacing), _HARMONICS
    else:
        lengths = np.tile([SECONDS[name] for name in choice], (len(time), 1))
        harmonics = (_HARMONICS[0],) * len(choice)  # type: ignore[assignment]
    angles = np.hstack(
        [
            2 * np.pi * (time / length % 1)[:, None] * np.arange(1, count + 1)
            for length, count in zip(lengths.T, harmonics, strict=True)
        ]
    )
    weekend = np.where(is_weekend(time), 1.5, -0.6)
    weekend = weekend * (lengths == SECONDS["week"]).any(axis=1)
    return np.nan_to_num(np.column_stack([np.sin(angles), np.cos(angles), weekend]))
