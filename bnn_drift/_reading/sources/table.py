"""What every kind of table offers: named columns, and their cells in chunks."""

import abc
import collections
import difflib
import io
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np

from bnn_drift._reading.cells import Cell, Cells
from bnn_drift._reading.errors import UserError, listing, quote
from bnn_drift._reading.labels import name_key

LAST_ROWS = 8


class Chunk(NamedTuple):
    rows: np.ndarray
    """The rows' numbers, as `Table.place` takes them."""
    cells: dict[int, Cells]


class Table(abc.ABC):
    is_in_memory = False
    has_nulls = False
    """Whether a gap has a value of its own, so that no word need stand for it."""

    def __init__(self, names: Sequence[str], delimiter: str | None) -> None:
        self.delimiter = delimiter
        self.unnamed = {index for index, name in enumerate(names) if not name}
        self.names = [name or f"column {index + 1}" for index, name in enumerate(names)]
        self.last_rows: list[tuple[int, list[str]]] = []
        """After a pass over a table that people edit, its last rows' numbers and text."""
        self._by_key = collections.defaultdict(list)
        for index, name in enumerate(self.names):
            self._by_key[name_key(name)].append(index)

    @abc.abstractmethod
    def chunks(self, columns: Sequence[int]) -> Iterator[Chunk]:
        """These columns' cells in this order, a bounded number of rows at a time."""

    @abc.abstractmethod
    def place(self, row: int) -> str:
        """Where the user will find a row."""

    def scratch(self) -> IO[bytes]:
        """Room for as many rows as it has. The file has no name, so a kill leaves no copy."""
        return io.BytesIO() if self.is_in_memory else tempfile.TemporaryFile()

    def cell(self, row: int, column: int) -> Cell:
        """Look a cell up again, for a message."""
        found = (chunk.cells[column].first(chunk.rows == row) for chunk in self.chunks([column]))
        return next(filter(None, found))

    def is_categorical(self, column: int) -> bool:
        """Whether the column's type says that it holds categories."""
        return False

    def matching(self, name: str) -> list[int]:
        return self._by_key.get(name_key(name), [])

    def find(self, name: str, purpose: str) -> int:
        """The one column of this name."""
        found = self.matching(name)
        if len(found) > 1:
            numbers = " and ".join(str(index + 1) for index in found)
            raise UserError(
                f"columns {numbers} are all named {quote(name)}: rename them, or see --ignore"
            )
        if found:
            return found[0]
        close = difflib.get_close_matches(name_key(name), self._by_key, 1)
        guess = f" Did you mean {quote(self.names[self._by_key[close[0]][0]])}?" if close else ""
        hint = " If these are not the column names, see --delimiter and --header-line."
        raise UserError(
            f"there is no column {quote(name)} ({purpose}). The columns are {listing(self.names)}."
            + (guess or (hint if self.delimiter else ""))
        )
