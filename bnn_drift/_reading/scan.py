"""The one pass over a source."""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from bnn_drift._reading.columns.column import Column, Readings
from bnn_drift._reading.columns.gaps import Gaps
from bnn_drift._reading.errors import UserError
from bnn_drift._reading.sources.table import Table


class Scan:
    """What was seen of each column, and the readings of its cells.

    Those of a file wait in `spool`. Those of a frame are mostly views of its own arrays.
    """

    def __init__(self, table: Table, spool: IO[bytes], missing: Iterable[str]) -> None:
        self.table, self.gaps, self._spool = table, Gaps(missing), spool
        self.columns: dict[int, Column] = {}
        self.rows, self._chunks = 0, list[Any]()

    def run(self, columns: Mapping[int, Column], group: int | None) -> None:
        """Stops early at a column that is sure to be refused."""
        self.columns = dict(columns)
        order = sorted(columns, key=lambda index: index != group)  # dates need their series
        for chunk in self.table.chunks(order):
            found: dict[int, Readings] = {}
            for index, cells in chunk.cells.items():
                series = found[group]["label"] if group is not None and found else None
                found[index] = columns[index].add(cells, series)
            self._chunks.append((chunk.rows, found) if self.table.is_in_memory else None)
            if not self.table.is_in_memory:
                pickle.dump((chunk.rows, found), self._spool, 5)
            self.rows += len(chunk.rows)
            if any(column.is_hopeless for column in columns.values()):
                break
        if not self.rows:
            raise UserError("the table has column names but no rows")

    def chunks(self) -> Iterator[tuple[np.ndarray, dict[str, Readings]]]:
        """The rows' numbers, and each column's readings by its name."""
        self._spool.seek(0)
        for kept in self._chunks:
            rows, found = kept or pickle.load(self._spool)
            yield rows, {column.name: found[index] for index, column in self.columns.items()}

    def named(self, name: str | None) -> Column:
        return self.columns[self._index(name)]

    def refuse(self, name: str | None, rows: np.ndarray, problem: str) -> None:
        """Raise an error about the first of these rows, if there are any."""
        if len(rows):
            raise self.table.cell(int(rows[0]), self._index(name)).error(problem)

    def _index(self, name: str | None) -> int:
        return next(index for index, column in self.columns.items() if column.name == name)
