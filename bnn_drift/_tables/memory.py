"""The known targets of each series, and finding the ones that a row may use."""

import numpy as np

from bnn_drift._tables import seasons
from bnn_drift._tables.clock import Timing
from bnn_drift._tables.settings import MAX_LAG

SERIES, NUMBER, TIME, VALUE = range(4)
"""The columns of an entry."""


class Memory:
    """The entries so far and those of the next rows, in order of series and then of arrival.

    The methods give indices into them. The last entry is all NaN, so -1 means none.
    """

    def __init__(self, targets: np.ndarray, timing: Timing, earlier: np.ndarray | None) -> None:
        new = np.column_stack([timing.series, timing.number, timing.time, targets])
        entries = np.vstack([new[:0] if earlier is None else earlier, new[~np.isnan(targets)]])
        entries = entries[np.argsort(entries[:, SERIES], kind="stable")]
        self.entries, self._timing = np.vstack([entries, np.full(4, np.nan)]), timing
        # NumPy orders complex numbers by the real part and then the imaginary one.
        self._numbers, self._times = (
            entries[:, SERIES] + 1j * entries[:, own] for own in (NUMBER, TIME)
        )
        self._first = np.searchsorted(entries[:, SERIES], timing.series)
        self.anchor = self.before(timing.known)
        """Each row's latest known target."""

    def before(self, numbers: np.ndarray) -> np.ndarray:
        """The last entry of each row's series that came before that place in the stream."""
        found = np.searchsorted(self._numbers, self._timing.series + 1j * numbers) - 1
        return np.where(found < self._first, -1, found)

    def recent(self, count: int) -> np.ndarray:
        """The anchor and those before it, of shape (rows, count)."""
        found = self.anchor[:, None] - np.arange(count)
        return np.where(found < self._first[:, None], -1, found)

    def near(self, wanted: np.ndarray) -> np.ndarray:
        """The known entry nearest to each of the times (rows, ...), if within half a step."""
        timing, times = self._timing, self.entries[:, TIME]
        own, first, last, half = (
            field.reshape(-1, *[1] * (wanted.ndim - 1))
            for field in (timing.series, self._first, self.anchor, timing.spacing / 2)
        )
        after = np.minimum(np.searchsorted(self._times, own + 1j * wanted, "right"), last)
        before = np.where(after > first, after - 1, -1)
        index = np.where(abs(times[before] - wanted) < abs(times[after] - wanted), before, after)
        return np.where((abs(times[index] - wanted) <= half) & (last - index <= MAX_LAG), index, -1)

    def seasons_ago(self, cycles: int) -> np.ndarray:
        """Of shape (rows, 2 seasons, cycles), from the latest one that is known."""
        time, spacing = self._timing.time, self._timing.spacing
        periods, wait = seasons.periods(spacing), time - self.entries[self.anchor, TIME]
        skipped = np.ceil((wait - spacing / 2)[:, None] / periods).clip(1)
        back = (skipped[..., None] + np.arange(cycles)) * periods[..., None]
        return self.near(time[:, None, None] - back)

    def baselines(self, dated: bool) -> tuple[np.ndarray, np.ndarray]:
        """The last known target, and that of a season ago where there are seasons."""
        last = self.entries[self.anchor, VALUE]
        if not dated:
            return last, np.full(len(last), np.nan)
        then, has_season = self.seasons_ago(1)[:, 0, 0], seasons.cycles(self._timing.spacing) > 0
        instead = np.where(has_season[:, 0], last, np.nan)
        return last, np.where(then >= 0, self.entries[then, VALUE], instead)

    def kept(self, count: int, span: float) -> np.ndarray:
        """The entries that later rows can use, if they reach so many or so far before an anchor."""
        entries, timing = self.entries[:-1], self._timing
        if not timing.settled:
            return entries
        anchor = np.searchsorted(self._numbers, entries[:, SERIES] + 1j * timing.known[-1]) - 1
        back = anchor - np.arange(len(entries))
        is_near = entries[:, TIME] >= self.entries[anchor, TIME] - span
        return entries[(back <= count) | (is_near & (back <= MAX_LAG))]
