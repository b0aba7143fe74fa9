"""Tables whose columns have types: pandas frames, Arrow tables and Parquet files."""

import abc
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from bnn_drift._tables.errors import UserError, quote
from bnn_drift._tables.options import MAX_COLUMNS
from bnn_drift._tables.reader import typed
from bnn_drift._tables.reader.cells import Cells
from bnn_drift._tables.reader.labels import name_key
from bnn_drift._tables.reader.table import Chunk, Table

_ROWS_AT_ONCE = 4096


class _Typed(Table):
    has_nulls = True

    def __init__(self, names: Sequence[str]) -> None:
        if len(names) > MAX_COLUMNS:
            raise UserError(f"the table has {len(names):,} columns; the limit is {MAX_COLUMNS:,}")
        # pandas stores an index under a made-up name.
        super().__init__(["" if n.startswith("__index_level_") else n.strip() for n in names], None)

    @abc.abstractmethod
    def _batches(self, columns: Sequence[int]) -> Iterator[tuple[int, list[pa.Array]]]:
        """A number of rows, and these columns' values in them."""

    def chunks(self, columns: Sequence[int]) -> Iterator[Chunk]:
        done = 0
        for count, arrays in self._batches(columns):
            rows = np.arange(done, done + count)
            done += count
            cells = {
                index: Cells(self.names[index], array, rows, self.place)
                for index, array in zip(columns, arrays, strict=True)
            }
            yield Chunk(rows, cells)

    def place(self, row: int) -> str:
        return f"row {row + 1}"

    def matching(self, name: str) -> list[int]:
        # In code, T and t are two names.
        found = super().matching(name)
        return [index for index in found if self.names[index] == name] or found

    def _convert(self, index: int, convert: Callable[[Any], pa.Array], column: Any) -> pa.Array:
        try:
            return convert(column)
        except typed.Unreadable as error:
            name = quote(self.names[index])
            raise UserError(
                f"column {name} holds {error}, not numbers or text: use --ignore {name}"
            ) from error


class PandasFrame(_Typed):
    def __init__(self, frame: pd.DataFrame, named: Collection[str], time: str | None) -> None:
        """The levels of the index count as columns if they are among those `named`."""
        names = [str(name) for name in frame.columns]
        self._columns: list[Any] = [column for _, column in frame.items()]
        absent = set(map(name_key, named)) - set(map(name_key, names))
        for position, name in enumerate(frame.index.names if absent else ()):
            level = frame.index.get_level_values(position)
            is_dated = isinstance(level, pd.DatetimeIndex | pd.PeriodIndex)
            if name is None:
                name = time if is_dated and time is not None else "index"
            if (key := name_key(str(name))) in absent:
                absent.remove(key)
                names.append(str(name))
                self._columns.append(level)
        super().__init__(names)
        self._length = len(frame)
        self._arrays: dict[int, pa.Array] = {}

    def is_categorical(self, column: int) -> bool:
        return isinstance(self._columns[column].dtype, pd.CategoricalDtype)

    def _batches(self, columns: Sequence[int]) -> Iterator[tuple[int, list[pa.Array]]]:
        for index in columns:
            if index not in self._arrays:
                self._arrays[index] = self._convert(index, typed.from_pandas, self._columns[index])
        for first in range(0, self._length, _ROWS_AT_ONCE):
            count = min(_ROWS_AT_ONCE, self._length - first)
            yield count, [self._arrays[index].slice(first, count) for index in columns]


class ArrowFrame(_Typed):
    def __init__(self, table: pa.Table) -> None:
        super().__init__(table.column_names)
        self._table = table

    def is_categorical(self, column: int) -> bool:
        return bool(pa.types.is_dictionary(self._table.field(column).type))

    def _batches(self, columns: Sequence[int]) -> Iterator[tuple[int, list[pa.Array]]]:
        for first in range(0, len(self._table), _ROWS_AT_ONCE):
            part = self._table.slice(first, _ROWS_AT_ONCE)
            arrays = [self._convert(i, typed.from_arrow, part[i].combine_chunks()) for i in columns]
            yield min(_ROWS_AT_ONCE, len(self._table) - first), arrays


class Parquet(_Typed):
    def __init__(self, path: Path) -> None:
        try:
            self._file = pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise _damaged(error) from error
        self._fields = self._file.schema_arrow
        super().__init__(self._fields.names)

    def is_categorical(self, column: int) -> bool:
        return bool(pa.types.is_dictionary(self._fields.field(column).type))

    def _batches(self, columns: Sequence[int]) -> Iterator[tuple[int, list[pa.Array]]]:
        names = self._fields.names
        stored = [names[index] for index in columns]
        try:
            for batch in self._file.iter_batches(_ROWS_AT_ONCE, columns=stored, use_threads=False):
                arrays = [self._convert(i, typed.from_arrow, batch[names[i]]) for i in columns]
                yield batch.num_rows, arrays
        except (pa.ArrowException, OSError) as error:
            raise _damaged(error) from error


def _damaged(error: Exception) -> UserError:
    return UserError(f"the Parquet file is damaged or cut short ({error})")
