"""Tables whose columns have types: pandas frames, Arrow tables and Parquet files."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from bnn_drift._reading.cells import Cells
from bnn_drift._reading.errors import UserError, quote
from bnn_drift._reading.labels import name_key
from bnn_drift._reading.options import MAX_COLUMNS
from bnn_drift._reading.sources import typed
from bnn_drift._reading.sources.table import Chunk, Table

_CELLS_AT_ONCE, _FEWEST_ROWS = 1 << 15, 2048


@dataclasses.dataclass(frozen=True)
class _Field:
    name: str | None
    values: Any
    """A pandas or an Arrow array, or the name that a Parquet file stores it under."""
    is_categorical: bool = False
    is_index: bool = False
    is_dated: bool = False


_Batches = Callable[[list[Any], int], Iterator[tuple[int, list[Any]]]]
"""From some fields' values and a size, to each stretch's length and its part of those values."""


class Frame(Table):
    has_nulls = True

    def __init__(
        self, fields: list[_Field], batches: _Batches, named: Collection[str], time: str | None
    ) -> None:
        """A level of a pandas index counts as a column if it is among those `named`."""
        self._fields, self._batches = [own for own in fields if not own.is_index], batches
        names = [str(own.name) for own in self._fields]
        absent = set(map(name_key, named)) - set(map(name_key, names))
        for level in (own for own in fields if own.is_index):
            name = level.name or (time if level.is_dated and time is not None else "index")
            if name_key(name) in absent:
                absent.remove(name_key(name))
                names.append(name)
                self._fields.append(level)
        if len(names) > MAX_COLUMNS:
            raise UserError(f"the table has {len(names):,} columns; the limit is {MAX_COLUMNS:,}")
        # pandas stores an index under a made-up name.
        super().__init__(["" if n.startswith("__index_level_") else n.strip() for n in names], None)

    def chunks(self, columns: Sequence[int]) -> Iterator[Chunk]:
        done, size = 0, max(_CELLS_AT_ONCE // (len(columns) + 1), _FEWEST_ROWS)
        for count, parts in self._batches([self._fields[i].values for i in columns], size):
            rows, done = np.arange(done, done + count), done + count
            cells = (self._cells(i, own, rows) for i, own in zip(columns, parts, strict=True))
            yield Chunk(rows, dict(zip(columns, cells, strict=True)))

    def place(self, row: int) -> str:
        return f"row {row + 1}"

    def is_categorical(self, column: int) -> bool:
        return self._fields[column].is_categorical

    def matching(self, name: str) -> list[int]:
        # In code, T and t are two names.
        found = super().matching(name)
        return [index for index in found if self.names[index] == name] or found

    def _cells(self, index: int, values: Any, rows: np.ndarray) -> Cells:
        name, is_pandas = self.names[index], isinstance(values, pd.Series | pd.Index)
        try:
            array = typed.from_pandas(values) if is_pandas else typed.from_arrow(values)
        except typed.Unreadable as error:
            raise UserError(
                f"column {quote(name)} holds {error}, not numbers or text: "
                f"use --ignore {quote(name)}"
            ) from error
        return Cells(name, array, rows, self.place)


class _InMemory(Frame):
    is_in_memory = True


def open_frame(frame: Any, named: Collection[str], time: str | None) -> Frame:
    def batches(columns: list[Any], size: int) -> Iterator[tuple[int, list[Any]]]:
        for first in range(0, len(frame), size):
            parts = [getattr(own, "iloc", own)[first : first + size] for own in columns]
            yield min(size, len(frame) - first), parts

    if isinstance(frame, pd.DataFrame):
        levels = map(frame.index.get_level_values, range(frame.index.nlevels))
        fields = [_of_pandas(name, own) for name, own in frame.items()]
        fields += [_of_pandas(level.name, level) for level in levels]
    elif hasattr(frame, "__arrow_c_stream__") and hasattr(frame, "columns"):
        try:
            # The stream of a Polars frame has view types, for which older PyArrow lacks kernels.
            frame = frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
        except pa.ArrowException as error:
            raise UserError(
                f"a column has a type that Arrow lacks, such as Int128 ({error}): cast or drop it"
            ) from error
        fields = _of_arrow(frame.schema, frame.columns, len(frame))
    else:
        raise UserError(
            f"a table must be a pandas or Polars DataFrame or a path, not {type(frame).__name__}"
        )
    return _InMemory(fields, batches, named, time)


def open_parquet(file: IO[bytes], named: Collection[str], time: str | None) -> Frame:
    def batches(columns: list[Any], size: int) -> Iterator[tuple[int, list[Any]]]:
        names, done = [own for own in columns if isinstance(own, str)], 0
        try:
            for batch in stored.iter_batches(size, columns=names, use_threads=False):
                rows, done = slice(done, done + len(batch)), done + len(batch)
                yield len(batch), [batch[c] if isinstance(c, str) else c[rows] for c in columns]
        except (pa.ArrowException, OSError) as error:
            raise _damaged(error) from error

    try:
        stored = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(error) from error
    schema = stored.schema_arrow
    return Frame(_of_arrow(schema, schema.names, stored.metadata.num_rows), batches, named, time)


def _of_pandas(name: Any, values: pd.Series | pd.Index) -> _Field:
    is_index = isinstance(values, pd.Index)
    return _Field(
        None if is_index and name is None else str(name),
        values,
        isinstance(values.dtype, pd.CategoricalDtype),
        is_index,
        isinstance(values, pd.DatetimeIndex | pd.PeriodIndex),
    )


def _of_arrow(schema: pa.Schema, values: Sequence[Any], length: int) -> list[_Field]:
    """With what pandas has noted of its index and its categories, if it wrote the table."""
    noted, fields = schema.pandas_metadata or {}, []
    notes = {own.get("field_name"): own for own in noted.get("columns", [])}
    levels = noted.get("index_columns", [])
    for field, own in zip(schema, values, strict=True):
        note, is_index = notes.get(field.name, {}), field.name in levels
        fields.append(
            _Field(
                None if is_index and note.get("name") is None else field.name,
                own,
                pa.types.is_dictionary(field.type) or note.get("pandas_type") == "categorical",
                is_index,
                str(note.get("numpy_type")).startswith(("datetime", "period")),
            )
        )
    for level in (own for own in levels if isinstance(own, dict)):
        if len(counted := pd.RangeIndex(level["start"], level["stop"], level["step"])) == length:
            fields.append(_of_pandas(level["name"], counted))
    return fields


def _damaged(error: Exception) -> UserError:
    return UserError(f"the Parquet file is damaged or cut short ({error})")
