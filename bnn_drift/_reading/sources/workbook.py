"""A sheet of an Excel workbook, as chunks of typed cells."""

import datetime
import itertools
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from bnn_drift._reading.cells import Cells
from bnn_drift._reading.errors import UserError, listing, note, quote
from bnn_drift._reading.labels import name_key
from bnn_drift._reading.options import MAX_COLUMNS, Format
from bnn_drift._reading.sources import typed
from bnn_drift._reading.sources.header import SEARCHED
from bnn_drift._reading.sources.table import LAST_ROWS, Chunk, Table

_CELLS_AT_ONCE = 1 << 16
_DAY_ZERO = datetime.datetime(1899, 12, 31)


class Sheet(Table):
    def __init__(
        self, sheet: CalamineSheet, header_line: int | None, landmarks: Sequence[str]
    ) -> None:
        self._sheet, self.clocks = sheet, set[int]()
        start = (header_line or 1) - 1
        top = itertools.islice(self._rows(), start, header_line or SEARCHED)
        lines = {number: [_name(cell) for cell in row] for number, row in enumerate(top, start)}
        for key in map(name_key, landmarks):
            if naming := [n for n, names in lines.items() if key in map(name_key, names)]:
                break
        self.has_landmark = bool(naming)
        # A title may name the target too, but it has fewer cells.
        self.header = max(naming or lines, key=lambda n: sum(map(bool, lines[n])), default=start)
        super().__init__(lines.get(self.header, []), None)

    def chunks(self, columns: Sequence[int]) -> Iterator[Chunk]:
        rows = itertools.islice(enumerate(self._rows()), self.header, None)
        _, names = next(rows)
        body = (
            (number, row)
            for number, row in rows
            if row != names and any(not isinstance(cell, str) or cell.strip() for cell in row)
        )
        last: list[tuple[int, list[Any]]] = []
        while batch := list(itertools.islice(body, _CELLS_AT_ONCE // len(names))):
            numbers = np.array([number for number, _ in batch])
            grid = np.array([row for _, row in batch], object)
            grid[grid == ""] = None
            last = [*last, *batch][-LAST_ROWS:]
            for i in set(columns) - self.clocks:
                if {datetime.time, datetime.datetime} & set(map(type, grid[:, i])):
                    grid[:, i] = list(map(_as_duration, grid[:, i]))
            cells = {
                i: Cells(self.names[i], typed.from_objects(grid[:, i]), numbers, self.place)
                for i in columns
            }
            yield Chunk(numbers, cells)
        self.last_rows = [(number, [_name(cell) for cell in row]) for number, row in last]

    def place(self, row: int) -> str:
        return f"row {row + 1} of sheet {quote(self._sheet.name)}"

    def _rows(self) -> Iterator[list[Any]]:
        return self._sheet.iter_rows() if self._sheet.height else iter(())


def open_sheet(
    file: IO[bytes], spelling: Format, landmarks: Sequence[str], clocks: Sequence[str]
) -> Sheet:
    """The sheet that the user chose, or else the only one that names a landmark column.

    `clocks` names the columns in which 01:30 is a time of day. In the others it is a duration.
    """
    try:
        with CalamineWorkbook.from_filelike(file) as book:
            sheets = {
                name: Sheet(book.get_sheet_by_name(name), spelling.header_line, landmarks)
                for name in _candidates(book, spelling.sheet)
            }
    except CalamineError as error:
        raise UserError(
            "the file is a zip archive, or a workbook that is damaged or has a password "
            f"({error}): save the table as .xlsx, CSV or Parquet"
        ) from error
    filled = [name for name, sheet in sheets.items() if sheet.names]
    if not filled:
        raise UserError("the workbook is empty, or the sheet or the line that was asked for")
    name, *rivals = [name for name in filled if sheets[name].has_landmark] or filled
    if rivals:
        verb = "all have" if sheets[name].has_landmark else "have no"
        raise UserError(
            f"the sheets {listing([name, *rivals])} {verb} column {quote(landmarks[0])}: check "
            f"--target, or say which sheet to read, as in --sheet {quote(name)}"
        )
    sheet = sheets[name]
    if len(sheet.names) > MAX_COLUMNS:
        raise UserError(f"the sheet has {len(sheet.names):,} columns; the limit is {MAX_COLUMNS:,}")
    if len(filled) > 1:
        note(f"reading the sheet {quote(name)}, the only one with these columns")
    if sheet.header and not spelling.header_line:
        note(f"the header is taken to be row {sheet.header + 1}; the rows above are skipped")
    sheet.clocks = {index for name in clocks for index in sheet.matching(name)}
    return sheet


def _as_duration(cell: Any) -> Any:
    """Excel keeps a duration shown as mm:ss as it does a moment of its first days."""
    if isinstance(cell, datetime.time):
        return datetime.datetime.combine(_DAY_ZERO, cell) - _DAY_ZERO
    is_early = isinstance(cell, datetime.datetime) and (cell.year, cell.month) == (1900, 1)
    return cell - _DAY_ZERO if is_early else cell


def _candidates(book: CalamineWorkbook, chosen: str | None) -> list[str]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if chosen is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    names = [sheet.name for sheet in sheets]
    if found := [name for name in names if name_key(name) == name_key(chosen)]:
        return found[:1]
    raise UserError(f"there is no sheet {quote(chosen)}. The sheets are {listing(names)}")


def _name(cell: Any) -> str:
    """A cell as the name of a column. Excel stores 2024 as 2024.0."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else " ".join(str(cell).split())
