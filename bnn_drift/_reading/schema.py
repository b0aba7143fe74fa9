"""What each column of a table means, and where it lies in a parsed row."""

import dataclasses

import numpy as np

TIME, TARGET = 0, 1
"""A row goes on with its features, and in a run with a time zone, ends in its offset from UTC."""
SERIALS = {"unix": (1.0, 0.0), "unix milliseconds": (1e-3, 0.0), "excel": (86_400.0, 25_569.0)}
"""Numbers that count time from a date: the seconds in one, and the number at the start of 1970."""


@dataclasses.dataclass(kw_only=True)
class Schema:
    target: str
    task: str
    classes: list[str]
    numeric: list[str]
    categories: dict[str, list[str]]
    """For each text column, its values in the order in which they were first seen."""
    ignored: list[str]
    missing: list[str]
    time: str | None
    dated: bool = False
    decimal: str | None = None
    date_order: str | None = None
    group: str | None = None
    """The categorical column that tells several series apart."""
    series: list[str] = dataclasses.field(default_factory=list)
    """That column's values, as they were written."""
    unspelled: dict[str, int] = dataclasses.field(default_factory=dict)
    """How many of a column's first labels were saved without their spelling, so that 2.5 may
    have been written 2.50."""
    percent: list[str] = dataclasses.field(default_factory=list)
    """The columns whose numbers have been written with a percent sign."""
    date_digits: str | None = None
    """The layout of times that are dates in digits alone, such as "yyyymm", or a serial."""
    zone: str | None = None
    """The name of the times' zone or, if they give only offsets, the last one, as in "+01:00"."""
    latest_time: float | None = None
    time_step: float | None = None
    """The usual gap. With the latest time, it shows if a later table swaps day and month."""

    @property
    def features(self) -> slice:
        """The numeric columns, and then the categories' numbers."""
        return slice(2, 2 + len(self.numeric) + len(self.categories))

    @property
    def width(self) -> int:
        return self.features.stop + (self.zone is not None)

    @property
    def shows_dates(self) -> bool:
        """Whether results have dates for times. Serial numbers come back as they were given."""
        return self.dated and self.date_digits not in SERIALS

    def position_of(self, category: str) -> int:
        return 2 + len(self.numeric) + list(self.categories).index(category)

    def series_of(self, block: np.ndarray) -> np.ndarray:
        """The number of each row's series."""
        if self.group is None:
            return np.zeros(len(block), int)
        return block[:, self.position_of(self.group)].astype(int)

    def offsets_of(self, block: np.ndarray) -> np.ndarray:
        """The seconds by which each row's local clock is ahead of UTC."""
        return np.zeros(len(block)) if self.zone is None else block[:, -1]

    def as_given(self, times: np.ndarray) -> np.ndarray:
        """Times in the units of their column."""
        seconds, start = SERIALS.get(self.date_digits or "", (1.0, 0.0))
        return np.round(times, 3) / seconds + start if seconds != 1 else times
