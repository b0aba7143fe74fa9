"""The time column, by the reading that was chosen for it."""

from collections.abc import Iterator, Mapping

import numpy as np

from bnn_drift._reading.columns.clocks import Clocks
from bnn_drift._reading.columns.column import Readings
from bnn_drift._reading.columns.dates import offsets_at_local, offsets_in
from bnn_drift._reading.options import Format
from bnn_drift._reading.scan import Scan
from bnn_drift._reading.schema import SERIALS, Schema

_YEAR = 365.25 * 86_400


class Timeline:
    def __init__(
        self, scan: Scan, schema: Schema, spelling: Format, marks: Mapping[str, str]
    ) -> None:
        column = scan.named(schema.time)
        self._scan, self._schema, self._name = scan, schema, column.name
        self._mark, self.zone = marks.get(column.name), column.dates.zone
        # In a run's first table, a time with no offset is in UTC. Later it is in the run's zone.
        self._assumed = None if schema.latest_time is None else schema.zone
        if schema.dated:
            schema.date_order = spelling.date_order or column.dates.order.settle(schema)
        self._is_named = schema.zone is not None and schema.zone[0] not in "+-"
        if schema.zone is not None and not self._is_named:
            schema.zone = column.dates.last_offset or schema.zone

    def of(self, rows: np.ndarray, found: Mapping[str, Readings]) -> list[np.ndarray]:
        """Some rows' times and, if the run has a zone, their offsets from UTC."""
        schema, own = self._schema, found[self._name]
        if self._mark is not None and not schema.dated:
            return [own[self._mark]]
        if self._mark is not None:
            seconds, start = SERIALS[schema.date_digits or ""]
            times = seconds * (own[self._mark] - start)
            return [times if seconds == 1 else np.round(times, 3)]
        choices = (schema.date_digits, schema.date_order, "date", "yyyymmdd")
        times = next((own[key] for key in choices if key in own), np.nan * rows)
        self._refuse(
            rows[np.isnan(times)],
            "is not a date that can be read. Write it like 2024-01-31 13:45:00+01:00, "
            "or see --date-order",
        )
        if schema.zone is None:
            return [times]
        offsets = own.get("offset", np.nan * rows)
        if self._assumed is not None and (is_bare := np.isnan(offsets)).any():
            offsets = np.where(is_bare, offsets_at_local(self._assumed, times), offsets)
            problem = f"is skipped or repeated by the clocks of {schema.zone}: add its offset"
            self._refuse(rows[np.isnan(offsets)], problem)
            times = times - is_bare * offsets
        return [times, offsets_in(schema.zone, times) if self._is_named else np.nan_to_num(offsets)]

    def with_labels(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """The rows' numbers, their times, and the numbers of their series' spellings."""
        group = self._schema.group
        for rows, found in self._scan.chunks():
            yield rows, self.of(rows, found)[0], None if group is None else found[group]["label"]

    def check(self, series: np.ndarray | None) -> bool:
        """Refuse time that runs backwards in a series. Says whether it never does in the table."""
        within, overall, is_in_order, schema = Clocks(), Clocks(), True, self._schema
        latest = schema.latest_time
        for rows, times, labels in self.with_labels():
            steps = within.advance(times, None if series is None else series[labels])
            if (steps < 0).any():
                self._refuse(rows[steps < 0], _backwards(schema, np.nanmin(steps)))
            is_in_order &= not (overall.advance(times, None) < 0).any()
            last, steps = float(times.max()), steps[steps > 0]
            latest = last if latest is None else latest
            if schema.time_step is None and (len(steps) or last > latest):
                schema.time_step = float(np.median(steps)) if len(steps) else last - latest
            latest = max(latest, last)
        schema.latest_time = latest
        return is_in_order

    def _refuse(self, rows: np.ndarray, problem: str) -> None:
        self._scan.refuse(self._name, rows, problem)


def _backwards(schema: Schema, step: float) -> str:
    within = "" if schema.group is None else " in its series"
    problem = f"is earlier than the row before it{within}, and time cannot run backwards"
    if schema.dated and 90 < -step / _YEAR < 100:
        return f"{problem}. Years of two digits are read within one century: write them in full"
    several = ". If the table holds several series, see --group" if schema.group is None else ""
    return (
        f"{problem}: sort the rows, oldest first. If the clocks went back, write times in UTC or "
        f"with their offset{several}"
    )
