"""Columns of text that must not pass for categories: dates, identifiers, numbers with units."""

import re
from collections.abc import Collection

from bnn_drift._reading.columns.column import Column
from bnn_drift._reading.errors import UserError, quote
from bnn_drift._reading.options import MAX_CATEGORIES

_AMOUNT = r"(?P<amount>[-+]?\d(?:[\d.,' ]*\d)?)"
_UNIT_AFTER = re.compile(rf"[-+]?[^\w\s]? ?{_AMOUNT} ?(?P<unit>[^\d\s.,:-]\D{{0,8}}[23]?)")
# Without its cents, an amount of money cannot be told from a name such as Room 12.
_UNIT_BEFORE = re.compile(r"[-+]?(?P<unit>[^\d\s]{1,4}) ?(?P<amount>-?\d[\d.,' ]*[.,]\d\d)")
_MAGNITUDES = {"k", "m", "b", "bn", "mn", "mm", "mio", "mrd", "tsd", "million", "billion"}


def check_categories(column: Column, *, declared: bool) -> None:
    name, distinct = quote(column.name), len(column.labels.spellings)
    if not declared:
        if column.datelike > column.values / 2:
            date = column.numbers.first["word"]
            raise date.error(f"is a date: use --time {name} or --ignore {name}")
        refuse_disguised_numbers(column, f"--categorical {name} if these are categories")
    if distinct > MAX_CATEGORIES:
        raise UserError(
            f"column {name} has more than the limit of {MAX_CATEGORIES:,} categories. If it is an "
            f"identifier or free text, leave it out with --ignore {name}"
        )
    if not declared and distinct >= max(30, 0.95 * column.values):
        raise UserError(
            f"column {name} looks like an identifier, with {distinct} different values in "
            f"{column.values} rows: leave it out with --ignore {name}, or see --categorical"
        )


def refuse_disguised_numbers(column: Column, remedy: str) -> None:
    word = column.numbers.first.get("word")
    if word is None:
        return
    if _have_units(column.words):
        raise word.error(
            f"is a number with a unit, or stands among such: write plain numbers, or use {remedy}"
        )
    count, distinct = column.numbers.count, len(column.labels.spellings) - len(column.words)
    if count >= column.values / 2 or (count and distinct > len(column.words)):
        raise word.error(
            "is not a number, unlike other values in the column. Mend it, or use "
            f"--missing {quote(word.text)} if it stands for no value, or {remedy}"
        )


def _have_units(words: Collection[str]) -> bool:
    """Whether these are amounts, as 1.2k and 500 g are, rather than names such as 1st and 12A."""
    matches = [_UNIT_AFTER.fullmatch(word) or _UNIT_BEFORE.fullmatch(word) for word in words]
    found = [match for match in matches if match]
    if len(found) <= len(words) * 2 / 3:
        return False
    units = {match["unit"] for match in found}
    has_fraction = any(re.search(r"[.,]\d", match["amount"]) for match in found)
    if units <= _MAGNITUDES and has_fraction:
        return True
    if all(match.re is _UNIT_BEFORE for match in found):
        return len(found) > 2 and len(units) <= max(1, len(found) / 5) and len(units) <= 3
    are_spaced = all(" " in match[0] for match in found) and len(found) >= 3 * len(units)
    return len(found) > 2 and (
        len(units) == 1 or has_fraction or are_spaced or units <= _MAGNITUDES
    )
