"""Numbers as people write them: 1234.5, 1,234.5, 1.234,5, 1 234,5, $12, 5% and (3.2)."""

import contextlib
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnn_drift._reading.cells import Cell, Cells, flags
from bnn_drift._reading.columns.gaps import Gaps
from bnn_drift._reading.errors import quote

_CODES = (
    "USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RUB|BRL|MXN|ZAR|KRW|HKD"
    r"|SGD|AED|S?Fr\.|kr\.?|Rs\.?|zł|Kč|руб\.?"
)
_CURRENCY = rf"(?:US|AU?|CA?|NZ|HK|R)?\$|[€£¥₹₽₩₺₪₴₫₱฿]|{_CODES}"
_DECORATED = r"[^-+0-9.,eE]|-$"


def _grammar(mark: str, separator: str) -> str:
    mark, separator = re.escape(mark), re.escape(separator)
    grouped = rf"[1-9]\d{{0,2}}(({separator}\d{{3}})+|( \d{{3}})+|('\d{{3}})+)"
    lakhs = rf"[1-9]\d?({separator}\d\d)+{separator}\d{{3}}"
    whole = rf"\d+|{grouped}|{lakhs}" if separator == "," else rf"\d+|{grouped}"
    return rf"^[+-]?(({whole})({mark}\d*)?|{mark}\d+)([eE][+-]?\d+)?%?$"


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def _undecorated(text: pa.Array) -> pa.Array:
    """Take off currency signs, and bring every kind of minus, space and digit to ASCII."""
    if not pc.any(pc.match_substring_regex(text, _DECORATED)).as_py():
        return text
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pa.array(
            [t and unicodedata.normalize("NFKC", t) for t in text.to_pylist()], "string"
        )
    for pattern, replacement in (
        ("[−–]", "-"),
        ("’", "'"),
        (rf"^((?:{_CODES}) ?[\d']+)\.-+$", r"\1"),  # CHF 10.- is ten francs
        (rf"^([-+(]?)(?:{_CURRENCY}) ?([^ ])", r"\1\2"),
        (rf"([^ ]) ?(?:{_CURRENCY})$", r"\1"),
        (" %$", "%"),
        (r"^\((.+)\)$", r"-\1"),
        (r"^(.+)-$", r"-\1"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _values(text: pa.Array, mark: str) -> np.ndarray:
    """Undecorated cells as numbers with this decimal mark, and NaN for those that are none."""
    text = pc.if_else(pc.match_substring_regex(text, _GRAMMARS[mark]), text, None)
    text = pc.replace_substring_regex(text, "[ '%,]" if mark == "." else "[ '%.]", "")
    return _floats(pc.replace_substring(text, ",", ".") if mark == "," else text)


def _floats(text: pa.Array) -> np.ndarray:
    return text.cast(pa.float64()).to_numpy(zero_copy_only=False)


class Numbers:
    """A column as numbers, by either decimal mark."""

    def __init__(self, gaps: Gaps) -> None:
        self._gaps, self.count = gaps, 0
        self.first: dict[str, Cell] = {}
        """The first cell of each kind: any "value", a "word", a "percent", a "plain" number other
        than 0, one "above one", an "infinite" one, proof of the mark "." or ",", one that is
        "not ." or "not ,", and a mark that could be read two ways, "either ." or "either ,"."""
        self.currencies: dict[str, Cell] = {}
        self.least, self.most = np.inf, -np.inf

    @property
    def mark(self) -> str | None:
        """The decimal mark, if the column's own values prove it."""
        proven = [mark for mark in ".," if mark in self.first]
        return proven[0] if len(proven) == 1 else None

    def add(self, cells: Cells) -> tuple[Cells, np.ndarray, dict[str, np.ndarray]]:
        """Returns the cells without the numbers for no value, the words, and the readings."""
        dot, comma, kinds = self._read(cells)
        found = {".": dot, ",": comma}
        if self._gaps.has_numbers:
            found = {m: np.where(self._gaps.among(own), np.nan, own) for m, own in found.items()}
            cells = cells.without(
                ~np.isnan(np.fmin(dot, comma)) & np.isnan(np.fmin(*found.values()))
            )
        size, percent = (
            np.fmin(abs(dot), abs(comma)),
            kinds.pop("percent", np.zeros(len(dot), bool)),
        )
        number = cells.present & ~np.isnan(size) & (not cells.is_boolean)
        kinds = {f"not {m}": np.isnan(own) for m, own in ((".", dot), (",", comma))} | kinds
        kinds |= {"value": cells.present, "word": ~number, "infinite": np.isinf(size)}
        kinds |= {"percent": percent, "plain": ~percent & (size > 0)}
        kinds["above one"] = ~percent & (size >= 2) & cells.is_text
        for kind in kinds.keys() - self.first.keys():
            if cell := cells.first(cells.present & kinds[kind]):
                self.first[kind] = cell
        self.count += int(number.sum())
        self.least = float(np.fmin.reduce(np.fmin(dot, comma), initial=self.least))
        self.most = float(np.fmax.reduce(np.fmin(dot, comma), initial=self.most))
        if percent.any():
            found = {mark: np.where(percent, own / 100, own) for mark, own in found.items()}
        if np.array_equal(found["."], found[","], equal_nan=True):
            found[","] = found["."]  # so that it is stored once
        return cells, cells.present & ~number, found

    def _read(self, cells: Cells) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        if not cells.is_text:
            values = np.nan * cells.values if cells.is_dated else cells.values
            return values, values, {}
        if self.mark == "." or pc.all(pc.ascii_is_decimal(cells.text)).as_py():
            # Most columns are plain, and this is many times quicker.
            with contextlib.suppress(pa.ArrowInvalid):
                if np.isfinite(values := _floats(cells.text))[cells.present].all():
                    return values, values, {}
        text = _undecorated(cells.text)
        dot, comma = _values(text, "."), _values(text, ",")
        by_dot, by_comma = ~np.isnan(dot), ~np.isnan(comma)
        kinds = {".": by_dot & ~by_comma, ",": by_comma & ~by_dot}
        for mark in ".,":
            kinds[f"either {mark}"] = by_dot & by_comma & flags(pc.match_substring(text, mark))
        if text is not cells.text and (number := by_dot | by_comma).any():
            kinds["percent"] = number & flags(pc.ends_with(text, "%"))
            signs = pc.struct_field(pc.extract_regex(cells.text, f"(?P<sign>{_CURRENCY})"), "sign")
            for sign in set(pc.unique(signs).to_pylist()) - {None, *self.currencies}:
                if cell := cells.first(number & flags(pc.equal(signs, sign))):
                    self.currencies[sign] = cell
        return dot, comma, kinds

    def settle(self, given: str | None, shared: str | None, delimiter: str | None) -> str:
        """The mark to read by. `shared` is that of the other columns, or of earlier tables."""
        if len(self.currencies) > 1:
            before, after, *_ = sorted(self.currencies.values(), key=lambda cell: cell.row)
            raise after.error(f"is in another currency than {quote(before.text)}: convert to one")
        mark = given or self._own_mark(shared, delimiter)
        if cell := self.first.get(f"not {mark}"):
            raise cell.error(
                f"is not a number with {mark!r} as the decimal mark. See --decimal, or --missing "
                "if it stands for no value"
            )
        if cell := self.first.get("infinite"):
            raise cell.error("is not a finite number, or too large a one. See --missing")
        return mark

    def _own_mark(self, shared: str | None, delimiter: str | None) -> str:
        first = self.first
        if "." in first and "," in first:
            before, after = sorted((first["."], first[","]), key=lambda cell: cell.row)
            raise after.error(
                f"and {quote(before.text)}, on {before.where}, have different decimal marks: make "
                "them alike, or see --categorical if they are not numbers"
            )
        if mark := self.mark or shared:
            return mark
        # Between commas, a point is a decimal point.
        if cell := first.get("either ,") or (delimiter != "," and first.get("either .")):
            raise cell.error(
                "could have a decimal mark or a thousands separator: say which mark is the decimal "
                "one, with --decimal point or --decimal comma"
            )
        return "."

    def check_percent(self, *, has_had_signs: bool) -> bool:
        """Whether it has percent signs. A 5 beside 5% could be either 5 or 0.05."""
        percent, plain = self.first.get("percent"), self.first.get("plain")
        if percent and plain:
            raise plain.error(
                f"has no percent sign, unlike {quote(percent.text)} on {percent.where}: write all "
                f"with one or all without, or see --ignore {quote(plain.column)}"
            )
        if has_had_signs and (cell := self.first.get("above one")):
            raise cell.error(
                "has no percent sign, unlike the run's earlier values, where 5% was read as 0.05: "
                "write it with one, or as such a fraction"
            )
        return percent is not None
