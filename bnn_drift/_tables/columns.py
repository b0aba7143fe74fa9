"""What each column of a table means, and where it lies in a parsed row."""

import dataclasses

import numpy as np

TIME, TARGET, FEATURES = 0, 1, slice(2, None)
"""The layout of a row. Features are the numeric columns and then the categories' numbers."""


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
    """The layout of times that are dates in digits alone, such as "yyyymm"."""
    latest_time: float | None = None
    time_step: float | None = None
    """The usual gap. With the latest time, it shows if a later table swaps day and month."""

    @property
    def width(self) -> int:
        return 2 + len(self.numeric) + len(self.categories)

    def series_of(self, block: np.ndarray) -> np.ndarray | None:
        """The number of each row's series, if there are several."""
        if self.group is None:
            return None
        column = list(self.categories).index(self.group) - len(self.categories)
        return block[:, column].astype(int)
