"""Dates written in digits alone. 202312 is a number too, but as one it is 89 from 202401."""

import pyarrow as pa
import pyarrow.compute as pc

from bnn_drift._reading.cells import Cell, Cells
from bnn_drift._reading.columns.numbers import Numbers
from bnn_drift._reading.errors import note, quote
from bnn_drift._reading.schema import SERIALS

_YEAR, _MONTH, _DAY = r"((?:19|20)\d\d)", "(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_WHOLE = r"(?:\.0+)?$"  # as a column of floats is saved
_PLAIN = "yyyymmdd"
# Each layout's pattern, and its rewriting as ISO 8601. Where several fit, the first is taken.
# The apostrophe marks a year that has yet to get its century.
_LAYOUTS = {
    _PLAIN: (rf"^({_YEAR}{_MONTH}{_DAY}(T?([01]\d|2[0-3])([0-5]\d){{0,2}}Z?)?){_WHOLE}", r"\1"),
    "yyyymm": (rf"^{_YEAR}{_MONTH}{_WHOLE}", r"\1-\2"),
    "yyyy.mm": (rf"^{_YEAR}\.{_MONTH}$", r"\1-\2"),
    "yymmdd": (rf"^(\d\d){_MONTH}{_DAY}{_WHOLE}", r"'\1-\2-\3"),
    "yyyyww": (rf"^{_YEAR}(0[1-9]|[1-4]\d|5[0-3]){_WHOLE}", r"\1-W\2"),
    "ddmmyyyy": (rf"^{_DAY}{_MONTH}{_YEAR}$", r"\3-\2-\1"),
    "mmddyyyy": (rf"^{_MONTH}{_DAY}{_YEAR}$", r"\3-\1-\2"),
}
_BY_ORDER = {"ymd": "yymmdd", "dmy": "ddmmyyyy", "mdy": "mmddyyyy"}
# Fewer numbers than this may fit the rarer layouts by chance.
_TELLING = 3
_YEAR_1990, _YEAR_2050 = 631_152_000, 2_524_608_000


def with_separators(text: pa.Array, layout: str) -> pa.Array:
    return pc.replace_substring_regex(text, *_LAYOUTS[layout])


class Layouts:
    """The layouts that fit every cell of a column."""

    def __init__(self) -> None:
        self.fitting = list(_LAYOUTS)
        self._example: Cell | None = None
        self._count = 0

    def add(self, cells: Cells) -> None:
        self._example = self._example or cells.first(cells.present)
        self._count += int(cells.present.sum())
        self.fitting = [
            layout
            for layout in self.fitting
            if pc.all(
                pc.match_substring_regex(cells.text, _LAYOUTS[layout][0]), min_count=0
            ).as_py()
        ]

    def settle(self, order: str | None) -> str | None:
        """The column's layout, or None if it does not hold such dates."""
        fitting, cell = self.fitting, self._example
        if cell is None or not fitting:
            return None
        if fitting[0] == _PLAIN:
            return _PLAIN
        if order is not None and _BY_ORDER[order] in fitting:
            return _BY_ORDER[order]
        if self._count < _TELLING and fitting[0] != "yyyymm":
            return None
        if fitting == ["ddmmyyyy", "mmddyyyy"]:
            raise cell.error(
                "could be more than one date: say which with --date-order dmy or --date-order mdy"
            )
        rival = ". For yymmdd, use --date-order ymd" if "yymmdd" in fitting[1:] else ""
        note(f"times such as {quote(cell.text)} are read as dates, {fitting[0]}{rival}")
        return fitting[0]


def serial_of(numbers: Numbers, *, keeps_units: bool) -> str | None:
    """The kind of serial number by which all of a column lies between 1990 and 2050, if any."""
    cell = numbers.first.get("value")
    for kind, (seconds, start) in SERIALS.items():
        first, last = (seconds * (own - start) for own in (numbers.least, numbers.most))
        if cell and "word" not in numbers.first and _YEAR_1990 <= first <= last < _YEAR_2050:
            looks = f"times such as {quote(cell.text)} look like {kind.capitalize()} dates"
            if keeps_units and seconds != 1:
                note(f"{looks}. With --time-unit they are plain numbers, and have no calendar")
                return None
            note(f"{looks}, and get their calendar. If they are not, see --calendar")
            return kind
    return None
