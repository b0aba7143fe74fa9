"""A typed table: float64 rows, in the order in which they are to be learned."""

import bisect
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import numpy as np

from bnn_drift._reading.errors import quote
from bnn_drift._reading.schema import TIME, Schema

_CELLS_AT_ONCE = 1 << 15


class Stored:
    """Rows in a file, which is closed when they are no longer needed."""

    def __init__(self, blocks: Iterable[np.ndarray], file: IO[bytes], width: int) -> None:
        self.file, self.width = file, width
        weakref.finalize(self, file.close)
        self.count = sum(file.write(block.tobytes()) for block in blocks) // (8 * width)
        file.flush()

    def load(self, first: int, stop: int) -> np.ndarray:
        self.file.seek(8 * self.width * first)
        return np.frombuffer(self.file.read(8 * self.width * (stop - first))).reshape(
            -1, self.width
        )


class Made:
    """Rows that are made when they are asked for, a stretch at a time, and so take no room."""

    def __init__(self, make: Callable[[int], np.ndarray], stretches: int) -> None:
        self._make = functools.lru_cache(2)(make)
        self._starts = np.cumsum([0, *(len(self._make(own)) for own in range(stretches))])
        self.count = int(self._starts[-1])

    def load(self, first: int, stop: int) -> np.ndarray:
        low, high = np.searchsorted(self._starts, [first, stop - 1], "right") - 1
        parts = zip(map(self._make, range(low, high + 1)), self._starts[low:], strict=False)
        return np.vstack([own[max(first - start, 0) : stop - start] for own, start in parts])


@dataclasses.dataclass(frozen=True)
class Rows:
    schema: Schema
    store: Stored | Made
    """Each row is followed there by the number that `place` takes."""
    place: Callable[[int], str]
    zone: str | None = None
    """The named time zone of this table, which need not be the run's."""

    @property
    def count(self) -> int:
        return self.store.count

    @property
    def width(self) -> int:
        return self.schema.width

    def blocks(
        self, size: int | None = None, start: int = 0, stop: int | None = None
    ) -> Iterator[np.ndarray]:
        """The rows, `size` at a time."""
        for block in self._stored(size, start, stop):
            yield block[:, :-1].copy()

    def between(self, start: int, stop: int) -> np.ndarray:
        return np.vstack([np.zeros((0, self.width)), *self.blocks(None, start, stop)])

    def positions(self) -> np.ndarray:
        """For each row, its position among the source's data rows."""
        numbers = np.concatenate([block[:, -1].copy() for block in self._stored()])
        return np.searchsorted(np.sort(numbers), numbers)

    def before(self, time: float) -> int:
        """How many rows are earlier than this."""
        return bisect.bisect_left(range(self.count), time, key=self._time)

    def until(self, time: float) -> int:
        """How many rows are no later than this."""
        return bisect.bisect_right(range(self.count), time, key=self._time)

    def where(self, row: int, column: str | None = None) -> str:
        place = self.place(int(next(self._stored(1, row))[0, -1]))
        return place if column is None else f"{place}, column {quote(column)}"

    def _time(self, row: int) -> float:
        return float(next(self._stored(1, row))[0, TIME])

    def _stored(
        self, size: int | None = None, start: int = 0, stop: int | None = None
    ) -> Iterator[np.ndarray]:
        size = size or max(_CELLS_AT_ONCE // self.width, 1)
        stop = self.count if stop is None else min(stop, self.count)
        for first in range(start, stop, size):
            yield self.store.load(first, min(first + size, stop))
