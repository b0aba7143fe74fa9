"""Delimited text, as chunks of cells."""

import csv
import itertools
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnn_drift._reading.cells import Cells, flags, tidy
from bnn_drift._reading.errors import UserError, note, quote
from bnn_drift._reading.options import Format
from bnn_drift._reading.sources.decoding import Text
from bnn_drift._reading.sources.header import find_header, is_filler
from bnn_drift._reading.sources.table import LAST_ROWS, Chunk, Table

_CELLS_AT_ONCE, _FEWEST_ROWS = 1 << 15, 256


class Delimited(Table):
    def __init__(self, file: IO[bytes], spelling: Format, landmarks: Sequence[str]) -> None:
        self._text = Text(file, spelling.encoding)
        self._header = header = find_header(self._lines(), spelling, landmarks)
        super().__init__(header.names, header.delimiter)
        if self._text.is_assumed:
            note("the file is not UTF-8, and is read as Windows-1252. For another, see --encoding")
        if header.first_line > 1 and not spelling.header_line:
            note(f"the header is taken to be line {header.first_line}; the lines above are skipped")

    def chunks(self, columns: Sequence[int]) -> Iterator[Chunk]:
        names, last = self._header.names, list[tuple[int, list[str]]]()
        for lines, flat in self._batches():
            grid, starts = tidy(pa.array(flat, pa.string())), len(names) * np.arange(len(lines))
            keep = pc.binary_length(grid).to_numpy().reshape(len(lines), -1).any(axis=1)
            # Joined files repeat their header.
            for i in np.flatnonzero(
                flags(pc.equal(pc.utf8_lower(grid.take(starts)), names[0].lower()))
            ):
                cells = grid.slice(starts[i], len(names)).to_pylist()
                keep[i] &= any(a.lower() != b.lower() for a, b in zip(cells, names, strict=True))
            rows, starts = np.array(lines)[keep], starts[keep]
            for row, start in zip(rows[-LAST_ROWS:], starts[-LAST_ROWS:], strict=True):
                last = [*last, (int(row), grid.slice(start, len(names)).to_pylist())][-LAST_ROWS:]
            if len(rows):
                own = (
                    Cells(self.names[i], grid.take(starts + i), rows, self.place) for i in columns
                )
                yield Chunk(rows, dict(zip(columns, own, strict=True)))
        self.last_rows = last

    def place(self, row: int) -> str:
        return f"line {row}"

    def _lines(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self._text.blocks())

    def _batches(self) -> Iterator[tuple[list[int], list[str]]]:
        """The lines on which some records begin, and all their cells in one list."""
        width, above, delimiter = len(self.names), self._header.last_line, self._header.delimiter
        body, size = itertools.islice(self._lines(), above, None), _CELLS_AT_ONCE // width
        records = csv.reader(body, delimiter=delimiter, skipinitialspace=delimiter != " ")
        size, line, lines, flat = max(size, _FEWEST_ROWS), above + 1, [], []
        try:
            for cells in records:
                following = above + records.line_num + 1
                if (len(cells) == width and following == line + 1) or self._is_row(cells, line):
                    lines.append(line)
                    flat += cells
                    if len(lines) == size:
                        yield lines, flat
                        lines, flat = [], []
                line = following
        except csv.Error as error:
            raise _unclosed(line) from error
        if lines:
            yield lines, flat

    def _is_row(self, cells: list[str], line: int) -> bool:
        """Judge a record that spans lines or has the wrong length."""
        width, delimiter = len(self.names), self._header.delimiter
        for cell in cells:
            # A stray quote takes in the lines up to the next one, which would vanish silently.
            breaks = sum(1 for part in cell.split("\n")[1:] if part.strip())
            if breaks and (len(cells) != width or cell.count(delimiter) >= breaks * (width - 1)):
                raise _unclosed(line)
        if len(cells) != width and not is_filler(cells):
            raise UserError(
                f"line {line} has {len(cells)} cells where the header, on line "
                f"{self._header.first_line}, has {width}. Mend or remove it, and quote any cell "
                f"that contains {quote(delimiter)}. If the header is wrong, see --delimiter and "
                "--header-line"
            )
        return len(cells) == width


def _unclosed(line: int) -> UserError:
    return UserError(f'line {line}: a quote (") opens a cell and is not closed where the cell ends')
