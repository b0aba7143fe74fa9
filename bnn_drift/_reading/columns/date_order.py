"""Working out from a whole column whether 01/02/2024 is in January or February."""

import numpy as np
import pyarrow.compute as pc

from bnn_drift._reading.cells import Cell, Cells, flags
from bnn_drift._reading.columns import times
from bnn_drift._reading.columns.clocks import Clocks
from bnn_drift._reading.errors import UserError, note, quote
from bnn_drift._reading.options import DATE_ORDERS
from bnn_drift._reading.schema import Schema

_DAY = 86_400.0
# One reading must fit this many times better than another to cast doubt on it.
_CLEARLY = 3
OPEN_TO_DOUBT = f"{times.UNORDERED}|{times.AROUND_MONTH}"


class _Reading:
    """What the column's dates come to in one order."""

    def __init__(self) -> None:
        self.valid, self.runs_backwards = 0, False
        self.first, self.last = np.inf, -np.inf
        self._clocks = Clocks()
        self._elapsed, self._steps = 0.0, 0

    @property
    def pace(self) -> float | None:
        """The mean step within a series."""
        return self._elapsed / self._steps if self._steps else None

    def add(self, values: np.ndarray, series: np.ndarray | None) -> None:
        gaps, known = self._clocks.advance(values, series), values[np.isfinite(values)]
        self.valid += len(known)
        self.runs_backwards |= bool((gaps < 0).any())
        self.first, self.last = known.min(initial=self.first), known.max(initial=self.last)
        self._elapsed += gaps[gaps > 0].sum()
        self._steps += int((gaps > 0).sum())

    def misfit(self, latest: float, step: float) -> float:
        """By what factor these dates break the stride of a run."""
        gaps = [gap for gap in (self.first - latest, self.pace or 0) if gap > 0]
        ratios = [max(gap, _DAY) / max(step, _DAY) for gap in gaps]
        overdue = (latest - self.last) / max(step, _DAY)
        return max(1, overdue, *ratios, *(1 / ratio for ratio in ratios))


class DateOrder:
    def __init__(self) -> None:
        self._example: Cell | None = None
        self._readings = {order: _Reading() for order in DATE_ORDERS}
        self._differ: dict[tuple[str, str], Cell] = {}

    def add(self, cells: Cells, seconds: dict[str, np.ndarray], series: np.ndarray | None) -> None:
        """Take in some cells, and what they come to in each order."""
        unordered = flags(pc.match_substring_regex(cells.text, OPEN_TO_DOUBT))
        self._example = self._example or cells.first(unordered)
        for order, values in seconds.items():
            self._readings[order].add(values, series)
            for other in DATE_ORDERS:
                if cell := cells.first(unordered & (values != seconds[other])):
                    self._differ.setdefault((order, other), cell)

    def settle(self, schema: Schema) -> str | None:
        """The one order in which the dates exist and run forwards. None if any will do."""
        earlier, readings = schema.date_order, self._readings
        if self._example is None:
            return earlier
        most = max(reading.valid for reading in readings.values())
        possible = [order for order in DATE_ORDERS if readings[order].valid == most]
        orders = [order for order in possible if not readings[order].runs_backwards]
        if earlier is not None and earlier in possible:
            self._refuse_change(earlier, orders, schema)
            return earlier
        orders = orders or possible[:1]
        if most == 0:
            return orders[0]
        # Nobody writes dots with the month first, and a month's name leaves only the year open.
        text = self._example.text
        if orders[0] == "dmy" and ("." in text[:3] or text[3].isalpha()):
            self._doubt_year(orders)
            return "dmy"
        for other in orders[1:]:
            if cell := self._differ.get((orders[0], other)):
                raise _ambiguous(cell, orders)
        return orders[0] if len(orders) == 1 else None

    def _doubt_year(self, orders: list[str]) -> None:
        """24.01.02 most often has the day first, but not if that turns days into years."""
        cell = self._differ.get(("dmy", "ymd"))
        if cell is None or "ymd" not in orders:
            return
        usual, other = (self._readings[order].pace or _DAY for order in ("dmy", "ymd"))
        if usual > _CLEARLY * other:
            raise _ambiguous(cell, ["dmy", "ymd"])
        if other < _CLEARLY * usual:
            note(f"{quote(cell.text)} is read day first. For year first, use --date-order ymd")

    def _refuse_change(self, earlier: str, forwards: list[str], schema: Schema) -> None:
        """A later file keeps the run's order, unless it carries on better in another."""
        kept, latest, step = self._readings[earlier], schema.latest_time, schema.time_step
        for order in forwards:
            cell, rival = self._differ.get((earlier, order)), self._readings[order]
            if cell is None:
                continue
            if kept.runs_backwards or (
                latest is not None
                and step is not None
                and rival.last > latest
                and kept.misfit(latest, step) > _CLEARLY * rival.misfit(latest, step)
            ):
                raise cell.error(
                    f"fits the run better as {order} than as {earlier}, the order of its earlier "
                    f"dates: say which with --date-order {order} or --date-order {earlier}"
                )


def _ambiguous(cell: Cell, orders: list[str]) -> UserError:
    options = " or ".join(f"--date-order {order}" for order in orders)
    return cell.error(f"could be more than one date: say which with {options}")
