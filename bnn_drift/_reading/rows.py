"""A typed table: float64 rows, in the order in which they are to be learned."""

import bisect
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import numpy as np

from bnn_drift._reading.errors import quote
from bnn_drift._reading.schema import TIME, Schema

_CELLS_AT_ONCE = 1 << 17


class Rows:
    """They lie in `file`, each followed by the number that `place` takes."""

    def __init__(
        self,
        schema: Schema,
        blocks: Iterable[np.ndarray],
        file: IO[bytes],
        place: Callable[[int], str],
        zone: str | None = None,
    ) -> None:
        self.schema, self.width, self.file, self._place = schema, schema.width, file, place
        self.zone = zone
        """The named time zone of this table, which need not be the run's."""
        weakref.finalize(self, file.close)
        self.count = sum(file.write(block.tobytes()) for block in blocks) // (8 * self.width + 8)
        file.flush()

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
        place = self._place(int(next(self._stored(1, row))[0, -1]))
        return place if column is None else f"{place}, column {quote(column)}"

    def _time(self, row: int) -> float:
        return float(next(self._stored(1, row))[0, TIME])

    def _stored(
        self, size: int | None = None, start: int = 0, stop: int | None = None
    ) -> Iterator[np.ndarray]:
        size, length = size or max(_CELLS_AT_ONCE // self.width, 1), 8 * self.width + 8
        stop = self.count if stop is None else min(stop, self.count)
        for first in range(start, stop, size):
            self.file.seek(first * length)
            stored = self.file.read(min(size, stop - first) * length)
            yield np.frombuffer(stored).reshape(-1, self.width + 1)
