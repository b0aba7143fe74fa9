"""The days that a country's calendar, or the user's list, marks as holidays."""

import datetime
import functools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from bnn_drift._reading import UserError, quote

_COUNTRY = re.compile(r"([A-Za-z][A-Za-z ]+)(?:[-/_](.+))?")


def checked_holidays(value: Any) -> str | list[str]:
    """A country's code, with its region's, or else sorted ISO dates."""
    if (isinstance(value, str) and value.lower() in ("none", "false", "")) or value is False:
        return []
    if isinstance(value, str) and _COUNTRY.fullmatch(value.strip()):
        calendar = _calendar(value.strip())
        return "-".join(filter(None, [calendar.country, calendar.subdiv]))
    if getattr(value, "expand", False) and getattr(value, "country", None):
        # A calendar of the holidays package lists only the years that it has been asked about.
        return "-".join(filter(None, [value.country, value.subdiv]))
    is_many = isinstance(value, Iterable) and not isinstance(value, str)
    return sorted({_day(own) for own in (value if is_many else str(value).strip(", ").split(","))})


def _day(value: Any) -> str:
    try:
        return datetime.datetime.fromisoformat(str(value).strip()).date().isoformat()
    except ValueError:
        raise UserError(
            f"{quote(str(value))} is neither a country's code, as in DE or US-CA, nor a date, as "
            "in 2024-12-24"
        ) from None


@functools.cache
def _calendar(name: str) -> Any:
    import holidays  # late, as few programs need it

    country, region = _COUNTRY.fullmatch(name).groups()  # type: ignore[union-attr]
    code = country.upper() if len(country) <= 3 else country.title().replace(" ", "")
    try:
        return holidays.country_holidays(code, subdiv=region and region.upper(), language="en_US")
    except NotImplementedError:
        raise UserError(
            f"{quote(name)} is no country or region that the holidays package knows: give an ISO "
            "code, as in DE or US-CA, or a list of dates"
        ) from None


def holidays_in(choice: str | list[str], first: int, last: int) -> tuple[np.ndarray, list[str]]:
    """The holidays, as sorted days since 1970, and their names. It has all from first to last."""
    named = dict.fromkeys(choice, "")
    if isinstance(choice, str):
        ends = np.clip([first, last + 1], -700_000, 2_900_000).astype("datetime64[D]").tolist()
        named = {day: _calendar(choice)[day] for day in _calendar(choice)[slice(*ends)]}
    return np.array(list(named), "datetime64[D]").astype(int), list(named.values())
