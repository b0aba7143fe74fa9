"""How the user says a table is to be read, and the limits on it."""

import dataclasses
from collections.abc import Iterable

MAX_COLUMNS = 2_000
MAX_CATEGORIES = 1_000
MAX_SERIES = 100_000
MAX_CLASSES = 100
MAX_LINE = 1_000_000
DATE_ORDERS = ("dmy", "mdy", "ymd")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Format:
    """How one file is spelled. None means that the file is to tell."""

    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    header_line: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _make_text(self, "missing")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Roles:
    """What the columns are for."""

    target: str
    task: str | None = None
    time: str | None = None
    group: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    has_time_unit: bool = False
    """Whether the user has given a span in the units of the time column."""

    def __post_init__(self) -> None:
        _make_text(self, "ignore", "categorical", "classes")
        for field in ("target", "time", "group"):
            if (name := getattr(self, field)) is not None:
                object.__setattr__(self, field, str(name))


def _make_text(options: Format | Roles, *fields: str) -> None:
    """Python callers name columns and values as their frames do, with numbers too."""
    for field in fields:
        given = getattr(options, field)
        entries = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
        object.__setattr__(options, field, tuple(map(str, entries)))
