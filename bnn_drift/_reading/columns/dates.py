"""A column as dates: in each order and layout that it may have, and with its time zone."""

import dataclasses

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from bnn_drift._reading.cells import Cells
from bnn_drift._reading.columns import times
from bnn_drift._reading.columns.date_order import OPEN_TO_DOUBT, DateOrder
from bnn_drift._reading.columns.digits import Layouts, with_separators
from bnn_drift._reading.options import DATE_ORDERS
from bnn_drift._reading.schema import Schema


class Dates:
    def __init__(self, schema: Schema) -> None:
        self._schema, self.order, self.layouts = schema, DateOrder(), Layouts()
        self.zone: str | None = None
        """The name of a typed column's zone."""
        self.last_offset: str | None = None

    def add(
        self, cells: Cells, series: np.ndarray | None, *, has_words: bool
    ) -> dict[str, np.ndarray]:
        """The seconds since 1970 by each reading, and as "offset" those from UTC, or NaN."""
        schema = self._schema
        if cells.is_dated:
            self.layouts.fitting, zone = [], cells.array.type.tz
            self.zone = zone if zone and zone[0] not in "+-" else None
            offsets = np.nan * cells.values if zone is None else offsets_in(zone, cells.values)
            return self._with(offsets, {"date": cells.values})
        if not schema.dated:
            self.layouts.add(cells)
        layouts = [schema.date_digits] if schema.shows_dates else self.layouts.fitting
        if schema.dated and not schema.shows_dates:
            layouts = []
        if not (has_words or layouts):
            return {}
        text, offsets = times.without_offsets(cells.text)

        def read(order: str, layout: str | None = None) -> np.ndarray:
            spelled = text if layout is None else with_separators(text, layout)
            return times.seconds(spelled, order, schema.latest_time) - np.nan_to_num(offsets)

        if pc.any(pc.match_substring_regex(text, OPEN_TO_DOUBT)).as_py():
            found = {order: read(order, next(iter(layouts), None)) for order in DATE_ORDERS}
            self.order.add(dataclasses.replace(cells, array=text), found, series)
            return self._with(offsets, found | {"date": found["dmy"]})
        return self._with(offsets, {own or "date": read("dmy", own) for own in layouts or [None]})

    def _with(self, offsets: np.ndarray, found: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if not len(given := offsets[~np.isnan(offsets)]):
            return found
        hours, minutes = divmod(round(abs(given[-1]) / 60), 60)
        self.last_offset = f"{'-' if given[-1] < 0 else '+'}{hours:02}:{minutes:02}"
        return found | {"offset": offsets}


def offsets_in(zone: str, seconds: np.ndarray) -> np.ndarray:
    """How far a zone's clocks are ahead of UTC at these moments. NaN stays."""
    moments = _moments(seconds)
    local = moments.tz_localize("UTC").tz_convert(zone).tz_localize(None)
    return (local - moments).total_seconds().to_numpy()


def offsets_at_local(zone: str, seconds: np.ndarray) -> np.ndarray:
    """The same at these times of its own clocks, and NaN for one that they skip or show twice."""
    local = _moments(seconds)
    moments = local.tz_localize(zone, ambiguous="NaT", nonexistent="NaT").tz_convert(None)
    return (local - moments).total_seconds().to_numpy()


def _moments(seconds: np.ndarray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.floor(seconds).astype("datetime64[s]"))
