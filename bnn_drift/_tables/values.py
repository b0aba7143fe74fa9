"""The values that options may take, whether typed on the command line or given in Python."""

import codecs
import datetime
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from bnn_drift._reading import DATE_ORDERS, UserError
from bnn_drift._tables.holiday_calendar import checked_holidays
from bnn_drift._tables.settings import (
    COVARIANCES,
    CYCLES,
    DRIFT_RULES,
    LIKELIHOODS,
    MAX_HORIZON,
    MAX_LAG,
    MAX_LAGS,
)

_SECONDS = {"": 1, "s": 1, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_OFF = ("none", "false", "0")


def whole(least: int, most: int = 2**31 - 1) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        text = str(value)
        if not (text.strip().isdecimal() and least <= int(text) <= most):
            raise UserError(f"{value!r} is not a whole number, {least} to {most}")
        return int(text)

    return convert


def _one_of(choices: Sequence[str]) -> Callable[[Any], str]:
    def convert(value: Any) -> str:
        word = str(value).strip().lower().replace("-", "_")
        if word not in choices:
            raise UserError(f"{value!r} is not one of {', '.join(choices)}")
        return word

    return convert


def _entries(value: Any) -> list[Any]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return str(value).removesuffix(",").split(",")


def _widths(value: Any) -> list[int]:
    return [] if str(value) == "0" else list(map(whole(1, 4096), _entries(value)))


def _lags(value: Any) -> str | int | list[int]:
    """A single number is a count of recent lags, which `as_lags` places behind the horizon."""
    text = str(value).lower()
    if text in _OFF:
        return []
    if text in ("auto", "true"):
        return "auto"
    if text.isdecimal():
        return whole(1, MAX_LAGS)(value)
    lags = sorted(set(map(whole(1, MAX_LAG), _entries(value))))
    if len(lags) > MAX_LAGS:
        raise UserError(f"{len(lags):,} lags are past the limit of {MAX_LAGS}")
    return lags


def as_lags(lags: str | int | list[int], horizon: int) -> str | list[int]:
    if isinstance(lags, int):
        return list(range(horizon, horizon + lags))
    if isinstance(lags, list) and lags and lags[0] < horizon:
        raise UserError(
            f"a lag of {lags[0]} is not known {horizon} steps ahead: no entry of --lags may be "
            "less than --horizon"
        )
    return lags


def _calendar(value: Any) -> str | list[str]:
    text = str(value).lower()
    if text in ("auto", "true"):
        return "auto"
    named = set() if text in _OFF else set(map(_one_of(CYCLES), _entries(value)))
    return [cycle for cycle in CYCLES if cycle in named]


def _likelihood(value: Any) -> str:
    return _one_of(["auto", *(name for names in LIKELIHOODS.values() for name in names)])(value)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _drift(value: Any) -> str | float:
    if str(value) in DRIFT_RULES:
        return str(value)
    if not 0 <= _number(str(value)) <= 1:
        raise UserError(f"{value!r} is neither {', '.join(DRIFT_RULES)} nor a gamma in [0, 1]")
    return float(value)


def _span(value: Any) -> float:
    text = str(value.total_seconds() if isinstance(value, datetime.timedelta) else value)
    match = re.fullmatch(r"(.*?) ?(s|min|h|d|w|)", text.lower())
    if not (match and 0 < _number(match[1]) < math.inf):
        raise UserError(
            f"{value!r} is not a positive number, alone or followed by s, min, h, d or w"
        )
    return float(match[1]) * _SECONDS[match[2]]


def _delimiter(value: Any) -> str:
    names = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
    character = names.get(str(value), str(value))
    if len(character) != 1 or not character.isascii() or character in '"\r\n':
        raise UserError(f"{value!r} is not one ASCII character, tab or space")
    return character


def _decimal(value: Any) -> str:
    mark = {"point": ".", "dot": ".", "comma": ","}.get(str(value), str(value))
    if mark not in (".", ","):
        raise UserError(f"{value!r} is neither point nor comma")
    return mark


def _encoding(value: Any) -> str:
    try:
        "a".encode(str(value))
    except LookupError:
        raise UserError(f"{value!r} is not a known text encoding") from None
    return codecs.lookup(str(value)).name


CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "task": _one_of(list(LIKELIHOODS)),
    "lags": _lags,
    "calendar": _calendar,
    "holidays": checked_holidays,
    "horizon": whole(1, MAX_HORIZON),
    "hidden": _widths,
    "likelihood": _likelihood,
    "drift": _drift,
    "covariance": _one_of(COVARIANCES),
    "batch_size": whole(1, 65_536),
    "time_unit": _span,
    "seed": whole(0),
    "delimiter": _delimiter,
    "decimal": _decimal,
    "date_order": _one_of(DATE_ORDERS),
    "encoding": _encoding,
    "sheet": str,
    "header_line": whole(1),
}
"""Each takes its own results unchanged."""


def checked(options: dict[str, Any]) -> dict[str, Any]:
    """The options that are set, each in its plain form."""
    found = {name: value for name, value in options.items() if value is not None}
    for name in CONVERTERS.keys() & found.keys():
        try:
            found[name] = CONVERTERS[name](found[name])
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
    return found
