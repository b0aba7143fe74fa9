"""Which rows a run has taken in, so that resuming never learns one twice."""

from __future__ import annotations

import dataclasses
import zlib
from typing import TYPE_CHECKING

import numpy as np

from bnn_drift._tables import overlap
from bnn_drift._tables.columns import FEATURES, TARGET, TIME, Schema
from bnn_drift._tables.errors import UserError, note, quote

if TYPE_CHECKING:
    from bnn_drift._tables.reader import Rows

# Fewer rows than this could be the same as earlier ones by chance.
_TELLING = 20
_FILES_REMEMBERED = 1000
_MOST_OPEN = 4096
_TAIL, _MOST_TARGETS = 8192, 512


@dataclasses.dataclass(kw_only=True)
class Ledger:
    """Counts and checksums of parsed rows, which the same table has in any spelling."""

    run_rows: int = 0
    run_checksum: int = 0
    file_name: str = ""
    file_length: int = 0
    file_rows: int = 0
    file_checksum: int = 0
    openings: list[int] = dataclasses.field(default_factory=list)
    """The checksum of the first rows of each file."""
    open_rows: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 0)))
    """The rows after the last target. They are not counted yet, as a later file may fill them."""
    inherited: int = 0
    """How many of the open rows came from earlier files."""

    tail: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint32))
    """The checksum of each of the last rows."""
    targets: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint32))
    """The same of their targets alone. A migration leaves these where it cannot vouch for `tail`,
    and they are dropped once enough rows have come since."""
    closing: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 2)))
    """The time and the series of the rows at the latest time."""
    has_ties: bool = False
    """Whether two rows of one series have had the same time."""

    def begin(self, rows: Rows, name: str) -> int:
        """Turn to a file, and return how many of its rows have been taken in already."""
        opening, count = _opening(rows), self._seen_before(rows, name)
        if count:
            note(f"skipping the first {count:,} row(s), which were learned before")
            kept = 0 if count < rows.count else len(self.open_rows)
        else:
            (first,) = next(rows.blocks(1))
            kept = self.open_before(first)
            still_open = kept < len(self.open_rows) and np.isnan(first[TARGET])
            if opening in self.openings and not still_open:
                raise self._refusal("this table begins with rows that were learned before")
            if left := self.file_length - self.file_rows - len(self.open_rows) + self.inherited:
                note(f"the run was stopped with {left:,} rows of {self.file_name} still unlearned")
            self._refuse_second_row(rows)
        self.check_time(rows, count)
        if opening is not None and opening not in self.openings:
            self.openings = [*self.openings, opening][-_FILES_REMEMBERED:]
        self.file_name, self.file_length = name, rows.count
        self.file_rows, self.file_checksum = count, _checksum(rows, count)
        if replaced := len(self.open_rows) - kept:
            note(f"this table takes the place of the last {replaced:,} row(s), which had no target")
        self.open_rows, self.inherited = self.open_rows[:kept].reshape(kept, rows.width), kept
        return count

    def take(self, block: np.ndarray, schema: Schema) -> np.ndarray:
        """Add the file's next rows, and return the rows that are no longer open."""
        waiting = np.vstack([self.open_rows, block])
        answered = int(np.flatnonzero(~np.isnan(waiting[:, TARGET])).max(initial=-1)) + 1
        settled, self.open_rows = np.split(waiting, [max(answered, len(waiting) - _MOST_OPEN)])
        own, self.inherited = settled[self.inherited :], max(self.inherited - len(settled), 0)
        self.run_rows += len(settled)
        self.file_rows += len(own)
        self.run_checksum = zlib.crc32(settled.tobytes(), self.run_checksum)
        self.file_checksum = zlib.crc32(own.tobytes(), self.file_checksum)
        self.tail = np.append(self.tail, overlap.row_checksums(settled))[-_TAIL:]
        if len(self.targets):
            targets = np.append(self.targets, overlap.row_checksums(settled[:, TARGET]))
            self.targets = targets if len(targets) <= _MOST_TARGETS else targets[:0]
        if schema.time is not None and len(settled):
            moments = np.vstack([self.closing, _moments(settled, schema)])
            distinct = np.unique(moments, axis=0)
            self.has_ties |= len(distinct) < len(moments)
            self.closing = distinct[distinct[:, 0] == settled[-1, TIME]]
        return settled

    def check_time(self, rows: Rows, start: int) -> None:
        """The first new row must not be earlier than the last one that was learned."""
        if start < rows.count and (next(rows.blocks(1, start))[0, TIME] < self.closing[:, 0]).any():
            raise UserError(
                f"{rows.where(start)}, column {quote(rows.schema.time or '')}: this is earlier "
                "than the last row that was learned, and time cannot run backwards"
            )

    def open_before(self, first: np.ndarray) -> int:
        """How many of the open rows come before a file that has this first row."""
        inputs = np.r_[TIME, np.arange(len(first))[FEATURES]]
        for index, row in enumerate(self.open_rows):
            if np.array_equal(row[inputs], first[inputs], equal_nan=True):
                return index
        if len(self.open_rows) and first[TIME] < self.open_rows[-1, TIME]:
            return int(np.searchsorted(self.open_rows[:, TIME], first[TIME]))
        return len(self.open_rows)

    def _seen_before(self, rows: Rows, name: str) -> int:
        """How many of the table's first rows are the run's last ones."""
        timed, same_name = rows.schema.time is not None, name == self.file_name and name != "-"
        known = ((self.run_rows, self.run_checksum), (self.file_rows, self.file_checksum))
        for count, checksum in known:
            distinct = count >= _TELLING or same_name or timed
            if distinct and 0 < count <= rows.count and _checksum(rows, count) == checksum:
                return count
        if not self.run_rows:
            return 0
        pairs = [
            (tail, np.concatenate([overlap.row_checksums(b[:, part]) for b in rows.blocks(1024)]))
            for tail, part in ((self.tail, slice(None)), (self.targets, TARGET))
            if len(tail)
        ]
        shared = (overlap.shared_start(tail, table, timed=timed) for tail, table in pairs)
        count = next((own for own in shared if own and not self._is_later(rows, own - 1)), 0)
        if count == self.run_rows:  # with another checksum, so a row before the tail was edited
            raise self._refusal(f"the rows up to {rows.where(count - 1)} were learned before")
        for tail, table in pairs:
            if (row := overlap.first_copied(tail, table[count:])) is not None:
                raise self._refusal(f"rows from {rows.where(count + row)} on were learned before")
        return count

    def _is_later(self, rows: Rows, row: int) -> bool:
        """Whether a row comes after all that were learned, and so is new whatever its target."""
        return bool((next(rows.blocks(1, row))[0, TIME] > self.closing[:, 0]).any())

    def _refuse_second_row(self, rows: Rows) -> None:
        """Where every row has had a time of its own, one at the last time is a revision."""
        if self.has_ties or self.run_rows < _TELLING or not len(self.closing):
            return
        moments = _moments(next(rows.blocks(1024)), rows.schema)
        again = (moments[:, 0] == self.closing[0, 0]) & np.isin(moments[:, 1], self.closing[:, 1])
        if again.any():
            raise UserError(
                f"{rows.where(int(again.argmax()))}: a row with this time was learned before, and "
                "cannot be revised. Leave it out or, if it is a further row at that time, put the "
                "one that was learned above it"
            )

    def _refusal(self, finding: str) -> UserError:
        return UserError(
            f"{finding}, but the table is not the run's last rows with new ones added: it is "
            "older, cut short or edited. Give the new rows alone (the run has "
            f"{self.run_rows:,}), or start over"
        )


def _moments(block: np.ndarray, schema: Schema) -> np.ndarray:
    series = schema.series_of(block)
    return np.column_stack([block[:, TIME], np.zeros(len(block)) if series is None else series])


def _checksum(rows: Rows, count: int) -> int:
    checksum = 0
    for block in rows.blocks(1024, stop=count):
        checksum = zlib.crc32(block.tobytes(), checksum)
    return checksum


def _opening(rows: Rows) -> int | None:
    """None if the first rows are too few or too alike to tell a file by."""
    head = next(rows.blocks(_TELLING))
    varied = len({row.tobytes() for row in head}) == _TELLING
    return zlib.crc32(head.tobytes()) if varied else None
