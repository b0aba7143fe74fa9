"""Dates and times in their common spellings, as seconds since 1970."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bnn_drift._reading.cells import flags

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_REST = r"([ T,].*)?$"
# Three numbers, or two around a month's name, whose order the cell does not give away.
UNORDERED = r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)" + _REST
AROUND_MONTH = rf"(?i)^(\d\d)([-/.]{_MONTH}[-/.])(\d\d)([ ,].*)?$"
_YEAR_FIRST = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)" + _REST
_WEEKDAY = "(?:[a-z]{3,9},? )?"
_BEFORE_YEAR = rf"(?:{_DAY}[- /.]+{_MONTH}[- /.,]+|{_MONTH} +{_DAY},? +)"
_NAMED = (
    rf"(?i)^{_WEEKDAY}({_BEFORE_YEAR}(\d{{4}}|\d\d)([ ,].*)?|{_MONTH} +\d\d? [\d:]{{8}} \d{{4}})$"
)
_YEAR_MONTH = r"^\d{4}-\d\d$"
_DATE = "|".join(f"({pattern})" for pattern in (UNORDERED, _YEAR_FIRST, _YEAR_MONTH, _NAMED))
_CLOCK = r"^(\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AaPp][Mm])?)$"
_ZONED = (
    r"^(?P<local>.*?(?::\d\d|T\d+|\d{10}|[AaPp][Mm])(?:[.,]\d+)?) ?"
    r"(?:Z|UTC|GMT|(?:UTC|GMT)?(?P<sign>[+-])(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?)$"
)

# Each spelling is rewritten to ISO 8601, which pandas parses quickly and without guessing.
_REORDERED = {"dmy": r"\3-\2-\1\4", "mdy": r"\3-\1-\2\4", "ymd": r"\1-\2-\3\4"}
_YEAR_2050 = pd.Timestamp("2050").timestamp()
_TO_ISO = (
    (r"^(\d{4})(\d\d)(\d\d)T?(\d\d)(\d\d)", r"\1-\2-\3T\4:\5"),
    (r"^(\d{4})(\d\d)(\d\d)T?(\d\d)$", r"\1-\2-\3T\4:00"),
    (r"(T\d\d:\d\d)(\d\d)", r"\1:\2"),
    (_YEAR_FIRST, r"\1-\2-\3\4"),
    (r"^(\d\d?)[/.](\d{4})$", r"\2-\1"),
    (r"^(\d{4})[/.M](\d\d?)$", r"\1-\2"),
    (rf"(?i)^({_MONTH})[- ](\d{{4}})$", r"1 \1 \2"),
    *((rf"^(\d{{4}})[- ]?[Qq]{q + 1}$", rf"\1-{3 * q + 1:02}") for q in range(4)),
    (r"^(\d{4})-?W(\d\d)$", r"\1-W\2-1"),
    (_CLOCK, r"1970-01-01 \1"),
    (r"(:\d\d),(\d)", r"\1.\2"),
    ("[\u00a0\u202f]", " "),
)
_STYLES = {
    "ISO8601": r"^\d{4}(-\d|\d{4}$)",
    "mixed": rf"({_NAMED})|(?i)^\d{{4}}-(0?\d|1[0-2])-.*[ap]m",
    "%G-W%V-%u": r"^\d{4}-W\d\d-\d$",
}


def looks_like_date(text: pa.Array) -> np.ndarray:
    return flags(pc.match_substring_regex(text, _DATE))


def without_offsets(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The local times, and their offsets from UTC in seconds, or NaN.

    Left to itself, pandas 2 gives a time with no offset that of the time before it.
    """
    if not pc.any(has_offset := pc.match_substring_regex(text, _ZONED)).as_py():
        return text, np.full(len(text), np.nan)
    parts = pc.extract_regex(text, _ZONED)
    hours, minutes = (
        pc.utf8_lpad(pc.struct_field(parts, name), 1, "0").cast(pa.float64())
        for name in ("hours", "minutes")
    )
    seconds = pc.add(pc.multiply(hours, 3600), pc.multiply(minutes, 60))
    offsets = seconds.to_numpy(zero_copy_only=False)
    is_west = flags(pc.equal(pc.struct_field(parts, "sign"), "-"))
    local = pc.if_else(has_offset, pc.struct_field(parts, "local"), text)
    return local, np.where(is_west, -offsets, offsets)


def seconds(text: pa.Array, order: str, latest: float | None) -> np.ndarray:
    """NaN for a cell that is no date. `latest` is the last time that the run has had."""
    if pc.all(pc.match_substring_regex(text, r"^\d{4}-\d\d-\d\d[-+T :.\d]*Z?$")).as_py():
        return _by_pandas(text.to_numpy(zero_copy_only=False), "ISO8601")
    rewritings = [(UNORDERED, _REORDERED[order])]
    if order == "ymd":
        rewritings.append((AROUND_MONTH, r"\3\2\1\4"))
    has_passed_2049 = latest is not None and latest >= _YEAR_2050
    rewritings += _in_century("[0-4]", 20) + _in_century("[5-9]", 20 if has_passed_2049 else 19)
    for pattern, replacement in (*rewritings, *_TO_ISO):
        text = pc.replace_substring_regex(text, pattern, replacement)
    strings = text.to_numpy(zero_copy_only=False)
    values = np.full(len(text), np.nan)
    # Only whole dates go on, or pandas would fill in what is missing from today's.
    for style, pattern in _STYLES.items():
        if (chosen := flags(pc.match_substring_regex(text, pattern))).any():
            values[chosen] = _by_pandas(strings[chosen], style)
    return values


def _in_century(decades: str, century: int) -> list[tuple[str, str]]:
    """Rewritings of two-digit years. Left to itself, pandas picks the century by today's date."""
    return [
        (rf"^'?({decades}\d-\d)", rf"{century}\1"),
        (rf"(?i)^({_WEEKDAY}{_BEFORE_YEAR})({decades}\d)([ ,].*)?$", rf"\1{century}\2\3"),
    ]


def _by_pandas(strings: np.ndarray, style: str) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        stamps = pd.to_datetime(strings, format=style, utc=True, errors="coerce")
    microseconds = stamps.tz_localize(None).to_numpy().astype("datetime64[us]")
    return np.where(np.isnat(microseconds), np.nan, microseconds.astype(np.int64) / 1e6)
