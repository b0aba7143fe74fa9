"""A stretch of one column, and a single cell for a message to point at."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnn_drift._reading.errors import UserError, quote


def tidy(text: pa.Array) -> pa.Array:
    """Trim cells, also of the quotes that a space after the delimiter leaves on them."""
    text = pc.utf8_trim_whitespace(text)
    if pc.any(pc.starts_with(text, '"')).as_py():
        text = pc.replace_substring_regex(text, r'^"\s*([^"]*?)\s*"$', r"\1")
    return text


def flags(condition: pa.Array) -> np.ndarray:
    return condition.fill_null(False).to_numpy(zero_copy_only=False)


@dataclasses.dataclass(frozen=True)
class Cell:
    """One cell, remembered so that a message can point at it."""

    column: str
    text: str
    row: int
    place: Callable[[int], str]

    @property
    def where(self) -> str:
        return self.place(self.row)

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.where}, column {quote(self.column)}: {quote(self.text)} {problem}")


@dataclasses.dataclass(frozen=True)
class Cells:
    column: str
    array: pa.Array
    """Text, numbers, booleans or timestamps. Null where the value is missing."""
    rows: np.ndarray
    place: Callable[[int], str]

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.array.type))

    @property
    def is_dated(self) -> bool:
        return bool(pa.types.is_timestamp(self.array.type))

    @property
    def is_boolean(self) -> bool:
        return bool(pa.types.is_boolean(self.array.type))

    @functools.cached_property
    def present(self) -> np.ndarray:
        return pc.is_valid(self.array).to_numpy(zero_copy_only=False)

    @functools.cached_property
    def values(self) -> np.ndarray:
        """A typed column as float64, with NaN where missing. Dates are seconds since 1970."""
        if self.is_dated:
            return self.array.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
        return self.array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

    @functools.cached_property
    def text(self) -> pa.Array:
        """The cells as a CSV file would have them, for labels and messages."""
        if self.is_text:
            return self.array
        if self.is_boolean:
            return pc.if_else(self.array, "True", "False")
        if self.is_dated:
            text = self.array.cast(pa.timestamp("us")).cast(pa.string())
            return pc.replace_substring_regex(text, r"( 00:00:00)?\.0+$", "")
        text = self.array.cast(pa.string())
        if pa.types.is_floating(self.array.type):
            whole = (np.abs(self.values) < 2**63) & (np.floor(self.values) == self.values)
            digits = pa.array(np.where(whole, self.values, 0).astype(np.int64)).cast(pa.string())
            return pc.if_else(whole, digits, text)
        return text

    def without(self, absent: np.ndarray) -> "Cells":
        if not absent.any():
            return self
        return dataclasses.replace(self, array=pc.if_else(absent, None, self.array))

    def at(self, index: int) -> Cell:
        one = dataclasses.replace(self, array=self.array.slice(index, 1))
        return Cell(self.column, one.text[0].as_py() or "", int(self.rows[index]), self.place)

    def first(self, where: np.ndarray) -> Cell | None:
        return self.at(int(where.argmax())) if where.any() else None

    def refuse(self, where: np.ndarray, problem: str) -> None:
        if cell := self.first(where):
            raise cell.error(problem)
