"""Which rows a run with times has taken in. A row is known by its series and its time."""

import dataclasses

import numpy as np

from bnn_drift._reading import TARGET, TIME, Rows, Schema, UserError, note, quote
from bnn_drift._tables.arrivals import INPUTS, SERIES, Arrivals, marks_of
from bnn_drift._tables.overlap import MOST_OPEN, answered, room_for
from bnn_drift._tables.settled import Settled

_PATIENCE = 31
"""For how many of the table's times a missing row or target is waited for."""


@dataclasses.dataclass(kw_only=True)
class Timetable(Settled):
    open_rows: np.ndarray
    """The rows from the first time for which a later table may yet bring something."""
    file_name: str = ""
    awaited: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 0)))
    """The next row of that file, until all of it has been taken in."""

    def begin(self, rows: Rows, name: str) -> tuple[int, np.ndarray]:
        """Turn to a table, and bring those of its rows that belong there among the open ones.

        Returns where `take` is to go on in it, and which of its rows each open one is, or -1.
        """
        if len(self.awaited):
            self._refuse_leaving_rows(rows)
        passed, unclaimed = self.recognise(rows)
        start = rows.until(self.open_rows[:, TIME].max(initial=self.last_time))
        arrivals = Arrivals(rows, passed, start, self.open_rows)
        self.open_rows, sources = arrivals.merge(self.closing, unclaimed, self.ties)
        if skipped := start - int((sources >= 0).sum()):
            is_mixed = rows.until(self.open_rows[sources >= 0, TIME].min(initial=np.inf)) < skipped
            first = "" if is_mixed else "the first "
            note(f"skipping {first}{skipped:,} row(s), which were learned before")
        self.file_name, self.awaited = name, rows.between(start, start + 1)
        return start, sources

    def take(self, block: np.ndarray, schema: Schema, following: np.ndarray) -> np.ndarray:
        """Add the table's next rows, and return the rows that are no longer open."""
        waiting, self.awaited = np.vstack([self.open_rows, block]), following
        cut = max(self._count_final(waiting, schema), len(waiting) - room_for(schema, MOST_OPEN))
        settled, self.open_rows = np.split(waiting, [cut])
        self.settle(settled, schema)
        return settled

    def open_before(self, rows: Rows) -> int:
        """How many of the open rows come before a table that is to follow the last target."""
        first, times = next(rows.blocks(1))[0, TIME], self.open_rows[:, TIME]
        if first < times[: answered(self.open_rows)].max(initial=self.last_time):
            raise UserError(
                f"{rows.where(0, rows.schema.time)}: this is earlier than the last row that was "
                "learned, and time cannot run backwards"
            )
        return int(np.searchsorted(times, first))

    def _count_final(self, waiting: np.ndarray, schema: Schema) -> int:
        """How many rows come before the first recent time that lacks a target or a series."""
        times, last = waiting[:, TIME], answered(waiting)
        if not last:
            return 0
        seen = np.append(self.closing[:, TIME], times[:last])
        series = np.append(self.closing[:, SERIES], schema.series_of(waiting[:last]))
        recent = np.unique(seen)[-_PATIENCE - 1 :][0]
        gap = times[np.isnan(waiting[:, TARGET]) & (times >= recent)].min(initial=np.inf)
        latest = np.array([*dict(zip(series.tolist(), seen.tolist(), strict=True)).values()])
        silent = latest[(latest >= recent) & (latest < seen[-1])].min(initial=np.inf)
        return int(min(np.searchsorted(times, gap), np.searchsorted(times, silent, "right")))

    def _refuse_leaving_rows(self, rows: Rows) -> None:
        """The rest of a table that was cut off would be late once a later one had been learned."""
        schema, (mark,) = rows.schema, marks_of(self.awaited, rows.schema)
        own = rows.between(rows.before(mark[TIME]), rows.until(mark[TIME]))
        same = marks_of(own, schema) == mark
        if (same[:, SERIES] & (same[:, INPUTS] | np.isnan(own[:, TARGET]))).any():
            return
        when = str(schema.as_given(mark[TIME]))
        if schema.shows_dates:
            moment = np.datetime64(round(mark[TIME] * 1e6), "us")
            when = np.datetime_as_string(moment, "auto") + " UTC" * (schema.zone is not None)
        series = f" of {quote(schema.series[int(mark[SERIES])])}" if schema.group else ""
        raise UserError(
            f"the run was stopped in {self.file_name}, and this table lacks its next row, that"
            f"{series} at {when}. Give that table again first. To go on without its other rows, "
            "add this one with an empty target"
        )
