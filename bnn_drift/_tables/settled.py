"""The rows that a run with times has learned for good, remembered in a fixed space."""

import collections
import dataclasses

import numpy as np

from bnn_drift._reading import TARGET, TIME, Rows, Schema, UserError, note
from bnn_drift._tables.arrivals import WHOLE, checksums_of, count_ties, marks_of
from bnn_drift._tables.overlap import REMEMBERED, room_for


@dataclasses.dataclass(kw_only=True)
class Settled:
    run_rows: int = 0
    tail: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint32))
    """The checksums of the last of them."""
    forgotten: int | None = 0
    """The sum of those of all the rows before, unless a migration could not tell."""
    closing: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 4)))
    """`marks_of` those of the latest time."""
    ties: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 3), int))
    """As from `count_ties`."""

    @property
    def last_time(self) -> float:
        return float(self.closing[:, TIME].max(initial=-np.inf))

    def settle(self, block: np.ndarray, schema: Schema) -> None:
        self.run_rows += len(block)
        new, room = marks_of(block, schema), room_for(schema, REMEMBERED)
        tail = np.append(self.tail, new[:, WHOLE].astype(np.uint32))
        dropped, self.tail = np.split(tail, [max(len(tail) - room, 0)])
        if self.forgotten is not None:
            self.forgotten = (self.forgotten + sum(dropped.tolist())) % 2**32
        marks = np.vstack([self.closing, new])
        self.ties = count_ties(marks, schema, self.ties) - count_ties(self.closing, schema)
        self.closing = marks[marks[:, TIME] == marks[:, TIME].max(initial=-np.inf)][-room:]

    def recognise(self, rows: Rows) -> tuple[int, collections.Counter[int]]:
        """Count a table's rows before the last time, which must all have come before.

        Also returns the checksums of the remembered rows that were not among them.
        """
        (oldest, edge), unclaimed = self._find_oldest(rows), collections.Counter(self.tail.tolist())
        row = older = total = 0
        for block in rows.blocks(stop=max(rows.before(self.last_time), oldest)):
            for own, checksum in zip(block, checksums_of(block, rows.schema).tolist(), strict=True):
                if row >= oldest and unclaimed[checksum]:
                    unclaimed[checksum] -= 1
                elif row < oldest or own[TIME] == edge:
                    older, total = older + 1, (total + checksum) % 2**32
                elif not np.isnan(own[TARGET]):
                    raise UserError(
                        f"{rows.where(row, rows.schema.time)}: this is earlier than the last row "
                        "that was learned, and is not a row that the run remembers: it is "
                        "corrected, late or too old. Give the new rows alone, or start over"
                    )
                row += 1
        count = self.run_rows - len(self.tail)
        if older > count or (older == count and self.forgotten not in (None, total)):
            raise UserError(
                f"the rows up to {rows.where(max(oldest - 1, 0))} are not those that were learned "
                f"before: some are added or edited. Give the new rows alone (the run has "
                f"{self.run_rows:,}), or start over"
            )
        if older and (older < count or self.forgotten is None):
            note(f"the first {older:,} row(s) are too old to check, and are taken to be unchanged")
        return row, unclaimed

    def _find_oldest(self, rows: Rows) -> tuple[int, float]:
        """Where the table reaches the remembered rows, and at what time, if some are forgotten."""
        before, until, done = rows.before(self.last_time), rows.until(self.last_time), 0
        if self.run_rows == len(self.tail):
            return 0, np.nan
        if not len(self.tail) and 0 < before < until:  # a migration left only the last time
            return self.run_rows if before < self.run_rows <= until else before + 1, np.nan
        for block in rows.blocks(stop=until):
            for index in np.flatnonzero(np.isin(checksums_of(block, rows.schema), self.tail[:1])):
                return done + int(index), block[index, TIME]
            done += len(block)
        return 0, np.nan
