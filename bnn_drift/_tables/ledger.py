"""Which rows a run without times has taken in. Only their order can tell them apart."""

import dataclasses
import zlib

import numpy as np

from bnn_drift._reading import TARGET, Rows, Schema, UserError, note
from bnn_drift._tables import overlap
from bnn_drift._tables.overlap import MOST_OPEN, REMEMBERED, answered

# Fewer rows than this could be the same as earlier ones by chance.
_TELLING = 20
_FILES_REMEMBERED = 1000
_MOST_TARGETS = 512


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

    def begin(self, rows: Rows, name: str) -> tuple[int, np.ndarray]:
        """As `Timetable.begin`. None of the open rows is yet from this table."""
        opening, count = _opening(rows), self._seen_before(rows, name)
        if count:
            note(f"skipping the first {count:,} row(s), which were learned before")
            kept = 0 if count < rows.count else len(self.open_rows)
        else:
            (first,) = next(rows.blocks(1))
            kept = self.open_before(rows)
            still_open = kept < len(self.open_rows) and np.isnan(first[TARGET])
            # A run may have been stopped in this very file, before it had learned a row of it.
            is_begun = self.file_rows > 0 or [opening] != self.openings[-1:]
            if opening in self.openings and is_begun and not still_open:
                raise self._refusal("this table begins with rows that were learned before")
            left = self.file_length - self.file_rows - len(self.open_rows) + self.inherited
            if left and is_begun:
                note(f"the run was stopped with {left:,} rows of {self.file_name} still unlearned")
        if opening is not None and opening not in self.openings:
            self.openings = [*self.openings, opening][-_FILES_REMEMBERED:]
        self.file_name, self.file_length = name, rows.count
        self.file_rows, self.file_checksum = count, _checksum(rows, count)
        if replaced := len(self.open_rows) - kept:
            note(f"this table takes the place of the last {replaced:,} row(s), which had no target")
        self.open_rows, self.inherited = self.open_rows[:kept].reshape(kept, rows.width), kept
        return count, np.full(kept, -1)

    def take(self, block: np.ndarray, _schema: Schema, _following: np.ndarray) -> np.ndarray:
        """Add the file's next rows, and return the rows that are no longer open."""
        waiting = np.vstack([self.open_rows, block])
        cut = max(answered(waiting), len(waiting) - MOST_OPEN)
        settled, self.open_rows = np.split(waiting, [cut])
        own, self.inherited = settled[self.inherited :], max(self.inherited - len(settled), 0)
        self.run_rows += len(settled)
        self.file_rows += len(own)
        self.run_checksum = zlib.crc32(settled.tobytes(), self.run_checksum)
        self.file_checksum = zlib.crc32(own.tobytes(), self.file_checksum)
        self.tail = np.append(self.tail, overlap.row_checksums(settled))[-REMEMBERED:]
        if len(self.targets):
            targets = np.append(self.targets, overlap.row_checksums(settled[:, TARGET]))
            self.targets = targets if len(targets) <= _MOST_TARGETS else targets[:0]
        return settled

    def open_before(self, rows: Rows) -> int:
        """How many of the open rows come before a table."""
        inputs = next(rows.blocks(1))[0, TARGET + 1 :]
        for index, row in enumerate(self.open_rows):
            if np.array_equal(row[TARGET + 1 :], inputs, equal_nan=True):
                return index
        return len(self.open_rows)

    def _seen_before(self, rows: Rows, name: str) -> int:
        """How many of the table's first rows are the run's last ones."""
        same_name = name == self.file_name and name != "-"
        known = ((self.run_rows, self.run_checksum), (self.file_rows, self.file_checksum))
        for count, checksum in known:
            distinct = count >= _TELLING or same_name
            if distinct and 0 < count <= rows.count and _checksum(rows, count) == checksum:
                return count
        if not self.run_rows:
            return 0
        pairs = [
            (tail, np.concatenate([overlap.row_checksums(b[:, part]) for b in rows.blocks(1024)]))
            for tail, part in ((self.tail, slice(None)), (self.targets, TARGET))
            if len(tail)
        ]
        count = next(filter(None, (overlap.shared_start(tail, table) for tail, table in pairs)), 0)
        if count == self.run_rows:  # with another checksum, so a row before the tail was edited
            raise self._refusal(f"the rows up to {rows.where(count - 1)} were learned before")
        for tail, table in pairs:
            if (row := overlap.first_copied(tail, table[count:])) is not None:
                raise self._refusal(f"rows from {rows.where(count + row)} on were learned before")
        return count

    def _refusal(self, finding: str) -> UserError:
        return UserError(
            f"{finding}, but the table is not the run's last rows with new ones added: it is "
            "older, cut short or edited. Give the new rows alone (the run has "
            f"{self.run_rows:,}), or start over"
        )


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
