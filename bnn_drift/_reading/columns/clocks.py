"""The passing of time within each series of a table."""

import numpy as np


class Clocks:
    """The latest time of each series, kept from one chunk of rows to the next."""

    def __init__(self) -> None:
        self._latest = np.full(1, np.nan)

    def advance(self, times: np.ndarray, series: np.ndarray | None) -> np.ndarray:
        """The time since the row before in the same series. NaN for a series' first row."""
        if series is None:
            gaps = np.diff(times, prepend=self._latest[0])
            self._latest[0] = times[-1]
            return gaps
        slots = np.nan_to_num(series + 1).astype(int)
        unseen = max(slots.max() + 1 - len(self._latest), 0)
        self._latest = np.append(self._latest, np.full(unseen, np.nan))
        order = np.argsort(slots, kind="stable")
        slots, times = slots[order], times[order]
        begins = np.diff(slots, prepend=-1) > 0
        gaps = np.empty(len(times))
        gaps[order] = times - np.where(begins, self._latest[slots], np.roll(times, 1))
        ends = np.roll(begins, -1)
        self._latest[slots[ends]] = times[ends]
        return gaps
